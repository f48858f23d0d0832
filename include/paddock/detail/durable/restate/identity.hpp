#pragma once

#include <openssl/evp.h>

#include <algorithm>
#include <chrono>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/error.hpp>
#include <paddock/core/json.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/io/crypto.hpp>

namespace paddock::detail::restate {

/// Verifies that a request comes from the server, which sends a JSON Web Token for the path, signed with Ed25519.
class Identity {
 public:
  /// Throws UserError for a key that is not in Restate's format.
  explicit Identity(const std::vector<std::string>& keys) {
    for (const std::string& key : keys) keys_.push_back(read_key(key));
  }

  /// Returns why the request must be rejected, or an empty string to accept it. Without keys, every request is
  /// accepted.
  [[nodiscard]] std::string_view rejection_reason(std::string_view scheme, std::string_view token,
                                                  std::string_view path,
                                                  std::chrono::system_clock::time_point now) const {
    if (keys_.empty()) return {};
    if (scheme != "v1") return "it is not signed";
    const std::size_t first_dot = token.find('.');
    const std::size_t last_dot = token.rfind('.');
    if (first_dot == last_dot) return "its token is malformed";
    const std::string signature = from_base64url(token.substr(last_dot + 1));
    const auto signed_it = [&](const Digest& key) { return verify(key, token.substr(0, last_dot), signature); };
    if (std::ranges::none_of(keys_, signed_it)) return "it is not signed with one of identity_keys";

    const Json claims =
        Json::parse(from_base64url(token.substr(first_dot + 1, last_dot - first_dot - 1)), nullptr, false);
    if (string_member(claims, "aud") != path) return "it is signed for another path";
    const auto seconds = std::chrono::duration_cast<std::chrono::seconds>(now.time_since_epoch()).count();
    const Json& from = member(claims, "nbf");
    const Json& until = member(claims, "exp");
    if (!from.is_number() || !until.is_number() || from > seconds || until < seconds) {
      return "its signature has expired, or the clocks differ";
    }
    return {};
  }

 private:
  /// Parses a key, which is a prefix followed by 32 bytes in base 58.
  static Digest read_key(std::string_view text) {
    constexpr std::string_view prefix = "publickeyv1_";
    constexpr std::string_view digits = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz";
    constexpr std::size_t fewest_digits = 32;
    constexpr const char* malformed = "each of identity_keys must be a key as Restate logs it: publickeyv1_...";
    if (!text.starts_with(prefix) || text.size() < prefix.size() + fewest_digits) throw UserError(malformed);
    Digest key;
    for (const char digit : text.substr(prefix.size())) {
      std::size_t carry = digits.find(digit);
      if (carry == std::string_view::npos) throw UserError(malformed);
      for (auto byte = key.bytes.rbegin(); byte != key.bytes.rend(); ++byte, carry >>= 8U) {
        carry += static_cast<unsigned char>(*byte) * digits.size();
        *byte = static_cast<char>(carry & 0xFFU);
      }
      if (carry != 0) throw UserError(malformed);
    }
    return key;
  }

  static std::string from_base64url(std::string_view text) {
    std::string padded(text);
    std::ranges::replace(padded, '-', '+');
    std::ranges::replace(padded, '_', '/');
    padded.append((4 - padded.size() % 4) % 4, '=');
    return from_base64(padded).value_or("");
  }

  static bool verify(const Digest& key, std::string_view message, std::string_view signature) {
    const auto bytes = [](std::string_view text) { return reinterpret_cast<const unsigned char*>(text.data()); };
    const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> loaded(
        EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, nullptr, bytes(key.view()), key.bytes.size()), EVP_PKEY_free);
    const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
    return loaded && context && EVP_DigestVerifyInit(context.get(), nullptr, nullptr, nullptr, loaded.get()) == 1 &&
           EVP_DigestVerify(context.get(), bytes(signature), signature.size(), bytes(message), message.size()) == 1;
  }

  std::vector<Digest> keys_;
};

}  // namespace paddock::detail::restate
