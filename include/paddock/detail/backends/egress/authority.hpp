#pragma once

#include <chrono>
#include <ctime>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/sandbox/error.hpp>

namespace paddock::detail {

/// A certificate authority for one open sandbox. Its keys exist only in this process's memory. Thread-safe.
class CertificateAuthority {
 public:
  explicit CertificateAuthority(std::chrono::milliseconds lifetime)
      : end_(std::chrono::system_clock::now() + lifetime) {
    check(key_ && server_key_ && context_);
    certificate_ = draft(*key_, "paddock sandbox authority " + random_hex(8));
    sign(*certificate_,
         {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"}, {NID_key_usage, "critical,keyCertSign"}});

    SSL_CTX* const context = context_.get();
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    ::SSL_CTX_set_num_tickets(context, 0);
    ::SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
    ::SSL_CTX_set_alpn_select_cb(context, choose_protocol, nullptr);
  }

  /// Returns the authority's certificate in PEM format.
  [[nodiscard]] std::string certificate() const {
    const Owned<BIO, ::BIO_free> memory(::BIO_new(::BIO_s_mem()));
    check(memory && ::PEM_write_bio_X509(memory.get(), certificate_.get()) == 1);
    std::string text(::BIO_ctrl_pending(memory.get()), '\0');
    ::BIO_read(memory.get(), text.data(), static_cast<int>(text.size()));
    return text;
  }

  [[nodiscard]] bool expired() const { return std::chrono::system_clock::now() >= end_; }

  /// Creates the server side of one TLS connection, with a new certificate for `host`, which is spelled as in a
  /// HostPort.
  [[nodiscard]] std::shared_ptr<SSL> server_for(const std::string& host) const {
    const bool is_address = ascii::contains(host, ":") || host.find_first_not_of("0123456789.") == std::string::npos;
    const Certificate leaf = draft(*server_key_, "paddock sandbox proxy");
    sign(*leaf, {{NID_basic_constraints, "critical,CA:FALSE"},
                 {NID_key_usage, "critical,digitalSignature"},
                 {NID_ext_key_usage, "serverAuth"},
                 {NID_subject_alt_name, (is_address ? "IP:" : "DNS:") + host}});
    std::shared_ptr<SSL> tls(::SSL_new(context_.get()), ::SSL_free);
    check(tls && ::SSL_use_certificate(tls.get(), leaf.get()) == 1 &&
          ::SSL_use_PrivateKey(tls.get(), server_key_.get()) == 1);
    return tls;
  }

 private:
  template <auto Free>
  struct Deleter {
    void operator()(auto* object) const { Free(object); }
  };
  template <class T, auto Free>
  using Owned = std::unique_ptr<T, Deleter<Free>>;
  using Key = Owned<EVP_PKEY, ::EVP_PKEY_free>;
  using Certificate = Owned<X509, ::X509_free>;

  struct Extension {
    int kind;
    std::string value;
  };

  static void check(bool done) {
    if (done) return;
    const char* reason = ::ERR_reason_error_string(::ERR_peek_last_error());
    ::ERR_clear_error();
    throw SandboxUnavailableError(
        concat({"cannot make a certificate for the sandbox's proxy: ", reason != nullptr ? reason : "unknown fault"}));
  }

  static Key make_key() { return Key(::EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256")); }

  static int choose_protocol(SSL* /*tls*/, const unsigned char** chosen, unsigned char* chosen_size,
                             const unsigned char* offered, unsigned int offered_size, void* /*data*/) {
    static constexpr std::string_view spoken = "\x08http/1.1\x08http/1.0";
    const int outcome = ::SSL_select_next_proto(const_cast<unsigned char**>(chosen), chosen_size,
                                                reinterpret_cast<const unsigned char*>(spoken.data()),
                                                static_cast<unsigned>(spoken.size()), offered, offered_size);
    return outcome == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
  }

  /// While there is no authority yet, the certificate is its own issuer.
  [[nodiscard]] Certificate draft(EVP_PKEY& key, const std::string& name) const {
    constexpr long clock_slack_seconds = 3600;  // a Docker engine may have another clock
    Certificate made(::X509_new());
    const Owned<X509_NAME, ::X509_NAME_free> subject(::X509_NAME_new());
    const Owned<BIGNUM, ::BN_free> serial(::BN_new());
    check(made && subject && serial);
    X509* const x509 = made.get();
    check(::X509_NAME_add_entry_by_txt(subject.get(), "CN", MBSTRING_ASC,
                                       reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1, 0) == 1 &&
          ::X509_set_version(x509, X509_VERSION_3) == 1 && ::X509_set_subject_name(x509, subject.get()) == 1 &&
          ::X509_set_issuer_name(x509, ::X509_get_subject_name(certificate_ ? certificate_.get() : x509)) == 1 &&
          ::BN_rand(serial.get(), 127, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) == 1 &&
          ::BN_to_ASN1_INTEGER(serial.get(), ::X509_get_serialNumber(x509)) != nullptr &&
          ::X509_gmtime_adj(::X509_getm_notBefore(x509), -clock_slack_seconds) != nullptr &&
          ::ASN1_TIME_set(::X509_getm_notAfter(x509), std::chrono::system_clock::to_time_t(end_)) != nullptr &&
          ::X509_set_pubkey(x509, &key) == 1);
    return made;
  }

  void sign(X509& certificate, std::vector<Extension> extensions) const {
    // Python's strict checks demand both identifiers.
    extensions.push_back({NID_subject_key_identifier, "hash"});
    extensions.push_back({NID_authority_key_identifier, "keyid:always"});
    X509V3_CTX place{};
    ::X509V3_set_ctx(&place, certificate_.get(), &certificate, nullptr, nullptr, 0);
    for (const auto& [kind, value] : extensions) {
      const Owned<X509_EXTENSION, ::X509_EXTENSION_free> made(
          ::X509V3_EXT_nconf_nid(nullptr, &place, kind, value.c_str()));
      check(made && ::X509_add_ext(&certificate, made.get(), -1) == 1);
    }
    check(::X509_sign(&certificate, key_.get(), ::EVP_sha256()) > 0);
  }

  const std::chrono::system_clock::time_point end_;
  const Key key_ = make_key();
  const Key server_key_ = make_key();
  const Owned<SSL_CTX, ::SSL_CTX_free> context_{::SSL_CTX_new(::TLS_server_method())};
  Certificate certificate_;
};

}  // namespace paddock::detail
