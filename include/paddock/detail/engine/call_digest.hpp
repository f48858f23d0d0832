#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include <paddock/core/item.hpp>
#include <paddock/core/json.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/core/fnv.hpp>

// Says when two calls, with their results, are the same.

namespace paddock::detail::repeats {

/// Returns null for arguments that are not JSON.
inline Json parse_arguments(const ToolCall& call) {
  if (!ascii::trim(call.arguments).starts_with('{')) return {};
  try {
    return parse_json(call.arguments);
  } catch (const JsonError&) {
    return {};
  }
}

/// Returns the length of the duration, time of day or random id with which `text` begins, or 0.
inline std::size_t varying_length(std::string_view text) {
  constexpr std::size_t longest = 128;
  constexpr std::size_t shortest_id = 6;
  constexpr std::size_t shortest_timestamp = 10;
  text = text.substr(0, longest);
  const auto run_of = [&](std::string_view allowed) { return text.substr(0, text.find_first_not_of(allowed)); };
  const auto ends_word = [&](std::size_t at) { return at == text.size() || !ascii::is_letter(text[at]); };

  const std::string_view id = run_of("0123456789abcdefABCDEF-");
  const std::size_t shortest = std::ranges::all_of(id, ascii::is_digit) ? shortest_timestamp : shortest_id;
  if (id.size() >= shortest && std::ranges::any_of(id, ascii::is_digit) && ends_word(id.size())) return id.size();
  if (!ascii::is_digit(text.front())) return 0;
  const std::string_view number = run_of("0123456789.:");
  if (number.size() >= 8 && number[2] == ':' && number[5] == ':') return number.size();
  const std::size_t unit_at = number.size() + (text.substr(number.size()).starts_with(' ') ? 1 : 0);
  constexpr std::array<std::string_view, 9> units{"s", "ms", "us", "µs", "ns", "sec", "secs", "second", "seconds"};
  for (const std::string_view unit : units) {
    if (text.substr(unit_at).starts_with(unit) && ends_word(unit_at + unit.size())) return unit_at + unit.size();
  }
  return 0;
}

/// A collision only miscounts a repeat.
class Digest {
 public:
  void add(std::string_view text) {
    hash_.add(text);
    hash_.add('\0');
  }

  /// Adds a result, without the parts that differ each time that the same thing happens.
  void add_result(std::string_view text) {
    if (text.starts_with("Chunk ID: ")) ascii::take_until(text, "\n");
    for (bool in_word = false; !text.empty();) {
      const char c = text.front();
      const bool is_alphanumeric = ascii::is_digit(c) || ascii::is_letter(c);
      const std::size_t skipped = is_alphanumeric && !in_word ? varying_length(text) : 0;
      if (skipped == 0) hash_.add(c);
      // The T of a timestamp, and the x of an address, are followed by a new number.
      in_word = is_alphanumeric && c != 'T' && c != 'x';
      text.remove_prefix(std::max<std::size_t>(skipped, 1));
    }
  }

  [[nodiscard]] std::int64_t value() const { return static_cast<std::int64_t>(hash_.short_value()); }

 private:
  Fnv1a hash_;
};

/// `arguments` are those of `parse_arguments`, so their order and spacing do not matter.
inline std::int64_t digest_of(const ToolCall& call, const Json& arguments, const ToolResult& result) {
  Digest digest;
  digest.add(call.name);
  digest.add(arguments.is_null() ? call.arguments : dump_json(arguments));
  for (const Attachment& attachment : result.attachments) digest.add(attachment.url);
  digest.add_result(result.text);
  return digest.value();
}

}  // namespace paddock::detail::repeats
