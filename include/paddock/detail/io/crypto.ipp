#pragma once

#include <paddock/detail/io/crypto.hpp>

#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/rand.h>

#include <algorithm>
#include <climits>
#include <utility>

#include <paddock/core/error.hpp>
#include <paddock/core/limits.hpp>
#include <paddock/core/text.hpp>

namespace paddock::detail {
namespace openssl {

inline constexpr std::size_t nonce_bytes = 12;
inline constexpr std::size_t tag_bytes = 16;

template <class Result>
Result require(Result result, std::string_view action) {
  if (!result) throw Error(concat({"OpenSSL failed to ", action}));
  return result;
}

inline unsigned char* output(char* bytes) { return reinterpret_cast<unsigned char*>(bytes); }

// Never returns null, which OpenSSL would take to mean "keep the previous value".
inline const unsigned char* input(std::string_view bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.empty() ? "" : bytes.data());
}

// Looking an algorithm up takes a lock and costs more than hashing a small file, so each is looked up once.
inline const EVP_MD* sha256_algorithm() {
  static const EVP_MD* const algorithm = require(EVP_MD_fetch(nullptr, "SHA256", nullptr), "load SHA-256");
  return algorithm;
}

inline const EVP_CIPHER* gcm_algorithm() {
  static const EVP_CIPHER* const algorithm = require(EVP_CIPHER_fetch(nullptr, "AES-256-GCM", nullptr), "load AES");
  return algorithm;
}

inline const EVP_MAC_CTX* hmac_prototype() {
  static const EVP_MAC_CTX* const prototype = [] {
    EVP_MAC* algorithm = require(EVP_MAC_fetch(nullptr, "HMAC", nullptr), "load HMAC");
    EVP_MAC_CTX* context = require(EVP_MAC_CTX_new(algorithm), "load HMAC");
    std::string digest = "SHA256";
    const std::array parameters{OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, digest.data(), 0),
                                OSSL_PARAM_construct_end()};
    const Digest key;
    require(EVP_MAC_init(context, input(key.view()), key.bytes.size(), parameters.data()), "load HMAC");
    return context;
  }();
  return prototype;
}

/// One AES-256-GCM message, in either direction.
class Gcm {
 public:
  enum Direction : std::uint8_t { decrypt, encrypt };

  Gcm(Direction direction, const Digest& key, std::string_view nonce, std::string_view associated)
      : context_(require(EVP_CIPHER_CTX_new(), "start AES"), EVP_CIPHER_CTX_free) {
    require(EVP_CipherInit_ex2(context_.get(), gcm_algorithm(), input(key.view()), input(nonce), direction, nullptr),
            "start AES");
    transform(associated, nullptr);
  }

  void transform(std::string_view bytes, char* out) {
    while (!bytes.empty()) {
      const auto piece = bytes.substr(0, 1024 * limits::mib);  // lengths are ints
      int written = 0;
      require(EVP_CipherUpdate(context_.get(), output(out), &written, input(piece), static_cast<int>(piece.size())),
              "run AES");
      bytes.remove_prefix(piece.size());
      if (out != nullptr) out += written;
    }
  }

  bool finish() {
    std::array<unsigned char, tag_bytes> unused{};
    int written = 0;
    return EVP_CipherFinal_ex(context_.get(), unused.data(), &written) == 1;
  }

  void exchange_tag(int request, char* tag) {
    require(EVP_CIPHER_CTX_ctrl(context_.get(), request, tag_bytes, tag) == 1, "run AES");
  }

 private:
  std::unique_ptr<EVP_CIPHER_CTX, decltype(&EVP_CIPHER_CTX_free)> context_;
};

}  // namespace openssl

PADDOCK_INLINE Sha256::Sha256()
    : context_(openssl::require(EVP_MD_CTX_new(), "hash"),
               [](void* context) { EVP_MD_CTX_free(static_cast<EVP_MD_CTX*>(context)); }) {
  openssl::require(EVP_DigestInit_ex2(static_cast<EVP_MD_CTX*>(context_.get()), openssl::sha256_algorithm(), nullptr),
                   "hash");
}

PADDOCK_INLINE void Sha256::update(std::string_view bytes) {
  openssl::require(EVP_DigestUpdate(static_cast<EVP_MD_CTX*>(context_.get()), bytes.data(), bytes.size()), "hash");
}

PADDOCK_INLINE Digest Sha256::finish() {
  auto* context = static_cast<EVP_MD_CTX*>(context_.get());
  Digest digest;
  openssl::require(EVP_DigestFinal_ex(context, openssl::output(digest.bytes.data()), nullptr), "hash");
  openssl::require(EVP_DigestInit_ex2(context, nullptr, nullptr), "hash");
  return digest;
}

PADDOCK_INLINE Digest sha256(std::string_view bytes) {
  Digest digest;
  openssl::require(EVP_Digest(bytes.data(), bytes.size(), openssl::output(digest.bytes.data()), nullptr,
                              openssl::sha256_algorithm(), nullptr),
                   "hash");
  return digest;
}

PADDOCK_INLINE Digest hmac_sha256(std::string_view key, std::string_view message) {
  const std::unique_ptr<EVP_MAC_CTX, decltype(&EVP_MAC_CTX_free)> context(EVP_MAC_CTX_dup(openssl::hmac_prototype()),
                                                                          EVP_MAC_CTX_free);
  Digest code;
  std::size_t written = 0;
  openssl::require(context && EVP_MAC_init(context.get(), openssl::input(key), key.size(), nullptr) &&
                       EVP_MAC_update(context.get(), openssl::input(message), message.size()) &&
                       EVP_MAC_final(context.get(), openssl::output(code.bytes.data()), &written, code.bytes.size()),
                   "compute an HMAC");
  return code;
}

PADDOCK_INLINE Digest hkdf_sha256(std::string_view secret, std::string_view salt, std::string_view purpose) {
  return hmac_sha256(hmac_sha256(salt, secret).view(), concat({purpose, "\x01"}));
}

PADDOCK_INLINE std::optional<std::string> from_base64(std::string_view text) {
  const std::size_t padding = text.size() - std::min(text.find('='), text.size());
  if (text.size() % 4 != 0 || text.size() > INT_MAX || padding > 2 || (padding > 0 && text.back() != '=')) {
    return std::nullopt;
  }
  std::string bytes(text.size() / 4 * 3, '\0');
  const int size = EVP_DecodeBlock(openssl::output(bytes.data()), openssl::input(text), static_cast<int>(text.size()));
  if (std::cmp_not_equal(size, bytes.size())) return std::nullopt;
  bytes.resize(bytes.size() - padding);
  return bytes;
}

PADDOCK_INLINE std::string random_bytes(std::size_t count) {
  std::string bytes(count, '\0');
  openssl::require(RAND_bytes_ex(nullptr, openssl::output(bytes.data()), count, 0) == 1, "make random bytes");
  return bytes;
}

PADDOCK_INLINE std::string seal(const Digest& key, std::string_view plaintext, std::string_view associated) {
  using namespace openssl;
  std::string sealed = random_bytes(nonce_bytes);
  Gcm gcm(Gcm::encrypt, key, sealed, associated);
  sealed.resize(nonce_bytes + plaintext.size() + tag_bytes);
  gcm.transform(plaintext, &sealed[nonce_bytes]);
  require(gcm.finish(), "run AES");
  gcm.exchange_tag(EVP_CTRL_AEAD_GET_TAG, &sealed[sealed.size() - tag_bytes]);
  return sealed;
}

PADDOCK_INLINE std::optional<std::string> unseal(const Digest& key, std::string_view sealed,
                                                 std::string_view associated) {
  using namespace openssl;
  if (sealed.size() < nonce_bytes + tag_bytes) return std::nullopt;
  Gcm gcm(Gcm::decrypt, key, sealed.substr(0, nonce_bytes), associated);
  std::string plaintext(sealed.size() - nonce_bytes - tag_bytes, '\0');
  gcm.transform(sealed.substr(nonce_bytes, plaintext.size()), plaintext.data());
  std::string tag(sealed.substr(sealed.size() - tag_bytes));
  gcm.exchange_tag(EVP_CTRL_AEAD_SET_TAG, tag.data());
  if (!gcm.finish()) return std::nullopt;
  return plaintext;
}

}  // namespace paddock::detail
