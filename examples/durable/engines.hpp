#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "local_engine.hpp"
#ifdef PADDOCK_HAS_PROTOZERO
#include "local_restate.hpp"
#endif
#if defined(PADDOCK_HAS_PROTOZERO) && defined(PADDOCK_HAS_GRPC)
#include "local_temporal.hpp"
#endif

// The only place that knows which engines there are.
namespace fleet {

[[noreturn]] inline void lack_adapter(const std::string& engine) {
  throw MissingProgram("the adapter for " + engine + ", which this build lacks");
}

inline std::shared_ptr<pd::durable::Engine> connect(const Connection& connection) {
#ifdef PADDOCK_HAS_PROTOZERO
  if (connection.engine == "restate") return connect_to_restate(connection);
#endif
#if defined(PADDOCK_HAS_PROTOZERO) && defined(PADDOCK_HAS_GRPC)
  if (connection.engine == "temporal") return connect_to_temporal(connection);
#endif
  lack_adapter(connection.engine);
}

inline std::unique_ptr<LocalEngine> start_local_engine(const std::string& engine,
                                                       [[maybe_unused]] std::int64_t inactivity_ms) {
#ifdef PADDOCK_HAS_PROTOZERO
  if (engine == "restate") return std::make_unique<LocalRestate>(inactivity_ms);
#endif
#if defined(PADDOCK_HAS_PROTOZERO) && defined(PADDOCK_HAS_GRPC)
  if (engine == "temporal") return std::make_unique<LocalTemporal>(inactivity_ms);
#endif
  lack_adapter(engine);
}

}  // namespace fleet
