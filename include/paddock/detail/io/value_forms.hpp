#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/core/name.hpp>
#include <paddock/core/text.hpp>

// The forms in which programs print a value, for the masker.
namespace paddock::detail::value_forms {

inline constexpr std::string_view lower_digits = "0123456789abcdef";
inline constexpr std::string_view upper_digits = "0123456789ABCDEF";

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
constexpr bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }
constexpr bool is_letter(char c) { return is_lower(c) || is_upper(c); }

constexpr std::string_view trimmed(std::string_view text, std::string_view wrapping = " \t\r\n") {
  text.remove_prefix(std::min(text.find_first_not_of(wrapping), text.size()));
  return text.substr(0, text.find_last_not_of(wrapping) + 1);
}

/// The parts between separators, without the empty ones.
inline std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    const std::string_view part = text.substr(0, text.find_first_of(separators));
    if (!part.empty()) parts.push_back(part);
    text.remove_prefix(std::min(part.size() + 1, text.size()));
  }
  return parts;
}

/// The words of a name in capitals. `x-api-key2` and `xApiKey` both give X, API and KEY.
inline std::vector<std::string> words_of(std::string_view name) {
  std::vector<std::string> words;
  char last = '\0';
  for (const char c : name) {
    if (is_letter(c)) {
      if (!is_letter(last) || (is_lower(last) && is_upper(c))) words.emplace_back();
      words.back().push_back(is_lower(c) ? static_cast<char>(c - 'a' + 'A') : c);
    }
    last = c;
  }
  return words;
}

/// Whether `value` tells where a credential is kept. A key in base64 may begin with a slash too, but it has no dot, and
/// does not go on with the name of a folder at the root.
inline bool is_path(std::string_view value) {
  if (value.starts_with("./") || value.starts_with("../") || value.starts_with("~/")) return true;
  for (const std::string_view ending : {".json", ".pem", ".key", ".p12", ".txt", ".yaml", ".yml"}) {
    if (value.ends_with(ending) && value.find("://") == std::string_view::npos) return true;
  }
  if (!value.starts_with('/')) return false;
  const std::string_view top = value.substr(1, value.find('/', 1) - 1);
  return value.find('.') != std::string_view::npos || (top.size() >= 3 && std::ranges::all_of(top, is_lower));
}

inline std::string percent_decoded(std::string_view text) {
  std::string bytes;
  for (std::size_t i = 0; i < text.size(); ++i) {
    unsigned char code = 0;
    const char* digits = text.data() + i + 1;
    if (text[i] == '%' && i + 2 < text.size() && std::from_chars(digits, digits + 2, code, 16).ptr == digits + 2) {
      bytes.push_back(static_cast<char>(code));
      i += 2;
    } else {
      bytes.push_back(text[i]);
    }
  }
  return bytes;
}

/// Encoders differ in which signs they leave alone. These are `spared`.
inline std::string percent_encoded(std::string_view value, std::string_view spared, std::string_view digits) {
  std::string encoded;
  for (const char c : value) {
    const auto code = static_cast<unsigned char>(c);
    if (is_word_char(c) || spared.find(c) != std::string_view::npos) {
      encoded.push_back(c);
    } else {
      encoded.append({'%', digits[code >> 4U], digits[code & 0xFU]});
    }
  }
  return encoded;
}

/// Some encoders write the signs of HTML by their codes. These are `coded`.
inline std::string json_escaped(std::string_view value, bool with_slashes, std::string_view coded = {},
                                std::string_view digits = lower_digits) {
  constexpr std::string_view special = "\"\\\n\r\t\b\f/";
  constexpr std::string_view letters = "\"\\nrtbf/";
  std::string escaped;
  for (const char c : value) {
    const auto at = special.find(c);
    const auto code = static_cast<unsigned char>(c);
    if (coded.find(c) != std::string_view::npos) {
      escaped.append("\\u00").append({digits[code >> 4U], digits[code & 0xFU]});
    } else if (at == std::string_view::npos || (c == '/' && !with_slashes)) {
      escaped.push_back(c);
    } else {
      escaped.append({'\\', letters[at]});
    }
  }
  return escaped;
}

/// Encoders differ in how they write the two quotation marks.
inline std::string html_escaped(std::string_view value, std::string_view quote, std::string_view apostrophe) {
  constexpr std::string_view special = "&<>\"'";
  const std::array<std::string_view, special.size()> entities{"&amp;", "&lt;", "&gt;", quote, apostrophe};
  std::string escaped;
  for (const char c : value) {
    if (const auto at = special.find(c); at == std::string_view::npos) {
      escaped.push_back(c);
    } else {
      escaped.append(entities.at(at));
    }
  }
  return escaped;
}

/// How `value` looks in base64: alone, and at each of the three alignments that it can have within a longer text. Of
/// those, only the digits count that do not depend on its neighbours.
inline void add_base64_forms(std::string_view value, std::vector<std::string>& forms) {
  constexpr std::size_t line_bytes = 76;  // where the base64 program ends its lines
  forms.push_back(to_base64(value));
  for (std::size_t shift = 0; shift < 3; ++shift) {
    const std::size_t begin = (shift * 8 + 5) / 6;
    const std::size_t end = (shift + value.size()) * 8 / 6;
    std::string digits = to_base64(std::string(shift, ' ').append(value)).substr(begin, end - begin);
    forms.push_back(digits);
    if (shift == 0 && digits.size() > line_bytes) {
      std::string& wrapped = forms.emplace_back(digits);
      for (std::size_t at = line_bytes; at < wrapped.size(); at += line_bytes + 1) wrapped.insert(at, 1, '\n');
    }
    std::ranges::replace(digits, '+', '-');
    std::ranges::replace(digits, '/', '_');
    forms.push_back(std::move(digits));
  }
}

/// Some of them may be equal to each other, or to `value`.
inline std::vector<std::string> encodings_of(std::string_view value) {
  std::vector<std::string> forms;
  if (!std::ranges::all_of(value, [](char c) { return is_word_char(c) || c == '-' || c == '.'; })) {
    forms = {json_escaped(value, false),
             json_escaped(value, true),
             json_escaped(value, false, "<>&"),                     // Go
             json_escaped(value, false, "<>&='"),                   // Gson
             json_escaped(value, false, "<>&'+`\"", upper_digits),  // .NET
             html_escaped(value, "&quot;", "&#x27;"),
             html_escaped(value, "&quot;", "&#39;"),
             html_escaped(value, "&#34;", "&#39;"),
             percent_encoded(value, "-.~", upper_digits),
             percent_encoded(value, "-.~", lower_digits),
             percent_encoded(value, "-.~/", upper_digits),
             percent_encoded(value, "-.~!*'()", upper_digits)};
  }
  add_base64_forms(value, forms);
  return forms;
}

}  // namespace paddock::detail::value_forms
