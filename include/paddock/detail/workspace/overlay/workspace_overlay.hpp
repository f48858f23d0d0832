#pragma once

#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <system_error>
#include <thread>
#include <utility>

#include <paddock/detail/platform/overlay_mount.hpp>
#include <paddock/detail/workspace/host_folder.hpp>
#include <paddock/detail/workspace/overlay/base_folder.hpp>
#include <paddock/detail/workspace/tracking/tracked_entries.hpp>
#include <paddock/detail/workspace/tracking/watchable_files.hpp>
#include <paddock/sandbox/error.hpp>

namespace paddock::detail {

/// A local sandbox's workspace that shows a base, and keeps its own changes in the sandbox's folder. Thread-safe.
///
/// The mount is attached nowhere until something needs its path. So it ends with the process, and neither `du` nor
/// `rm -r` meets it.
class WorkspaceOverlay {
 public:
  struct Site {
    std::filesystem::path sandbox;
    std::uint32_t owner = 0;  ///< The user who must own the files.
    bool deletes_in_background = false;
  };

  /// Returns null, and leaves the sandbox as it was, if the base cannot serve it.
  static std::shared_ptr<WorkspaceOverlay> create(const Site& site, const std::filesystem::path& base_path) {
    auto base = overlays::BaseHold::take(base_path, site.deletes_in_background);
    const auto files = base ? os::link_status({base->handle(), overlays::files_name}) : std::nullopt;
    if (!files || files->user != site.owner || !base->is_intact()) return nullptr;
    const auto own = site.sandbox / own_name;
    // The link also makes sure that both are on one file system, without which inode numbers would not be stable.
    const bool is_ready = os::make_folder(own, perms::owner_all) &&
                          os::make_hard_link({base->handle(), overlays::users_name}, own / user_name) &&
                          os::make_symlink(base_path.lexically_relative(own).c_str(), own / base_name) &&
                          os::make_folder(own / work_name, perms::owner_all) && os::make_folder(own / upper_name, 0) &&
                          os::set_owner(own / upper_name, files->user, files->group) &&
                          os::set_mode(own / upper_name, files->mode);
    auto made = std::make_shared<WorkspaceOverlay>(site, std::move(base));
    if (is_ready && made->mount()) return made;
    dismantle(site.sandbox);
    remove_tree(os::open(site.sandbox, Open::directory), own_name);
    return nullptr;
  }

  /// Returns null if the kept sandbox has a plain folder. Throws SandboxGoneError if its base is lost or damaged.
  static std::shared_ptr<WorkspaceOverlay> reopen(const Site& site) {
    if (!os::exists(site.sandbox / own_name)) return nullptr;
    std::error_code error;
    const auto base_path = std::filesystem::canonical(site.sandbox / own_name / base_name, error);
    auto base = error ? nullptr : overlays::BaseHold::take(base_path, site.deletes_in_background);
    if (!base || !base->is_intact())
      throw SandboxGoneError("the files that the sandbox shares with other forks have been deleted or changed");
    auto opened = std::make_shared<WorkspaceOverlay>(site, std::move(base));
    // The namespaces of a process that has just died take a moment to end.
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(5);
    while (!opened->adopt_shown_mount() && !opened->mount()) {
      if (errno != EBUSY) {
        throw SandboxUnavailableError("cannot mount the sandbox's overlay: " + std::generic_category().message(errno));
      }
      if (std::chrono::steady_clock::now() > deadline) throw SandboxBusyError("a process still uses the sandbox");
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    return opened;
  }

  /// Call it before a sandbox's folder is deleted. It does nothing to one with a plain workspace.
  static void dismantle(const std::filesystem::path& sandbox) {
    if (!os::exists(sandbox / own_name)) return;
    unmount((sandbox / mount_point_name).c_str());
    os::unlink(sandbox / own_name / user_name);
  }

  WorkspaceOverlay(Site site, std::shared_ptr<overlays::BaseHold> base)
      : site_(std::move(site)), base_(std::move(base)) {}

  [[nodiscard]] const std::shared_ptr<overlays::BaseHold>& base() const { return base_; }

  /// A path to the workspace that works only in this process, and only while this object lives.
  [[nodiscard]] std::string path() const { return mount_.proc_path(); }

  /// Attaches the mount at the sandbox's `workspace`, until the sandbox is deleted or the machine restarts.
  [[nodiscard]] bool show() {
    const std::lock_guard lock(mutex_);
    is_newly_shown_ = true;
    if (is_shown_) return true;
    const Fd point = os::open(site_.sandbox / mount_point_name, Open::path | Open::directory | Open::no_follow);
    return is_shown_ = ignoring_errors([&] { attach_mount(mount_, point); });
  }

  /// Returns the paths at which the workspace may differ from the base, or nothing if there are more than `most`. It
  /// lacks what a renamed or removed folder held, and the other names of a changed file.
  [[nodiscard]] std::optional<TrackedEntries::Paths> changed_paths(std::size_t most) const try {
    TrackedEntries::Paths paths;
    HostFolder(site_.sandbox / own_name / upper_name).walk(".", [&](const FileInfo& info) {
      if (paths.size() <= most) paths.insert(info.path);
      return paths.size() <= most;
    });
    return paths.size() <= most ? std::optional(std::move(paths)) : std::nullopt;
  } catch (const SandboxError&) {
    return std::nullopt;
  }

  /// Gives the files' owner what root has added from the host. An overlay cannot map one user to another. A
  /// workspace with many changes is searched only once after each `show`.
  void adopt_added_files() {
    constexpr std::size_t few_changes = 2000;
    std::unique_lock lock(mutex_);
    if (!is_shown_ || site_.owner == 0) return;
    const std::size_t most = std::exchange(is_newly_shown_, false) ? limits::tree_entries : few_changes;
    lock.unlock();
    const HostFolder workspace(path());
    for (const std::string& changed : changed_paths(most).value_or(TrackedEntries::Paths())) {
      const Fd entry = workspace.open(changed, Open::path | Open::no_follow);
      if (const auto status = os::status(entry); status && status->user == 0)
        os::set_link_owner({entry, ""}, site_.owner, site_.owner);
    }
  }

 private:
  static constexpr const char* mount_point_name = "workspace";
  static constexpr const char* own_name = "overlay";
  // These are in that folder.
  static constexpr const char* base_name = "base";
  static constexpr const char* user_name = "user";
  static constexpr const char* upper_name = "upper";
  static constexpr const char* work_name = "work";

  /// Returns false, with errno set, on failure.
  bool mount() {
    const auto own = site_.sandbox / own_name;
    constexpr Open as_folder = Open::path | Open::directory | Open::no_follow;
    const Fd work = os::open(own / work_name, as_folder);
    // A volatile mount leaves a mark there, which stops the next. The index of hard links lies beside it.
    if (const Fd inner = os::open({work, "work"}, as_folder)) remove_tree(inner, "incompat");
    mount_ = overlays::make_mount(os::open({base_->handle(), overlays::files_name}, as_folder),
                                  os::open(own / upper_name, as_folder), work);
    // Before Linux 6.15, a mount that is attached nowhere cannot be cloned into a sandbox.
    return mount_ && (ignoring_errors([&] { (void)mount_abi::clone_tree(mount_); }) || show());
  }

  bool adopt_shown_mount() {
    Fd point = os::open(site_.sandbox / mount_point_name, Open::path | Open::directory | Open::no_follow);
    is_shown_ = describe_mounted(point).value_or(MountedFile()).is_mount_root;
    if (is_shown_) mount_ = std::move(point);
    return is_shown_;
  }

  const Site site_;
  const std::shared_ptr<overlays::BaseHold> base_;
  Fd mount_;
  std::mutex mutex_;
  bool is_shown_ = false;
  bool is_newly_shown_ = true;
};

/// Returns null unless the driver's workspace is an overlay.
inline std::shared_ptr<WorkspaceOverlay> overlay_of(SessionDriver& driver) {
  const auto* files = dynamic_cast<WatchableFiles*>(&driver);
  return files != nullptr ? files->workspace_overlay() : nullptr;
}

}  // namespace paddock::detail
