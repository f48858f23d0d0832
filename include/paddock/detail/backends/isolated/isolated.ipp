#pragma once

#include <paddock/backends/isolated.hpp>

#include <algorithm>

#include <paddock/detail/backends/isolated/isolated_driver.hpp>
#include <paddock/detail/backends/isolated/system_settings.hpp>

namespace paddock {

PADDOCK_INLINE Isolated::Isolated() : Isolated(IsolatedOptions{}) {}

PADDOCK_INLINE Isolated::Isolated(IsolatedOptions options)
    : options_(std::move(options)), folders_(options_.folder, name, options_.deletes_in_background) {}

PADDOCK_DEFINE_VALUE(Isolated);

PADDOCK_INLINE bool Isolated::exposes(const std::filesystem::path& host_path, const ManifestSpec& manifest) {
  const auto real = [](const std::filesystem::path& path) {
    std::error_code error;
    const auto absolute = std::filesystem::absolute(path, error);
    const auto canonical = std::filesystem::weakly_canonical(absolute, error);
    return error ? absolute.lexically_normal() : canonical;
  };
  const auto path = real(host_path);
  std::vector<std::filesystem::path> shown(detail::system_folders.begin(), detail::system_folders.end());
  if (detail::is_within(path.native(), "/etc")) std::ranges::move(detail::shown_etc_paths(), std::back_inserter(shown));
  for (const auto& entry : manifest.entries) {
    const auto* mount = std::get_if<source::Mount>(&entry.source);
    if (mount != nullptr && !mount->cloud) shown.push_back(mount->host);
  }
  for (const auto& grant : manifest.grants) shown.push_back(grant.path);
  for (const auto& tool : manifest.toolchains.paths) {
    if (const auto* host = detail::host_of(tool)) shown.push_back(*host);
  }
  return std::ranges::any_of(
      shown, [&](const auto& folder) { return detail::is_within(path.native(), real(folder).native()); });
}

PADDOCK_INLINE bool Isolated::has_room_for(const std::filesystem::path& folder) {
  SessionDriver::Identity planned{.root = std::string(detail::sandbox_workspace)};
  detail::plan_host_paths({.entries = {{".", source::LocalDir{folder}}}}, HostPaths::shown, detail::MountNames::any,
                          planned);
  return planned.warnings.empty();
}

PADDOCK_INLINE void Isolated::check(const ManifestSpec& manifest) const {
  if (options_.unprivileged_user == 0) throw UserError("IsolatedOptions::unprivileged_user must not be root");
  options_.limits.check();
  if ((options_.network.mode() == Network::Mode::allowlist || !manifest.secrets.empty()) &&
      std::ranges::count(manifest.ports, detail::egress_port) != 0) {
    throw UserError("cannot expose the port " + std::to_string(detail::egress_port) + ": the sandbox's proxy uses it");
  }
  for (const auto& grant : manifest.grants) {
    detail::check_grant_path(grant.path.native(), manifest);
    if (grant.path.native() == "/dev") throw UserError("cannot grant '/dev': the sandbox has its own");
  }
  if (exposes(folders_.base(), manifest)) {
    throw UserError(detail::concat({"cannot keep sandboxes in '", printable(folders_.base().native()),
                                    "': commands could see it through a system folder, a mount or a grant. Choose "
                                    "another place with the backend's `folder` option or TMPDIR"}));
  }
}

PADDOCK_INLINE std::unique_ptr<SessionDriver> Isolated::create(const ManifestSpec& manifest,
                                                               const std::stop_token&) const {
  check(manifest);
  const detail::EgressPlan egress(options_.network, options_.proxy, manifest.secrets);
  return std::make_unique<detail::IsolatedDriver>(folders_.create(), manifest, options_, egress);
}

PADDOCK_INLINE std::unique_ptr<SessionDriver> Isolated::attach(std::string_view id, const ManifestSpec& manifest,
                                                               const std::stop_token&) const {
  check(manifest);
  const detail::EgressPlan egress(options_.network, options_.proxy, manifest.secrets);
  return std::make_unique<detail::IsolatedDriver>(folders_.attach(id), manifest, options_, egress);
}

}  // namespace paddock
