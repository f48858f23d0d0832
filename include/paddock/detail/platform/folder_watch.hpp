#pragma once

#include <dirent.h>
#include <linux/magic.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/inotify.hpp>

namespace paddock::detail {

/// Finds the names that appear beneath some folders. It reads only names, shallow ones first, and follows no link. With
/// inotify, each call after the first costs one system call plus the changes. If the kernel grants no inotify instance
/// or too few watches, this uses none, and each call lists everything again.
class FolderWatch {
 public:
  /// A path beneath one of the roots.
  struct Place {
    std::size_t root = 0;
    std::string path = ".";

    [[nodiscard]] Place operator/(std::string_view name) const {
      return {root, path == "." ? std::string(name) : concat({path, "/", name})};
    }
    auto operator<=>(const Place&) const = default;
  };

  struct Options {
    std::size_t max_folders = 0;  ///< The most folders to watch.
    /// Whether to leave out the folders past that number, remote ones, and those that fail. Otherwise the first two
    /// kinds are listed, and a failure throws std::system_error.
    bool may_leave_out = false;
    /// Whether to look into this user's folders that have no permissions, by giving them some for a moment.
    bool unlocks_folders = false;
  };

  /// `type` may be unknown, but never for a folder. For one, it returns whether to look inside.
  using Visitor = std::function<bool(const Place& place, os::FileType type)>;

  explicit FolderWatch(Options options) : options_(options) {}

  /// The roots are numbered in the order of these calls, which come before any visit. An empty one only gets a number.
  void add_root(Fd folder) {
    is_complete_ = is_complete_ && folder;
    roots_.push_back(std::move(folder));
  }

  [[nodiscard]] Fd open(const Place& place, Open flags = Open::path | Open::no_follow) const {
    return open_beneath(roots_[place.root], place.path.c_str(), flags);
  }

  /// Visits every entry that is new since the last call, and possibly others.
  void visit_new(const Visitor& visit) {
    if (std::ranges::none_of(roots_, [](const Fd& root) { return static_cast<bool>(root); })) return;
    if (!std::exchange(has_started_, true)) events_ = Inotify::open();
    std::set<Place> folders = std::exchange(to_retry_, {});
    // If this call throws, events are lost, so the next one starts afresh.
    if (!std::exchange(is_current_, false) || !events_ || !take_events(visit, folders)) {
      folders.clear();
      watches_.clear();
      for (std::size_t root = 0; root < roots_.size(); ++root) {
        if (roots_[root]) folders.insert(Place{root});
      }
    }
    counted_ = watches_.size();
    for (Queue queue(folders.begin(), folders.end()); !queue.empty(); queue.pop_front()) {
      if (!enter(queue.front(), queue, visit)) enter_unreadable(queue.front(), visit);
    }
    is_current_ = true;
  }

  /// False once a folder has been left out.
  [[nodiscard]] bool is_complete() const { return is_complete_; }

 private:
  using Buffer = std::array<char, 16384>;
  using Queue = std::deque<Place>;

  /// Listing these costs requests to a server, or shows no files.
  static bool is_remote(const Fd& folder) {
    constexpr std::uint32_t cifs = 0xFF534D42;
    constexpr std::uint32_t smb2 = 0xFE534D42;
    constexpr std::uint32_t fuse = 0x65735546;
    constexpr std::uint32_t ceph = 0x00C36400;
    constexpr std::array<std::uint32_t, 8> kinds{fuse, NFS_SUPER_MAGIC,  V9FS_MAGIC, cifs, smb2,
                                                 ceph, PROC_SUPER_MAGIC, SYSFS_MAGIC};
    struct statfs system{};
    return ::fstatfs(folder.get(), &system) != 0 ||
           std::ranges::count(kinds, static_cast<std::uint32_t>(system.f_type)) != 0;
  }

  /// Adds the new folders to `folders`. Returns false if the kernel has dropped some events.
  bool take_events(const Visitor& visit, std::set<Place>& folders) {
    bool is_whole = true;
    events_.take([&](const Inotify::Event& event) {
      if (event.action == Inotify::Action::events_lost) is_whole = false;
      if (event.action == Inotify::Action::watch_ended) watches_.erase(event.watch);
      const auto watched = watches_.find(event.watch);
      if (!is_whole || *event.name == '\0' || watched == watches_.end()) return;
      for (const Place& folder : watched->second) {
        Place place = folder / event.name;
        if (visit(place, event.is_folder ? os::FileType::directory : os::FileType::unknown) && event.is_folder)
          folders.insert(std::move(place));
      }
    });
    return is_whole;
  }

  /// Lists a folder, and queues those in it. Returns false if its mode forbids that.
  bool enter(const Place& place, Queue& queue, const Visitor& visit) {
    if (options_.may_leave_out && counted_ >= options_.max_folders) {
      is_complete_ = false;
      return true;
    }
    const Place inside{place.root, place.path + "/."};  // the dot asks for search permission too
    const Fd folder = open(inside, Open::read);
    if (!folder && errno == EACCES) return false;
    if (!folder) {
      note_failure(place);
    } else if (options_.may_leave_out && is_remote(folder)) {
      is_complete_ = false;
    } else {
      watch(place, folder);  // before the listing, so that no entry falls between them
      list(place, folder, queue, visit);
    }
    return true;
  }

  /// A folder that stays unreadable is tried again at each call, since its mode may change.
  void enter_unreadable(const Place& place, const Visitor& visit) {
    const Fd folder = options_.unlocks_folders ? open(place, Open::path | Open::directory) : Fd();
    const auto status = os::status(folder);
    if (status && os::set_mode(folder.proc_path(), status->mode | perms::owner_read | perms::owner_search)) {
      const auto shut_again = [mode = status->mode](const Fd* opened) { os::set_mode(opened->proc_path(), mode); };
      const std::unique_ptr<const Fd, decltype(shut_again)> guard(&folder, shut_again);
      Queue inner;
      const bool is_entered = enter(place, inner, visit);
      for (; !inner.empty(); inner.pop_front()) {
        if (!enter(inner.front(), inner, visit)) enter_unreadable(inner.front(), visit);
      }
      if (is_entered) return;
    }
    to_retry_.insert(place);
    is_complete_ = false;
  }

  /// Uses errno to classify the failure.
  void note_failure(const Place& place) {
    if (errno == ENOENT || errno == ENOTDIR || errno == ELOOP) return;  // it has gone
    is_complete_ = false;
    if (errno == ENAMETOOLONG) return;
    if (!options_.may_leave_out) os_check(-1, concat({"cannot list '", printable(place.path), "'"}));
    to_retry_.insert(place);
  }

  void watch(const Place& place, const Fd& folder) {
    const int id = events_ ? events_.add(folder.proc_path(), Inotify::Interest::new_names) : -1;
    if (id < 0 || !watches_.contains(id)) ++counted_;
    if (id < 0 || counted_ > options_.max_folders) {
      events_ = {};
      watches_.clear();
      return;
    }
    // A folder that has moved keeps its watch. Roots that overlap, and bind mounts, give one several places.
    std::vector<Place>& places = watches_[id];
    std::erase_if(places, [&](const Place& other) { return other == place || !may_lead_to(other, folder); });
    places.push_back(place);
  }

  [[nodiscard]] bool may_lead_to(const Place& place, const Fd& folder) const {
    const Fd other = open(place);
    if (!other) return errno == EACCES;
    const auto there = os::status(other);
    const auto here = os::status(folder);
    return there && here && there->id() == here->id();
  }

  /// The listing gives each entry's type, so a file costs no system call.
  void list(const Place& place, const Fd& folder, Queue& queue, const Visitor& visit) {
    Place inner = place / "";
    const std::size_t prefix = inner.path.size();
    ssize_t filled = 0;
    while ((filled = ::getdents64(folder.get(), buffer_->data(), buffer_->size())) > 0) {
      for (ssize_t at = 0; at < filled;) {
        const auto* entry = reinterpret_cast<const dirent64*>(buffer_->data() + at);
        at += entry->d_reclen;
        const std::string_view name = entry->d_name;
        if (name == "." || name == "..") continue;
        os::FileType type = os::type_in_mode(static_cast<std::uint32_t>(DTTOIF(entry->d_type)));
        if (type == os::FileType::unknown)
          type = os::link_status({folder, entry->d_name}).value_or(os::FileStatus()).type;
        inner.path.replace(prefix, std::string::npos, name);
        if (visit(inner, type) && type == os::FileType::directory) queue.push_back(inner);
      }
    }
    if (filled < 0) note_failure(place);
  }

  Options options_;
  std::vector<Fd> roots_;
  std::unique_ptr<Buffer> buffer_ = std::make_unique_for_overwrite<Buffer>();
  Inotify events_;  // empty if there is no watch
  std::unordered_map<int, std::vector<Place>> watches_;
  std::set<Place> to_retry_;
  std::size_t counted_ = 0;  // the folders that are watched, or that this call has listed
  bool has_started_ = false;
  bool is_current_ = false;
  bool is_complete_ = true;
};

}  // namespace paddock::detail
