#pragma once

#include <paddock/schema/strict.hpp>

#include <algorithm>
#include <cstddef>
#include <string>
#include <utility>

#include <paddock/core/error.hpp>
#include <paddock/core/limits.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/schema/keywords.hpp>

namespace paddock {
namespace detail {

class StrictSchemaConverter {
 public:
  explicit StrictSchemaConverter(Json original) : original_(std::move(original)) {}

  void convert(Json& node, const std::string& at, std::size_t depth) {
    if (depth > limits::schema_depth) refuse(at, "it is nested deeper than " + std::to_string(limits::schema_depth));
    if (++nodes_ > limits::schema_nodes) refuse(at, "it has over " + std::to_string(limits::schema_nodes) + " nodes");
    if (!node.is_object()) refuse(at, "a schema must be an object");
    if (node.contains("default") && node["default"].is_null()) node.erase("default");
    if (node.contains("allOf")) return merge_all_of(node, at, depth);
    if (node.contains("$ref")) {
      const Json& target = resolve(node["$ref"], at);
      if (node.size() > 1) return inline_reference(node, target, at, depth);
    }
    if (node.contains("oneOf")) {
      if (node.contains("anyOf")) refuse(at, "it has both oneOf and anyOf");
      node["anyOf"] = take(node, "oneOf");
    }
    if (is_object_schema(node) || (node.empty() && depth == 0)) make_object_strict(node, at);
    check_supported(node, at);
    if (node.contains("items")) convert(node["items"], at + "/items", depth + 1);
    for (const char* key : {"properties", "anyOf", "$defs", "definitions"}) {
      if (!node.contains(key)) continue;
      for (const auto& child : node[key].items()) {
        convert(child.value(), concat({at, "/", key, "/", child.key()}), depth + 1);
      }
    }
  }

  [[noreturn]] static void refuse(const std::string& at, const std::string& why) {
    throw UserError(concat({"the schema cannot be made strict at ", at, ": ", why}));
  }

 private:
  static Json take(Json& node, const char* key) {
    Json value = std::move(node[key]);
    node.erase(key);
    return value;
  }

  static bool is_object_schema(const Json& node) { return node.contains("properties") || has_type(node, "object"); }

  static void check_supported(const Json& node, const std::string& at) {
    for (const char* key : {"not", "if", "then", "else", "dependentRequired", "dependentSchemas"}) {
      if (node.contains(key)) refuse(at, concat({"strict mode has no '", key, "'"}));
    }
    if (has_type(node, "array") && !node.contains("items")) refuse(at, "its elements may be any value. Give it items");
    for (const char* key : {"type", "anyOf", "$ref", "enum", "const"}) {
      if (node.contains(key)) return;
    }
    refuse(at, "it allows any value");
  }

  static void make_object_strict(Json& node, const std::string& at) {
    if (node.value("additionalProperties", Json(false)) != false || node.contains("patternProperties")) {
      refuse(at, "it is an open map. List its properties, or send the schema as non-strict");
    }
    node.emplace("type", "object");
    node.emplace("properties", Json::object());
    if (!node["properties"].is_object()) refuse(at, "its properties are not an object");
    node["additionalProperties"] = false;
    node["required"] = Json::array();
    for (const auto& property : node["properties"].items()) node["required"].push_back(property.key());
  }

  void merge_all_of(Json& node, const std::string& at, std::size_t depth) {
    const Json parts = take(node, "allOf");
    if (!parts.is_array() || parts.size() != 1) refuse(at, "allOf must have exactly one element");
    for (const auto& entry : parts[0].items()) {
      if (*node.emplace(entry.key(), entry.value()).first == entry.value()) continue;
      refuse(at, "allOf and its parent disagree on " + entry.key());
    }
    convert(node, at, depth + 1);
  }

  [[nodiscard]] const Json& resolve(const Json& reference, const std::string& at) const {
    try {
      const auto& text = reference.get_ref<const std::string&>();
      if (text.starts_with('#')) return original_.at(Json::json_pointer(text.substr(1)));
    } catch (const Json::exception&) {
      refuse(at, dump_json(reference) + " refers to nothing");
    }
    refuse(at, dump_json(reference) + " refers to another document");
  }

  /// Strict mode allows no other keyword beside a reference, so the target is copied into the node.
  void inline_reference(Json& node, const Json& target, const std::string& at, std::size_t depth) {
    node.erase("$ref");
    for (const auto& sibling : node.items()) {
      const auto& key = sibling.key();
      if (key == "description" || key == "title" || key == "default" || key == "$defs" || key == "definitions")
        continue;
      refuse(at, "it has " + key + " beside a reference");
    }
    for (const auto& entry : target.items()) node.emplace(entry.key(), entry.value());
    convert(node, at, depth + 1);
  }

  Json original_;
  std::size_t nodes_ = 0;
};

}  // namespace detail

PADDOCK_INLINE Json strict_schema(Json schema) {
  detail::StrictSchemaConverter(schema).convert(schema, "#", 0);
  if (detail::member(schema, "type") != "object" || schema.contains("anyOf")) {
    detail::StrictSchemaConverter::refuse("#", "the root must be one object");
  }
  return schema;
}

}  // namespace paddock
