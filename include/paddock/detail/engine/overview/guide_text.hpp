#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include <paddock/core/text.hpp>

namespace paddock::detail::overview {

inline void append_code_point(std::string& out, char32_t code) {
  const unsigned more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  const unsigned lead = more == 0 ? 0 : 0xFF80U >> more;
  out.push_back(static_cast<char>(lead | code >> (6 * more)));
  for (unsigned i = more; i > 0; --i) out.push_back(static_cast<char>(0x80U | (code >> (6 * (i - 1)) & 0x3FU)));
}

inline std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](std::size_t at) -> char32_t {
    if (at + 1 >= bytes.size()) return 0;
    const auto byte = [&](std::size_t offset) -> unsigned { return static_cast<unsigned char>(bytes[at + offset]); };
    return big_endian ? byte(0) << 8U | byte(1) : byte(1) << 8U | byte(0);
  };
  std::string text;
  for (std::size_t at = 0; at + 1 < bytes.size(); at += 2) {
    char32_t code = unit(at);
    if ((code & 0xFC00U) == 0xD800U && (unit(at + 2) & 0xFC00U) == 0xDC00U) {
      at += 2;
      code = 0x10000U + ((code & 0x3FFU) << 10U | (unit(at) & 0x3FFU));
    } else if ((code & 0xF800U) == 0xD800U) {
      code = 0xFFFD;
    }
    append_code_point(text, code);
  }
  return text;
}

/// A file in UTF-8 or UTF-16, with any line endings, as printable UTF-8 with LF. Empty if the file is binary.
inline std::optional<std::string> guide_text(std::string_view bytes) {
  const bool big_endian = bytes.starts_with("\xFE\xFF") || bytes.starts_with('\0');
  const bool is_utf16 = big_endian || bytes.starts_with("\xFF\xFE") || bytes.find('\0') == 1;
  std::string text = is_utf16 ? from_utf16(bytes, big_endian) : std::string(bytes);
  if (text.find('\0') != std::string::npos) return std::nullopt;
  if (text.starts_with("\uFEFF")) text.erase(0, 3);
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\r' && text[i + 1] != '\n') text[i] = '\n';
  }
  text = printable(text);
  text.erase(text.find_last_not_of(" \t\n") + 1);
  return text;
}

}  // namespace paddock::detail::overview
