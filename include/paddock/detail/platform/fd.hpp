#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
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

  /// A path to the very file, for calls that take no descriptor or refuse one opened with `Open::path`.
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

/// These overloads are for a call that returns a file, and for one that returns whether it succeeded.
PADDOCK_INLINE Fd os_check(Fd file, std::string_view what);
PADDOCK_INLINE void os_require(bool succeeded, std::string_view what);

/// A system call's result, unless that is negative.
inline std::optional<std::size_t> count_or_failure(long result) {
  return result < 0 ? std::nullopt : std::optional(static_cast<std::size_t>(result));
}

PADDOCK_INLINE Pipe make_pipe();

/// How to open a file. It is always closed on exec.
enum class Open : std::uint16_t {
  read = 0,
  write = 1U << 0U,
  read_write = 1U << 1U,
  path = 1U << 2U,  ///< Opens it only as a handle, which needs no permission on the file and has no effect on it.
  directory = 1U << 3U,
  no_follow = 1U << 4U,  ///< Refuses a symlink at the end. With `path`, it opens the symlink itself.
  no_block = 1U << 5U,
  no_terminal = 1U << 6U,  ///< A terminal does not become the controlling one.
  create = 1U << 7U,
  exclusive = 1U << 8U,
  truncate = 1U << 9U,
  append = 1U << 10U,
  unnamed = 1U << 11U,  ///< Makes a file without a name on the file system of the given folder.
};

constexpr Open operator|(Open a, Open b) {
  return static_cast<Open>(static_cast<unsigned>(a) | static_cast<unsigned>(b));
}
constexpr bool has_flag(Open flags, Open flag) { return (flags | flag) == flags; }
PADDOCK_INLINE int system_flags(Open flags);

/// Opens `path` without leaving `folder` or following any symlink. On failure it is empty, and errno says why: ELOOP
/// for a symlink.
PADDOCK_INLINE Fd open_beneath(const Fd& folder, const char* path, Open flags);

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
