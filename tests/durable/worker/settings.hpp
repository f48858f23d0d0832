#pragma once

#include <cstdint>
#include <string>

#include "../../../examples/durable/local_engine.hpp"

namespace durable_test {

/// The one argument of `durable_test_worker`, as JSON.
struct WorkerSettings {
  bool other_agents = false;
  std::int64_t drain_ms = 120'000;
  fleet::Connection connection{};
  std::string store{};
};

/// Secrets of the worker's, which must not reach the engine.
inline constexpr const char* model_key = "sk-durable-test-model-key-0123456789";
inline constexpr const char* sandbox_variable = "durable-test-sandbox-variable";

}  // namespace durable_test
