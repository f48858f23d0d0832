#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <typeindex>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/detail/sandbox/client_class.hpp>
#include <paddock/sandbox/process.hpp>
#include <paddock/sandbox/session_paths.hpp>
#include <paddock/sandbox/session_state.hpp>

// The class of <paddock/sandbox/session.hpp>, without its definitions. A run's options and state hold a Session, and
// they include this header, so that a header-only program without a sandbox does not compile the sandbox's code.

namespace paddock {
namespace detail {
struct SessionCore;

template <class T>
concept OutlivesStop = T::outlives_stop;
}  // namespace detail

/// A live sandbox. Copies share it, any thread may use it, and the last copy closes it.
///
/// A path is relative to `cwd()`, or absolute beneath `root()` or a grant. Symlinks are followed as commands would
/// follow them, and the path policy applies to where they lead. Calls throw PathError for a path that is out of bounds,
/// FileNotFoundError, or another SandboxError.
class Session {
 public:
  /// A new sandbox with an empty workspace. `open_sandbox` also writes the manifest's entries.
  static PADDOCK_INLINE Session create(const AnySandboxClient& client, const ManifestSpec& manifest = {},
                                       const std::stop_token& stop = {});

  /// Opens a persisted sandbox, which stays persisted. Mounts, grants, environment and policy come from `manifest`
  /// alone. If this process has it open with the same mounts, grants, policy, users, ports, network and limits, gives
  /// that session. Throws SandboxGoneError, also if `state` is another backend's, or SandboxBusyError.
  static PADDOCK_INLINE Session attach(const AnySandboxClient& client, const SessionState& state,
                                       const ManifestSpec& manifest = {}, const std::stop_token& stop = {});

  [[nodiscard]] PADDOCK_INLINE const std::string& id() const;
  [[nodiscard]] PADDOCK_INLINE std::string_view backend() const;
  [[nodiscard]] PADDOCK_INLINE Feature features() const;
  [[nodiscard]] PADDOCK_INLINE const ManifestSpec& manifest() const;

  /// The workspace's absolute path, as commands see it.
  [[nodiscard]] PADDOCK_INLINE const std::string& root() const;

  /// The workspace, if it is a folder on this machine.
  [[nodiscard]] PADDOCK_INLINE const std::optional<std::filesystem::path>& host_path() const;

  /// Whether a command's effects stay in the workspace: it is isolated, with no network, exposed port, writable mount
  /// or grant.
  [[nodiscard]] PADDOCK_INLINE bool contained() const;

  /// The network policy and limits that the backend was given. `network` does not include hosts added by `allow_host`.
  [[nodiscard]] PADDOCK_INLINE const Network& network() const;
  [[nodiscard]] PADDOCK_INLINE const ResourceLimits& resource_limits() const;

  /// Adds a host to this sandbox's allowlist, until it closes. Throws UserError if it has no allowlist.
  PADDOCK_INLINE void allow_host(const HostPort& target) const;

  /// The connections that the allowlist has refused since the last call. A run takes them after each tool call.
  [[nodiscard]] PADDOCK_INLINE std::vector<Refusal> take_refusals() const;

  /// Where the application reaches a server on a port that the manifest exposes. Throws UserError for another port.
  [[nodiscard]] PADDOCK_INLINE PortAddress port(std::uint16_t exposed) const;

  /// A view of the same sandbox whose commands and file calls are those of `name`. Throws UserError unless that is a
  /// user of the manifest, or the default user, which an empty name means too.
  [[nodiscard]] PADDOCK_INLINE Session as(std::string_view name) const;

  /// The user that this view acts as.
  [[nodiscard]] std::string_view user() const { return user_.empty() ? default_user : user_; }

  /// A view of the same sandbox whose relative paths and commands start in `folder`, which need not exist yet.
  [[nodiscard]] PADDOCK_INLINE Session in(std::string_view folder) const;

  /// The working folder of this view, relative to the root, which is ".".
  [[nodiscard]] const std::string& cwd() const { return cwd_; }

  /// Runs a command to its end. If `stop` is triggered, kills it with its descendants and throws CancelledError.
  PADDOCK_INLINE ExecResult exec(const Command& command, const std::stop_token& stop = {}) const;
  PADDOCK_INLINE ExecResult exec(std::string_view script, const std::stop_token& stop = {}) const;
  [[nodiscard]] PADDOCK_INLINE Process spawn(Command command) const;

  /// Returns the content of a file. Throws SandboxError if it is larger than `max_bytes`.
  [[nodiscard]] PADDOCK_INLINE std::string read(std::string_view path,
                                                std::size_t max_bytes = limits::file_read_bytes) const;

  /// Makes or replaces a file in one step, with any missing parents. Without `mode`, a replaced file keeps its mode.
  /// Throws if the existing file is not writable by its owner.
  PADDOCK_INLINE void write(std::string_view path, std::string_view bytes,
                            std::optional<std::uint32_t> mode = std::nullopt) const;

  /// Returns nullopt if there is no such entry. The result's `path` is as `resolve` gives it.
  [[nodiscard]] PADDOCK_INLINE std::optional<FileInfo> stat(std::string_view path,
                                                            Symlinks last = Symlinks::follow) const;

  /// Lists a folder's entries, sorted by name. Entries that the policy denies are left out.
  [[nodiscard]] PADDOCK_INLINE std::vector<FileInfo> list(std::string_view folder = ".") const;

  /// Makes a folder and any missing parents.
  PADDOCK_INLINE void make_dir(std::string_view path) const;

  /// Removes a file, a symlink itself or an empty folder. Throws FileNotFoundError if there is none.
  PADDOCK_INLINE void remove(std::string_view path) const;

  /// Removes an entry and all beneath it. Returns whether it existed.
  PADDOCK_INLINE bool remove_all(std::string_view path) const;

  /// Moves an entry, replacing a file at `to` and making its parents.
  PADDOCK_INLINE void rename(std::string_view from, std::string_view to) const;

  /// Copies a file or a tree to `destination` on this machine, with modes, times and symlinks. It merges into a folder
  /// that exists, and never writes through a link beneath `destination`. Denied paths and special files are left out.
  PADDOCK_INLINE void copy_out(std::string_view path, const std::filesystem::path& destination) const;

  /// The driver's path for `path`, with no symlink in it. Throws PathError unless the policy allows `access`.
  [[nodiscard]] PADDOCK_INLINE std::string resolve(std::string_view path, Access access = Access::read,
                                                   Symlinks last = Symlinks::follow) const;

  /// Returns this sandbox's instance of `T`, which is created on first use and lets a capability keep state. `stop`
  /// drops it, unless `T::outlives_stop` is true. `T` does its own locking, and must not hold a Session, which would
  /// keep the sandbox open.
  template <std::default_initializable T>
  [[nodiscard]] std::shared_ptr<T> local() const {
    const auto make = []() -> std::shared_ptr<void> { return std::make_shared<T>(); };
    return std::static_pointer_cast<T>(local(typeid(T), make, detail::OutlivesStop<T>));
  }

  /// Runs `hook` once, just before the sandbox closes, in the order of adding. It replaces a hook with the same key.
  /// A hook uses the session that it is given, and holds no other.
  PADDOCK_INLINE void before_close(std::string key, std::function<void(const Session&)> hook) const;

  /// Returns once what was written to cloud storage is uploaded, except to files that a command still has open.
  PADDOCK_INLINE void flush(const std::stop_token& stop = {}) const;

  /// Ends every process, keeps the files, and flushes. The next command starts the sandbox again.
  PADDOCK_INLINE void stop() const;

  /// Makes the files outlast `close` and this process, so that `attach` can open them again.
  PADDOCK_INLINE SessionState persist() const;

  /// Undoes `persist`.
  PADDOCK_INLINE void release() const;

  /// Runs the hooks, ends every process, flushes, and deletes the sandbox unless it was persisted. If a step throws,
  /// does the rest and then throws the first error. A second call does nothing.
  PADDOCK_INLINE void close() const;

  /// Calls `release` and then `close`, so that even a persisted sandbox is deleted.
  PADDOCK_INLINE void discard() const;

  [[nodiscard]] PADDOCK_INLINE bool closed() const;

  /// Returns the backend's own interface, for bulk operations. It applies no policy.
  [[nodiscard]] PADDOCK_INLINE SessionDriver& driver() const;

  /// Whether both are views of one sandbox that start in the same folder, as the same user.
  bool operator==(const Session&) const = default;

 private:
  friend struct detail::SessionCore;

  explicit Session(std::shared_ptr<detail::SessionCore> core) : core_(std::move(core)) {}
  /// Attaches to `saved`, or makes a new sandbox if that is null. `manifest` has been checked.
  static PADDOCK_INLINE Session open(const AnySandboxClient& client, ManifestSpec manifest, const SessionState* saved,
                                     const std::stop_token& stop);
  [[nodiscard]] PADDOCK_INLINE std::shared_ptr<void> local(std::type_index type, std::shared_ptr<void> (*make)(),
                                                           bool outlives_stop) const;

  std::shared_ptr<detail::SessionCore> core_;
  std::string cwd_ = ".";
  std::string user_;  // empty for the default one
};

}  // namespace paddock
