#pragma once

#include <filesystem>
#include <stop_token>
#include <string>

#include <paddock/core/config.hpp>
#include <paddock/sandbox/manifest_spec.hpp>

namespace paddock::detail {

/// Checks the whole of `repo` out into a new or empty host folder, with the host's git, and returns the commit.
/// No credential is left in the folder or put in a message. Throws SandboxError.
PADDOCK_INLINE std::string fetch_git(const source::GitRepo& repo, const std::filesystem::path& folder,
                                     const std::stop_token& stop = {});

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/workspace/git/git_source.ipp>
#endif
