#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include <paddock/agent/model.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/models/quirks.hpp>
#include <paddock/detail/models/recovery/change.hpp>

// The optional fields and features of a request that a server may refuse. A rule counts for a wire format only if it
// changes that format's request. To cover another field, give it a quirk and add a rule.

namespace paddock::detail::recovery {

/// A member of ModelSettings that can be left out.
struct Field {
  std::string (*value)(const ModelSettings& settings) = nullptr;  ///< Empty if it is unset.
  void (*reset)(ModelSettings& settings) = nullptr;
};

template <auto Member>
std::string setting_value(const ModelSettings& settings) {
  return settings.*Member ? dump_json(*(settings.*Member)) : std::string();
}

template <auto Member>
void reset_setting(ModelSettings& settings) {
  (settings.*Member).reset();
}

template <auto Member>
inline constexpr Field field_of{setting_value<Member>, reset_setting<Member>};

inline constexpr Field metadata_field{
    [](const ModelSettings& settings) { return std::string(settings.metadata.empty() ? "" : "set"); },
    [](ModelSettings& settings) { settings.metadata.clear(); }};

struct SettingRule {
  enum class Use : std::uint8_t {
    removal,     ///< It only takes something away, so no server refuses a request because of it.
    substitute,  ///< It puts one thing in place of another, which other servers may refuse.
  };
  enum class Concern : std::uint8_t { any_request, tools, tool_choice, output_schema };

  std::string_view name;   ///< The subject of its repairs, which saved runs hold.
  std::string_view words;  ///< How an error might name the field, in lower case and separated by `|`.
  bool Quirks::* quirk = nullptr;
  bool Quirks::* second_quirk = nullptr;
  Field field{};
  Use use = Use::removal;
  Concern concern = Concern::any_request;
  std::string_view milder{};   ///< The name of a substitute to try first.
  std::string_view warning{};  ///< Empty if the change is harmless.
  /// Whether the model's traits depend on it. A run then does not keep it, so that each new client finds it out.
  bool changes_traits = false;

  /// A field's value is part of the subject, since the server may take another value.
  [[nodiscard]] Change change(const ModelSettings& settings) const {
    return {Kind::setting, field.value != nullptr ? concat({name, "=", field.value(settings)}) : std::string(name)};
  }

  [[nodiscard]] bool concerns(const ModelRequest& request) const {
    if (field.value != nullptr) return !field.value(request.settings).empty();
    if (concern == Concern::tools) return !request.tools.empty();
    if (concern == Concern::tool_choice) return request.settings.tool_choice.has_value();
    return concern == Concern::any_request || !request.output_schema.empty();
  }
};

inline constexpr auto setting_rules = [] {
  using enum SettingRule::Use;
  using enum SettingRule::Concern;
  using S = ModelSettings;
  return std::to_array<SettingRule>({
      {.name = "cache_key", .words = "prompt_cache_key", .quirk = &Quirks::no_cache_key},
      {.name = "cache_control", .words = "cache_control", .quirk = &Quirks::no_cache_control},
      {.name = "tool_search",
       .words = "tool_search|defer_loading",
       .quirk = &Quirks::no_tool_search,
       .changes_traits = true},
      {.name = "stream_options", .words = "stream_options", .quirk = &Quirks::no_stream_options},
      {.name = "stream", .words = "'stream'", .quirk = &Quirks::refuses_stream},
      {.name = "store", .words = "'store'|\"store\"|`store`|store: |: store", .quirk = &Quirks::no_store_field},
      {.name = "compaction",
       .words = "context_management|compact_threshold",
       .quirk = &Quirks::no_compaction,
       .changes_traits = true},
      {.name = "encrypted_reasoning",
       .words = "reasoning.encrypted_content|'include'",
       .quirk = &Quirks::no_encrypted_reasoning},
      {.name = "strict", .words = "strict", .quirk = &Quirks::no_strict},
      {.name = "custom_tools",
       .words = "'custom'|\"custom\"|`custom`|type: custom|type custom|custom tools|must be 'function'",
       .quirk = &Quirks::no_custom_tools,
       .use = substitute},
      {.name = "result_attachments", .words = "", .quirk = &Quirks::text_only_results, .use = substitute},
      {.name = "json_arguments", .words = "", .quirk = &Quirks::parses_arguments, .use = substitute},
      {.name = "optional_fields",
       .words = "missing properties",
       .quirk = &Quirks::keeps_optional_fields,
       .use = substitute},
      {.name = "reasoning_content",
       .words = "reasoning_content",
       .quirk = &Quirks::needs_reasoning_content,
       .use = substitute},
      {.name = "mistral_history",
       .words = "length of 9|length 9|after role 'tool'",
       .quirk = &Quirks::short_call_ids,
       .second_quirk = &Quirks::no_user_after_result,
       .use = substitute},
      {.name = "short_call_ids",
       .words = "too long|maximum length|match pattern",
       .quirk = &Quirks::short_call_ids,
       .use = substitute},
      {.name = "calls_last", .words = "no tool output found", .quirk = &Quirks::calls_come_last, .use = substitute},
      {.name = "max_tokens", .words = "", .quirk = &Quirks::old_max_tokens, .use = substitute},
      {.name = "max_output_tokens",
       .words = "max_completion_tokens|max_output_tokens|max_tokens|maxoutputtokens",
       .field = field_of<&S::max_output_tokens>,
       .milder = "max_tokens",
       .warning = "max_output_tokens is left out"},
      {.name = "temperature",
       .words = "temperature",
       .field = field_of<&S::temperature>,
       .warning = "temperature is left out"},
      {.name = "top_p", .words = "top_p|.topp", .field = field_of<&S::top_p>, .warning = "top_p is left out"},
      {.name = "verbosity", .words = "verbosity", .field = field_of<&S::verbosity>, .warning = "verbosity is left out"},
      {.name = "metadata", .words = "metadata", .field = metadata_field, .warning = "metadata is left out"},
      {.name = "parallel_tool_calls",
       .words = "parallel_tool",
       .field = field_of<&S::parallel_tool_calls>,
       .warning = "parallel_tool_calls is left out"},
      {.name = "reasoning_summary",
       .words = "reasoning.summary|reasoning summar",
       .field = field_of<&S::reasoning_summary>,
       .warning = "reasoning_summary is left out"},
      {.name = "reasoning_effort",
       .words = "effort|thinking.type|thinking_config|thinkingconfig|budget_tokens|thinking is not|support thinking",
       .field = field_of<&S::reasoning_effort>,
       .warning = "reasoning_effort is left out"},
      {.name = "reasoning_with_tools",
       .words = "reasoning_effort",
       .quirk = &Quirks::tools_need_no_reasoning,
       .use = substitute,
       .concern = tools,
       .warning = "reasoning_effort is set to none, so the model does not reason while it has tools"},
      {.name = "tool_choice",
       .words = "tool_choice",
       .quirk = &Quirks::no_tool_choice,
       .second_quirk = &Quirks::no_named_tool_choice,
       .concern = tool_choice,
       .warning = "tool_choice is left out, so a call cannot be forced"},
      {.name = "json_schema",
       .words = "",
       .quirk = &Quirks::no_json_schema,
       .use = substitute,
       .concern = output_schema,
       .warning = "the output schema is stated in the instructions, and the server does not enforce it"},
      {.name = "output_schema",
       .words = "response_format|json_schema|text.format|output_config|responsejsonschema|response_json_schema|"
                "response mime type",
       .quirk = &Quirks::no_output_schema,
       .concern = output_schema,
       .milder = "json_schema",
       .warning = "the output schema is stated in the instructions, and the server does not enforce it"},
  });
}();

/// The rule of a change's subject, or null.
inline const SettingRule* find_setting_rule(std::string_view subject) {
  const auto found = std::ranges::find(setting_rules, subject.substr(0, subject.find('=')), &SettingRule::name);
  return found != setting_rules.end() ? &*found : nullptr;
}

inline Quirks with_quirks_in(const Changes& changes, Quirks quirks) {
  for (const Change& change : changes) {
    const SettingRule* rule = change.kind == Kind::setting ? find_setting_rule(change.subject) : nullptr;
    if (rule == nullptr) continue;
    for (const auto quirk : {rule->quirk, rule->second_quirk}) {
      if (quirk != nullptr) quirks.*quirk = true;
    }
  }
  return quirks;
}

/// Whether `text` holds one of `words`, which are separated by `|`.
inline bool holds_any(std::string_view text, std::string_view words) {
  while (!words.empty()) {
    if (ascii::contains(text, ascii::take_until(words, "|"))) return true;
  }
  return false;
}

}  // namespace paddock::detail::recovery
