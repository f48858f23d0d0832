#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include <paddock/core/secret.hpp>
#include <paddock/sandbox/error.hpp>

namespace paddock {

struct CloudOptions {
  bool writable = false;
  std::string description{};  ///< Shown to the model beside the path.
  std::filesystem::path rclone = "rclone";
  /// Holds mount points and files in transit. By default, it is a private folder under TMPDIR.
  std::filesystem::path folder{};
};

/// Cloud storage could not be mounted, copied or written to.
class CloudError : public SandboxUnavailableError {
 public:
  enum class Kind : std::uint8_t {
    no_rclone,    ///< It is not installed, or too old.
    no_fuse,      ///< This machine or user cannot mount. `cloud_copy` needs no FUSE.
    credentials,  ///< They are wrong, have expired, or do not allow the access.
    missing,      ///< There is no such bucket, container or folder.
    unreachable,  ///< The service cannot be reached, perhaps only for a while.
    upload,       ///< Written files were not uploaded. The message says where they are kept.
    other
  };

  CloudError(Kind kind, const std::string& message) : SandboxUnavailableError(message), kind_(kind) {}

  [[nodiscard]] Kind kind() const noexcept { return kind_; }

 private:
  Kind kind_;
};

namespace detail {

/// A storage location in the form of rclone's settings.
struct RcloneRemote {
  std::string url{};   ///< For messages.
  std::string root{};  ///< The path within the remote.
  std::map<std::string, std::string> settings{};
  std::map<std::string, Secret> secrets{};  ///< More settings. Empty ones are left out.
  std::filesystem::path ca_file{};
};

}  // namespace detail
}  // namespace paddock
