#pragma once

#include <paddock/detail/sandbox/session_class.hpp>

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include <paddock/detail/sandbox/session_paths.hpp>
#include <paddock/detail/session/cloud_links.hpp>
#include <paddock/detail/workspace/workspace_state.hpp>

namespace paddock::detail {

/// The state that all views of one sandbox share.
struct SessionCore {
  /// The objects that capabilities store with `Session::local`.
  using Locals = std::map<std::type_index, std::shared_ptr<void>>;
  using Hook = std::pair<std::string, std::function<void(const Session&)>>;

  SessionCore(const AnySandboxClient& client, std::unique_ptr<SessionDriver> sandbox, ManifestSpec spec,
              std::unique_ptr<CloudLinks> links)
      : backend(client.name()),
        features(client.features()),
        manifest(std::move(spec)),
        clouds(std::move(links)),
        driver(std::move(sandbox)),
        paths(*driver, manifest),
        rights(rights_by_user(manifest)) {}

  static SessionCore& of(const Session& session) { return *session.core_; }
  static std::shared_ptr<SessionCore> share(const Session& session) { return session.core_; }

  std::shared_ptr<WorkspaceState> share_workspace() {
    const std::lock_guard lock(mutex);
    if (!workspace) workspace = std::make_shared<WorkspaceState>();
    return workspace;
  }

  /// Empties a member that `mutex` guards.
  template <class Member>
  void drop(Member& member) {
    Member dropped;  // outlives the lock, since a destructor may call the session
    const std::lock_guard lock(mutex);
    dropped.swap(member);
  }

  std::optional<Hook> take_hook() {
    const std::lock_guard lock(mutex);
    if (hooks.empty()) return std::nullopt;
    Hook first = std::move(hooks.front());
    hooks.erase(hooks.begin());
    return first;
  }

  const std::string backend;
  const Feature features;
  const ManifestSpec manifest;
  const std::unique_ptr<CloudLinks> clouds;
  const std::unique_ptr<SessionDriver> driver;
  const SessionPaths paths;
  const std::map<std::string, Rights> rights;
  PathPolicy given_policy;  // without the rules added for mounted repositories

  std::recursive_mutex closing;  // a hook may call close
  std::atomic<bool> closed = false;
  std::atomic<bool> kept = false;

  std::mutex mutex;
  std::shared_ptr<WorkspaceState> workspace;
  Locals until_stop;
  Locals until_close;
  std::vector<Hook> hooks;
};

}  // namespace paddock::detail
