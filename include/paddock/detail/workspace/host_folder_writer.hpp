#pragma once

#include <paddock/detail/workspace/host_folder.hpp>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <vector>

#include <paddock/detail/workspace/host_entry.hpp>

namespace paddock::detail {

/// One call of `write`.
class HostFolder::Writer {
 public:
  explicit Writer(const HostFolder& host) : host_(host) {
    struct stat status{};
    if (::geteuid() == 0 && ::fstat(host.root_.get(), &status) == 0 && status.st_uid != 0) {
      owner_ = {status.st_uid, status.st_gid};
    }
  }

  void add(const NewEntry& entry) {
    path_ = &entry.path;
    if (entry.kind == NewEntry::Kind::directory) return add_folder(entry);
    if (entry.path == host_.at_) fail(EISDIR);
    const Fd& folder = parent(entry.path);
    const char* name = host_.leaf(entry.path);
    if (make(entry, folder, name, entry.mode)) return;

    FileInfo old;
    const bool exists = describe_host_entry(folder, name, old);
    if (exists && old.kind == FileKind::directory) fail(EISDIR);
    const std::string draft = ".paddock-" + random_hex(16);
    const bool inherits = !entry.mode && exists && old.kind == FileKind::file;
    require(make(entry, folder, draft.c_str(), inherits ? old.mode : entry.mode));
    const int error = ::renameat(folder.get(), draft.c_str(), folder.get(), name) == 0 ? 0 : errno;
    // Renaming one hard link onto another of the same file leaves both.
    if (error != 0 || entry.kind == NewEntry::Kind::hard_link) ::unlinkat(folder.get(), draft.c_str(), 0);
    if (error != 0) fail(error);
  }

  /// Inner folders go first, since a mode may shut the way to them.
  void finish() {
    std::ranges::sort(folders_, {}, [](const NewEntry* entry) {
      return std::pair(entry->path == "." ? 0 : -std::ssize(entry->path), entry);
    });
    for (const NewEntry* entry : folders_) {
      path_ = &entry->path;
      const Fd folder = host_.open(entry->path, O_PATH | O_DIRECTORY);
      require(static_cast<bool>(folder));
      const std::string self = folder.proc_path();
      if (entry->mode) require(::chmod(self.c_str(), *entry->mode & ALLPERMS) == 0);
      if (entry->mtime_ns) require(::utimensat(AT_FDCWD, self.c_str(), only_mtime(*entry->mtime_ns).data(), 0) == 0);
    }
  }

  /// The folder that holds `path`, made if need be.
  const Fd& parent(const std::string& path) {
    path_ = &path;
    if (const auto wanted = host_parent(path); !parent_ || wanted != parent_path_) {
      parent_ = open_or_make(wanted);
      parent_path_ = wanted;
    }
    return parent_;
  }

 private:
  [[noreturn]] void fail(int error) const { throw_file_error("write", *path_, error); }

  void require(bool succeeded) const {
    if (!succeeded) fail(errno);
  }

  void set_owner(const Fd& folder, const char* name) const {
    if (!owner_) return;
    const auto [user, group] = *owner_;
    // Root cannot do this on every file system, and the entry is of use all the same.
    if (::fchownat(folder.get(), name, user, group, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) != 0) require(errno == EPERM);
  }

  [[nodiscard]] bool make_folder(const Fd& folder, const char* name) const {
    if (::mkdirat(folder.get(), name, 0755) == 0) {
      set_owner(folder, name);
      return true;
    }
    require(errno == EEXIST);
    return false;
  }

  [[nodiscard]] Fd open_or_make(std::string_view path) const {
    Fd folder = host_.open(path, O_PATH | O_DIRECTORY);
    if (!folder && errno == ENOENT && path != host_.at_) {
      const Fd outer = open_or_make(host_parent(path));
      const std::string name(base_name(path));
      (void)make_folder(outer, name.c_str());
      folder = open_beneath(outer, name.c_str(), O_PATH | O_DIRECTORY);
    }
    require(static_cast<bool>(folder));
    return folder;
  }

  void add_folder(const NewEntry& entry) {
    if (entry.mode || entry.mtime_ns) folders_.push_back(&entry);
    const Fd& folder = entry.path == host_.at_ ? host_.root_ : parent(entry.path);
    const char* name = host_.leaf(entry.path);
    if (entry.path != host_.at_ && make_folder(folder, name)) return;

    const Fd existing = host_.open(entry.path, O_PATH | O_NOFOLLOW);
    FileInfo old;
    require(existing && describe_host_entry(existing, "", old));
    if (old.kind != FileKind::directory) {
      require(::unlinkat(folder.get(), name, 0) == 0);
      (void)make_folder(folder, name);
    } else if (entry.mode && (old.mode & S_IRWXU) != S_IRWXU) {
      require(::chmod(existing.proc_path().c_str(), old.mode | S_IRWXU) == 0);  // until `finish`
    }
  }

  /// Returns false if the name is taken.
  bool make(const NewEntry& entry, const Fd& folder, const char* name, std::optional<std::uint32_t> mode) const {
    const bool made = entry.kind == NewEntry::Kind::file      ? make_file(entry, folder, name, mode.value_or(0644))
                      : entry.kind == NewEntry::Kind::symlink ? make_symlink(entry, folder, name)
                                                              : make_hard_link(entry, folder, name);
    require(made || errno == EEXIST);
    return made;
  }

  bool make_file(const NewEntry& entry, const Fd& folder, const char* name, std::uint32_t mode) const {
    const Fd file(::openat(folder.get(), name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (!file) return false;
    try {
      SparseWriter writer(file);
      if (entry.content) entry.content([&](std::string_view bytes) { require(writer.write(bytes)); });
      require(writer.finish());
      set_owner(file, "");
      require(::fchmod(file.get(), mode & (ACCESSPERMS | S_ISVTX)) == 0);
      if (entry.mtime_ns) require(::futimens(file.get(), only_mtime(*entry.mtime_ns).data()) == 0);
    } catch (...) {
      ::unlinkat(folder.get(), name, 0);
      throw;
    }
    return true;
  }

  bool make_symlink(const NewEntry& entry, const Fd& folder, const char* name) const {
    if (entry.target.empty() || entry.target.find('\0') != std::string::npos) fail(EINVAL);
    if (::symlinkat(entry.target.c_str(), folder.get(), name) != 0) return false;
    set_owner(folder, name);
    return !entry.mtime_ns ||
           ::utimensat(folder.get(), name, only_mtime(*entry.mtime_ns).data(), AT_SYMLINK_NOFOLLOW) == 0;
  }

  bool make_hard_link(const NewEntry& entry, const Fd& folder, const char* name) const {
    const Fd from = host_.open_parent(entry.target);
    return from && ::linkat(from.get(), host_.leaf(entry.target), folder.get(), name, 0) == 0;
  }

  const HostFolder& host_;
  const std::string* path_ = nullptr;  // for errors
  std::optional<std::pair<uid_t, gid_t>> owner_;
  Fd parent_;
  std::string parent_path_;
  std::vector<const NewEntry*> folders_;
};

}  // namespace paddock::detail
