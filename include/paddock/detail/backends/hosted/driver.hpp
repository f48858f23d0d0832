#pragma once

#include <algorithm>
#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <paddock/detail/backends/hosted/changes.hpp>
#include <paddock/detail/backends/hosted/hosted_scan.hpp>
#include <paddock/detail/backends/hosted/process.hpp>
#include <paddock/detail/backends/local/sandbox_folder.hpp>
#include <paddock/detail/backends/remote/sparse_upload.hpp>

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
        pulse_([this](const std::stop_token& stop) { keep_alive(stop); }) {}

  ~Driver() override {
    ignoring_errors([&] { close(); });
  }

  [[nodiscard]] const Identity& identity() const override { return identity_; }

  std::shared_ptr<ProcessDriver> spawn(const Command& command, std::shared_ptr<ProcessListener> listener) override {
    auto process = std::make_shared<RemoteProcess>(shell_, std::move(listener));
    touched_ = true;
    ran_commands_ = true;
    scanner_.count_command();
    process->start(command);
    scanner_.count_command();
    Processes finished;  // outlives the lock, since a destructor waits for threads
    const std::lock_guard lock(mutex_);
    const auto rest = std::ranges::partition(processes_, [](const auto& other) { return !other->done(); });
    std::ranges::move(rest, std::back_inserter(finished));
    processes_.erase(rest.begin(), rest.end());
    return processes_.emplace_back(std::move(process));
  }

  std::optional<FileInfo> stat(const std::string& path) override {
    const Layout layout(*shell_, {&path, 1});
    const Status* found = layout.look("examine", path);
    return found != nullptr ? std::optional<FileInfo>(*found) : std::nullopt;
  }

  std::optional<FileInfo> first_symlink(const std::string& path, std::size_t /*known_bytes*/) override {
    const Layout layout(*shell_, {&path, 1});
    auto steps = way_to(path);
    steps.push_back(path);
    for (const auto& step : steps) {
      if (const Status* found = layout.find(step); found != nullptr && found->kind == FileKind::symlink) return *found;
    }
    return std::nullopt;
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
    if (std::ranges::any_of(entries, SparseUpload::suits)) {
      const auto run = [&](const std::string& script, const std::string& path) {
        const auto reply = shell_->call(script, Shell::Effect::once);
        if (reply->status != 0) throw_tool_error("write", path, reply->first_fault());
      };
      return SparseUpload(*this, path_word, run).write(entries);
    }
    const bool is_empty = !touched_.exchange(true) && empty_root_;
    Upload(*shell_, entries, is_empty ? &*empty_root_ : nullptr).run(entries.size() == 1 ? entries.front().path : ".");
  }

  PortAddress expose(std::uint16_t port) override {
    const std::lock_guard lock(mutex_);
    if (!addresses_.contains(port)) addresses_[port] = shell_->asking([&] { return shell_->machine().address(port); });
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
    pulse_ = {};
    for (const auto& process : processes_) process->settle({});
    processes_.clear();
    SandboxFolder folder = *std::move(folder_);
    if (kept_ && !shell_->gone()) return pause();
    if (kept_ && !shell_->machine().hides_expiry()) return;  // it may only have stopped, with its files
    ignoring_errors([&] { folder.keep(false); });
    shell_->machine().destroy();
  }

 private:
  using Processes = std::vector<std::shared_ptr<RemoteProcess>>;

  /// The sandbox may hold the only copy of someone's work, so this outlasts a passing fault.
  void pause() {
    const auto end = std::chrono::steady_clock::now() + std::min(shell_->options().start_timeout, longest_wait);
    for (;;) {
      try {
        return shell_->machine().pause();
      } catch (const HostedError& error) {
        if (error.kind() == Fault::credentials || std::chrono::steady_clock::now() >= end) {
          throw HostedError(
              error.kind(),
              concat({"the sandbox was not paused, and is lost unless it is attached within its lifetime: ",
                      error.what()}),
              error.status());
        }
      }
      sleep_for(4 * shell_->options().first_backoff_time, {});
    }
  }

  void stop_locked() {
    if (!ran_commands_.exchange(false) || shell_->gone()) return;
    try {
      shell_->signal(signalling(any_mark(), "KILL"), Shell::Effect::repeatable);
    } catch (const SandboxGoneError&) {
      return;
    } catch (...) {
      ran_commands_ = true;
      throw;
    }
    const auto deadline = std::chrono::steady_clock::now() + limits::hosted_last_output_time;
    for (const auto& process : processes_) process->settle(deadline);
  }

  /// A beat that fails is made up for by the next.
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
  std::jthread pulse_;
};

}  // namespace paddock::detail::hosted
