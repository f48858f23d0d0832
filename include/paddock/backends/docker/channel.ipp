#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/backends/script_word.hpp>
#include <paddock/core/text.hpp>
#include <paddock/net/connection.hpp>
#include <paddock/net/error.hpp>
#include <paddock/sandbox/error.hpp>

// Talking to a process in a container.
namespace paddock::detail::docker {

/// The standard streams of one process. One thread may send while another reads.
class Channel {
 public:
  struct Piece {
    bool is_error = false;
    std::string_view bytes{};  ///< Valid until the next read.
  };

  /// Without a terminal, the engine sends output in frames: a stream's number, three zeros, a length and the bytes.
  Channel(std::shared_ptr<NetConnection> connection, bool terminal)
      : connection_(std::move(connection)), frame_left_(terminal ? SIZE_MAX : 0) {}

  /// Empty at the end, whatever its cause. Throws SandboxUnavailableError after a silence of `idle`.
  std::optional<Piece> read(Duration idle = Duration::max()) {
    const Patience patience{.idle = idle, .stop = hung_up_.get_token()};
    try {
      while (frame_left_ == 0) {
        if (!read_header(patience)) return std::nullopt;
      }
      const std::string_view bytes = connection_->read(frame_left_, patience);
      frame_left_ -= bytes.size();
      return bytes.empty() ? std::nullopt : std::optional(Piece{is_error_, bytes});
    } catch (const HttpError& error) {
      if (error.kind() != HttpError::Kind::timeout) return std::nullopt;
      throw SandboxUnavailableError(concat({"the Docker engine does not answer: ", error.what()}));
    } catch (const Cancelled&) {
      return std::nullopt;
    }
  }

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
  bool read_header(const Patience& patience) {
    constexpr std::size_t header_bytes = 8;
    std::string header;
    while (header.size() < header_bytes) {
      const std::string_view more = connection_->read(header_bytes - header.size(), patience);
      if (more.empty()) return false;
      header += more;
    }
    is_error_ = header[0] != 1;
    for (const char byte : header.substr(4)) frame_left_ = frame_left_ << 8U | static_cast<unsigned char>(byte);
    return true;
  }

  std::shared_ptr<NetConnection> connection_;
  std::stop_source hung_up_;
  std::size_t frame_left_;
  bool is_error_ = false;
};

/// Tells a script's own short notes from the bytes around them. A note is a random mark, some text and a semicolon.
class NoteScanner {
 public:
  struct Segment {
    std::string bytes{};
    std::optional<std::string> note{};  ///< What follows the bytes.
  };

  [[nodiscard]] const std::string& mark() const { return mark_; }

  /// Defines the shell function `paddock_note`.
  [[nodiscard]] std::string definition() const {
    return concat({R"(paddock_note() { printf '\036)", std::string_view(mark_).substr(1), "%s;' \"$1\"; }\n"});
  }

  void feed(std::string_view bytes) { unread_ += bytes; }

  /// Empty until more is fed. Only bytes that may begin a note are held back.
  std::optional<Segment> next() {
    constexpr std::size_t longest_note = 128;
    const std::string_view text = unread_;
    std::size_t at = text.find(mark_.front());
    for (; at != std::string_view::npos; at = text.find(mark_.front(), at + 1)) {
      if (!std::string_view(mark_).starts_with(text.substr(at, mark_.size()))) continue;
      const std::string_view candidate = text.substr(at, longest_note);
      if (const auto end = candidate.find(';'); end != std::string_view::npos) {
        Segment segment{unread_.substr(0, at), std::string(candidate.substr(mark_.size(), end - mark_.size()))};
        unread_.erase(0, at + end + 1);
        return segment;
      }
      if (candidate.size() < longest_note) break;
    }
    if (at == 0 || text.empty()) return std::nullopt;
    Segment segment{unread_.substr(0, at)};
    unread_.erase(0, at);
    return segment;
  }

  /// What was held back when the stream ended.
  std::string rest() { return std::exchange(unread_, {}); }

 private:
  std::string mark_ = '\036' + random_hex(32);
  std::string unread_;
};

using script_text::word;

}  // namespace paddock::detail::docker
