#pragma once

#include <filesystem>
#include <memory>
#include <stop_token>
#include <string_view>

#include <paddock/core/config.hpp>
#include <paddock/detail/backends/local/sandbox_folder.hpp>
#include <paddock/sandbox/client.hpp>

namespace paddock {

struct UnixLocalOptions {
  /// Where sandboxes live. By default, a folder of this user's own under TMPDIR.
  std::filesystem::path folder{};
  /// Whether closing a large sandbox, or sweeping one up, leaves the deletion of its files to a process of its own.
  bool deletes_in_background = false;
};

/// Runs commands as this user, in a temporary folder, with a clean environment and this process's PATH.
/// It confines nothing: a command can do all that this program can, and the path policy holds only for file calls.
/// It has no network policy, limits or users, and its ports are the machine's own.
class UnixLocal {
 public:
  static constexpr std::string_view name = "unix-local";
  static constexpr Feature features = Feature::terminals | Feature::ports;

  UnixLocal() : UnixLocal(UnixLocalOptions{}) {}
  explicit UnixLocal(const UnixLocalOptions& options) : folders_(options.folder, name, options.deletes_in_background) {}

  [[nodiscard]] PADDOCK_INLINE std::unique_ptr<SessionDriver> create(const ManifestSpec& manifest,
                                                                     const std::stop_token& stop = {}) const;
  [[nodiscard]] PADDOCK_INLINE std::unique_ptr<SessionDriver> attach(std::string_view id, const ManifestSpec& manifest,
                                                                     const std::stop_token& stop = {}) const;

  /// Deletes the sandboxes of dead processes, except persisted ones, and returns their number. `create` also does this
  /// periodically.
  std::size_t sweep() const { return folders_.sweep(); }

 private:
  detail::SandboxFolders folders_;
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/backends/local/unix_local.ipp>
#endif
