#pragma once

#include <paddock/sandbox/manifest.hpp>

namespace paddock {

PADDOCK_INLINE Entry file(PathArgument path, std::string content, EntryOptions options) {
  return {path.normal(), source::File{std::move(content)}, std::move(options)};
}

PADDOCK_INLINE Entry dir(PathArgument path, EntryOptions options) {
  return {path.normal(), source::Dir{}, std::move(options)};
}

PADDOCK_INLINE Entry local_file(PathArgument path, std::filesystem::path host, EntryOptions options) {
  return {path.normal(), source::LocalFile{std::move(host)}, std::move(options)};
}

PADDOCK_INLINE Entry local_dir(PathArgument path, std::filesystem::path host, LocalDirOptions options) {
  return {path.normal(),
          source::LocalDir{std::move(host), std::move(options.exclude)},
          {std::move(options.description), options.permissions, options.ephemeral, std::move(options.owner),
           std::move(options.group)}};
}

PADDOCK_INLINE Entry git_repo(PathArgument path, Secret url, GitOptions options) {
  return {path.normal(),
          source::GitRepo{std::move(url), std::move(options.ref), std::move(options.subpath)},
          {std::move(options.description), options.permissions, options.ephemeral, std::move(options.owner),
           std::move(options.group)}};
}

PADDOCK_INLINE MountEntry mount(PathArgument path, std::filesystem::path host, MountOptions options) {
  return {{path.normal(), source::Mount{std::move(host), options.writable}, {std::move(options.description)}}};
}

namespace detail {

PADDOCK_INLINE ManifestParts::ManifestParts() = default;
PADDOCK_DEFINE_VALUE(ManifestParts);

PADDOCK_INLINE void ManifestParts::add(User&& user) { spec.users.push_back(std::move(user).name); }
PADDOCK_INLINE void ManifestParts::add(Group&& group) { spec.groups.push_back(std::move(group)); }
PADDOCK_INLINE void ManifestParts::add(ExposedPort exposed) { spec.ports.push_back(exposed.port); }
PADDOCK_INLINE void ManifestParts::add(RevealedPath&& revealed) { spec.revealed.push_back(std::move(revealed).path); }
PADDOCK_INLINE void ManifestParts::add(BoundSecret&& bound) { spec.secrets.push_back(std::move(bound)); }
PADDOCK_INLINE void ManifestParts::add(Entry&& entry) { spec.entries.push_back(std::move(entry)); }
PADDOCK_INLINE void ManifestParts::add(PathGrant&& grant) { spec.grants.push_back(std::move(grant)); }

PADDOCK_INLINE void ManifestParts::add(std::vector<Entry>&& entries) {
  for (Entry& entry : entries) add(std::move(entry));
}

PADDOCK_INLINE void ManifestParts::add(EnvironmentVariable&& variable) {
  spec.environment[variable.name] = std::move(variable.value);
}

PADDOCK_INLINE void ManifestParts::add(const PathPolicy& policy) {
  for (const auto& path : policy.read_only) spec.policy.read_only.push_back(path);
  for (const auto& path : policy.denied) spec.policy.denied.push_back(path);
}

PADDOCK_INLINE void ManifestParts::add(Toolchains&& wanted) { toolchain_options = std::move(wanted).options; }

PADDOCK_INLINE void ManifestParts::check() {
  spec = spec.checked();
  if (toolchain_options) spec.toolchains = find_toolchains(spec, *toolchain_options);
}

}  // namespace detail
}  // namespace paddock
