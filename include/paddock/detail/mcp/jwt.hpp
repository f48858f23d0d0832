#pragma once

#include <openssl/bio.h>
#include <openssl/ec.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/pem.h>

#include <algorithm>
#include <memory>
#include <string>
#include <string_view>

#include <paddock/core/error.hpp>
#include <paddock/core/json.hpp>
#include <paddock/core/secret.hpp>
#include <paddock/core/text.hpp>

namespace paddock::detail::mcp {

inline std::string to_base64url(std::string_view bytes) {
  std::string text = to_base64(bytes);
  std::ranges::replace(text, '+', '-');
  std::ranges::replace(text, '/', '_');
  std::erase(text, '=');
  return text;
}

/// Signs JSON Web Tokens with ES256 or RS256, depending on the type of the key.
class JwtSigner {
 public:
  explicit JwtSigner(const Secret& pem) {
    const std::string& text = pem.reveal();
    const std::unique_ptr<BIO, decltype(&BIO_free)> source(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())),
                                                           BIO_free);
    // Without this callback, OpenSSL would prompt on the terminal.
    const auto no_password = [](char*, int, int, void*) { return 0; };
    key_.reset(PEM_read_bio_PrivateKey(source.get(), nullptr, no_password, nullptr));
    ERR_clear_error();
    elliptic_ = key_ && EVP_PKEY_is_a(key_.get(), "EC") == 1 && EVP_PKEY_get_bits(key_.get()) == 256;
    if (!elliptic_ && (!key_ || EVP_PKEY_is_a(key_.get(), "RSA") != 1)) {
      throw UserError("private_key must be a P-256 or RSA key, as PEM and with no password");
    }
  }

  [[nodiscard]] std::string sign(const Json& claims) const {
    const Json header{{"alg", elliptic_ ? "ES256" : "RS256"}, {"typ", "JWT"}};
    const std::string text = concat({to_base64url(dump_json(header)), ".", to_base64url(dump_json(claims))});
    const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
    auto size = static_cast<std::size_t>(EVP_PKEY_get_size(key_.get()));
    std::string signature(size, '\0');
    require(context && EVP_DigestSignInit(context.get(), nullptr, EVP_sha256(), nullptr, key_.get()) == 1 &&
            EVP_DigestSign(context.get(), reinterpret_cast<unsigned char*>(signature.data()), &size,
                           reinterpret_cast<const unsigned char*>(text.data()), text.size()) == 1);
    signature.resize(size);
    return concat({text, ".", to_base64url(elliptic_ ? der_to_raw(signature) : signature)});
  }

 private:
  static void require(bool done) {
    if (!done) throw Error("OpenSSL cannot sign with private_key");
  }

  /// OpenSSL encodes an ECDSA signature in DER, but a JWT needs its two numbers concatenated.
  static std::string der_to_raw(const std::string& der) {
    constexpr int half = 32;
    const auto* from = reinterpret_cast<const unsigned char*>(der.data());
    const std::unique_ptr<ECDSA_SIG, decltype(&ECDSA_SIG_free)> pair(
        d2i_ECDSA_SIG(nullptr, &from, static_cast<long>(der.size())), ECDSA_SIG_free);
    std::string bare(std::size_t{2} * half, '\0');
    auto* to = reinterpret_cast<unsigned char*>(bare.data());
    require(pair && BN_bn2binpad(ECDSA_SIG_get0_r(pair.get()), to, half) == half &&
            BN_bn2binpad(ECDSA_SIG_get0_s(pair.get()), to + half, half) == half);
    return bare;
  }

  std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key_{nullptr, EVP_PKEY_free};
  bool elliptic_ = false;
};

}  // namespace paddock::detail::mcp
