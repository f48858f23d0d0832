#pragma once

#include <paddock/detail/workspace/host_folder.hpp>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/workspace/host_entry.hpp>
#include <paddock/detail/workspace/host_folder_writer.hpp>

namespace paddock::detail {

PADDOCK_INLINE void throw_file_error(std::string_view verb, std::string_view path, int error) {
  const std::string start = concat({"cannot ", verb, " '", printable(abridge(path, 300)), "': "});
  if (error == ELOOP) throw PathError(start + "it is a symbolic link, or lies beyond one");
  if (error == ENOENT) throw FileNotFoundError(start + "no such file or folder");
  if (error == EACCES) throw FilePermissionError(start + std::generic_category().message(error));
  throw SandboxError(start + std::generic_category().message(error));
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
    refuse_path(path, "is not a normal one");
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
  if (!opened && errno == EXDEV) {
    refuse_path(path, "is outside the workspace");
  }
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
        give_hole(data.begin - at, sink);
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
  if (errno == EISDIR && (recursive ? remove_tree(folder, name) : os::remove_folder({folder, name}))) {
    return true;
  }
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
