#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <paddock/detail/backends/hosted/changes.hpp>
#include <paddock/detail/backends/hosted/hosted_scan.hpp>
#include <paddock/detail/backends/hosted/process.hpp>
#include <paddock/detail/backends/local/sandbox_folder.hpp>
#include <paddock/detail/backends/remote/sparse_upload.hpp>
#include <paddock/detail/io/retry.hpp>

namespace paddock::detail::hosted {

/// One open hosted sandbox. Closing it pauses the sandbox if it is kept, and otherwise deletes it.
class Driver final : public SessionDriver {
 public:
  /// `empty_root` is the workspace, if that has just been seen to hold nothing.
  Driver(std::shared_ptr<Shell> shell, std::string id, Network network, SandboxFolder folder, bool kept,
         std::optional<Status> empty_root = {})
      : shell_(std::move(shell)),
        identity_{.id = std::move(id),
                  .root = shell_->options().root,
                  .private_folder = folder.private_folder(),
                  .network = std::move(network)},
        empty_root_(std::move(empty_root)),
        folder_(std::move(folder)),
        kept_(kept),
        heartbeat_([this](const std::stop_token& stop) { keep_alive(stop); }) {}

  ~Driver() override {
    ignoring_errors([&] { close(); });
  }

  [[nodiscard]] const Identity& identity() const override { return identity_; }

  std::shared_ptr<ProcessDriver> spawn(const Command& command, std::shared_ptr<ProcessListener> listener) override {
    auto process = std::make_shared<HostedProcess>(shell_, command, std::move(listener));
    touched_ = true;
    ran_commands_ = true;
    scanner_.count_command();
    process->start(command);
    scanner_.count_command();
    Processes finished;  // outlives the lock, since a destructor waits for threads
    const std::lock_guard lock(mutex_);
    finished = remote::take_finished(processes_);
    return processes_.emplace_back(std::move(process));
  }

  std::optional<FileInfo> stat(const std::string& path) override {
    const auto table = examine(*shell_, {&path, 1});
    const Status* found = table.find_checked("examine", path);
    return found != nullptr ? std::optional<FileInfo>(*found) : std::nullopt;
  }

  std::optional<FileInfo> first_symlink(const std::string& path, std::size_t /*known_bytes*/) override {
    const auto table = examine(*shell_, {&path, 1});
    const Status* link = table.first_symlink(path);
    return link != nullptr ? std::optional<FileInfo>(*link) : std::nullopt;
  }

  void walk(const std::string& folder, const Visitor& visit) override { walk_files(*shell_, folder, visit); }
  UntimedWrites scan(const std::string& folder, const Visitor& visit) override {
    return scanner_.scan(*shell_, folder, visit);
  }
  bool change_modes(std::span<const ModeChange> changes) override { return hosted::change_modes(*shell_, changes); }
  void read(std::span<const std::string> paths, const Reader& reader) override { read_files(*shell_, paths, reader); }
  bool remove(const std::string& path, bool recursive) override { return remove_entry(*shell_, path, recursive); }
  void rename(const std::string& from, const std::string& to) override { rename_entry(*shell_, from, to); }

  void write(std::span<const NewEntry> entries) override {
    if (entries.empty()) return;
    if (std::ranges::any_of(entries, remote::SparseUpload::is_sparse)) {
      const auto run = [&](const auto& script, const auto& path) { run_change(*shell_, script, "write", path); };
      return remote::SparseUpload(*this, path_word, run).write(entries);
    }
    const bool is_empty = !touched_.exchange(true) && empty_root_;
    write_entries(*shell_, examine(*shell_, remote::paths_in(entries), is_empty ? &*empty_root_ : nullptr), entries);
  }

  PortAddress expose(std::uint16_t port) override {
    const std::lock_guard lock(mutex_);
    if (!addresses_.contains(port))
      addresses_[port] = shell_->checking_expiry([&] { return shell_->machine().address(port); });
    return addresses_[port];
  }

  void stop() override {
    const std::lock_guard lock(mutex_);
    if (!shell_->closed()) stop_locked();
  }

  void keep(bool kept) override {
    const std::lock_guard lock(mutex_);
    if (shell_->closed()) throw SandboxUnavailableError("the sandbox is closed");
    if (identity_.id.starts_with(folder_->id())) folder_->keep(kept);
    kept_ = kept;
  }

  /// Throws if the provider could not be told. The sandbox then ends with its lifetime.
  void close() override {
    const std::lock_guard lock(mutex_);
    if (shell_->closed()) return;
    if (kept_) ignoring_errors([&] { stop_locked(); });
    shell_->close();
    heartbeat_ = {};
    for (const auto& process : processes_) process->finish_killed(Duration::zero());
    processes_.clear();
    SandboxFolder folder = *std::move(folder_);
    if (kept_ && !shell_->gone()) return pause();
    if (kept_ && !shell_->machine().hides_expiry()) return;  // it may only have stopped, with its files
    ignoring_errors([&] { folder.keep(false); });
    shell_->machine().destroy();
  }

 private:
  using Processes = std::vector<std::shared_ptr<HostedProcess>>;

  /// The sandbox may hold the only copy of someone's work, so this retries for longer than other requests do.
  void pause() {
    const HostedOptions& options = shell_->options();
    for (Backoff backoff({.time = options.start_timeout, .first_pause = 4 * options.first_backoff_time});;) {
      try {
        return shell_->machine().pause();
      } catch (const HostedError& error) {
        if (error.kind() != ErrorKind::credentials && backoff.wait()) continue;
        const std::string start = "the sandbox was not paused, and is lost unless it is attached within its lifetime: ";
        throw HostedError(error.kind(), start + error.what(), error.status());
      }
    }
  }

  void stop_locked() {
    if (!ran_commands_.exchange(false) || shell_->gone()) return;
    try {
      shell_->signal(signal_script(any_mark_pattern(), "KILL"), Shell::Effect::repeatable);
    } catch (const SandboxGoneError&) {
      return;
    } catch (...) {
      ran_commands_ = true;
      throw;
    }
    const auto deadline = std::chrono::steady_clock::now() + limits::hosted_last_output_time;
    for (const auto& process : processes_)
      process->finish_killed(std::chrono::ceil<Duration>(deadline - std::chrono::steady_clock::now()));
  }

  /// If one request fails, the next extends the lifetime by the missed time too.
  void keep_alive(const std::stop_token& stop) {
    // Some providers have an idle time of their own.
    const Duration period = std::min<Duration>(shell_->options().lifetime / 3, std::chrono::minutes(1));
    auto last = std::chrono::steady_clock::now();
    while (sleep_for(period, stop) && !shell_->gone()) {
      const auto now = std::chrono::steady_clock::now();
      if (ignoring_errors([&] { shell_->machine().keep_alive(std::chrono::ceil<Duration>(now - last)); })) last = now;
    }
  }

  const std::shared_ptr<Shell> shell_;
  const Identity identity_;
  const std::optional<Status> empty_root_;
  std::atomic<bool> touched_ = false;
  std::atomic<bool> ran_commands_ = false;
  Scanner scanner_;

  std::mutex mutex_;
  std::optional<SandboxFolder> folder_;
  bool kept_;
  Processes processes_;
  std::map<std::uint16_t, PortAddress> addresses_;
  std::jthread heartbeat_;
};

}  // namespace paddock::detail::hosted
