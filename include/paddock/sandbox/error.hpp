#pragma once

#include <paddock/core/error.hpp>

namespace paddock {

/// An operation on a sandbox failed. Thrown by a tool, it goes back to the model.
struct SandboxError : Error {
  using Error::Error;
};

/// The sandbox cannot be started or reached. It ends the run.
struct SandboxUnavailableError : SandboxError {
  using SandboxError::SandboxError;
};

/// A path leaves the workspace, or the path policy forbids the access.
struct PathError : SandboxError {
  using SandboxError::SandboxError;
};

struct FileNotFoundError : SandboxError {
  using SandboxError::SandboxError;
};

}  // namespace paddock
