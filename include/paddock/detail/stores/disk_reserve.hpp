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

#include <paddock/os/fd.hpp>
#include <paddock/stores/limits.hpp>

namespace paddock::detail {

/// A file that only takes up room, so that a full disk has some to give to the work that frees it. A store works
/// without one, so nothing here fails.
class DiskReserve {
 public:
  explicit DiskReserve(std::filesystem::path file) : file_(std::move(file)) {}

  /// Grows the file to its full size, or to an eighth of the free room if that is less.
  void top_up() const { grow(file_, 8); }

  /// If the disk is nearly full, gives the room back to it for as long as the result lives.
  [[nodiscard]] std::shared_ptr<const void> lend() const {
    const struct statvfs disk = disk_of(file_);
    const bool is_short = disk.f_bavail * disk.f_frsize < 16 * limits::store_reserve_bytes;
    return is_short || lacks_inodes(disk) ? give_back() : nullptr;
  }

  [[nodiscard]] std::shared_ptr<const void> lend_if_out_of_inodes() const {
    return lacks_inodes(disk_of(file_)) ? give_back() : nullptr;
  }

 private:
  static struct statvfs disk_of(const std::filesystem::path& file) {
    struct statvfs disk{};
    if (::statvfs(file.parent_path().c_str(), &disk) != 0) disk = {};
    return disk;
  }

  static bool lacks_inodes(const struct statvfs& disk) { return disk.f_files > 0 && disk.f_favail == 0; }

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

  [[nodiscard]] std::shared_ptr<const void> give_back() const {
    if (::unlink(file_.c_str()) != 0) return nullptr;
    return {this, [file = file_](const void* /*unused*/) { grow(file, 1); }};
  }

  std::filesystem::path file_;
};

}  // namespace paddock::detail
