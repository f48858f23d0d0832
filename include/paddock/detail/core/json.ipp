#pragma once

#include <paddock/core/json.hpp>

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

#include <paddock/core/limits.hpp>
#include <paddock/detail/core/surrogates.hpp>

namespace paddock::detail {

// The parser itself is iterative, but copying and printing a value recurse. A value takes up to 100 bytes of memory,
// however short its text.
inline void check_json_size(std::string_view text) {
  if (text.size() <= limits::json_depth) return;
  const std::size_t most_values = limits::json_values + text.size() / limits::json_bytes_per_value;
  std::size_t values = 1;
  std::size_t depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++i;
    } else if (c == '[' || c == '{') {
      if (++depth > limits::json_depth) {
        throw JsonError("JSON is nested deeper than " + std::to_string(limits::json_depth) + " levels");
      }
    } else if ((c == ']' || c == '}') && depth > 0) {
      --depth;
    }
    if (!in_string && (c == ',' || c == '[' || c == '{') && ++values > most_values) {
      throw JsonError("JSON has more than " + std::to_string(most_values) +
                      " values, which is the limit for its size (limits::json_values)");
    }
  }
}

PADDOCK_INLINE Json parse_json(std::string_view text) {
  check_json_size(text);
  try {
    return Json::parse(text.data(), text.data() + text.size());
  } catch (const Json::parse_error& error) {
    if (surrogates::has_lone(text)) return parse_json(surrogates::mended(std::string(text)));
    // The library's own message quotes the input, which may be long or secret.
    if (error.byte > text.size()) throw TruncatedJsonError();
    throw JsonError("not valid JSON: error at byte " + std::to_string(error.byte));
  } catch (const Json::out_of_range&) {
    throw JsonError("not valid JSON: a number is out of range");
  }
}

PADDOCK_INLINE std::string dump_json(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

PADDOCK_INLINE void append_quoted(std::string& out, std::string_view text) {
  // Most text is printable ASCII, and the library's writer takes longer to set up than to run.
  const auto is_printable = [](unsigned char c) { return (c >= 0x20 && c < 0x7f) || c == '\n'; };
  if (!std::ranges::all_of(text, is_printable)) {
    out += dump_json(Json(text));
    return;
  }
  out += '"';
  std::size_t copied = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '"' && text[i] != '\\' && text[i] != '\n') continue;
    out.append(text.substr(copied, i - copied)) += '\\';
    out += text[i] == '\n' ? 'n' : text[i];
    copied = i + 1;
  }
  out.append(text.substr(copied)) += '"';
}

PADDOCK_INLINE const Json& member(const Json& object, std::string_view key) {
  static const Json absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

PADDOCK_INLINE std::string_view string_member(const Json& object, std::string_view key) {
  const auto* text = member(object, key).get_ptr<const std::string*>();
  return text != nullptr ? std::string_view(*text) : std::string_view();
}

}  // namespace paddock::detail
