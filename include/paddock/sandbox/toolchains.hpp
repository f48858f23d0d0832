#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/sandbox/manifest_spec.hpp>

namespace paddock {

namespace limits {
inline constexpr std::size_t toolchain_paths = 512;
}

/// Returns the environment variables of this process that `find_toolchains` reads: paths, versions, the locale and the
/// time zone.
[[nodiscard]] PADDOCK_INLINE std::map<std::string, std::string> toolchain_environment();

struct ToolchainOptions {
  /// The user's variables. Keep them with a saved run to give it the same toolchains when another process resumes it.
  std::map<std::string, std::string> environment = toolchain_environment();
  /// Host folders that commands must not see, such as the one that holds saved runs.
  std::vector<std::filesystem::path> hidden{};
};

/// The manifest part that `toolchains` makes.
struct Toolchains {
  ToolchainOptions options{};
};

/// Gives commands the toolchains that the user's shell would use, with their download caches. Commands cannot change
/// the host's files through them. It works on Isolated; a container's tools come from its image.
inline Toolchains toolchains(ToolchainOptions options = {}) { return {std::move(options)}; }

/// Finds the user's toolchains, and returns the value for `ManifestSpec::toolchains`. The folders that `manifest`
/// copies or mounts are the projects. Their files only select among what the options lead to, and none of their code
/// runs.
[[nodiscard]] PADDOCK_INLINE ToolchainSpec find_toolchains(const ManifestSpec& manifest,
                                                           const ToolchainOptions& options = {});

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/workspace/toolchains/toolchains.ipp>
#endif
