#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <string>

#include <paddock/detail/models/cache_breakpoints.hpp>
#include <paddock/detail/models/request_body.hpp>
#include <paddock/detail/models/responses_tool_search.hpp>

namespace paddock::detail {

inline bool is_custom_tool(const ToolDefinition& tool, const Quirks& quirks) {
  return std::holds_alternative<TextInput>(tool.input) && !quirks.no_custom_tools;
}

inline void declare_responses_tool(std::string& out, const ToolDefinition& tool, const Quirks& quirks) {
  if (const auto* hosted = std::get_if<HostedInput>(&tool.input)) {
    out += hosted->declaration;
    return;
  }
  if (is_custom_tool(tool, quirks)) {
    append_name_and_description(out.append(R"({"type":"custom",)"), tool);
    if (const std::string& grammar = std::get<TextInput>(tool.input).lark_grammar; !grammar.empty()) {
      append_quoted(out.append(R"(,"format":{"type":"grammar","syntax":"lark","definition":)"), grammar);
      out += '}';
    }
  } else {
    append_function_members(out.append(R"({"type":"function",)"), tool, quirks);
  }
  out += '}';
}

inline void declare_deferred_responses_tools(std::string& list, const WireRequest& wire) {
  const auto shown = openai_search::tools_to_show(wire.request);
  bool any_deferred = false;
  for (const ToolDefinition* tool : wire.request.tools) {
    if (!tool->deferred) continue;
    declare_responses_tool(next_element(list), *tool, wire.quirks);
    if (shown.contains(tool->name) || std::holds_alternative<HostedInput>(tool->input)) continue;
    list.insert(list.size() - 1, R"(,"defer_loading":true)");
    any_deferred = true;
  }
  // The server refuses a search that has nothing to find.
  if (any_deferred && !openai_search::declares_by_hand(wire.request, R"("tool_search")")) {
    list += R"(,{"type":"tool_search"})";
  }
}

inline Json choose_responses_tool(const ToolDefinition& tool, const Quirks& quirks) {
  const auto* hosted = std::get_if<HostedInput>(&tool.input);
  if (hosted == nullptr) return {{"type", is_custom_tool(tool, quirks) ? "custom" : "function"}, {"name", tool.name}};
  // Only some hosted tools can be chosen by their type, but this form covers all.
  const Json declaration = parse_json(hosted->declaration);
  Json allowed{{"type", member(declaration, "type")}};
  if (declaration.contains("server_label")) allowed["server_label"] = declaration["server_label"];
  return {{"type", "allowed_tools"}, {"mode", "required"}, {"tools", Json::array({allowed})}};
}

inline void write_responses_group(std::span<const Item> group, std::string& list) {
  for (const Item& item : group) append_responses_item(list, item);
}

inline void write_responses_group_without_search(std::span<const Item> group, std::string& list) {
  if (std::ranges::none_of(group, is_from_tool_search)) return write_responses_group(group, list);
  write_responses_group(openai_search::without_search(group), list);
}

inline void add_responses_output(RequestBody& body, const WireRequest& wire) {
  const ModelSettings& settings = wire.request.settings;
  std::string reasoning;
  if (settings.reasoning_effort) reasoning = R"("effort":)" + json_string(wire_name(*settings.reasoning_effort));
  if (settings.reasoning_summary) {
    next_element(reasoning) += R"("summary":)" + json_string(wire_name(*settings.reasoning_summary));
  }
  body.add_json("reasoning", enclosed("{", reasoning, "}"));

  std::string text;
  if (settings.verbosity) text = R"("verbosity":)" + json_string(wire_name(*settings.verbosity));
  if (wire.sends_schema()) {
    next_element(text) += wire.quirks.no_json_schema
                              ? concat({R"("format":)", json_object_format})
                              : concat({R"("format":{"type":"json_schema",)", output_schema_members(wire), "}"});
    if (wire.quirks.chat_response_format) add_response_format(body, wire);
  }
  body.add_json("text", enclosed("{", text, "}"));
  body.add("max_output_tokens", settings.max_output_tokens);
}

inline void add_responses_state(RequestBody& body, const WireRequest& wire) {
  const ModelRequest& request = wire.request;
  body.add("store", request.settings.store);
  body.add_text("previous_response_id", request.previous_response_id);
  body.add_text("conversation", request.conversation_id);
  if (const Prompt* prompt = request.prompt) {
    Json reference{{"id", prompt->id}, {"variables", prompt->variables}};
    if (prompt->version) reference["version"] = *prompt->version;
    body.add_json("prompt", dump_json(reference));
  }
  if (request.settings.store == false && !wire.quirks.no_encrypted_reasoning) {
    body.add_json("include", R"(["reasoning.encrypted_content"])");
  }
  if (request.settings.compact_threshold && !wire.quirks.no_compaction) {
    constexpr std::int64_t least_accepted = 1000;
    const std::string threshold = std::to_string(std::max(*request.settings.compact_threshold, least_accepted));
    body.add_json("context_management", concat({R"([{"type":"compaction","compact_threshold":)", threshold, "}]"}));
  }
}

inline RequestBody write_responses_request(const WireRequest& wire) {
  RequestBody body =
      begin_request(wire, {declare_responses_tool, choose_responses_tool, declare_deferred_responses_tools});
  body.add_text("instructions", wire.instructions());
  add_responses_output(body, wire);
  add_responses_state(body, wire);
  gateway_cache::add_to_responses(body, wire);
  if (openai_search::has_foreign_items(wire.request, wire.quirks)) {
    body.finish("input", {},
                std::make_unique<Transcript>(wire.request, wire.quirks, write_responses_group_without_search));
  } else if (wire.quirks.rewrites_history()) {
    body.finish("input", {}, std::make_unique<Transcript>(wire.request, wire.quirks, write_responses_group));
  } else {
    body.finish("input", {}, wire.request.input.wire());
  }
  return body;
}

}  // namespace paddock::detail
