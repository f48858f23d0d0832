#pragma once

#include <array>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/core/text.hpp>
#include <paddock/detail/backends/docker/frames.hpp>
#include <paddock/detail/backends/remote/script_text.hpp>
#include <paddock/detail/io/http/connection.hpp>
#include <paddock/net/error.hpp>
#include <paddock/sandbox/error.hpp>

// Talking to a process in a container.
namespace paddock::detail::docker {

/// The standard streams of one process. One thread may send while another reads.
class Channel {
 public:
  Channel(std::shared_ptr<NetConnection> connection, bool terminal)
      : connection_(std::move(connection)), frames_(terminal) {}

  /// Valid until the next call, and empty at the end, whatever its cause. Throws SandboxUnavailableError after a
  /// silence of `idle`.
  std::optional<Piece> read(Duration idle = Duration::max()) {
    if (peeked_) return std::exchange(peeked_, std::nullopt);
    const Deadline deadline{.idle = idle, .stop = hung_up_.get_token()};
    try {
      for (;;) {
        if (const auto piece = frames_.take(unread_)) return piece;
        unread_ = connection_->read(SIZE_MAX, deadline);
        if (unread_.empty()) return std::nullopt;
      }
    } catch (const HttpError& error) {
      if (error.kind() != HttpError::Kind::timeout) return std::nullopt;
      throw SandboxUnavailableError(concat({"the Docker engine does not answer: ", error.what()}));
    } catch (const CancelledError&) {
      return std::nullopt;
    }
  }

  /// As `read`, which then returns the same piece.
  std::optional<Piece> peek(Duration idle) { return peeked_ = read(idle); }

  /// Returns false if the other end has gone.
  bool send(std::string_view bytes, Duration idle = Duration::max()) {
    return ignoring_errors([&] { connection_->send(std::array{bytes}, {.idle = idle, .stop = hung_up_.get_token()}); });
  }

  void end_sending() {
    ignoring_errors([&] { connection_->end_sending({.stop = hung_up_.get_token()}); });
  }

  /// Ends every wait, now and later. Any thread may call it.
  void hang_up() { hung_up_.request_stop(); }

 private:
  std::shared_ptr<NetConnection> connection_;
  std::stop_source hung_up_;
  FrameReader frames_;
  std::optional<Piece> peeked_;
  std::string_view unread_;  // in the connection's buffer, as the last is
};

using remote::NoteScanner;
using remote::word;

}  // namespace paddock::detail::docker
