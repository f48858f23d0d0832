#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/core/secret.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/encoding.hpp>
#include <paddock/detail/io/crypto.hpp>
#include <paddock/detail/io/error_text_sanitizer.hpp>
#include <paddock/detail/io/retry.hpp>
#include <paddock/exporters/limits.hpp>
#include <paddock/net/http.hpp>
#include <paddock/tracing/span.hpp>

namespace paddock::detail {

/// Trace services require an id of 32 hexadecimal digits, so any other id is hashed.
inline std::string hex_trace_id(const TraceInfo& trace) {
  const bool fits = trace.id.size() == 32 && is_lower_hex(trace.id);
  return fits ? trace.id : sha256(trace.id).hex().substr(0, 32);
}

/// A client for a service that accepts batches of spans over HTTP.
class TraceEndpoint {
 public:
  using Headers = std::map<std::string, Secret>;

  /// The details that differ between services.
  struct Protocol {
    std::string_view content_type;
    bool (*is_transient)(int status);
    std::string_view (*reason_in)(const HttpResponse& refusal);
  };

  TraceEndpoint(Url url, Headers headers, const HttpOptions& options, Protocol protocol)
      : client_(std::move(url), options), headers_(std::move(headers)), protocol_(protocol) {}

  /// Posts `body`, retrying transient failures, and returns the response's body. Throws Error if it gives up.
  [[nodiscard]] std::string post(std::string_view body, const std::stop_token& stop) const {
    constexpr RetryLimits retries{
        .attempts = limits::export_attempts, .first_pause = Duration(750), .longest_pause = limits::export_wait_time};
    HttpRequest request{.body = {body}, .stop = stop, .repeatable = true};
    for (const auto& [name, value] : headers_) request.headers.emplace_back(name, ascii::trim(value.reveal()));
    request.headers.emplace_back("Content-Type", protocol_.content_type);

    return retry<Retryable<Error>>(retries, stop, [&] { return attempt(request); });
  }

  /// Formats an error message that quotes the server's `words`, with any credential that it echoed masked.
  [[nodiscard]] std::string answer(std::string_view what, std::string_view words) const {
    ErrorTextSanitizer quote(client_.url(), {});
    for (const auto& [name, value] : headers_) quote.hide(value.reveal());
    return concat({client_.url().endpoint(), " answered with ", what, ": ", quote(words)});
  }

 private:
  [[nodiscard]] std::string attempt(const HttpRequest& request) const try {
    HttpResponse response = client_.send(request);
    if (response.ok()) return std::move(response.body);
    const std::string message =
        answer(concat({"status ", std::to_string(response.status)}), protocol_.reason_in(response));
    if (protocol_.is_transient(response.status)) throw Retryable<Error>(message, response.retry_after());
    throw Error(message);
  } catch (const HttpError& error) {
    if (error.kind() == HttpError::Kind::untrusted || error.kind() == HttpError::Kind::malformed) throw;
    throw Retryable<Error>(error.what());
  }

  HttpClient client_;
  Headers headers_;
  Protocol protocol_;
};

}  // namespace paddock::detail
