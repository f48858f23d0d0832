#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include <paddock/sandbox/manifest_spec.hpp>
#include <paddock/sandbox/path_rules.hpp>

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

struct LocalDirOptions {
  std::string description{};
  std::optional<unsigned> permissions{};
  bool ephemeral = false;
  std::vector<std::string> exclude{};  ///< What not to copy, as lines of a .gitignore file.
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

inline Entry file(PathArgument path, std::string content, EntryOptions options = {}) {
  return {path.normal(), source::File{std::move(content)}, std::move(options)};
}

inline Entry dir(PathArgument path, EntryOptions options = {}) {
  return {path.normal(), source::Dir{}, std::move(options)};
}

/// A copy of a host file.
inline Entry local_file(PathArgument path, std::filesystem::path host, EntryOptions options = {}) {
  return {path.normal(), source::LocalFile{std::move(host)}, std::move(options)};
}

/// A copy of a host folder. `apply` writes changes back to it.
inline Entry local_dir(PathArgument path, std::filesystem::path host, LocalDirOptions options = {}) {
  return {path.normal(),
          source::LocalDir{std::move(host), std::move(options.exclude)},
          {std::move(options.description), options.permissions, options.ephemeral, std::move(options.owner),
           std::move(options.group)}};
}

/// A checkout of one commit. The host's git fetches it, with the host's credentials or those in `url`.
inline Entry git_repo(PathArgument path, Secret url, GitOptions options = {}) {
  return {path.normal(),
          source::GitRepo{std::move(url), std::move(options.ref), std::move(options.subpath)},
          {std::move(options.description), options.permissions, options.ephemeral, std::move(options.owner),
           std::move(options.group)}};
}

/// A host folder itself, read-only unless the options say otherwise.
inline MountEntry mount(PathArgument path, std::filesystem::path host, MountOptions options = {}) {
  return {{path.normal(), source::Mount{std::move(host), options.writable}, {std::move(options.description)}}};
}

/// Lets commands see a host path, such as a toolchain, where the host has it.
inline PathGrant grant(std::filesystem::path path, GrantOptions options = {}) {
  return {std::move(path), options.writable};
}

inline EnvironmentVariable env(std::string name, std::string value) { return {std::move(name), std::move(value)}; }

/// A user that entries can belong to, and that commands and agents can run as.
inline User user(std::string name) { return {std::move(name)}; }

inline Group group(std::string name, std::vector<std::string> users) { return {std::move(name), std::move(users)}; }

/// Lets the application reach a server on this TCP port of the sandbox, at the address that `Session::port` gives.
inline ExposedPort expose(std::uint16_t port) { return {port}; }

namespace detail {

inline void add_part(ManifestSpec& spec, User user) { spec.users.push_back(std::move(user.name)); }
inline void add_part(ManifestSpec& spec, Group group) { spec.groups.push_back(std::move(group)); }
inline void add_part(ManifestSpec& spec, ExposedPort exposed) { spec.ports.push_back(exposed.port); }
inline void add_part(ManifestSpec& spec, Entry entry) { spec.entries.push_back(std::move(entry)); }
inline void add_part(ManifestSpec& spec, PathGrant grant) { spec.grants.push_back(std::move(grant)); }
inline void add_part(ManifestSpec& spec, EnvironmentVariable variable) {
  spec.environment.insert_or_assign(std::move(variable.name), std::move(variable.value));
}
inline void add_part(ManifestSpec& spec, const PathPolicy& policy) {
  spec.policy.read_only.insert(spec.policy.read_only.end(), policy.read_only.begin(), policy.read_only.end());
  spec.policy.denied.insert(spec.policy.denied.end(), policy.denied.begin(), policy.denied.end());
}
inline void add_part(ManifestSpec& spec, std::vector<Entry> entries) {
  for (auto& entry : entries) add_part(spec, std::move(entry));
}

template <class Part>
inline constexpr Feature part_needs =
    std::same_as<Part, MountEntry> || std::same_as<Part, PathGrant> ? Feature::mounts : Feature::none;
template <>
inline constexpr Feature part_needs<User> = Feature::users;
template <>
inline constexpr Feature part_needs<Group> = Feature::users;
template <>
inline constexpr Feature part_needs<ExposedPort> = Feature::ports;

}  // namespace detail

/// What a manifest is made of: entries (or a vector of them), grants, variables, path rules, users, groups and ports.
template <class Part>
concept ManifestPart = requires(ManifestSpec& spec, Part part) { detail::add_part(spec, std::move(part)); };

/// What a workspace starts with. Its type records what it needs of a backend.
/// Relative host paths are fixed when it is made. It throws as `ManifestSpec::checked` does.
template <Feature Needs = Feature::none>
class Manifest {
 public:
  static constexpr Feature needs = Needs;

  Manifest() = default;

  template <ManifestPart... Parts>
    requires(has(Needs, detail::part_needs<Parts>) && ...)
  explicit Manifest(Parts... parts) {  // NOLINT(performance-unnecessary-value-param): most parts are moved from
    ManifestSpec spec;
    (detail::add_part(spec, std::move(parts)), ...);
    spec_ = spec.checked();
  }

  [[nodiscard]] const ManifestSpec& spec() const { return spec_; }
  operator ManifestSpec() const { return spec_; }

 private:
  ManifestSpec spec_;
};

template <ManifestPart... Parts>
Manifest(Parts...) -> Manifest<(Feature::none | ... | detail::part_needs<Parts>)>;

}  // namespace paddock
