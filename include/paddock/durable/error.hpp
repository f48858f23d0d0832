#pragma once

#include <paddock/core/error.hpp>

namespace paddock::durable {

/// The engine refused a request, or sent a response that cannot be read.
struct EngineError : Error {
  using Error::Error;
};

/// The engine cannot be reached, or is too busy. A Client tries again.
struct EngineUnavailableError : EngineError {
  using EngineError::EngineError;
};

/// A worker did not finish a step, but the run is intact. The engine must give the same task to a worker again, with
/// back-off and without a limit on attempts. The message is safe to keep in the engine's records.
struct StepError : Error {
  using Error::Error;
};

}  // namespace paddock::durable
