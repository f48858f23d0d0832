#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/core/json.hpp>
#include <paddock/core/limits.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/models/anthropic/blocks.hpp>
#include <paddock/detail/schema/keywords.hpp>

// Fits JSON Schemas to what Anthropic's API accepts. What has to be taken out of a schema is stated in its description.

namespace paddock::detail::anthropic {

/// Moves the members of `object` for which `is_refused(key, value)` holds into the object that is returned.
template <class Predicate>
Json take_members(Json& object, Predicate is_refused) {
  Json taken = Json::object();
  for (auto entry = object.begin(); entry != object.end();) {
    if (is_refused(entry.key(), entry.value())) {
      taken[entry.key()] = std::move(entry.value());
      entry = object.erase(entry);
    } else {
      ++entry;
    }
  }
  return taken;
}

inline void describe(Json& node, const Json& keywords) {
  if (keywords.empty()) return;
  const std::string_view given = string_member(node, "description");
  node["description"] = concat({given, given.empty() ? "" : "\n", "It must also fit: ", dump_json(keywords)});
}

/// Whether JSON Schema 2020-12 allows `value` for the keyword `key`.
inline bool is_valid_keyword(std::string_view key, const Json& value) {
  const auto is_type_name = [](const Json& name) {
    return name.is_string() && is_one_of(name.get_ref<const std::string&>(),
                                         {"object", "array", "string", "number", "integer", "boolean", "null"});
  };
  if (key == "type")
    return !value.empty() && !value.is_object() && std::all_of(value.begin(), value.end(), is_type_name);
  if (holds_one_schema(key)) return value.is_object() || value.is_boolean();
  if (holds_schema_list(key) || key == "enum") return value.is_array() && !value.empty();
  if (holds_schema_map(key)) return value.is_object();
  if (is_one_of(key, {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"})) return value.is_number();
  if (key == "multipleOf") return value.is_number() && value > 0;
  if (is_one_of(key, {"minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"})) {
    return value.is_number_unsigned();
  }
  if (is_one_of(key, {"description", "title", "pattern", "format", "$ref"})) return value.is_string();
  if (is_one_of(key, {"uniqueItems", "deprecated", "readOnly", "writeOnly"})) return value.is_boolean();
  return !is_one_of(key, {"examples", "required"}) || value.is_array();
}

/// Removes the elements of `list` that are not strings, or that repeat an earlier one.
inline void keep_distinct_names(Json& list) {
  Json seen = Json::object();
  std::erase_if(list.get_ref<Json::array_t&>(), [&](const Json& name) {
    return !name.is_string() || !seen.emplace(name.get<std::string>(), nullptr).second;
  });
}

/// The server checks every schema against JSON Schema 2020-12, and many tools are described in an older draft.
inline void make_valid(Json& node) {
  if (node.is_boolean()) return;
  if (!node.is_object()) node = Json::object();
  node.erase("$schema");
  if (member(node, "items").is_array()) {
    node["prefixItems"] = std::exchange(node["items"], node.value("additionalItems", Json(true)));
    node.erase("additionalItems");
  }
  for (const auto& [flag, bound] :
       {std::pair{"exclusiveMinimum", "minimum"}, std::pair{"exclusiveMaximum", "maximum"}}) {
    if (member(node, flag) == true) node[flag] = member(node, bound);
  }
  Json invalid = take_members(node, [](const auto& key, const Json& value) { return !is_valid_keyword(key, value); });
  take_members(invalid, [](const auto&, const Json& value) { return value.is_null() || value == false; });
  describe(node, invalid);
  for (const char* key : {"required", "type"}) {
    if (member(node, key).is_array()) keep_distinct_names(node[key]);
  }
  for_each_subschema(node, make_valid);
}

/// Gives `root` the properties of `part`, which is a branch of its `anyOf`, `oneOf` or `allOf`, or its `$ref`.
inline void merge_properties(Json& root, const Json& original, const Json& given, bool always_applies) {
  const Json* target = referenced_schema(original, given);
  const Json& part = target != nullptr ? *target : given;
  const Json& properties = member(part, "properties");
  if (!properties.is_object()) return;
  for (auto property = properties.begin(); property != properties.end(); ++property) {
    Json& merged = root["properties"][property.key()];
    if (merged.is_null()) {
      merged = *property;
    } else if (!always_applies && merged != *property) {
      if (merged.size() != 1 || !member(merged, "anyOf").is_array()) merged = {{"anyOf", Json::array({merged})}};
      merged["anyOf"].push_back(*property);
    }
  }
  if (!always_applies || !member(part, "required").is_array()) return;
  for (const Json& name : member(part, "required")) root["required"].push_back(name);
}

/// A tool's input must be one object, with no choice of schemas at the top, and with plain names for its properties.
inline void make_plain_object(Json& root) {
  if (!root.is_object()) root = Json::object();
  const Json original = root;
  const Json choices = take_members(
      root, [](const auto& key, const Json&) { return is_one_of(key, {"anyOf", "oneOf", "allOf", "$ref"}); });
  root["type"] = "object";
  root.emplace("properties", Json::object());
  if (choices.contains("$ref")) merge_properties(root, original, choices, true);
  // References are followed once each, so that a list of many cannot multiply the schema.
  for (const std::string_view key : {"allOf", "anyOf", "oneOf"}) {
    Json followed = Json::object();
    for (const Json& part : member(choices, key)) {
      const std::string reference(string_member(part, "$ref"));
      if (reference.empty() || followed.emplace(reference, nullptr).second) {
        merge_properties(root, original, part, key == "allOf");
      }
    }
  }
  describe(root, choices);

  const Json odd = take_members(root["properties"], [](const std::string& name, const Json&) {
    return name.empty() || name.size() > limits::anthropic_name_length ||
           !std::ranges::all_of(name, [](char c) { return is_name_char(c) || c == '.'; });
  });
  if (!odd.empty()) {
    describe(root, {{"properties", odd}});
    root.erase("additionalProperties");
  }
  if (!choices.empty()) make_valid(root);  // A reference may have led to a part that was not checked.
}

/// What strict schemas use of a request's limits.
struct StrictCost {
  std::size_t optional_parameters = 0;
  std::size_t union_parameters = 0;

  [[nodiscard]] StrictCost operator+(const StrictCost& other) const {
    return {optional_parameters + other.optional_parameters, union_parameters + other.union_parameters};
  }
  [[nodiscard]] bool is_allowed() const {
    return optional_parameters <= limits::anthropic_optional_parameters &&
           union_parameters <= limits::anthropic_union_parameters;
  }
};

struct StrictSchema {
  Json schema;
  StrictCost cost;
};

/// Converts a valid schema to the subset that the server can enforce.
class StrictConverter {
 public:
  /// Returns nothing if the subset cannot describe the values: the schema is recursive, or allows any key or value.
  static std::optional<StrictSchema> convert(Json schema) {
    StrictConverter converter;
    if (!narrow(schema) || !converter.measure(schema, schema, 0)) return std::nullopt;
    return StrictSchema{std::move(schema), converter.cost_};
  }

 private:
  static bool is_enforced(std::string_view key, const Json& value) {
    if (key == "minItems") return value <= 1;
    if (key == "format") {
      return is_one_of(value.get_ref<const std::string&>(),
                       {"date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid"});
    }
    return is_one_of(key, {"type", "properties", "required", "additionalProperties", "items", "anyOf", "enum", "const",
                           "$ref", "$defs", "definitions", "description", "title"});
  }

  static bool narrow(Json& node) {
    const auto has_any = [&](std::initializer_list<std::string_view> keys) {
      return std::ranges::any_of(keys, [&](std::string_view key) { return node.contains(key); });
    };
    if (!has_any({"type", "anyOf", "oneOf", "$ref", "enum", "const"})) return false;
    if (has_any({"allOf", "prefixItems", "patternProperties"}) || member(node, "const").is_structured()) return false;
    if (std::ranges::any_of(member(node, "enum"), &Json::is_structured)) return false;
    if (has_type(node, "array") && !node.contains("items")) return false;
    if (has_type(node, "object") || node.contains("properties")) {
      if (node.value("additionalProperties", Json(!node.contains("properties"))) != false) return false;
      node["additionalProperties"] = false;
    }
    if (node.contains("oneOf") && node.emplace("anyOf", member(node, "oneOf")).second) node.erase("oneOf");
    describe(node, take_members(node, [](const auto& key, const Json& value) { return !is_enforced(key, value); }));
    for (const char* key : {"properties", "anyOf", "$defs", "definitions"}) {
      if (node.contains(key) && !std::all_of(node[key].begin(), node[key].end(), narrow)) return false;
    }
    return !node.contains("items") || narrow(node["items"]);
  }

  /// Follows references, so a recursive schema ends at the limit on depth.
  bool measure(const Json& node, const Json& root, std::size_t depth) {
    if (depth > limits::schema_depth || ++nodes_ > limits::schema_nodes || !cost_.is_allowed()) return false;
    const auto measure_child = [&](const Json& child) { return measure(child, root, depth + 1); };
    if (node.contains("$ref")) {
      const Json* target = referenced_schema(root, node);
      return target != nullptr && measure_child(*target);
    }
    const Json& properties = member(node, "properties");
    const auto is_property = [&](const Json& name) { return properties.contains(name.get_ref<const std::string&>()); };
    const Json& required = member(node, "required");
    if (!required.is_null() && (!required.is_array() || !std::ranges::all_of(required, &Json::is_string))) return false;
    if (!std::ranges::all_of(required, is_property)) return false;
    cost_.optional_parameters += properties.size() - std::min(required.size(), properties.size());
    if (node.contains("anyOf") || member(node, "type").is_array()) ++cost_.union_parameters;
    return cost_.is_allowed() && std::ranges::all_of(properties, measure_child) &&
           std::ranges::all_of(member(node, "anyOf"), measure_child) &&
           (!node.contains("items") || measure_child(member(node, "items")));
  }

  StrictCost cost_;
  std::size_t nodes_ = 0;
};

}  // namespace paddock::detail::anthropic
