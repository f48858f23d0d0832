#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include <paddock/core/config.hpp>
#include <paddock/detail/platform/fd.hpp>

namespace paddock::detail {

/// When a sandbox's files are deleted. `in_background` renames its folder, and leaves a large one to another process.
enum class SandboxDeletion : std::uint8_t { at_once, in_background };

/// One sandbox's folder on this machine, locked for as long as the object lives. Destroying it removes the
/// sandbox's cgroups and placeholders, and deletes the folder unless it is kept.
class SandboxFolder {
 public:
  PADDOCK_INLINE SandboxFolder(std::filesystem::path path, std::string id, Fd locked, bool kept,
                               SandboxDeletion deletion);
  SandboxFolder(SandboxFolder&&) noexcept = default;
  SandboxFolder& operator=(SandboxFolder&&) = delete;
  PADDOCK_INLINE ~SandboxFolder();

  [[nodiscard]] const std::string& id() const { return id_; }
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] const Fd& handle() const { return locked_; }
  [[nodiscard]] std::filesystem::path workspace() const { return path_ / "workspace"; }
  [[nodiscard]] std::filesystem::path home() const { return path_ / "home"; }
  [[nodiscard]] std::filesystem::path git_folders() const { return path_ / "git"; }  ///< Made on first use.
  [[nodiscard]] std::filesystem::path private_folder() const { return path_ / "private"; }
  [[nodiscard]] SandboxDeletion deletion() const { return deletion_; }

  PADDOCK_INLINE void keep(bool kept);

  /// The mark of this sandbox's nth command. It comes from the id, so a later process can find what a dead one left.
  [[nodiscard]] PADDOCK_INLINE std::uint64_t mark(std::uint64_t command) const;
  [[nodiscard]] PADDOCK_INLINE bool has_marked(int pid) const;
  PADDOCK_INLINE void kill_all_marked() const;

 private:
  std::filesystem::path path_;
  std::string id_;
  Fd locked_;
  bool kept_;
  SandboxDeletion deletion_;
};

/// The folder that holds a backend's sandboxes. Thread-safe. Failures are SandboxUnavailableErrors.
class SandboxFolders {
 public:
  /// An empty `base` means this user's own folder under TMPDIR. It touches no file yet.
  PADDOCK_INLINE SandboxFolders(const std::filesystem::path& base, std::string_view backend,
                                bool deletes_in_background = false);

  [[nodiscard]] const std::filesystem::path& base() const { return base_; }

  /// Deletes what dead processes left behind and did not keep, and returns how many sandboxes that was. It also
  /// finishes every deletion that was left to the background.
  PADDOCK_INLINE std::size_t sweep() const;

  /// Creates a sandbox's folder. It sweeps first, at most once a minute.
  [[nodiscard]] PADDOCK_INLINE SandboxFolder create() const;

  /// Opens a kept sandbox's folder, and kills the commands that an earlier process left running. The folder stays kept.
  [[nodiscard]] PADDOCK_INLINE SandboxFolder attach(std::string_view id) const;

 private:
  [[nodiscard]] PADDOCK_INLINE std::filesystem::path open_base() const;
  PADDOCK_INLINE std::size_t sweep_dead(SandboxDeletion deletion) const;  // NOLINT(*-use-nodiscard)

  std::filesystem::path base_;
  bool is_default_;
  std::string prefix_;
  SandboxDeletion deletion_;
  std::shared_ptr<std::atomic<std::int64_t>> next_sweep_;
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/backends/local/sandbox_folder.ipp>
#endif
