#pragma once

#include <memory>

#include <paddock/agent/model.hpp>
#include <paddock/core/config.hpp>
#include <paddock/models/options.hpp>

namespace paddock {
namespace detail {
class ModelClient;
}

/// A model behind OpenAI's Responses API, on any server that speaks it. Copies share their connections.
class OpenAI {
 public:
  /// Throws UserError for a bad URL, or if there is neither a key nor a base URL. It opens no connection.
  PADDOCK_INLINE explicit OpenAI(ModelOptions options);

  /// Fills what `options` leaves empty from OPENAI_API_KEY, OPENAI_BASE_URL, OPENAI_DEFAULT_MODEL, OPENAI_ORG_ID and
  /// OPENAI_PROJECT_ID.
  [[nodiscard]] static PADDOCK_INLINE OpenAI from_env(ModelOptions options);
  [[nodiscard]] static PADDOCK_INLINE OpenAI from_env();

  [[nodiscard]] PADDOCK_INLINE ModelResponse respond(const ModelRequest& request) const;
  [[nodiscard]] PADDOCK_INLINE ModelTraits traits() const;

 private:
  std::shared_ptr<detail::ModelClient> client_;
};

/// Like `OpenAI`, but uses the Chat Completions API, which has no hosted tools, stored prompts or server-managed
/// history. A request that needs one of them throws UserError.
class ChatCompletions {
 public:
  PADDOCK_INLINE explicit ChatCompletions(ModelOptions options);

  [[nodiscard]] static PADDOCK_INLINE ChatCompletions from_env(ModelOptions options = {});

  [[nodiscard]] PADDOCK_INLINE ModelResponse respond(const ModelRequest& request) const;
  [[nodiscard]] PADDOCK_INLINE ModelTraits traits() const;

 private:
  std::shared_ptr<detail::ModelClient> client_;
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/models/openai.ipp>
#endif
