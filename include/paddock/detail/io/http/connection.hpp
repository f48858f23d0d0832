#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/core/config.hpp>
#include <paddock/core/limits.hpp>
#include <paddock/detail/io/socket.hpp>

struct ssl_ctx_st;
struct ssl_st;

namespace paddock::detail {

/// The authorities that a server's certificate must lead to. Loading them is slow, so connections share one.
class TlsTrust {
 public:
  /// The system's authorities, or only those in `ca_file`. Throws UserError if it cannot be read.
  PADDOCK_INLINE explicit TlsTrust(const std::filesystem::path& ca_file);

  /// Shows this PEM certificate to servers that ask for one. Throws UserError if the pair cannot be used.
  PADDOCK_INLINE void present(const std::filesystem::path& certificate_file, const std::filesystem::path& key_file);

 private:
  friend class NetConnection;
  std::shared_ptr<ssl_ctx_st> context_;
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
  PADDOCK_INLINE void start_tls(const TlsTrust& trust, const std::string& host, const Deadline& deadline);
  /// Performs the TLS handshake as the server. `tls` has its certificate and key.
  PADDOCK_INLINE void accept_tls(std::shared_ptr<ssl_st> tls, const Deadline& deadline);

  PADDOCK_INLINE void send(std::span<const std::string_view> pieces, const Deadline& deadline);
  /// Tells the peer that no more will be sent. Reading goes on.
  PADDOCK_INLINE void end_sending(const Deadline& deadline);
  /// Up to `most` bytes, valid until the next call. Empty once the peer has closed.
  [[nodiscard]] PADDOCK_INLINE std::string_view read(std::size_t most, const Deadline& deadline);
  /// Leaves the last `count` bytes of the latest read for the next one.
  void put_back(std::size_t count) { unread_ = {unread_.data() - count, unread_.size() + count}; }
  /// Whether the connection is open with nothing unread, and so fit for another request.
  [[nodiscard]] PADDOCK_INLINE bool reusable() const;
  /// What has been received, and not yet read.
  [[nodiscard]] std::string_view unread() const { return unread_; }
  [[nodiscard]] const StreamSocket& socket() const { return socket_; }

 private:
  static constexpr std::size_t buffer_bytes = 16 * limits::kib;

  PADDOCK_INLINE void adopt(std::shared_ptr<ssl_st> tls);
  PADDOCK_INLINE bool handshake(const Deadline& deadline);
  PADDOCK_INLINE std::size_t decrypt(const Deadline& deadline);
  PADDOCK_INLINE void send_records(const Deadline& deadline);
  PADDOCK_INLINE bool receive_records(const Deadline& deadline);
  [[nodiscard]] std::span<char> buffer() const { return {buffer_.get(), buffer_bytes}; }

  StreamSocket socket_;
  std::shared_ptr<ssl_st> tls_;
  std::unique_ptr<std::mutex> tls_mutex_ = std::make_unique<std::mutex>();  // never held while waiting
  // NOLINTNEXTLINE(*-avoid-c-arrays): left uninitialised, so that pages which no reply reaches cost no memory
  std::unique_ptr<char[]> buffer_ = std::make_unique_for_overwrite<char[]>(buffer_bytes);
  std::unique_ptr<std::string> received_;  // on the heap, so that a move leaves `unread_` valid
  std::string_view unread_;
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/io/http/connection.ipp>
#endif
