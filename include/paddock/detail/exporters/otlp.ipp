#pragma once

#include <paddock/exporters/otlp.hpp>

#include <optional>
#include <tuple>
#include <utility>

#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/exporters/endpoint.hpp>
#include <paddock/detail/exporters/otlp_encoding.hpp>

namespace paddock {
namespace detail::otlp {

struct EnvVar {
  explicit EnvVar(std::string variable) : name(std::move(variable)), value(ascii::variable(name.c_str())) {}

  /// Returns the exporter's variable for traces if it is set, and otherwise the one for all signals.
  static EnvVar of_exporter(const std::string& setting) {
    EnvVar specific("OTEL_EXPORTER_OTLP_TRACES_" + setting);
    return specific.value.empty() ? EnvVar("OTEL_EXPORTER_OTLP_" + setting) : specific;
  }

  // The message omits the value, because it may be a credential.
  [[noreturn]] void refuse(std::string_view wanted) const { throw UserError(concat({name, " must be ", wanted})); }

  [[nodiscard]] bool is(std::string_view word) const { return ascii::same_ignoring_case(value, word); }

  [[nodiscard]] std::optional<std::uint32_t> number() const {
    const auto parsed = ascii::number<std::uint32_t>(value);
    if (!parsed && !value.empty()) refuse("a whole number");
    return parsed;
  }

  [[nodiscard]] std::map<std::string, std::string> pairs() const {
    std::map<std::string, std::string> found;
    for (std::string_view rest = value; !rest.empty();) {
      std::string_view pair = ascii::trim(ascii::take_until(rest, ","));
      if (pair.empty()) continue;
      if (!ascii::contains(pair, "=") || pair.starts_with('=')) refuse("a list like key=value,key=value");
      const std::string key = percent_decoded(ascii::take_until(pair, "="));
      found[key] = percent_decoded(pair);
    }
    return found;
  }

  [[nodiscard]] std::string percent_decoded(std::string_view text) const {
    const auto decoded = percent_decode(ascii::trim(text));
    if (!decoded) refuse("percent-encoded, with %25 for a percent sign");
    return *decoded;
  }

  std::string name;
  std::string value;
};

/// The body of an error response is a google.rpc.Status, unless a gateway sent it.
inline std::string_view reason_in(const HttpResponse& refusal) {
  if (!ascii::contains(refusal.header("content-type"), "protobuf")) return refusal.body;
  try {
    return protobuf::Reader(refusal.body).bytes(fields::refusal_message);
  } catch (const Error&) {
    return refusal.body;
  }
}

inline constexpr TraceEndpoint::Protocol protocol{
    .content_type = "application/x-protobuf",
    .is_transient = [](int status) { return status == 429 || (status >= 502 && status <= 504); },
    .reason_in = reason_in};

inline void check_response(const TraceEndpoint& endpoint, std::string_view body) {
  std::uint64_t rejected = 0;
  std::string_view reason;
  try {
    // Protobuf allows a message field to be repeated, and the parts are then merged.
    for (const auto& partial : protobuf::Reader(body).messages(fields::response_partial_success)) {
      if (partial.has(fields::partial_rejected_spans)) rejected = partial.number(fields::partial_rejected_spans);
      if (partial.has(fields::partial_error_message)) reason = partial.bytes(fields::partial_error_message);
    }
  } catch (const Error&) {
    return;  // Some receivers report success in JSON or plain text.
  }
  if (rejected > 0) throw PartialExportError(endpoint.answer("a partial success", reason), rejected);
}

}  // namespace detail::otlp

PADDOCK_INLINE OtlpOptions OtlpOptions::from_env() {
  using detail::otlp::EnvVar;
  OtlpOptions options;
  if (EnvVar("OTEL_SDK_DISABLED").is("true") || EnvVar("OTEL_TRACES_EXPORTER").is("none")) {
    options.queue.max_queued_spans = 0;
    return options;  // The other variables may be meant for another program, so they are not checked.
  }
  if (const auto protocol = EnvVar::of_exporter("PROTOCOL"); !protocol.value.empty()) {
    if (!protocol.is("http/protobuf")) protocol.refuse("http/protobuf, which a collector takes on port 4318");
  }
  if (const auto endpoint = EnvVar::of_exporter("ENDPOINT"); !endpoint.value.empty()) {
    std::ignore = detail::Url::parse(endpoint.value, endpoint.name);
    options.url = endpoint.value;
    if (endpoint.name == "OTEL_EXPORTER_OTLP_ENDPOINT") {
      const std::size_t end = std::min(options.url.find('?'), options.url.size());
      options.url.insert(end, options.url[end - 1] == '/' ? "v1/traces" : "/v1/traces");
    }
  }
  for (const auto& [name, value] : EnvVar::of_exporter("HEADERS").pairs()) options.headers[name] = value;
  if (const auto timeout = EnvVar::of_exporter("TIMEOUT").number()) {
    options.http.timeout = *timeout == 0 ? HttpOptions().timeout : Duration(*timeout);
  }
  options.http.ca_file = EnvVar::of_exporter("CERTIFICATE").value;
  options.http.certificate_file = EnvVar::of_exporter("CLIENT_CERTIFICATE").value;
  options.http.key_file = EnvVar::of_exporter("CLIENT_KEY").value;

  options.resource = EnvVar("OTEL_RESOURCE_ATTRIBUTES").pairs();
  if (const auto name = options.resource.extract("service.name")) options.service_name = name.mapped();
  if (const EnvVar name("OTEL_SERVICE_NAME"); !name.value.empty()) options.service_name = name.value;

  if (const auto delay = EnvVar("OTEL_BSP_SCHEDULE_DELAY").number()) options.queue.batch_time = Duration(*delay);
  if (const auto spans = EnvVar("OTEL_BSP_MAX_QUEUE_SIZE").number()) options.queue.max_queued_spans = *spans;
  return options;
}

PADDOCK_INLINE std::shared_ptr<Exporter> otlp_exporter(const OtlpOptions& options) {
  using namespace detail;
  const TraceEndpoint endpoint(Url::parse(options.url, "the OTLP URL"), options.headers, options.http, otlp::protocol);
  auto send = [endpoint, options](std::span<const ExportedSpan> batch, const std::stop_token& stop) {
    const auto request =
        otlp::encode_request(batch, otlp::encode_resource(options.service_name, options.resource), options.provider);
    otlp::check_response(endpoint, endpoint.post(request.str(), stop));
  };
  return std::make_shared<Exporter>(std::move(send), options.queue);
}

}  // namespace paddock
