#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/detail/backends/git_folders.hpp>
#include <paddock/detail/backends/local/local_process.hpp>
#include <paddock/detail/backends/local/sandbox_folder.hpp>
#include <paddock/detail/workspace/host_folder.hpp>
#include <paddock/sandbox/driver.hpp>
#include <paddock/sandbox/manifest_spec.hpp>

namespace paddock::detail {

/// A part of the host that a sandbox has: its workspace, a mount, a git folder or a grant.
struct Area {
  std::string path;            ///< As a driver's path.
  std::filesystem::path host;  ///< Canonical.
  bool writable;               ///< For commands.
  bool is_file;
  HostFolder folder;  ///< For a file, the folder that holds it.
  bool is_git_folder = false;
  bool is_own = false;  ///< Whether it is a workspace that was made for the sandbox, and no folder of the user's.
};

/// The manifest's mounts and then its grants, outer ones first. Throws UserError for one that is missing or unsafe.
PADDOCK_INLINE std::vector<Area> open_host_areas(const ManifestSpec& manifest);

/// What the backends on this machine share: files reached by handle, and commands that are children of this process.
class LocalDriver : public SessionDriver {
 public:
  [[nodiscard]] const Identity& identity() const final { return identity_; }

  PADDOCK_INLINE std::shared_ptr<ProcessDriver> spawn(const Command& command,
                                                      std::shared_ptr<ProcessListener> listener) final;
  PADDOCK_INLINE std::optional<FileInfo> stat(const std::string& path) override;
  PADDOCK_INLINE void walk(const std::string& folder, const Visitor& visit) override;
  PADDOCK_INLINE UntimedWrites scan(const std::string& folder, const Visitor& visit) final;
  PADDOCK_INLINE bool change_modes(std::span<const ModeChange> changes) final;
  PADDOCK_INLINE void read(std::span<const std::string> paths, const Reader& reader) final;
  PADDOCK_INLINE void write(std::span<const NewEntry> entries) override;
  PADDOCK_INLINE bool remove(const std::string& path, bool recursive) final;
  PADDOCK_INLINE void rename(const std::string& from, const std::string& to) final;
  PADDOCK_INLINE void stop() final;
  PADDOCK_INLINE void keep(bool kept) final;
  PADDOCK_INLINE void close() override;

 protected:
  /// Outer ones first, so the root of the workspace is the first of all.
  using Areas = std::vector<Area>;

  /// `environment` is what every command gets. The destructor of a derived class must call `close`.
  PADDOCK_INLINE LocalDriver(SandboxFolder folder, const ManifestSpec& manifest, std::string root,
                             std::map<std::string, std::string> environment, Network network = {},
                             const ResourceLimits& enforced = {}, HostPaths host_paths = HostPaths::hidden);

  /// Makes the sandbox ready for one more command, to whose variables it may add. It may also give the working
  /// folder another name. Calls of this and `end_processes` never overlap.
  virtual LaunchSite prepare(Command& command) = 0;

  /// While this is held, neither `prepare` nor `end_processes` runs. Throws if the sandbox is closed.
  [[nodiscard]] std::unique_lock<std::mutex> hold_commands() {
    std::unique_lock lock(mutex_);
    if (!folder_) throw SandboxUnavailableError("the sandbox is closed");
    return lock;
  }

  /// Gives a plain file new content without replacing it, so that what is mounted on it stays. Returns false, and does
  /// nothing, for any other entry.
  PADDOCK_INLINE bool rewrite(const NewEntry& entry);

  /// Ends every process, for `prepare` to call.
  PADDOCK_INLINE void stop_locked();

  /// Ends what is left once every command's first process has been reaped.
  virtual void end_processes() = 0;

  /// For a constructor to complete.
  [[nodiscard]] Identity& unfinished_identity() { return identity_; }
  /// Gets a /proc, and the id that a process has there.
  using ProcessVisitor = std::function<void(const Fd& proc, int pid)>;

  /// Visits the commands and all that they have started. It never overlaps `prepare`. By default it goes by their
  /// marks.
  PADDOCK_INLINE virtual void for_each_process(const ProcessVisitor& visit);

  [[nodiscard]] const SandboxFolder& folder() const { return *folder_; }
  [[nodiscard]] const OwnGitFolders& git_folders() const { return git_folders_; }
  [[nodiscard]] PADDOCK_INLINE std::shared_ptr<const Areas> areas() const;
  [[nodiscard]] static PADDOCK_INLINE const Area& area_of(std::span<const Area> areas, std::string_view path);

 private:
  PADDOCK_INLINE void walk_areas(const std::string& folder, const Visitor& visit);

  Identity identity_;
  const OwnGitFolders git_folders_;
  const std::map<std::string, std::string> environment_;

  std::mutex mutex_;  // of the next four
  std::optional<SandboxFolder> folder_;
  std::vector<std::shared_ptr<LocalProcess>> processes_;
  std::uint64_t commands_ = 0;
  std::optional<bool> in_memory_;  // whether the workspace is on a file system such as tmpfs

  mutable std::mutex areas_mutex_;
  std::shared_ptr<const Areas> areas_;  // null once closed
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/backends/local/local_driver.ipp>
#endif
