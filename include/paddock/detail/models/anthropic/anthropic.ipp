#pragma once

#include <paddock/models/anthropic.hpp>

#include <algorithm>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/models/anthropic/reply.hpp>
#include <paddock/detail/models/anthropic/request.hpp>
#include <paddock/detail/models/client.hpp>
#include <paddock/detail/models/code_fence.hpp>
#include <paddock/detail/models/server_options.hpp>

namespace paddock {
namespace detail::anthropic {

inline Quirks add_server_quirks(ServerKind server, Quirks quirks) {
  if (server == ServerKind::anthropic) quirks.is_anthropic = quirks.hosts_tool_search = true;
  if (server == ServerKind::llama_cpp || server == ServerKind::vllm || server == ServerKind::ollama) {
    quirks.translates_to_chat = quirks.ignores_schema = quirks.text_only_results = true;
    quirks.no_hosted_tools = quirks.no_named_tool_choice = quirks.no_tool_search = true;
  }
  return quirks;
}

inline Quirks add_model_quirks(std::string_view model, Quirks quirks) {
  const ModelFacts facts = facts_of(model);
  quirks.no_tool_search = quirks.no_tool_search || !facts.tool_search;
  quirks.binds_thinking = quirks.is_anthropic && facts.binds_thinking;
  return quirks;
}

inline void add_headers(HttpHeaders& headers, const ModelOptions& options, const Secret& key) {
  headers.emplace_back("anthropic-version", "2023-06-01");
  if (options.token) return add_server_headers(headers, options, key);
  if (!key.empty()) headers.emplace_back("x-api-key", key.reveal());
  headers.insert(headers.end(), options.headers.begin(), options.headers.end());
}

inline constexpr WireFormat format{.name = "Anthropic Messages",
                                   .vendor = anthropic_vendor,
                                   .quirks = {.no_custom_tools = true,
                                              .no_stored_state = true,
                                              .no_compaction = true,
                                              .parses_arguments = true,
                                              .streams_long_replies = true},
                                   .add_quirks_of = add_server_quirks,
                                   .add_model_quirks = add_model_quirks,
                                   .path = [](const WireRequest&) { return std::string("/v1/messages"); },
                                   .add_headers = add_headers,
                                   .write = write_request,
                                   .make_reader = make_reply_reader<Reader>};

inline std::string without_version(std::string_view base_url) {
  constexpr std::string_view version = "/v1";
  const std::size_t query = std::min(base_url.find('?'), base_url.size());
  std::string_view address = ascii::trim(base_url.substr(0, query), "/ \t\r\n");
  if (address.ends_with(version) && !address.ends_with("//v1")) address.remove_suffix(version.size());
  return concat({address, base_url.substr(query)});
}

}  // namespace detail::anthropic

PADDOCK_INLINE Anthropic::Anthropic(ModelOptions options) {
  namespace api = detail::anthropic;
  options = detail::with_server_resolved(std::move(options), detail::anthropic_vendor);
  options.base_url = api::without_version(options.base_url);
  client_ = std::make_shared<detail::ModelClient>(api::format, std::move(options));
}

PADDOCK_INLINE Anthropic Anthropic::from_env(ModelOptions options) {
  options = detail::with_variables_of(detail::anthropic_vendor, std::move(options));
  if (const Secret token = detail::ascii::variable(detail::anthropic_vendor.token_variable);
      !token.empty() && options.api_key.empty() && !options.token) {
    options.token = [token] { return Secret(token); };
  }
  return Anthropic(std::move(options));
}

PADDOCK_INLINE Anthropic Anthropic::from_env() { return from_env({}); }

PADDOCK_INLINE ModelResponse Anthropic::respond(const ModelRequest& request) const {
  return detail::without_code_fence(client_->respond(request), request);
}

PADDOCK_INLINE ModelTraits Anthropic::traits() const { return client_->traits(); }

}  // namespace paddock
