#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <stop_token>
#include <string_view>
#include <utility>

#include <paddock/backends/isolated_options.hpp>
#include <paddock/core/config.hpp>
#include <paddock/detail/backends/local/sandbox_folder.hpp>
#include <paddock/sandbox/client.hpp>

namespace paddock {

/// Runs commands in Linux namespaces. They see /workspace, a home folder and, read-only, the system's programs. They
/// see none of the host's other files, variables or processes, and have only the network access that the options allow.
/// They all end with the sandbox or with this process.
class Isolated {
 public:
  static constexpr std::string_view name = "isolated";
  static constexpr Feature features =
      Feature::isolation | Feature::terminals | Feature::mounts | Feature::users | Feature::ports | Feature::secrets;

  PADDOCK_INLINE Isolated();
  PADDOCK_INLINE explicit Isolated(IsolatedOptions options);
  PADDOCK_DECLARE_VALUE(Isolated);

  /// Throws SandboxUnavailableError, with the cause and the remedy, where a sandbox cannot start.
  [[nodiscard]] PADDOCK_INLINE std::unique_ptr<SessionDriver> create(const ManifestSpec& manifest,
                                                                     const std::stop_token& stop = {}) const;
  [[nodiscard]] PADDOCK_INLINE std::unique_ptr<SessionDriver> attach(std::string_view id, const ManifestSpec& manifest,
                                                                     const std::stop_token& stop = {}) const;

  [[nodiscard]] const Network& network() const { return options_.network; }
  [[nodiscard]] const ResourceLimits& resource_limits() const { return options_.limits; }

  /// Deletes the sandboxes of dead processes, except persisted ones, and returns their number. `create` also does this
  /// periodically.
  std::size_t sweep() const { return folders_.sweep(); }

  /// Whether `host_path`, which need not exist, lies in a system folder, a mount or a grant that commands would see.
  [[nodiscard]] static PADDOCK_INLINE bool exposes(const std::filesystem::path& host_path,
                                                   const ManifestSpec& manifest = {});

  /// Whether commands can see a copy of `folder` at that same path. They cannot where the sandbox needs the path
  /// itself.
  [[nodiscard]] static PADDOCK_INLINE bool has_room_for(const std::filesystem::path& folder);

 private:
  PADDOCK_INLINE void check(const ManifestSpec& manifest) const;

  IsolatedOptions options_;
  detail::SandboxFolders folders_;
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/backends/isolated/isolated.ipp>
#endif
