#pragma once

#include <algorithm>
#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <paddock/detail/backends/docker/endpoint_covers.hpp>
#include <paddock/detail/backends/docker/guards.hpp>
#include <paddock/detail/backends/docker/image.hpp>
#include <paddock/detail/backends/docker/outside.hpp>
#include <paddock/detail/backends/docker/probe.hpp>
#include <paddock/detail/backends/docker/process.hpp>
#include <paddock/detail/backends/docker/relay.hpp>
#include <paddock/detail/backends/docker/workspace.hpp>
#include <paddock/detail/backends/host_paths.hpp>
#include <paddock/detail/backends/local/sandbox_folder.hpp>
#include <paddock/detail/backends/remote/sparse_upload.hpp>
#include <paddock/detail/platform/docker_seccomp.hpp>
#include <paddock/detail/platform/small_files.hpp>
#include <paddock/detail/platform/this_process.hpp>

namespace paddock::detail::docker {

/// One open sandbox. It owns the files container, the relay, and a container for each user. That container runs from
/// the user's first command until `stop`.
class Driver final : public SessionDriver, public OutsideFiles {
 public:
  Driver(SandboxPlan plan, Areas areas, SandboxFolder folder, bool kept, const std::stop_token& stop)
      : plan_(std::move(plan)),
        identity_(identity_of(plan_, folder)),
        folder_(std::move(folder)),
        volumes_(std::in_place, plan_.engine, plan_.sandbox, kept),
        workspace_(plan_, std::move(areas)),
        guards_(workspace_, plan_.manifest, identity_.host_paths, folder_->path()),
        covers_(workspace_.areas()) {
    if (kept) {
      for (const auto& left : list_parts(*plan_.engine, true)) {
        if (left.part.sandbox == plan_.sandbox && left.part.role != files_role)
          remove_container(*plan_.engine, left.id);
      }
    }
    guards_.clear();
    if (plan_.needs_relay()) relay_.emplace(plan_.engine, relay_spec(stop), plan_.egress);
  }

  ~Driver() override {
    ignoring_errors([&] { close(); });
  }

  [[nodiscard]] const Identity& identity() const override { return identity_; }

  std::shared_ptr<ProcessDriver> spawn(const Command& command, std::shared_ptr<ProcessListener> listener) override {
    Command resolved = command;
    if (!resolved.cwd.starts_with('/'))
      resolved.cwd = join_path(workspace_root, resolved.cwd.empty() ? "." : resolved.cwd);
    const std::string user = command.user.empty() ? std::string(default_user) : command.user;
    resolved.env.insert(plan_.egress.environment.begin(), plan_.egress.environment.end());
    resolved.env.insert({{"HOME", home_of(user)},
                         {"USER", user},
                         {"LOGNAME", user},
                         {"LANG", "C.UTF-8"},
                         {"TERM", command.terminal ? "xterm" : "dumb"}});
    const std::uint64_t mark = next_mark_++;
    const auto limit_reached = [bounds = bounds_, check = bounds_->watch.begin(mark)](std::optional<int> exit_code) {
      return check(exit_code);
    };
    const auto hold = freezer_->thawed();
    const auto start = [&](const std::shared_ptr<Container>& container) {
      const auto start_in = [&](std::string cwd) {
        Command placed = resolved;
        placed.cwd = std::move(cwd);
        return std::make_shared<ContainerProcess>(container, freezer_, placed, workspace_.owner().text(), mark,
                                                  listener, limit_reached);
      };
      const auto preferred = preferred_cwd(command.cwd.empty() ? "." : command.cwd);
      try {
        return start_in(preferred.value_or(resolved.cwd));
      } catch (const SandboxUnavailableError&) {
        throw;
      } catch (const SandboxError&) {
        // An earlier command may have taken away the permissions of a folder on the way to the host path.
        if (!preferred) throw;
        return start_in(resolved.cwd);
      }
    };
    std::shared_ptr<ContainerProcess> process;
    auto container = commands(user);
    listener = track(std::move(listener));
    try {
      process = start(container);
    } catch (const ContainerGoneError&) {
      container->remove();
      process = start(container = commands(user));
    }
    mappings_.watch(container, process->left_nothing());
    if (!process->started() && plan_.resources.is_near_process_limit(*container)) throw_process_limit(*container);
    decltype(processes_) finished;  // It outlives the lock, because a destructor waits for threads.
    const std::lock_guard lock(mutex_);
    finished = remote::take_finished(processes_);
    return processes_.emplace_back(std::move(process));
  }

  std::optional<FileInfo> stat(const std::string& path) override {
    check_open();
    auto status = workspace_.stat(path);
    return status && !guards_.is_placeholder(*status) ? std::optional<FileInfo>(std::move(*status)) : std::nullopt;
  }

  std::optional<FileInfo> first_symlink(const std::string& path, std::size_t /*known_bytes*/) override {
    check_open();
    return workspace_.first_symlink(path);
  }

  void walk(const std::string& folder, const Visitor& visit) override {
    check_open();
    workspace_.walk(folder, [&](const FileInfo& info) {
      return !guards_.is_placeholder(info) && visit(info) && !is_host_path(identity_.host_paths, info.path);
    });
  }

  UntimedWrites scan(const std::string& folder, const Visitor& visit) override {
    walk(folder, visit);
    return mappings_.untimed_writes(*freezer_, workspace_.owner().text(), workspace_.files().is_in_memory());
  }

  void read(std::span<const std::string> paths, const Reader& reader) override {
    const auto hold = freeze();
    workspace_.read(paths, reader);
  }

  void write(std::span<const NewEntry> entries) override {
    const auto hold = freeze();
    if (std::ranges::any_of(entries, remote::SparseUpload::is_sparse)) {
      const auto run = [&](const auto& script, const auto& path) { workspace_.files().run(script, "write", path); };
      const auto quote = [](std::string_view path) { return word(container_path(path)); };
      return remote::SparseUpload{*this, quote, run}.write(entries);
    }
    for (const NewEntry& entry : entries) before_changing(entry.path, entry.kind != NewEntry::Kind::directory);
    workspace_.write(entries);
  }

  bool remove(const std::string& path, bool recursive) override {
    const auto hold = freeze();
    before_changing(path, true);
    return workspace_.remove(path, recursive);
  }

  void rename(const std::string& from, const std::string& to) override {
    const auto hold = freeze();
    for (const auto* path : {&from, &to}) before_changing(*path, true);
    workspace_.rename(from, to);
  }

  void stop() override {
    const std::lock_guard lock(mutex_);
    if (!closed_) stop_locked();
  }

  void keep(bool kept) override {
    const std::lock_guard lock(mutex_);
    check_open();
    volumes_->keep(kept);
    if (folder_->id() == plan_.sandbox) folder_->keep(kept);
  }

  std::vector<Overrun> take_overruns() override { return bounds_->watch.take_overruns(); }

  void withhold(const std::vector<std::string>& paths) override {
    check_open();
    const auto hold = freezer_->thawed();
    const std::lock_guard lock(mutex_);
    // The mounts of a running container cannot be changed.
    if (guards_.withhold(paths)) stop_locked();
  }

  std::vector<Refusal> take_refusals() override {
    return relay_ ? relay_->proxy().take_refusals() : std::vector<Refusal>();
  }
  void allow_host(const HostPort& target) override { relay().proxy().allow(target); }
  PortAddress expose(std::uint16_t port) override { return relay().forwarder().expose(port); }

  [[nodiscard]] bool reads_outside_quickly() const override { return false; }

  void read_outside(const Request& request, const FolderVisitor& read) override {
    read_outside_of(*this, "", request, read);
    for (const std::string& user : plan_.manifest.users) {
      if (user != default_user) read_outside_of(*this, user, request, read);
    }
  }

  void write_outside(const std::string& user, bool is_home, const FolderVisitor& write) override {
    if (user.empty() || std::ranges::count(plan_.manifest.users, user) != 0)
      write_outside_of(*this, user, is_home, write);
  }

  /// It is not an error if the engine has gone. The containers stop with it, and a later sweep removes the rest.
  void close() override {
    bounds_->watch.close();
    const std::lock_guard lock(mutex_);
    if (closed_) return;
    ignoring_errors([&] { stop_locked(); });
    closed_ = true;
    if (relay_) relay_->close();
    ignoring_errors([&] { workspace_.close(); });
    covers_.close();
    volumes_.reset();
    folder_.reset();
  }

 private:
  void check_open() const {
    if (closed_) throw SandboxUnavailableError("the sandbox is closed");
  }

  static Identity identity_of(const SandboxPlan& plan, const SandboxFolder& folder) {
    Identity identity{.id = plan.sandbox,
                      .root = std::string(workspace_root),
                      .private_folder = folder.private_folder(),
                      .network = plan.egress.network,
                      .proxied = plan.egress.network.mode() == Network::Mode::allowlist,
                      .limits = plan.options.limits,
                      .has_git_folders = !plan.manifest.git_folders.empty()};
    identity.default_limits = plan.resources.defaults;
    identity.memory_is_watched = plan.resources.watched_memory_bytes.has_value();
    plan_host_paths(plan.manifest, plan.options.host_paths, MountNames::utf8, identity);
    return identity;
  }

  /// The host path of a driver's path, if commands are to start there.
  std::optional<std::string> preferred_cwd(const std::string& path) {
    const HostPath* folder = host_path_holding(identity_.host_paths, path);
    const std::lock_guard lock(mutex_);
    if (!identity_.starts_at_host_paths || folder == nullptr || !guards_.shows(*folder)) return std::nullopt;
    return join_path(folder->host, relative_path(path, folder->path));
  }

  Freezer::Hold freeze() {
    check_open();
    return freezer_->frozen();
  }

  void before_changing(const std::string& path, bool replaces) {
    const std::lock_guard lock(mutex_);
    if (guards_.needs_restart_for(path, replaces)) stop_locked();
  }

  void stop_locked() {
    for (const auto& [user, container] : commands_) container->remove();
    for (const auto& process : processes_) process->shut_down();
    commands_.clear();
    guards_.clear();
  }

  /// Removes the container if no command runs in it. Leftover processes could otherwise never be ended, since ending
  /// them takes a command too.
  [[noreturn]] void throw_process_limit(Container& container) {
    const std::lock_guard lock(mutex_);
    const bool in_use = std::ranges::any_of(processes_, [&](const auto& other) { return other->runs_in(container); });
    if (!in_use) container.remove();
    throw SandboxError(
        concat({"cannot start the command: the sandbox has reached its limit of ",
                std::to_string(plan_.resources.processes), " processes and threads. ",
                in_use ? "End a command first" : "Those that were left running have been ended; try again"}));
  }

  [[nodiscard]] std::string shared_network() { return "container:" + workspace_.files().container().id(); }

  ContainerSpec relay_spec(const std::stop_token& stop) {
    const bool image_has_tools = workspace_.files().shells().run(relay_probe).ok;
    return {
        .part = {plan_.sandbox, "relay"},
        .image =
            image_has_tools ? plan_.image : obtain_image(*plan_.engine, plan_.options.relay_image, plan_.options, stop),
        .user = "65534:65534",
        .host = {{"NetworkMode", shared_network()}, {"ReadonlyRootfs", true}, {"PidsLimit", limits::docker_processes}}};
  }

  Relay& relay() {
    check_open();
    if (!relay_) throw SandboxError("the sandbox has no allowlist and no exposed port");
    return *relay_;
  }

  std::shared_ptr<ProcessListener> track(std::shared_ptr<ProcessListener> listener) {
    const std::lock_guard lock(mutex_);
    return covers_.track(std::move(listener));
  }

  /// A set-user-id or set-group-id file in a host's folder would give its owner's rights to whoever runs it.
  void forbid_set_id_files(ContainerSpec& spec) const {
    const auto writes_to_host = [](const Areas::Area& area) { return area.writable && !area.is_volume; };
    if (std::ranges::none_of(workspace_.areas().all(), writes_to_host)) return;
    const Owner owner = workspace_.owner();
    spec.seccomp = seccomp_profile(owner.user == 0 || owner.group == 0);
    if (!plan_.engine->is_podman()) return;
    // Podman takes a file's path instead. With mounts, the engine is on this machine.
    const std::filesystem::path file = folder_->path() / "seccomp.json";
    write_small_file(file, spec.seccomp);
    spec.seccomp = file;
  }

  /// The caller holds the freezer thawed.
  std::shared_ptr<Container> commands(const std::string& user) {
    const std::lock_guard lock(mutex_);
    check_open();
    if (const auto found = commands_.find(user); found != commands_.end() && found->second->removed()) {
      found->second->remove();  // This waits for a removal in progress.
      commands_.erase(found);
    }
    // The mounts of a running container cannot be changed.
    if (covers_.update(commands_) || guards_.is_stale()) stop_locked();
    if (const auto found = commands_.find(user); found != commands_.end()) return found->second;
    workspace_.areas().check_sources();
    // The first process is another user's, so that no command can end it or read its input.
    ContainerSpec spec{.part = {plan_.sandbox, "commands-" + random_hex(6)},
                       .image = plan_.image,
                       .user = workspace_.owner().user == 65534 ? "65533:65533" : "65534:65534",
                       .host = plan_.resources.host};
    spec.host["Mounts"] = guards_.mounts_for(user);
    forbid_set_id_files(spec);
    spec.host["GroupAdd"] = group_ids_of(plan_.manifest, user);
    spec.host["NetworkMode"] = plan_.shares_network() ? shared_network() : plan_.network_mode();
    spec.host["Runtime"] = plan_.options.runtime;
    auto container = covers_.start(plan_.engine, spec);
    freezer_->watch(container);
    return commands_[user] = std::move(container);
  }

  const SandboxPlan plan_;
  const Identity identity_;
  const std::shared_ptr<Freezer> freezer_ = std::make_shared<Freezer>();
  std::atomic<std::uint64_t> next_mark_ = 1'000'000'000;
  std::atomic<bool> closed_ = false;
  MappingProbe mappings_;

  std::mutex mutex_;  // Guards the members below, except the workspace, the bounds and the relay.
  std::optional<SandboxFolder> folder_;
  std::optional<Volumes> volumes_;
  Workspace workspace_;
  GuardPlan guards_;
  EndpointCovers covers_;
  const std::shared_ptr<Bounds> bounds_ = std::make_shared<Bounds>(workspace_, plan_, freezer_, folder_->path());
  std::optional<Relay> relay_;
  std::map<std::string, std::shared_ptr<Container>> commands_;  // The key is the user.
  std::vector<std::shared_ptr<ContainerProcess>> processes_;
};

}  // namespace paddock::detail::docker
