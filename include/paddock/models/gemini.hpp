#pragma once

#include <memory>

#include <paddock/agent/model.hpp>
#include <paddock/core/config.hpp>
#include <paddock/models/options.hpp>

namespace paddock {
namespace detail {
class ModelClient;
}

/// A model behind Google's Gemini API (`generateContent`). Copies share their connections. A request that needs a
/// stored prompt, server-managed history or a hosted tool that Gemini lacks throws UserError.
class Gemini {
 public:
  /// `/v1beta` is added to a base URL that does not end in a version. Throws UserError for a bad URL, or if there is
  /// neither a key nor a base URL. It opens no connection.
  PADDOCK_INLINE explicit Gemini(ModelOptions options);

  /// Fills what `options` leaves empty from GEMINI_API_KEY, GOOGLE_GEMINI_BASE_URL and GEMINI_DEFAULT_MODEL.
  [[nodiscard]] static PADDOCK_INLINE Gemini from_env(ModelOptions options);
  [[nodiscard]] static PADDOCK_INLINE Gemini from_env();

  [[nodiscard]] PADDOCK_INLINE ModelResponse respond(const ModelRequest& request) const;
  [[nodiscard]] PADDOCK_INLINE ModelTraits traits() const;

 private:
  std::shared_ptr<detail::ModelClient> client_;
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/models/gemini/gemini.ipp>
#endif
