#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/core/surrogates.hpp>
#include <paddock/detail/io/http/sse.hpp>

namespace paddock::detail {

/// A server that counts in UTF-16 may end one delta with half of a character, and begin the next with the other half.
/// This passes on the events of any format with each such pair moved into the first of the two.
class SurrogateJoiner {
 public:
  explicit SurrogateJoiner(SseParser::Handler next) : next_(std::move(next)) {}

  void operator()(const SseEvent& event) {
    if (held_.empty() || event.name == "ping" || event.data.empty()) return pass(event);
    std::string data;
    std::string_view low;
    std::size_t copied = 0;
    for (auto at = surrogates::find_lone(event.data); at != npos; at = surrogates::find_lone(event.data, at + size)) {
      if (!begins_string(event.data, at)) continue;
      low = event.data.substr(at, size);
      data += event.data.substr(copied, at - copied);
      copied = at + size;
    }
    data += event.data.substr(copied);
    release(low);
    pass({event.name, data});
  }

  /// Passes on the event that is held, if any, with `low` after each high surrogate that ends a string.
  void release(std::string_view low = {}) {
    if (held_.empty()) return;
    const std::string held = std::exchange(held_, {});
    std::string data;
    std::size_t copied = 0;
    for (auto end = next_open_end(held, 0); end != npos; end = next_open_end(held, end)) {
      data.append(held, copied, end - copied).append(low);
      copied = end;
    }
    next_({held_name_, data.append(held, copied)});
  }

 private:
  static constexpr std::size_t npos = std::string_view::npos;
  static constexpr std::size_t size = surrogates::escape_bytes;

  static bool begins_string(std::string_view json, std::size_t at) {
    return surrogates::half_at(json, at) == surrogates::Half::low && json.substr(0, at).ends_with('"') &&
           !json.substr(0, at).ends_with("\\\"");
  }

  /// Where the next string closes whose last escape is a high surrogate.
  static std::size_t next_open_end(std::string_view json, std::size_t from) {
    for (auto at = surrogates::find_lone(json, from); at != npos; at = surrogates::find_lone(json, at + size)) {
      if (surrogates::half_at(json, at) == surrogates::Half::high && json.substr(at + size).starts_with('"')) {
        return at + size;
      }
    }
    return npos;
  }

  /// Only a delta is held. An event that repeats whole texts may be the last, which must not wait.
  void pass(const SseEvent& event) {
    const bool waits = held_.empty() && next_open_end(event.data, 0) != npos &&
                       (ascii::contains(event.data, R"("delta")") || ascii::contains(event.data, R"("candidates")"));
    if (!waits) return next_(event);
    held_name_ = event.name;
    held_ = event.data;
  }

  SseParser::Handler next_;
  std::string held_name_;
  std::string held_;
};

}  // namespace paddock::detail
