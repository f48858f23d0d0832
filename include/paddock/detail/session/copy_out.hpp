#pragma once

#include <cerrno>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include <paddock/detail/workspace/host_folder.hpp>
#include <paddock/sandbox/driver.hpp>

// Copies files from a sandbox to this machine.
namespace paddock::detail {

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

inline void copy_file_out(SessionDriver& from, const FileInfo& file, const std::filesystem::path& destination) {
  auto path = std::filesystem::absolute(destination);
  if (!path.has_filename()) path /= file.name();
  copy_files_out(from, {&file.path, 1}, make_host_folder(path.parent_path(), "."),
                 [&](const std::string&) { return path.filename().native(); });
}

/// Symlinks and the folders' own modes come last, so that no write is redirected or forbidden by them.
inline void copy_folder_out(SessionDriver& from, const std::string& folder, const std::filesystem::path& destination,
                            const std::function<bool(const std::string&)>& is_readable) {
  std::vector<NewEntry> folders;
  std::vector<NewEntry> last;
  std::vector<std::string> files;
  from.walk(folder, [&](const FileInfo& info) {
    using Kind = NewEntry::Kind;
    if (!is_readable(info.path)) return false;
    if (info.unlistable) throw_file_error("list", info.path, EACCES);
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
  const auto host = make_host_folder(destination, folder);
  host.write(folders);
  copy_files_out(from, files, host, std::identity{});
  host.write(last);
}

}  // namespace paddock::detail
