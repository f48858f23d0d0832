#pragma once

#include <paddock/detail/platform/fd.hpp>

#include <dirent.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cerrno>
#include <memory>
#include <system_error>

#include <paddock/core/text.hpp>
#include <paddock/detail/platform/removal/tree_remover.hpp>
#include <paddock/detail/platform/this_process.hpp>

namespace paddock::detail {

PADDOCK_INLINE Fd::~Fd() {
  if (fd_ < 0) return;
  const int error = errno;
  ::close(fd_);
  errno = error;
}

PADDOCK_INLINE int os_check(long result, std::string_view what) {
  if (result >= 0) return static_cast<int>(result);
  const int error = errno;
  throw std::system_error(error, std::generic_category(), std::string(what));
}

PADDOCK_INLINE Fd os_check(Fd file, std::string_view what) {
  os_check(file.get(), what);
  return file;
}

PADDOCK_INLINE void os_require(bool succeeded, std::string_view what) { os_check(succeeded ? 0 : -1, what); }

PADDOCK_INLINE int system_flags(Open flags) {
  constexpr std::array by_bit{O_WRONLY, O_RDWR,  O_PATH, O_DIRECTORY, O_NOFOLLOW, O_NONBLOCK,
                              O_NOCTTY, O_CREAT, O_EXCL, O_TRUNC,     O_APPEND,   O_TMPFILE};
  int result = O_CLOEXEC;
  for (auto bits = static_cast<unsigned>(flags); bits != 0; bits &= bits - 1) {
    result |= by_bit[static_cast<std::size_t>(std::countr_zero(bits))];
  }
  return result;
}

PADDOCK_INLINE Pipe make_pipe() {
  std::array<int, 2> ends{};
  os_check(::pipe2(ends.data(), O_CLOEXEC), "cannot make a pipe");
  return {Fd(ends[0]), Fd(ends[1])};
}

inline Fd open_resolving(const Fd& folder, const char* path, int flags, unsigned rules) {
  open_how how{.flags = static_cast<unsigned>(flags | O_CLOEXEC), .mode = 0, .resolve = rules};
  return Fd(static_cast<int>(::syscall(SYS_openat2, folder.get(), path, &how, sizeof how)));
}

PADDOCK_INLINE Fd open_beneath(const Fd& folder, const char* path, Open flags) {
  return open_resolving(folder, path, system_flags(flags), RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
}

PADDOCK_INLINE bool for_each_name(const Fd& folder, const std::function<void(const char*)>& visit) {
  using Buffer = std::array<char, 16384>;
  const auto buffer = std::make_unique_for_overwrite<Buffer>();
  for (;;) {
    const auto filled = ::getdents64(folder.get(), buffer->data(), buffer->size());
    if (filled <= 0) return filled == 0 || errno == ENOENT;  // the folder was removed meanwhile
    for (ssize_t at = 0; at < filled;) {
      const auto* entry = reinterpret_cast<const dirent64*>(buffer->data() + at);
      at += entry->d_reclen;
      const std::string_view name = entry->d_name;
      if (name != "." && name != "..") visit(entry->d_name);
    }
  }
}

PADDOCK_INLINE bool write_all(const Fd& file, std::string_view bytes) {
  while (!bytes.empty()) {
    const auto written = TEMP_FAILURE_RETRY(::write(file.get(), bytes.data(), bytes.size()));
    if (written < 0) return false;
    bytes.remove_prefix(static_cast<std::size_t>(written));
  }
  return true;
}

PADDOCK_INLINE std::string read_all(const Fd& file) {
  std::string bytes;
  std::array<char, 4096> buffer{};
  for (;;) {
    const auto count = TEMP_FAILURE_RETRY(::read(file.get(), buffer.data(), buffer.size()));
    if (count <= 0) return bytes;
    bytes.append(buffer.data(), static_cast<std::size_t>(count));
  }
}

PADDOCK_INLINE bool remove_tree(const Fd& folder, const char* name) {
  return std::make_unique_for_overwrite<removal::TreeRemover>()->remove(folder.get(), name);
}

}  // namespace paddock::detail
