#pragma once

#include <paddock/backends/isolated_options.hpp>
#include <paddock/detail/backends/local/sandbox_folder.hpp>

#include <algorithm>
#include <cstdint>
#include <map>

#include <paddock/backends/limits.hpp>
#include <paddock/detail/backends/host_paths.hpp>
#include <paddock/detail/backends/isolated/endpoint_mounts.hpp>
#include <paddock/detail/backends/isolated/git_mounts.hpp>
#include <paddock/detail/backends/isolated/host_path_mounts.hpp>
#include <paddock/detail/backends/isolated/isolated_bounds.hpp>
#include <paddock/detail/backends/isolated/isolated_network.hpp>
#include <paddock/detail/backends/isolated/isolated_view.hpp>
#include <paddock/detail/backends/isolated/policy_mounts.hpp>
#include <paddock/detail/backends/isolated/toolchain_mounts.hpp>
#include <paddock/detail/backends/placeholders.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/process_ids.hpp>
#include <paddock/detail/platform/syscall_filter.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/detail/sandbox/session_paths.hpp>
#include <paddock/detail/workspace/outside_files.hpp>

namespace paddock::detail {

/// Whether this process is the real root. The root of a user namespace that does not own /usr counts as an ordinary
/// user.
inline bool owns_the_system() { return os::user_id() == 0 && os::status("/usr").value_or(os::FileStatus()).user == 0; }

inline std::optional<std::uint32_t> host_user_for(const IsolatedOptions& options) {
  return owns_the_system() ? std::optional(options.unprivileged_user) : std::nullopt;
}

inline std::string required_syscall_filter(bool refuse_set_group_id) {
  if (auto filter = syscall_filter(refuse_set_group_id)) return *std::move(filter);
  throw SandboxUnavailableError("Isolated runs only on x86-64 and AArch64; choose another backend");
}

inline std::map<std::string, std::string> isolated_environment(const EgressPlan& egress, const ToolchainSpec& tools) {
  auto variables = egress.environment;
  variables.insert(tools.environment.begin(), tools.environment.end());
  if (egress.network == Network()) variables.insert(tools.offline_environment.begin(), tools.offline_environment.end());
  variables.emplace("PATH", "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin");
  return variables;
}

/// Each user has namespaces of their own, in which mounts enforce their rights. So users need no ids on the host, and
/// none can reach another's files through that user's processes.
class IsolatedDriver final : public LocalDriver, public OutsideFiles {
 public:
  IsolatedDriver(SandboxFolder sandbox_folder, const ManifestSpec& manifest, const IsolatedOptions& options,
                 const EgressPlan& egress)
      : LocalDriver(std::move(sandbox_folder), manifest, std::string(sandbox_workspace),
                    isolated_environment(egress, manifest.toolchains), egress.network, options.limits,
                    options.host_paths, host_user_for(options)),
        program_(options.bubblewrap),
        host_user_(host_user_for(options)),
        filter_(required_syscall_filter(host_user_.has_value())),
        rules_{.policy = manifest.policy, .groups = manifest.groups, .toolchains = manifest.toolchains},
        placeholders_(folder().path()),
        bounds_(std::in_place, options.limits, options.cgroup, manifest, folder(), areas()),
        endpoint_mounts_(*areas(), rules_.toolchains.paths, folder().path(), has_host_network()),
        trust_files_(egress.trust_files),
        network_(egress) {
    unfinished_identity().default_limits = bounds_->defaults();
    unfinished_identity().memory_is_watched = bounds_->is_memory_watched();
    for (auto& [user, rights] : rights_by_user(manifest)) users_.try_emplace(user, std::move(rights));
    start("");
  }

  ~IsolatedDriver() override {
    ignoring_errors([&] { close(); });
  }

  std::optional<FileInfo> stat(const std::string& path) override {
    auto info = LocalDriver::stat(path);
    return info && is_placeholder(*info) ? std::nullopt : info;
  }

  void walk(const std::string& path, const Visitor& visit) override {
    LocalDriver::walk(path, [&](const FileInfo& info) { return !is_placeholder(info) && visit(info); });
  }

  void write(std::span<const NewEntry> entries) override {
    placeholders_.release_protected([&](const std::string& placeholder) {
      return std::ranges::any_of(entries, [&](const NewEntry& entry) { return is_within(entry.path, placeholder); });
    });
    // A replaced file would lose the mounts that keep other users' running processes from it.
    if (entries.size() == 1 && has_own_rights(entries.front().path) && rewrite(entries.front())) return;
    LocalDriver::write(entries);
  }

  void close() override {
    std::call_once(closing_, [&] { bounds_->watch().close(); });
    LocalDriver::close();
    network_.close();
    std::call_once(closed_, [&] {
      bounds_.reset();
      endpoint_mounts_.close();
    });
  }

  /// A hard link cannot cross from one mount to another.
  [[nodiscard]] bool is_sealed() const override { return areas()->front().is_own; }

  std::vector<Overrun> take_overruns() override {
    const auto hold = hold_commands();
    return bounds_->watch().take_overruns();
  }

  void withhold(const std::vector<std::string>& paths) override {
    const std::lock_guard lock(withheld_mutex_);
    withheld_ = paths;
  }

  std::vector<Refusal> take_refusals() override { return network_.proxy().take_refusals(); }
  void allow_host(const HostPort& target) override { network_.proxy().allow(target); }
  PortAddress expose(std::uint16_t port) override { return network_.expose(port); }

  [[nodiscard]] bool reads_outside_quickly() const override { return true; }

  void read_outside(const Request& request, const FolderVisitor& read) override {
    for (const auto& state : users_) {
      for (const bool is_home : {true, false}) {
        if (is_home && !request.with_homes) continue;
        if (const auto opened = open_outside(state.first, is_home, false)) read(*opened);
      }
    }
  }

  void write_outside(const std::string& user, bool is_home, const FolderVisitor& write) override {
    if (!users_.contains(user)) return;
    if (const auto opened = open_outside(user, is_home, true)) write(*opened);
  }

  std::optional<std::vector<std::string>> running_commands(std::size_t most, bool /*may_be_slow*/) override {
    const auto hold = hold_commands();
    std::vector<std::string> lines;
    for (const auto& [user, state] : users_) {
      if (!state.namespaces) continue;
      const Fd proc = open_beneath(state.namespaces->root(), "proc", Open::directory);
      if (proc) add_command_lines(proc, [](int pid) { return pid != 1; }, most, lines);
    }
    return lines;
  }

 private:
  struct UserState {
    explicit UserState(Rights given) : rights(std::move(given)) {}

    const Rights rights;
    std::unique_ptr<Bubblewrap> namespaces;    // null until their first command
    std::optional<HostPathMounts> host_paths;  // in those namespaces
  };

  /// Returns nullopt if the user has no such folder and `starts` is not set. A home folder is opened on the host, where
  /// the mounts in it do not show.
  std::optional<OutsideFolder> open_outside(const std::string& user, bool is_home, bool starts) {
    const auto hold = hold_commands();
    const UserState& state = users_.at(user);
    if (starts && !state.namespaces) start(user);
    if (!is_home) {
      if (!state.namespaces) return std::nullopt;
      const Fd tmp = open_beneath(state.namespaces->root(), "tmp", Open::path | Open::directory);
      if (!tmp) throw_file_error("open", "/tmp", errno);
      return OutsideFolder{user, false, "/tmp", HostFolder(tmp.proc_path()), host_user_};
    }
    const std::string home = concat({folder().home().native(), user.empty() ? "" : "-", user});
    if (!user.empty() && !os::exists(home)) return std::nullopt;
    return OutsideFolder{user, true, sandbox_home(user.empty() ? default_user : user), HostFolder(home), host_user_};
  }

  /// Also recognises placeholders that another sandbox has made in the same mounted folder.
  [[nodiscard]] bool is_placeholder(const FileInfo& info) const {
    if (info.kind != FileKind::directory || info.mode != Placeholders::protected_mode) return false;
    if (placeholders_.protects(info.path)) return true;
    const auto all = areas();
    return !info.path.starts_with('/') && !rules_.policy.can_write(info.path) &&
           Placeholders::is_empty(area_of(*all, info.path).folder.open(info.path, Open::directory));
  }

  [[nodiscard]] bool has_own_rights(const std::string& path) const {
    const auto changes_there = [&](const auto& entry) { return entry.second.rights.changes().contains(path); };
    return users_.size() > 1 && std::ranges::any_of(users_, changes_there);
  }

  void make_mount_points(std::span<const Area> areas) {
    for (std::size_t index = 1; index < areas.size() && !areas[index].path.starts_with('/'); ++index) {
      if (areas[index].is_git_folder) continue;
      const Area& outer = area_of(areas.first(index), areas[index].path);
      const NewEntry point{.path = areas[index].path, .kind = NewEntry::Kind::directory};
      const auto found = outer.folder.stat(point.path);
      if (!found && (outer.writable || outer.is_git_folder)) {
        outer.folder.write({&point, 1});
      } else if (!found || found->kind != FileKind::directory) {
        throw SandboxUnavailableError(concat({"cannot mount at '", printable(point.path), "': it is not a folder"}));
      }
    }
  }

  [[nodiscard]] bool has_host_network() const { return identity().network.mode() == Network::Mode::full; }

  void start(const std::string& user) {
    const auto all = areas();
    make_mount_points(*all);
    auto sandbox = std::make_unique<Bubblewrap>(program_, host_user_, has_host_network());
    const std::string_view name = user.empty() ? default_user : user;
    ToolchainMounts toolchains(rules_.toolchains.paths, sandbox_home(name),
                               folder().path() / concat({"toolchains-", name}), identity().network != Network());
    // When every user's /tmp and /dev/shm are full, a command must still have the memory to empty them.
    const std::uint64_t memory_share = bounds_->memory_bytes().value_or(UINT64_MAX) / (4 * users_.size());
    const ViewOptions view{.host_user = host_user_,
                           .user = name,
                           .groups = rules_.groups,
                           .toolchains = toolchains,
                           .host_network = has_host_network(),
                           .tmp_bytes = std::min<std::uint64_t>(limits::isolated_tmp_bytes, memory_share),
                           .host_paths = identity().host_paths,
                           .git_folders = git_folders(),
                           .trust_files = trust_files_};
    try {
      MountBuilder(*sandbox, view).run(*all, folder());
      network_.connect(user, *sandbox);
    } catch (const std::system_error& error) {
      throw SandboxUnavailableError(concat({"cannot set up an isolated sandbox: ", error.what()}));
    }
    bounds_->probe().add_root(sandbox->root());
    users_.at(user).namespaces = std::move(sandbox);
    users_.at(user).host_paths.emplace(identity().host_paths);
  }

  /// Returns whether anything is at `path` now. `area` holds its parent.
  bool hold_placeholder(const Area& area, const std::string& path, std::uint32_t mode) {
    const Fd parent = area.folder.open(parent_path(path), Open::path | Open::directory);
    const std::string host = area.host / relative_path(path, area.path);
    return parent && placeholders_.hold(parent, path, host, mode);
  }

  bool make_missing(const std::string& path, bool is_protected) {
    const auto all = areas();
    const Area& area = area_of(*all, path);
    return area.writable &&
           hold_placeholder(area, path, is_protected ? Placeholders::protected_mode : Placeholders::parent_mode);
  }

  /// Like `stat`, but also takes a shared lock on a placeholder that another sandbox has made.
  std::optional<FileInfo> stat_for_guard(const std::string& path) {
    auto info = LocalDriver::stat(path);
    if (info && is_placeholder(*info)) make_missing(path, true);
    return info;
  }

  /// Gives each git folder a mount point in the host's folder, and pins the folders above it.
  void make_git_mount_points(std::vector<std::string>& pinned) {
    const auto all = areas();
    for (const OwnGitFolder& git : git_folders().all()) {
      const std::string parent(parent_path(git.path));
      const Area& area = area_of(*all, parent);
      const auto reserve = [&](const std::string& step) {
        if (is_within(area.path, step)) return true;
        return hold_placeholder(area, step, step == git.path ? Placeholders::git_mode : Placeholders::parent_mode);
      };
      if (std::ranges::all_of(path_prefixes(git.path), reserve) && parent != ".") pinned.push_back(parent);
    }
  }

  /// A path that cannot be examined counts as missing.
  bool exists(const std::string& path) {
    bool found = false;
    ignoring_errors([&] { found = LocalDriver::stat(path).has_value(); });
    return found;
  }

  /// Adds what a user may not change or open to `targets`. Returns what they may change in spite of that.
  std::vector<std::string> add_rights(const Rights& rights, PathPolicy& targets) {
    const PathPolicy policy = targets;
    const auto all = areas();
    std::vector<std::string> writable;
    const auto add = [&](const std::string& path, Right right) {
      const bool found = exists(path);
      if (right == Right::write) {
        if (found && policy.can_write(path) && area_of(*all, path).writable) writable.push_back(path);
      } else if (found || rights.at(parent_path(path)) == Right::write) {
        (right == Right::read ? targets.read_only : targets.denied).push_back(path);
      }
    };
    for (const auto& [path, right] : rights.changes()) add(path, right);
    for (const Area& area : *all) {
      if (!rights.changes().empty() && !area.path.starts_with('/')) add(area.path, rights.at(area.path));
    }
    return writable;
  }

  /// Moving or removing a path would move or drop the mounts that other users have on it.
  void pin_rights(std::vector<std::string>& pinned) {
    for (const auto& state : users_) {
      for (const auto& change : state.second.rights.changes()) {
        if (exists(change.first)) pinned.push_back(change.first);
      }
    }
  }

  /// Runs before each command, since a file that is replaced from outside loses its mount.
  void apply_policy(UserState& state, const std::vector<std::string>& withheld) {
    run_in_child([&] {
      // An ordinary user needs the namespace's capabilities to look into a folder that a command has made unreadable.
      if (!host_user_) state.namespaces->enter(Namespaces::user);
      os::set_umask(022);
      Protection protection = SessionPaths(*this, rules_).protection();
      // A writable mount stays writable beneath a read-only one, unless it is guarded itself.
      const PathPolicy targets = protection.targets;
      for (const auto all = areas(); const Area& area : *all) {
        if (!area.path.starts_with('/') && !targets.can_write(area.path))
          protection.targets.read_only.push_back(area.path);
      }
      pin_rights(protection.links);
      make_git_mount_points(protection.links);
      const auto covered =
          pin_withheld(withheld, protection, [&](const auto& path) { return LocalDriver::stat(path); });
      const auto writable = add_rights(state.rights, protection.targets);
      Guards guards = plan_guards(
          protection, [&](const std::string& path) { return stat_for_guard(path); },
          [&](const std::string& path, bool is_protected) { return make_missing(path, is_protected); }, writable);
      state.namespaces->enter(host_user_ ? Namespaces::user | Namespaces::mount : Namespaces::mount);
      cover_withheld(covered);
      mount_git_folders(git_folders(), protection.targets, guards);
      mount_guards(guards, sandbox_workspace);
      state.host_paths->refresh();
    });
  }

  void update_mounts(UserState& state) {
    std::unique_lock lock(withheld_mutex_);
    const std::vector<std::string> withheld = withheld_;
    lock.unlock();
    if (!rules_.policy.empty() || users_.size() > 1 || !git_folders().all().empty() || !withheld.empty()) {
      return apply_policy(state, withheld);
    }
    if (state.host_paths->is_current(state.namespaces->root())) return;
    run_in_child([&] {
      state.namespaces->enter(Namespaces::user | Namespaces::mount);
      state.host_paths->refresh();
    });
  }

  void cover_endpoints(const UserState& state, std::string_view user) {
    std::vector<const Bubblewrap*> all;
    for (const auto& other : users_) {
      if (other.second.namespaces) all.push_back(other.second.namespaces.get());
    }
    endpoint_mounts_.cover(*state.namespaces, user, all);
  }

  void prefer_host_path(const UserState& state, std::string& cwd) const {
    if (!identity().starts_at_host_paths || !is_within(cwd, sandbox_workspace)) return;
    const std::string_view path = relative_path(cwd, sandbox_workspace);
    const HostPath* folder = host_path_holding(identity().host_paths, path);
    if (folder != nullptr && state.host_paths->shows(*folder)) {
      cwd = join_path(folder->host, relative_path(path, folder->path));
    }
  }

  LaunchSite prepare(Command& command) override {
    const auto found = users_.find(command.user);
    if (found == users_.end()) throw SandboxError("the sandbox has no user '" + printable(command.user) + "'");
    UserState& state = found->second;
    if (state.namespaces && !state.namespaces->alive()) stop_locked();
    if (!state.namespaces) start(command.user);
    update_mounts(state);
    prefer_host_path(state, command.cwd);
    const std::string_view name = command.user.empty() ? default_user : command.user;
    if (endpoint_mounts_.is_needed()) cover_endpoints(state, name);
    command.env.emplace("HOME", sandbox_home(name));
    command.env.emplace("USER", name);

    const ResourceLimits& wanted = identity().limits;
    Confinement confinement{.namespaces = state.namespaces->init().get(),
                            .user = host_user_ ? std::optional(sandbox_user) : std::nullopt,
                            .filter = filter_,
                            .processes = wanted.processes.value_or(*bounds_->defaults().processes),
                            .file_bytes = wanted.file_bytes.value_or(UINT64_MAX),
                            .cgroups = bounds_->cgroups().entrances(),
                            .host_network = has_host_network()};
    if (users_.size() == 1) endpoint_mounts_.add_fence(*state.namespaces, confinement);
    if (wanted.cpu_time) confinement.cpu_time = std::chrono::ceil<std::chrono::seconds>(*wanted.cpu_time);
    // With a cgroup, raise the rlimit, which would otherwise be reached first and go unreported. Without one, allow for
    // pid 1, which counts against an ordinary user's rlimit.
    if (wanted.processes)
      confinement.processes += bounds_->cgroups().enforces(Limit::processes) ? limits::isolated_processes
                               : host_user_                                  ? 0
                                                                             : 1;
    return {.confinement = std::move(confinement),
            .root = &state.namespaces->root(),
            .host_user = host_user_,
            .watch = [this](std::uint64_t mark) { return bounds_->begin(mark); },
            .wrap_listener = [this](auto listener) { return endpoint_mounts_.track(std::move(listener)); }};
  }

  void for_each_process(const ProcessVisitor& visit) override {
    for (const auto& [user, state] : users_) {
      if (!state.namespaces) continue;
      const Fd proc = open_beneath(state.namespaces->root(), "proc", Open::directory);
      if (!proc) return LocalDriver::for_each_process(visit);
      for_each_process_id(proc, [&](int pid) {
        if (pid != 1) visit(proc, pid);
      });
    }
  }

  void end_processes() override {
    network_.disconnect();
    endpoint_mounts_.remove_fence();
    bounds_->probe().forget_roots();
    for (auto& state : users_) state.second.namespaces.reset();
    placeholders_.release_all();
  }

  const std::filesystem::path program_;
  const std::optional<std::uint32_t> host_user_;
  const std::string filter_;
  const ManifestSpec rules_;
  Placeholders placeholders_;
  std::optional<IsolatedBounds> bounds_;  // empty once closed
  std::once_flag closing_;
  std::once_flag closed_;
  std::mutex withheld_mutex_;
  std::vector<std::string> withheld_;
  std::map<std::string, UserState> users_;  // by `Command::user`
  EndpointMounts endpoint_mounts_;
  const std::map<std::string, std::string> trust_files_;
  IsolatedNetwork network_;
};

}  // namespace paddock::detail
