#pragma once

#include <memory>
#include <string>
#include <utility>

#include <paddock/core/config.hpp>
#include <paddock/core/limits.hpp>

namespace paddock {
namespace detail {

class Masker;

/// Registers `value` as a live secret for as long as the result is held. Returns null for an empty value.
PADDOCK_INLINE std::shared_ptr<const std::string> hold_secret(std::string value);

/// Returns a masker for every Secret that exists now. It skips placeholder words such as "unused", which are given to
/// servers that need no key.
PADDOCK_INLINE std::shared_ptr<const Masker> live_masker();

/// Adds every live Secret to `masker`, including the short ones that only `Masker::hide_strictly` accepts.
PADDOCK_INLINE void hide_live_secrets_strictly(Masker& masker);

/// `text` with every live Secret masked.
PADDOCK_INLINE std::string redact_secrets(std::string text);

}  // namespace detail

/// A credential. It cannot be printed, compared or serialised by accident.
class Secret {
 public:
  Secret() = default;
  Secret(std::string value) : value_(detail::hold_secret(std::move(value))) {}
  Secret(const char* value) : Secret(std::string(value != nullptr ? value : "")) {}

  [[nodiscard]] const std::string& reveal() const {
    static const std::string none;
    return value_ ? *value_ : none;
  }
  [[nodiscard]] bool empty() const { return !value_; }

  /// `text` with each occurrence of the secret masked, for messages that quote a server.
  [[nodiscard]] PADDOCK_INLINE std::string redact(std::string text) const;

 private:
  std::shared_ptr<const std::string> value_;
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/core/secret.ipp>
#endif
