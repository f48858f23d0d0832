#pragma once

#include <paddock/durable/restate.hpp>

#include <chrono>
#include <utility>

#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/durable/restate/endpoint.hpp>
#include <paddock/detail/durable/retries.hpp>
#include <paddock/detail/io/error_text_sanitizer.hpp>

namespace paddock {
namespace detail::restate {

/// Returns the server's error message in a response.
inline std::string message_in(const HttpResponse& response) {
  const Json body = Json::parse(utf8_head(response.body, 16 * limits::kib), nullptr, false);
  const std::string_view message = string_member(body, "message");
  return ErrorTextSanitizer()(message.empty() ? response.body : message);
}

[[noreturn]] inline void throw_error_of(const HttpResponse& response) {
  const std::string message =
      concat({"Restate answered ", std::to_string(response.status), ": ", message_in(response)});
  // Until the first worker has been registered, the workflow is not found.
  const bool is_transient = response.status == httplib::NotFound_404 ||
                            response.status == httplib::TooManyRequests_429 ||
                            response.status >= httplib::InternalServerError_500;
  if (is_transient) throw durable::EngineUnavailableError(message);
  throw durable::EngineError(message);
}

}  // namespace detail::restate

namespace durable {

PADDOCK_INLINE Restate::Restate(RestateOptions options)
    : options_(std::move(options)), ingress_(detail::Url::parse(options_.ingress, "Restate's ingress"), options_.http) {
  if (!detail::is_tool_name(options_.service) || !detail::ascii::is_letter(options_.service[0])) {
    throw UserError("the service's name must be a letter, then up to 63 letters, digits, '_' or '-'");
  }
  if (options_.inactivity_timeout < std::chrono::seconds(1) || options_.retention_time < std::chrono::seconds(1)) {
    throw UserError("inactivity_timeout and retention_time must be at least a second");
  }
  (void)detail::restate::Identity(options_.identity_keys);
  if (!options_.admin.empty()) admin_.emplace(detail::Url::parse(options_.admin, "Restate's admin API"), options_.http);
}

PADDOCK_INLINE detail::HttpResponse Restate::send_request(const detail::HttpClient& server, std::string_view method,
                                                          const std::string& path, std::string_view body,
                                                          const std::stop_token& stop) const {
  detail::HttpRequest request{.method = method, .path = path, .stop = stop, .repeatable = method == "GET"};
  if (!body.empty()) {
    request.body = {body};
    request.headers.emplace_back("Content-Type", "application/json");
  }
  if (!options_.token.empty()) request.headers.emplace_back("Authorization", "Bearer " + options_.token.reveal());
  try {
    return server.send(request);
  } catch (const HttpError& error) {
    const std::string message = detail::concat({"Restate cannot be reached: ", error.what()});
    if (error.kind() == HttpError::Kind::untrusted) throw EngineError(message);
    throw EngineUnavailableError(message);
  }
}

/// Asks the server to call a handler, and does not wait for the result.
PADDOCK_INLINE Json Restate::invoke(const std::string& run, std::string_view handler, std::string_view body,
                                    const std::stop_token& stop) const {
  const auto path = detail::concat({"/", options_.service, "/", detail::checked_run_id(run), "/", handler, "/send"});
  const auto response = send_request(ingress_, "POST", path, body, stop);
  if (!response.ok()) detail::restate::throw_error_of(response);
  try {
    return detail::parse_json(response.body);
  } catch (const JsonError&) {
    throw EngineError("the server at the ingress address is not Restate");
  }
}

PADDOCK_INLINE bool Restate::start(const Cursor& first, const std::stop_token& stop) {
  return detail::string_member(invoke(first.run, "run", first.to_json(), stop), "status") == "Accepted";
}

PADDOCK_INLINE void Restate::decide(const std::string& run, const std::string& decision, std::int64_t taken,
                                    const std::stop_token& stop) {
  invoke(run, "decide", detail::to_versioned(detail::restate::QueuedDecision{decision, taken}), stop);
}

PADDOCK_INLINE void Restate::cancel(const std::string& run, const std::stop_token& stop) {
  invoke(run, "cancel", "null", stop);
}

PADDOCK_INLINE std::optional<EngineRun> Restate::find(const std::string& run, const std::stop_token& stop) {
  namespace restate = detail::restate;
  constexpr int not_ready = 470;
  const auto path =
      detail::concat({"/restate/workflow/", options_.service, "/", detail::checked_run_id(run), "/output"});
  const auto response = send_request(ingress_, "GET", path, {}, stop);
  if (response.ok()) return EngineRun{.open = false, .last = Cursor::from_json(response.body)};
  if (response.status == not_ready) return EngineRun{};
  const bool from_restate = !response.header("x-restate-error-source").empty();  // A proxy may also answer 404.
  if (response.status == detail::httplib::NotFound_404 && from_restate) return std::nullopt;
  if (std::cmp_equal(response.status, restate::cancelled_status) ||
      std::cmp_equal(response.status, restate::failed_status)) {
    return EngineRun{.open = false, .reason = restate::message_in(response)};
  }
  restate::throw_error_of(response);
}

/// Registers the workers' address. Doing so again changes nothing.
PADDOCK_INLINE void Restate::register_address(const Worker& worker, const std::stop_token& stop) const {
  const std::string own = "http://" + detail::Url{.host = options_.host, .port = options_.port}.endpoint();
  const std::string body = detail::dump_json(
      {{"uri", options_.address.empty() ? own : options_.address}, {"use_http_11", true}, {"force", false}});
  const auto post = [&] {
    const auto response = send_request(*admin_, "POST", "/deployments", body, stop);
    if (!response.ok()) detail::restate::throw_error_of(response);
  };
  std::string reported;
  detail::retry<EngineError>(detail::durable_retries(), stop, post, [&](const EngineError& error) {
    const bool is_new = std::exchange(reported, error.what()) != error.what();
    if (is_new && !stop.stop_requested()) worker.report("registering will be tried again: " + reported);
    return true;
  });
}

PADDOCK_INLINE void Restate::serve(Worker& worker, const std::stop_token& stop) {
  const bool loopback = options_.host == "localhost" || options_.host == "::1" || options_.host == "127.0.0.1";
  if (!loopback && options_.identity_keys.empty() && !options_.trust_network) {
    throw UserError("anyone who can reach the worker could control its runs: set identity_keys, or trust_network");
  }
  const detail::restate::Endpoint endpoint(options_, worker, replayed_bytes_);
  try {
    if (admin_) register_address(worker, stop);
  } catch (const CancelledError&) {
    return;
  }
  while (sleep_for(detail::longest_wait, stop)) continue;
}

}  // namespace durable
}  // namespace paddock
