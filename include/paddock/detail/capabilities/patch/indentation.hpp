#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/core/lines.hpp>

// Preserves a file's indentation when a patch was written with a different one.
namespace paddock::detail::indentation {

constexpr std::string_view of(std::string_view line) { return line.substr(0, line.find_first_not_of(" \t")); }

inline std::string describe(std::string_view indent) {
  const auto count = [&](char c, std::string_view noun) {
    const auto n = std::ranges::count(indent, c);
    return n == 0 ? "" : concat({std::to_string(n), " ", noun, n == 1 ? "" : "s"});
  };
  const std::string tabs = count('\t', "tab");
  const std::string spaces = count(' ', "space");
  return indent.empty() ? "nothing" : concat({tabs, tabs.empty() || spaces.empty() ? "" : " and ", spaces});
}

/// Infers from their common lines how a hunk's indentation maps to the file's, and applies that to added lines.
class Mapping {
 public:
  void learn(std::string_view in_hunk, std::string_view in_file, bool is_removed) {
    if (lines::trim(in_hunk).empty()) return;
    const Pair pair{of(in_hunk), of(in_file)};
    if (pair.first != pair.second && !example_) example_ = pair;
    removes_exactly_ |= is_removed && pair.first == pair.second && !pair.first.empty();
    removes_loosely_ |= is_removed && pair.first != pair.second;
    lacks_only_markers_ &= pair.first == pair.second || pair.second == concat({" ", pair.first});
    pairs_.insert(pair);
  }

  /// Returns the file's indentation for an added line that has `indent`, or nothing unless there is exactly one answer.
  [[nodiscard]] std::optional<std::string> apply(std::string_view indent) {
    const bool only_context_differs = !removes_loosely_ && (removes_exactly_ || lacks_only_markers_);
    if (!example_ || only_context_differs) return std::string(indent);
    if (pairs_.size() > max_pairs) return std::nullopt;
    std::set<std::string> candidates;
    for (const auto& [in_hunk, in_file] : pairs_) {
      if (in_hunk == indent) candidates.emplace(in_file);
    }
    if (candidates.empty()) {
      if (!rules_) rules_ = matching_rules();
      for (const Rule& rule : *rules_) candidates.insert(rule(indent));
      if (std::ranges::count(pairs_, indent, &Pair::second) != 0) candidates.emplace(indent);
    }
    return candidates.size() == 1 ? std::optional(*candidates.begin()) : std::nullopt;
  }

  /// Describes how the hunk's indentation differs from the file's. Call it only if they do differ.
  [[nodiscard]] std::string difference() const {
    return concat({"it indents with ", describe(example_->first), " where the file has ", describe(example_->second)});
  }

 private:
  using Pair = std::pair<std::string_view, std::string_view>;  // A line's indentation in the hunk and in the file.
  using Rule = std::function<std::string(std::string_view)>;

  static constexpr std::size_t max_pairs = 64;

  /// Returns a rule that replaces each leading `from` with `to`.
  static Rule replacing(std::string from, std::string to) {
    return [from = std::move(from), to = std::move(to)](std::string_view indent) {
      std::string result;
      for (; indent.starts_with(from); indent.remove_prefix(from.size())) result += to;
      return result.append(indent);
    };
  }

  /// Returns the common mistakes that would explain every pair: a different indentation unit, or a uniform shift.
  [[nodiscard]] std::vector<Rule> matching_rules() const {
    std::vector<Rule> rules{replacing("  ", "    "), replacing("    ", "  ")};
    for (const char* spaces : {"  ", "   ", "    ", "        "}) {
      rules.push_back(replacing(spaces, "\t"));
      rules.push_back(replacing("\t", spaces));
    }
    const auto [in_hunk, in_file] = *example_;
    if (in_file.ends_with(in_hunk)) {
      rules.emplace_back([shift = in_file.substr(0, in_file.size() - in_hunk.size())](std::string_view indent) {
        return concat({shift, indent});
      });
    } else if (in_hunk.ends_with(in_file)) {
      rules.emplace_back([shift = in_hunk.substr(0, in_hunk.size() - in_file.size())](std::string_view indent) {
        return std::string(indent.substr(indent.starts_with(shift) ? shift.size() : 0));
      });
    }
    std::erase_if(rules, [&](const Rule& rule) {
      return std::ranges::any_of(pairs_, [&](const Pair& pair) { return rule(pair.first) != pair.second; });
    });
    return rules;
  }

  std::set<Pair> pairs_;
  std::optional<Pair> example_;
  std::optional<std::vector<Rule>> rules_;
  bool removes_exactly_ = false;
  bool removes_loosely_ = false;
  bool lacks_only_markers_ = true;  // The model only omitted the space that marks a context line.
};

enum class Style : std::uint8_t { none, tabs, spaces };

/// A single leading space is alignment, as in a block comment, and does not count as indentation.
constexpr Style style_of(std::string_view line) {
  if (lines::trim(line).empty()) return Style::none;
  if (line.starts_with('\t')) return Style::tabs;
  return line.starts_with("  ") ? Style::spaces : Style::none;
}

constexpr std::string_view name_of(Style style) { return style == Style::tabs ? "tabs" : "spaces"; }

/// Returns the style that most indented lines use.
inline Style dominant_style(std::span<const std::string_view> file) {
  const auto lead = std::ranges::count(file, Style::tabs, style_of) - std::ranges::count(file, Style::spaces, style_of);
  if (lead == 0) return Style::none;
  return lead > 0 ? Style::tabs : Style::spaces;
}

inline bool is_makefile(std::string_view name) {
  const std::string lower = ascii::lower(name);
  return lower == "makefile" || lower == "gnumakefile" || lower == "makefile.am" || lower == "makefile.in" ||
         lower.ends_with(".mk") || lower.ends_with(".mak");
}

inline bool is_python(std::string_view name, std::string_view first_line) {
  const std::string lower = ascii::lower(name);
  return lower.ends_with(".py") || lower.ends_with(".pyi") || lower.ends_with(".pyw") ||
         (first_line.starts_with("#!") && ascii::contains(first_line, "python"));
}

/// Whether `line` of a makefile starts with spaces where make expects a recipe's tab.
inline bool is_broken_recipe(std::string_view previous, std::string_view line) {
  if (!line.starts_with(' ') || lines::trim(line).empty() || lines::trim_end(previous).ends_with('\\')) return false;
  std::string_view words = lines::trim(line);
  const std::string_view first = ascii::take_until(words, " \t(");
  constexpr std::array directives{"ifeq", "ifneq", "ifdef", "ifndef", "else", "endif"};
  if (first.starts_with('#') || std::ranges::count(directives, first) != 0) return false;
  const std::string_view code = previous.substr(0, previous.find('#'));
  const bool follows_rule = ascii::contains(code, ":") && !ascii::contains(code, "=") && !code.starts_with(' ');
  return follows_rule || previous.starts_with('\t');
}

}  // namespace paddock::detail::indentation
