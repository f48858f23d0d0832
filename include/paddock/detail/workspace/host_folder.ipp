#pragma once

#include <paddock/detail/workspace/host_folder.hpp>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <system_error>
#include <vector>

#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/holes.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/detail/sandbox/file_status.hpp>
#include <paddock/sandbox/driver.hpp>
#include <paddock/sandbox/path.hpp>

namespace paddock::detail {

inline std::string_view host_parent(std::string_view path) { return path.rfind('/') == 0 ? "/" : parent_path(path); }

/// Fills all of `info` but its path. An empty name means `folder` itself.
inline bool describe_host_entry(const Fd& folder, const char* name, FileInfo& info) {
  const auto status = *name == '\0' ? os::status(folder) : os::link_status({folder, name});
  if (!status) return false;
  info.kind = file_kind_of(status->type);
  info.mode = status->mode;
  info.size = status->size;
  info.mtime_ns = file_time_ns(status->modified.tv_sec, status->modified.tv_nsec);
  info.ctime_ns = file_time_ns(status->changed.tv_sec, status->changed.tv_nsec);
  info.device = status->device;
  info.inode = status->inode;
  info.links = status->links;
  info.hole_bytes = estimate_hole_bytes(info.size, status->blocks);
  info.unlistable = false;
  info.target.clear();
  if (info.kind != FileKind::symlink) return true;

  std::array<char, os::longest_path> buffer;
  const auto target = os::read_link({folder, name}, buffer);
  if (!target && errno == EINVAL) errno = ENOENT;  // the link has just been replaced
  if (target) info.target = *target;
  return target.has_value();
}

PADDOCK_INLINE void throw_file_error(std::string_view verb, std::string_view path, int error) {
  const std::string start = concat({"cannot ", verb, " '", printable(abridge(path, 300)), "': "});
  if (error == ELOOP) throw PathError(start + "it is a symbolic link, or lies beyond one");
  if (error == ENOENT) throw FileNotFoundError(start + "no such file or folder");
  if (error == EACCES) throw FilePermissionError(start + std::generic_category().message(error));
  throw SandboxError(start + std::generic_category().message(error));
}

/// Holds the state of one call of `write`.
class HostFolder::Writer {
 public:
  explicit Writer(const HostFolder& host) : host_(host) {
    const auto status = os::user_id() == 0 ? os::status(host.root_) : std::nullopt;
    if (status && status->user != 0) owner_ = {status->user, status->group};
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
    const std::string temp = ".paddock-" + random_hex(16);
    const bool inherits = !entry.mode && exists && old.kind == FileKind::file;
    require(make(entry, folder, temp.c_str(), inherits ? old.mode : entry.mode));
    const int error = os::rename({folder, temp}, {folder, name}) ? 0 : errno;
    // Renaming one hard link onto another of the same file leaves both.
    if (error != 0 || entry.kind == NewEntry::Kind::hard_link) os::unlink({folder, temp});
    if (error != 0) fail(error);
  }

  /// Sets the modes and times of folders. Inner folders come first, because a parent's new mode may block access to
  /// them.
  void finish() {
    std::ranges::sort(folders_, {}, [](const NewEntry* entry) {
      return std::pair(entry->path == "." ? 0 : -std::ssize(entry->path), entry);
    });
    for (const NewEntry* entry : folders_) {
      path_ = &entry->path;
      const Fd folder = host_.open(entry->path, Open::path | Open::directory);
      require(static_cast<bool>(folder));
      const std::string self = folder.proc_path();
      if (entry->mode) require(os::set_mode(self, *entry->mode & perms::all));
      if (entry->mtime_ns) require(os::set_mtime(self, *entry->mtime_ns));
    }
  }

  /// Opens the parent folder of `path`, and creates it if it is missing.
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
    // Some file systems do not let root change owners. The entry is still usable, so that is not an error.
    if (!os::set_link_owner({folder, name}, user, group)) require(errno == EPERM);
  }

  [[nodiscard]] bool make_folder(const Fd& folder, const char* name) const {
    if (os::make_folder({folder, name}, 0755)) {
      set_owner(folder, name);
      return true;
    }
    require(errno == EEXIST);
    return false;
  }

  [[nodiscard]] Fd open_or_make(std::string_view path) const {
    Fd folder = host_.open(path, Open::path | Open::directory);
    if (!folder && errno == ENOENT && path != host_.at_) {
      const Fd outer = open_or_make(host_parent(path));
      const std::string name(base_name(path));
      (void)make_folder(outer, name.c_str());
      folder = open_beneath(outer, name.c_str(), Open::path | Open::directory);
    }
    require(static_cast<bool>(folder));
    return folder;
  }

  void add_folder(const NewEntry& entry) {
    if (entry.mode || entry.mtime_ns) folders_.push_back(&entry);
    const Fd& folder = entry.path == host_.at_ ? host_.root_ : parent(entry.path);
    const char* name = host_.leaf(entry.path);
    if (entry.path != host_.at_ && make_folder(folder, name)) return;

    const Fd existing = host_.open(entry.path, Open::path | Open::no_follow);
    FileInfo old;
    require(existing && describe_host_entry(existing, "", old));
    if (old.kind != FileKind::directory) {
      require(os::unlink({folder, name}));
      (void)make_folder(folder, name);
    } else if (entry.mode && (old.mode & perms::owner_all) != perms::owner_all) {
      require(os::set_mode(existing.proc_path(), old.mode | perms::owner_all));  // until `finish`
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
    const Fd file = os::open({folder, name}, Open::write | Open::create | Open::exclusive);
    if (!file) return false;
    try {
      SparseWriter writer(file);
      if (entry.content) entry.content([&](std::string_view bytes) { require(writer.write(bytes)); });
      require(writer.finish());
      set_owner(file, "");
      require(os::set_mode(file, mode & (perms::access | perms::sticky)));
      if (entry.mtime_ns) require(os::set_mtime(file, *entry.mtime_ns));
    } catch (...) {
      os::unlink({folder, name});
      throw;
    }
    return true;
  }

  bool make_symlink(const NewEntry& entry, const Fd& folder, const char* name) const {
    if (entry.target.empty() || entry.target.find('\0') != std::string::npos) fail(EINVAL);
    if (!os::make_symlink(entry.target.c_str(), {folder, name})) return false;
    set_owner(folder, name);
    return !entry.mtime_ns || os::set_link_mtime({folder, name}, *entry.mtime_ns);
  }

  bool make_hard_link(const NewEntry& entry, const Fd& folder, const char* name) const {
    const Fd from = host_.open_parent(entry.target);
    return from && os::make_hard_link({from, host_.leaf(entry.target)}, {folder, name});
  }

  const HostFolder& host_;
  const std::string* path_ = nullptr;  // for errors
  std::optional<std::pair<std::uint32_t, std::uint32_t>> owner_;
  Fd parent_;
  std::string parent_path_;
  std::vector<const NewEntry*> folders_;
};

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
      inner = open_beneath(folder, concat({name, "/."}).c_str(), Open::read);  // the dot asks for search permission too
      if (!inner && (errno == ENOENT || errno == ENOTDIR || errno == ELOOP)) return;
      if (!inner && errno != EACCES) throw_file_error("list", info.path, errno);
      info.unlistable = !inner;
    }
    if (!visit(info) || !inner) return;
    info.path += '/';
    walk_host_folder(inner, info, visit, depth + 1);
  });
  if (!listed && errno != ENOENT) throw_file_error("list", std::string_view(info.path).substr(0, prefix), errno);
}

PADDOCK_INLINE HostFolder::HostFolder(const std::filesystem::path& folder, std::string at)
    : root_(os::open(folder, Open::path | Open::directory)), at_(std::move(at)) {
  if (!root_) throw_file_error("open the folder", folder.native(), errno);
}

PADDOCK_INLINE const char* HostFolder::leaf(const std::string& path) const {
  if (path == at_) return ".";
  const auto name = base_name(path);
  if (name.empty() || name == "." || name == ".." || path.find('\0') != std::string::npos) {
    refuse_path(path, "is not normalized");
  }
  return path.c_str() + (path.size() - name.size());
}

PADDOCK_INLINE Fd HostFolder::open(std::string_view path, Open flags) const {
  if (path.starts_with('/') != at_.starts_with('/') || !is_within(path, at_) || path.find('\0') != std::string::npos) {
    refuse_path(path, "is outside the workspace");
  }
  if (path == at_ && has_flag(flags, Open::path)) return os::duplicate(root_.get());
  const auto inner = at_ == "/" && path != at_ ? path.substr(1) : relative_path(path, at_);
  Fd opened = open_beneath(root_, std::string(inner).c_str(), flags);
  if (!opened && errno == EXDEV) refuse_path(path, "is outside the workspace");
  return opened;
}

PADDOCK_INLINE Fd HostFolder::open_parent(const std::string& path) const {
  return open(path == at_ ? std::string_view(at_) : host_parent(path), Open::path | Open::directory);
}

PADDOCK_INLINE std::optional<FileInfo> HostFolder::stat(const std::string& path) const {
  FileInfo info{.path = path};
  const Fd entry = open(path, Open::path | Open::no_follow);
  if (entry && describe_host_entry(entry, "", info)) return info;
  if (errno == ENOENT || errno == ENOTDIR) return std::nullopt;
  throw_file_error("examine", path, errno);
}

PADDOCK_INLINE void HostFolder::walk(const std::string& folder, const SessionDriver::Visitor& visit) const {
  const Fd opened = open(folder, Open::directory);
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
    const Fd file = open(info.path, Open::no_block | Open::no_terminal);  // a FIFO would block
    if (!file || !describe_host_entry(file, "", info)) throw_file_error("read", info.path, errno);
    if (info.kind == FileKind::directory) throw_file_error("read", info.path, EISDIR);
    if (info.kind != FileKind::file) {
      throw SandboxError(concat({"cannot read '", printable(info.path), "': it is not a regular file"}));
    }
    reader(index, info, [&](const ByteSink& sink) {
      for (std::uint64_t at = 0; at < info.size;) {
        const Extent data = info.hole_bytes > 0 ? next_data(file, at, info.size) : Extent{at, info.size};
        emit_hole(data.begin - at, sink);
        for (at = data.begin; at < data.end;) {
          const std::size_t wanted = std::min(data.end - at, piece_bytes);
          buffer.resize(std::max(buffer.size(), wanted));
          const auto count = os::read_at(file, {buffer.data(), wanted}, at);
          if (!count) throw_file_error("read", info.path, errno);
          if (*count == 0) return;
          at += *count;
          sink({buffer.data(), *count});
        }
      }
    });
  }
}

PADDOCK_INLINE bool HostFolder::remove(const std::string& path, bool recursive) const {
  if (path == at_) throw_file_error("remove", path, EBUSY);
  const Fd folder = open_parent(path);
  const char* name = leaf(path);
  if (folder && os::unlink({folder, name})) return true;
  if (errno == ENOENT || errno == ENOTDIR) return false;
  if (errno == EISDIR && (recursive ? remove_tree(folder, name) : os::remove_folder({folder, name}))) return true;
  throw_file_error("remove", path, errno);
}

PADDOCK_INLINE void HostFolder::write(std::span<const NewEntry> entries) const {
  Writer writer(*this);
  for (const auto& entry : entries) writer.add(entry);
  writer.finish();
}

PADDOCK_INLINE void HostFolder::rename(const std::string& from, const std::string& to) const {
  if (!stat(from)) throw_file_error("move", from, ENOENT);
  if (from == at_ || to == at_) throw_file_error("move", from, EBUSY);
  Writer writer(*this);
  const Fd& destination = writer.parent(to);
  const Fd origin = open_parent(from);
  if (!origin || !os::rename({origin, leaf(from)}, {destination, leaf(to)})) {
    const int error = errno;
    throw_file_error(concat({"move '", printable(from), "' to"}), to, error);
  }
}

}  // namespace paddock::detail
