#pragma once

#include <paddock/sandbox/toolchains.hpp>

#include <paddock/detail/platform/this_process.hpp>
#include <paddock/detail/workspace/toolchains/shell_settings.hpp>
#include <paddock/detail/workspace/toolchains/toolchain_search.hpp>

namespace paddock {

PADDOCK_INLINE std::map<std::string, std::string> toolchain_environment() {
  std::map<std::string, std::string> variables;
  for (std::string_view value : detail::os::environment()) {
    const std::string_view name = detail::ascii::take_until(value, "=");
    value = detail::ascii::trim(value);
    if (!value.empty() && detail::is_shell_setting(name)) variables.emplace(name, value);
  }
  return variables;
}

PADDOCK_INLINE ToolchainSpec find_toolchains(const ManifestSpec& manifest, const ToolchainOptions& options) {
  detail::ToolchainPlan plan(manifest, options);
  detail::ToolchainSearch(plan).run();
  detail::add_shell_settings(plan);
  if (plan.spec.paths.size() > limits::toolchain_paths) {
    // Any part of the list could lack the files that cover credentials.
    return {.warnings = {detail::concat({"commands see none of your toolchains, since those need more than ",
                                         std::to_string(limits::toolchain_paths),
                                         " mounts. Grant the ones that the project needs"})}};
  }
  return std::move(plan.spec);
}

}  // namespace paddock
