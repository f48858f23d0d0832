#pragma once

// Opens the WebSocket to a realtime server.

#include <algorithm>
#include <exception>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/agent/model_error.hpp>
#include <paddock/detail/io/error_text_sanitizer.hpp>
#include <paddock/detail/io/http/websocket.hpp>
#include <paddock/detail/models/server_fault.hpp>
#include <paddock/detail/models/server_options.hpp>
#include <paddock/realtime/limits.hpp>

namespace paddock::detail::realtime {

inline std::exception_ptr as_model_error(const HttpError& error) {
  if (error.kind() == HttpError::Kind::timeout) return std::make_exception_ptr(ModelTimeoutError(error.what()));
  if (error.kind() == HttpError::Kind::malformed) return std::make_exception_ptr(MalformedReplyError(error.what()));
  return std::make_exception_ptr(ModelConnectionError(error.what()));
}

inline std::string socket_url(const ModelOptions& server) {
  std::string_view query = server.base_url;
  std::string_view base = ascii::take_until(query, "?");
  if (base.ends_with('/')) base.remove_suffix(1);
  return concat({base, "/realtime?model=", server.model, query.empty() ? "" : "&", query});
}

inline HttpHeaders socket_headers(const ModelOptions& server, const Secret& key) {
  HttpHeaders headers;
  add_server_headers(headers, server, key);
  return headers;
}

inline std::unique_ptr<WebSocket> open_socket(const ModelOptions& server, const Secret& key,
                                              const ErrorTextSanitizer& quote, const std::stop_token& stop) {
  WebSocketOptions options{
      .http = server.http, .headers = socket_headers(server, key), .max_message_bytes = limits::realtime_message_bytes};
  // A live server answers pings, so a longer silence means that the connection is dead.
  options.http.idle_timeout = std::min(options.http.idle_timeout, 3 * options.ping_time);
  try {
    return std::make_unique<WebSocket>(socket_url(server), std::move(options), stop);
  } catch (const WebSocketRefusedError& refusal) {
    const ServerFault fault = read_fault(refusal.response());
    throw ModelServerError(concat({refusal.what(), ": ", quote(fault.message)}), fault.status, quote(fault.code));
  } catch (const HttpError& error) {
    std::rethrow_exception(as_model_error(error));
  }
}

}  // namespace paddock::detail::realtime
