#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include <paddock/core/name.hpp>
#include <paddock/detail/core/encoding.hpp>
#include <paddock/run/error.hpp>
#include <paddock/schema/codec.hpp>

namespace paddock::detail {

inline constexpr int durable_version = 1;
inline constexpr std::size_t record_name_digits = 32;

/// Returns whether `name` has the form of a content hash, by which records are named.
inline bool is_record_name(std::string_view name) { return name.size() == record_name_digits && is_lower_hex(name); }

inline std::string checked_run_id(std::string id) {
  if (!is_tool_name(id)) throw UserError("a run's id must be 1 to 64 letters, digits, '_' or '-'");
  return id;
}

/// Encodes a struct as a JSON object whose first member is "version".
template <class T>
std::string to_versioned(const T& record) {
  return paddock::encode(record).insert(1, concat({R"("version":)", std::to_string(durable_version), ","}));
}

/// Decodes the output of `to_versioned`. Throws UnreadableRunError, whose message describes the text as `what`.
template <class T>
T from_versioned(std::string_view text, std::string_view what) {
  try {
    Json json = parse_json(text);
    const Json& version = member(json, "version");
    if (!version.is_number_unsigned()) throw JsonError("it has no version");
    if (version != durable_version) {
      throw UnreadableRunError(concat({what, " has version ", dump_json(version), ", and this paddock reads version ",
                                       std::to_string(durable_version), ". It may come from a newer release"}));
    }
    json.erase("version");
    T record;
    decode(json, {}, record);
    return record;
  } catch (const JsonError& error) {
    throw UnreadableRunError(concat({what, " is cut short or malformed (", error.what(), ")"}));
  }
}

}  // namespace paddock::detail
