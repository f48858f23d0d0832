#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/os/fd.hpp>

namespace paddock::detail {

/// Finds the names that appear beneath a folder. It reads names alone, and follows no link. With inotify, a call after
/// the first costs one system call plus the changes. Where the kernel grants too few watches, each call lists all
/// again.
class FolderWatch {
 public:
  struct Options {
    std::size_t max_folders = 0;  ///< To watch.
    std::size_t max_path_bytes = 0;
    /// Whether to look into this user's folders that have no permissions, by giving them some for a moment.
    bool opens_shut_folders = false;
  };

  /// Gets a path from the top. For a folder, it returns whether to look inside.
  using Visitor = std::function<bool(const std::string& path, bool is_folder)>;

  FolderWatch(const Fd& top, Options options)
      : top_(top), options_(options), events_(::inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) {}

  /// Visits every entry that is new since the last call, and possibly others. Throws std::system_error.
  void visit_new(const Visitor& visit) {
    // If this call throws, events are lost, so the next one starts afresh.
    const bool was_current = std::exchange(is_current_, false);
    if (!was_current || !events_ || !take_events(visit)) list(top_, ".", "", visit);
    is_current_ = true;
  }

 private:
  using Buffer = std::array<char, 16384>;

  /// Returns false if the kernel has dropped some.
  bool take_events(const Visitor& visit) {
    const auto buffer = std::make_unique_for_overwrite<Buffer>();
    bool is_whole = true;
    for (ssize_t filled = 0; events_ && (filled = ::read(events_.get(), buffer->data(), buffer->size())) > 0;) {
      for (std::size_t at = 0; std::cmp_less(at, filled);) {
        const auto* event = reinterpret_cast<const inotify_event*>(buffer->data() + at);
        const char* name = buffer->data() + at + sizeof(inotify_event);
        at += sizeof(inotify_event) + event->len;
        if ((event->mask & IN_Q_OVERFLOW) != 0) is_whole = false;
        if ((event->mask & IN_IGNORED) != 0) prefixes_.erase(event->wd);
        const auto prefix = prefixes_.find(event->wd);
        if (!is_whole || event->len == 0 || prefix == prefixes_.end()) continue;
        const std::string path = prefix->second + name;
        const bool is_folder = (event->mask & IN_ISDIR) != 0;
        if (visit(path, is_folder) && is_folder) list(top_, path, path + '/', visit);
      }
    }
    return is_whole && events_;
  }

  /// The watch comes before the listing, so that no entry falls between them. A folder that has moved keeps its watch.
  void watch(const Fd& folder, const std::string& prefix) {
    if (!events_) return;
    const int id = ::inotify_add_watch(events_.get(), folder.proc_path().c_str(), IN_CREATE | IN_MOVED_TO | IN_ONLYDIR);
    if (id >= 0) prefixes_[id] = prefix;
    if (id >= 0 && prefixes_.size() <= options_.max_folders) return;
    events_ = Fd();
    prefixes_.clear();
  }

  void list(const Fd& parent, const std::string& name, const std::string& prefix, const Visitor& visit) {
    if (prefix.size() > options_.max_path_bytes) return;
    const std::string inside = name + "/.";  // the dot asks for search permission too
    if (const Fd folder = open_beneath(parent, inside.c_str(), O_RDONLY)) return list(folder, prefix, visit);
    if (errno == ENOENT || errno == ENOTDIR || errno == ELOOP) return;
    if (errno != EACCES) os_check(-1, concat({"cannot list '", printable(prefix), "'"}));

    const Fd shut = options_.opens_shut_folders ? open_beneath(parent, name.c_str(), O_PATH | O_DIRECTORY) : Fd();
    struct stat status{};
    if (!shut || ::fstat(shut.get(), &status) != 0) return;
    if (::chmod(shut.proc_path().c_str(), (status.st_mode & ALLPERMS) | S_IRUSR | S_IXUSR) != 0) return;
    const auto shut_again = [mode = status.st_mode & ALLPERMS](const Fd* folder) {
      ::chmod(folder->proc_path().c_str(), mode);
    };
    const std::unique_ptr<const Fd, decltype(shut_again)> guard(&shut, shut_again);
    if (const Fd folder = open_beneath(shut, ".", O_RDONLY)) list(folder, prefix, visit);
  }

  void list(const Fd& folder, const std::string& prefix, const Visitor& visit) {
    watch(folder, prefix);
    std::vector<std::string> inner;
    std::string path = prefix;
    auto buffer = std::make_unique_for_overwrite<Buffer>();
    ssize_t filled = 0;
    while ((filled = ::getdents64(folder.get(), buffer->data(), buffer->size())) > 0) {
      for (ssize_t at = 0; at < filled;) {
        const auto* entry = reinterpret_cast<const dirent64*>(buffer->data() + at);
        at += entry->d_reclen;
        const std::string_view name = entry->d_name;
        if (name == "." || name == "..") continue;
        struct stat status{};
        const bool is_folder =
            entry->d_type == DT_DIR ||
            (entry->d_type == DT_UNKNOWN && ::fstatat(folder.get(), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
             S_ISDIR(status.st_mode));
        path.replace(prefix.size(), std::string::npos, name);
        if (visit(path, is_folder) && is_folder) inner.emplace_back(name);
      }
    }
    if (filled < 0 && errno != ENOENT) os_check(-1, concat({"cannot list '", printable(prefix), "'"}));
    buffer.reset();
    for (const std::string& name : inner) list(folder, name, concat({prefix, name, "/"}), visit);
  }

  const Fd& top_;
  Options options_;
  Fd events_;                                      // empty if there is no watch
  std::unordered_map<int, std::string> prefixes_;  // each watched folder's path with a slash, or nothing for the top
  bool is_current_ = false;
};

}  // namespace paddock::detail
