#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include <paddock/detail/backends/hosted/files.hpp>
#include <paddock/detail/backends/hosted/process.hpp>
#include <paddock/detail/backends/local/sandbox_folder.hpp>
#include <paddock/detail/backends/remote/sparse_upload.hpp>
#include <paddock/detail/io/retry.hpp>
#include <paddock/detail/workspace/tracking/mapping_report.hpp>

namespace paddock::detail::hosted {

/// Prints a MappingReport as notes, after the word `memory` if the workspace is on such a file system.
inline constexpr std::string_view mapping_report_script = R"sh(
note() { printf 'note\0%s\0\0' "$1"; }
case $(find . -maxdepth 0 -printf %F) in tmpfs | ramfs | hugetlbfs) note memory ;; esac
for process in $(grep -lasE "^Max file locks +$mark |PADDOCK_MARK=$mark" /proc/[0-9]*/limits /proc/[0-9]*/environ); do
  process=${process%/*}; note process
  lines=$(grep -aoE '^[^ ]+ .w.s [^ ]+ [^ ]+ [0-9]+' "$process/maps")
  [ $? != 2 ] || [ ! -e "$process" ] || note refused
  [ -z "$lines" ] || printf '%s\n' "$lines" | while read -r line; do note "$line"; done
done
note end)sh";

/// One open hosted sandbox. Closing it pauses the sandbox if it is kept, and otherwise deletes it.
class Driver final : public SessionDriver {
 public:
  /// `empty_root` is the status of the workspace, if that is known to be empty.
  Driver(std::shared_ptr<Shell> shell, std::string id, Network network, SandboxFolder folder, bool kept,
         std::optional<Status> empty_root = {})
      : shell_(std::move(shell)),
        identity_{.id = std::move(id),
                  .root = shell_->options.root,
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
    ++commands_;  // A scan cannot see a command that is starting, so each one is counted before and after.
    process->start(command);
    ++commands_;
    decltype(processes_) finished;  // It outlives the lock, because a destructor waits for threads.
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

  /// Asks about memory mappings in the same requests that list the files.
  UntimedWrites scan(const std::string& folder, const Visitor& visit) override {
    const std::uint64_t commands = commands_;
    if (commands == 0) {
      walk(folder, visit);
      return {};
    }
    MappingReport report;
    const std::string script = concat({"mark=", word(any_mark_pattern()).substr(1), mapping_report_script});
    walk_files(*shell_, folder, visit, script, [&](std::string_view line) {
      if (line == "memory") in_memory_ = true;
      report.add_line(line);
    });
    return report.untimed_writes(in_memory_, commands);
  }

  bool change_modes(std::span<const ModeChange> changes) override { return hosted::change_modes(*shell_, changes); }
  void read(std::span<const std::string> paths, const Reader& reader) override { read_files(*shell_, paths, reader); }
  bool remove(const std::string& path, bool recursive) override { return remove_entry(*shell_, path, recursive); }
  void rename(const std::string& from, const std::string& to) override { rename_entry(*shell_, from, to); }

  void write(std::span<const NewEntry> entries) override {
    if (entries.empty()) return;
    if (std::ranges::any_of(entries, remote::SparseUpload::is_sparse)) {
      const auto run = [&](const auto& script, const auto& path) { run_change(*shell_, script, "write", path); };
      return remote::SparseUpload{*this, path_word, run}.write(entries);
    }
    const bool is_empty = !touched_.exchange(true) && empty_root_;
    write_entries(*shell_, examine(*shell_, remote::paths_in(entries), is_empty ? &*empty_root_ : nullptr), entries);
  }

  PortAddress expose(std::uint16_t port) override {
    const std::lock_guard lock(mutex_);
    if (!addresses_.contains(port))
      addresses_[port] = shell_->checking_expiry([&] { return shell_->machine->address(port); });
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
    if (kept_ && !shell_->machine->hides_expiry()) return;  // It may have stopped with its files intact.
    ignoring_errors([&] { folder.keep(false); });
    shell_->machine->destroy();
  }

 private:
  /// The sandbox may hold the only copy of someone's work, so this retries for longer than other requests do.
  void pause() {
    const HostedOptions& options = shell_->options;
    for (Backoff backoff({.time = options.start_timeout, .first_pause = 4 * options.first_backoff_time});;) {
      try {
        return shell_->machine->pause();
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
    const Duration period = std::min<Duration>(shell_->options.lifetime / 3, std::chrono::minutes(1));
    auto last = std::chrono::steady_clock::now();
    while (sleep_for(period, stop) && !shell_->gone()) {
      const auto now = std::chrono::steady_clock::now();
      if (ignoring_errors([&] { shell_->machine->keep_alive(std::chrono::ceil<Duration>(now - last)); })) last = now;
    }
  }

  const std::shared_ptr<Shell> shell_;
  const Identity identity_;
  const std::optional<Status> empty_root_;
  std::atomic<bool> touched_ = false;
  std::atomic<bool> ran_commands_ = false;
  std::atomic<std::uint64_t> commands_ = 0;
  std::atomic<bool> in_memory_ = false;  // Whether the workspace is on a file system such as tmpfs.

  std::mutex mutex_;
  std::optional<SandboxFolder> folder_;
  bool kept_;
  std::vector<std::shared_ptr<HostedProcess>> processes_;
  std::map<std::uint16_t, PortAddress> addresses_;
  std::jthread heartbeat_;
};

}  // namespace paddock::detail::hosted
