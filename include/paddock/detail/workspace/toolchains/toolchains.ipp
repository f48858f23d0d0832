#pragma once

#include <paddock/sandbox/toolchains.hpp>

#include <algorithm>
#include <array>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/detail/platform/program_output.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/detail/workspace/git/git_settings.hpp>
#include <paddock/detail/workspace/toolchains/toolchain_plan.hpp>
#include <paddock/detail/workspace/toolchains/toolchain_search.hpp>

namespace paddock {
namespace detail {

/// Returns whether a variable is passed to commands unchanged.
inline bool is_passed_setting(std::string_view name) {
  // The locale's categories are listed, since people send secrets through SSH under other names that start with LC_.
  constexpr std::array names{"LANG",          "LANGUAGE",         "LC_ALL",           "LC_COLLATE",    "LC_CTYPE",
                             "LC_MESSAGES",   "LC_MONETARY",      "LC_NUMERIC",       "LC_TIME",       "TZ",
                             "PYENV_VERSION", "NODENV_VERSION",   "RUSTUP_TOOLCHAIN", "GOENV_VERSION", "GOTOOLCHAIN",
                             "UV_PYTHON",     "CONDA_DEFAULT_ENV"};
  return std::ranges::count(names, name) != 0 ||
         ((name.starts_with("ASDF_") || name.starts_with("MISE_")) && name.ends_with("_VERSION"));
}

/// These variables are passed to commands only if the folder that they name is visible.
inline constexpr std::array installation_variables{"VIRTUAL_ENV", "CONDA_PREFIX", "GOROOT",  "JAVA_HOME",
                                                   "MAVEN_HOME",  "GRADLE_HOME",  "ASDF_DIR"};

/// Whether the search for toolchains reads the variable.
inline bool is_shell_setting(std::string_view name) {
  constexpr std::array roots{"HOME",
                             "PATH",
                             "PWD",
                             "XDG_DATA_HOME",
                             "XDG_CACHE_HOME",
                             "XDG_CONFIG_HOME",
                             "GIT_CONFIG_GLOBAL",
                             "PYENV_ROOT",
                             "NODENV_ROOT",
                             "GOENV_ROOT",
                             "UV_PYTHON_INSTALL_DIR",
                             "UV_TOOL_DIR",
                             "UV_CACHE_DIR",
                             "WORKON_HOME",
                             "CONDA_EXE",
                             "MAMBA_ROOT_PREFIX",
                             "RUSTUP_HOME",
                             "CARGO_HOME",
                             "NVM_DIR",
                             "FNM_DIR",
                             "VOLTA_HOME",
                             "ASDF_DATA_DIR",
                             "MISE_DATA_DIR",
                             "SDKMAN_DIR",
                             "GOPATH",
                             "GOMODCACHE",
                             "GRADLE_USER_HOME",
                             "npm_config_cache",
                             "NPM_CONFIG_CACHE"};
  return is_passed_setting(name) || std::ranges::count(installation_variables, name) != 0 ||
         std::ranges::count(roots, name) != 0;
}

/// Returns the user's name, e-mail address and default branch as a git configuration file. They are read with the
/// system's git, outside any repository.
inline std::string git_identity(const ToolchainPlan& plan) {
  Launch git{.argv = {"git", "config", "-z", "--get-regexp", R"(^(user\.(name|email)|init\.defaultbranch)$)"},
             .env = {{"PATH", "/usr/local/bin:/usr/bin:/bin"}, {"GIT_DIR", "/dev/null"}}};
  for (const char* name : {"HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"}) {
    if (const auto path = plan.folder(name); !path.empty()) git.env[name] = path;
  }
  const std::string found = program_output(git).value_or("");
  std::string file;
  for (std::string_view value : split_records(found, '\0')) {
    std::string_view key = ascii::take_until(value, "\n");
    const std::string_view section = ascii::take_until(key, ".");
    file += concat({"[", section, "]\n\t", key, " = ", quote_git_value(value), "\n"});
  }
  return file;
}

inline void add_shell_settings(ToolchainPlan& plan) {
  auto& environment = plan.spec.environment;
  for (const auto& [name, value] : plan.variables()) {
    if (is_passed_setting(name)) environment[name] = value;
  }
  for (const char* name : installation_variables) {
    const std::filesystem::path given = plan.folder(name);
    if (given.empty()) continue;
    const auto shown = plan.is_visible(given / "bin") ? given : host::real(given);
    if (plan.is_visible(shown / "bin")) environment[name] = shown;
  }
  if (!environment.contains("CONDA_PREFIX")) environment.erase("CONDA_DEFAULT_ENV");

  constexpr std::string_view zones = "/usr/share/zoneinfo/";
  const std::string zone = host::real("/etc/localtime");
  if (zone.starts_with(zones)) environment.try_emplace("TZ", zone.substr(zones.size()));
  if (std::string identity = git_identity(plan); !identity.empty()) {
    plan.add(".gitconfig", toolchain::Text{std::move(identity)});
  }
}

}  // namespace detail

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
  detail::ToolchainPlan plan(manifest, options.environment, options.hidden);
  detail::ToolchainSearch(plan).run();
  detail::add_shell_settings(plan);
  if (plan.spec.paths.size() > limits::toolchain_paths) {
    // A truncated list could lack the entries that hide credentials, so nothing is exposed.
    return {.warnings = {detail::concat({"commands see none of your toolchains, since those need more than ",
                                         std::to_string(limits::toolchain_paths),
                                         " mounts. Grant the ones that the project needs"})}};
  }
  return std::move(plan.spec);
}

}  // namespace paddock
