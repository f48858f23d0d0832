#pragma once

#include <paddock/sandbox/error.hpp>

namespace paddock {

/// The engine does not have the image, and either failed or was not allowed to pull it.
struct DockerImageError : SandboxUnavailableError {
  using SandboxUnavailableError::SandboxUnavailableError;
};

}  // namespace paddock
