#pragma once

#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include <paddock/core/limits.hpp>
#include <paddock/detail/platform/fd.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/this_process.hpp>

namespace paddock::detail::replay {

/// Publishes a text that only grows, followed by a fixed ending. Each version replaces the last in one step, so the
/// file is whole whenever the process dies.
///
/// Writing each version anew would take quadratic time. So the version that a large one replaces is kept under a hidden
/// name, and is brought up to date for the next.
class GrowingFile {
 public:
  explicit GrowingFile(std::string_view ending) : ending_(ending) {}
  GrowingFile(const GrowingFile&) = delete;
  GrowingFile& operator=(const GrowingFile&) = delete;
  ~GrowingFile() {
    if (spare_) os::unlink(spare_->name);
  }

  /// Throws std::system_error.
  void publish(const std::filesystem::path& path, std::string_view text) {
    if (!spare_) {
      std::filesystem::path name = hidden_name(path);
      Fd file = os_check(os::open(name, Open::write | Open::create | Open::exclusive, 0666), "open");
      spare_ = {std::move(file), std::move(name), 0};
    }
    os_require(os::seek(spare_->file, os::From::start, spare_->bytes) &&
                   write_all(spare_->file, text.substr(spare_->bytes)) && write_all(spare_->file, ending_),
               "write");
    spare_->bytes = text.size();

    std::optional<Version> replaced = keep_published(path);
    if (!os::rename(spare_->name, path)) {
      const int error = errno;
      if (replaced) os::unlink(replaced->name);
      throw std::system_error(error, std::generic_category(), "rename");
    }
    published_ = std::exchange(spare_, std::move(replaced));
  }

  /// Returns false if the disk may not have the latest version.
  [[nodiscard]] bool sync() const { return published_ && os::sync_data(published_->file); }

 private:
  struct Version {
    Fd file;
    std::filesystem::path name;
    std::size_t bytes = 0;  ///< Without the ending.
  };

  static std::filesystem::path hidden_name(const std::filesystem::path& path) {
    return path.parent_path() / (".paddock-" + random_hex(16));
  }

  /// Gives the published version a second name. Empty if it is small, or if the file system has no hard links.
  std::optional<Version> keep_published(const std::filesystem::path& path) {
    constexpr std::size_t least_bytes = 256 * limits::kib;
    if (!published_ || published_->bytes < least_bytes) return std::nullopt;
    published_->name = hidden_name(path);
    if (!os::make_hard_link(path, published_->name)) return std::nullopt;
    const auto linked = os::status(published_->name);
    const auto own = os::status(published_->file);
    if (linked && own && linked->id() == own->id()) return std::exchange(published_, std::nullopt);
    os::unlink(published_->name);  // someone else has replaced the file
    return std::nullopt;
  }

  std::string ending_;
  std::optional<Version> published_;
  std::optional<Version> spare_;
};

}  // namespace paddock::detail::replay
