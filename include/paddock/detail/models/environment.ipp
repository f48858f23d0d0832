#pragma once

#include <paddock/models/environment.hpp>

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/models/server_options.hpp>
#include <paddock/models/anthropic.hpp>
#include <paddock/models/gemini.hpp>
#include <paddock/models/openai.hpp>

namespace paddock {
namespace detail::model_choice {

inline bool is_set(const char* variable) { return !ascii::variable(variable).empty(); }
inline bool has_key(ModelApi api) { return std::ranges::any_of(variables_of(api).keys, is_set); }
inline bool has_base_url(ModelApi api) { return is_set(variables_of(api).base_url); }

}  // namespace detail::model_choice

PADDOCK_INLINE ModelVariables variables_of(ModelApi api) {
  const detail::Vendor& vendor = api == ModelApi::anthropic ? detail::anthropic_vendor
                                 : api == ModelApi::gemini  ? detail::gemini_vendor
                                                            : detail::openai_vendor;
  ModelVariables variables{{vendor.key_variable}, vendor.url_variable, vendor.model_variable};
  if (vendor.token_variable != nullptr) variables.keys.push_back(vendor.token_variable);
  return variables;
}

PADDOCK_INLINE std::vector<ModelApi> apis_in_env(std::string_view model) {
  using detail::model_choice::has_base_url;
  using detail::model_choice::has_key;
  // Such a server may have any vendor's models, and may have been chosen to keep the files on this machine.
  if (has_base_url(ModelApi::responses)) return {ModelApi::responses};
  constexpr std::array others{std::pair{ModelApi::anthropic, "claude-"}, std::pair{ModelApi::gemini, "gemini-"}};
  std::vector<ModelApi> with_key;
  std::vector<ModelApi> with_url;
  for (const auto& [api, family] : others) {
    if (!has_key(api) && !has_base_url(api)) continue;
    if (model.starts_with(family)) return {api};
    (has_key(api) ? with_key : with_url).push_back(api);
  }
  if (has_key(ModelApi::responses)) return {ModelApi::responses};
  return with_key.empty() ? with_url : with_key;
}

PADDOCK_INLINE ModelApi api_from_env(std::string_view model) {
  const std::vector<ModelApi> apis = apis_in_env(model);
  if (apis.empty()) {
    throw UserError(
        "there is no API key: set OPENAI_API_KEY, ANTHROPIC_API_KEY or GEMINI_API_KEY. For a server that needs none, "
        "set OPENAI_BASE_URL, ANTHROPIC_BASE_URL or GOOGLE_GEMINI_BASE_URL");
  }
  if (apis.size() > 1) throw UserError("both Anthropic's and Gemini's variables are set: unset those of one");
  return apis.front();
}

PADDOCK_INLINE AnyModel model_from_env(ModelApi api, ModelOptions options) {
  if (api == ModelApi::anthropic) return Anthropic::from_env(std::move(options));
  if (api == ModelApi::gemini) return Gemini::from_env(std::move(options));
  if (api == ModelApi::chat) return ChatCompletions::from_env(std::move(options));
  return OpenAI::from_env(std::move(options));
}

PADDOCK_INLINE AnyModel model_from_env() { return model_from_env(api_from_env()); }

}  // namespace paddock
