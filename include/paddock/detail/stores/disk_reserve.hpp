#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <utility>

#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/stores/limits.hpp>

namespace paddock::detail {

/// A file that reserves disk space, so that the work that frees a full disk has some space to use. A store also works
/// without the reserve, so no function here fails.
class DiskReserve {
 public:
  explicit DiskReserve(std::filesystem::path file) : file_(std::move(file)) {}

  /// Grows the file to its full size, or to an eighth of the free space if that is less.
  void top_up() const { grow(file_, 8); }

  /// Frees the reserved space for as long as the result lives. It does not check whether the disk is full, since that
  /// check would miss an exhausted quota.
  [[nodiscard]] std::shared_ptr<const void> lend() const {
    if (!os::unlink(file_)) return nullptr;
    return {this, [file = file_](const void* /*unused*/) { grow(file, 1); }};
  }

  [[nodiscard]] std::shared_ptr<const void> lend_if_out_of_inodes() const {
    return disk_of(file_).is_out_of_inodes() ? lend() : nullptr;
  }

 private:
  static os::DiskSpace disk_of(const std::filesystem::path& file) {
    return os::disk_space(file.parent_path()).value_or(os::DiskSpace());
  }

  /// Takes at most 1/`share` of the available space.
  static void grow(const std::filesystem::path& file, std::uint64_t share) {
    const std::uint64_t size = os::status(file).value_or(os::FileStatus()).size;
    if (size >= limits::store_reserve_bytes) return;
    const auto largest_file = os::limit_on(os::Resource::file_bytes);  // Exceeding it would raise SIGXFSZ.
    if (!largest_file) return;
    const auto wanted = std::min<std::uint64_t>(
        {limits::store_reserve_bytes, (disk_of(file).free_bytes + size) / share, largest_file->soft});
    if (wanted <= size) return;
    const Fd opened = os::open(file, Open::write | Open::create | Open::no_follow);
    if (opened) os::allocate(opened, wanted);
  }

  std::filesystem::path file_;
};

}  // namespace paddock::detail
