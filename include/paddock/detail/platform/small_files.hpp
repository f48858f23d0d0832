#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include <paddock/core/limits.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/platform/fd.hpp>

// Whole files of the host, by path. They follow links, so they are not for a workspace.
namespace paddock::detail {

/// Empty unless `path` is a regular file of at most `max_bytes`.
inline std::string read_small_file(const std::filesystem::path& path, std::uint64_t max_bytes = 256 * limits::kib) {
  const Fd file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  struct stat status{};
  const bool fits = file && ::fstat(file.get(), &status) == 0 && S_ISREG(status.st_mode) &&
                    static_cast<std::uint64_t>(status.st_size) <= max_bytes;
  return fits ? read_all(file) : std::string();
}

/// Makes or empties a file in a folder of the harness's own, with its parents. Throws std::system_error.
inline Fd create_file(const std::filesystem::path& path) {
  std::filesystem::create_directories(path.parent_path());
  return Fd(os_check(::open(path.c_str(), O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0644),
                     concat({"cannot make '", printable(path.native()), "'"})));
}

inline void write_small_file(const std::filesystem::path& path, std::string_view bytes) {
  os_check(write_all(create_file(path), bytes) ? 0 : -1, concat({"cannot write '", printable(path.native()), "'"}));
}

/// `path` without links. Empty if it does not exist.
inline std::filesystem::path real_path_or_empty(const std::filesystem::path& path) {
  std::error_code missing;
  return std::filesystem::canonical(path, missing);
}

}  // namespace paddock::detail
