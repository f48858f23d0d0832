#pragma once

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <paddock/detail/backends/git_folders.hpp>
#include <paddock/detail/backends/host_paths.hpp>
#include <paddock/detail/backends/local/local_process.hpp>
#include <paddock/detail/backends/local/sandbox_folder.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/memory_maps.hpp>
#include <paddock/detail/platform/open_files.hpp>
#include <paddock/detail/platform/process_ids.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/detail/workspace/host_folder.hpp>
#include <paddock/detail/workspace/overlay/workspace_overlay.hpp>
#include <paddock/detail/workspace/tracking/mapping_report.hpp>
#include <paddock/detail/workspace/tracking/watchable_files.hpp>
#include <paddock/sandbox/driver.hpp>
#include <paddock/sandbox/manifest_spec.hpp>

namespace paddock::detail {

/// A host file or folder that a sandbox can access: its workspace, a mount, a git folder or a grant.
struct Area {
  std::string path;            ///< As a driver's path.
  std::filesystem::path host;  ///< Canonical.
  bool writable;               ///< For commands.
  bool is_file;
  HostFolder folder;  ///< For a file, the folder that holds it.
  bool is_git_folder = false;
  bool is_own = false;      ///< Whether it is the sandbox's own workspace, rather than a folder of the user's.
  bool is_overlay = false;  ///< If so, `host` may be an empty folder, and only `folder` leads to the files.
};

struct AreaRequest {
  std::string path;
  std::filesystem::path host;
  bool writable;
};

inline Area open_area(const AreaRequest& request, const std::vector<AreaRequest>& all) {
  namespace fs = std::filesystem;
  const bool granted = request.path.starts_with('/');
  const auto refuse = [&](std::string_view reason) {
    return UserError(
        concat({granted ? "cannot grant '" : "cannot mount '", printable(request.host.native()), "': ", reason}));
  };
  std::error_code error;
  const fs::path host = fs::canonical(request.host, error);
  if (error) throw refuse(error.message());
  const bool is_file = granted && (fs::is_regular_file(host) || fs::is_socket(host) || fs::is_fifo(host));
  if (!is_file && !fs::is_directory(host))
    throw refuse(granted ? "not a directory, a regular file, a socket or a FIFO" : "not a directory");

  // An earlier command could have put a link there, to make this one lead anywhere.
  for (fs::path step = request.host; step.has_relative_path(); step = step.parent_path()) {
    if (!fs::is_symlink(step)) continue;
    const fs::path holder = fs::canonical(step.parent_path());
    for (const auto& other : all) {
      if (other.writable && is_within(holder.native(), fs::weakly_canonical(other.host).native())) {
        throw refuse("it leads through a symbolic link that commands can change; name the real path");
      }
    }
  }
  if (!is_file) return {request.path, host, request.writable, false, HostFolder(host, request.path)};
  return {request.path, host, request.writable, true, HostFolder(host.parent_path())};
}

/// Opens the manifest's mounts and then its grants, outer ones first. Throws UserError for one that is missing or
/// unsafe.
inline std::vector<Area> open_host_areas(const ManifestSpec& manifest) {
  std::vector<AreaRequest> requests;
  for (const auto& entry : manifest.entries) {
    const auto* mount = std::get_if<source::Mount>(&entry.source);
    if (mount != nullptr) requests.push_back({entry.path, mount->host, mount->writable});
  }
  const auto mounts = static_cast<std::ptrdiff_t>(requests.size());
  for (const auto& grant : manifest.grants) requests.push_back({grant.path, grant.path, grant.writable});
  std::ranges::sort(requests.begin() + mounts, requests.end(), {}, &AreaRequest::path);
  std::vector<Area> areas;
  areas.reserve(requests.size());
  for (const auto& request : requests) areas.push_back(open_area(request, requests));
  return areas;
}

/// The name by which an area's folder knows `path`.
inline std::string name_in_area(const Area& area, const std::string& path) {
  return area.is_file ? area.host.filename().native() + path.substr(area.path.size()) : path;
}

/// Overwrites a mounted file in place. If a granted file were replaced instead, commands would keep seeing the old one.
inline Fd rewrite_in_place(const Area& area, const NewEntry& entry) {
  if (entry.kind != NewEntry::Kind::file) throw_file_error("replace", entry.path, EBUSY);
  const auto there = area.folder.stat(name_in_area(area, entry.path));
  if (there && there->kind != FileKind::file) throw_file_error("replace", entry.path, EBUSY);
  Fd file = area.folder.open(name_in_area(area, entry.path), Open::write | Open::no_block);
  if (!file) throw_file_error("write", entry.path, errno);

  // The old content is touched only once the new content is complete and its space is reserved.
  std::string bytes;
  if (entry.content) entry.content([&](std::string_view piece) { bytes += piece; });
  const bool has_room = bytes.empty() || os::reserve(file, bytes.size()) || errno == EOPNOTSUPP;
  if (!has_room || !write_all(file, bytes) || !os::resize(file, bytes.size())) {
    throw_file_error("write", entry.path, errno);
  }
  return file;
}

/// Restores the owner's permissions on the workspace's root, since after `chmod 000 .` no command could start to undo
/// it. Returns whether it changed the mode.
inline bool reopen_workspace(const Area& root) {
  constexpr std::uint32_t needed = perms::owner_read | perms::owner_search;
  const auto status = root.writable ? os::status(root.folder.handle()) : std::nullopt;
  if (!status || (status->mode & needed) == needed) return false;
  return os::set_mode(root.folder.handle().proc_path(), status->mode | perms::owner_all);
}

/// The base class of the local backends. It accesses files through descriptors, and runs commands as children of this
/// process.
class LocalDriver : public SessionDriver, public WatchableFiles {
 public:
  [[nodiscard]] const Identity& identity() const final { return identity_; }

  std::shared_ptr<ProcessDriver> spawn(const Command& command, std::shared_ptr<ProcessListener> listener) final {
    Command whole = command;
    if (!whole.cwd.starts_with('/')) whole.cwd = join_path(identity_.root, whole.cwd.empty() ? "." : whole.cwd);
    whole.env.insert(environment_.begin(), environment_.end());
    whole.env.emplace("LANG", "C.UTF-8");
    whole.env.emplace("TERM", command.terminal ? "xterm" : "dumb");

    const auto hold = hold_commands();
    std::erase_if(processes_, [](const auto& process) { return process->done(); });
    try {
      reopen_workspace(areas()->front());
      if (overlay_) overlay_->adopt_added_files();
      const std::string asked_cwd = whole.cwd;
      const LaunchSite site = prepare(whole);
      if (site.wrap_listener) listener = site.wrap_listener(std::move(listener));
      const auto start = [&] {
        processes_.push_back(std::make_shared<LocalProcess>(whole, site, folder_->mark(commands_++), listener));
      };
      try {
        start();
      } catch (const SandboxError&) {
        // An earlier command may have taken away the permissions of a folder on the way to the other name.
        if (whole.cwd == asked_cwd) throw;
        whole.cwd = asked_cwd;
        start();
      }
    } catch (const std::system_error& error) {
      throw SandboxError(concat({"cannot start the command: ", error.what()}));
    }
    return processes_.back();
  }

  std::optional<FileInfo> stat(const std::string& path) override {
    const auto all = areas();
    const Area& area = area_of(*all, path);
    std::optional<FileInfo> info;
    try {
      info = area.folder.stat(name_in_area(area, path));
    } catch (const SandboxError&) {
      if (!reopen_workspace(all->front())) throw;
      info = area.folder.stat(name_in_area(area, path));
    }
    if (info) info->path = path;
    return info;
  }

  void walk(const std::string& folder, const Visitor& visit) override {
    if (folder.starts_with('/')) {
      return walk_areas(
          folder, [&](const FileInfo& info) { return visit(info) && !is_host_path(identity_.host_paths, info.path); });
    }
    git_folders_.walk(
        folder, visit, [&](const std::string& path) { return LocalDriver::stat(path); },
        [&](const std::string& top, const Visitor& inner) { walk_areas(top, inner); });
  }

  /// The maps are read after the walk. A mapping that is created after that updates the file's timestamps on its first
  /// write.
  UntimedWrites scan(const std::string& folder, const Visitor& visit) final {
    reopen_workspace(areas()->front());
    walk(folder, visit);
    return activity().untimed;
  }

  Activity activity() final {
    const auto all = areas();
    const std::lock_guard lock(mutex_);
    if (!folder_ || commands_ == 0) return {};
    if (!in_memory_) in_memory_ = is_on_memory_file_system(all->front().folder.handle());
    MappingReport report;
    std::set<std::uint64_t> held;
    for_each_process([&](const Fd& proc, int pid) {
      // The descriptors come first, since a process may close one as soon as it has mapped the file.
      const Fd process = os::open({proc, std::to_string(pid)}, Open::directory);
      for_each_open_file(process, [&](const Fd& descriptors, const char* number, const os::FileStatus& file) {
        if (is_open_for_writing(descriptors, number)) held.insert(file.inode);
      });
      const auto maps = read_memory_map(proc, pid);
      if (maps != "") report.add_line("process");
      report.feed(maps.value_or("refused\n"));
    });
    report.add_line("end");
    held.insert(report.shared_inodes().begin(), report.shared_inodes().end());
    return {report.untimed_writes(*in_memory_, commands_), std::move(held)};
  }

  [[nodiscard]] std::string path_on_host(const std::string& path) const final {
    const auto all = areas();
    const Area& area = area_of(*all, path);
    const std::string top = area.is_overlay ? area.folder.handle().proc_path() : area.host.native();
    return concat({top, "/", relative_path(path, area.path)});
  }

  [[nodiscard]] std::shared_ptr<WorkspaceOverlay> workspace_overlay() const final {
    const std::lock_guard lock(areas_mutex_);
    return overlay_;
  }

  [[nodiscard]] std::uint32_t owner_of_files() const final { return owner_; }

  bool change_modes(std::span<const ModeChange> changes) final {
    if (os::user_id() == 0) return false;
    const auto all = areas();
    bool changed = false;
    for (const auto& [path, from, to] : changes) {
      const Area& area = area_of(*all, path);
      if (!area.is_git_folder && !area.is_own) continue;
      const Fd entry = area.folder.open(path, Open::path);
      if (const auto status = os::status(entry); !status || status->mode != from) continue;
      if (os::set_mode(entry.proc_path(), to)) changed = true;
    }
    return changed;
  }

  void read(std::span<const std::string> paths, const Reader& reader) final {
    const auto all = areas();
    if (all->size() == 1) return all->front().folder.read(paths, reader);
    for (std::size_t index = 0; index < paths.size(); ++index) {
      const Area& area = area_of(*all, paths[index]);
      const std::string name = name_in_area(area, paths[index]);
      area.folder.read({&name, 1}, [&](std::size_t, FileInfo info, const ByteSource& content) {
        info.path = paths[index];
        reader(index, info, content);
      });
    }
  }

  void write(std::span<const NewEntry> entries) override {
    const auto all = areas();
    const auto area_for = [&](const NewEntry& entry) { return &writable_area_of(*all, entry.path); };
    if (entries.empty()) return;
    for (const NewEntry& entry : entries) {
      const bool leaves_area =
          entry.kind == NewEntry::Kind::hard_link && &area_of(*all, entry.target) != area_for(entry);
      if (leaves_area) throw_file_error("write", entry.path, EXDEV);
    }
    const Area* const first = area_for(entries.front());
    if (!first->is_file && std::ranges::all_of(entries, [&](const auto& entry) { return area_for(entry) == first; })) {
      return first->folder.write(entries);
    }
    for (const Area& area : *all) {
      std::vector<NewEntry> part;
      std::ranges::copy_if(entries, std::back_inserter(part),
                           [&](const auto& entry) { return area_for(entry) == &area; });
      if (area.is_file) {
        for (const auto& entry : part) rewrite_in_place(area, entry);
      } else {
        area.folder.write(part);
      }
    }
  }

  bool remove(const std::string& path, bool recursive) final {
    const auto all = areas();
    const Area& area = writable_area_of(*all, path);
    if (area.is_file) throw_file_error("remove", path, EBUSY);
    git_folders_.check_removable("remove", path);
    return area.folder.remove(path, recursive);
  }

  void rename(const std::string& from, const std::string& to) final {
    const auto all = areas();
    const Area& area = writable_area_of(*all, from);
    if (area.is_file || &area_of(*all, to) != &area) throw_file_error("move", from, EXDEV);
    git_folders_.check_removable("move", from);
    git_folders_.check_removable("move onto", to);
    area.folder.rename(from, to);
  }

  void stop() final {
    const std::lock_guard lock(mutex_);
    stop_locked();
  }

  void keep(bool kept) final {
    const auto hold = hold_commands();
    folder_->keep(kept);
  }

  void close() override {
    const std::lock_guard lock(mutex_);
    stop_locked();
    std::shared_ptr<overlays::BaseHold> base;  // it can be deleted only after the sandbox's folder
    {
      const std::lock_guard areas_lock(areas_mutex_);
      areas_.reset();
      if (overlay_) base = std::exchange(overlay_, {})->base();
    }
    folder_.reset();
  }

 protected:
  /// Outer ones first, so the root of the workspace is the first of all.
  using Areas = std::vector<Area>;

  /// `environment` is what every command gets. Commands run as `host_user`, if that is set. The
  /// destructor of a derived class must call `close`.
  LocalDriver(SandboxFolder folder, const ManifestSpec& manifest, std::string root,
              std::map<std::string, std::string> environment, Network network = {}, const ResourceLimits& enforced = {},
              HostPaths host_paths = HostPaths::hidden, std::optional<std::uint32_t> host_user = {})
      : identity_{.id = folder.id(),
                  .root = std::move(root),
                  .private_folder = folder.private_folder(),
                  .network = std::move(network),
                  .limits = enforced},
        git_folders_(manifest),
        environment_(std::move(environment)),
        owner_(host_user.value_or(os::user_id())),
        folder_(std::move(folder)) {
    Areas areas = open_host_areas(manifest);
    if (areas.empty() || areas.front().path != ".") areas.insert(areas.begin(), open_own_workspace(manifest.seed));
    for (const OwnGitFolder& git : git_folders_.all()) {
      const auto own = folder_->git_folders() / git.name;
      const NewEntry made{.path = join_path(folder_->git_folders().filename().native(), git.name),
                          .kind = NewEntry::Kind::directory};
      HostFolder(folder_->path()).write({&made, 1});
      const auto is_after = [&](const Area& area) {
        return area.path.starts_with('/') || is_within(area.path, git.path);
      };
      areas.insert(std::ranges::find_if(areas, is_after),
                   {git.path, own, git.writable, false, HostFolder(own, git.path), true});
    }
    reopen_workspace(areas.front());
    identity_.has_git_folders = !manifest.git_folders.empty();
    plan_host_paths(manifest, host_paths, MountNames::any, identity_);
    identity_.proxied = identity_.network.mode() == Network::Mode::allowlist;
    identity_.host_path = areas.front().host;
    areas_ = std::make_shared<const Areas>(std::move(areas));
  }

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
  bool rewrite(const NewEntry& entry) {
    if (entry.kind != NewEntry::Kind::file || entry.mtime_ns || entry.size > limits::file_read_bytes) return false;
    const auto there = LocalDriver::stat(entry.path);
    if (!there || there->kind != FileKind::file || there->links != 1 || (there->mode & perms::owner_write) == 0)
      return false;
    const auto all = areas();
    const Fd file = rewrite_in_place(writable_area_of(*all, entry.path), entry);
    if (entry.mode && !os::set_mode(file, *entry.mode & perms::access)) throw_file_error("write", entry.path, errno);
    return true;
  }

  /// Ends every process. The caller must hold the commands' lock, as `prepare` does.
  void stop_locked() {
    if (!folder_) return;
    for (const auto& process : processes_) process->shut_down();
    processes_.clear();
    end_processes();
  }

  /// Ends what is left once every command's first process has been reaped.
  virtual void end_processes() = 0;

  /// Lets a derived class's constructor complete the identity.
  [[nodiscard]] Identity& unfinished_identity() { return identity_; }
  /// Receives a /proc folder and a process's id in it.
  using ProcessVisitor = std::function<void(const Fd& proc, int pid)>;

  /// Visits the commands and all that they have started. It never overlaps `prepare`. By default it finds them by their
  /// marks.
  virtual void for_each_process(const ProcessVisitor& visit) {
    const Fd proc = open_proc();
    for_each_process_id(proc, [&](int pid) {
      if (folder_->has_marked(pid)) visit(proc, pid);
    });
  }

  [[nodiscard]] const SandboxFolder& folder() const { return *folder_; }
  [[nodiscard]] const OwnGitFolders& git_folders() const { return git_folders_; }

  [[nodiscard]] std::shared_ptr<const Areas> areas() const {
    const std::lock_guard lock(areas_mutex_);
    if (!areas_) throw SandboxUnavailableError("the sandbox is closed");
    return areas_;
  }

  [[nodiscard]] static const Area& area_of(std::span<const Area> areas, std::string_view path) {
    const auto found = std::find_if(areas.rbegin(), areas.rend(), [&](const Area& area) {
      if (area.is_git_folder && !path.starts_with(area.path)) return false;  // quicker, and there may be hundreds
      return path.starts_with('/') == area.path.starts_with('/') && is_within(path, area.path);
    });
    if (found == areas.rend()) refuse_path(path, "is outside the workspace");
    return *found;
  }

  [[nodiscard]] static const Area& writable_area_of(std::span<const Area> areas, const std::string& path) {
    const Area& area = area_of(areas, path);
    if (!area.writable && !area.is_git_folder) throw_file_error("change", path, EROFS);
    return area;
  }

 private:
  /// If the seed cannot be used, the workspace is empty and the seed is still where it was.
  Area open_own_workspace(const std::optional<WorkspaceSeed>& seed) {
    const std::filesystem::path place = folder_->workspace();
    const WorkspaceOverlay::Site site{folder_->path(), owner_, folder_->deletion() == SandboxDeletion::in_background};
    if (seed && seed->use == WorkspaceSeed::Use::move) os::rename(seed->folder, place);
    try {
      const bool is_new = seed && seed->use == WorkspaceSeed::Use::overlay;
      overlay_ = is_new ? WorkspaceOverlay::create(site, seed->folder) : WorkspaceOverlay::reopen(site);
    } catch (const SandboxGoneError&) {
      folder_->keep(false);  // nobody could open it again to delete it
      throw;
    }
    // Unconfined commands find the workspace by its path.
    if (overlay_ && identity_.root == place && !overlay_->show())
      throw SandboxUnavailableError("cannot mount the workspace at its path on this machine");
    Area area{".", place, true, false, HostFolder(overlay_ ? overlay_->path() : place.native())};
    area.is_own = true;
    area.is_overlay = overlay_ != nullptr;
    return area;
  }

  void walk_areas(const std::string& folder, const Visitor& visit) {
    const auto all = areas();
    const Area& area = area_of(*all, folder);
    if (area.is_file) throw_file_error("list", folder, ENOTDIR);
    if (all->size() == 1) return area.folder.walk(folder, visit);
    area.folder.walk(folder, [&](const FileInfo& info) {
      if (info.kind != FileKind::directory || &area_of(*all, info.path) == &area) return visit(info);
      if (const auto mounted = LocalDriver::stat(info.path); mounted && visit(*mounted)) walk_areas(info.path, visit);
      return false;
    });
  }

  Identity identity_;
  const OwnGitFolders git_folders_;
  const std::map<std::string, std::string> environment_;
  const std::uint32_t owner_;
  std::shared_ptr<WorkspaceOverlay> overlay_;  // it changes under both mutexes

  std::mutex mutex_;  // guards the next four members
  std::optional<SandboxFolder> folder_;
  std::vector<std::shared_ptr<LocalProcess>> processes_;
  std::uint64_t commands_ = 0;
  std::optional<bool> in_memory_;  // whether the workspace is on a file system such as tmpfs

  mutable std::mutex areas_mutex_;
  std::shared_ptr<const Areas> areas_;  // null once closed
};

}  // namespace paddock::detail
