#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>

#include <paddock/detail/platform/clone.hpp>

namespace paddock::detail::removal {

struct TreeSize {
  std::uint64_t entries = 0;
  std::uint64_t bytes = 0;  ///< On the disk.
};

/// Removes one tree with a bounded number of descriptors: a folder that lies too deep moves to the top, for a later
/// pass. It follows no symlink and enters no mount. It is large, so it belongs on the heap.
///
/// It also runs in a process that has neither a heap nor a sanitizer's memory. So it calls no function but `syscall`,
/// not even those of std::array, and has no local struct, which a compiler might fill with `memset`.
class TreeRemover {
 public:
  /// Returns false, with errno set, if anything remains.
  PADDOCK_UNINSTRUMENTED bool remove(int parent, const char* name) {
    visit(parent, name, -1, 0);
    errno = first_error_;
    return first_error_ == 0;
  }

  /// Returns how many bytes it has freed.
  std::uint64_t remove_and_count(int parent, const char* name) {
    counts_bytes_ = true;
    remove(parent, name);
    return seen_.bytes;
  }

  /// Gives up once another open file has a byte of the folder `lock` locked.
  PADDOCK_UNINSTRUMENTED void remove_until_claimed(int parent, const char* name, int lock) {
    watched_ = lock;
    remove(parent, name);
  }

  /// Removes nothing, but makes folders readable. It looks at no more entries than it must.
  bool is_within(int parent, const char* name, TreeSize most) {
    counts_bytes_ = only_counts_ = true;
    most_ = most;
    visit(parent, name, -1, 0);
    return !must_stop();
  }

 private:
  static constexpr int deepest = 32;
  static constexpr std::size_t listing_bytes = 2048;
  static constexpr std::uint64_t entries_between_looks = 64;
  static constexpr std::size_t random_name_bytes = 24;

  PADDOCK_UNINSTRUMENTED void note(long result) {
    if (result < 0 && errno != ENOENT && first_error_ == 0) first_error_ = errno;
  }

  PADDOCK_UNINSTRUMENTED bool must_stop() {
    if (!stopped_ && watched_ >= 0 && seen_.entries % entries_between_looks == 0) {
      claim_.l_type = F_WRLCK;
      stopped_ = ::syscall(SYS_fcntl, watched_, F_OFD_GETLK, &claim_) == 0 && claim_.l_type != F_UNLCK;
    }
    return stopped_ || seen_.entries > most_.entries || seen_.bytes > most_.bytes;
  }

  /// What removing the entry frees. A file with further names frees nothing until the last one goes.
  PADDOCK_UNINSTRUMENTED std::uint64_t bytes_of(int parent, const char* name) {
    constexpr int flags = AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_STATX_DONT_SYNC;
    if (!counts_bytes_ || ::syscall(SYS_statx, parent, name, flags, STATX_BASIC_STATS, &status_) != 0) return 0;
    return only_counts_ || status_.stx_nlink == 1 || S_ISDIR(status_.stx_mode) ? status_.stx_blocks * 512 : 0;
  }

  /// Returns whether the entry is a folder with entries of its own.
  PADDOCK_UNINSTRUMENTED bool unlink_unless_full(int parent, const char* name) {
    const std::uint64_t bytes = bytes_of(parent, name);
    if (only_counts_) {
      seen_.bytes += bytes;
      return S_ISDIR(status_.stx_mode);
    }
    long result = ::syscall(SYS_unlinkat, parent, name, 0);
    const bool is_folder = result != 0 && errno == EISDIR;
    if (is_folder) result = ::syscall(SYS_unlinkat, parent, name, AT_REMOVEDIR);
    if (result == 0) seen_.bytes += bytes;
    if (!is_folder) note(result);
    return is_folder && result != 0;
  }

  PADDOCK_UNINSTRUMENTED void visit(int parent, const char* name, int top, int depth) {
    ++seen_.entries;
    if (!unlink_unless_full(parent, name)) return;
    const long handle = ::syscall(SYS_openat2, parent, name, &same_mount_, sizeof same_mount_);
    if (handle < 0) return note(handle);
    ::syscall(SYS_fchmodat, AT_FDCWD, proc_path(handle), S_IRWXU);
    if (depth > deepest) {
      move_to_top(parent, name, top);
    } else {
      do {
        if (depth == 0) moved_ = false;
        visit_entries(handle, top, depth);
      } while (depth == 0 && moved_ && first_error_ == 0 && !stopped_);
      if (!only_counts_ && unlink_unless_full(parent, name)) note(-1);
    }
    ::syscall(SYS_close, handle);
  }

  PADDOCK_UNINSTRUMENTED void visit_entries(long handle, int top, int depth) {
    const auto folder = static_cast<int>(::syscall(SYS_openat, handle, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (folder < 0) return note(folder);
    char* const listing = listings_[depth];
    long filled = 0;
    for (long at = 0; !must_stop();) {
      if (at == filled) {
        at = 0;
        filled = ::syscall(SYS_getdents64, folder, listing, listing_bytes);
        note(filled);
        if (filled <= 0) break;
      }
      const char* const name = listing + at + offsetof(dirent64, d_name);
      at += *reinterpret_cast<const unsigned short*>(listing + at + offsetof(dirent64, d_reclen));
      const bool is_dots = name[0] == '.' && (name[1] == '\0' || (name[1] == '.' && name[2] == '\0'));
      if (!is_dots) visit(folder, name, depth == 0 ? folder : top, depth + 1);
    }
    ::syscall(SYS_close, folder);
  }

  PADDOCK_UNINSTRUMENTED void move_to_top(int parent, const char* name, int top) {
    if (only_counts_) {
      stopped_ = true;
      return;
    }
    ::syscall(SYS_getrandom, random_name_, random_name_bytes, 0);
    for (std::size_t at = 0; at < random_name_bytes; ++at) {
      random_name_[at] = static_cast<char>('a' + (random_name_[at] & 15));
    }
    moved_ = true;
    note(::syscall(SYS_renameat2, parent, name, top, random_name_, 0));
  }

  PADDOCK_UNINSTRUMENTED const char* proc_path(long descriptor) {
    char* end = proc_path_ + sizeof "/proc/self/fd/";
    for (long rest = descriptor; rest >= 10; rest /= 10) ++end;
    *end = '\0';
    do {
      *--end = static_cast<char>('0' + descriptor % 10);
      descriptor /= 10;
    } while (descriptor > 0);
    return proc_path_;
  }

  bool counts_bytes_ = false;
  bool only_counts_ = false;
  TreeSize most_{UINT64_MAX, UINT64_MAX};
  int watched_ = -1;

  TreeSize seen_{};
  int first_error_ = 0;
  bool moved_ = false;
  bool stopped_ = false;

  open_how same_mount_{
      .flags = O_PATH | O_DIRECTORY | O_CLOEXEC, .mode = 0, .resolve = RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV};
  struct statx status_{};
  struct flock claim_{};  // asks about all bytes
  char proc_path_[32] = "/proc/self/fd/";
  char random_name_[random_name_bytes + 1] = {};
  alignas(dirent64) char listings_[deepest + 1][listing_bytes];
};

}  // namespace paddock::detail::removal
