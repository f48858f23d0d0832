#pragma once

#include <algorithm>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <utility>

#include <paddock/capabilities/limits.hpp>
#include <paddock/core/stop.hpp>
#include <paddock/detail/capabilities/shell_text.hpp>
#include <paddock/sandbox/process.hpp>

namespace paddock::detail {

/// How long one call waits for a command.
inline Duration time_to_wait(std::optional<std::uint32_t> asked_ms, Duration otherwise) {
  return std::min<Duration>(asked_ms ? Duration(*asked_ms) : otherwise, limits::yield_time);
}

/// A command, and the state of its output, which lasts from one call to the next.
struct ShellProcess {
  ShellProcess(Process started, const std::shared_ptr<const Masker>& masker)
      : process(std::move(started)), for_model(limits::redrawn_lines, masker), for_events(0, masker) {}

  Process process;
  std::mutex text_mutex;
  ShellText for_model;
  ShellText for_events;  ///< Whoever watches must see each line as soon as it ends.
};

/// The commands of one sandbox that outlasted the call that started them.
class LiveCommands {
 public:
  struct Entry {
    int id = 0;
    bool terminal = false;
    std::shared_ptr<ShellProcess> shell;
  };

  struct Added {
    int id = 0;
    std::optional<int> killed;  ///< The command that made room, if it was still running.
  };

  Added add(std::shared_ptr<ShellProcess> shell, bool terminal) {
    std::list<Entry> dropped;  // killed after the lock is released
    const std::lock_guard lock(mutex_);
    Added added;
    // Random, so that an id from before a resume does not name a newer command.
    std::random_device random;
    while (added.id == 0 || position(added.id) != entries_.end()) {
      added.id = std::uniform_int_distribution(1000, 99'999)(random);
    }
    if (entries_.size() == limits::live_commands) {
      auto leaving = std::ranges::find_if(
          entries_, [](const Entry& entry) { return entry.shell->process.exit_code().has_value(); });
      if (leaving == entries_.end()) {
        leaving = entries_.begin();
        added.killed = leaving->id;
      }
      dropped.splice(dropped.end(), entries_, leaving);
    }
    entries_.push_back({added.id, terminal, std::move(shell)});
    return added;
  }

  std::optional<Entry> use(int id) {
    const std::lock_guard lock(mutex_);
    const auto entry = position(id);
    if (entry == entries_.end()) return std::nullopt;
    entries_.splice(entries_.end(), entries_, entry);
    return *entry;
  }

  void forget(int id) {
    const std::lock_guard lock(mutex_);
    entries_.remove_if([id](const Entry& entry) { return entry.id == id; });
  }

 private:
  std::list<Entry>::iterator position(int id) { return std::ranges::find(entries_, id, &Entry::id); }

  std::mutex mutex_;
  std::list<Entry> entries_;  // the least recently used first
};

}  // namespace paddock::detail
