#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <paddock/agent/model.hpp>
#include <paddock/core/error.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/models/anthropic/model_facts.hpp>
#include <paddock/detail/models/anthropic/schema.hpp>
#include <paddock/detail/models/request_body.hpp>

namespace paddock::detail::anthropic {

/// A request's tools and output schema, as the server is told of them.
struct Declarations {
  std::string tools{};              ///< The list, with its brackets; empty if there are no tools.
  std::size_t last_loaded_end = 0;  ///< The offset of the closing brace of the last tool not deferred.
  std::string output_format{};      ///< Empty if the server cannot enforce the output schema.
  bool runs_code = false;
  std::string container{};  ///< The one that the user chose for code execution.
};

inline Json web_search_declaration(const Json& given) {
  Json tool{{"type", "web_search_20250305"}, {"name", "web_search"}};
  for (const Json* options : {&member(given, "filters"), &given}) {
    for (const char* key : {"allowed_domains", "blocked_domains", "user_location", "max_uses"}) {
      if (!member(*options, key).empty()) tool[key] = member(*options, key);
    }
  }
  return tool;
}

/// Converts a hosted tool's Responses declaration. One whose type ends in a date is Anthropic's own already.
inline Json hosted_declaration(const ToolDefinition& tool, const Json& given) {
  const std::string_view type = string_member(given, "type");
  const std::string_view date = type.substr(type.rfind('_') + 1);
  if (given.contains("name") && date.size() == 8 && std::ranges::all_of(date, ascii::is_digit)) return given;
  if (type.starts_with("web_search")) return web_search_declaration(given);
  if (type != "code_interpreter") {
    throw UserError(concat({"the hosted tool '", tool.name,
                            "' has no counterpart in Anthropic's API, which has web_search and code_interpreter"}));
  }
  const std::string_view container = string_member(given, "container");
  if (!member(member(given, "container"), "file_ids").empty() ||
      !(container.empty() || container.starts_with("container_"))) {
    throw UserError("on Anthropic's API, code_interpreter takes no file_ids, and only a container_id from Anthropic");
  }
  return {{"type", "code_execution_20250825"}, {"name", "code_execution"}};
}

/// The name by which `tool_choice` refers to a tool.
inline std::string declared_name(const ToolDefinition& tool) {
  const auto* hosted = std::get_if<HostedInput>(&tool.input);
  if (hosted == nullptr) return tool.name;
  return std::string(string_member(hosted_declaration(tool, parse_json(hosted->declaration)), "name"));
}

/// Writes declarations. Tools are made strict in their order, for as long as the request's limits allow.
class Declarer {
 public:
  struct Features {
    bool strict_tools = false;
    bool output_format = false;
    bool hosted_tools = false;
    bool tool_search = false;
    std::string chosen_tool{};  ///< It is never deferred.

    bool operator==(const Features&) const = default;
  };

  static Declarations declare(const std::vector<ToolDefinition>& tools, std::string_view output_schema,
                              const Features& features) {
    Declarer declarer(features);
    Declarations& result = declarer.result_;
    if (features.output_format) declarer.add_output_format(output_schema);
    const auto is_deferred = [&](const ToolDefinition& tool) {
      return tool.deferred && features.tool_search && tool.name != features.chosen_tool;
    };
    std::string loaded;
    std::string deferred;
    if (std::ranges::any_of(tools, is_deferred)) {
      loaded = R"({"type":"tool_search_tool_bm25_20251119","name":"tool_search_tool_bm25"})";
    }
    for (const ToolDefinition& tool : tools) {
      declarer.add_tool(tool, is_deferred(tool), next_element(is_deferred(tool) ? deferred : loaded));
    }
    result.last_loaded_end = loaded.size();
    result.tools = enclosed("[", concat({loaded, deferred.empty() ? "" : ",", deferred}), "]");
    return std::move(result);
  }

 private:
  explicit Declarer(const Features& features) : features_(features) {}

  static Json parse_schema(std::string_view text, std::string_view owner) {
    try {
      return parse_json(text);
    } catch (const JsonError& error) {
      throw UserError(concat({"the schema of ", owner, " cannot be read: ", error.what()}));
    }
  }

  /// A schema that needs no change keeps its text, and so the order of its properties, which the model follows.
  static std::string text_of(const Json& fitted, const Json& given, std::string_view given_text) {
    return fitted == given ? std::string(given_text) : dump_json(fitted);
  }

  /// Makes `schema` strict if it can be, within what is left of the limits. Returns nothing if not.
  std::optional<Json> afford_strict(const Json& schema) {
    std::optional<StrictSchema> strict = StrictConverter::convert(schema);
    if (!strict || !(spent_ + strict->cost).is_allowed()) return std::nullopt;
    spent_ = spent_ + strict->cost;
    return std::optional<Json>(std::in_place, std::move(strict->schema));
  }

  void add_output_format(std::string_view text) {
    const Json given = parse_schema(text, "the output");
    Json schema = given;
    make_valid(schema);
    if (const auto strict = afford_strict(schema)) {
      result_.output_format = concat({R"({"type":"json_schema","schema":)", text_of(*strict, given, text), "}"});
    }
  }

  static std::string input_schema_of(const ToolDefinition& tool) {
    if (const auto* text = std::get_if<TextInput>(&tool.input)) return parameters_of(*text);
    const std::string& schema = std::get<FunctionInput>(tool.input).schema;
    return schema.empty() ? R"({"type":"object","properties":{},"additionalProperties":false})" : schema;
  }

  void add_tool(const ToolDefinition& tool, bool deferred, std::string& out) {
    if (const auto* hosted = std::get_if<HostedInput>(&tool.input)) return add_hosted(tool, *hosted, deferred, out);
    const std::string text = input_schema_of(tool);
    const Json given = parse_schema(text, concat({"the tool '", tool.name, "'"}));
    Json schema = given;
    make_valid(schema);
    make_plain_object(schema);

    // Strictness would narrow an object that takes any key, or whose top had to be loosened.
    const bool lists_keys = (given.contains("properties") || member(given, "additionalProperties") == false) &&
                            member(schema, "properties").size() == member(given, "properties").size();
    const auto* function = std::get_if<FunctionInput>(&tool.input);
    const bool wants_strict = (function == nullptr || function->strict) && !deferred && features_.strict_tools &&
                              strict_tools_ < limits::anthropic_strict_tools && lists_keys;
    const std::optional<Json> strict = wants_strict ? afford_strict(schema) : std::nullopt;
    if (strict) ++strict_tools_;
    append_name_and_description(out += '{', tool);
    out += concat({R"(,"input_schema":)", text_of(strict ? *strict : schema, given, text),
                   strict ? R"(,"strict":true)" : "", deferred ? R"(,"defer_loading":true)" : "", "}"});
  }

  void add_hosted(const ToolDefinition& tool, const HostedInput& hosted, bool deferred, std::string& out) {
    if (!features_.hosted_tools) {
      throw UserError(concat({"the hosted tool '", tool.name, "' needs a server that runs such tools"}));
    }
    const Json given = parse_json(hosted.declaration);
    Json declaration = hosted_declaration(tool, given);
    if (deferred) declaration["defer_loading"] = true;
    if (string_member(declaration, "name") == "code_execution") {
      result_.runs_code = true;
      result_.container = string_member(given, "container");
    }
    out += dump_json(declaration);
  }

  const Features& features_;
  Declarations result_;
  StrictCost spent_;
  std::size_t strict_tools_ = 0;
};

inline bool is_same_tool(const ToolDefinition& first, const ToolDefinition& second) {
  const auto same_input = Overloaded{
      [](const FunctionInput& a, const FunctionInput& b) { return a.strict == b.strict && a.schema == b.schema; },
      [](const TextInput& a, const TextInput& b) { return a.parameter == b.parameter; },
      [](const HostedInput& a, const HostedInput& b) { return a.declaration == b.declaration; },
      [](const auto&, const auto&) { return false; }};
  return first.name == second.name && first.description == second.description && first.deferred == second.deferred &&
         std::visit(same_input, first.input, second.input);
}

/// Fitting a schema means parsing it, so each thread keeps its last declarations. The result is valid until the
/// thread's next call.
inline const Declarations& declarations_for(const WireRequest& wire, const ModelFacts& model) {
  struct Cache {
    std::vector<ToolDefinition> tools{};
    std::string output_schema{};
    Declarer::Features features{};
    Declarations declarations{};
  };
  thread_local Cache cache;

  const ModelRequest& request = wire.request;
  const bool native = !wire.quirks.translates_to_chat;
  const bool strict = native && model.strict_schemas;
  Declarer::Features features{
      .strict_tools = strict && !wire.quirks.no_strict,
      .output_format = strict && wire.sends_schema() && !wire.quirks.ignores_schema && !wire.quirks.no_json_schema,
      .hosted_tools = !wire.quirks.no_hosted_tools,
      .tool_search = !wire.quirks.no_tool_search,
      .chosen_tool = wire.choice() == ToolChoice::Mode::named ? request.settings.tool_choice->name : std::string()};
  const auto is_offered = [&](const ToolDefinition* tool) {
    return wire.offers(*tool) && (native || wire.choice() != ToolChoice::Mode::none);
  };
  auto kept = cache.tools.begin();
  const auto is_kept = [&](const ToolDefinition* tool) {
    if (!is_offered(tool)) return true;
    if (kept == cache.tools.end()) return false;
    return is_same_tool(*tool, *kept++);
  };
  if (features == cache.features && request.output_schema == cache.output_schema &&
      std::all_of(request.tools.begin(), request.tools.end(), is_kept) && kept == cache.tools.end()) {
    return cache.declarations;
  }
  std::vector<ToolDefinition> tools;
  for (const ToolDefinition* tool : request.tools) {
    if (is_offered(tool)) tools.push_back(*tool);
  }
  Declarations declarations = Declarer::declare(tools, request.output_schema, features);
  cache = {std::move(tools), std::string(request.output_schema), std::move(features), std::move(declarations)};
  return cache.declarations;
}

}  // namespace paddock::detail::anthropic
