#pragma once

#include <paddock/sandbox/session.hpp>

#include <algorithm>
#include <exception>
#include <map>
#include <mutex>
#include <tuple>
#include <utility>

#include <paddock/detail/sandbox/session_core.hpp>
#include <paddock/detail/workspace/credentials/mounted_credentials.hpp>
#include <paddock/detail/workspace/git/mounted_git.hpp>

namespace paddock {
namespace detail {

/// The persisted sandboxes that this process has open.
class OpenSessions {
 public:
  static void add(const std::shared_ptr<SessionCore>& core) {
    const std::lock_guard lock(mutex);
    std::erase_if(cores, [](const auto& entry) { return entry.second.expired(); });
    cores[{core->backend, core->driver->identity().id}] = core;
  }

  static std::shared_ptr<SessionCore> find(const SessionState& state) {
    const std::lock_guard lock(mutex);
    const auto found = cores.find({state.backend, state.id});
    return found == cores.end() ? nullptr : found->second.lock();
  }

 private:
  static inline std::mutex mutex;
  static inline std::map<std::pair<std::string, std::string>, std::weak_ptr<SessionCore>> cores;
};

/// What a manifest lets commands reach, in a form that compares.
inline auto manifest_reach(const ManifestSpec& manifest) {
  std::vector<std::tuple<std::string, std::string, bool>> areas;
  for (const auto& entry : manifest.entries) {
    const auto* mount = std::get_if<source::Mount>(&entry.source);
    if (mount == nullptr) continue;
    areas.emplace_back(entry.path, mount->cloud ? mount->cloud->location() : mount->host.native(), mount->writable);
  }
  for (const auto& grant : manifest.grants) areas.emplace_back("", grant.path, grant.writable);
  std::vector<std::tuple<std::string, std::string_view, std::string>> secrets;
  secrets.reserve(manifest.secrets.size());
  for (const auto& bound : manifest.secrets)
    secrets.emplace_back(bound.name, bound.value.reveal(), describe_binding(bound));
  return std::tuple(areas, manifest.revealed, secrets, manifest.ports, manifest.toolchains.empty());
}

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

}  // namespace detail

PADDOCK_INLINE Session Session::adopt(const AnySandboxClient& client, std::unique_ptr<SessionDriver> driver,
                                      ManifestSpec manifest, std::unique_ptr<detail::CloudLinks> clouds,
                                      const std::stop_token& stop) {
  const auto close_and_delete = [](detail::SessionCore* core) {
    const std::unique_ptr<detail::SessionCore> owner(core);
    detail::ignoring_errors([&] { Session({std::shared_ptr<void>(), core}).close(); });
  };
  auto core = std::make_unique<detail::SessionCore>(client, std::move(driver), std::move(manifest), std::move(clouds));
  Session session({core.release(), close_and_delete});
  session.core_->clouds->begin(session.driver(), session.local<detail::CloudNotices>(), stop);
  return session;
}

PADDOCK_INLINE Session Session::create(const AnySandboxClient& client, const ManifestSpec& manifest,
                                       const std::stop_token& stop) {
  detail::throw_if_stopped(stop);
  ManifestSpec checked = detail::checked_for_backend(manifest, client);
  PathPolicy given = checked.policy;
  auto repositories = detail::plan_mounted_git(checked, stop);
  auto credentials = detail::plan_mounted_credentials(checked, stop);
  ManifestSpec lowered = checked;
  auto clouds = std::make_unique<detail::CloudLinks>(lowered, "", stop);
  auto driver = client.create(lowered, stop);
  Session session = adopt(client, std::move(driver), std::move(checked), std::move(clouds), stop);
  session.core_->given_policy = std::move(given);
  detail::begin_mounted_credentials(session, std::move(credentials));
  detail::begin_mounted_git(session, std::move(repositories), stop);
  return session;
}

PADDOCK_INLINE Session Session::attach(const AnySandboxClient& client, const SessionState& state,
                                       const ManifestSpec& manifest, const std::stop_token& stop) {
  detail::throw_if_stopped(stop);
  if (state.backend != client.name()) {
    throw SandboxGoneError(detail::concat({"the saved sandbox belongs to the backend '",
                                           printable(detail::abridge(state.backend, 64)), "', not ", client.name()}));
  }
  ManifestSpec checked = detail::checked_for_backend(manifest, client);
  if (auto open = detail::OpenSessions::find(state); open && !open->closed) {
    if (!client.would_give(open->driver->identity(), detail::hosts_of(checked.secrets))) {
      throw SandboxBusyError("the sandbox " + state.id +
                             " is open with another network policy or other limits; close it first");
    }
    if (detail::manifest_reach(open->manifest) == detail::manifest_reach(checked) &&
        (open->given_policy == checked.policy || open->manifest.policy == checked.policy) &&
        open->rights == detail::rights_by_user(checked)) {
      return Session(std::move(open));
    }
    throw SandboxBusyError(
        "the sandbox " + state.id +
        " is open with other mounts, grants or policy, or other users, ports or secrets; close it first");
  }
  PathPolicy given = checked.policy;
  auto repositories = detail::plan_mounted_git(checked, stop);
  auto credentials = detail::plan_mounted_credentials(checked, stop);
  ManifestSpec lowered = checked;
  auto clouds = std::make_unique<detail::CloudLinks>(lowered, state.id, stop);
  auto driver = client.attach(state.id, lowered, stop);
  Session session = adopt(client, std::move(driver), std::move(checked), std::move(clouds), stop);
  session.core_->given_policy = std::move(given);
  detail::begin_mounted_credentials(session, std::move(credentials));
  detail::begin_mounted_git(session, std::move(repositories), stop);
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
    // After `chmod 000 .`, no command could start there and mend that. The backend sees to the workspace's root.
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
  core_->clouds->flush(*core_->driver, detail::CloudLink::Commands::running, stop);
}

PADDOCK_INLINE void Session::stop() const {
  // The end of a server that has run for hours must not make the user's new files the agent's.
  detail::ignoring_errors([&] { detail::note_users_changes(*this); });
  if (!closed()) core_->driver->stop();
  core_->drop(core_->until_stop);
  core_->clouds->flush(*core_->driver, detail::CloudLink::Commands::stopped);
}

PADDOCK_INLINE SessionState Session::persist() const {
  driver().keep(true);
  detail::OpenSessions::add(core_);
  return {.backend = core_->backend, .id = id()};
}

PADDOCK_INLINE void Session::release() const { driver().keep(false); }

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
    detail::ignoring_errors([&] { core_->driver->stop(); });  // the host's folders need settling even if it is lost
    attempt([&] { detail::settle_mounted_git(*this, std::string_view(id()).substr(0, 12)); });
  }
  if (!core_->closed.exchange(true)) {
    attempt([&] { core_->clouds->finish(*core_->driver); });
    attempt([&] { core_->driver->close(); });
    core_->clouds->close();
  }
  core_->drop(core_->until_stop);
  core_->drop(core_->until_close);
  if (failure) std::rethrow_exception(failure);
}

PADDOCK_INLINE void Session::discard() const {
  const std::lock_guard lock(core_->closing);
  if (!closed()) release();
  close();
}

}  // namespace paddock
