#pragma once

#include <sys/inotify.h>
#include <unistd.h>

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/platform/files.hpp>

namespace paddock::detail {

/// One inotify instance. It is empty if the kernel grants none.
class Inotify {
 public:
  enum class Interest : std::uint8_t {
    new_names,  ///< The path may be a symlink to a folder.
    changes,    ///< To the entry itself and, for a folder, to what it holds directly.
  };

  enum class Action : std::uint8_t {
    created,
    deleted,
    moved_from,
    moved_to,
    changed,
    watch_ended,
    events_lost,
  };

  struct Event {
    int watch = 0;
    Action action = Action::changed;
    const char* name = "";  ///< Empty if the event is about the watched entry itself.
    bool is_folder = false;
    std::uint32_t move = 0;  ///< The same number for both halves of a rename.
  };

  static Inotify open() { return Inotify(Fd(::inotify_init1(IN_NONBLOCK | IN_CLOEXEC))); }

  /// How many watches all of this user's programs may have together.
  static std::size_t watch_limit() {
    return ascii::number<std::size_t>(ascii::trim(os::read_file("/proc/sys/fs/inotify/max_user_watches"))).value_or(0);
  }

  Inotify() = default;
  explicit operator bool() const { return static_cast<bool>(events_); }

  /// Returns the watch's number, which is the same for every name of a file, or -1 with errno set.
  [[nodiscard]] int add(const std::string& path, Interest interest) const {
    constexpr std::uint32_t new_names = IN_CREATE | IN_MOVED_TO;
    constexpr std::uint32_t changes =
        new_names | IN_DELETE | IN_MOVED_FROM | IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE | IN_DONT_FOLLOW;
    return ::inotify_add_watch(events_.get(), path.c_str(), interest == Interest::changes ? changes : new_names);
  }

  /// Visits the queued events without waiting. It stops early if they come faster than it can read them, and then
  /// reports a loss.
  template <std::invocable<const Event&> Visit>
  void take(const Visit& visit) const {
    constexpr int most_reads = 1024;
    alignas(inotify_event) std::array<char, 16384> buffer;
    ssize_t filled = 0;
    for (int reads = 0; (filled = ::read(events_.get(), buffer.data(), buffer.size())) > 0; ++reads) {
      if (reads == most_reads) return visit(Event{.action = Action::events_lost});
      for (std::size_t at = 0; std::cmp_less(at, filled);) {
        const auto* event = reinterpret_cast<const inotify_event*>(buffer.data() + at);
        const char* name = event->len == 0 ? "" : buffer.data() + at + sizeof(inotify_event);
        at += sizeof(inotify_event) + event->len;
        visit(Event{event->wd, action_of(event->mask), name, (event->mask & IN_ISDIR) != 0, event->cookie});
      }
    }
  }

 private:
  explicit Inotify(Fd events) : events_(std::move(events)) {}

  static Action action_of(std::uint32_t mask) {
    if ((mask & (IN_Q_OVERFLOW | IN_UNMOUNT)) != 0) return Action::events_lost;
    if ((mask & IN_IGNORED) != 0) return Action::watch_ended;
    if ((mask & IN_CREATE) != 0) return Action::created;
    if ((mask & IN_DELETE) != 0) return Action::deleted;
    if ((mask & IN_MOVED_FROM) != 0) return Action::moved_from;
    return (mask & IN_MOVED_TO) != 0 ? Action::moved_to : Action::changed;
  }

  Fd events_;
};

}  // namespace paddock::detail
