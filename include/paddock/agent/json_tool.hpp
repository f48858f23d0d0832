#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <utility>

#include <paddock/agent/tool.hpp>
#include <paddock/schema/strict.hpp>

namespace paddock {

/// A tool that is known only at run time.
struct JsonToolDefinition {
  std::string name{};
  std::string description{};
  Json schema = Json::object();
  bool strict = true;  ///< Passes the schema through `strict_schema`, which throws for what cannot be made strict.
};

/// A tool with a hand-written schema. Its function's first parameter is `const Json&`, which it must check itself.
template <class F>
  requires std::same_as<typename detail::ShapeOf<F>::Args, Json>
[[nodiscard]] ToolSpec json_tool(JsonToolDefinition tool, F function, ToolOptions<Json> options = {}) {
  const FunctionInput input{detail::dump_json(tool.strict ? strict_schema(tool.schema) : tool.schema), tool.strict};
  return detail::lower_tool({std::move(tool.name), std::move(tool.description), input}, std::move(function),
                            std::move(options));
}

}  // namespace paddock
