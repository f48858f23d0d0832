#pragma once

#include <paddock/detail/backends/local/local_driver.hpp>

#include <algorithm>
#include <cerrno>

#include <paddock/detail/backends/host_paths.hpp>
#include <paddock/detail/backends/remote/mapping_report.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/memory_maps.hpp>
#include <paddock/detail/platform/process_ids.hpp>
#include <paddock/detail/platform/this_process.hpp>

namespace paddock::detail {

struct AreaRequest {
  std::string path;
  std::filesystem::path host;
  bool writable;
};

inline std::vector<AreaRequest> requested_areas(const ManifestSpec& manifest) {
  std::vector<AreaRequest> requests;
  for (const auto& entry : manifest.entries) {
    const auto* mount = std::get_if<source::Mount>(&entry.source);
    if (mount != nullptr) requests.push_back({entry.path, mount->host, mount->writable});
  }
  const auto mounts = static_cast<std::ptrdiff_t>(requests.size());
  for (const auto& grant : manifest.grants) requests.push_back({grant.path, grant.path, grant.writable});
  std::ranges::sort(requests.begin() + mounts, requests.end(), {}, &AreaRequest::path);
  return requests;
}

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
    throw refuse(granted ? "it is not a folder, a regular file, a socket or a FIFO" : "it is no folder");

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

PADDOCK_INLINE std::vector<Area> open_host_areas(const ManifestSpec& manifest) {
  const auto requests = requested_areas(manifest);
  std::vector<Area> areas;
  areas.reserve(requests.size());
  for (const auto& request : requests) areas.push_back(open_area(request, requests));
  return areas;
}

/// The name by which an area's folder knows `path`.
inline std::string name_in_area(const Area& area, const std::string& path) {
  return area.is_file ? area.host.filename().native() + path.substr(area.path.size()) : path;
}

inline const Area& writable_area(const Area* area, const std::string& path) {
  if (!area->writable && !area->is_git_folder) throw_file_error("change", path, EROFS);
  return *area;
}

/// For a file that is mounted. Commands would never see a replacement of a granted one.
inline Fd rewrite_in_place(const Area& area, const NewEntry& entry) {
  if (entry.kind != NewEntry::Kind::file) throw_file_error("replace", entry.path, EBUSY);
  const auto there = area.folder.stat(name_in_area(area, entry.path));
  if (there && there->kind != FileKind::file) throw_file_error("replace", entry.path, EBUSY);
  Fd file = area.folder.open(name_in_area(area, entry.path), Open::write | Open::no_block);
  if (!file) throw_file_error("write", entry.path, errno);

  // The old content is touched only once the new is whole and has its room.
  std::string bytes;
  if (entry.content) entry.content([&](std::string_view piece) { bytes += piece; });
  const bool has_room = bytes.empty() || os::reserve(file, bytes.size()) || errno == EOPNOTSUPP;
  if (!has_room || !write_all(file, bytes) || !os::resize(file, bytes.size())) {
    throw_file_error("write", entry.path, errno);
  }
  return file;
}

/// After `chmod 000 .`, no command could start and mend that. Returns whether it had to.
inline bool reopen_workspace(const Area& root) {
  constexpr std::uint32_t needed = perms::owner_read | perms::owner_search;
  const auto status = root.writable ? os::status(root.folder.handle()) : std::nullopt;
  if (!status || (status->mode & needed) == needed) return false;
  return os::set_mode(root.folder.handle().proc_path(), status->mode | perms::owner_all);
}

PADDOCK_INLINE LocalDriver::LocalDriver(SandboxFolder folder, const ManifestSpec& manifest, std::string root,
                                        std::map<std::string, std::string> environment, Network network,
                                        const ResourceLimits& enforced, HostPaths host_paths)
    : identity_{.id = folder.id(),
                .root = std::move(root),
                .private_folder = folder.private_folder(),
                .network = std::move(network),
                .limits = enforced},
      git_folders_(manifest),
      environment_(std::move(environment)),
      folder_(std::move(folder)) {
  Areas areas = open_host_areas(manifest);
  if (areas.empty() || areas.front().path != ".") {
    areas.insert(areas.begin(), {".", folder_->workspace(), true, false, HostFolder(folder_->workspace())});
    areas.front().is_own = true;
  }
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

PADDOCK_INLINE std::shared_ptr<const LocalDriver::Areas> LocalDriver::areas() const {
  const std::lock_guard lock(areas_mutex_);
  if (!areas_) throw SandboxUnavailableError("the sandbox is closed");
  return areas_;
}

PADDOCK_INLINE const Area& LocalDriver::area_of(std::span<const Area> areas, std::string_view path) {
  const auto found = std::find_if(areas.rbegin(), areas.rend(), [&](const Area& area) {
    if (area.is_git_folder && !path.starts_with(area.path)) return false;  // quicker, and there may be hundreds
    return path.starts_with('/') == area.path.starts_with('/') && is_within(path, area.path);
  });
  if (found == areas.rend()) refuse_path(path, "is outside the workspace");
  return *found;
}

PADDOCK_INLINE std::optional<FileInfo> LocalDriver::stat(const std::string& path) {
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

PADDOCK_INLINE void LocalDriver::walk(const std::string& folder, const Visitor& visit) {
  if (folder.starts_with('/')) {
    return walk_areas(
        folder, [&](const FileInfo& info) { return visit(info) && !is_host_path(identity_.host_paths, info.path); });
  }
  git_folders_.walk(
      folder, visit, [&](const std::string& path) { return LocalDriver::stat(path); },
      [&](const std::string& top, const Visitor& inner) { walk_areas(top, inner); });
}

PADDOCK_INLINE void LocalDriver::walk_areas(const std::string& folder, const Visitor& visit) {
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

PADDOCK_INLINE void LocalDriver::for_each_process(const ProcessVisitor& visit) {
  const Fd proc = open_proc();
  const std::uint64_t first = folder_->mark(0);
  const std::uint64_t last = folder_->mark(UINT64_MAX);
  for_each_process_id(proc, [&](int pid) {
    if (has_mark(pid, first, last)) visit(proc, pid);
  });
}

// The maps are read after the walk. A mapping that is made later than that moves the times with its first write.
PADDOCK_INLINE UntimedWrites LocalDriver::scan(const std::string& folder, const Visitor& visit) {
  const auto all = areas();
  reopen_workspace(all->front());
  walk(folder, visit);
  const std::lock_guard lock(mutex_);
  if (!folder_ || commands_ == 0) return {};
  if (!in_memory_) in_memory_ = is_on_memory_file_system(all->front().folder.handle());
  MappingReport report;
  for_each_process([&](const Fd& proc, int pid) {
    const auto maps = read_memory_map(proc, pid);
    if (maps != "") report.add_line("process");
    report.feed(maps.value_or("refused\n"));
  });
  report.add_line("end");
  return report.untimed_writes(*in_memory_, commands_);
}

PADDOCK_INLINE bool LocalDriver::change_modes(std::span<const ModeChange> changes) {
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

PADDOCK_INLINE void LocalDriver::read(std::span<const std::string> paths, const Reader& reader) {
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

PADDOCK_INLINE void LocalDriver::write(std::span<const NewEntry> entries) {
  const auto all = areas();
  const auto area_for = [&](const NewEntry& entry) { return &writable_area(&area_of(*all, entry.path), entry.path); };
  if (entries.empty()) return;
  for (const NewEntry& entry : entries) {
    const bool leaves_area = entry.kind == NewEntry::Kind::hard_link && &area_of(*all, entry.target) != area_for(entry);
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

PADDOCK_INLINE bool LocalDriver::rewrite(const NewEntry& entry) {
  if (entry.kind != NewEntry::Kind::file || entry.mtime_ns || entry.size > limits::file_read_bytes) return false;
  const auto there = LocalDriver::stat(entry.path);
  if (!there || there->kind != FileKind::file || there->links != 1 || (there->mode & perms::owner_write) == 0)
    return false;
  const auto all = areas();
  const Fd file = rewrite_in_place(writable_area(&area_of(*all, entry.path), entry.path), entry);
  if (entry.mode && !os::set_mode(file, *entry.mode & perms::access)) throw_file_error("write", entry.path, errno);
  return true;
}

PADDOCK_INLINE bool LocalDriver::remove(const std::string& path, bool recursive) {
  const auto all = areas();
  const Area& area = writable_area(&area_of(*all, path), path);
  if (area.is_file) throw_file_error("remove", path, EBUSY);
  git_folders_.check_removable("remove", path);
  return area.folder.remove(path, recursive);
}

PADDOCK_INLINE void LocalDriver::rename(const std::string& from, const std::string& to) {
  const auto all = areas();
  const Area& area = writable_area(&area_of(*all, from), from);
  if (area.is_file || &area_of(*all, to) != &area) throw_file_error("move", from, EXDEV);
  git_folders_.check_removable("move", from);
  git_folders_.check_removable("move onto", to);
  area.folder.rename(from, to);
}

PADDOCK_INLINE std::shared_ptr<ProcessDriver> LocalDriver::spawn(const Command& command,
                                                                 std::shared_ptr<ProcessListener> listener) {
  Command whole = command;
  if (!whole.cwd.starts_with('/')) whole.cwd = join_path(identity_.root, whole.cwd.empty() ? "." : whole.cwd);
  whole.env.insert(environment_.begin(), environment_.end());
  whole.env.emplace("LANG", "C.UTF-8");
  whole.env.emplace("TERM", command.terminal ? "xterm" : "dumb");

  const std::lock_guard lock(mutex_);
  if (!folder_) throw SandboxUnavailableError("the sandbox is closed");
  std::erase_if(processes_, [](const auto& process) { return process->done(); });
  try {
    reopen_workspace(areas()->front());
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

PADDOCK_INLINE void LocalDriver::stop_locked() {
  if (!folder_) return;
  for (const auto& process : processes_) process->shut_down();
  processes_.clear();
  end_processes();
}

PADDOCK_INLINE void LocalDriver::stop() {
  const std::lock_guard lock(mutex_);
  stop_locked();
}

PADDOCK_INLINE void LocalDriver::keep(bool kept) {
  const std::lock_guard lock(mutex_);
  if (!folder_) throw SandboxUnavailableError("the sandbox is closed");
  folder_->keep(kept);
}

PADDOCK_INLINE void LocalDriver::close() {
  const std::lock_guard lock(mutex_);
  stop_locked();
  {
    const std::lock_guard areas_lock(areas_mutex_);
    areas_.reset();
  }
  folder_.reset();
}

}  // namespace paddock::detail
