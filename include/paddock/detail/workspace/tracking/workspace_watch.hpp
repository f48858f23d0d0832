#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <unordered_map>
#include <utility>

#include <paddock/detail/platform/file_systems.hpp>
#include <paddock/detail/platform/inotify.hpp>
#include <paddock/detail/workspace/tracking/tracked_entries.hpp>
#include <paddock/detail/workspace/tracking/watchable_files.hpp>

namespace paddock::detail {

/// Learns from inotify where a workspace may have changed.
///
/// A folder's watch reports a write under the name that was used for it. So it misses the write to `a` in
/// `ln a b; echo >>b; rm b`, and shows only that a name came and went. A watch on each file misses nothing, but costs
/// as much as a walk and takes many of the user's watches. Files are therefore watched only once that is needed.
class WorkspaceWatch {
 public:
  struct Report {
    TrackedEntries::Paths paths{};    ///< Entries to examine.
    TrackedEntries::Paths folders{};  ///< Those of them to list, with all that is beneath them.
    bool is_complete = true;
    /// Whether a hard link may have come and gone unseen. It is never set while files are watched.
    bool may_hide_links = false;
  };

  /// It takes at most `most_watches`.
  WorkspaceWatch(WatchableFiles& files, std::size_t most_watches) : files_(files), most_watches_(most_watches) {}

  [[nodiscard]] bool is_on() const { return static_cast<bool>(events_); }

  /// Prepares for a walk of everything, which must call `add_folder` before it lists each folder, and `confirm` at its
  /// end. `known` is what the last one found. The watch stays off if it would need more than it may have.
  void before_walk(const TrackedEntries& known, bool needs_files, bool can_do_without) {
    const bool has_files = needs_files && may_watch_files_ && known.size() <= most_watches_;
    if (!may_watch_ || (!has_files && !can_do_without)) return turn_off();
    if (!events_) events_ = Inotify::open();
    if (!events_) return;
    (void)take();
    // The link may still be there, and go before the walk finds it.
    report_.is_complete = has_files || !needs_files;
    add_folder(".", 0);
    if (has_files && events_ && !std::exchange(watches_files_, true)) {
      for (const TrackedEntry& tracked : known) {
        if (tracked.entry.is_file()) add_file(tracked.entry.path, false);
      }
    }
  }

  void add_folder(const std::string& path, std::uint64_t device) {
    if (!events_) return;
    if (!local_devices_.contains(device) && !is_on_local_disk(files_.path_on_host(path))) {
      may_watch_ = false;
      return turn_off();
    }
    local_devices_.insert(device);
    if (!add(path, path != ".")) report_.is_complete = false;
  }

  /// Does nothing unless files are watched. A file that cannot be watched is in the next report.
  void add_file(const std::string& path, bool was_examined = true) {
    if (watches_files_ && !add(path, was_examined)) report_.paths.insert(path);
  }

  /// Returns the paths whose watches began after they were examined. They may have changed in between.
  [[nodiscard]] TrackedEntries::Paths take_newly_watched() { return std::exchange(newly_watched_, {}); }

  /// Returns what has happened since the last call.
  [[nodiscard]] Report take() {
    read_events();
    reported_ = created_;
    return std::exchange(report_, {});
  }

  /// Call it once the paths of a report have been examined. Returns false if one of its new names may have gone again
  /// before that.
  [[nodiscard]] bool confirm() {
    read_events();
    for (const Name& name : std::exchange(reported_, {})) created_.erase(name);
    return !report_.may_hide_links;
  }

 private:
  using Name = std::pair<int, std::string>;  // in the folder of a watch

  void turn_off() {
    events_ = {};
    watches_files_ = false;
    paths_.clear();
    newly_watched_.clear();
    created_.clear();
  }

  /// Returns false if the entry is there, but is not watched.
  bool add(const std::string& path, bool was_examined) {
    if (!events_) return false;
    errno = ENOSPC;
    const bool may_add = paths_.size() < most_watches_;
    const int watch = may_add ? events_.add(files_.path_on_host(path), Inotify::Interest::changes) : -1;
    if (watch >= 0) {
      // An entry that has moved keeps its watch.
      if (paths_.insert_or_assign(watch, path).second && was_examined) newly_watched_.insert(path);
      return true;
    }
    if (errno != ENOSPC && errno != ENOMEM) return errno == ENOENT || errno == ENOTDIR;
    // Give all the watches back, since the user's other programs now get none.
    (watches_files_ ? may_watch_files_ : may_watch_) = false;
    turn_off();
    return false;
  }

  void read_events() {
    if (!events_) return void(report_.is_complete = false);
    std::set<std::uint32_t> moving;  // the renames of new names whose second half has not come
    events_.take([&](const Inotify::Event& event) {
      if (event.action == Inotify::Action::events_lost) report_.is_complete = false;
      const auto watched = paths_.find(event.watch);
      if (watched == paths_.end()) return;
      if (event.action == Inotify::Action::watch_ended) return void(paths_.erase(watched));
      const bool is_about_name = event.action != Inotify::Action::changed;
      if (*event.name == '\0' || is_about_name) report_.paths.insert(watched->second);
      if (*event.name == '\0') return;
      const std::string& path = *report_.paths.insert(join_path(watched->second, event.name)).first;
      if (is_about_name && event.is_folder) report_.folders.insert(path);
      if (is_about_name && !watches_files_ && hides_link(event, moving)) report_.may_hide_links = true;
    });
    if (!moving.empty()) report_.may_hide_links = true;
    report_.paths.erase(".");
  }

  /// Follows each new name until it has been examined. What happens in a new folder is not reported at all.
  bool hides_link(const Inotify::Event& event, std::set<std::uint32_t>& moving) {
    using Action = Inotify::Action;
    if (event.is_folder) return event.action == Action::created;
    const Name name{event.watch, event.name};
    const bool was_new = created_.erase(name) != 0;
    // An exchange of two names is reported as a move there and back.
    const bool has_just_arrived =
        std::exchange(last_arrival_, event.action == Action::moved_to ? name : Name()) == name;
    if (event.action == Action::created || (event.action == Action::moved_to && moving.erase(event.move) != 0)) {
      created_.insert(name);
      reported_.erase(name);
    }
    if (event.action == Action::moved_from && was_new) moving.insert(event.move);
    return was_new && (event.action != Action::moved_from || has_just_arrived);
  }

  WatchableFiles& files_;
  std::size_t most_watches_;
  bool may_watch_ = true;
  bool may_watch_files_ = true;
  bool watches_files_ = false;
  Inotify events_;
  std::unordered_map<int, std::string> paths_;  // by watch
  std::set<std::uint64_t> local_devices_;
  TrackedEntries::Paths newly_watched_;
  Report report_;
  std::set<Name> created_;   // the new names that have not been examined
  std::set<Name> reported_;  // those of them that are being examined
  Name last_arrival_;
};

}  // namespace paddock::detail
