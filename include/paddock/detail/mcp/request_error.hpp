#pragma once

#include <algorithm>
#include <chrono>
#include <exception>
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
inline constexpr int header_mismatch = -32020;
inline constexpr int unsupported_revision = -32022;
inline constexpr int visit_required = -32042;
}  // namespace error_code

/// The internal form of McpError, with the details that the client needs to recover. Its message continues a sentence
/// that starts with the server's name.
struct RequestError : Error {
  RequestError(Kind of_kind, std::initializer_list<std::string_view> parts, int rpc_code = 0)
      : Error(concat(parts)), kind(of_kind), code(rpc_code) {}

  Kind kind;
  bool unsent = false;           ///< Whether the server has certainly not acted on the request.
  bool closed_by_user = false;   ///< If set, the request is not retried.
  int code;                      ///< The JSON-RPC error code, or 0.
  std::string data;              ///< The JSON-RPC error's data, as JSON text.
  int status = 0;                ///< The HTTP status, or 0.
  bool unknown_session = false;  ///< Whether the answer says that the server does not know the session.
  std::string challenge;         ///< The WWW-Authenticate header.
  Secret token;                  ///< The token that the server rejected.
};

/// Marks an error as one for a request that the server has certainly not acted on.
inline RequestError unsent(RequestError failure) {
  failure.unsent = true;
  return failure;
}

/// Prepares a server's text for an error message. It masks secrets before truncating, so that no half of one is left.
inline std::string quote(std::string_view text) {
  const std::string masked = strict_masker()(std::string(text.substr(0, 64 * limits::kib)));
  return printable(utf8_head(masked, limits::mcp_quoted_bytes));
}

inline RequestError rpc_error(const Json& error) {
  const Json& number = member(error, "code");
  const int code = number.is_number_integer() ? number.get<int>() : 0;
  RequestError failure(Kind::refused,
                       {"answered with error ", std::to_string(code), ": ",
                        quote(error.is_string() ? error.get<std::string>() : string_member(error, "message"))},
                       code);
  failure.data = dump_json(member(error, "data"));
  return failure;
}

inline RequestError oversized(std::size_t limit) {
  return {Kind::malformed, {"sent a message larger than the limit of ", std::to_string(limit), " bytes"}};
}

inline Json parse_message(std::string_view text) try { return parse_json(text); } catch (const JsonError& error) {
  throw RequestError(Kind::malformed, {"sent a malformed message (", error.what(), ")"});
}

/// Parses text that need not be JSON. If it is not, the result has no members and is equal to nothing.
inline Json parse_if_json(std::string_view text) try {
  return Json::accept(text) ? parse_json(text) : Json(Json::value_t::discarded);
} catch (const JsonError&) {
  return Json::value_t::discarded;
}

inline RequestError session_ended() { return {Kind::lost, {"has ended the session"}}; }

/// Converts whatever a transport's thread caught into the error that its requests get.
inline RequestError as_request_error(const std::exception& error) {
  const auto* failure = dynamic_cast<const RequestError*>(&error);
  return failure != nullptr ? *failure : RequestError(Kind::lost, {"was lost: ", error.what()});
}

}  // namespace paddock::detail::mcp
