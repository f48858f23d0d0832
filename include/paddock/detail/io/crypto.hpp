#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <paddock/core/config.hpp>
#include <paddock/detail/core/encoding.hpp>

// Hashes and encryption. All of it may be used from many threads, and throws Error if OpenSSL itself fails.
namespace paddock::detail {

/// 256 bits: a hash, an authentication code or a key.
struct Digest {
  std::array<char, 32> bytes{};

  [[nodiscard]] std::string_view view() const { return {bytes.data(), bytes.size()}; }
  [[nodiscard]] std::string hex() const { return to_hex(view()); }
  auto operator<=>(const Digest&) const = default;
};

/// SHA-256 of bytes that arrive in pieces.
class Sha256 {
 public:
  PADDOCK_INLINE Sha256();
  PADDOCK_INLINE void update(std::string_view bytes);

  /// The hash of all pieces so far. The object then starts afresh.
  [[nodiscard]] PADDOCK_INLINE Digest finish();

 private:
  std::unique_ptr<void, void (*)(void*)> context_;
};

PADDOCK_INLINE Digest sha256(std::string_view bytes);
PADDOCK_INLINE Digest hmac_sha256(std::string_view key, std::string_view message);

/// The first 32 bytes of HKDF-SHA-256 (RFC 5869). It does not make a guessable secret harder to guess.
PADDOCK_INLINE Digest hkdf_sha256(std::string_view secret, std::string_view salt, std::string_view purpose);

/// Undoes `to_base64`. Empty if `text` is not padded base64.
PADDOCK_INLINE std::optional<std::string> from_base64(std::string_view text);

/// Returns random bytes that are suitable for keys.
PADDOCK_INLINE std::string random_bytes(std::size_t count);

/// Encrypts with AES-256-GCM, and gives a random 12-byte nonce, the ciphertext and a 16-byte tag, joined.
/// `associated` is authenticated but not included. One key is good for 2^32 calls.
PADDOCK_INLINE std::string seal(const Digest& key, std::string_view plaintext, std::string_view associated);

/// Undoes `seal`. Empty if the key or `associated` differs, or `sealed` was altered.
PADDOCK_INLINE std::optional<std::string> unseal(const Digest& key, std::string_view sealed,
                                                 std::string_view associated);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/io/crypto.ipp>
#endif
