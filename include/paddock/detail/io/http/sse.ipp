#pragma once

#include <paddock/detail/io/http/sse.hpp>

#include <algorithm>
#include <cstdint>
#include <utility>

#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>

namespace paddock::detail {

PADDOCK_INLINE void SseParser::feed(std::string_view bytes, const Handler& on_event) {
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

PADDOCK_INLINE void SseParser::take_line(std::string_view line, const Handler& on_event) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (std::exchange(first_line_, false) && line.starts_with(byte_order_mark))
    line.remove_prefix(byte_order_mark.size());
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

}  // namespace paddock::detail
