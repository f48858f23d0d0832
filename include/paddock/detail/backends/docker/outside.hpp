#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/detail/backends/docker/areas.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/io/tar.hpp>
#include <paddock/detail/platform/fd.hpp>
#include <paddock/detail/sandbox/scratch_folder.hpp>
#include <paddock/detail/workspace/outside_files.hpp>
#include <paddock/sandbox/process.hpp>

// A container's home folder and /tmp travel as tar archives, which a command of their user packs and unpacks. So that
// user's rights apply, and the engine is never asked to follow a path that commands can change.
namespace paddock::detail::docker {

inline constexpr std::chrono::minutes outside_time{2};

/// The arguments are the room in KiB, whether to pack the home folder, and the mounts. What it leaves out goes to
/// standard error, as a letter, a path and a NUL.
inline constexpr std::string_view pack_outside_script = R"sh(cd / || exit 1
room=$1 places="/tmp${2:+ $HOME}"; shift 2; mounts=$#
for place in $places; do for top in "$place"/* "$place"/.[!.]* "$place"/..?*; do
  [ -e "$top" ] || [ -L "$top" ] || continue
  n=0; for mount; do
    [ $((n += 1)) -le $mounts ] || break
    case $mount/ in "$top"/*) continue 2;; esac
    case $top in "$mount"/*) continue 2;; esac
  done
  case $top in "$HOME"/.cache | "$HOME"/.npm) printf 'c%s\0' "$top" >&2; continue;; esac
  size=$(du -skx "$top" 2>/dev/null); size=${size%%[!0-9]*}
  if [ "${size:-0}" -le "$room" ]; then room=$((room - ${size:-0})); set -- "$@" "${top#/}"
  else printf 'l%s\0' "$top" >&2; fi
done; done
shift $mounts
[ $# = 0 ] || exec tar -cf - "$@" 2>/dev/null)sh";

inline ExecResult run_as(SessionDriver& driver, const std::string& user, Command command) {
  command.cwd = ".";
  command.user = user;
  command.timeout = outside_time;
  ExecResult result = Process(driver, command).wait();
  if (!result.ok() || result.out.dropped > 0) throw SandboxError("cannot copy the home folder and /tmp");
  return result;
}

inline void unpack_outside(std::string_view archive, const HostFolder& to) {
  using Kind = NewEntry::Kind;
  if (archive.empty()) return;
  TarReader reader(archive);
  std::vector<NewEntry> folders;
  while (const auto entry = reader.next()) {
    if (entry->kind == TarEntry::Kind::other) continue;
    if (path_fault(entry->name) != PathFault::none) throw SandboxError("an archive names a path outside its folder");
    NewEntry made{.path = normal_path(entry->name), .mode = entry->mode, .mtime_ns = entry->mtime_ns};
    if (entry->kind == TarEntry::Kind::directory) {
      made.kind = Kind::directory;
      folders.push_back(std::move(made));  // Folders come last, because their modes may forbid writing.
      continue;
    }
    if (entry->kind == TarEntry::Kind::file) {
      made.content = [&](const ByteSink& sink) {
        for (auto piece = reader.read(); !piece.empty(); piece = reader.read()) sink(piece);
      };
    } else {
      made.kind = entry->kind == TarEntry::Kind::symlink ? Kind::symlink : Kind::hard_link;
      made.target = entry->target;
    }
    to.write({&made, 1});
  }
  to.write(folders);
}

/// An empty `user` means the default user.
inline void read_outside_of(SessionDriver& driver, const std::string& user, const OutsideFiles::Request& request,
                            const OutsideFiles::FolderVisitor& read) {
  Command pack{.argv = {"/bin/sh", "-c", std::string(pack_outside_script), "sh",
                        std::to_string(request.max_bytes / limits::kib), request.with_homes ? "home" : ""},
               .max_output_bytes = 2 * request.max_bytes};
  pack.argv.insert(pack.argv.end(), request.mounts.begin(), request.mounts.end());
  const ExecResult packed = run_as(driver, user, std::move(pack));
  if (packed.out.empty() && packed.err.empty()) return;

  const ScratchFolder scratch(driver.identity().private_folder);
  const std::string home = home_of(user.empty() ? default_user : user);
  std::error_code error;  // Opening the folders reports any failure.
  for (const std::string& path : {home, std::string("/tmp")})
    create_directories(scratch.path() / path.substr(1), error);
  const HostFolder copy(scratch.path());
  try {
    unpack_outside(packed.out.head, copy);
  } catch (const TarError& failure) {
    throw SandboxError(failure.what());
  }
  for (const std::string& path : {home, std::string("/tmp")}) {
    const Fd opened =
        copy.open(path.substr(1), Open::path | Open::directory);  // The archive may have put a link there.
    if (!opened) throw_file_error("open", path, errno);
    OutsideFolder folder{user, path == home, path, HostFolder(opened.proc_path())};
    for (std::string_view notes = packed.err.head; !notes.empty();) {
      const std::string_view note = ascii::take_until(notes, std::string_view("\0", 1));
      if (note.empty() || !note.substr(1).starts_with(path + '/')) continue;
      (note[0] == 'c' ? folder.caches : folder.too_large).emplace_back(note.substr(path.size() + 2));
    }
    read(folder);
  }
}

inline void write_outside_of(SessionDriver& driver, const std::string& user, bool is_home,
                             const OutsideFiles::FolderVisitor& write) {
  const ScratchFolder scratch(driver.identity().private_folder);
  std::error_code error;  // Opening the folder reports any failure.
  create_directory(scratch.path(), error);
  const OutsideFolder folder{user, is_home, is_home ? home_of(user.empty() ? default_user : user) : "/tmp",
                             HostFolder(scratch.path())};
  write(folder);

  Command unpack{.argv = {"/bin/sh", "-c", R"(cd "$1" && exec tar -xpof -)", "sh", folder.path}};
  TarWriter archive([&](std::string_view bytes) { unpack.input += bytes; });
  folder.files.walk(".", [&](const FileInfo& info) {
    const bool is_file = info.kind == FileKind::file;
    const auto other_kind = info.kind == FileKind::symlink ? TarEntry::Kind::symlink : TarEntry::Kind::directory;
    archive.begin({.kind = is_file ? TarEntry::Kind::file : other_kind,
                   .name = info.path,
                   .target = info.target,
                   .mode = info.mode,
                   .mtime_ns = info.mtime_ns,
                   .size = is_file ? info.size : 0});
    if (!is_file) return true;
    folder.files.read({&info.path, 1}, [&](std::size_t, const FileInfo&, const ByteSource& content) {
      content([&](std::string_view bytes) { archive.write(bytes); });
    });
    return true;
  });
  archive.finish();
  run_as(driver, user, std::move(unpack));
}

}  // namespace paddock::detail::docker
