#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <mutex>
#include <new>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <paddock/core/limits.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/io/socket.hpp>
#include <paddock/net/error.hpp>

// OpenSSL reads and writes memory here, never the socket. So all waiting, cancelling and SIGPIPE stay StreamSocket's.
namespace paddock::detail {

inline std::string take_tls_error() {
  const char* reason = ::ERR_reason_error_string(::ERR_peek_last_error());
  ::ERR_clear_error();
  return reason != nullptr ? reason : "unknown fault";
}

/// The authorities that a server's certificate must lead to. Loading them is slow, so connections share one.
class TlsTrust {
 public:
  /// The system's authorities, or only those in `ca_file`. Throws UserError if it cannot be read.
  explicit TlsTrust(const std::filesystem::path& ca_file) {
    // An exporter may still be sending while static objects are destroyed.
    ::OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr);
    context_.reset(::SSL_CTX_new(::TLS_client_method()), ::SSL_CTX_free);
    if (!context_) throw UserError("cannot set up TLS: " + take_tls_error());
    SSL_CTX_set_min_proto_version(context_.get(), TLS1_2_VERSION);
    SSL_CTX_set_mode(context_.get(), SSL_MODE_RELEASE_BUFFERS);
    ::SSL_CTX_set_options(context_.get(), SSL_OP_NO_RENEGOTIATION);
    ::SSL_CTX_set_verify(context_.get(), SSL_VERIFY_PEER, nullptr);
    if (ca_file.empty()) {
      ::SSL_CTX_set_default_verify_paths(context_.get());
    } else if (::SSL_CTX_load_verify_file(context_.get(), ca_file.c_str()) != 1) {
      ::ERR_clear_error();
      throw UserError(concat({"the CA file ", ca_file.native(), " cannot be read, or holds no PEM certificate"}));
    }
  }

  /// Shows this PEM certificate to servers that ask for one. Throws UserError if the pair cannot be used.
  void present(const std::filesystem::path& certificate_file, const std::filesystem::path& key_file) {
    ::SSL_CTX_set_default_passwd_cb(context_.get(), [](char*, int, int, void*) { return 0; });  // or it would prompt
    if (::SSL_CTX_use_certificate_chain_file(context_.get(), certificate_file.c_str()) != 1 ||
        ::SSL_CTX_use_PrivateKey_file(context_.get(), key_file.c_str(), SSL_FILETYPE_PEM) != 1) {
      throw UserError(concat({"cannot use the certificate ", certificate_file.native(), " with the key ",
                              key_file.native(), ": ", take_tls_error()}));
    }
  }

 private:
  friend class NetConnection;
  std::shared_ptr<SSL_CTX> context_;
};

/// A buffered byte stream over a socket, with or without TLS. One thread may send while another reads.
class NetConnection {
 public:
  explicit NetConnection(StreamSocket socket) : socket_(std::move(socket)) {}
  /// `received` are bytes that were read from the socket already, and come first.
  NetConnection(StreamSocket socket, std::string received)
      : socket_(std::move(socket)),
        received_(std::make_unique<std::string>(std::move(received))),
        unread_(*received_) {}

  /// Performs the TLS handshake, and checks that the peer's certificate is trusted and names `host`.
  void start_tls(const TlsTrust& trust, const std::string& host, const Deadline& deadline) {
    if (!unread_.empty()) throw HttpError(HttpError::Kind::untrusted, "bytes arrived before the TLS handshake");
    adopt({::SSL_new(trust.context_.get()), ::SSL_free});
    SSL* const tls = tls_.get();

    X509_VERIFY_PARAM* const checks = ::SSL_get0_param(tls);
    ::X509_VERIFY_PARAM_set_hostflags(checks, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    const bool is_address = ::X509_VERIFY_PARAM_set1_ip_asc(checks, host.c_str()) == 1;
    if (!is_address && (::X509_VERIFY_PARAM_set1_host(checks, host.data(), host.size()) != 1 ||
                        ::SSL_ctrl(tls, SSL_CTRL_SET_TLSEXT_HOSTNAME, TLSEXT_NAMETYPE_host_name,
                                   const_cast<char*>(host.c_str())) != 1)) {
      throw HttpError(HttpError::Kind::untrusted, "the host's name does not suit TLS: " + take_tls_error());
    }

    ::SSL_set_connect_state(tls);
    if (handshake(deadline)) return;
    const std::string reason = take_tls_error();
    const long verdict = ::SSL_get_verify_result(tls);
    if (verdict == X509_V_OK) throw HttpError(HttpError::Kind::untrusted, "the TLS handshake failed: " + reason);
    throw HttpError(HttpError::Kind::untrusted,
                    concat({"its certificate is not trusted (", ::X509_verify_cert_error_string(verdict),
                            "); a private authority goes in ca_file or SSL_CERT_FILE"}));
  }

  /// Performs the TLS handshake as the server. `tls` has its certificate and key.
  void accept_tls(std::shared_ptr<SSL> tls, const Deadline& deadline) {
    adopt(std::move(tls));
    const auto count = static_cast<int>(unread_.size());
    if (count > 0 && ::BIO_write(::SSL_get_rbio(tls_.get()), unread_.data(), count) != count) throw std::bad_alloc();
    unread_ = {};
    ::SSL_set_accept_state(tls_.get());
    if (handshake(deadline)) return;
    const std::string reason = take_tls_error();
    send_records(deadline);  // the alert, which tells the client why
    throw HttpError(HttpError::Kind::untrusted, reason);
  }

  void send(std::span<const std::string_view> pieces, const Deadline& deadline) {
    if (!tls_) return socket_.send(pieces, deadline);
    constexpr std::size_t batch_bytes = 2 * buffer_bytes;
    for (std::string_view piece : pieces) {
      for (std::size_t written = 0; !piece.empty(); piece.remove_prefix(written)) {
        std::unique_lock lock(*tls_mutex_);
        if (::SSL_write_ex(tls_.get(), piece.data(), std::min(piece.size(), batch_bytes), &written) != 1) {
          throw HttpError(HttpError::Kind::broken, "TLS failed: " + take_tls_error());
        }
        const bool full = ::BIO_ctrl_pending(::SSL_get_wbio(tls_.get())) >= batch_bytes;
        lock.unlock();
        if (full) send_records(deadline);
      }
    }
    send_records(deadline);
  }

  /// Tells the peer that no more will be sent. Reading goes on.
  void end_sending(const Deadline& deadline) {
    if (!tls_) return socket_.end_sending();
    {
      const std::scoped_lock lock(*tls_mutex_);
      ::SSL_shutdown(tls_.get());
    }
    send_records(deadline);
  }

  /// Up to `most` bytes, valid until the next call. Empty once the peer has closed.
  [[nodiscard]] std::string_view read(std::size_t most, const Deadline& deadline) {
    if (unread_.empty()) unread_ = {buffer_.get(), tls_ ? decrypt(deadline) : socket_.receive(buffer(), deadline)};
    const std::string_view bytes = unread_.substr(0, most);
    unread_.remove_prefix(bytes.size());
    return bytes;
  }

  /// Leaves the last `count` bytes of the latest read for the next one.
  void put_back(std::size_t count) { unread_ = {unread_.data() - count, unread_.size() + count}; }

  /// Whether the connection is open with nothing unread, and so fit for another request.
  [[nodiscard]] bool reusable() const {
    if (tls_ && (::SSL_has_pending(tls_.get()) == 1 || ::BIO_ctrl_pending(::SSL_get_rbio(tls_.get())) > 0))
      return false;
    return unread_.empty() && socket_.quiet();
  }

  /// What has been received, and not yet read.
  [[nodiscard]] std::string_view unread() const { return unread_; }
  [[nodiscard]] const StreamSocket& socket() const { return socket_; }

 private:
  static constexpr std::size_t buffer_bytes = 16 * limits::kib;

  void adopt(std::shared_ptr<SSL> tls) {
    if (!tls) throw std::bad_alloc();
    tls_ = std::move(tls);
    ::SSL_set_bio(tls_.get(), ::BIO_new(::BIO_s_mem()), ::BIO_new(::BIO_s_mem()));
    if (::SSL_get_rbio(tls_.get()) == nullptr || ::SSL_get_wbio(tls_.get()) == nullptr) throw std::bad_alloc();
  }

  /// Returns false if TLS itself fails, and leaves the reason in OpenSSL's queue.
  bool handshake(const Deadline& deadline) {
    while (true) {
      ::ERR_clear_error();
      const int state = ::SSL_get_error(tls_.get(), ::SSL_do_handshake(tls_.get()));
      if (state != SSL_ERROR_NONE && state != SSL_ERROR_WANT_READ) return false;
      send_records(deadline);
      if (state == SSL_ERROR_NONE) return true;
      if (!receive_records(deadline)) throw HttpError(HttpError::Kind::broken, "closed during the TLS handshake");
    }
  }

  std::size_t decrypt(const Deadline& deadline) {
    while (true) {
      ::ERR_clear_error();
      std::size_t count = 0;
      std::unique_lock lock(*tls_mutex_);
      const int state = ::SSL_get_error(tls_.get(), ::SSL_read_ex(tls_.get(), buffer_.get(), buffer_bytes, &count));
      lock.unlock();
      if (state == SSL_ERROR_NONE || state == SSL_ERROR_ZERO_RETURN) return count;
      if (state != SSL_ERROR_WANT_READ) throw HttpError(HttpError::Kind::broken, "TLS failed: " + take_tls_error());
      if (!receive_records(deadline)) return 0;
    }
  }

  void send_records(const Deadline& deadline) {
    std::unique_lock lock(*tls_mutex_);
    BIO* const outgoing = ::SSL_get_wbio(tls_.get());
    std::string records(::BIO_ctrl_pending(outgoing), '\0');
    ::BIO_read(outgoing, records.data(), static_cast<int>(records.size()));
    lock.unlock();
    socket_.send(std::array{std::string_view(records)}, deadline);
  }

  bool receive_records(const Deadline& deadline) {
    const auto count = static_cast<int>(socket_.receive(buffer(), deadline));
    const std::scoped_lock lock(*tls_mutex_);
    if (count > 0 && ::BIO_write(::SSL_get_rbio(tls_.get()), buffer_.get(), count) != count) throw std::bad_alloc();
    return count > 0;
  }

  [[nodiscard]] std::span<char> buffer() const { return {buffer_.get(), buffer_bytes}; }

  StreamSocket socket_;
  std::shared_ptr<SSL> tls_;
  std::unique_ptr<std::mutex> tls_mutex_ = std::make_unique<std::mutex>();  // never held while waiting
  // NOLINTNEXTLINE(*-avoid-c-arrays): left uninitialised, so that pages which no reply reaches cost no memory
  std::unique_ptr<char[]> buffer_ = std::make_unique_for_overwrite<char[]>(buffer_bytes);
  std::unique_ptr<std::string> received_;  // on the heap, so that a move leaves `unread_` valid
  std::string_view unread_;
};

}  // namespace paddock::detail
