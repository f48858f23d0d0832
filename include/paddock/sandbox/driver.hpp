#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/sandbox/command.hpp>
#include <paddock/sandbox/error.hpp>
#include <paddock/sandbox/network.hpp>

// The interfaces that a backend implements. Applications use `Session`, which adds the path policy and the lifetime.
namespace paddock {

enum class FileKind : std::uint8_t { file, directory, symlink, other };

struct FileInfo {
  std::string path{};
  FileKind kind = FileKind::file;
  std::uint32_t mode = 0;  ///< The permission bits alone.
  std::uint64_t size = 0;
  std::int64_t mtime_ns = 0;
  std::int64_t ctime_ns = 0;  ///< This, `device` and `inode` are 0 if the backend does not know them.
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  std::uint64_t links = 1;
  std::string target{};     ///< The target of a symlink.
  bool unlistable = false;  ///< Set by a walk on a folder that it has no permission to list.
  /// An estimate of the bytes in a sparse file's holes, or 0 if the backend does not know.
  std::uint64_t hole_bytes = 0;

  /// The last part of `path`.
  [[nodiscard]] std::string_view name() const { return std::string_view(path).substr(path.rfind('/') + 1); }
};

/// Receives the next piece of a file.
using ByteSink = std::function<void(std::string_view)>;

/// Passes a whole file to the sink, piece by piece.
using ByteSource = std::function<void(const ByteSink&)>;

/// A file, folder or link to create in a workspace.
struct NewEntry {
  enum class Kind : std::uint8_t { file, directory, symlink, hard_link };

  std::string path{};
  Kind kind = Kind::file;
  /// Defaults to the mode of the entry that is replaced, or else to 0644 or 0755. A file never gets the set-user-id or
  /// set-group-id bit.
  std::optional<std::uint32_t> mode{};
  std::optional<std::int64_t> mtime_ns{};
  /// The target of a symlink, or the path of the existing file for a hard link.
  std::string target{};
  /// The number of bytes in `content`, for backends that must announce the size before sending.
  std::uint64_t size = 0;
  /// Called once, on the calling thread. Null for an empty file.
  ByteSource content{};
  /// An estimate of how many of those bytes are holes, which need not take disk space.
  std::uint64_t hole_bytes = 0;
};

/// The writes that a walk cannot detect. A write through a shared memory mapping may leave the file's timestamps
/// unchanged.
struct UntimedWrites {
  /// The files that the sandbox's processes have mapped shared and writable.
  std::set<std::uint64_t> inodes{};
  /// Whether a process that is running now may write to any file in that way.
  bool any_file = false;
  /// If two scans give different numbers, any file may have been written in that way between them.
  std::uint64_t epoch = 0;

  /// Whether the file may change from now on without its timestamps changing.
  [[nodiscard]] bool may_reach(std::uint64_t inode) const { return any_file || inodes.contains(inode); }
};

/// A request to change the mode of a file or folder to `to`, if its mode is `from`.
struct ModeChange {
  std::string path{};
  std::uint32_t from = 0;
  std::uint32_t to = 0;
};

/// A copied or mounted folder that commands also see at the path that it has on the host.
struct HostPath {
  std::string path{};  ///< In the workspace.
  std::string host{};  ///< Absolute, and without links.

  bool operator==(const HostPath&) const = default;
};

/// Whether commands see copied and mounted folders at their host paths, as well as in the workspace.
enum class HostPaths : std::uint8_t {
  hidden,
  shown,
  preferred,  ///< They are shown, and a command that starts in such a folder starts under its host path.
};

/// Receives a command's output and exit from a backend. Any thread may call it, and no call blocks for long.
class ProcessListener {
 public:
  enum class Stream : std::uint8_t { out, err };

  virtual ~ProcessListener() = default;
  virtual void on_output(Stream stream, std::string_view bytes) = 0;
  /// Called before `on_exit` if the command reached a limit. A time-out, SIGXCPU and SIGXFSZ need no such call.
  virtual void on_limit(Limit /*limit*/) {}
  /// The command's first process has ended, and all that it wrote has been reported.
  virtual void on_exit(int code, bool timed_out) = 0;
  /// Called instead of `on_exit` if the backend has lost track of the command.
  virtual void on_failure(std::exception_ptr error) = 0;
};

/// A backend's handle to one command. Destroying it does not affect the command.
class ProcessDriver {
 public:
  virtual ~ProcessDriver() = default;
  /// Queues input. Never waits for the command to read it.
  virtual void write(std::string_view bytes) = 0;
  virtual void close_input() = 0;
  /// Interrupts the command, as Ctrl-C would.
  virtual void interrupt() = 0;
  /// Kills the command and all its descendants, and returns when they are gone.
  virtual void kill() = 0;
};

/// One sandbox. Many threads may call it at once.
///
/// A path here is normalised as `normal_path` does it. It is relative to the workspace, whose root is ".", or
/// absolute beneath a grant. A name may hold any byte but '/' and NUL. No call follows a symlink: one on the way to an
/// entry is a PathError. The path policy does not apply. Failures are SandboxErrors.
class SessionDriver {
 public:
  struct Identity {
    std::string id{};
    /// The workspace's absolute path, as commands see it.
    std::string root{};
    /// A folder on this machine, hidden from the sandbox, for the harness's own data. It lasts as long as the sandbox's
    /// files.
    std::filesystem::path private_folder{};
    /// The workspace, if it is a folder on this machine.
    std::optional<std::filesystem::path> host_path{};
    /// The policy that the backend enforces, as it was given. `Network::full()` if it enforces none.
    Network network{};
    /// Whether commands reach an allowlist's hosts only through the HTTP proxy that their environment names.
    bool proxied = false;
    /// The limits that the backend enforces. `Session` itself applies `wall_time`, and `file_bytes` to its own writes.
    ResourceLimits limits{};
    /// The folders that commands also see at their host paths.
    std::vector<HostPath> host_paths{};
    /// Whether a command that starts in one of those starts under its host path.
    bool starts_at_host_paths = false;
    /// Whether the sandbox has the folders of `ManifestSpec::git_folders`. They start empty, and file calls reach them.
    bool has_git_folders = false;
    /// What the user should know about how the sandbox was set up, as whole sentences.
    std::vector<std::string> warnings{};
    /// The limits that the backend applies where `limits` sets none.
    ResourceLimits default_limits{};
    /// Whether the memory limit is enforced only by a watchdog, so that a command can exceed it briefly.
    bool memory_is_watched = false;
  };

  /// Returns whether to enter the entry, if it is a folder.
  using Visitor = std::function<bool(const FileInfo&)>;

  /// Receives `paths[index]` as it was when it was opened. It may call `content` once, before it returns.
  using Reader = std::function<void(std::size_t index, const FileInfo&, const ByteSource& content)>;

  /// Closes the sandbox as `close` does, but never throws.
  virtual ~SessionDriver() = default;

  [[nodiscard]] virtual const Identity& identity() const = 0;

  /// Starts a command, and the sandbox too if it was stopped. `cwd` is a path as above, and `env` includes the
  /// manifest's. The backend adds PATH and HOME, and enforces `timeout`. What the command leaves running lives until
  /// `stop`, and may go on writing output, which is discarded.
  virtual std::shared_ptr<ProcessDriver> spawn(const Command& command, std::shared_ptr<ProcessListener> listener) = 0;

  /// Returns nullopt if there is no such entry.
  virtual std::optional<FileInfo> stat(const std::string& path) = 0;

  /// Visits everything beneath the folder, including mounts. A folder is visited before its contents; the order is
  /// otherwise unspecified.
  virtual void walk(const std::string& folder, const Visitor& visit) = 0;

  /// Reads regular files, in order. Throws FileNotFoundError at one that is missing, and FilePermissionError at one
  /// that it may not read. A snapshot skips such a file, but fails on other errors.
  virtual void read(std::span<const std::string> paths, const Reader& reader) = 0;

  /// Makes the entries in order, with any missing parents. An entry replaces a file or symlink in one step, and a
  /// failure leaves no partial file. A folder that exists is kept, and nothing else replaces one. Folders get their
  /// modes and times at the end of the call.
  virtual void write(std::span<const NewEntry> entries) = 0;

  /// Removes an entry; with `recursive`, a folder that is not empty too. Returns whether it existed.
  virtual bool remove(const std::string& path, bool recursive) = 0;

  /// As rename(2), making the parents of `to`.
  virtual void rename(const std::string& from, const std::string& to) = 0;

  /// Ends every process and keeps the files.
  virtual void stop() = 0;

  /// Sets whether the files outlast `close` and this process. A new sandbox is not kept; an attached one still is.
  virtual void keep(bool kept) = 0;

  /// Stops the sandbox, and deletes it unless it is kept. A second call does nothing; any other call then fails.
  virtual void close() = 0;

  /// Walks a folder of the workspace, and then finds out which files may change without a later walk showing it.
  virtual UntimedWrites scan(const std::string& folder, const Visitor& visit) {
    walk(folder, visit);
    return {};
  }

  /// Changes modes so that the harness can read entries that a command has made unreadable. It applies the changes that
  /// it can, in order, skips those in mounts, and returns whether it made any. A backend whose file calls are not bound
  /// by modes need not override it.
  virtual bool change_modes(std::span<const ModeChange> /*changes*/) { return false; }

  /// The connections that were refused since the last call, each once.
  virtual std::vector<Refusal> take_refusals() { return {}; }

  /// Returns the occasions since the last call on which commands, including background ones, used too much memory or
  /// disk space.
  virtual std::vector<Overrun> take_overruns() { return {}; }

  /// Adds to the allowlist, until `close`. Called only if `Identity::network` is an allowlist.
  virtual void allow_host(const HostPort& /*target*/) {
    throw SandboxError("this backend cannot add a host to the allowlist of a live sandbox");
  }

  /// Returns the address at which the application reaches an exposed port. It stays valid until `close`, whether or not
  /// anything listens.
  virtual PortAddress expose(std::uint16_t /*port*/) { throw SandboxError("this backend cannot expose a port"); }

  /// Sets the credential files in the manifest's mounts, replacing those of an earlier call. Every later command must
  /// find an empty, read-only file at each path, and be unable to move or remove it or a folder that holds it.
  virtual void withhold(const std::vector<std::string>& paths) {
    if (paths.empty()) return;
    throw SandboxUnavailableError("this backend cannot keep commands from the credential file '" +
                                  printable(paths.front()) + "' in a mount. Copy the folder, or reveal the file");
  }

  /// Returns the first symlink among `path` and its ancestors. The first `known_bytes` of the path name a grant, if
  /// any, and are not examined. Override it where a call of `stat` is slow.
  virtual std::optional<FileInfo> first_symlink(const std::string& path, std::size_t known_bytes) {
    for (std::size_t end = known_bytes; end < path.size();) {
      end = std::min(path.find('/', end + 1), path.size());
      auto info = stat(path.substr(0, end));
      if (info && info->kind == FileKind::symlink) return info;
      if (!info || info->kind != FileKind::directory) break;
    }
    return std::nullopt;
  }
};

}  // namespace paddock
