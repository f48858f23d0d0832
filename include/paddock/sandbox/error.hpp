#pragma once

#include <concepts>
#include <utility>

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

/// There is no kept sandbox with the given id. A snapshot may still bring its files back.
struct SandboxGoneError : SandboxUnavailableError {
  using SandboxUnavailableError::SandboxUnavailableError;
};

/// The sandbox is open in another session, in this process or another.
struct SandboxBusyError : SandboxUnavailableError {
  using SandboxUnavailableError::SandboxUnavailableError;
};

/// A path leaves the workspace, or the path policy forbids the access.
struct PathError : SandboxError {
  using SandboxError::SandboxError;
};

struct FileNotFoundError : SandboxError {
  using SandboxError::SandboxError;
};

/// The mode or the owner of a file or a folder forbids the access.
struct FilePermissionError : SandboxError {
  using SandboxError::SandboxError;
};

namespace detail {

/// Runs `action` and swallows any exception, as for clean-up in a destructor. Returns whether `action` succeeded.
template <std::invocable Action>
bool ignoring_errors(Action&& action) noexcept {
  try {
    std::forward<Action>(action)();
    return true;
  } catch (...) {
    return false;
  }
}

}  // namespace detail
}  // namespace paddock
