#pragma once

// A request's `tools` and `toolConfig`.

#include <string>
#include <string_view>
#include <variant>

#include <paddock/detail/models/gemini/model_name.hpp>
#include <paddock/detail/models/gemini/names.hpp>
#include <paddock/detail/models/gemini/schema.hpp>
#include <paddock/detail/models/request_body.hpp>

namespace paddock::detail::gemini {

/// Gemini's counterpart of a hosted tool. An option that narrows what the tool may do is never dropped in silence.
inline std::string_view hosted_counterpart(const ToolDefinition& tool, const HostedInput& hosted) {
  const auto refusal = [&](std::string_view why) {
    return UserError(concat({"Gemini cannot run the hosted tool '", tool.name, "': ", why}));
  };
  const Json declaration = Json::parse(hosted.declaration, nullptr, false);
  const std::string_view type = string_member(declaration, "type");
  if (type.starts_with("web_search")) {
    if (!member(declaration, "filters").empty()) throw refusal("its search cannot be kept to allowed_domains");
    if (member(declaration, "external_web_access") == false) throw refusal("its search always uses the live web");
    return R"({"googleSearch":{}})";
  }
  if (type == "code_interpreter") {
    const Json& container = member(declaration, "container");
    if (container.is_string() || !member(container, "file_ids").empty()) {
      throw refusal("it has no container_id or file_ids. Attach the files to a message");
    }
    return R"({"codeExecution":{}})";
  }
  if (type == "image_generation") throw refusal("ask one of its image models, which needs no tool");
  throw refusal("it runs only web_search and code_interpreter");
}

/// A tool of free text becomes a function of one string.
inline void declare_function(std::string& out, const ToolDefinition& tool) {
  append_function_name(out.append(R"({"name":)"), tool.name);
  append_quoted(out.append(R"(,"description":)"), tool.description);
  out += R"(,"parametersJsonSchema":)";
  if (const auto* text = std::get_if<TextInput>(&tool.input)) {
    out += parameters_of(*text);
  } else if (const std::string& schema = std::get<FunctionInput>(tool.input).schema; schema.empty()) {
    out += R"({"type":"object","properties":{}})";
  } else {
    try {
      out += fitted_schema(schema, SchemaUse::parameters);
    } catch (const JsonError& error) {
      throw UserError(concat({"the schema of the tool '", tool.name, "' cannot be read: ", error.what()}));
    }
  }
  out += '}';
}

/// What a request offers the model, as the elements of two JSON lists.
struct Tools {
  std::string functions{};
  std::string hosted{};

  [[nodiscard]] bool empty() const { return functions.empty() && hosted.empty(); }
  [[nodiscard]] bool is_mixed() const { return !functions.empty() && !hosted.empty(); }
};

inline bool forces_call(const WireRequest& wire, const Tools& tools) {
  return !tools.functions.empty() && !wire.quirks.no_tool_choice &&
         (wire.choice() == ToolChoice::Mode::required || wire.choice() == ToolChoice::Mode::named);
}

inline Tools declare_tools(const WireRequest& wire) {
  Tools tools;
  if (wire.request.tools.empty()) return tools;
  check_named_tool_is_offered(wire);
  const bool forbidden = wire.choice() == ToolChoice::Mode::none;
  if (forbidden && wire.quirks.schema_disables_tools && wire.sends_schema()) return tools;
  for (const ToolDefinition* tool : wire.request.tools) {
    const auto* hosted = std::get_if<HostedInput>(&tool->input);
    if (hosted == nullptr) {
      if (wire.offers(*tool)) declare_function(next_element(tools.functions), *tool);
      continue;
    }
    if (wire.choice() == ToolChoice::Mode::named && wire.request.settings.tool_choice->name == tool->name) {
      throw UserError(concat({"tool_choice names '", tool->name, "', but Gemini cannot be made to use a hosted tool"}));
    }
    // Gemini's tool choice governs functions only.
    const std::string_view counterpart = hosted_counterpart(*tool, *hosted);
    if (!forbidden && !ascii::contains(tools.hosted, counterpart)) next_element(tools.hosted) += counterpart;
  }
  if (tools.is_mixed() && ModelName(wire.model).is_before_3()) {
    throw UserError(concat({"'", wire.model, "' cannot mix hosted tools with other tools. Use Gemini 3 or later"}));
  }
  return tools;
}

inline std::string write_tool_config(const WireRequest& wire, const Tools& tools) {
  std::string config;
  if (tools.is_mixed()) config = R"("includeServerSideToolInvocations":true)";
  const auto& choice = wire.request.settings.tool_choice;
  // Gemini refuses the mode AUTO for mixed tools, and its default then means the same.
  const bool is_default = !choice || (choice->mode == ToolChoice::Mode::automatic && tools.is_mixed());
  if (is_default || tools.functions.empty() || wire.quirks.no_tool_choice) {
    return enclosed("{", config, "}");
  }
  const std::string_view mode = forces_call(wire, tools)                 ? "ANY"
                                : choice->mode == ToolChoice::Mode::none ? "NONE"
                                                                         : "AUTO";
  append_quoted(next_element(config).append(R"("functionCallingConfig":{"mode":)"), mode);
  if (choice->mode == ToolChoice::Mode::named) {
    append_function_name(config.append(R"(,"allowedFunctionNames":[)"), choice->name);
    config += ']';
  }
  return concat({"{", config, "}}"});
}

inline void add_tool_fields(RequestBody& body, const WireRequest& wire, const Tools& tools) {
  if (tools.empty()) return;
  const bool functions = !tools.functions.empty();
  body.add_json("tools", concat({"[", functions ? R"({"functionDeclarations":[)" : "", tools.functions,
                                 functions ? "]}" : "", tools.is_mixed() ? "," : "", tools.hosted, "]"}));
  body.add_json("toolConfig", write_tool_config(wire, tools));
}

}  // namespace paddock::detail::gemini
