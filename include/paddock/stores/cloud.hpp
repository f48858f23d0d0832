#pragma once

#include <concepts>
#include <string>

#include <paddock/core/config.hpp>
#include <paddock/sandbox/manifest.hpp>
#include <paddock/stores/cloud_options.hpp>
#include <paddock/stores/s3_bucket.hpp>

// Cloud storage in a workspace. rclone runs outside the sandbox, so the sandbox gets no credentials and needs no
// network. Only the credentials passed here are used, and none are read from a file, a variable or a metadata service.
namespace paddock {

/// Google Cloud Storage. Without credentials, the bucket must be public.
struct GcsBucket {
  std::string name{};
  std::string prefix{};
  Secret service_account{};  ///< The JSON text of a key.
  Secret access_token{};     ///< An alternative to `service_account`.
  std::string endpoint{};    ///< By default, Google's.
};

/// Azure Blob Storage. Without credentials, the container must be public.
struct AzureContainer {
  std::string account{};
  std::string name{};
  std::string prefix{};
  Secret key{};
  Secret sas_token{};      ///< An alternative to `key`.
  std::string endpoint{};  ///< By default, https://ACCOUNT.blob.core.windows.net.
};

struct BoxFolder {
  std::string folder_id = "0";  ///< The number in the folder's address. 0 is the account's root.
  std::string path{};           ///< A path within that folder.
  Secret access_token{};
};

namespace detail {

// These throw UserError.
PADDOCK_INLINE RcloneRemote rclone_remote(const S3Bucket& bucket);
PADDOCK_INLINE RcloneRemote rclone_remote(const GcsBucket& bucket);
PADDOCK_INLINE RcloneRemote rclone_remote(const AzureContainer& container);
PADDOCK_INLINE RcloneRemote rclone_remote(const BoxFolder& folder);

PADDOCK_INLINE Entry cloud_entry(std::string path, RcloneRemote remote, const CloudOptions& options, bool copied);

}  // namespace detail

template <class T>
concept CloudPlace = std::same_as<T, S3Bucket> || std::same_as<T, GcsBucket> || std::same_as<T, AzureContainer> ||
                     std::same_as<T, BoxFolder>;

/// Mounts the storage with FUSE, read-only unless the options say otherwise. If mounting fails, opening the sandbox
/// throws CloudError.
template <CloudPlace Place>
MountEntry cloud_mount(PathArgument path, const Place& place, const CloudOptions& options = {}) {
  return {detail::cloud_entry(path.normal(), detail::rclone_remote(place), options, false)};
}

/// Works with any backend, without FUSE. All files are copied in at the start, and changes are uploaded at each flush.
template <CloudPlace Place>
Entry cloud_copy(PathArgument path, const Place& place, const CloudOptions& options = {}) {
  return detail::cloud_entry(path.normal(), detail::rclone_remote(place), options, true);
}

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/stores/cloud/cloud.ipp>
#endif
