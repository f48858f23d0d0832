#pragma once

#include <paddock/core/error.hpp>

namespace paddock::durable {

/// The engine refused a request, or answered what cannot be read.
struct EngineError : Error {
  using Error::Error;
};

/// The engine cannot be reached, or is too busy. A Client tries again.
struct EngineUnavailableError : EngineError {
  using EngineError::EngineError;
};

/// A worker did not finish a step, and the run is unharmed. The engine is to give the same task to any worker, with
/// back-off and without a limit. The message is fit for the engine's records.
struct StepError : Error {
  using Error::Error;
};

}  // namespace paddock::durable
