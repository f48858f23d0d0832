#pragma once

#include <paddock/core/error.hpp>

namespace paddock::detail {

/// An error that must reach the caller of the outermost run. It never becomes a tool's result or a warning.
struct FatalError : Error {
  using Error::Error;
};

}  // namespace paddock::detail
