#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <paddock/sandbox/manifest_spec.hpp>
#include <paddock/sandbox/path_rules.hpp>
#include <paddock/sandbox/toolchains.hpp>

namespace paddock {

/// An entry whose type says that it needs a backend with mounts.
struct MountEntry : Entry {};

struct EnvironmentVariable {
  std::string name{};
  std::string value{};
};

struct User {
  std::string name{};
};

struct ExposedPort {
  std::uint16_t port = 0;
};

struct RevealedPath {
  std::string path{};
};

struct LocalDirOptions {
  std::string description{};
  std::optional<unsigned> permissions{};
  bool ephemeral = false;
  std::vector<std::string> exclude{};  ///< The paths to leave out, in .gitignore syntax.
  std::string owner{};
  std::string group{};
};

struct GitOptions {
  std::string ref{};      ///< A branch, a tag or a commit. Empty means the default branch.
  std::string subpath{};  ///< If set, only this folder of the repository, and no `.git`.
  std::string description{};
  bool ephemeral = false;
  std::optional<unsigned> permissions{};
  std::string owner{};
  std::string group{};
};

struct MountOptions {
  bool writable = false;
  std::string description{};
};

struct GrantOptions {
  bool writable = false;
};

PADDOCK_INLINE Entry file(PathArgument path, std::string content, EntryOptions options = {});

PADDOCK_INLINE Entry dir(PathArgument path, EntryOptions options = {});

/// A copy of a host file.
PADDOCK_INLINE Entry local_file(PathArgument path, std::filesystem::path host, EntryOptions options = {});

/// A copy of a host folder. `apply` writes changes back to it.
PADDOCK_INLINE Entry local_dir(PathArgument path, std::filesystem::path host, LocalDirOptions options = {});

/// A checkout of one commit. The host's git fetches it, with the host's credentials or those in `url`.
PADDOCK_INLINE Entry git_repo(PathArgument path, Secret url, GitOptions options = {});

/// Mounts a host folder, without copying it. It is read-only unless the options say otherwise.
PADDOCK_INLINE MountEntry mount(PathArgument path, std::filesystem::path host, MountOptions options = {});

/// Lets commands see a host path, such as a toolchain, at the same path as on the host.
inline PathGrant grant(std::filesystem::path path, GrantOptions options = {}) {
  return {std::move(path), options.writable};
}

inline EnvironmentVariable env(std::string name, std::string value) { return {std::move(name), std::move(value)}; }

/// A user that entries can belong to, and that commands and agents can run as.
inline User user(std::string name) { return {std::move(name)}; }

inline Group group(std::string name, std::vector<std::string> users) { return {std::move(name), std::move(users)}; }

/// Lets the application reach a server on this TCP port of the sandbox, at the address that `Session::port` gives.
inline ExposedPort expose(std::uint16_t port) { return {port}; }

/// Lets in a credential file of a copied or mounted folder, such as an untracked `.env`, which would be withheld.
/// `path` is its place in the workspace. A folder stands for all such files beneath it.
inline RevealedPath reveal(PathArgument path) { return {path.normal()}; }

namespace detail {

/// The part of a Manifest that does not depend on its template argument.
struct ManifestParts {
  PADDOCK_INLINE ManifestParts();
  PADDOCK_DECLARE_VALUE(ManifestParts);

  PADDOCK_INLINE void add(User&& user);
  PADDOCK_INLINE void add(Group&& group);
  PADDOCK_INLINE void add(ExposedPort exposed);
  PADDOCK_INLINE void add(RevealedPath&& revealed);
  PADDOCK_INLINE void add(BoundSecret&& bound);
  PADDOCK_INLINE void add(Entry&& entry);
  PADDOCK_INLINE void add(std::vector<Entry>&& entries);
  PADDOCK_INLINE void add(PathGrant&& grant);
  PADDOCK_INLINE void add(EnvironmentVariable&& variable);
  PADDOCK_INLINE void add(const PathPolicy& policy);
  PADDOCK_INLINE void add(Toolchains&& wanted);
  PADDOCK_INLINE void check();

  ManifestSpec spec;
  std::optional<ToolchainOptions> toolchain_options;  ///< They are searched for once every entry is known.
};

template <class Part>
inline constexpr Feature part_needs =
    std::same_as<Part, MountEntry> || std::same_as<Part, PathGrant> ? Feature::mounts : Feature::none;
template <>
inline constexpr Feature part_needs<Toolchains> = Feature::mounts;
template <>
inline constexpr Feature part_needs<User> = Feature::users;
template <>
inline constexpr Feature part_needs<Group> = Feature::users;
template <>
inline constexpr Feature part_needs<ExposedPort> = Feature::ports;
template <>
inline constexpr Feature part_needs<BoundSecret> = Feature::secrets;

}  // namespace detail

/// The parts that a manifest accepts: entries (or a vector of them), grants, toolchains, variables, path rules, users,
/// groups, secrets and ports.
template <class Part>
concept ManifestPart = requires(detail::ManifestParts& parts, Part part) { parts.add(std::move(part)); };

/// Describes the initial content of a workspace. Its type records the features that it needs from a backend. Relative
/// host paths are fixed when it is made. It throws as `ManifestSpec::checked` does.
template <Feature Needs = Feature::none>
class Manifest {
 public:
  static constexpr Feature needs = Needs;

  Manifest() = default;

  template <ManifestPart... Parts>
    requires(has(Needs, detail::part_needs<Parts>) && ...)
  explicit Manifest(Parts... parts) {  // NOLINT(performance-unnecessary-value-param): most parts are moved from
    (parts_.add(std::move(parts)), ...);
    parts_.check();
  }

  [[nodiscard]] const ManifestSpec& spec() const { return parts_.spec; }
  operator ManifestSpec() const { return parts_.spec; }

 private:
  detail::ManifestParts parts_;
};

template <ManifestPart... Parts>
Manifest(Parts...) -> Manifest<(Feature::none | ... | detail::part_needs<Parts>)>;

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/sandbox/manifest.ipp>
#endif
