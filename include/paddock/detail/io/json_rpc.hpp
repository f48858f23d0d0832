#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/core/json.hpp>
#include <paddock/detail/core/ascii.hpp>

// The messages of JSON-RPC 2.0, for any protocol and transport.
namespace paddock::detail::json_rpc {

inline constexpr int invalid_params = -32602;
inline constexpr int method_not_found = -32601;

/// Identifies a request that this side sent. Ids start at 1, so 0 means no request.
using RequestId = std::int64_t;

/// Returns 0 if `value` is not an id. It accepts a string too, because some peers echo a number as one.
inline RequestId read_id(const Json& value) {
  if (value.is_string()) return ascii::number<RequestId>(value.get_ref<const std::string&>()).value_or(0);
  return value.is_number_integer() ? value.get<RequestId>() : 0;
}

inline Json request(RequestId id, std::string_view method, const Json& params) {
  return {{"jsonrpc", "2.0"}, {"id", id}, {"method", method}, {"params", params}};
}

inline Json result_reply(const Json& id, Json result) {
  return {{"jsonrpc", "2.0"}, {"id", id}, {"result", std::move(result)}};
}

inline Json error_reply(const Json& id, int code, std::string_view message) {
  return {{"jsonrpc", "2.0"}, {"id", id}, {"error", {{"code", code}, {"message", message}}}};
}

}  // namespace paddock::detail::json_rpc
