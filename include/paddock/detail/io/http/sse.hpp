#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/core/stop.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/core/lines.hpp>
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
  void feed(std::string_view bytes, const Handler& on_event) {
    while (!bytes.empty()) {
      if (std::exchange(after_carriage_return_, false) && bytes.front() == '\n') {
        bytes.remove_prefix(1);
        continue;
      }
      const std::string_view part(bytes.begin(),
                                  std::ranges::find_if(bytes, [](char c) { return c == '\n' || c == '\r'; }));
      if (data_.size() + line_.size() + part.size() > max_event_bytes_) {
        throw HttpError(HttpError::Kind::malformed,
                        concat({"an event is larger than the limit of ", std::to_string(max_event_bytes_), " bytes"}));
      }
      if (part.size() == bytes.size()) {
        line_ += part;
        return;
      }
      after_carriage_return_ = bytes[part.size()] == '\r';
      bytes.remove_prefix(part.size() + 1);
      take_line(line_.empty() ? part : std::string_view(line_ += part), on_event);
      line_.clear();
    }
  }

  /// What a client needs in order to reconnect: the id in force at the last whole event, and the wait asked for.
  [[nodiscard]] const std::string& last_event_id() const { return last_event_id_; }
  [[nodiscard]] std::optional<Duration> retry() const { return retry_; }

 private:
  void take_line(std::string_view line, const Handler& on_event) {
    if (std::exchange(first_line_, false)) line = lines::without_bom(line);
    if (line.empty()) {
      last_event_id_ = id_;
      if (!data_.empty()) {
        data_.pop_back();
        if (std::ranges::any_of(data_, [](unsigned char c) { return c >= 0x80; })) data_ = to_utf8(data_);
        on_event({name_.empty() ? std::string_view("message") : std::string_view(name_), data_});
      }
      name_.clear();
      data_.clear();
      return;
    }
    const std::string_view field = ascii::take_until(line, ":");
    if (line.starts_with(' ')) line.remove_prefix(1);
    if (field == "data") {
      data_.append(line).push_back('\n');
    } else if (field == "event") {
      name_ = line;
    } else if (field == "id" && line.find('\0') == std::string_view::npos) {
      id_ = line;
    } else if (const auto wait = ascii::number<std::uint32_t>(line); wait && field == "retry") {
      retry_ = Duration(*wait);
    }
  }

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
