#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <filesystem>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/core/config.hpp>
#include <paddock/core/stop.hpp>
#include <paddock/detail/platform/fd.hpp>

/// The bits of a file's mode, as POSIX numbers them.
namespace paddock::detail::perms {

inline constexpr std::uint32_t all = 07777, access = 0777, sticky = 01000;
inline constexpr std::uint32_t owner_all = 0700, owner_read = 0400, owner_write = 0200, owner_search = 0100;
inline constexpr std::uint32_t group_all = 0070, group_write = 0020;
inline constexpr std::uint32_t others_all = 0007, others_read = 0004, others_write = 0002, others_search = 0001;

}  // namespace paddock::detail::perms

// Files, folders and locks. Unless its comment says otherwise, a function is one system call, allocates nothing, and
// fails with false or an empty result, and errno. Those with `link` in their names do not follow a symlink at the end.
namespace paddock::detail::os {

/// A path, or a name in an open folder. It refers to its arguments, so it serves only as a parameter.
struct At {
  static constexpr int working_folder = -100;

  At(const char* path) : name(path) {}
  At(const std::string& path) : name(path.c_str()) {}
  At(const std::filesystem::path& path) : name(path.c_str()) {}
  At(const Fd& parent, At inner) : folder(parent.get()), name(inner.name) {}

  int folder = working_folder;
  const char* name;
};

enum class FileType : std::uint8_t { unknown, file, directory, symlink, socket, fifo, device };

/// Reads the type from a whole mode, such as `stat` prints.
PADDOCK_INLINE FileType type_in_mode(std::uint32_t mode);

/// A device and an inode.
using FileId = std::pair<std::uint64_t, std::uint64_t>;

struct FileStatus {
  FileType type = FileType::unknown;
  std::uint32_t mode = 0;  ///< Without the type.
  std::uint32_t user = 0;
  std::uint32_t group = 0;
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  std::uint64_t links = 0;
  std::uint64_t size = 0;
  std::uint64_t blocks = 0;  ///< Of 512 bytes.
  std::timespec modified{};
  std::timespec changed{};

  [[nodiscard]] bool is_file() const { return type == FileType::file; }
  [[nodiscard]] bool is_folder() const { return type == FileType::directory; }
  [[nodiscard]] FileId id() const { return {device, inode}; }
  [[nodiscard]] std::uint64_t disk_bytes() const { return blocks * 512; }
};

/// If `file` could not be opened, it makes no call, and errno still says why.
PADDOCK_INLINE std::optional<FileStatus> status(const Fd& file);
PADDOCK_INLINE std::optional<FileStatus> status(At at);
PADDOCK_INLINE std::optional<FileStatus> link_status(At at);

inline constexpr std::size_t longest_path = 4096;

/// The target of a symlink, cut to the size of `buffer`.
PADDOCK_INLINE std::optional<std::string_view> read_link(At at, std::span<char> buffer);

PADDOCK_INLINE bool exists(At at);
PADDOCK_INLINE bool can_execute(const std::string& path);
PADDOCK_INLINE bool can_write(const std::filesystem::path& path);
/// Whether the effective user may add and remove entries.
PADDOCK_INLINE bool can_change_folder(const Fd& folder);

/// `mode` is that of a file that the call makes.
PADDOCK_INLINE Fd open(At at, Open flags = Open::read, std::uint32_t mode = 0600);
/// All of a file, or what was read before an error. It is for files that this process can trust.
PADDOCK_INLINE std::string read_file(At at);

PADDOCK_INLINE bool make_folder(At at, std::uint32_t mode);
/// Makes a regular file without opening it.
PADDOCK_INLINE bool make_empty_file(At at, std::uint32_t mode);
PADDOCK_INLINE bool make_symlink(const char* target, At at);
PADDOCK_INLINE bool make_hard_link(At existing, At at);
PADDOCK_INLINE bool rename(At from, At to);
PADDOCK_INLINE bool unlink(At at);
PADDOCK_INLINE bool remove_folder(At at);

/// It refuses a file that was opened with `Open::path`: use that file's `proc_path`.
PADDOCK_INLINE bool set_mode(const Fd& file, std::uint32_t mode);
PADDOCK_INLINE bool set_mode(At at, std::uint32_t mode);
PADDOCK_INLINE bool set_owner(const Fd& file, std::uint32_t user, std::uint32_t group);
PADDOCK_INLINE bool set_owner(At at, std::uint32_t user, std::uint32_t group);
/// An empty name means the folder itself.
PADDOCK_INLINE bool set_link_owner(At at, std::uint32_t user, std::uint32_t group);
PADDOCK_INLINE bool set_mtime(const Fd& file, std::int64_t nanoseconds);
PADDOCK_INLINE bool set_mtime(At at, std::int64_t nanoseconds);
PADDOCK_INLINE bool set_link_mtime(At at, std::int64_t nanoseconds);

/// These four give the number of bytes moved, and try again after a signal.
PADDOCK_INLINE std::optional<std::size_t> read(const Fd& file, std::span<char> buffer);
PADDOCK_INLINE std::optional<std::size_t> read_at(const Fd& file, std::span<char> buffer, std::uint64_t offset);
PADDOCK_INLINE std::optional<std::size_t> write(const Fd& file, std::string_view bytes);
PADDOCK_INLINE std::optional<std::size_t> write_at(const Fd& file, std::string_view bytes, std::uint64_t offset);

enum class From : std::uint8_t { start, here, end, next_data, next_hole };

/// Gives the new position.
PADDOCK_INLINE std::optional<std::uint64_t> seek(const Fd& file, From origin, std::uint64_t offset = 0);
PADDOCK_INLINE bool resize(const Fd& file, std::uint64_t size);
/// Takes room on the disk for the first `size` bytes, and grows the file to that size.
PADDOCK_INLINE bool allocate(const Fd& file, std::uint64_t size);
/// The same, but the file's size stays.
PADDOCK_INLINE bool reserve(const Fd& file, std::uint64_t size);
PADDOCK_INLINE bool sync(const Fd& file);
/// Syncs only what is needed to read the content back.
PADDOCK_INLINE bool sync_data(const Fd& file);

PADDOCK_INLINE Fd duplicate(int descriptor);
PADDOCK_INLINE bool set_nonblocking(const Fd& file);
PADDOCK_INLINE bool set_close_on_exec(int descriptor);
/// A file that is in no folder. `name` shows in /proc.
PADDOCK_INLINE Fd make_memory_file(const char* name);
/// The same, filled with zeros and unable to grow. It takes three calls.
PADDOCK_INLINE Fd make_memory_file(const char* name, std::uint64_t size);

// A lock belongs to an open file. Closing the file does not release the lock while a starting child has a copy of the
// descriptor, so unlock it explicitly.
enum class Lock : std::uint8_t { shared, exclusive };

/// errno is EWOULDBLOCK if it is held elsewhere.
PADDOCK_INLINE bool try_lock(const Fd& file, Lock kind = Lock::exclusive);
/// Blocks until it has the exclusive lock.
PADDOCK_INLINE bool lock(const Fd& file);
PADDOCK_INLINE void unlock(const Fd& file);
/// errno is EAGAIN or EACCES if it is held elsewhere.
PADDOCK_INLINE bool try_lock_byte(const Fd& file, std::uint64_t byte, Lock kind);
PADDOCK_INLINE void unlock_byte(const Fd& file, std::uint64_t byte);
/// Whether another open file has a lock of either kind on the byte.
PADDOCK_INLINE std::optional<bool> is_byte_locked(const Fd& file, std::uint64_t byte);

/// Calls `try_it` until the lock is free, since a blocking call could not be cancelled. Throws CancelledError.
template <class TryLock>
bool wait_for_lock(const TryLock& try_it, Duration pause, const std::stop_token& stop) {
  while (!try_it()) {
    if (errno != EAGAIN && errno != EACCES) return false;
    if (!sleep_for(pause, stop)) throw CancelledError();
  }
  return true;
}

/// A total is 0 if the file system does not report it. The free amounts are those available to an ordinary user.
struct DiskSpace {
  std::uint64_t total_bytes = 0;
  std::uint64_t used_bytes = 0;
  std::uint64_t free_bytes = 0;
  std::uint64_t total_inodes = 0;
  std::uint64_t free_inodes = 0;

  [[nodiscard]] bool is_out_of_inodes() const { return total_inodes > 0 && free_inodes == 0; }
};

PADDOCK_INLINE std::optional<DiskSpace> disk_space(const Fd& file);
PADDOCK_INLINE std::optional<DiskSpace> disk_space(const std::filesystem::path& path);
PADDOCK_INLINE bool is_on_fuse(const std::filesystem::path& path);

}  // namespace paddock::detail::os

#ifndef PADDOCK_COMPILED
#include <paddock/detail/platform/files.ipp>
#endif
