#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/capabilities/limits.hpp>
#include <paddock/core/stop.hpp>
#include <paddock/detail/capabilities/terminal_filter.hpp>
#include <paddock/detail/core/masker.hpp>
#include <paddock/sandbox/process.hpp>

namespace paddock::detail {

/// Returns how long one tool call waits for a command.
inline Duration time_to_wait(std::optional<std::uint32_t> asked_ms, Duration otherwise) {
  return std::min<Duration>(asked_ms ? Duration(*asked_ms) : otherwise, limits::yield_time);
}

/// Converts a command's output to plain text and masks credentials. Masking must follow the removal of escape codes,
/// because `grep` may colour part of a value. It must precede truncation, which could leave half of a value.
class OutputFilter {
 public:
  OutputFilter(std::size_t held_lines, std::shared_ptr<const Masker> masker)
      : plain_(held_lines), masked_(std::move(masker)) {}

  /// Returns the text that can no longer change.
  [[nodiscard]] std::string add(std::string_view bytes) { return masked_.add(plain_.add(bytes)); }

  /// Returns the buffered text. While the command is running, a possible start of a credential stays in the buffer.
  [[nodiscard]] std::string flush(bool has_ended) {
    std::string rest = masked_.add(plain_.flush());
    return rest += has_ended ? masked_.finish() : masked_.pause();
  }

  /// Like `flush`, for when the output that follows has been dropped.
  [[nodiscard]] std::string flush_before_gap() {
    std::string rest = masked_.add(plain_.flush_before_gap());
    return rest += masked_.cut();
  }

 private:
  TerminalFilter plain_;
  MaskedStream masked_;
};

/// A running command and its output filters, which keep their state from one tool call to the next.
struct ShellProcess {
  ShellProcess(Process started, const std::shared_ptr<const Masker>& masker)
      : process(std::move(started)), for_model(limits::redrawn_lines, masker), for_events(0, masker) {}

  Process process;
  std::mutex text_mutex;
  OutputFilter for_model;
  OutputFilter for_events;  ///< Buffers no lines, so that event listeners see each one as soon as it ends.
};

/// The commands in one sandbox that were still running when the tool call that started them returned.
class LiveCommands {
 public:
  struct Entry {
    int id = 0;
    bool terminal = false;
    std::shared_ptr<ShellProcess> shell;
  };

  struct Added {
    int id = 0;
    std::optional<int> killed;  ///< The id of a running command that was killed to make room.
  };

  Added add(std::shared_ptr<ShellProcess> shell, bool terminal) {
    std::list<Entry> dropped;  // Declared first, so that its command is killed after the lock is released.
    const std::lock_guard lock(mutex_);
    Added added;
    // Ids are random, so that an id from before a resume is unlikely to refer to a newer command.
    std::random_device random;
    while (added.id == 0 || position(added.id) != entries_.end()) {
      added.id = std::uniform_int_distribution(1000, 99'999)(random);
    }
    if (entries_.size() == limits::live_commands) {
      auto evicted = std::ranges::find_if(
          entries_, [](const Entry& entry) { return entry.shell->process.exit_code().has_value(); });
      if (evicted == entries_.end()) {
        evicted = entries_.begin();
        added.killed = evicted->id;
      }
      dropped.splice(dropped.end(), entries_, evicted);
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

  void remove(int id) {
    const std::lock_guard lock(mutex_);
    entries_.remove_if([id](const Entry& entry) { return entry.id == id; });
  }

 private:
  std::list<Entry>::iterator position(int id) { return std::ranges::find(entries_, id, &Entry::id); }

  std::mutex mutex_;
  std::list<Entry> entries_;  // The least recently used entry comes first.
};

}  // namespace paddock::detail
