#pragma once

#include <paddock/core/text.hpp>

#include <openssl/evp.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include <paddock/core/json.hpp>
#include <paddock/detail/core/encoding.hpp>

namespace paddock {
namespace detail {

constexpr bool continues_character(char c) { return (static_cast<unsigned char>(c) & 0xC0U) == 0x80U; }

/// The low byte of U+202A to U+202E or U+2066 to U+2069, if valid UTF-8 starts with one; else 0. They change the order
/// in which text is shown, so an approver could read another command than the one that runs.
constexpr unsigned char reordering_control(std::string_view text) {
  if (!text.starts_with("\xE2\x80") && !text.starts_with("\xE2\x81")) return 0;
  const auto low = static_cast<unsigned char>((text[1] & 1) << 6 | (text[2] & 0x3F));
  return (low >= 0x2A && low <= 0x2E) || (low >= 0x66 && low <= 0x69) ? low : 0;
}

PADDOCK_INLINE std::string concat(std::initializer_list<std::string_view> parts) {
  std::size_t size = 0;
  for (const auto part : parts) size += part.size();
  std::string joined;
  joined.reserve(size);
  for (const auto part : parts) joined += part;
  return joined;
}

PADDOCK_INLINE std::string to_utf8(std::string_view bytes) {
  if (std::ranges::all_of(bytes, [](unsigned char c) { return c < 0x80; })) return std::string(bytes);
  return parse_json(dump_json(Json(bytes))).get<std::string>();
}

PADDOCK_INLINE std::string_view utf8_head(std::string_view text, std::size_t max_bytes) {
  if (text.size() <= max_bytes) return text;
  std::size_t end = max_bytes;
  while (end > 0 && max_bytes - end < 3 && continues_character(text[end])) --end;
  return text.substr(0, end);
}

PADDOCK_INLINE std::string_view utf8_tail(std::string_view text, std::size_t max_bytes) {
  if (text.size() <= max_bytes) return text;
  text.remove_prefix(text.size() - max_bytes);
  for (int i = 0; i < 3 && !text.empty() && continues_character(text.front()); ++i) text.remove_prefix(1);
  return text;
}

PADDOCK_INLINE std::string abridge(std::string_view text, std::size_t max_bytes) {
  constexpr std::size_t note_bytes = 48;
  if (text.size() <= max_bytes) return std::string(text);
  if (max_bytes <= note_bytes) return std::string(utf8_head(text, max_bytes));
  const auto head = utf8_head(text, (max_bytes - note_bytes) / 2);
  const auto tail = utf8_tail(text, (max_bytes - note_bytes) / 2);
  return concat({head, "\n[", std::to_string(text.size() - head.size() - tail.size()), " bytes left out]\n", tail});
}

PADDOCK_INLINE std::string to_base64(std::string_view bytes) {
  std::string encoded((bytes.size() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(encoded.data()),
                  reinterpret_cast<const unsigned char*>(bytes.data()), static_cast<int>(bytes.size()));
  return encoded;
}

}  // namespace detail

PADDOCK_INLINE std::string printable(std::string_view text) {
  const std::string valid = detail::to_utf8(text);
  std::string shown;
  const auto escape = [&](unsigned char code, std::string_view prefix = "\\x") {
    shown.append(prefix) += detail::to_hex(std::string(1, static_cast<char>(code)));
  };
  for (std::size_t i = 0; i < valid.size(); ++i) {
    const auto c = static_cast<unsigned char>(valid[i]);
    const auto next = static_cast<unsigned char>(valid[i + 1]);
    if (c == '\r' && next == '\n') continue;
    if (c == 0xC2 && next < 0xA0) {  // C1 controls, which some terminals obey
      escape(next);
      ++i;
    } else if (const auto low = detail::reordering_control(std::string_view(valid).substr(i)); low != 0) {
      escape(low, "\\u20");
      i += 2;
    } else if ((c < 0x20 && c != '\n' && c != '\t') || c == 0x7f) {
      escape(c);
    } else {
      shown.push_back(valid[i]);
    }
  }
  return shown;
}

}  // namespace paddock
