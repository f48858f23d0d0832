#pragma once

#include <filesystem>
#include <system_error>

#include <paddock/core/text.hpp>
#include <paddock/detail/platform/this_process.hpp>

namespace paddock::detail {

/// A fresh name in a folder of the harness's own. Whatever is made there is removed at the end.
class ScratchFolder {
 public:
  explicit ScratchFolder(const std::filesystem::path& parent) : path_(parent / ("scratch-" + random_hex(16))) {}
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace paddock::detail
