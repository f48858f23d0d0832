#pragma once

#include <paddock/detail/io/http/websocket.hpp>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

#include <boost/asio/io_context.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/websocket/stream.hpp>

#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/io/http/connection.hpp>

// Beast reads and writes memory buffers here. HttpClient makes the connection, and two threads move its bytes. So
// callers only wait on a condition variable, which a stop token can interrupt without corrupting the stream.
namespace paddock::detail {

/// The stream beneath Beast. Writing never blocks. Faults are thrown, and pass through Beast.
struct BeastBytes {
  using executor_type = boost::asio::io_context::executor_type;

  executor_type executor;
  std::function<std::string_view(std::size_t most)> take{};
  std::string written{};

  [[nodiscard]] executor_type get_executor() const noexcept { return executor; }

  template <class Buffers, class... Code>
  std::size_t read_some(const Buffers& buffers, Code&... code) {
    (code.clear(), ...);
    const std::string_view bytes = take(boost::asio::buffer_size(buffers));
    return boost::asio::buffer_copy(buffers, boost::asio::buffer(bytes.data(), bytes.size()));
  }

  template <class Buffers, class... Code>
  std::size_t write_some(const Buffers& buffers, Code&... code) {
    (code.clear(), ...);
    const std::size_t start = written.size();
    written.resize(start + boost::asio::buffer_size(buffers));
    return boost::asio::buffer_copy(boost::asio::buffer(written) + start, buffers);
  }

  friend void teardown(boost::beast::role_type /*role*/, BeastBytes& /*bytes*/, boost::system::error_code& code) {
    code.clear();
  }
  friend void beast_close_socket(BeastBytes& /*bytes*/) {}
};

inline Url parse_websocket_url(std::string_view text) {
  const std::string scheme = ascii::lower(ascii::trim(ascii::take_until(text, ":")));
  const bool tls = scheme == "wss" || scheme == "https";
  if (!tls && scheme != "ws" && scheme != "http") throw UserError("a WebSocket's URL must begin with ws:// or wss://");
  return Url::parse(concat({tls ? "https:" : "http:", text}), "the WebSocket's URL");
}

class WebSocket::Impl {
 public:
  Impl(Url url, WebSocketOptions options, const std::stop_token& stop)
      : options_(std::move(options)), name_("the WebSocket to " + url.endpoint()) {
    handshake(HttpClient(std::move(url), options_.http), stop);
    stream_.auto_fragment(false);
    stream_.read_message_max(options_.max_message_bytes);
    writer_ = std::jthread([this, connection = connection_] { write_all(*connection); });
    try {
      reader_ = std::jthread([this] { read_all(); });
    } catch (...) {
      hang_up_.request_stop();
      throw;
    }
  }

  void send(std::string_view data, bool binary, const std::stop_token& stop) {
    if (data.size() > options_.max_message_bytes) throw UserError(too_large());
    std::unique_lock lock(mutex_);
    const auto wait_for_room = [&] {
      changed_.wait(lock, stop, [&] { return !open() || backlog() <= limits::websocket_backlog_bytes; });
      throw_if_stopped(stop);
    };
    wait_for_room();
    if (failure_) throw HttpError(*failure_);
    if (!open()) throw HttpError(HttpError::Kind::broken, name_ + " is closed");
    stream_.binary(binary);
    stream_.write(boost::asio::const_buffer(data.data(), data.size()));
    changed_.notify_all();
    wait_for_room();
  }

  bool wait(Duration time, const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    const bool ready = changed_.wait_for(lock, stop, std::min(time, longest_wait), [&] { return readable(); });
    throw_if_stopped(stop);
    return ready;
  }

  std::optional<WebSocketMessage> receive(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, stop, [&] { return readable(); });
    throw_if_stopped(stop);
    if (inbox_.empty()) {
      if (failure_ && !closure_) throw HttpError(*failure_);
      return std::nullopt;
    }
    WebSocketMessage message = std::move(inbox_.front());
    inbox_.pop_front();
    inbox_bytes_ -= weight(message);
    changed_.notify_all();
    return message;
  }

  void close(const WebSocketClose& why) {
    std::unique_lock lock(mutex_);
    const bool was_open = open();
    closing_ = true;
    changed_.notify_all();
    if (was_open) write_close_frame(why);
    changed_.wait_for(lock, std::min(options_.close_timeout, longest_wait),
                      [&] { return read_ended_ && write_ended_; });
    lock.unlock();
    hang_up_.request_stop();
  }

  void hang_up() { hang_up_.request_stop(); }

  std::optional<WebSocketClose> closure() const {
    const std::scoped_lock lock(mutex_);
    return closure_;
  }

 private:
  static std::size_t weight(const WebSocketMessage& message) { return sizeof message + message.data.size(); }

  std::string& unsent() { return stream_.next_layer().written; }
  std::size_t backlog() { return unsent().size() + sending_bytes_; }
  bool open() const { return !closing_ && !read_ended_ && !failure_; }
  bool readable() const { return !inbox_.empty() || closing_ || read_ended_; }
  Deadline deadline() const { return {.idle = options_.http.idle_timeout, .stop = hang_up_.get_token()}; }

  std::string too_large() const {
    return concat({"a message is larger than the limit of ", std::to_string(options_.max_message_bytes), " bytes"});
  }

  /// Keeps the first fault, unless closing caused it.
  void fail(HttpError::Kind kind, std::string_view reason) {
    if (!failure_ && !closing_) failure_.emplace(kind, concat({name_, " failed: ", reason}));
  }

  [[nodiscard]] bool offers(std::string_view protocol) const {
    const auto is_it = [&](std::string_view offer) { return ascii::trim(offer) == protocol; };
    return std::ranges::any_of(options_.headers, [&](const auto& header) {
      return ascii::same_ignoring_case(header.first, "Sec-WebSocket-Protocol") &&
             std::ranges::any_of(ascii::split(header.second, ","), is_it);
    });
  }

  /// Asks for the upgrade, and returns the part of the response that Beast checks.
  std::string upgrade(const HttpClient& client, const std::string& key, const std::stop_token& stop) {
    HttpRequest request{.method = "GET", .headers = options_.headers, .stop = stop};
    request.headers.insert(request.headers.end(), {{"Connection", "Upgrade"},
                                                   {"Upgrade", "websocket"},
                                                   {"Sec-WebSocket-Version", "13"},
                                                   {"Sec-WebSocket-Key", key}});

    HttpResponse response = client.send(request);
    if (!response.upgraded) {
      const std::string message = concat({name_, " was refused with status ", std::to_string(response.status)});
      throw WebSocketRefusedError(message, std::move(response));
    }
    connection_ = response.upgraded;
    std::string connection;  // Beast would read only its first line
    for (const auto& [name, value] : response.headers) {
      const auto is = [&](std::string_view other) { return ascii::same_ignoring_case(name, other); };
      if (!value.empty() && (is("Sec-WebSocket-Extensions") || (is("Sec-WebSocket-Protocol") && !offers(value)))) {
        throw HttpError(HttpError::Kind::malformed,
                        concat({name_, " failed: the server's ", name, " names what was not offered"}));
      }
      if (is("Connection")) connection += value + ",";
    }
    return concat({"HTTP/1.1 101 Switching Protocols\r\nConnection: ", connection,
                   "\r\nUpgrade: ", response.header("Upgrade"),
                   "\r\nSec-WebSocket-Accept: ", response.header("Sec-WebSocket-Accept"), "\r\n\r\n"});
  }

  void handshake(const HttpClient& client, const std::stop_token& stop) {
    namespace websocket = boost::beast::websocket;
    std::string head;
    std::string_view unread;
    stream_.set_option(websocket::stream_base::decorator([&](websocket::request_type& request) {
      unread = head = upgrade(client, std::string(request[boost::beast::http::field::sec_websocket_key]), stop);
    }));
    stream_.next_layer().take = [&](std::size_t most) {
      const std::string_view bytes = unread.substr(0, most);
      if (bytes.empty()) throw HttpError(HttpError::Kind::malformed, name_ + " failed: its handshake is incomplete");
      unread.remove_prefix(bytes.size());
      return bytes;
    };
    boost::system::error_code code;
    stream_.handshake("unsent", "/", code);
    if (code) throw HttpError(HttpError::Kind::malformed, concat({name_, " failed: ", code.message()}));
    unsent().clear();
  }

  /// Beast's `close` also reads, which only the reader thread may do. A close frame differs from a ping only in its
  /// first byte.
  void write_close_frame(const WebSocketClose& why) {
    boost::beast::websocket::ping_data payload;
    payload.push_back(static_cast<char>(why.code >> 8U));
    payload.push_back(static_cast<char>(why.code));
    const std::string text = to_utf8(why.reason);
    const std::string_view reason = utf8_head(text, payload.max_size() - payload.size());
    payload.append(reason.data(), reason.size());
    const std::size_t start = unsent().size();
    stream_.ping(payload);
    unsent()[start] = '\x88';
    unsent_before_close_ = unsent().size();
  }

  /// Lets go of the lock while it waits, so senders use the stream just as they might during an asynchronous read.
  std::string_view take_bytes(std::unique_lock<std::mutex>& lock, std::size_t most) {
    changed_.notify_all();
    // Without this, a server that pings and never reads would pile up pongs.
    changed_.wait(lock, [&] {
      return write_ended_ || unsent().size() <= options_.max_message_bytes + 2 * limits::websocket_backlog_bytes;
    });
    if (write_ended_) unsent().clear();
    lock.unlock();
    const std::string_view bytes = connection_->read(most, deadline());
    lock.lock();
    if (bytes.empty()) throw HttpError(HttpError::Kind::broken, "the connection was dropped");
    return bytes;
  }

  void read_messages(std::unique_lock<std::mutex>& lock) {
    namespace websocket = boost::beast::websocket;
    stream_.next_layer().take = [&](std::size_t most) { return take_bytes(lock, most); };
    boost::system::error_code code;
    while (true) {
      changed_.wait(lock, [&] { return closing_ || inbox_bytes_ <= limits::websocket_backlog_bytes; });
      boost::beast::flat_buffer buffer;
      stream_.read(buffer, code);
      if (code) break;
      if (closing_) continue;
      const std::string_view data(static_cast<const char*>(buffer.data().data()), buffer.size());
      // Beast misses a character that is cut short if the last fragment is empty.
      if (const auto tail = utf8_tail(data, 4); stream_.got_text() && to_utf8(tail) != tail) {
        code = websocket::error::bad_frame_payload;
        break;
      }
      inbox_.push_back({std::string(data), stream_.got_binary()});
      inbox_bytes_ += weight(inbox_.back());
      changed_.notify_all();
    }
    if (code != websocket::error::closed) {
      throw HttpError(HttpError::Kind::malformed,
                      code == websocket::error::message_too_big ? too_large() : code.message());
    }
    const websocket::close_reason& said = stream_.reason();
    closure_ =
        WebSocketClose{said.code == 0 ? WebSocketClose::no_code : said.code, {said.reason.data(), said.reason.size()}};
  }

  template <class Work>
  void guarded(std::unique_lock<std::mutex>& lock, const Work& work) {
    try {
      work();
    } catch (const std::exception& error) {
      if (!lock.owns_lock()) lock.lock();
      const auto* http = dynamic_cast<const HttpError*>(&error);
      const HttpError::Kind kind = http != nullptr ? http->kind() : HttpError::Kind::broken;
      fail(kind, error.what());
      if (kind != HttpError::Kind::timeout) return;
      // The other thread may be waiting for the same silent server.
      lock.unlock();
      hang_up_.request_stop();
      lock.lock();
    }
  }

  void read_all() {
    std::unique_lock lock(mutex_);
    guarded(lock, [&] { read_messages(lock); });
    connection_.reset();
    read_ended_ = true;
    changed_.notify_all();
  }

  void write_frames(std::unique_lock<std::mutex>& lock, NetConnection& connection) {
    const Duration interval = std::min(options_.ping_time, longest_wait);
    auto next_ping = Deadline::Clock::now() + interval;
    for (bool last = false; !last && !hang_up_.stop_requested();) {
      changed_.wait_until(lock, hang_up_.get_token(), next_ping, [&] { return !unsent().empty() || !open(); });
      if (open() && Deadline::Clock::now() >= next_ping) {
        stream_.ping({});
        next_ping = Deadline::Clock::now() + interval;
      }
      last = !open();
      std::string frames = std::exchange(unsent(), {});
      if (unsent_before_close_) frames.resize(*unsent_before_close_);
      sending_bytes_ = frames.size();
      lock.unlock();
      connection.send(std::array{std::string_view(frames)}, deadline());
      lock.lock();
      sending_bytes_ = 0;
      changed_.notify_all();
    }
  }

  void write_all(NetConnection& connection) {
    std::unique_lock lock(mutex_);
    guarded(lock, [&] { write_frames(lock, connection); });
    write_ended_ = true;
    changed_.notify_all();
  }

  const WebSocketOptions options_;
  const std::string name_;
  std::shared_ptr<NetConnection> connection_;  // each thread owns a share, so the socket closes when both have ended
  std::stop_source hang_up_;
  boost::asio::io_context never_run_;

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  boost::beast::websocket::stream<BeastBytes, false> stream_{BeastBytes{never_run_.get_executor()}};
  std::deque<WebSocketMessage> inbox_;
  std::size_t inbox_bytes_ = 0;
  std::size_t sending_bytes_ = 0;
  std::optional<std::size_t> unsent_before_close_;  // nothing may follow a close frame
  std::optional<WebSocketClose> closure_;
  std::optional<HttpError> failure_;
  bool closing_ = false;
  bool read_ended_ = false;
  bool write_ended_ = false;

  std::jthread writer_;
  std::jthread reader_;
};

PADDOCK_INLINE WebSocket::WebSocket(std::string_view url, WebSocketOptions options, const std::stop_token& stop)
    : impl_(std::make_unique<Impl>(parse_websocket_url(url), std::move(options), stop)) {}

PADDOCK_INLINE WebSocket::~WebSocket() {
  try {
    close();
  } catch (...) {
    impl_->hang_up();
  }
}

PADDOCK_INLINE void WebSocket::send_text(std::string_view text, const std::stop_token& stop) {
  impl_->send(text, false, stop);
}

PADDOCK_INLINE void WebSocket::send_binary(std::string_view bytes, const std::stop_token& stop) {
  impl_->send(bytes, true, stop);
}

PADDOCK_INLINE std::optional<WebSocketMessage> WebSocket::receive(const std::stop_token& stop) {
  return impl_->receive(stop);
}

PADDOCK_INLINE bool WebSocket::wait(Duration time, const std::stop_token& stop) { return impl_->wait(time, stop); }

PADDOCK_INLINE void WebSocket::close(const WebSocketClose& why) { impl_->close(why); }

PADDOCK_INLINE std::optional<WebSocketClose> WebSocket::closure() const { return impl_->closure(); }

}  // namespace paddock::detail
