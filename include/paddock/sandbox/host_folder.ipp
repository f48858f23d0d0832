#pragma once

#include <paddock/sandbox/host_folder.hpp>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <system_error>
#include <vector>

#include <paddock/sandbox/path.hpp>

namespace paddock::detail {

PADDOCK_INLINE void throw_file_error(std::string_view verb, std::string_view path, int error) {
  const std::string start = concat({"cannot ", verb, " '", printable(abridge(path, 300)), "': "});
  if (error == ELOOP) throw PathError(start + "it is a symbolic link, or lies beyond one");
  if (error == ENOENT) throw FileNotFoundError(start + "no such file or folder");
  throw SandboxError(start + std::generic_category().message(error));
}

inline std::string_view host_parent(std::string_view path) { return path.rfind('/') == 0 ? "/" : parent_path(path); }

inline constexpr std::int64_t host_ns_per_second = 1'000'000'000;

/// Times beyond the years 1678 to 2262 are clamped.
inline std::int64_t timespec_ns(const timespec& time) {
  constexpr std::int64_t latest = INT64_MAX / host_ns_per_second - 1;
  return std::clamp<std::int64_t>(time.tv_sec, -latest, latest) * host_ns_per_second + time.tv_nsec;
}

inline std::array<timespec, 2> only_mtime(std::int64_t ns) {
  const std::int64_t fraction = (ns % host_ns_per_second + host_ns_per_second) % host_ns_per_second;
  return {timespec{0, UTIME_OMIT}, timespec{ns / host_ns_per_second - (ns % host_ns_per_second < 0 ? 1 : 0), fraction}};
}

/// Fills all of `info` but its path. An empty name means `folder` itself.
inline bool describe_host_entry(const Fd& folder, const char* name, FileInfo& info) {
  struct stat status{};
  if (::fstatat(folder.get(), name, &status, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) != 0) return false;
  info.kind = S_ISREG(status.st_mode)   ? FileKind::file
              : S_ISDIR(status.st_mode) ? FileKind::directory
              : S_ISLNK(status.st_mode) ? FileKind::symlink
                                        : FileKind::other;
  info.mode = status.st_mode & ALLPERMS;
  info.size = static_cast<std::uint64_t>(status.st_size);
  info.mtime_ns = timespec_ns(status.st_mtim);
  info.ctime_ns = timespec_ns(status.st_ctim);
  info.device = status.st_dev;
  info.inode = status.st_ino;
  info.links = status.st_nlink;
  info.unlistable = false;
  info.target.clear();
  if (info.kind != FileKind::symlink) return true;

  std::array<char, PATH_MAX> target{};
  const auto length = ::readlinkat(folder.get(), name, target.data(), target.size());
  if (length < 0 && errno == EINVAL) errno = ENOENT;  // the link has just been replaced
  if (length >= 0) info.target.assign(target.data(), static_cast<std::size_t>(length));
  return length >= 0;
}

/// `info.path` is the folder's path with a slash, or empty for the root.
inline void walk_host_folder(const Fd& folder, FileInfo& info, const SessionDriver::Visitor& visit, std::size_t depth) {
  if (depth > limits::walk_depth) {
    throw SandboxError(concat({"the folder '", printable(abridge(info.path, 200)), "' is more than ",
                               std::to_string(limits::walk_depth), " deep"}));
  }
  const std::size_t prefix = info.path.size();
  const bool listed = for_each_name(folder, [&](const char* name) {
    info.path.replace(prefix, std::string::npos, name);
    if (!describe_host_entry(folder, name, info)) {
      if (errno == ENOENT) return;
      throw_file_error("examine", info.path, errno);
    }
    Fd inner;
    if (info.kind == FileKind::directory) {
      inner = open_beneath(folder, concat({name, "/."}).c_str(), O_RDONLY);  // the dot asks for search permission too
      if (!inner && (errno == ENOENT || errno == ENOTDIR || errno == ELOOP)) return;
      if (!inner && errno != EACCES) throw_file_error("list", info.path, errno);
      info.unlistable = !inner;
    }
    if (!visit(info) || !inner) return;
    info.path += '/';
    walk_host_folder(inner, info, visit, depth + 1);
  });
  if (!listed) throw_file_error("list", std::string_view(info.path).substr(0, prefix), errno);
}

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
      if (entry.content) entry.content([&](std::string_view bytes) { require(write_all(file, bytes)); });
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

PADDOCK_INLINE HostFolder::HostFolder(const std::filesystem::path& folder, std::string at)
    : root_(::open(folder.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)), at_(std::move(at)) {
  if (!root_) throw_file_error("open the folder", folder.native(), errno);
}

PADDOCK_INLINE const char* HostFolder::leaf(const std::string& path) const {
  if (path == at_) return ".";
  const auto name = base_name(path);
  if (name.empty() || name == "." || name == ".." || path.find('\0') != std::string::npos) {
    refuse_path(path, "is not a normal one");
  }
  return path.c_str() + (path.size() - name.size());
}

PADDOCK_INLINE Fd HostFolder::open(std::string_view path, int flags) const {
  if (path.starts_with('/') != at_.starts_with('/') || !is_within(path, at_) || path.find('\0') != std::string::npos) {
    refuse_path(path, "is outside the workspace");
  }
  if (path == at_ && (flags & O_PATH) != 0) return Fd(::fcntl(root_.get(), F_DUPFD_CLOEXEC, 0));
  const auto inner = at_ == "/" && path != at_ ? path.substr(1) : relative_path(path, at_);
  Fd opened = open_beneath(root_, std::string(inner).c_str(), flags);
  if (!opened && errno == EXDEV) {
    refuse_path(path, "is outside the workspace");
  }
  return opened;
}

PADDOCK_INLINE Fd HostFolder::open_parent(const std::string& path) const {
  return open(path == at_ ? std::string_view(at_) : host_parent(path), O_PATH | O_DIRECTORY);
}

PADDOCK_INLINE std::optional<FileInfo> HostFolder::stat(const std::string& path) const {
  FileInfo info{.path = path};
  const Fd entry = open(path, O_PATH | O_NOFOLLOW);
  if (entry && describe_host_entry(entry, "", info)) return info;
  if (errno == ENOENT || errno == ENOTDIR) return std::nullopt;
  throw_file_error("examine", path, errno);
}

PADDOCK_INLINE void HostFolder::walk(const std::string& folder, const SessionDriver::Visitor& visit) const {
  const Fd opened = open(folder, O_RDONLY | O_DIRECTORY);
  if (!opened) throw_file_error("list", folder, errno);
  FileInfo info{.path = folder == "." ? "" : folder + '/'};
  walk_host_folder(opened, info, visit, 0);
}

PADDOCK_INLINE void HostFolder::read(std::span<const std::string> paths, const SessionDriver::Reader& reader) const {
  constexpr std::uint64_t piece_bytes = 256 * limits::kib;
  std::string buffer;
  FileInfo info;
  for (std::size_t index = 0; index < paths.size(); ++index) {
    info.path = paths[index];
    const Fd file = open(info.path, O_RDONLY | O_NONBLOCK | O_NOCTTY);  // a FIFO would block
    if (!file || !describe_host_entry(file, "", info)) throw_file_error("read", info.path, errno);
    if (info.kind == FileKind::directory) throw_file_error("read", info.path, EISDIR);
    if (info.kind != FileKind::file) {
      throw SandboxError(concat({"cannot read '", printable(info.path), "': it is not a regular file"}));
    }
    reader(index, info, [&](const ByteSink& sink) {
      for (std::uint64_t left = info.size; left > 0;) {
        const std::size_t wanted = std::min(left, piece_bytes);
        buffer.resize(std::max(buffer.size(), wanted));
        const auto count = TEMP_FAILURE_RETRY(::read(file.get(), buffer.data(), wanted));
        if (count < 0) throw_file_error("read", info.path, errno);
        if (count == 0) return;
        left -= static_cast<std::uint64_t>(count);
        sink({buffer.data(), static_cast<std::size_t>(count)});
      }
    });
  }
}

PADDOCK_INLINE void HostFolder::write(std::span<const NewEntry> entries) const {
  Writer writer(*this);
  for (const auto& entry : entries) writer.add(entry);
  writer.finish();
}

PADDOCK_INLINE bool HostFolder::remove(const std::string& path, bool recursive) const {
  if (path == at_) throw_file_error("remove", path, EBUSY);
  const Fd folder = open_parent(path);
  const char* name = leaf(path);
  if (folder && ::unlinkat(folder.get(), name, 0) == 0) return true;
  if (errno == ENOENT || errno == ENOTDIR) return false;
  if (errno == EISDIR && (recursive ? remove_tree(folder, name) : ::unlinkat(folder.get(), name, AT_REMOVEDIR) == 0)) {
    return true;
  }
  throw_file_error("remove", path, errno);
}

PADDOCK_INLINE void HostFolder::rename(const std::string& from, const std::string& to) const {
  if (!stat(from)) throw_file_error("move", from, ENOENT);
  if (from == at_ || to == at_) throw_file_error("move", from, EBUSY);
  Writer writer(*this);
  const Fd& destination = writer.parent(to);
  const Fd origin = open_parent(from);
  if (!origin || ::renameat(origin.get(), leaf(from), destination.get(), leaf(to)) != 0) {
    const int error = errno;
    throw_file_error(concat({"move '", printable(from), "' to"}), to, error);
  }
}

}  // namespace paddock::detail
