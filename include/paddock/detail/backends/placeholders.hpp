#pragma once

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <ranges>
#include <set>
#include <string>
#include <thread>

#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/detail/workspace/host_folder.hpp>
#include <paddock/sandbox/path.hpp>

namespace paddock::detail {

/// The empty folders on this machine that a sandbox needs as mount points. Removing one would drop the mounts that
/// other sandboxes have on it, so each sandbox holds a shared lock on it, and the last one removes it. They are listed
/// in the sandbox's folder as well, so that they can be removed after a crash. Thread-safe.
class Placeholders {
 public:
  // The sticky bit tells a placeholder from a folder that a person has made.
  static constexpr std::uint32_t protected_mode = 01555;  ///< For a protected path. File calls do not see it.
  static constexpr std::uint32_t git_mode = 01755;        ///< For a `.git`. The user's `git init` can fill it.
  static constexpr std::uint32_t parent_mode = 0755;      ///< For a folder on the way to one of those.

  explicit Placeholders(const std::filesystem::path& sandbox_folder) : record_(record_in(sandbox_folder)) {
    remove_recorded(sandbox_folder);
  }
  Placeholders(const Placeholders&) = delete;
  Placeholders& operator=(const Placeholders&) = delete;
  ~Placeholders() { release_all(); }

  /// Makes the folder `host` in `parent` if nothing is there, or shares another sandbox's placeholder. `path` is its
  /// name in the workspace. Returns whether anything is there now.
  bool hold(const Fd& parent, const std::string& path, const std::string& host, std::uint32_t mode) {
    constexpr int attempts = 2000;
    const std::string name(base_name(path));
    const std::lock_guard lock(mutex_);
    for (int attempt = 0; attempt < attempts; ++attempt) {
      const auto status = os::link_status({parent, name});
      const bool exists = status.has_value();
      if (exists && (!is_marked(*status) || holds(path, *status))) return true;
      if (!exists) record(host);
      if (!exists && !os::make_folder({parent, name}, mode)) {
        if (errno == EEXIST) continue;
        // Where the harness may not make it, a command may not either.
        if (errno == EACCES || errno == EPERM || errno == EROFS) return false;
        throw_file_error("protect", path, errno);
      }
      Fd folder = open_folder(parent, name);
      if (!folder && errno == ENOENT) continue;
      if (!folder || (exists && !is_empty(folder))) return true;
      if (!exists) set_up(folder, parent, mode);
      const bool being_removed = !os::try_lock(folder, os::Lock::shared) && errno == EWOULDBLOCK;
      if (!being_removed && is_entry(parent, name, folder)) {
        record(host);
        held_[path] = {std::move(folder), mode};
        return true;
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    throw_file_error("protect", path, EBUSY);
  }

  /// Whether `path` is held as the placeholder of a protected path.
  [[nodiscard]] bool protects(const std::string& path) const {
    const std::lock_guard lock(mutex_);
    const auto found = held_.find(path);
    return found != held_.end() && found->second.mode == protected_mode;
  }

  /// Gives up the placeholders of protected paths that `chosen` accepts.
  void release_protected(const std::function<bool(const std::string&)>& chosen) {
    const std::lock_guard lock(mutex_);
    std::erase_if(held_, [&](const auto& entry) {
      if (entry.second.mode != protected_mode || !chosen(entry.first)) return false;
      remove_if_unused(entry.second.folder, entry.first);
      return true;
    });
  }

  void release_all() {
    const std::lock_guard lock(mutex_);
    for (const auto& [path, held] : std::views::reverse(held_)) remove_if_unused(held.folder, path);
    held_.clear();
    if (!recorded_.empty()) os::unlink(record_);
    recorded_.clear();
  }

  /// Removes the placeholders that a dead process has listed in a sandbox's folder, unless another sandbox holds them.
  static void remove_recorded(const std::filesystem::path& sandbox_folder) {
    const auto record = record_in(sandbox_folder);
    const Fd file = os::open(record);
    if (!file) return;
    const std::string saved = read_all(file);
    std::set<std::string, std::greater<>> inner_first;
    for (std::size_t from = 0, end = 0; (end = saved.find('\0', from)) != std::string::npos; from = end + 1) {
      // A relative path is in the sandbox's own workspace.
      inner_first.insert(sandbox_folder / "workspace" / saved.substr(from, end - from));
    }
    for (const std::string& host : inner_first) {
      if (const Fd folder = open_host(host, Open::directory)) remove_if_unused(folder, host);
    }
    os::unlink(record);
  }

  /// Whether some sandbox holds the folder.
  static bool is_in_use(const std::string& host) {
    const Fd folder = open_host(host, Open::directory);
    if (!folder) return false;
    const bool in_use = !os::try_lock(folder) && errno == EWOULDBLOCK;
    os::unlock(folder);
    return in_use;
  }

  /// Opens an absolute path through no symlink.
  static Fd open_host(const std::string& host, Open flags) {
    if (!host.starts_with('/')) return {};
    return open_beneath(os::open("/", Open::path), ("." + host).c_str(), flags);
  }

  /// `folder` has just been opened for reading.
  static bool is_empty(const Fd& folder) {
    bool empty = true;
    return for_each_name(folder, [&](const char*) { empty = false; }) && empty;
  }

 private:
  struct Held {
    Fd folder{};
    std::uint32_t mode = 0;
  };

  static std::filesystem::path record_in(const std::filesystem::path& folder) { return folder / "placeholders"; }
  static bool is_marked(const os::FileStatus& status) {
    return status.is_folder() &&
           (status.mode & (perms::sticky | perms::group_write | perms::others_write)) == perms::sticky;
  }

  static Fd open_folder(const Fd& parent, const std::string& name) {
    return open_beneath(parent, name.c_str(), Open::directory);
  }

  static bool is_same(const Fd& folder, const os::FileStatus& other) {
    const auto status = os::status(folder);
    return status && status->id() == other.id();
  }

  static bool is_entry(const Fd& parent, const std::string& name, const Fd& folder) {
    const auto status = os::link_status({parent, name});
    return status && is_same(folder, *status);
  }

  /// Not every file system has owners and modes, and the folder is of use without them.
  static void set_up(const Fd& folder, const Fd& parent, std::uint32_t mode) {
    if (const auto owner = os::user_id() == 0 ? os::status(parent) : std::nullopt)
      os::set_owner(folder, owner->user, owner->group);
    if (mode != parent_mode) os::set_mode(folder, mode);
  }

  static void remove_if_unused(const Fd& folder, std::string_view path) {
    const std::string name(base_name(path));
    const Fd parent = os::open({folder, ".."}, Open::path);
    os::unlock(folder);
    const bool in_use = !os::try_lock(folder) && errno == EWOULDBLOCK;
    if (!in_use && is_entry(parent, name, folder) && !os::remove_folder({parent, name})) {
      // Somebody has filled it, so it is an ordinary folder from now on.
      const auto status = errno == ENOTEMPTY ? os::status(folder) : std::nullopt;
      if (status && status->mode == git_mode) os::set_mode(folder, parent_mode);
    }
    os::unlock(folder);  // closing is not enough while a starting child has a copy
  }

  [[nodiscard]] bool holds(const std::string& path, const os::FileStatus& status) const {
    const auto found = held_.find(path);
    return found != held_.end() && is_same(found->second.folder, status);
  }

  void record(const std::string& host) {
    if (!recorded_.insert(host).second) return;
    write_all(os::open(record_, Open::write | Open::create | Open::append), host + '\0');
  }

  const std::filesystem::path record_;
  mutable std::mutex mutex_;
  std::map<std::string, Held> held_;  // by path in the workspace
  std::set<std::string> recorded_;
};

}  // namespace paddock::detail
