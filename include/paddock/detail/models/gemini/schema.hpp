#pragma once

// Fits any JSON Schema to the subset that Gemini documents for `parametersJsonSchema` and `responseJsonSchema`. The
// result accepts at least the values that the original does. A rule that it cannot express goes into a description.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include <paddock/core/json.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/models/gemini/limits.hpp>
#include <paddock/detail/models/request_body.hpp>
#include <paddock/detail/schema/keywords.hpp>

namespace paddock::detail::gemini {

/// A function's parameters must be one object. An answer may be any value.
enum class SchemaUse : std::uint8_t { parameters, answer };

/// One schema, joined with those that its `allOf` and `$ref` name. It refers to the document.
struct FlatSchema {
  std::map<std::string_view, const Json*> keywords{};
  std::map<std::string_view, const Json*> properties{};
  std::vector<std::string_view> required{};
  std::set<const Json*> joined{};

  const Json& operator[](std::string_view keyword) const {
    static const Json absent;
    const auto found = keywords.find(keyword);
    return found != keywords.end() ? *found->second : absent;
  }

  [[nodiscard]] const Json& alternatives() const { return (*this)[keywords.contains("anyOf") ? "anyOf" : "oneOf"]; }
};

class SchemaFitter {
 public:
  explicit SchemaFitter(std::string_view text)
      : document_(parse_json(text)), max_bytes_(2 * text.size() + limits::gemini_schema_bytes) {}

  std::string fit(SchemaUse use) {
    FlatSchema root;
    join(document_, root, 0);
    if (use == SchemaUse::parameters) make_one_object(root);
    std::string members = write_members(root, 0).json;
    if (!definitions_.empty()) next_element(members) += concat({R"("$defs":{)", definitions_, "}"});
    return concat({"{", members, "}"});
  }

 private:
  struct Fitted {
    std::string json{};
    bool loops = false;  ///< It leads back to a definition that holds it, and no optional property lies between.
  };

  struct Definition {
    std::string name;
    bool loops = true;  // so it does for as long as it is being written
  };

  /// Past a limit, the rest of the schema allows any value.
  [[nodiscard]] bool is_spent(std::size_t depth) const {
    return depth > limits::schema_depth || nodes_ > limits::schema_nodes || bytes_ > max_bytes_;
  }

  static void add(std::string& members, std::string_view key, std::string_view json) {
    append_quoted(next_element(members), key);
    members.append(":").append(json);
  }

  void join(const Json& node, FlatSchema& flat, std::size_t depth) {
    if (!node.is_object() || is_spent(depth) || !flat.joined.insert(&node).second) return;
    const Json& properties = member(node, "properties");
    const Json& required = member(node, "required");
    const Json& parts = member(node, "allOf");
    nodes_ += 1 + node.size() + properties.size() + required.size() + parts.size();
    for (auto entry = node.begin(); entry != node.end(); ++entry) flat.keywords.emplace(entry.key(), &*entry);
    for (auto entry = properties.begin(); properties.is_object() && entry != properties.end(); ++entry) {
      flat.properties.emplace(entry.key(), &*entry);
    }
    for (const Json& name : required) {
      if (name.is_string()) flat.required.emplace_back(name.get_ref<const std::string&>());
    }
    if (const Json* target = referenced_schema(document_, node)) join(*target, flat, depth + 1);
    for (const Json& part : parts) join(part, flat, depth + 1);
  }

  /// The properties of a root's alternatives become optional ones of its own.
  void make_one_object(FlatSchema& root) {
    static const Json object = "object";
    for (const Json& alternative : root.alternatives()) {
      FlatSchema flat;
      join(alternative, flat, 1);
      for (const auto& [name, schema] : flat.properties) {
        const auto [entry, added] = root.properties.emplace(name, schema);
        if (added || *entry->second == *schema || is_spent(0)) continue;
        const auto [both, is_new] = unions_.try_emplace(name);
        if (is_new) both->second["anyOf"].push_back(*entry->second);
        both->second["anyOf"].push_back(*schema);
        bytes_ += dump_json(*schema).size();
        entry->second = &both->second;
      }
    }
    for (const std::string_view keyword : {"anyOf", "oneOf", "enum", "const", "nullable"}) root.keywords.erase(keyword);
    root.keywords["type"] = &object;
  }

  Fitted write(const Json& node, std::size_t depth) {
    if (is_spent(depth)) return {"{}"};
    const Json& parts = member(node, "allOf");
    const Json& referrer = parts.is_array() && parts.size() == 1 ? parts.front() : node;
    const Json* target = referenced_schema(document_, referrer);
    if (target != nullptr && !node.contains("properties") && !referrer.contains("properties")) {
      return write_reference(node, referrer, *target, depth);
    }
    // A schema that extends one which holds it cannot be written out in place.
    if (!in_progress_.insert(&node).second) return {"{}"};
    FlatSchema flat;
    join(node, flat, 0);
    Fitted fitted = write_members(flat, depth);
    in_progress_.erase(&node);
    fitted.json = concat({"{", fitted.json, "}"});
    return fitted;
  }

  Fitted write_reference(const Json& node, const Json& referrer, const Json& target, std::size_t depth) {
    ++nodes_;
    const auto [entry, added] = defined_.try_emplace(&target);
    Definition& definition = entry->second;
    if (added) {
      definition.name = unused_name(string_member(referrer, "$ref"));
      FlatSchema flat;
      join(target, flat, 0);
      std::set<const Json*> outer = std::exchange(in_progress_, {});
      const Fitted fitted = write_members(flat, depth + 1);
      in_progress_ = std::move(outer);
      add(definitions_, definition.name, concat({"{", fitted.json, "}"}));
      definition.loops = fitted.loops;
    }
    std::string json = concat({R"({"$ref":"#/$defs/)", definition.name, "\"}"});
    // No other keyword may stand beside a reference.
    const std::string_view description = string_member(node, "description");
    const bool nullable = member(node, "nullable") == true;
    bytes_ += description.size();
    if (description.empty() && !nullable) return {std::move(json), definition.loops};
    std::string members = concat({R"("anyOf":[)", json, nullable ? R"(,{"type":"null"}])" : "]"});
    if (!description.empty()) add(members, "description", json_string(description));
    return {concat({"{", members, "}"}), definition.loops};
  }

  std::string unused_name(std::string_view reference) {
    std::string name(reference.substr(reference.rfind('/') + 1, limits::tool_name_length));
    std::erase_if(name, [](char c) { return !ascii::is_letter(c) && !ascii::is_digit(c); });
    if (name.empty()) name = "Root";
    return names_.insert(name).second ? name : concat({name, "_", std::to_string(defined_.size())});
  }

  Fitted write_members(const FlatSchema& flat, std::size_t depth) {
    Fitted fitted;
    std::string notes = notes_on(flat);
    const std::vector<std::string> types = types_of(flat);
    fitted.json = write_values(flat, types);
    for (const std::string_view keyword : {"minimum", "maximum", "minItems", "maxItems"}) {
      if (flat[keyword].is_number()) add(fitted.json, keyword, dump_json(flat[keyword]));
    }
    if (is_known_format(flat["format"])) add(fitted.json, "format", dump_json(flat["format"]));
    if (flat["title"].is_string()) add(fitted.json, "title", dump_json(flat["title"]));
    bytes_ += fitted.json.size() + notes.size();

    if (std::ranges::count(types, "object") != 0) notes += write_object(flat, depth, fitted);
    if (std::ranges::count(types, "array") != 0) write_array(flat, depth, fitted);
    if (values_of(flat).empty()) add_list("anyOf", flat.alternatives(), depth, fitted);
    if (!notes.empty()) add(fitted.json, "description", json_string(ascii::trim(notes)));
    return fitted;
  }

  static bool is_known_format(const Json& format) {
    return format == "date-time" || format == "date" || format == "time";
  }

  /// The description, and the rules that Gemini has no keyword for.
  static std::string notes_on(const FlatSchema& flat) {
    std::string rules;
    for (const std::string_view keyword :
         {"pattern", "minLength", "maxLength", "format", "exclusiveMinimum", "exclusiveMaximum", "multipleOf",
          "uniqueItems", "minProperties", "maxProperties", "dependentRequired", "not", "default", "const", "enum"}) {
      const Json& value = flat[keyword];
      const bool is_values = keyword == "const" || keyword == "enum";
      if (value.is_null() || (keyword == "format" && is_known_format(value))) continue;
      if (is_values && !values_of(flat).empty()) continue;
      rules += concat({rules.empty() ? "" : ", ", keyword, ": ", dump_json(value)});
    }
    const auto* description = flat["description"].get_ptr<const std::string*>();
    return (description != nullptr ? *description : std::string()) + enclosed(" (", rules, ")");
  }

  /// The values that `const` or `enum` lists.
  static Json listed_values(const FlatSchema& flat) {
    if (flat.keywords.contains("const")) return Json::array({flat["const"]});
    return flat["enum"].is_array() ? flat["enum"] : Json::array();
  }

  /// Those values other than null, if Gemini can list them: it takes strings and numbers.
  static Json values_of(const FlatSchema& flat) {
    Json values = Json::array();
    for (const Json& value : listed_values(flat)) {
      if (value.is_null()) continue;
      if (!value.is_string() && !value.is_number()) return Json::array();
      values.push_back(value);
    }
    return values;
  }

  /// The types that the schema states, or else those that its other keywords imply.
  static std::vector<std::string> types_of(const FlatSchema& flat) {
    constexpr std::array<std::string_view, 7> known{"string", "number", "integer", "boolean",
                                                    "object", "array",  "null"};
    std::vector<std::string> types;
    const auto note = [&](std::string type) {
      if (std::ranges::count(known, type) > std::ranges::count(types, type)) types.push_back(std::move(type));
    };
    for (const Json& type : flat["type"]) {
      if (type.is_string()) note(ascii::lower(type.get_ref<const std::string&>()));
    }
    if (types.empty()) {
      for (const Json& value : listed_values(flat)) note(value.is_number_integer() ? "integer" : value.type_name());
      if (flat.keywords.contains("properties")) note("object");
      if (flat.keywords.contains("items") || flat.keywords.contains("prefixItems")) note("array");
    }
    if (!types.empty() && flat["nullable"] == true) note("null");
    return types;
  }

  /// Writes `type` and `enum`. Null cannot be in an `enum`, so it becomes an alternative.
  static std::string write_values(const FlatSchema& flat, std::vector<std::string> types) {
    const Json values = values_of(flat);
    const bool or_null = !values.empty() && std::erase(types, "null") != 0;
    std::string members;
    if (!types.empty()) add(members, "type", types.size() == 1 ? json_string(types.front()) : dump_json(types));
    if (!values.empty()) add(members, "enum", dump_json(values));
    return or_null ? concat({R"("anyOf":[{)", members, R"(},{"type":"null"}])"}) : members;
  }

  /// Gemini writes properties in the schema's order. `required` has kept the author's, so those come first. It takes a
  /// recursive property only if that is optional. Returns a note that names those which had to become so.
  std::string write_object(const FlatSchema& flat, std::size_t depth, Fitted& fitted) {
    std::string properties;
    std::string required;
    std::string loosened;
    std::map<std::string_view, const Json*> unwritten = flat.properties;
    for (const std::string_view name : flat.required) {
      const auto entry = unwritten.extract(name);
      if (entry.empty()) continue;
      const Fitted property = write(*entry.mapped(), depth + 1);
      add(properties, name, property.json);
      append_quoted(next_element(property.loops ? loosened : required), name);
    }
    for (const auto& [name, schema] : unwritten) add(properties, name, write(*schema, depth + 1).json);
    for (const auto& property : flat.properties) bytes_ += property.first.size();
    if (!properties.empty() || flat.keywords.contains("properties")) {
      add(fitted.json, "properties", concat({"{", properties, "}"}));
    }
    if (!required.empty()) add(fitted.json, "required", enclosed("[", required, "]"));

    const Json& others = flat["additionalProperties"];
    if (flat.keywords.contains("patternProperties")) {
      add(fitted.json, "additionalProperties", "true");
    } else if (others.is_boolean() || others.is_object()) {
      add(fitted.json, "additionalProperties", others.is_object() ? write(others, depth + 1).json : dump_json(others));
    }
    return enclosed(" Always give ", loosened, ".");
  }

  void write_array(const FlatSchema& flat, std::size_t depth, Fitted& fitted) {
    const Json& items = flat["items"];
    const Json& tuple = items.is_array() ? items : flat["prefixItems"];  // Older drafts list a tuple in `items`.
    add_list("prefixItems", tuple, depth, fitted);
    const Fitted element = write(items, depth + 1);
    add(fitted.json, "items", element.json);
    fitted.loops = fitted.loops || element.loops;
  }

  void add_list(std::string_view keyword, const Json& schemas, std::size_t depth, Fitted& fitted) {
    if (!schemas.is_array() || schemas.empty()) return;
    std::string list;
    for (const Json& schema : schemas) {
      const Fitted element = write(schema, depth + 1);
      next_element(list) += element.json;
      fitted.loops = fitted.loops || element.loops;
    }
    bytes_ += schemas.size();
    add(fitted.json, keyword, enclosed("[", list, "]"));
  }

  const Json document_;
  const std::size_t max_bytes_;
  std::size_t bytes_ = 0;
  std::size_t nodes_ = 0;
  std::map<const Json*, Definition> defined_;
  std::set<std::string> names_;
  std::set<const Json*> in_progress_;
  std::map<std::string_view, Json> unions_;
  std::string definitions_;
};

struct SchemaHash : std::hash<std::string_view> {
  using is_transparent = void;
};

/// The fitted form of `schema`, which is valid until this thread's next call. Each thread keeps those that it has
/// fitted, so that a turn only looks them up. Throws JsonError if `schema` is not JSON.
inline std::string_view fitted_schema(std::string_view schema, SchemaUse use) {
  struct Cache {
    std::array<std::unordered_map<std::string, std::string, SchemaHash, std::equal_to<>>, 2> by_use{};
    std::size_t bytes = 0;
  };
  thread_local Cache cache;
  auto& fitted = cache.by_use.at(static_cast<std::size_t>(use));
  if (const auto found = fitted.find(schema); found != fitted.end()) return found->second;
  if (cache.bytes > limits::gemini_schema_cache_bytes) cache = {};
  const std::string& added = fitted.emplace(schema, SchemaFitter(schema).fit(use)).first->second;
  cache.bytes += schema.size() + added.size();
  return added;
}

}  // namespace paddock::detail::gemini
