#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <paddock/core/config.hpp>
#include <paddock/core/secret.hpp>
#include <paddock/core/stop.hpp>
#include <paddock/net/grpc.hpp>

namespace paddock::limits {

inline constexpr std::int64_t temporal_history_events = 2000;
inline constexpr std::size_t temporal_decision_bytes = 256;
inline constexpr std::size_t temporal_queued_decisions = 1024;
inline constexpr std::size_t temporal_remembered_decisions = 256;
inline constexpr std::size_t temporal_step_name_bytes = 200;

}  // namespace paddock::limits

namespace paddock::detail::temporal {

/// `host`, or `host:port`, as the latter.
PADDOCK_INLINE std::string with_port(std::string_view address);

}  // namespace paddock::detail::temporal

namespace paddock::durable {

struct TemporalOptions {
  /// `host:port`, which gets TLS if there is an `api_key` or `tls`; or an `https://` or `http://` URL, which says so.
  std::string address = "localhost:7233";
  std::string namespace_name = "default";
  std::string task_queue = "paddock";  ///< Only paddock's workers may poll it.
  Secret api_key{};
  std::optional<GrpcTls> tls{};

  // For workers.

  /// A step goes to another worker once its own has been silent for this long.
  Duration heartbeat_timeout = std::chrono::seconds(30);
  /// How often a step reports, and so learns that it is cancelled. At most a third of the time-out is used.
  Duration heartbeat_interval = std::chrono::seconds(2);
  /// How long a run's next step waits for the worker that took its last, before any may take it.
  Duration handover_time = std::chrono::seconds(5);
  /// A run continues as new when its history is this long, or sooner if the server advises it. A step adds six events.
  std::int64_t history_events = limits::temporal_history_events;

  /// Reads the variables of Temporal's own tools: TEMPORAL_ADDRESS, _NAMESPACE, _API_KEY, _TLS, _TLS_SERVER_NAME,
  /// _TLS_SERVER_CA_CERT_PATH, _TLS_CLIENT_CERT_PATH and _TLS_CLIENT_KEY_PATH; and TEMPORAL_TASK_QUEUE.
  [[nodiscard]] static PADDOCK_INLINE TemporalOptions from_env();
};

}  // namespace paddock::durable

#ifndef PADDOCK_COMPILED
#include <paddock/durable/temporal/options.ipp>
#endif
