#pragma once

#include <cerrno>
#include <chrono>
#include <filesystem>
#include <string>
#include <system_error>
#include <vector>

#include <paddock/core/stop.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/io/crypto.hpp>
#include <paddock/detail/io/retry.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/mount.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/detail/workspace/host_folder.hpp>
#include <paddock/stores/cloud_options.hpp>

namespace paddock::detail::cloud {

inline Fd open_folder(const std::filesystem::path& path) { return os::open(path, Open::directory | Open::no_follow); }

/// Lists the files beneath a folder. The folder may be missing, or may change during the call.
inline std::vector<std::string> files_in(const std::filesystem::path& folder) {
  std::vector<std::string> files;
  if (!std::filesystem::exists(folder)) return files;
  HostFolder(folder).walk(".", [&](const FileInfo& info) {
    if (info.kind == FileKind::file) files.push_back(info.path);
    return true;
  });
  return files;
}

/// Lists a work folder's files that are not uploaded yet. rclone marks them on disk, so this also works after a crash.
inline std::vector<std::string> unsent_in(const std::filesystem::path& folder) {
  std::vector<std::string> files = files_in(folder / "cache/vfsMeta");
  std::erase_if(files, [&](const std::string& file) {
    return ascii::contains(os::read_file(folder / "cache/vfsMeta" / file), "\"Dirty\": false");
  });
  std::ranges::move(files_in(folder / "unsent"), std::back_inserter(files));
  return files;
}

/// The private folder of one mount or copy on this machine. It stays locked while this object or a process that was
/// given `lock()` lives. The destructor deletes it, or after a crash the next WorkFolder does, unless it holds files
/// that are not uploaded.
class WorkFolder {
 public:
  /// Takes over the folder that this sandbox left with the same `purpose`, if there is one.
  WorkFolder(const std::filesystem::path& parent, std::string purpose, std::string_view sandbox_id,
             const std::stop_token& stop)
      : purpose_(std::move(purpose)) {
    const std::filesystem::path base = private_base(parent);
    // After a crash, the previous owner's rclone needs a moment to exit.
    for (Backoff backoff({.time = std::chrono::seconds(5), .first_pause = Duration(50)}, stop);
         !claim(base, sandbox_id);) {
      if (!backoff.wait()) throw SandboxBusyError(concat({"the sandbox ", sandbox_id, " is open in another process"}));
    }
  }

  WorkFolder(WorkFolder&&) noexcept = default;
  WorkFolder& operator=(WorkFolder&&) = delete;

  ~WorkFolder() {
    if (!lock_) return;
    remove_if_uploaded(path_);
    os::unlock(lock_);
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] const Fd& lock() const { return lock_; }

  /// Distinguishes this mount or copy from the sandbox's others.
  [[nodiscard]] const std::string& purpose() const { return purpose_; }

  void set_owner(std::string_view sandbox_id) const {
    const Fd file = os::open({lock_, "owner"}, Open::write | Open::create);
    if (!file || !write_all(file, owner(sandbox_id))) refuse(path_, std::generic_category().message(errno));
  }

 private:
  [[noreturn]] static void refuse(const std::filesystem::path& path, std::string_view reason) {
    throw CloudError(CloudError::Kind::other, concat({"cannot keep cloud mounts in '", printable(path.native()), "': ",
                                                      reason, ". Choose another place with `folder` or TMPDIR"}));
  }

  static std::filesystem::path private_base(const std::filesystem::path& parent) {
    const std::string temporary = ascii::variable("TMPDIR");
    const std::filesystem::path outer = !parent.empty() ? parent.native() : temporary.empty() ? "/tmp" : temporary;
    const auto base = std::filesystem::absolute(outer) / ("paddock-mounts-" + std::to_string(os::user_id()));
    std::error_code error;
    std::filesystem::create_directories(outer, error);
    const auto status = os::make_folder(base, 0700) || errno == EEXIST ? os::link_status(base) : std::nullopt;
    if (!status) refuse(base, std::generic_category().message(errno));
    if (!status->is_folder() || status->user != os::user_id() ||
        (status->mode & (perms::group_all | perms::others_all)) != 0) {
      refuse(base, "it is not a directory that only this user can access");
    }
    return std::filesystem::canonical(base);
  }

  static void remove_if_uploaded(const std::filesystem::path& path) {
    unmount((path / "mount").c_str());  // rclone's shell may have been killed too.
    ignoring_errors([&] {
      if (unsent_in(path).empty()) remove_tree(open_folder(path.parent_path()), path.filename().c_str());
    });
  }

  [[nodiscard]] std::string owner(std::string_view sandbox_id) const {
    return "1 " + sha256(concat({purpose_, "\n", sandbox_id})).hex();
  }

  /// Locks a folder, and removes abandoned ones along the way. Returns false if this sandbox's folder is in use.
  bool claim(const std::filesystem::path& base, std::string_view sandbox_id) {
    const Fd all = open_folder(base);
    if (!all || !os::lock(all)) refuse(base, "it cannot be locked");
    bool busy = false;
    for_each_name(all, [&](const char* name) {
      Fd folder = open_folder(base / name);
      const bool ours = !sandbox_id.empty() && os::read_file(base / name / "owner") == owner(sandbox_id);
      if (!folder || !os::try_lock(folder)) {
        busy = busy || ours;
      } else if (ours && !lock_) {
        path_ = base / name;
        lock_ = std::move(folder);
      } else {
        remove_if_uploaded(base / name);
      }
    });
    if (lock_ || busy) return static_cast<bool>(lock_);
    path_ = base / random_hex(24);
    if (os::make_folder(path_, 0700)) lock_ = open_folder(path_);
    if (!lock_ || !os::lock(lock_)) refuse(base, std::generic_category().message(errno));
    return true;
  }

  std::string purpose_;
  std::filesystem::path path_;
  Fd lock_;
};

}  // namespace paddock::detail::cloud
