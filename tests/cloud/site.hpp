#pragma once

#include <fcntl.h>

#include <cstdint>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include <catch2/generators/catch_generators.hpp>

#include <paddock/backends/isolated.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/stores/cloud/cloud_folder.hpp>
#include <paddock/stores/cloud.hpp>

#include "support/s3_server.hpp"
#include "support/trees.hpp"

namespace cloud_test {

namespace fs = std::filesystem;
using pd::detail::cloud::files_in;

inline std::string text_of_file(const std::filesystem::path& path) { return pd::detail::os::read_file(path); }

using support::contains;
using support::shell;

enum class Way : std::uint8_t { mount, copy };

inline void require_fuse() {
  if (!pd::detail::Fd(::open("/dev/fuse", O_RDWR | O_CLOEXEC))) support::missing("access to /dev/fuse");
}

template <class Action>
pd::CloudError cloud_error_of(const Action& action) {
  try {
    action();
  } catch (const pd::CloudError& error) {
    UNSCOPED_INFO(error.what());
    return error;
  }
  throw std::runtime_error("no CloudError was thrown");
}

/// A folder for the work of cloud mounts, and ways to see what they leave there.
struct Workplace {
  template <class Place>
  [[nodiscard]] pd::Entry entry(Way way, const std::string& path, const Place& place, bool writable = false) const {
    const pd::CloudOptions options{.writable = writable, .folder = work.path()};
    if (way == Way::copy) return pd::cloud_copy(path, place, options);
    require_fuse();
    return pd::cloud_mount(path, place, options);
  }

  template <class Place>
  [[nodiscard]] pd::Session open(Way way, const Place& place, bool writable = false) const {
    return pd::open_sandbox(pd::Isolated{}, {.entries = {entry(way, "data", place, writable)}});
  }

  /// The /proc folders of the processes that work there.
  [[nodiscard]] std::vector<fs::path> processes() const {
    std::vector<fs::path> found;
    for (const auto& process : fs::directory_iterator("/proc")) {
      std::error_code gone;
      if (fs::read_symlink(process.path() / "cwd", gone).native().starts_with(work.path().native())) {
        found.push_back(process.path());
      }
    }
    return found;
  }

  [[nodiscard]] bool has_mount() const {
    return text_of_file("/proc/self/mountinfo").find(work.path().native()) != std::string::npos;
  }

  void check_nothing_is_left() const {
    CHECK(processes().empty());
    REQUIRE(!has_mount());
    for (const auto& base : fs::directory_iterator(work.path())) CHECK(fs::is_empty(base));
  }

  support::TempDir work;
};

/// The same, and an S3 server with some documents under "room".
struct Site : Workplace {
  Site() {
    support::write_file(s3.file("room/a.txt"), "alpha\n");
    support::write_file(s3.file("room/deep/b é.txt"), "beta\n");
    support::write_file(s3.file("outside.txt"), "not in the room\n");
  }

  [[nodiscard]] std::string object(const std::string& key) const { return text_of_file(s3.file("room/" + key)); }

  support::S3Server s3;
  pd::S3Bucket room = s3.bucket("room");
};

}  // namespace cloud_test
