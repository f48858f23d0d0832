#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/core/config.hpp>

namespace paddock::detail {

/// Owns a file descriptor, or none.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Fd& operator=(Fd&& other) noexcept {
    Fd old(std::exchange(fd_, std::exchange(other.fd_, -1)));
    return *this;
  }
  PADDOCK_INLINE ~Fd();  ///< Leaves errno alone.

  [[nodiscard]] int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

  /// A path to the very file, for calls that take no descriptor or refuse one opened with O_PATH.
  [[nodiscard]] std::string proc_path() const { return "/proc/self/fd/" + std::to_string(fd_); }

 private:
  int fd_ = -1;
};

struct Pipe {
  Fd reader;
  Fd writer;
};

/// Returns a system call's result. If that is negative, throws std::system_error with errno and `what`.
PADDOCK_INLINE int os_check(long result, std::string_view what);

PADDOCK_INLINE Pipe make_pipe();

/// Opens `path` without leaving `folder` or following any symlink. On failure it is empty, and errno says why: ELOOP
/// for a symlink. With O_PATH and O_NOFOLLOW, a symlink at the end is itself opened.
PADDOCK_INLINE Fd open_beneath(const Fd& folder, const char* path, int flags);

/// Calls `visit` with each name in a newly opened folder. Returns false, with errno set, if it cannot be read.
PADDOCK_INLINE bool for_each_name(const Fd& folder, const std::function<void(const char*)>& visit);

/// Returns false, with errno set, on failure.
PADDOCK_INLINE bool write_all(const Fd& file, std::string_view bytes);

/// Reads until the end, or an error.
PADDOCK_INLINE std::string read_all(const Fd& file);

/// Removes an entry of `folder` with all beneath it, whatever its depth and modes. It follows no symlink and enters no
/// mount. Returns false, with errno set, if anything remains.
PADDOCK_INLINE bool remove_tree(const Fd& folder, const char* name);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/platform/fd.ipp>
#endif
