#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/core/secret.hpp>
#include <paddock/sandbox/bound_secret.hpp>
#include <paddock/sandbox/feature.hpp>
#include <paddock/sandbox/path.hpp>
#include <paddock/sandbox/toolchain_spec.hpp>

namespace paddock {
namespace detail {
class CloudStorage;
}

/// Where an entry's content comes from. A relative host path starts at the process's working folder.
namespace source {

struct File {
  std::string content{};
};

struct Dir {};

struct LocalFile {
  std::filesystem::path host{};
};

/// A copy of a host folder, with its modes, times and symbolic links.
struct LocalDir {
  std::filesystem::path host{};
  std::vector<std::string> exclude{};  ///< The paths to leave out, in .gitignore syntax.
};

/// One commit of a repository, fetched on the host.
struct GitRepo {
  Secret url{};           ///< A URL or a host path. Credentials in it stay on the host.
  std::string ref{};      ///< A branch, a tag or a commit. Empty means the default branch.
  std::string subpath{};  ///< If set, only this folder of the repository, and no `.git`.
};

/// A host folder itself, not a copy, or a place in cloud storage. Backends only ever see host folders.
struct Mount {
  std::filesystem::path host{};
  bool writable = false;
  std::shared_ptr<const detail::CloudStorage> cloud{};  ///< In place of `host`: see <paddock/stores/cloud.hpp>.
  bool copied = false;      ///< Whether `cloud` is copied in and out, which needs no backend support.
  bool from_cloud = false;  ///< For backends: `host` is where this machine has mounted cloud storage.
};

}  // namespace source

struct EntryOptions {
  std::string description{};              ///< Shown to the model beside the path.
  std::optional<unsigned> permissions{};  ///< Mode bits, up to 0777, of the entry itself.
  bool ephemeral = false;                 ///< Left out of snapshots and diffs, and made afresh on restoring.
  /// A user and a group of the manifest; by default, those of the enclosing entry. In a manifest with users, these and
  /// `permissions` decide who may read and change the entry and all beneath it.
  std::string owner{};
  std::string group{};
};

/// One thing that a workspace starts with.
struct Entry {
  std::string path{};
  std::variant<source::File, source::Dir, source::LocalFile, source::LocalDir, source::GitRepo, source::Mount> source{};
  EntryOptions options{};
};

/// A host file or folder that commands see at its own absolute path, outside the workspace.
struct PathGrant {
  std::filesystem::path path{};
  bool writable = false;
};

/// The user that every sandbox has. It owns the workspace, and runs every command that does not name another user.
inline constexpr std::string_view default_user = "agent";

struct Group {
  std::string name{};
  std::vector<std::string> users{};

  bool operator==(const Group&) const = default;
};

/// A folder on this machine from which a backend may make a new workspace, rather than start with an empty one.
struct WorkspaceSeed {
  enum class Use : std::uint8_t {
    move,     ///< The folder becomes the workspace.
    overlay,  ///< The workspace shows the folder's files, and keeps its own changes apart.
  };

  std::filesystem::path folder{};
  Use use = Use::move;
};

/// The initial content of a workspace, as plain data. `Manifest` converts to it, and a program can also build one from
/// flags.
struct ManifestSpec {
  std::vector<Entry> entries{};
  std::map<std::string, std::string> environment{};  ///< The values are never saved, hashed or described.
  std::vector<PathGrant> grants{};
  PathPolicy policy{};
  std::vector<std::string> users{};  ///< The users in addition to the default one.
  std::vector<Group> groups{};
  std::vector<std::uint16_t> ports{};  ///< TCP ports in the sandbox that the application may open.
  /// For backends: paths named `.git`, inside mounts, at which the sandbox must have a folder of its own in place of
  /// whatever the host has there. `Session` works the list out, and ignores what an application puts in it.
  std::vector<std::string> git_folders{};
  ToolchainSpec toolchains{};  ///< See `find_toolchains`.
  /// Credential files that are not to be withheld, or folders of them, by their paths in the workspace.
  std::vector<std::string> revealed{};
  std::vector<BoundSecret> secrets{};
  /// For the local backends. Like `git_folders`, it is not the application's to set.
  std::optional<WorkspaceSeed> seed{};

  /// Returns a copy with normalised workspace paths and absolute host paths, in which each entry comes after the
  /// entries that contain it. Throws PathError for a bad path, and UserError for entries that clash or a bad variable,
  /// mode, user, port or secret. It does not look at the host's files.
  [[nodiscard]] PADDOCK_INLINE ManifestSpec checked() const;

  /// Returns the features that a backend must have: `mounts` for a mount, a grant or toolchains, `users`, `ports` and
  /// `secrets`.
  [[nodiscard]] PADDOCK_INLINE Feature needs() const;

  /// Whether a command can change the host's files, through a writable mount or grant.
  [[nodiscard]] PADDOCK_INLINE bool writes_to_host() const;

  /// SHA-256 of the layout, in hexadecimal. Variables' values, credentials, ephemeral content and which toolchains were
  /// found are not part of it.
  [[nodiscard]] PADDOCK_INLINE std::string hash() const;

  /// Describes the layout in a few lines, for a model's instructions. The only host paths in it are those of grants. It
  /// is empty if there is nothing to describe.
  [[nodiscard]] PADDOCK_INLINE std::string describe() const;
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/sandbox/manifest_spec.ipp>
#endif
