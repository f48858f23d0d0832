#pragma once

#include <typeinfo>

#include <paddock/agent/model_error.hpp>
#include <paddock/core/error.hpp>
#include <paddock/core/usage.hpp>
#include <paddock/detail/engine/repairs.hpp>
#include <paddock/detail/models/server_fault.hpp>

namespace paddock::detail {

template <class E>
void throw_with_usage_if_is(const Error& error, const Usage& spent) {
  if (typeid(error) == typeid(E)) throw ErrorWithUsage<E>(static_cast<const E&>(error), spent);
}

/// Rethrows `error`, which is being handled, so that a run is charged for `spent` too. The error keeps its type, and so
/// one of a caller's own type goes without the usage.
[[noreturn]] inline void rethrow_with_usage(Error& error, const Usage& spent) {
  if (auto* earlier = dynamic_cast<SpentUsage*>(&error)) {
    earlier->usage += spent;
  } else if (spent != Usage{}) {
    throw_with_usage_if_is<ModelServerError>(error, spent);
    throw_with_usage_if_is<ContextLengthError>(error, spent);
    throw_with_usage_if_is<LateServerError>(error, spent);
    throw_with_usage_if_is<ModelConnectionError>(error, spent);
    throw_with_usage_if_is<ModelTimeoutError>(error, spent);
    throw_with_usage_if_is<MalformedReplyError>(error, spent);
    throw_with_usage_if_is<CancelledError>(error, spent);
  }
  throw;
}

}  // namespace paddock::detail
