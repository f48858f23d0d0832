#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <string>

#include <paddock/core/secret.hpp>
#include <paddock/exporters/exporter.hpp>
#include <paddock/net/http.hpp>

namespace paddock {

struct OtlpOptions {
  std::string url = "http://localhost:4318/v1/traces";
  std::map<std::string, Secret> headers{};
  std::string service_name = "paddock";
  std::map<std::string, std::string> resource{};  ///< Additional resource attributes of the service.
  /// The `gen_ai.provider.name` of agent and model spans. If it is empty, the model's name decides.
  std::string provider{};
  HttpOptions http{.timeout = std::chrono::seconds(10)};
  ExportOptions queue{};

  /// Returns the defaults, overridden by the standard OTEL_ environment variables. If a variable is invalid, it throws
  /// a UserError that names the variable.
  [[nodiscard]] static PADDOCK_INLINE OtlpOptions from_env();
};

/// Sends spans to an OpenTelemetry receiver as protobuf over HTTP, following the GenAI semantic conventions.
[[nodiscard]] PADDOCK_INLINE std::shared_ptr<Exporter> otlp_exporter(
    const OtlpOptions& options = OtlpOptions::from_env());

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/exporters/otlp.ipp>
#endif
