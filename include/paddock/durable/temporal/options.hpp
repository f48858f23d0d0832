#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include <paddock/core/config.hpp>
#include <paddock/core/secret.hpp>
#include <paddock/core/stop.hpp>
#include <paddock/durable/limits.hpp>

namespace paddock::detail::temporal {

/// Returns `address` as `host:port`, adding Temporal's default port if it has none.
PADDOCK_INLINE std::string with_port(std::string_view address);

}  // namespace paddock::detail::temporal

namespace paddock::durable {

struct TemporalOptions {
  /// Either `host:port` or an `https://` or `http://` URL. The first form uses TLS if `api_key` or any TLS option is
  /// set.
  std::string address = "localhost:7233";
  std::string namespace_name = "default";
  std::string task_queue = "paddock";  ///< Only paddock's workers may poll it.
  Secret api_key{};
  Duration call_timeout = limits::temporal_call_timeout;  ///< For each call of a client, and each step's report.

  // For TLS.
  std::filesystem::path ca_file{};           ///< PEM certificates to trust in place of the system's.
  std::filesystem::path certificate_file{};  ///< A PEM certificate, for a server that asks for one.
  std::filesystem::path key_file{};          ///< Its private key.
  std::string server_name{};                 ///< The name in the server's certificate, if that is not its host.

  // For workers.

  /// The server gives a step to another worker if its worker has been silent for this long.
  Duration heartbeat_timeout = std::chrono::seconds(30);
  /// How often a step sends a heartbeat, which is how it learns of a cancellation. The interval is at most a third of
  /// `heartbeat_timeout`.
  Duration heartbeat_time = std::chrono::seconds(2);
  /// How long a run's next step is reserved for the worker that took its last step. After that, any worker may take it.
  Duration handover_time = std::chrono::seconds(5);
  /// A run continues as new when its history is this long, or sooner if the server advises it. A step adds six events.
  std::int64_t max_history_events = limits::temporal_history_events;

  /// Reads the variables of Temporal's own tools: TEMPORAL_ADDRESS, _NAMESPACE, _API_KEY, _TLS, _TLS_SERVER_NAME,
  /// _TLS_SERVER_CA_CERT_PATH, _TLS_CLIENT_CERT_PATH and _TLS_CLIENT_KEY_PATH; and TEMPORAL_TASK_QUEUE.
  [[nodiscard]] static PADDOCK_INLINE TemporalOptions from_env();
};

}  // namespace paddock::durable

#ifndef PADDOCK_COMPILED
#include <paddock/detail/durable/temporal/options.ipp>
#endif
