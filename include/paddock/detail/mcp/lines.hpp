#pragma once

// The framing of the stdio transport.

#include <optional>
#include <string_view>

#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/mcp/fault.hpp>

namespace paddock::detail::mcp {

/// The message on a line; nothing for a banner or a log line. Throws Fault for what was meant as a message.
inline std::optional<Json> message_on(std::string_view line) {
  if (line.starts_with("\xEF\xBB\xBF")) line.remove_prefix(3);
  line = ascii::trim(line);
  const auto brace = line.find('{');
  if (brace == std::string_view::npos) return std::nullopt;
  const bool names_protocol = ascii::contains(line, R"("jsonrpc")");
  const auto before = ascii::trim(line.substr(0, brace));
  if (line.starts_with(R"({")") || (names_protocol && (before.empty() || before == "["))) return parse_message(line);

  // A banner without a line end runs into the first response. A request here is only the server's log of one.
  if (!names_protocol || !Json::accept(line.substr(brace))) return std::nullopt;
  Json message = parse_message(line.substr(brace));
  if (message.contains("method")) return std::nullopt;
  return std::optional<Json>(std::in_place, std::move(message));
}

}  // namespace paddock::detail::mcp
