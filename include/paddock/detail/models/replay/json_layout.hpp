#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/core/error.hpp>
#include <paddock/core/json.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/lines.hpp>
#include <paddock/schema/codec.hpp>

// JSON that reads well in a review. A text of several lines is `{"$lines": [...]}`, with one line of it on each line.
namespace paddock::detail::replay {

inline constexpr std::string_view lines_key = "$lines";

/// Such a key of the data's own gets one more `$` in the file.
inline bool resembles_lines_key(std::string_view key) {
  return key.ends_with(lines_key) && key.find_first_not_of('$') == key.size() - lines_key.size() + 1;
}

/// Calls `change` with each string in `value`, and the key that it is under.
template <class Change>
void for_each_string(Json& value, const Change& change, std::string_view key = {}) {
  if (value.is_string()) change(key, value.get_ref<std::string&>());
  if (!value.is_structured()) return;
  for (auto entry = value.begin(); entry != value.end(); ++entry) {
    for_each_string(*entry, change, value.is_object() ? std::string_view(entry.key()) : key);
  }
}

inline std::string laid_out(const Json& value, std::size_t depth);

/// Puts `entries` on one line if they are short, and else each on its own.
inline std::string bracketed(std::string_view brackets, const std::vector<std::string>& entries, std::size_t depth,
                             bool may_join = true) {
  constexpr std::size_t width = 100;
  std::size_t bytes = 0;
  for (const std::string& entry : entries) bytes += entry.find('\n') == std::string::npos ? entry.size() + 2 : width;
  const bool joined = entries.empty() || (may_join && bytes < width);
  const std::string margin = joined ? "" : "\n" + std::string(2 * depth, ' ');
  std::string out(1, brackets.front());
  for (const std::string& entry : entries) {
    if (&entry != entries.data()) out += joined ? ", " : ",";
    out.append(margin).append(joined ? "" : "  ").append(entry);
  }
  return out.append(margin) + brackets.back();
}

inline std::string laid_out_object(const Json& object, std::size_t depth) {
  // These say what an object is, so they come first.
  static constexpr std::array<std::string_view, 8> leading{"exchange", "request", "repeats", "from",
                                                           "type",     "role",    "name",    "call_id"};
  std::vector<std::string> keys;
  for (const auto& entry : object.items()) keys.push_back(entry.key());
  std::ranges::sort(keys, {}, [](const std::string& key) {
    return std::pair(std::ranges::find(leading, key), std::string_view(key));
  });
  // An object that only labels its value adds no indentation.
  const bool is_label = keys.size() == 1;
  for (std::string& key : keys) {
    key = concat({dump_json(resembles_lines_key(key) ? concat({"$", key}) : key), ": ",
                  laid_out(object.at(key), is_label ? depth : depth + 1)});
  }
  return is_label ? concat({"{", keys.front(), "}"}) : bracketed("{}", keys, depth);
}

inline std::string laid_out(const Json& value, std::size_t depth) {
  if (value.is_object()) return laid_out_object(value, depth);
  std::vector<std::string> entries;
  if (value.is_array()) {
    for (const Json& entry : value) entries.push_back(laid_out(entry, depth + 1));
    return bracketed("[]", entries, depth, value.size() == 1 || std::ranges::none_of(value, &Json::is_structured));
  }
  const auto* text = value.get_ptr<const std::string*>();
  if (text == nullptr || text->find('\n') == std::string::npos) return dump_json(value);
  for (std::string_view line : lines::split(*text)) {
    if (line.ends_with('\n')) line.remove_suffix(1);
    append_quoted(entries.emplace_back(), line);
  }
  if (text->ends_with('\n')) entries.emplace_back("\"\"");
  return concat({"{\"", lines_key, "\": ", bracketed("[]", entries, depth, false), "}"});
}

/// Undoes `laid_out`, in parsed JSON. Throws JsonError.
inline void join_lines(Json& value) {
  if (!value.is_structured()) return;
  if (value.contains(lines_key)) {
    const Json& list = member(value, lines_key);
    if (value.size() != 1 || !list.is_array() || !std::ranges::all_of(list, &Json::is_string)) {
      throw JsonError("'$lines' is not a list of strings alone in its object");
    }
    std::string text;
    for (const Json& line : list) text.append(line.get_ref<const std::string&>()) += '\n';
    if (!text.empty()) text.pop_back();
    value = std::move(text);
    return;
  }
  for (Json& entry : value) join_lines(entry);
  if (!value.is_object()) return;
  Json plain = Json::object();
  for (const auto& entry : value.items()) {
    plain[entry.key().substr(resembles_lines_key(entry.key()) ? 1 : 0)] = std::move(entry.value());
  }
  value = std::move(plain);
}

/// A struct without the members that have their default values.
template <class T>
Json to_sparse_json(const T& value) {
  Json json = parse_json(paddock::encode(value));
  const Json defaults = parse_json(paddock::encode(T{}));
  for (const auto& entry : defaults.items()) {
    if (member(json, entry.key()) == entry.value()) json.erase(entry.key());
  }
  return json;
}

/// Null gives the default value. Throws JsonError, with `name` in its message.
template <class T>
T from_sparse_json(const Json& json, std::string_view name) {
  Json whole = parse_json(paddock::encode(T{}));
  if (!json.is_null()) whole.merge_patch(json);
  T value{};
  const JsonLocation root;
  detail::decode(whole, {&root, name}, value);
  return value;
}

}  // namespace paddock::detail::replay
