#include "support/openapi.hpp"

#include <algorithm>
#include <optional>
#include <set>

#include "support/support.hpp"

namespace support {
namespace {

using nlohmann::json;

struct Departure {
  std::string place;
  std::string how;
};
using Verdict = std::optional<Departure>;

/// What the schemas that apply to one object say of its members.
struct Members {
  std::set<std::string> named{};
  bool listed = false;
  bool open = false;
};

bool has_type(const json& value, const json& type) {
  if (type.is_array()) return std::ranges::any_of(type, [&](const json& one) { return has_type(value, one); });
  return type == "integer" ? value.is_number_integer() : type == value.type_name();
}

std::optional<std::string> broken_rule(const json& schema, const json& value) {
  if (schema.contains("type") && !has_type(value, schema["type"])) return "type";
  if (schema.contains("const") && schema["const"] != value) return "const";
  if (schema.contains("enum") && std::ranges::count(schema["enum"], value) == 0) return "enum";
  const auto outside = [&](const char* least, const char* most, const json& amount) -> std::optional<std::string> {
    if (schema.contains(least) && amount < schema[least]) return least;
    if (schema.contains(most) && amount > schema[most]) return most;
    return std::nullopt;
  };
  if (value.is_number()) return outside("minimum", "maximum", value);
  if (value.is_array()) return outside("minItems", "maxItems", value.size());
  if (value.is_object()) return outside("minProperties", "maxProperties", value.size());
  if (!value.is_string()) return std::nullopt;
  const auto begins_character = [](unsigned char byte) { return (byte & 0xC0U) != 0x80U; };
  return outside("minLength", "maxLength",
                 std::ranges::count_if(value.get_ref<const std::string&>(), begins_character));
}

class Checker {
 public:
  explicit Checker(const json& document) : document_(document) {}

  [[nodiscard]] Verdict check(const json& schema, const json& value, const std::string& place) const {
    Members members;
    if (auto departure = apply(schema, value, place, members)) return departure;
    if (!value.is_object() || !members.listed || members.open) return std::nullopt;
    for (const auto& member : value.items()) {
      if (!members.named.contains(member.key())) return Departure{place + "/" + member.key(), "is not in the schema"};
    }
    return std::nullopt;
  }

 private:
  Verdict apply(const json& schema, const json& value, const std::string& place, Members& members) const {
    if (schema.is_boolean()) return schema ? Verdict() : Departure{place, "is not allowed"};
    if (value.is_null() && schema.value("nullable", false)) return std::nullopt;
    if (const auto rule = broken_rule(schema, value))
      return Departure{place, "breaks " + *rule + " " + schema[*rule].dump()};
    Verdict verdict;
    if (schema.contains("$ref")) {
      verdict =
          apply(document_.at(json::json_pointer(schema["$ref"].get<std::string>().substr(1))), value, place, members);
    }
    for (std::size_t i = 0; !verdict && schema.contains("allOf") && i < schema["allOf"].size(); ++i) {
      verdict = apply(schema["allOf"][i], value, place, members);
    }
    for (const char* keyword : {"anyOf", "oneOf"}) {
      if (!verdict && schema.contains(keyword)) verdict = apply_any(schema[keyword], value, place, members);
    }
    for (std::size_t i = 0; !verdict && value.is_array() && schema.contains("items") && i < value.size(); ++i) {
      verdict = check(schema["items"], value[i], place + "/" + std::to_string(i));
    }
    return verdict || !value.is_object() ? verdict : apply_to_members(schema, value, place, members);
  }

  /// If no alternative fits, reports the one that got deepest.
  Verdict apply_any(const json& alternatives, const json& value, const std::string& place, Members& members) const {
    Departure deepest{place, "fits no alternative"};
    bool fits = false;
    for (const json& alternative : alternatives) {
      Members with = members;
      const Verdict verdict = apply(alternative, value, place, with);
      if (!verdict) members = with;
      fits = fits || !verdict;
      if (verdict && verdict->place != place + "/type" && verdict->place.size() > deepest.place.size())
        deepest = *verdict;
    }
    return fits ? Verdict() : deepest;
  }

  Verdict apply_to_members(const json& schema, const json& value, const std::string& place, Members& members) const {
    const auto properties = schema.find("properties");
    const auto others = schema.find("additionalProperties");
    const auto names = [&](const std::string& key) { return properties != schema.end() && properties->contains(key); };
    members.listed = members.listed || properties != schema.end();
    members.open = members.open || others != schema.end();
    if (names("type") && value.contains("type")) {
      if (auto departure = check(properties->at("type"), value["type"], place + "/type")) return departure;
    }
    for (const std::string key : schema.value("required", json::array())) {
      if (!value.contains(key)) return Departure{(place + "/").append(key), "is missing"};
    }
    for (const auto& member : value.items()) {
      const bool named = names(member.key());
      if (named) members.named.insert(member.key());
      if (!named && others == schema.end()) continue;
      const json& rule = named ? properties->at(member.key()) : *others;
      if (auto departure = check(rule, member.value(), place + "/" + member.key())) return departure;
    }
    return std::nullopt;
  }

  const json& document_;
};

}  // namespace

std::string OpenApi::fault(std::string_view schema, const json& value) const {
  const Verdict verdict = Checker(document_).check(document_.at("components").at("schemas").at(schema), value, "");
  return verdict ? verdict->place + " " + verdict->how : "";
}

const OpenApi& openai_spec() {
  const auto path = shared_file("data/openai/openapi.json");
  static const OpenApi spec(json::parse(read_file(path)));
  return spec;
}

std::string openai_request_fault(const ReceivedRequest& request) {
  const bool chat = request.target.find("/chat/completions") != std::string::npos;
  return openai_spec().fault(chat ? "CreateChatCompletionRequest" : "CreateResponse", request.json());
}

}  // namespace support
