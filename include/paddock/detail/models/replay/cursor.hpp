#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/models/replay/limits.hpp>

// The scanner that all of a recording's text rules use. A rule reads a bounded number of bytes that it does not
// consume, and never backtracks, so a scan takes linear time.
namespace paddock::detail::replay {

constexpr bool is_alnum(char c) { return ascii::is_letter(c) || ascii::is_digit(c); }
constexpr bool is_hex(char c) { return ascii::is_digit(c) || (c >= 'a' && c <= 'f'); }
constexpr bool is_blank(char c) { return c == ' ' || c == '\t'; }
constexpr bool is_name_char(char c) { return is_alnum(c) || c == '_' || c == '-' || c == '.'; }

/// A position in a text. Each `take` function moves it only if it returns true.
struct Cursor {
  std::string_view text;
  std::size_t at = 0;

  [[nodiscard]] char peek(std::size_t ahead = 0) const { return at + ahead < text.size() ? text[at + ahead] : '\0'; }
  [[nodiscard]] std::string_view before() const { return text.substr(0, at); }
  [[nodiscard]] std::string_view rest() const { return text.substr(at); }
  [[nodiscard]] std::string_view since(std::size_t start) const { return text.substr(start, at - start); }

  /// Text often holds JSON, in which a line or a column starts after an escape.
  [[nodiscard]] bool after_escape() const { return at > 1 && text[at - 2] == '\\' && is_escape(text[at - 1]); }
  [[nodiscard]] bool at_line_start() const { return at == 0 || text[at - 1] == '\n' || before().ends_with("\\n"); }
  [[nodiscard]] bool at_word_end() const { return !is_alnum(peek()); }

  /// Whether a path could start here, as it can after a space or after a compiler's `-I`.
  [[nodiscard]] bool at_path_start() const {
    return at == 0 || !is_name_char(text[at - 1]) || after_escape() || (at > 1 && text[at - 2] == '-');
  }
  /// Whether a file's name ends here. A full stop may follow it.
  [[nodiscard]] bool at_name_end() const { return !is_name_char(peek()) || (peek() == '.' && !is_name_char(peek(1))); }

  bool take(std::string_view literal) {
    if (!rest().starts_with(literal)) return false;
    at += literal.size();
    return true;
  }

  bool take_one_of(std::initializer_list<std::string_view> literals) {
    return std::ranges::any_of(literals, [&](std::string_view literal) { return take(literal); });
  }

  /// Takes a whole run of bytes that `belongs` accepts, if its length is within the bounds.
  template <class Belongs>
  bool take_run(const Belongs& belongs, std::size_t least = 1, std::size_t most = limits::replay_value_bytes) {
    std::size_t length = 0;
    while (length <= most && at + length < text.size() && belongs(text[at + length])) ++length;
    if (length < least || length > most) return false;
    at += length;
    return true;
  }

  /// In `shape`, `9` stands for a digit and `f` for a hexadecimal digit.
  bool take_shape(std::string_view shape) {
    for (std::size_t i = 0; i < shape.size(); ++i) {
      const char c = peek(i);
      if (!(shape[i] == '9' ? ascii::is_digit(c) : shape[i] == 'f' ? is_hex(c) : c == shape[i])) return false;
    }
    at += shape.size();
    return true;
  }

  /// Takes digits, with any fraction.
  bool take_number() {
    if (!take_run(ascii::is_digit)) return false;
    attempt([&] { return take(".") && take_run(ascii::is_digit); });
    return true;
  }

  /// Takes what precedes the next line feed.
  void take_line() { at = std::min(text.find('\n', at), text.size()); }

  /// Takes all that `steps` takes, or nothing if it returns false.
  template <class Steps>
  bool attempt(const Steps& steps) {
    const std::size_t start = at;
    if (steps()) return true;
    at = start;
    return false;
  }

 private:
  static constexpr bool is_escape(char c) { return c == 'n' || c == 't'; }
};

/// What a rule writes in place of the text that it has taken. It is empty if the rule does not apply.
using Replacement = std::optional<std::string>;

/// Returns `text` with the replacements of `rule`, which is tried at every position that is not inside a word.
template <class Rule>
std::string rewrite(std::string_view text, const Rule& rule) {
  std::string out;
  std::size_t copied = 0;
  for (std::size_t at = 0; at < text.size();) {
    Cursor cursor{text, at};
    const bool in_word = at > 0 && is_alnum(text[at]) && is_alnum(text[at - 1]) && !cursor.after_escape();
    const Replacement replacement = in_word ? std::nullopt : rule(cursor);
    if (!replacement || cursor.at == at) {
      ++at;
      continue;
    }
    out.append(text.substr(copied, at - copied)).append(*replacement);
    copied = at = cursor.at;
  }
  return out.append(text.substr(copied));
}

}  // namespace paddock::detail::replay
