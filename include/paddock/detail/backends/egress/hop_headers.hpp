#pragma once

#include <set>
#include <string>
#include <string_view>

#include <paddock/detail/core/ascii.hpp>

namespace paddock::detail {

inline std::string_view take_head_line(std::string_view& head) {
  std::string_view line = ascii::take_until(head, "\n");
  if (line.ends_with('\r')) line.remove_suffix(1);
  return line;
}

/// The headers of a message that are meant for one connection alone (RFC 9110, section 7.6.1).
class HopHeaders {
 public:
  HopHeaders() = default;

  explicit HopHeaders(std::string_view headers) {
    for (auto line = take_head_line(headers); !line.empty(); line = take_head_line(headers)) {
      const std::string_view name = ascii::take_until(line, ":");
      note(name, line);
    }
  }

  /// Takes one header of the message, which may name others.
  void note(std::string_view name, std::string_view value) {
    if (!ascii::same_ignoring_case(name, "connection")) return;
    while (!value.empty()) names_.insert(ascii::lower(ascii::trim(ascii::take_until(value, ","))));
    // These describe what follows the head, so they still hold.
    for (const char* kept : {"content-length", "transfer-encoding", "upgrade"}) names_.erase(kept);
  }

  [[nodiscard]] bool contains(std::string_view name) const {
    const std::string lowered = ascii::lower(name);
    return lowered.starts_with("proxy-") || names_.contains(lowered);
  }

 private:
  std::set<std::string> names_{"connection", "keep-alive"};
};

}  // namespace paddock::detail
