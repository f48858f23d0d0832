#pragma once

#include <string_view>

#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/io/http/url.hpp>
#include <paddock/models/options.hpp>

namespace paddock::detail {

/// The ways in which a server differs from OpenAI's Responses API.
struct Quirks {
  bool no_custom_tools = false;
  bool no_hosted_tools = false;
  bool no_stored_state = false;  ///< It keeps no responses, conversations or prompts.
  bool no_compaction = false;
  bool text_only_results = false;
  bool parses_arguments = false;  ///< It refuses a history in which a call's arguments are not JSON.
  bool no_encrypted_reasoning = false;
  bool no_cache_key = false;
  bool no_store_field = false;  ///< Its Chat Completions endpoint refuses even `store: false`.
  bool no_stream_options = false;
  bool no_tool_choice = false;
  bool no_named_tool_choice = false;
  bool old_max_tokens = false;
  bool chat_response_format = false;  ///< Its Responses endpoint takes a schema as Chat Completions does.
  bool ignores_schema = false;
  bool schema_disables_tools = false;
  bool hides_token_limit = false;  ///< It calls a reply complete though the limit cut it.
  bool needs_stream = false;       ///< Its replies may take so long that a silent connection would not last.
  bool no_cache_control = false;   ///< It is not a gateway that passes cache breakpoints on.
  bool may_drop_input = false;     ///< It may cut a request that is too long, and not say so.
  bool lists_windows = false;      ///< It has Ollama's own API, which gives each model's context window.
  bool hosts_tool_search = false;  ///< It can search among deferred tools, for the models that allow it.
  bool no_tool_search = false;
  bool no_strict = false;
  bool no_json_schema = false;  ///< It can be held to JSON, but not to a schema.
  bool no_output_schema = false;
  bool keeps_optional_fields = false;    ///< It fails a call that lacks a required field, even one that may be null.
  bool needs_reasoning_content = false;  ///< Its Chat Completions endpoint wants that field on every past reply.
  bool tools_need_no_reasoning = false;  ///< Its Chat Completions endpoint takes tools only with the effort `none`.
  bool refuses_stream = false;
  bool plain_call_ids = false;  ///< It may refuse an id that is long, or has more than letters, digits, `_` and `-`.
  bool short_call_ids = false;  ///< It takes only ids of nine letters and digits.
  bool no_user_after_result = false;
  bool calls_come_last = false;       ///< It takes no message between the calls of a reply.
  bool streams_long_replies = false;  ///< It may drop a request for many tokens that is not streamed.
  bool is_anthropic = false;          ///< It is Anthropic's own Messages endpoint.
  bool binds_thinking = false;        ///< It refuses a thinking block if anything before the block has changed.
  bool translates_to_chat = false;    ///< Its Messages endpoint silently drops what Chat Completions lacks.

  [[nodiscard]] bool searches_tools() const { return hosts_tool_search && !no_tool_search; }
  [[nodiscard]] bool rewrites_history() const {
    return no_custom_tools || text_only_results || parses_arguments || short_call_ids || calls_come_last;
  }
  bool operator==(const Quirks&) const = default;
};

inline ServerKind server_at(const Url& url) {
  constexpr int ollama_port = 11434;
  const auto under = [&](std::string_view domain) { return ("." + url.host).ends_with(domain); };
  if (under(".openai.com")) return ServerKind::openai;
  // Other hosts under azure.com are customers' own machines, whose servers take a bearer token.
  for (const std::string_view service : {".openai", ".cognitiveservices", ".services.ai"}) {
    for (const std::string_view cloud : {".azure.com", ".azure.us", ".azure.cn"}) {
      if (under(concat({service, cloud}))) return ServerKind::azure;
    }
  }
  if (under(".generativelanguage.googleapis.com")) return ServerKind::gemini;
  if (under(".anthropic.com")) return ServerKind::anthropic;
  if (under(".openrouter.ai")) return ServerKind::openrouter;
  if (under(".ollama.com") || url.port == ollama_port) return ServerKind::ollama;
  return ServerKind::automatic;
}

inline Quirks with_quirks_of(ServerKind server, Quirks quirks) {
  const auto set = [](auto&... flags) { ((flags = true), ...); };
  if (server == ServerKind::llama_cpp || server == ServerKind::vllm || server == ServerKind::ollama) {
    set(quirks.no_custom_tools, quirks.no_compaction, quirks.text_only_results, quirks.parses_arguments,
        quirks.no_encrypted_reasoning, quirks.schema_disables_tools);
  }
  if (server == ServerKind::llama_cpp || server == ServerKind::ollama) {
    set(quirks.no_hosted_tools, quirks.no_stored_state, quirks.no_named_tool_choice, quirks.hides_token_limit);
  }
  if (server == ServerKind::llama_cpp) set(quirks.chat_response_format);
  if (server == ServerKind::ollama) set(quirks.no_tool_choice, quirks.old_max_tokens);
  if (server == ServerKind::gemini) set(quirks.schema_disables_tools, quirks.no_cache_key, quirks.no_store_field);
  if (server == ServerKind::anthropic) set(quirks.ignores_schema);
  if (server != ServerKind::automatic && server != ServerKind::openrouter) set(quirks.no_cache_control);
  if (server == ServerKind::ollama) set(quirks.lists_windows);
  quirks.may_drop_input = server == ServerKind::automatic || server == ServerKind::ollama;
  return quirks;
}

/// Mistral's rules are in its models' tokenizers, so they hold on other servers too.
inline Quirks with_chat_quirks_of_model(std::string_view model, Quirks quirks) {
  if (ascii::contains(model, "stral") || ascii::contains(model, "xtral")) {
    quirks.short_call_ids = quirks.no_user_after_result = true;
  }
  return quirks;
}

}  // namespace paddock::detail
