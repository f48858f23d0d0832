#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/os/fd.hpp>

// An endpoint is a Unix socket's file or a FIFO: an entry that leads to a process, even on a read-only mount.
namespace paddock::detail {

struct EndpointId {
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  std::uint64_t birth_ns = 0;  ///< A server that starts again often gets the same inode number.

  auto operator<=>(const EndpointId&) const = default;
};

struct EndpointFile {
  EndpointId id{};
  std::uint64_t mount = 0;  ///< Through which it was reached.
  bool is_fifo = false;
};

/// Empty unless there is an endpoint. An empty `name` means `at` itself.
inline std::optional<EndpointFile> describe_endpoint(const Fd& at, const char* name = "",
                                                     int flags = AT_SYMLINK_NOFOLLOW) {
  struct statx status{};
  constexpr unsigned wanted = STATX_TYPE | STATX_INO | STATX_BTIME | STATX_MNT_ID;
  if (!at || ::statx(at.get(), name, flags | AT_EMPTY_PATH, wanted, &status) != 0) return std::nullopt;
  if (!S_ISSOCK(status.stx_mode) && !S_ISFIFO(status.stx_mode)) return std::nullopt;
  const auto birth = static_cast<std::uint64_t>(status.stx_btime.tv_sec) * 1'000'000'000 + status.stx_btime.tv_nsec;
  return EndpointFile{.id = {makedev(status.stx_dev_major, status.stx_dev_minor), status.stx_ino, birth},
                      .mount = status.stx_mnt_id,
                      .is_fifo = S_ISFIFO(status.stx_mode)};
}

/// Knows the endpoints beneath some folders. It reads each folder once, and again only when inotify reports a new entry
/// there. Shallow folders come first, since their number is bounded.
class EndpointIndex {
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

  struct Bounds {
    std::size_t watched = 0;
    std::size_t unwatched = 0;  ///< Folders that cannot be watched, and so are read at every update.
  };

  explicit EndpointIndex(Bounds bounds) : bounds_(bounds) {}

  /// The roots are numbered in the order of these calls. One that is not `walked` only gets a number.
  void add_root(Fd folder, bool walked) {
    if (walked) tops_.push_back({roots_.size()});
    is_complete_ = is_complete_ && walked;
    roots_.push_back(std::move(folder));
  }

  [[nodiscard]] Fd open(const Place& place, int flags = O_PATH | O_NOFOLLOW) const {
    return open_beneath(roots_[place.root], place.path.c_str(), flags);
  }

  void update() {
    if (tops_.empty()) return;
    if (!std::exchange(started_, true)) {
      events_ = Fd(::inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
      queue_.assign(tops_.begin(), tops_.end());
    }
    for (const Place& folder : std::exchange(unwatched_, {})) queue_.push_back(folder);
    for (const Place& folder : take_events()) read(folder, open(folder, O_RDONLY | O_DIRECTORY), false);
    for (; !queue_.empty(); queue_.pop_front()) enter(queue_.front());
  }

  /// As of the last update. Some may have been removed before that.
  [[nodiscard]] std::map<Place, EndpointFile> all() const {
    std::map<Place, EndpointFile> found;
    for (const auto& folder : by_folder_) found.insert(folder.second.begin(), folder.second.end());
    return found;
  }

  /// False once a folder has been left out.
  [[nodiscard]] bool is_complete() const { return is_complete_; }

 private:
  /// Listing these costs requests to a server, or shows no files.
  static bool is_worth_walking(const Fd& folder) {
    constexpr std::uint32_t cifs = 0xFF534D42;
    constexpr std::uint32_t smb2 = 0xFE534D42;
    constexpr std::uint32_t fuse = 0x65735546;
    constexpr std::uint32_t ceph = 0x00C36400;
    constexpr std::array<std::uint32_t, 8> others{fuse, NFS_SUPER_MAGIC,  V9FS_MAGIC, cifs, smb2,
                                                  ceph, PROC_SUPER_MAGIC, SYSFS_MAGIC};
    struct statfs system{};
    return ::fstatfs(folder.get(), &system) == 0 &&
           std::ranges::count(others, static_cast<std::uint32_t>(system.f_type)) == 0;
  }

  /// Queues the new folders, and returns those that have other new entries.
  std::set<Place> take_events() {
    std::set<Place> changed;
    alignas(inotify_event) std::array<char, 16384> buffer;
    for (ssize_t filled = 0; events_ && (filled = ::read(events_.get(), buffer.data(), buffer.size())) > 0;) {
      for (std::size_t at = 0; at < static_cast<std::size_t>(filled);) {
        const auto* event = reinterpret_cast<const inotify_event*>(buffer.data() + at);
        take_event(*event, buffer.data() + at + sizeof *event, changed);
        at += sizeof *event + event->len;
      }
    }
    return changed;
  }

  void take_event(const inotify_event& event, const char* name, std::set<Place>& changed) {
    if ((event.mask & IN_Q_OVERFLOW) != 0) {
      watches_.clear();
      by_folder_.clear();
      queue_.assign(tops_.begin(), tops_.end());
      changed.clear();
    }
    const auto watch = watches_.find(event.wd);
    if (watch == watches_.end()) return;
    for (const Place& folder : watch->second) {
      if ((event.mask & IN_ISDIR) != 0 && event.len != 0) {
        queue_.push_back(folder / name);
      } else {
        changed.insert(folder);
      }
    }
    if ((event.mask & IN_IGNORED) != 0) watches_.erase(watch);
  }

  void enter(const Place& place) {
    if (unwatched_.contains(place)) return;
    if (watches_.size() >= bounds_.watched || unwatched_.size() >= bounds_.unwatched) {
      is_complete_ = false;
      return;
    }
    const Fd folder = open(place, O_RDONLY | O_DIRECTORY);
    if (!folder && (errno == ENOENT || errno == ENOTDIR || errno == ELOOP)) return;
    if (!folder || !is_worth_walking(folder)) {
      if (!folder) unwatched_.insert(place);  // its mode may change
      is_complete_ = false;
      return;
    }
    const int watch = ::inotify_add_watch(events_.get(), folder.proc_path().c_str(), IN_CREATE | IN_MOVED_TO);
    if (watch < 0) {
      unwatched_.insert(place);
    } else {
      // A folder has one place beneath each root that holds it.
      std::vector<Place>& places = watches_[watch];
      if (std::ranges::count(places, place) != 0) return;
      std::erase_if(places, [&](const Place& other) { return other.root == place.root && !leads_to(other, folder); });
      places.push_back(place);
    }
    read(place, folder, true);
  }

  /// A bind mount can give a folder a second place beneath one root.
  [[nodiscard]] bool leads_to(const Place& place, const Fd& folder) const {
    struct stat there{};
    struct stat here{};
    return ::fstat(open(place).get(), &there) == 0 && ::fstat(folder.get(), &here) == 0 &&
           there.st_dev == here.st_dev && there.st_ino == here.st_ino;
  }

  /// The listing gives each entry's kind, so a file costs no system call.
  void read(const Place& place, const Fd& folder, bool with_subfolders) {
    if (!folder && errno == EACCES) return forget_watch(place);
    by_folder_.erase(place);
    alignas(dirent64) std::array<char, 32768> buffer;
    for (ssize_t filled = 0; folder && (filled = ::getdents64(folder.get(), buffer.data(), buffer.size())) > 0;) {
      for (ssize_t at = 0; at < filled;) {
        const auto* entry = reinterpret_cast<const dirent64*>(buffer.data() + at);
        at += entry->d_reclen;
        const auto* name = static_cast<const char*>(entry->d_name);
        if (name == std::string_view(".") || name == std::string_view("..")) continue;
        const auto may_be = [&](unsigned char kind) { return entry->d_type == kind || entry->d_type == DT_UNKNOWN; };
        if (with_subfolders && may_be(DT_DIR)) queue_.push_back(place / name);
        if (!may_be(DT_SOCK) && !may_be(DT_FIFO)) continue;
        if (const auto file = describe_endpoint(folder, name)) {
          by_folder_[place].emplace_back(place / name, *file);
        } else if (errno == EACCES) {
          forget_watch(place);
        }
      }
    }
  }

  /// For a folder that its mode has shut. It is tried again at each update.
  void forget_watch(const Place& place) {
    for (auto& watch : watches_) std::erase(watch.second, place);
    unwatched_.insert(place);
    is_complete_ = false;
  }

  const Bounds bounds_;
  std::vector<Fd> roots_;
  std::vector<Place> tops_;
  bool started_ = false;
  bool is_complete_ = true;
  Fd events_;
  std::map<int, std::vector<Place>> watches_;
  std::set<Place> unwatched_;
  std::deque<Place> queue_;  // folders to enter
  std::map<Place, std::vector<std::pair<Place, EndpointFile>>> by_folder_;
};

}  // namespace paddock::detail
