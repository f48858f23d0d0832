#pragma once

#include <paddock/sandbox/error.hpp>

namespace paddock {

/// The engine does not have the image, and could not or might not pull it.
struct DockerImageError : SandboxUnavailableError {
  using SandboxUnavailableError::SandboxUnavailableError;
};

}  // namespace paddock
