#pragma once

#include <paddock/sandbox/session.hpp>

#include <algorithm>
#include <cerrno>
#include <exception>
#include <iterator>
#include <mutex>
#include <utility>

#include <paddock/detail/session/copy_out.hpp>
#include <paddock/detail/session/open_sessions.hpp>
#include <paddock/detail/session/session_core.hpp>
#include <paddock/detail/workspace/baseline.hpp>
#include <paddock/detail/workspace/cache/kept_tree.hpp>
#include <paddock/detail/workspace/credentials/mounted_credentials.hpp>
#include <paddock/detail/workspace/git/mounted_git.hpp>
#include <paddock/detail/workspace/overlay/workspace_overlay.hpp>

namespace paddock {
namespace detail {

inline ManifestSpec checked_for_backend(const ManifestSpec& manifest, const AnySandboxClient& client) {
  ManifestSpec checked = manifest.checked();
  if (const auto [lacking, name] = first_lacking(client.features(), checked.needs()); lacking != Feature::none) {
    throw UserError(concat({"the manifest needs ", name, ", which the backend ", client.name(), " lacks"}));
  }
  // Paths in the sandbox are compared by name.
  for (auto& grant : checked.grants) {
    if (std::ranges::find(grant.path, "..") != grant.path.end()) {
      grant.path = std::filesystem::weakly_canonical(grant.path);
    }
  }
  return checked;
}

inline void check_command(const Command& command) {
  const auto check = [](std::string_view text, std::size_t more_bytes, std::string_view what) {
    if (text.find('\0') != std::string_view::npos) throw SandboxError(concat({what, " holds a NUL byte"}));
    if (text.size() + more_bytes > limits::command_argument_bytes) {
      throw SandboxError(concat({what, " is longer than ", std::to_string(limits::command_argument_bytes),
                                 " bytes; put the text in a file"}));
    }
  };
  if (command.argv.empty() || command.argv.front().empty()) throw SandboxError("the command names no program");
  for (const auto& argument : command.argv) check(argument, 0, "an argument of the command");
  for (const auto& [name, value] : command.env) {
    if (name.empty() || name.find_first_of(std::string_view("=\0", 2)) != std::string::npos) {
      throw SandboxError("the name of a variable is empty, or holds '=' or a NUL byte");
    }
    check(value, name.size() + 1, "the variable " + printable(name));
  }
}

PADDOCK_INLINE std::shared_ptr<WorkspaceState> workspace_of(const Session& session) {
  return SessionCore::of(session).share_workspace();
}

PADDOCK_INLINE void keep_sandbox(const Session& session) {
  session.driver().keep(true);
  SessionCore::of(session).kept = true;
  OpenSessions::add(SessionCore::share(session));
}

}  // namespace detail

PADDOCK_INLINE Session Session::open(const AnySandboxClient& client, ManifestSpec manifest, const SessionState* saved,
                                     const std::stop_token& stop) {
  PathPolicy given = manifest.policy;
  auto repositories = detail::plan_mounted_git(manifest, stop);
  auto credentials = detail::plan_mounted_credentials(manifest, stop);
  ManifestSpec lowered = manifest;
  manifest.seed.reset();
  auto clouds = std::make_unique<detail::CloudLinks>(lowered, saved != nullptr ? saved->id : "", stop);
  auto driver = saved != nullptr ? client.attach(saved->id, lowered, stop) : client.create(lowered, stop);

  const auto close_and_delete = [](detail::SessionCore* core) {
    const std::unique_ptr<detail::SessionCore> owner(core);
    detail::ignoring_errors([&] { Session({std::shared_ptr<void>(), core}).close(); });
  };
  auto core = std::make_unique<detail::SessionCore>(client, std::move(driver), std::move(manifest), std::move(clouds));
  core->given_policy = std::move(given);
  core->kept = saved != nullptr;
  Session session({core.release(), close_and_delete});
  session.core_->clouds->begin(session.driver(), stop);
  detail::begin_mounted_credentials(session, std::move(credentials));
  detail::begin_mounted_git(session, std::move(repositories), stop);
  return session;
}

PADDOCK_INLINE Session Session::create(const AnySandboxClient& client, const ManifestSpec& manifest,
                                       const std::stop_token& stop) {
  detail::throw_if_stopped(stop);
  return open(client, detail::checked_for_backend(manifest, client), nullptr, stop);
}

PADDOCK_INLINE Session Session::attach(const AnySandboxClient& client, const SessionState& state,
                                       const ManifestSpec& manifest, const std::stop_token& stop) {
  detail::throw_if_stopped(stop);
  if (state.backend != client.name()) {
    throw SandboxGoneError(detail::concat({"the saved sandbox belongs to the backend '",
                                           printable(detail::abridge(state.backend, 64)), "', not ", client.name()}));
  }
  ManifestSpec checked = detail::checked_for_backend(manifest, client);
  if (auto core = detail::OpenSessions::find(state); core && !core->closed) {
    detail::require_same_settings(*core, client, checked);
    return Session(std::move(core));
  }
  Session session = open(client, std::move(checked), &state, stop);
  detail::OpenSessions::add(session.core_);
  return session;
}

PADDOCK_INLINE const std::string& Session::id() const { return core_->driver->identity().id; }
PADDOCK_INLINE std::string_view Session::backend() const { return core_->backend; }
PADDOCK_INLINE Feature Session::features() const { return core_->features; }
PADDOCK_INLINE const ManifestSpec& Session::manifest() const { return core_->manifest; }
PADDOCK_INLINE const std::string& Session::root() const { return core_->driver->identity().root; }
PADDOCK_INLINE bool Session::closed() const { return core_->closed; }

PADDOCK_INLINE const std::optional<std::filesystem::path>& Session::host_path() const {
  if (const auto mounted = detail::overlay_of(*core_->driver); mounted && !mounted->show())
    throw SandboxUnavailableError("cannot mount the workspace at its path on this machine");
  return core_->driver->identity().host_path;
}

PADDOCK_INLINE bool Session::contained() const {
  const bool networked = network().mode() != Network::Mode::none || !manifest().ports.empty();
  return has(features(), Feature::isolation) && !networked && !manifest().writes_to_host();
}

PADDOCK_INLINE const Network& Session::network() const { return core_->driver->identity().network; }
PADDOCK_INLINE const ResourceLimits& Session::resource_limits() const { return core_->driver->identity().limits; }
PADDOCK_INLINE std::vector<Refusal> Session::take_refusals() const { return core_->driver->take_refusals(); }

PADDOCK_INLINE void Session::allow_host(const HostPort& target) const {
  if (network().mode() != Network::Mode::allowlist) {
    throw UserError("the sandbox has no allowlist to add a host to; give its backend Network::allow or Network::ask");
  }
  const auto usual = HostPort::parse(target.text());
  if (!usual) throw UserError("'" + printable(detail::abridge(target.text(), 100)) + "' is not a host with a port");
  driver().allow_host(*usual);
}

PADDOCK_INLINE PortAddress Session::port(std::uint16_t exposed) const {
  if (!std::ranges::binary_search(manifest().ports, exposed)) {
    throw UserError("the manifest does not expose the port " + std::to_string(exposed));
  }
  return driver().expose(exposed);
}

PADDOCK_INLINE Session Session::as(std::string_view name) const {
  Session view = *this;
  view.user_ = name == default_user ? "" : name;
  if (core_->rights.contains(view.user_)) return view;
  throw UserError("the sandbox's manifest has no user '" + printable(detail::abridge(name, 100)) + "'");
}

PADDOCK_INLINE SessionDriver& Session::driver() const {
  if (closed()) throw SandboxUnavailableError("the sandbox is closed");
  return *core_->driver;
}

PADDOCK_INLINE Session Session::in(std::string_view folder) const {
  Session view = *this;
  if (!folder.empty()) view.cwd_ = core_->paths.join(cwd_, folder);
  return view;
}

PADDOCK_INLINE Process Session::spawn(Command command) const {
  if (!command.user.empty()) {
    const Session view = as(std::exchange(command.user, {}));
    return view.spawn(std::move(command));
  }
  command.user = user_;
  command.env.insert(manifest().environment.begin(), manifest().environment.end());
  detail::check_command(command);
  if (command.terminal) command.interactive = command.merge_output = true;
  if (command.interactive && !has(features(), Feature::terminals)) {
    throw SandboxError(detail::concat({"the backend ", backend(), " has no terminals or interactive commands"}));
  }
  if (command.timeout) command.timeout = std::min(*command.timeout, detail::longest_wait);
  if (command.cwd.empty()) command.cwd = ".";
  const bool starts_in_own_folder = command.cwd == "." && cwd_ != ".";
  if (command.cwd != "." || cwd_ != ".") command.cwd = resolve(command.cwd);
  try {
    return {driver(), command, detail::begin_agents_changes(*this)};
  } catch (const SandboxUnavailableError&) {
    throw;
  } catch (const SandboxError&) {
    // After `chmod 000 .`, no command could start in that folder to undo it. The backend handles the workspace's root.
    const auto folder = starts_in_own_folder ? driver().stat(command.cwd) : std::nullopt;
    if (!folder || folder->kind != FileKind::directory || (folder->mode & 0100U) != 0) throw;
  }
  Session from_root = *this;
  from_root.cwd_ = ".";
  (void)from_root.exec(
      Command{.argv = {"chmod", "u+rwx", command.cwd.starts_with('/') ? command.cwd : "./" + command.cwd}});
  return {driver(), command, detail::begin_agents_changes(*this)};
}

PADDOCK_INLINE ExecResult Session::exec(const Command& command, const std::stop_token& stop) const {
  detail::throw_if_stopped(stop);
  return spawn(command).wait(std::nullopt, stop);
}

PADDOCK_INLINE ExecResult Session::exec(std::string_view script, const std::stop_token& stop) const {
  return exec(Command::shell(std::string(script)), stop);
}

PADDOCK_INLINE std::string Session::resolve(std::string_view path, Access access, Symlinks last) const {
  (void)driver();
  std::string resolved = core_->paths.resolve(cwd_, path, access, last, core_->rights.at(user_));
  detail::check_not_withheld(*this, resolved, access);
  if (access != Access::remove || resolved.starts_with('/')) return resolved;
  for (const auto& [name, rights] : core_->rights) {
    for (const auto& change : rights.changes()) {
      if (detail::is_within(change.first, resolved))
        detail::refuse_path(path, "cannot be removed: another user's rights depend on it");
    }
  }
  return resolved;
}

PADDOCK_INLINE std::string Session::read(std::string_view path, std::size_t max_bytes) const {
  (void)driver();
  const std::string file = core_->paths.resolve(cwd_, path, Access::read, Symlinks::follow, core_->rights.at(user_));
  std::string bytes;
  if (std::ranges::count(detail::withheld_in_mounts(*this), file) != 0) return bytes;  // commands see an empty file too
  const auto check = [&](std::uint64_t size) {
    if (size <= max_bytes) return;
    throw SandboxError(detail::concat({"cannot read '", printable(file), "': it has ", std::to_string(size),
                                       " bytes, more than the limit of ", std::to_string(max_bytes)}));
  };
  driver().read({&file, 1}, [&](std::size_t, const FileInfo& info, const ByteSource& content) {
    check(info.size);
    bytes.reserve(info.size);
    content([&](std::string_view piece) {
      check(bytes.size() + piece.size());
      bytes += piece;
    });
  });
  return bytes;
}

PADDOCK_INLINE void Session::write(std::string_view path, std::string_view bytes,
                                   std::optional<std::uint32_t> mode) const {
  constexpr std::uint32_t owner_writes = 0200;
  const NewEntry file{
      .path = resolve(path, Access::write), .mode = mode, .size = bytes.size(), .content = [&](const ByteSink& sink) {
        sink(bytes);
      }};
  const ResourceLimits& given = resource_limits();
  for (const auto& [limit, most] :
       {std::pair(Limit::file_bytes, given.file_bytes), {Limit::disk_bytes, given.disk_bytes}}) {
    if (bytes.size() <= most.value_or(bytes.size())) continue;
    throw SandboxError(detail::concat(
        {"cannot write '", printable(file.path), "': the sandbox has a limit of ", given.describe(limit)}));
  }
  // Replacing needs only the folder's permission, but a command could not write here.
  if (const auto old = driver().stat(file.path); old && (old->mode & owner_writes) == 0) {
    detail::throw_file_error("write", file.path, EACCES);
  }
  detail::change_as_agent(*this, [&] { driver().write({&file, 1}); });
}

PADDOCK_INLINE std::optional<FileInfo> Session::stat(std::string_view path, Symlinks last) const {
  SessionDriver& files = driver();
  return files.stat(core_->paths.resolve(cwd_, path, Access::read, last, core_->rights.at(user_)));
}

PADDOCK_INLINE std::vector<FileInfo> Session::list(std::string_view folder) const {
  const std::string resolved = resolve(folder);
  const PathPolicy policy = core_->paths.policy(core_->paths.protection());
  std::vector<FileInfo> entries;
  driver().walk(resolved, [&](const FileInfo& info) {
    if (resolved.starts_with('/') || policy.can_read(info.path)) entries.push_back(info);
    return false;
  });
  std::ranges::sort(entries, {}, &FileInfo::path);
  return entries;
}

PADDOCK_INLINE void Session::make_dir(std::string_view path) const {
  if (const auto old = stat(path)) {
    if (old->kind == FileKind::directory) return;
    detail::throw_file_error("make the folder", old->path, EEXIST);
  }
  const NewEntry folder{.path = resolve(path, Access::write), .kind = NewEntry::Kind::directory};
  driver().write({&folder, 1});
}

PADDOCK_INLINE void Session::remove(std::string_view path) const {
  if (!driver().remove(resolve(path, Access::remove, Symlinks::no_follow), false)) {
    detail::throw_file_error("remove", path, ENOENT);
  }
}

PADDOCK_INLINE bool Session::remove_all(std::string_view path) const {
  return driver().remove(resolve(path, Access::remove, Symlinks::no_follow), true);
}

PADDOCK_INLINE void Session::rename(std::string_view from, std::string_view to) const {
  const std::string origin = resolve(from, Access::remove, Symlinks::no_follow);
  const std::string destination = resolve(to, Access::remove, Symlinks::no_follow);
  detail::change_as_agent(*this, [&] { driver().rename(origin, destination); });
}

PADDOCK_INLINE void Session::copy_out(std::string_view path, const std::filesystem::path& destination) const {
  const auto top = driver().stat(resolve(path));
  if (!top) detail::throw_file_error("copy", path, ENOENT);
  if (top->kind != FileKind::directory) return detail::copy_file_out(driver(), *top, destination);
  PathPolicy policy = core_->paths.policy(core_->paths.protection());
  std::ranges::move(detail::withheld_in_mounts(*this), std::back_inserter(policy.denied));
  detail::copy_folder_out(driver(), top->path, destination, [&](const std::string& inner) {
    return inner.starts_with('/') ||
           (policy.can_read(inner) && core_->rights.at(user_).at(inner) != detail::Right::none);
  });
}

PADDOCK_INLINE std::shared_ptr<void> Session::local(std::type_index type, std::shared_ptr<void> (*make)(),
                                                    bool outlives_stop) const {
  const std::lock_guard lock(core_->mutex);
  auto& slot = (outlives_stop ? core_->until_close : core_->until_stop)[type];
  if (!slot) slot = make();
  return slot;
}

PADDOCK_INLINE void Session::before_close(std::string key, std::function<void(const Session&)> hook) const {
  (void)driver();
  const std::lock_guard lock(core_->mutex);
  const auto found = std::ranges::find(core_->hooks, key, &detail::SessionCore::Hook::first);
  if (found == core_->hooks.end()) {
    core_->hooks.emplace_back(std::move(key), std::move(hook));
  } else {
    found->second.swap(hook);
  }
}

PADDOCK_INLINE void Session::flush(const std::stop_token& stop) const {
  core_->clouds->flush(*core_->driver, core_->share_workspace()->warnings, detail::CloudLink::Commands::running, stop);
}

PADDOCK_INLINE void Session::stop() const {
  // When a long-running server ends, files that the user created meanwhile must not be attributed to the agent.
  detail::ignoring_errors([&] { detail::note_users_changes(*this); });
  if (!closed()) core_->driver->stop();
  core_->drop(core_->until_stop);
  core_->clouds->flush(*core_->driver, core_->share_workspace()->warnings, detail::CloudLink::Commands::stopped);
}

PADDOCK_INLINE SessionState Session::persist() const {
  detail::keep_sandbox(*this);
  // If this fails, as on a full disk, the files are kept all the same, and `diff` says where its baseline is.
  detail::ignoring_errors([&] { detail::make_baseline_private(*this); });
  return {.backend = core_->backend, .id = id()};
}

PADDOCK_INLINE void Session::release() const {
  driver().keep(false);
  core_->kept = false;
}

PADDOCK_INLINE void Session::close() const {
  const std::lock_guard lock(core_->closing);
  std::exception_ptr failure;
  const auto attempt = [&](const auto& step) {
    try {
      step();
    } catch (...) {
      if (!failure) failure = std::current_exception();
    }
  };
  while (const auto hook = core_->take_hook()) attempt([&] { hook->second(Session(core_)); });
  if (detail::has_mounted_git(*this) && manifest().writes_to_host()) {
    detail::ignoring_errors([&] { core_->driver->stop(); });  // clean up the host's folders even if it is lost
    attempt([&] { detail::deliver_mounted_commits(*this, std::string_view(id()).substr(0, 12)); });
  }
  if (!closed()) detail::ignoring_errors([&] { detail::put_workspace_away(*this, core_->kept); });
  if (!core_->closed.exchange(true)) {
    attempt([&] { core_->clouds->finish(*core_->driver, core_->share_workspace()->warnings); });
    attempt([&] { core_->driver->close(); });
    core_->clouds->close();
  }
  core_->drop(core_->until_stop);
  core_->drop(core_->until_close);
  core_->drop(core_->workspace);
  if (failure) std::rethrow_exception(failure);
}

PADDOCK_INLINE void Session::discard() const {
  const std::lock_guard lock(core_->closing);
  if (!closed()) release();
  close();
}

}  // namespace paddock
