#pragma once

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <utility>

#include <paddock/detail/platform/fd.hpp>
#include <paddock/stores/limits.hpp>

namespace paddock::detail {

/// A file that only takes up room, so that a full disk has some to give to the work that frees it. A store works
/// without one, so nothing here fails.
class DiskReserve {
 public:
  explicit DiskReserve(std::filesystem::path file) : file_(std::move(file)) {}

  /// Grows the file to its full size, or to an eighth of the free room if that is less.
  void top_up() const { grow(file_, 8); }

  /// Gives the room back for as long as the result lives. It does not ask whether the disk is full, since that would
  /// not show a quota.
  [[nodiscard]] std::shared_ptr<const void> lend() const {
    if (::unlink(file_.c_str()) != 0) return nullptr;
    return {this, [file = file_](const void* /*unused*/) { grow(file, 1); }};
  }

  [[nodiscard]] std::shared_ptr<const void> lend_if_out_of_inodes() const {
    const struct statvfs disk = disk_of(file_);
    return disk.f_files > 0 && disk.f_favail == 0 ? lend() : nullptr;
  }

 private:
  static struct statvfs disk_of(const std::filesystem::path& file) {
    struct statvfs disk{};
    if (::statvfs(file.parent_path().c_str(), &disk) != 0) disk = {};
    return disk;
  }

  /// Takes at most one `share`th of the room.
  static void grow(const std::filesystem::path& file, std::uint64_t share) {
    struct stat status{};
    const auto size = ::stat(file.c_str(), &status) == 0 ? static_cast<std::uint64_t>(status.st_size) : 0;
    if (size >= limits::store_reserve_bytes) return;
    const struct statvfs disk = disk_of(file);
    rlimit largest_file{};  // going past it would raise SIGXFSZ
    if (::getrlimit(RLIMIT_FSIZE, &largest_file) != 0) return;
    const auto wanted = std::min<std::uint64_t>(
        {limits::store_reserve_bytes, (disk.f_bavail * disk.f_frsize + size) / share, largest_file.rlim_cur});
    if (wanted <= size) return;
    const Fd opened(::open(file.c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR));
    if (opened) ::fallocate(opened.get(), 0, 0, static_cast<off_t>(wanted));
  }

  std::filesystem::path file_;
};

}  // namespace paddock::detail
