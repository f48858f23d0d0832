#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include <paddock/agent/model.hpp>
#include <paddock/core/config.hpp>
#include <paddock/models/options.hpp>

// Chooses a model client at run time, by the vendors' environment variables.
namespace paddock {

/// The APIs of `OpenAI`, `ChatCompletions`, `Anthropic` and `Gemini`.
enum class ModelApi : std::uint8_t { responses, chat, anthropic, gemini };

/// The names of the environment variables that one client reads.
struct ModelVariables {
  std::vector<const char*> keys{};  ///< Any one of them is enough.
  const char* base_url = "";
  const char* model = "";
};

[[nodiscard]] PADDOCK_INLINE ModelVariables variables_of(ModelApi api);

/// Returns the APIs that the environment points to, by the first of these rules that gives any:
///
/// 1. `responses`, if OPENAI_BASE_URL is set.
/// 2. The API of `model`, if its name begins with `claude-` or `gemini-`, and that vendor's key or base URL is set.
/// 3. `responses`, if OPENAI_API_KEY is set.
/// 4. Those whose key is set.
/// 5. Those whose base URL is set.
[[nodiscard]] PADDOCK_INLINE std::vector<ModelApi> apis_in_env(std::string_view model = {});

/// Returns the one API that `apis_in_env` gives. Throws UserError, which names the choices, for none or several.
[[nodiscard]] PADDOCK_INLINE ModelApi api_from_env(std::string_view model = {});

/// Calls `from_env` of that API's client, which reads its own vendor's variables and no others.
[[nodiscard]] PADDOCK_INLINE AnyModel model_from_env(ModelApi api, ModelOptions options = {});

/// The same for the API that `api_from_env` gives.
[[nodiscard]] PADDOCK_INLINE AnyModel model_from_env();

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/models/environment.ipp>
#endif
