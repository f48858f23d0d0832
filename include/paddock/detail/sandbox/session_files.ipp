#pragma once

#include <paddock/sandbox/session.hpp>

#include <algorithm>
#include <cerrno>
#include <utility>

#include <paddock/detail/sandbox/session_core.hpp>
#include <paddock/detail/workspace/credentials/mounted_credentials.hpp>
#include <paddock/detail/workspace/host_folder.hpp>

// A session's file calls.
namespace paddock {
namespace detail {

inline void copy_files_out(SessionDriver& from, std::span<const std::string> paths, const HostFolder& to,
                           const std::function<std::string(const std::string&)>& destination) {
  from.read(paths, [&](std::size_t index, const FileInfo& info, const ByteSource& content) {
    const NewEntry file{
        .path = destination(paths[index]), .mode = info.mode, .mtime_ns = info.mtime_ns, .content = content};
    to.write({&file, 1});
  });
}

inline HostFolder make_host_folder(const std::filesystem::path& folder, std::string at) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) throw_file_error("make the folder", folder.native(), error.value());
  return HostFolder(folder, std::move(at));
}

}  // namespace detail

PADDOCK_INLINE std::string Session::resolve(std::string_view path, Access access, Symlinks last) const {
  (void)driver();
  std::string resolved = core_->paths.resolve(cwd_, path, access, last, core_->rights.at(user_));
  detail::check_not_withheld(*this, resolved, access);
  if (access != Access::remove || resolved.starts_with('/')) return resolved;
  for (const auto& [name, rights] : core_->rights) {
    for (const auto& change : rights.changes()) {
      if (detail::is_within(change.first, resolved))
        detail::refuse_path(path, "cannot be removed: another user's rights depend on it");
    }
  }
  return resolved;
}

PADDOCK_INLINE std::string Session::read(std::string_view path, std::size_t max_bytes) const {
  (void)driver();
  const std::string file = core_->paths.resolve(cwd_, path, Access::read, Symlinks::follow, core_->rights.at(user_));
  std::string bytes;
  if (std::ranges::count(detail::withheld_in_mounts(*this), file) != 0) return bytes;  // as commands find it
  const auto check = [&](std::uint64_t size) {
    if (size <= max_bytes) return;
    throw SandboxError(detail::concat({"cannot read '", printable(file), "': it has ", std::to_string(size),
                                       " bytes, more than the limit of ", std::to_string(max_bytes)}));
  };
  driver().read({&file, 1}, [&](std::size_t, const FileInfo& info, const ByteSource& content) {
    check(info.size);
    bytes.reserve(info.size);
    content([&](std::string_view piece) {
      check(bytes.size() + piece.size());
      bytes += piece;
    });
  });
  return bytes;
}

PADDOCK_INLINE void Session::write(std::string_view path, std::string_view bytes,
                                   std::optional<std::uint32_t> mode) const {
  constexpr std::uint32_t owner_writes = 0200;
  const NewEntry file{
      .path = resolve(path, Access::write), .mode = mode, .size = bytes.size(), .content = [&](const ByteSink& sink) {
        sink(bytes);
      }};
  const ResourceLimits& given = resource_limits();
  for (const auto& [limit, most] :
       {std::pair(Limit::file_bytes, given.file_bytes), {Limit::disk_bytes, given.disk_bytes}}) {
    if (bytes.size() <= most.value_or(bytes.size())) continue;
    throw SandboxError(detail::concat(
        {"cannot write '", printable(file.path), "': the sandbox has a limit of ", given.describe(limit)}));
  }
  // Replacing needs only the folder's permission, but a command could not write here.
  if (const auto old = driver().stat(file.path); old && (old->mode & owner_writes) == 0) {
    detail::throw_file_error("write", file.path, EACCES);
  }
  detail::change_as_agent(*this, [&] { driver().write({&file, 1}); });
}

PADDOCK_INLINE std::optional<FileInfo> Session::stat(std::string_view path, Symlinks last) const {
  SessionDriver& files = driver();
  return files.stat(core_->paths.resolve(cwd_, path, Access::read, last, core_->rights.at(user_)));
}

PADDOCK_INLINE std::vector<FileInfo> Session::list(std::string_view folder) const {
  const std::string resolved = resolve(folder);
  const PathPolicy policy = core_->paths.policy(core_->paths.protection());
  std::vector<FileInfo> entries;
  driver().walk(resolved, [&](const FileInfo& info) {
    if (resolved.starts_with('/') || policy.can_read(info.path)) entries.push_back(info);
    return false;
  });
  std::ranges::sort(entries, {}, &FileInfo::path);
  return entries;
}

PADDOCK_INLINE void Session::make_dir(std::string_view path) const {
  if (const auto old = stat(path)) {
    if (old->kind == FileKind::directory) return;
    detail::throw_file_error("make the folder", old->path, EEXIST);
  }
  const NewEntry folder{.path = resolve(path, Access::write), .kind = NewEntry::Kind::directory};
  driver().write({&folder, 1});
}

PADDOCK_INLINE void Session::remove(std::string_view path) const {
  if (!driver().remove(resolve(path, Access::remove, Symlinks::no_follow), false)) {
    detail::throw_file_error("remove", path, ENOENT);
  }
}

PADDOCK_INLINE bool Session::remove_all(std::string_view path) const {
  return driver().remove(resolve(path, Access::remove, Symlinks::no_follow), true);
}

PADDOCK_INLINE void Session::rename(std::string_view from, std::string_view to) const {
  const std::string origin = resolve(from, Access::remove, Symlinks::no_follow);
  const std::string destination = resolve(to, Access::remove, Symlinks::no_follow);
  detail::change_as_agent(*this, [&] { driver().rename(origin, destination); });
}

PADDOCK_INLINE void Session::copy_out(std::string_view path, const std::filesystem::path& destination) const {
  const auto top = driver().stat(resolve(path));
  if (!top) detail::throw_file_error("copy", path, ENOENT);
  if (top->kind != FileKind::directory) {
    auto file = std::filesystem::absolute(destination);
    if (!file.has_filename()) file /= top->name();
    return detail::copy_files_out(driver(), {&top->path, 1}, detail::make_host_folder(file.parent_path(), "."),
                                  [&](const std::string&) { return file.filename().native(); });
  }

  PathPolicy policy = core_->paths.policy(core_->paths.protection());
  std::ranges::move(detail::withheld_in_mounts(*this), std::back_inserter(policy.denied));
  std::vector<NewEntry> folders;
  std::vector<NewEntry> last;
  std::vector<std::string> files;
  driver().walk(top->path, [&](const FileInfo& info) {
    using Kind = NewEntry::Kind;
    if (!info.path.starts_with('/') &&
        (!policy.can_read(info.path) || core_->rights.at(user_).at(info.path) == detail::Right::none)) {
      return false;
    }
    if (info.unlistable) detail::throw_file_error("list", info.path, EACCES);
    if (info.kind == FileKind::file) {
      files.push_back(info.path);
    } else if (info.kind == FileKind::symlink) {
      last.push_back({.path = info.path, .kind = Kind::symlink, .mtime_ns = info.mtime_ns, .target = info.target});
    } else if (info.kind == FileKind::directory) {
      folders.push_back({.path = info.path, .kind = Kind::directory, .mode = 0700});
      last.push_back({.path = info.path, .kind = Kind::directory, .mode = info.mode, .mtime_ns = info.mtime_ns});
    }
    return true;
  });
  const auto host = detail::make_host_folder(destination, top->path);
  host.write(folders);
  detail::copy_files_out(driver(), files, host, std::identity{});
  host.write(last);
}

}  // namespace paddock
