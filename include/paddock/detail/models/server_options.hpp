#pragma once

#include <string>
#include <string_view>
#include <utility>

#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/models/quirks.hpp>
#include <paddock/models/options.hpp>

// Finds the server and its headers from ModelOptions, for both text and realtime sessions.
namespace paddock::detail {

/// A vendor's environment variables and defaults.
struct Vendor {
  const char* key_variable;
  const char* url_variable;
  const char* model_variable;
  std::string_view base_url;
  std::string_view model;
  const char* token_variable = nullptr;  ///< A bearer token that stands in for the key, if the vendor has one.
};

inline constexpr Vendor openai_vendor{.key_variable = "OPENAI_API_KEY",
                                      .url_variable = "OPENAI_BASE_URL",
                                      .model_variable = "OPENAI_DEFAULT_MODEL",
                                      .base_url = "https://api.openai.com/v1",
                                      .model = "gpt-5.6-luna"};

inline constexpr Vendor anthropic_vendor{.key_variable = "ANTHROPIC_API_KEY",
                                         .url_variable = "ANTHROPIC_BASE_URL",
                                         .model_variable = "ANTHROPIC_DEFAULT_MODEL",
                                         .base_url = "https://api.anthropic.com",
                                         .model = "claude-sonnet-5-6",
                                         .token_variable = "ANTHROPIC_AUTH_TOKEN"};

inline constexpr Vendor gemini_vendor{.key_variable = "GEMINI_API_KEY",
                                      .url_variable = "GOOGLE_GEMINI_BASE_URL",
                                      .model_variable = "GEMINI_DEFAULT_MODEL",
                                      .base_url = "https://generativelanguage.googleapis.com/v1beta",
                                      .model = "gemini-3.8-flash"};

/// Fills what `options` leaves empty from the vendor's variables.
inline ModelOptions with_variables_of(const Vendor& vendor, ModelOptions options) {
  if (options.api_key.empty()) options.api_key = ascii::variable(vendor.key_variable);
  if (options.model.empty()) options.model = ascii::variable(vendor.model_variable);
  if (options.base_url.empty()) {
    options.base_url = ascii::variable(vendor.url_variable);
    if (!options.base_url.empty()) static_cast<void>(Url::parse(options.base_url, vendor.url_variable));
  }
  return options;
}

inline ModelOptions with_openai_variables(ModelOptions options) {
  for (const auto& [variable, header] :
       {std::pair{"OPENAI_ORG_ID", "OpenAI-Organization"}, std::pair{"OPENAI_PROJECT_ID", "OpenAI-Project"}}) {
    if (std::string id = ascii::variable(variable); !id.empty()) options.headers.try_emplace(header, std::move(id));
  }
  return with_variables_of(openai_vendor, std::move(options));
}

/// Fills in the base URL, the key and the kind of server. Throws UserError if they are invalid.
inline ModelOptions with_server_resolved(ModelOptions options, const Vendor& vendor = openai_vendor) {
  options.api_key = std::string(ascii::trim(options.api_key.reveal()));
  if (options.base_url.empty() && options.api_key.empty() && !options.token) {
    throw UserError(concat({"there is no API key: set ", vendor.key_variable, ", or set ", vendor.url_variable,
                            " to a server that needs none"}));
  }
  if (options.base_url.empty()) options.base_url = vendor.base_url;
  const Url url = Url::parse(options.base_url, "the base URL");
  if (options.server == ServerKind::automatic) options.server = server_at(url);
  return options;
}

inline Secret current_key(const ModelOptions& options) { return options.token ? options.token() : options.api_key; }

/// Adds the header for `key`, and then the options' own.
inline void add_server_headers(HttpHeaders& headers, const ModelOptions& options, const Secret& key) {
  if (const std::string_view text = ascii::trim(key.reveal()); !text.empty()) {
    const bool azure = options.server == ServerKind::azure && !options.token;
    headers.emplace_back(azure ? "api-key" : "Authorization", concat({azure ? "" : "Bearer ", text}));
  }
  headers.insert(headers.end(), options.headers.begin(), options.headers.end());
}

}  // namespace paddock::detail
