#pragma once

#include <exception>

#include <paddock/core/error.hpp>

namespace paddock {

/// Resuming grants the same number of turns again.
struct MaxTurnsError : Error {
  using Error::Error;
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

/// A saved run is cut short, altered, or of a newer version.
struct UnreadableRunError : StoreError {
  using StoreError::StoreError;
};

/// The store's database lacks runs that it once had, so what they need cannot be told from garbage.
struct LostRunsError : StoreError {
  using StoreError::StoreError;
};

/// Another process or thread is driving the run.
struct RunBusyError : StoreError {
  using StoreError::StoreError;
};

/// The run has moved on since this state was taken, so its decisions have been used.
struct StaleStateError : StoreError {
  using StoreError::StoreError;
};

}  // namespace paddock
