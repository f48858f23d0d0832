#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/core/json.hpp>
#include <paddock/detail/schema/keywords.hpp>

// Changes to a tool's schema. `parse_json` has limited its depth, and so that of the recursion here.

namespace paddock::detail::recovery {

/// Calls `visit` with `schema` and with each schema in it, outermost first.
template <class Visit>
void for_each_schema(Json& schema, const Visit& visit) {
  if (!schema.is_object()) return;
  visit(schema);
  for_each_subschema(schema, [&](Json& inner) { for_each_schema(inner, visit); });
}

/// Takes the names out of `required` for whose property, which is null if there is none, `is_optional` holds.
template <class Predicate>
void stop_requiring(Json& schema, const Predicate& is_optional) {
  if (!member(schema, "required").is_array()) return;
  Json required = Json::array();
  for (const Json& name : member(schema, "required")) {
    if (name.is_string() && !is_optional(member(member(schema, "properties"), name.get<std::string>()))) {
      required.push_back(name);
    }
  }
  schema["required"] = std::move(required);
}

/// Supplies what servers demand and JSON Schema does not, and removes what is invalid.
inline Json corrected_schema(Json schema) {
  if (!schema.is_object()) schema = Json::object();
  schema["type"] = "object";
  if (!member(schema, "properties").is_object()) schema["properties"] = Json::object();
  for_each_schema(schema, [](Json& node) {
    if (has_type(node, "array") && !member(node, "items").is_object()) node["items"] = Json::object();
    if (!member(node, "required").is_array()) node.erase("required");
    if (node.contains("properties")) stop_requiring(node, [](const Json& property) { return property.is_null(); });
  });
  return schema;
}

/// Makes a field that may be null optional again. Strict mode had made it required.
inline Json with_optional_fields(Json schema) {
  const auto is_null = [](const Json& option) { return has_type(option, "null"); };
  const auto may_be_null = [&](const Json& property) {
    const Json& options = member(property, "anyOf");
    return is_null(property) || std::any_of(options.begin(), options.end(), is_null);
  };
  for_each_schema(schema, [&](Json& node) { stop_requiring(node, may_be_null); });
  return schema;
}

/// Keeps only types, properties, items, string enums and descriptions. A union becomes its first alternative.
class PlainSchema {
 public:
  [[nodiscard]] static Json of(const Json& schema) {
    const Json root = corrected_schema(with_optional_fields(schema));
    return PlainSchema(root).simplify(root, 0);
  }

 private:
  // References may form cycles, or multiply at each level.
  static constexpr int max_depth = 16;
  static constexpr int max_references = 256;

  explicit PlainSchema(const Json& root) : root_(root) {}

  Json simplify(const Json& node, int depth) {
    const Json* other = depth < max_depth && !node.contains("type") ? stands_for(node) : nullptr;
    Json plain = other != nullptr ? simplify(*other, depth + 1) : Json{{"type", type_of(node)}};
    if (member(node, "description").is_string()) plain["description"] = node["description"];
    if (other != nullptr) return plain;
    const Json& values = member(node, "enum");
    const auto is_string = [](const Json& value) { return value.is_string(); };
    if (values.is_array() && std::all_of(values.begin(), values.end(), is_string)) plain["enum"] = values;
    if (plain["type"] == "array") plain["items"] = simplify(member(node, "items"), depth + 1);
    if (plain["type"] == "object" && member(node, "properties").is_object()) {
      plain["properties"] = Json::object();
      for (const auto& entry : node["properties"].items()) {
        plain["properties"][entry.key()] = simplify(entry.value(), depth + 1);
      }
      if (node.contains("required")) plain["required"] = node["required"];
    }
    return plain;
  }

  /// The target of a reference, or the first alternative that is not null.
  const Json* stands_for(const Json& node) {
    const Json* target = referenced_schema(root_, node);
    if (target != nullptr && target != &root_ && ++references_ <= max_references) return target;
    for (const std::string_view key : {"anyOf", "oneOf", "allOf"}) {
      for (const Json& option : member(node, key)) {
        if (member(option, "type") != "null") return &option;
      }
    }
    return nullptr;
  }

  static const char* type_of(const Json& node) {
    for (const char* name : {"object", "array", "string", "integer", "number", "boolean"}) {
      if (has_type(node, name)) return name;
    }
    return node.contains("properties") || node.contains("$ref") ? "object" : "string";
  }

  const Json& root_;
  int references_ = 0;
};

/// A schema that is not JSON is read as null, which every change above turns into a valid one.
inline Json read_schema(std::string_view text) {
  try {
    return parse_json(text);
  } catch (const JsonError&) {
    return {};
  }
}

}  // namespace paddock::detail::recovery
