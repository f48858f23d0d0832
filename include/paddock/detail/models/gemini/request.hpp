#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/detail/models/gemini/contents.hpp>
#include <paddock/detail/models/gemini/model_name.hpp>
#include <paddock/detail/models/gemini/schema.hpp>
#include <paddock/detail/models/gemini/tools.hpp>
#include <paddock/detail/models/request_body.hpp>

namespace paddock::detail::gemini {

inline std::string write_system_instruction(const WireRequest& wire) {
  std::string parts;
  const auto add = [&](std::string_view text) {
    if (text.empty()) return;
    append_quoted(next_element(parts).append(R"({"text":)"), text);
    parts += '}';
  };
  add(wire.instructions());
  for (const Item& item : leading_instructions(wire.request.input.items())) add(item.as<Message>()->text);
  return enclosed(R"({"parts":[)", parts, "]}");
}

inline std::string write_thinking_config(const ModelSettings& settings, const ModelName& model) {
  std::string config;
  if (!model.thinks()) return config;
  if (const auto effort = settings.reasoning_effort; effort && model.is_before_3()) {
    config = R"("thinkingBudget":)" + std::to_string(model.thinking_budget(*effort));
    if (model.thinking_budget(*effort) == 0) return config;
  } else if (effort) {
    config = R"("thinkingLevel":)" + json_string(model.thinking_level(*effort));
  }
  if (settings.reasoning_summary) next_element(config) += R"("includeThoughts":true)";
  return config;
}

inline std::string write_generation_config(const WireRequest& wire, const Tools& tools) {
  const ModelSettings& settings = wire.request.settings;
  std::string config;
  const auto add = [&](std::string_view key, std::string_view json) {
    if (!json.empty()) next_element(config) += concat({"\"", key, "\":", json});
  };
  if (settings.temperature) add("temperature", dump_json(*settings.temperature));
  if (settings.top_p) add("topP", dump_json(*settings.top_p));
  if (settings.max_output_tokens) add("maxOutputTokens", std::to_string(*settings.max_output_tokens));
  add("thinkingConfig", enclosed("{", write_thinking_config(settings, ModelName(wire.model)), "}"));
  // Gemini refuses a schema beside a forced call. Older models refuse it beside any tool, and find it in their
  // instructions.
  if (wire.sends_schema() && !forces_call(wire, tools) && (tools.empty() || !wire.quirks.schema_disables_tools)) {
    add("responseMimeType", R"("application/json")");
    try {
      if (!wire.quirks.no_json_schema)
        add("responseJsonSchema", fitted_schema(wire.request.output_schema, SchemaUse::answer));
    } catch (const JsonError& error) {
      throw UserError(concat({"the output schema cannot be read: ", error.what()}));
    }
  }
  return enclosed("{", config, "}");
}

inline RequestBody write_request(const WireRequest& wire) {
  const ModelRequest& request = wire.request;
  refuse_stored_state(request);
  const Tools tools = declare_tools(wire);
  RequestBody body(request.settings);
  body.add_json("systemInstruction", write_system_instruction(wire));
  add_tool_fields(body, wire, tools);
  body.add_json("generationConfig", write_generation_config(wire, tools));

  GroupWriter write = write_group<true>;
  if (ModelName(wire.model).is_before_3()) write = write_group<false>;
  // Other quirks would reorder a reply's signed parts, or replace its ids.
  const Quirks adaptations{
      .no_custom_tools = true, .text_only_results = wire.quirks.text_only_results, .parses_arguments = true};
  auto transcript = std::make_unique<Transcript>(request, adaptations, write, in_one_step);
  const std::string_view first = transcript->text().empty() ? filler_turn : std::string_view();
  body.finish("contents", first, std::move(transcript));
  if (ends_with_model(request.input.items())) body.close_with(close_with_filler);
  return body;
}

}  // namespace paddock::detail::gemini
