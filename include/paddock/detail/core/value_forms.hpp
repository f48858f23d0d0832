#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/core/name.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/core/encoding.hpp>

// The forms in which programs print a value, for the masker.
namespace paddock::detail::value_forms {

/// The words of a name in capitals. `x-api-key2` and `xApiKey` both give X, API and KEY.
inline std::vector<std::string> words_of(std::string_view name) {
  std::vector<std::string> words;
  char last = '\0';
  for (const char& c : name) {
    if (ascii::is_letter(c)) {
      if (!ascii::is_letter(last) || (ascii::is_lower(last) && ascii::is_upper(c))) words.emplace_back();
      words.back() += ascii::upper({&c, 1});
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
  return value.find('.') != std::string_view::npos || (top.size() >= 3 && std::ranges::all_of(top, ascii::is_lower));
}

/// Some encoders write HTML's special characters as Unicode escapes. `coded` lists those to write that way.
inline std::string json_escaped(std::string_view value, bool with_slashes, std::string_view coded = {},
                                std::string_view digits = lower_hex_digits) {
  constexpr std::string_view special = "\"\\\n\r\t\b\f/";
  constexpr std::string_view letters = "\"\\nrtbf/";
  std::string escaped;
  for (const char c : value) {
    const auto at = special.find(c);
    if (coded.find(c) != std::string_view::npos) {
      escaped.append("\\u00").append(to_hex({&c, 1}, digits));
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
  for (const char& c : value) {
    const auto at = special.find(c);
    escaped += at < entities.size() ? entities[at] : std::string_view(&c, 1);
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

/// The escaped and encoded forms of `value`. Some may be equal to each other, or to `value`.
inline std::vector<std::string> encodings_of(std::string_view value) {
  std::vector<std::string> forms;
  if (!std::ranges::all_of(value, [](char c) { return is_word_char(c) || c == '-' || c == '.'; })) {
    forms = {json_escaped(value, false),
             json_escaped(value, true),
             json_escaped(value, false, "<>&"),                         // Go
             json_escaped(value, false, "<>&='"),                       // Gson
             json_escaped(value, false, "<>&'+`\"", upper_hex_digits),  // .NET
             html_escaped(value, "&quot;", "&#x27;"),
             html_escaped(value, "&quot;", "&#39;"),
             html_escaped(value, "&#34;", "&#39;"),
             percent_encode(value),
             percent_encode(value, "", lower_hex_digits),
             percent_encode(value, "/"),
             percent_encode(value, "!*'()")};
  }
  add_base64_forms(value, forms);
  return forms;
}

}  // namespace paddock::detail::value_forms
