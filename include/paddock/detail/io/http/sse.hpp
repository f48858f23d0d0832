#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include <paddock/core/config.hpp>
#include <paddock/core/stop.hpp>
#include <paddock/net/error.hpp>
#include <paddock/net/limits.hpp>

namespace paddock::detail {

/// Valid during the call that receives it.
struct SseEvent {
  std::string_view name;  ///< "message" where the server gave none.
  std::string_view data;  ///< Bytes that are not UTF-8 have become U+FFFD.
};

/// Reads server-sent events by the HTML standard's rules, however their bytes are split.
class SseParser {
 public:
  using Handler = std::function<void(const SseEvent&)>;

  /// A stream that reconnects goes on from its `last_event_id`.
  explicit SseParser(std::size_t max_event_bytes = limits::sse_event_bytes, const std::string& last_event_id = {})
      : max_event_bytes_(max_event_bytes), id_(last_event_id), last_event_id_(last_event_id) {}

  /// Passes on each event that `bytes` completes. Throws HttpError if one is too large.
  PADDOCK_INLINE void feed(std::string_view bytes, const Handler& on_event);

  /// What a client needs in order to reconnect: the id in force at the last whole event, and the wait asked for.
  [[nodiscard]] const std::string& last_event_id() const { return last_event_id_; }
  [[nodiscard]] std::optional<Duration> retry() const { return retry_; }

 private:
  PADDOCK_INLINE void take_line(std::string_view line, const Handler& on_event);

  std::size_t max_event_bytes_;
  std::string line_;
  std::string name_;
  std::string data_;
  std::string id_;
  std::string last_event_id_;
  std::optional<Duration> retry_;
  bool first_line_ = true;
  bool after_carriage_return_ = false;
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/io/http/sse.ipp>
#endif
