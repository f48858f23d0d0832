#pragma once

#include <functional>
#include <utility>
#include <vector>

#include <paddock/agent/model.hpp>
#include <paddock/core/config.hpp>

namespace paddock {

/// Whether another model might succeed after this error: the server is unreachable, slow, overloaded, out of quota or
/// failing. A bad key or a bad request does not count.
[[nodiscard]] PADDOCK_INLINE bool is_outage(const ModelError& error);

/// Asks each model in turn until one answers, starting from the first for every request. Each switch is a `Retrying`
/// event, and `ModelResponse::model` says who answered. The settings' model name, extra headers and extra body
/// fields go to the first alone.
class Fallback {
 public:
  template <Model First, Model Second, Model... Rest>
  Fallback(First first, Second second, Rest... rest)
      : models_{AnyModel(std::move(first)), AnyModel(std::move(second)), AnyModel(std::move(rest))...} {}

  /// Returns a copy that tries the next model after the errors that `condition` accepts, instead of using `is_outage`.
  [[nodiscard]] PADDOCK_INLINE Fallback when(std::function<bool(const ModelError&)> condition) const;

  /// Throws the error of the last model that was asked.
  [[nodiscard]] PADDOCK_INLINE ModelResponse respond(const ModelRequest& request) const;
  [[nodiscard]] PADDOCK_INLINE ModelTraits traits() const;

 private:
  std::vector<AnyModel> models_;
  std::function<bool(const ModelError&)> condition_ = is_outage;
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/models/fallback.ipp>
#endif
