#pragma once

#include <paddock/detail/core/encoding.hpp>

#include <algorithm>
#include <charconv>
#include <cstddef>

#include <paddock/core/name.hpp>
#include <paddock/detail/core/ascii.hpp>

namespace paddock::detail {

/// The byte that the first two characters of `digits` spell.
inline std::optional<char> byte_from_hex(std::string_view digits) {
  unsigned char byte = 0;
  const char* begin = digits.data();
  if (digits.size() < 2 || std::from_chars(begin, begin + 2, byte, 16).ptr != begin + 2) return std::nullopt;
  return static_cast<char>(byte);
}

PADDOCK_INLINE std::string to_hex(std::string_view bytes, std::string_view digits) {
  std::string text;
  for (const char c : bytes) {
    const auto byte = static_cast<unsigned char>(c);
    text.append({digits[byte >> 4U], digits[byte & 0xFU]});
  }
  return text;
}

PADDOCK_INLINE std::optional<std::string> from_hex(std::string_view text) {
  std::string bytes;
  for (; const auto byte = byte_from_hex(text); text.remove_prefix(2)) bytes += *byte;
  if (!text.empty()) return std::nullopt;
  return bytes;
}

PADDOCK_INLINE std::string percent_encode(std::string_view text, std::string_view kept, std::string_view digits) {
  std::string encoded;
  for (const char& c : text) {
    if (is_word_char(c) || ascii::contains("-.~", {&c, 1}) || ascii::contains(kept, {&c, 1})) {
      encoded += c;
    } else {
      encoded.append(1, '%') += to_hex({&c, 1}, digits);
    }
  }
  return encoded;
}

PADDOCK_INLINE std::optional<std::string> percent_decode(std::string_view text) {
  std::string decoded = percent_decode_leniently(text);
  // Each valid escape makes the text two bytes shorter.
  const auto signs = static_cast<std::size_t>(std::ranges::count(text, '%'));
  if (decoded.size() + 2 * signs != text.size()) return std::nullopt;
  return decoded;
}

PADDOCK_INLINE std::string percent_decode_leniently(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    const auto byte = text.front() == '%' ? byte_from_hex(text.substr(1)) : std::nullopt;
    decoded += byte.value_or(text.front());
    text.remove_prefix(byte ? 3 : 1);
  }
  return decoded;
}

}  // namespace paddock::detail
