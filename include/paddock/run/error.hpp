#pragma once

#include <exception>

#include <paddock/core/error.hpp>

namespace paddock {

/// The run reached its turn limit. Resuming grants the same number of turns again.
struct MaxTurnsError : Error {
  using Error::Error;
};

/// The model kept repeating calls that failed in the same way, although it was told so. Resuming starts the counts of
/// repeats and of turns again.
struct RepeatedCallError : MaxTurnsError {
  using MaxTurnsError::MaxTurnsError;
};

struct BudgetError : Error {
  using Error::Error;
};

/// `RunOptions::timeout` has passed.
struct RunTimeoutError : Error {
  using Error::Error;
};

/// A hook, guardrail or other callback threw something other than a paddock::Error, which is nested in this one.
struct CallbackError : Error, std::nested_exception {
  using Error::Error;
};

struct RunNotFoundError : StoreError {
  using StoreError::StoreError;
};

/// The run has no step of that number, or has not finished it.
struct StepNotFoundError : UserError {
  using UserError::UserError;
};

/// A saved run is cut short, altered, or of a newer version.
struct UnreadableRunError : StoreError {
  using StoreError::StoreError;
};

/// Runs are missing from the store's database, so garbage collection cannot tell which snapshots they need.
struct LostRunsError : StoreError {
  using StoreError::StoreError;
};

/// Another process or thread is driving the run.
struct RunBusyError : StoreError {
  using StoreError::StoreError;
};

/// The run has advanced since this state was taken, so the state's decisions have already been used.
struct StaleStateError : StoreError {
  using StoreError::StoreError;
};

}  // namespace paddock
