#pragma once

#include <paddock/agent/model_settings.hpp>

namespace paddock {

PADDOCK_INLINE void ModelSettings::override_with(const ModelSettings& other) {
  const auto take = [&](auto... fields) { ((other.*fields ? void(this->*fields = other.*fields) : void()), ...); };
  using Self = ModelSettings;
  take(&Self::model, &Self::temperature, &Self::top_p, &Self::max_output_tokens, &Self::reasoning_effort,
       &Self::reasoning_summary, &Self::verbosity, &Self::tool_choice, &Self::parallel_tool_calls, &Self::store,
       &Self::prompt_cache_key, &Self::compact_threshold);
  for (const auto& [key, value] : other.metadata) metadata[key] = value;
  for (const auto& [key, value] : other.extra_body) extra_body[key] = value;
  for (const auto& [key, value] : other.extra_headers) extra_headers[key] = value;
}

}  // namespace paddock
