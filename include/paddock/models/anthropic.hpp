#pragma once

#include <memory>

#include <paddock/agent/model.hpp>
#include <paddock/core/config.hpp>
#include <paddock/models/options.hpp>

namespace paddock {
namespace detail {
class ModelClient;
}

/// A model behind Anthropic's Messages API, on any server that speaks it. Copies share their connections. The API has
/// no stored prompts or server-managed history, and a request that needs one of them throws UserError.
class Anthropic {
 public:
  /// The base URL needs no version: `/v1` is added unless it is there. Throws UserError for a bad URL, or if there is
  /// neither a key nor a base URL. It opens no connection.
  PADDOCK_INLINE explicit Anthropic(ModelOptions options);

  /// Fills what `options` leaves empty from ANTHROPIC_API_KEY, ANTHROPIC_BASE_URL and ANTHROPIC_DEFAULT_MODEL. If there
  /// is no key, ANTHROPIC_AUTH_TOKEN is sent as a bearer token.
  [[nodiscard]] static PADDOCK_INLINE Anthropic from_env(ModelOptions options);
  [[nodiscard]] static PADDOCK_INLINE Anthropic from_env();

  [[nodiscard]] PADDOCK_INLINE ModelResponse respond(const ModelRequest& request) const;
  [[nodiscard]] PADDOCK_INLINE ModelTraits traits() const;

 private:
  std::shared_ptr<detail::ModelClient> client_;
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/models/anthropic/anthropic.ipp>
#endif
