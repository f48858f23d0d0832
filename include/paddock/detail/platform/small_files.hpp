#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include <paddock/core/limits.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/platform/files.hpp>

// Whole files of the host, by path. They follow links, so they are not for a workspace.
namespace paddock::detail {

/// Empty unless `path` is a regular file of at most `max_bytes`.
inline std::string read_small_file(const std::filesystem::path& path, std::uint64_t max_bytes = 256 * limits::kib) {
  const Fd file = os::open(path, Open::no_block | Open::no_terminal);
  const auto status = os::status(file);
  return status && status->is_file() && status->size <= max_bytes ? read_all(file) : std::string();
}

/// Creates or truncates a file in one of the harness's own folders, and creates its parents. Throws std::system_error.
inline Fd create_file(const std::filesystem::path& path) {
  std::filesystem::create_directories(path.parent_path());
  return os_check(os::open(path, Open::read_write | Open::create | Open::truncate, 0644),
                  concat({"cannot make '", printable(path.native()), "'"}));
}

inline void write_small_file(const std::filesystem::path& path, std::string_view bytes) {
  os_require(write_all(create_file(path), bytes), concat({"cannot write '", printable(path.native()), "'"}));
}

/// `path` without links. Empty if it does not exist.
inline std::filesystem::path real_path_or_empty(const std::filesystem::path& path) {
  std::error_code missing;
  return std::filesystem::canonical(path, missing);
}

}  // namespace paddock::detail
