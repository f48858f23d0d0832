#pragma once

#include <paddock/detail/platform/files.hpp>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <array>
#include <cstdio>

namespace paddock::detail::os {

static_assert(At::working_folder == AT_FDCWD);

inline std::optional<FileStatus> status_at(int folder, const char* name, int flags) {
  struct stat found{};
  if (::fstatat(folder, name, &found, flags) != 0) return std::nullopt;
  return FileStatus{.type = type_in_mode(found.st_mode),
                    .mode = found.st_mode & perms::all,
                    .user = found.st_uid,
                    .group = found.st_gid,
                    .device = found.st_dev,
                    .inode = found.st_ino,
                    .links = found.st_nlink,
                    .size = static_cast<std::uint64_t>(found.st_size),
                    .blocks = static_cast<std::uint64_t>(found.st_blocks),
                    .modified = found.st_mtim,
                    .changed = found.st_ctim};
}

inline std::array<timespec, 2> only_mtime(std::int64_t ns) {
  constexpr std::int64_t second = 1'000'000'000;
  return {timespec{0, UTIME_OMIT}, timespec{ns / second - (ns % second < 0 ? 1 : 0), (ns % second + second) % second}};
}

/// Gives the type of the lock, as the call has left it.
inline std::optional<int> byte_lock(const Fd& file, int command, short type, std::uint64_t byte) {
  struct flock range{};
  range.l_type = type;
  range.l_whence = SEEK_SET;
  range.l_start = static_cast<off_t>(byte);
  range.l_len = 1;
  return ::fcntl(file.get(), command, &range) == 0 ? std::optional<int>(range.l_type) : std::nullopt;
}

inline DiskSpace space_in(const struct statvfs& disk) {
  return {disk.f_blocks * disk.f_frsize, (disk.f_blocks - disk.f_bfree) * disk.f_frsize, disk.f_bavail * disk.f_frsize,
          disk.f_files, disk.f_favail};
}

PADDOCK_INLINE FileType type_in_mode(std::uint32_t mode) {
  if (S_ISREG(mode)) return FileType::file;
  if (S_ISDIR(mode)) return FileType::directory;
  if (S_ISLNK(mode)) return FileType::symlink;
  if (S_ISSOCK(mode)) return FileType::socket;
  if (S_ISFIFO(mode)) return FileType::fifo;
  return (mode & S_IFMT) == 0 ? FileType::unknown : FileType::device;
}

PADDOCK_INLINE std::optional<FileStatus> status(const Fd& file) {
  return file ? status_at(file.get(), "", AT_EMPTY_PATH) : std::nullopt;
}

PADDOCK_INLINE std::optional<FileStatus> status(At at) { return status_at(at.folder, at.name, 0); }

PADDOCK_INLINE std::optional<FileStatus> link_status(At at) {
  return status_at(at.folder, at.name, AT_SYMLINK_NOFOLLOW);
}

PADDOCK_INLINE std::optional<std::string_view> read_link(At at, std::span<char> buffer) {
  const auto size = count_or_failure(::readlinkat(at.folder, at.name, buffer.data(), buffer.size()));
  return size ? std::optional(std::string_view(buffer.data(), *size)) : std::nullopt;
}

PADDOCK_INLINE bool exists(At at) {
  return (at.folder == AT_FDCWD ? ::access(at.name, F_OK) : ::faccessat(at.folder, at.name, F_OK, 0)) == 0;
}

PADDOCK_INLINE bool can_execute(const std::string& path) { return ::access(path.c_str(), X_OK) == 0; }

PADDOCK_INLINE bool can_write(const std::filesystem::path& path) { return ::access(path.c_str(), W_OK) == 0; }

PADDOCK_INLINE bool can_change_folder(const Fd& folder) {
  return ::faccessat(folder.get(), ".", W_OK | X_OK, AT_EACCESS) == 0;
}

PADDOCK_INLINE Fd open(At at, Open flags, std::uint32_t mode) {
  return Fd(::openat(at.folder, at.name, system_flags(flags), mode));
}

PADDOCK_INLINE std::string read_file(At at) { return read_all(open(at)); }

PADDOCK_INLINE bool make_folder(At at, std::uint32_t mode) { return ::mkdirat(at.folder, at.name, mode) == 0; }

PADDOCK_INLINE bool make_empty_file(At at, std::uint32_t mode) {
  return ::mknodat(at.folder, at.name, S_IFREG | mode, 0) == 0;
}

PADDOCK_INLINE bool make_symlink(const char* target, At at) { return ::symlinkat(target, at.folder, at.name) == 0; }

PADDOCK_INLINE bool make_hard_link(At existing, At at) {
  return ::linkat(existing.folder, existing.name, at.folder, at.name, 0) == 0;
}

PADDOCK_INLINE bool rename(At from, At to) { return ::renameat(from.folder, from.name, to.folder, to.name) == 0; }

PADDOCK_INLINE bool unlink(At at) { return ::unlinkat(at.folder, at.name, 0) == 0; }

PADDOCK_INLINE bool remove_folder(At at) { return ::unlinkat(at.folder, at.name, AT_REMOVEDIR) == 0; }

PADDOCK_INLINE bool set_mode(const Fd& file, std::uint32_t mode) { return ::fchmod(file.get(), mode) == 0; }

PADDOCK_INLINE bool set_mode(At at, std::uint32_t mode) { return ::fchmodat(at.folder, at.name, mode, 0) == 0; }

PADDOCK_INLINE bool set_owner(const Fd& file, std::uint32_t user, std::uint32_t group) {
  return ::fchownat(file.get(), "", user, group, AT_EMPTY_PATH) == 0;
}

PADDOCK_INLINE bool set_owner(At at, std::uint32_t user, std::uint32_t group) {
  return ::fchownat(at.folder, at.name, user, group, 0) == 0;
}

PADDOCK_INLINE bool set_link_owner(At at, std::uint32_t user, std::uint32_t group) {
  return ::fchownat(at.folder, at.name, user, group, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) == 0;
}

PADDOCK_INLINE bool set_mtime(const Fd& file, std::int64_t nanoseconds) {
  return ::futimens(file.get(), only_mtime(nanoseconds).data()) == 0;
}

PADDOCK_INLINE bool set_mtime(At at, std::int64_t nanoseconds) {
  return ::utimensat(at.folder, at.name, only_mtime(nanoseconds).data(), 0) == 0;
}

PADDOCK_INLINE bool set_link_mtime(At at, std::int64_t nanoseconds) {
  return ::utimensat(at.folder, at.name, only_mtime(nanoseconds).data(), AT_SYMLINK_NOFOLLOW) == 0;
}

PADDOCK_INLINE std::optional<std::size_t> read(const Fd& file, std::span<char> buffer) {
  return count_or_failure(TEMP_FAILURE_RETRY(::read(file.get(), buffer.data(), buffer.size())));
}

PADDOCK_INLINE std::optional<std::size_t> read_at(const Fd& file, std::span<char> buffer, std::uint64_t offset) {
  const auto at = static_cast<off_t>(offset);
  return count_or_failure(TEMP_FAILURE_RETRY(::pread(file.get(), buffer.data(), buffer.size(), at)));
}

PADDOCK_INLINE std::optional<std::size_t> write(const Fd& file, std::string_view bytes) {
  return count_or_failure(TEMP_FAILURE_RETRY(::write(file.get(), bytes.data(), bytes.size())));
}

PADDOCK_INLINE std::optional<std::size_t> write_at(const Fd& file, std::string_view bytes, std::uint64_t offset) {
  const auto at = static_cast<off_t>(offset);
  return count_or_failure(TEMP_FAILURE_RETRY(::pwrite(file.get(), bytes.data(), bytes.size(), at)));
}

PADDOCK_INLINE std::optional<std::uint64_t> seek(const Fd& file, From origin, std::uint64_t offset) {
  constexpr std::array origins{SEEK_SET, SEEK_CUR, SEEK_END, SEEK_DATA, SEEK_HOLE};
  return count_or_failure(::lseek(file.get(), static_cast<off_t>(offset), origins[static_cast<std::size_t>(origin)]));
}

PADDOCK_INLINE bool resize(const Fd& file, std::uint64_t size) {
  return ::ftruncate(file.get(), static_cast<off_t>(size)) == 0;
}

PADDOCK_INLINE bool allocate(const Fd& file, std::uint64_t size) {
  return ::fallocate(file.get(), 0, 0, static_cast<off_t>(size)) == 0;
}

PADDOCK_INLINE bool reserve(const Fd& file, std::uint64_t size) {
  return ::fallocate(file.get(), FALLOC_FL_KEEP_SIZE, 0, static_cast<off_t>(size)) == 0;
}

PADDOCK_INLINE bool sync(const Fd& file) { return ::fsync(file.get()) == 0; }

PADDOCK_INLINE bool sync_data(const Fd& file) { return ::fdatasync(file.get()) == 0; }

PADDOCK_INLINE Fd duplicate(int descriptor) { return Fd(::fcntl(descriptor, F_DUPFD_CLOEXEC, 0)); }

PADDOCK_INLINE bool set_nonblocking(const Fd& file) { return ::fcntl(file.get(), F_SETFL, O_NONBLOCK) == 0; }

PADDOCK_INLINE bool set_close_on_exec(int descriptor) { return ::fcntl(descriptor, F_SETFD, FD_CLOEXEC) == 0; }

PADDOCK_INLINE Fd make_memory_file(const char* name) { return Fd(::memfd_create(name, MFD_CLOEXEC)); }

PADDOCK_INLINE Fd make_memory_file(const char* name, std::uint64_t size) {
  Fd file(::memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  return file && resize(file, size) && ::fcntl(file.get(), F_ADD_SEALS, F_SEAL_GROW) == 0 ? std::move(file) : Fd();
}

PADDOCK_INLINE bool try_lock(const Fd& file, Lock kind) {
  return ::flock(file.get(), (kind == Lock::shared ? LOCK_SH : LOCK_EX) | LOCK_NB) == 0;
}

PADDOCK_INLINE bool lock(const Fd& file) { return TEMP_FAILURE_RETRY(::flock(file.get(), LOCK_EX)) == 0; }

PADDOCK_INLINE void unlock(const Fd& file) { ::flock(file.get(), LOCK_UN); }

PADDOCK_INLINE bool try_lock_byte(const Fd& file, std::uint64_t byte, Lock kind) {
  return byte_lock(file, F_OFD_SETLK, kind == Lock::shared ? F_RDLCK : F_WRLCK, byte).has_value();
}

PADDOCK_INLINE void unlock_byte(const Fd& file, std::uint64_t byte) { byte_lock(file, F_OFD_SETLK, F_UNLCK, byte); }

PADDOCK_INLINE std::optional<bool> is_byte_locked(const Fd& file, std::uint64_t byte) {
  const auto type = byte_lock(file, F_OFD_GETLK, F_WRLCK, byte);
  return type ? std::optional(*type != F_UNLCK) : std::nullopt;
}

PADDOCK_INLINE std::optional<DiskSpace> disk_space(const Fd& file) {
  struct statvfs disk{};
  return ::fstatvfs(file.get(), &disk) == 0 ? std::optional(space_in(disk)) : std::nullopt;
}

PADDOCK_INLINE std::optional<DiskSpace> disk_space(const std::filesystem::path& path) {
  struct statvfs disk{};
  return ::statvfs(path.c_str(), &disk) == 0 ? std::optional(space_in(disk)) : std::nullopt;
}

PADDOCK_INLINE bool is_on_fuse(const std::filesystem::path& path) {
  constexpr std::uint32_t fuse = 0x65735546;
  struct statfs system{};
  return ::statfs(path.c_str(), &system) == 0 && system.f_type == fuse;
}

}  // namespace paddock::detail::os
