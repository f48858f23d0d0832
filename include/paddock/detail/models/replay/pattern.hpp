#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/error.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/models/replay/cursor.hpp>

namespace paddock::detail::replay {

/// One of `ReplayOptions::ignore`. A wildcard takes all that it can, and gives nothing back.
class Pattern {
 public:
  explicit Pattern(std::string_view text) {
    for (Cursor c{text}; !c.rest().empty();) {
      const Wildcard wildcard = c.take("**")  ? Wildcard::line
                                : c.take("*") ? Wildcard::word
                                : c.take("#") ? Wildcard::number
                                              : Wildcard::none;
      if (wildcard != Wildcard::none || steps_.empty()) steps_.push_back({wildcard});
      if (wildcard != Wildcard::none) continue;
      if (c.take("\\") && c.rest().empty()) refuse(text, "ends with a backslash");
      steps_.back().literal += text[c.at++];
    }
    if (std::ranges::all_of(steps_, [](const Step& step) { return step.literal.empty(); })) {
      refuse(text, "has no literal text, so it would pass over everything");
    }
  }

  /// Returns the whole match, then what each wildcard took. Returns nothing if the pattern does not match here.
  [[nodiscard]] std::vector<std::string_view> take(Cursor& cursor) const {
    Cursor c = cursor;
    std::vector<std::string_view> values;
    for (const Step& step : steps_) {
      const std::size_t start = c.at;
      if (!take_wildcard(c, step)) return {};
      const std::string_view value = c.since(start);
      if (!c.take(step.literal)) return {};
      if (step.wildcard != Wildcard::none) values.push_back(value);
    }
    values.insert(values.begin(), c.since(cursor.at));
    cursor = c;
    return values;
  }

 private:
  enum class Wildcard : std::uint8_t { none, number, word, line };

  struct Step {
    Wildcard wildcard = Wildcard::none;
    std::string literal{};  ///< It follows the wildcard.
  };

  [[noreturn]] static void refuse(std::string_view text, std::string_view why) {
    throw UserError(concat({"the pattern '", printable(text), "' in ReplayOptions::ignore ", why}));
  }

  static bool take_wildcard(Cursor& c, const Step& step) {
    if (step.wildcard == Wildcard::none) return true;
    if (step.wildcard == Wildcard::number) {
      return step.literal.starts_with('.') ? c.take_run(ascii::is_digit) : c.take_number();
    }
    const bool is_word = step.wildcard == Wildcard::word;
    const std::string_view ends = is_word ? " \t\r\n\"'`\\,;()[]{}<>" : "\n";
    const std::size_t start = c.at;
    for (; !c.rest().empty() && ends.find(c.peek()) == std::string_view::npos; ++c.at) {
      if (c.at - start == limits::replay_value_bytes) return false;
      if (c.at > start && !step.literal.empty() && c.rest().starts_with(step.literal)) break;
      if (!is_word && c.rest().starts_with("\\n")) break;
    }
    if (is_word && step.literal.empty() && c.since(start).ends_with('.')) --c.at;
    return !is_word || c.at > start;
  }

  std::vector<Step> steps_;
};

}  // namespace paddock::detail::replay
