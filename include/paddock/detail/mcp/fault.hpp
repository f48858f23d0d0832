#pragma once

#include <algorithm>
#include <chrono>
#include <initializer_list>
#include <string>
#include <string_view>

#include <paddock/core/json.hpp>
#include <paddock/core/secret.hpp>
#include <paddock/core/stop.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/sandbox/maskers.hpp>
#include <paddock/mcp/error.hpp>
#include <paddock/mcp/limits.hpp>

namespace paddock::detail::mcp {

using Kind = McpError::Kind;
using Clock = std::chrono::steady_clock;

inline Clock::time_point after(Duration time) { return Clock::now() + std::min(time, longest_wait); }

namespace error_code {
inline constexpr int invalid_params = -32602;
inline constexpr int no_such_method = -32601;
inline constexpr int header_mismatch = -32020;
inline constexpr int unsupported_revision = -32022;
inline constexpr int visit_required = -32042;
}  // namespace error_code

/// An McpError on its way out, with what the client needs in order to recover. Its message follows the server's name.
struct Fault : Error {
  Fault(Kind of_kind, std::initializer_list<std::string_view> parts) : Error(concat(parts)), kind(of_kind) {}

  Kind kind;
  bool unsent = false;  ///< Whether the server has certainly not acted on the request.
  bool wanted = false;  ///< Whether the user brought it about, so that it is not to be made good.
  int code = 0;
  std::string data;  ///< Of a JSON-RPC error, as JSON.
  int status = 0;
  bool unknown_session = false;  ///< Whether the answer says that the server does not know the session.
  std::string challenge;         ///< The WWW-Authenticate header,
  Secret token;                  ///< and the token that drew it.
};

inline Fault unsent(Fault fault) {
  fault.unsent = true;
  return fault;
}

/// A server's words, fit for a message. Secrets are masked before the cut, which might otherwise leave half of one.
inline std::string quote(std::string_view text) {
  const std::string masked = strict_masker()(std::string(text.substr(0, 64 * limits::kib)));
  return printable(utf8_head(masked, limits::mcp_quoted_bytes));
}

inline Fault refusal(const Json& error) {
  const Json& number = member(error, "code");
  const int code = number.is_number_integer() ? number.get<int>() : 0;
  Fault fault(Kind::refused, {"answered with error ", std::to_string(code), ": ",
                              quote(error.is_string() ? error.get<std::string>() : string_member(error, "message"))});
  fault.code = code;
  fault.data = dump_json(member(error, "data"));
  return fault;
}

inline Fault oversized(std::size_t limit) {
  return {Kind::malformed, {"sent a message larger than the limit of ", std::to_string(limit), " bytes"}};
}

inline Json parse_message(std::string_view text) {
  try {
    return parse_json(text);
  } catch (const JsonError& error) {
    throw Fault(Kind::malformed, {"sent a malformed message (", error.what(), ")"});
  }
}

}  // namespace paddock::detail::mcp
