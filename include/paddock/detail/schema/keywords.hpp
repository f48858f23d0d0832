#pragma once

// Reads the structure of a JSON Schema, which may be invalid.

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include <paddock/core/json.hpp>
#include <paddock/detail/core/encoding.hpp>

namespace paddock::detail {

inline bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

inline bool holds_one_schema(std::string_view keyword) {
  return is_one_of(keyword, {"items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames",
                             "unevaluatedItems", "unevaluatedProperties"});
}
inline bool holds_schema_list(std::string_view keyword) {
  return is_one_of(keyword, {"anyOf", "oneOf", "allOf", "prefixItems"});
}
inline bool holds_schema_map(std::string_view keyword) {
  return is_one_of(keyword, {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"});
}

/// Calls `visit` with each value that stands in `schema` where a schema belongs, but not with those nested in them.
template <class Visit>
void for_each_subschema(Json& schema, const Visit& visit) {
  if (!schema.is_object()) return;
  for (auto entry = schema.begin(); entry != schema.end(); ++entry) {
    if (holds_one_schema(entry.key())) {
      visit(*entry);
    } else if (entry->is_structured() && (holds_schema_list(entry.key()) || holds_schema_map(entry.key()))) {
      for (Json& inner : *entry) visit(inner);
    }
  }
}

/// The `type` keyword holds either one name or a list of names.
inline bool has_type(const Json& schema, std::string_view name) {
  const Json& type = member(schema, "type");
  return std::any_of(type.begin(), type.end(), [&](const Json& one) { return one == name; });
}

/// Null unless `schema` has a `$ref` to a place in `document`.
inline const Json* referenced_schema(const Json& document, const Json& schema) {
  const std::string_view reference = string_member(schema, "$ref");
  if (!reference.starts_with('#')) return nullptr;
  try {
    return &document.at(Json::json_pointer(percent_decode_leniently(reference.substr(1))));
  } catch (const Json::exception&) {
    return nullptr;
  }
}

}  // namespace paddock::detail
