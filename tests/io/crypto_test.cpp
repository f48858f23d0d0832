#include <paddock/core/text.hpp>
#include <paddock/detail/io/crypto.hpp>

#include <catch2/generators/catch_generators.hpp>

#include "support/support.hpp"

TEST_CASE("SHA-256 gives the values of FIPS 180-4, whole or in pieces") {
  const std::string abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
  const std::string empty = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
  CHECK(pd::detail::sha256("abc").hex() == abc);
  CHECK(pd::detail::sha256({}).hex() == empty);

  pd::detail::Sha256 hash;
  for (const char* piece : {"a", "", "bc"}) hash.update(piece);
  CHECK(hash.finish().hex() == abc);
  CHECK(hash.finish().hex() == empty);
}

TEST_CASE("HMAC and HKDF give the values of RFC 4231 and RFC 5869") {
  CHECK(pd::detail::hmac_sha256("Jefe", "what do ya want for nothing?").hex() ==
        "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843");
  CHECK(pd::detail::hkdf_sha256(std::string(22, '\x0b'), {}, {}).hex() ==
        "8da4e775a563c18f715f802a063c5a31b8a11f5c5ee1879ec3454e5f3c738d2d");
}

TEST_CASE("unseal reads the AES-256-GCM test vector for a zero key") {
  const std::string sealed = std::string(12, '\0') +
                             "\xce\xa7\x40\x3d\x4d\x60\x6b\x6e\x07\x4e\xc5\xd3\xba\xf3\x9d\x18"
                             "\xd0\xd1\xc8\xa7\x99\x99\x6b\xf0\x26\x5b\x98\xb5\xd4\x8a\xb9\x19";
  CHECK(pd::detail::unseal({}, sealed, {}) == std::string(16, '\0'));
}

TEST_CASE("sealed bytes open only unaltered, with their key and associated data") {
  const auto key = pd::detail::sha256("key");
  const std::string plaintext = GENERATE("", "a few words");
  const std::string sealed = pd::detail::seal(key, plaintext, "label");
  CHECK(pd::detail::unseal(key, sealed, "label") == plaintext);
  CHECK(sealed != pd::detail::seal(key, plaintext, "label"));
  CHECK_FALSE(pd::detail::unseal(pd::detail::sha256("other"), sealed, "label"));
  CHECK_FALSE(pd::detail::unseal(key, sealed, "other"));
  for (std::size_t i = 0; i < sealed.size(); ++i) {
    std::string altered = sealed;
    altered[i] ^= 1;
    CHECK_FALSE(pd::detail::unseal(key, altered, "label"));
    CHECK_FALSE(pd::detail::unseal(key, sealed.substr(0, i), "label"));
  }
}

TEST_CASE("base64 and hexadecimal text is decoded only where it is well formed") {
  for (const std::string bytes : {"", "f", "fo", "foo", "\xff\xfe\xfd\xfc"}) {
    CHECK(pd::detail::from_base64(pd::detail::to_base64(bytes)) == bytes);
  }
  for (const char* text : {"Zg", "Zg=v", "Z===", "Zm9*", "Zg==Zg==", "    "})
    CHECK_FALSE(pd::detail::from_base64(text));
  CHECK(pd::detail::from_hex("4aFf") == "J\xff");
  for (const char* text : {"4", "4g", "4a:f"}) CHECK_FALSE(pd::detail::from_hex(text));
}
