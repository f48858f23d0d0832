#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include <paddock/core/secret.hpp>
#include <paddock/core/stop.hpp>
#include <paddock/net/http.hpp>

namespace paddock {

/// The kind of server. The client compensates for the ways in which it differs from OpenAI's.
enum class ServerKind : std::uint8_t {
  automatic,
  openai,
  azure,
  llama_cpp,
  vllm,
  ollama,
  gemini,
  anthropic,
  openrouter
};

struct RetryPolicy {
  int max_retries = 4;
  /// The wait doubles with each retry, and is shortened at random by up to a quarter.
  Duration first_backoff_time = std::chrono::milliseconds(500);
  Duration max_backoff_time = std::chrono::seconds(8);
  Duration max_requested_wait_time = std::chrono::minutes(2);  ///< If the server asks for more, the request fails.
  /// A request that meets a rate limit is retried for this long, unless `max_retries` is below its default.
  Duration rate_limit_time = std::chrono::seconds(70);
};

/// The options of `OpenAI`, `ChatCompletions`, `Anthropic` and `Gemini`.
struct ModelOptions {
  std::string base_url{};  ///< The vendor's if empty. A query, such as Azure's `?api-version=`, is kept.
  Secret api_key{};
  std::string model{};  ///< The model to use if the settings name none.
  ServerKind server = ServerKind::automatic;
  std::map<std::string, std::string> headers{};
  /// Returns a short-lived bearer token to use instead of `api_key`. Called before each attempt, from any thread.
  std::function<Secret()> token{};
  RetryPolicy retry{};
  HttpOptions http{};
  /// Whether a free-text tool is sent to a Responses server as a `custom` tool or as a function. If unset, it depends
  /// on the server.
  std::optional<bool> custom_tools{};
  /// Whether to leave out the output schema while the model may call tools, and then ask again with it for the answer.
  /// Some servers never call a tool if there is a schema. If unset, it depends on the server.
  std::optional<bool> schema_after_tools{};
};

}  // namespace paddock
