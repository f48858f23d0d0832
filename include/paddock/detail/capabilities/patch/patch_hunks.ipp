#pragma once

#include <paddock/capabilities/patch.hpp>

#include <algorithm>
#include <array>
#include <deque>
#include <unordered_set>
#include <utility>

#include <paddock/capabilities/limits.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/capabilities/confusables.hpp>
#include <paddock/detail/capabilities/patch/closest_match.hpp>
#include <paddock/detail/capabilities/patch/indentation.hpp>
#include <paddock/detail/capabilities/patch/line_index.hpp>
#include <paddock/detail/capabilities/text.hpp>
#include <paddock/detail/core/ascii.hpp>

namespace paddock::detail {

/// The lines that a hunk expects in the file.
inline std::vector<std::string_view> expected_lines(const Patch::Hunk& hunk) {
  std::vector<std::string_view> expected;
  for (const auto& line : hunk.lines) {
    if (line.kind != Patch::Line::Kind::added) expected.emplace_back(line.text);
  }
  return expected;
}

/// How many lines at the top of a file work only there: an interpreter, an encoding, or a declaration of the format.
inline std::size_t leading_directives(LineIndex::Lines file) {
  const auto is_directive = [&](std::size_t i) {
    const std::string line = ascii::lower(file[i].substr(0, limits::kib));
    if (line.starts_with("#![")) return false;  // an attribute in Rust
    if (line.starts_with('#') && (ascii::contains(line, "coding:") || ascii::contains(line, "coding="))) return true;
    constexpr std::array starts{"#!", "<?xml", "<?php", "<!doctype", "@echo off", "@charset", "# syntax="};
    return std::ranges::any_of(starts, [&](const char* start) { return line.starts_with(start); });
  };
  std::size_t count = 0;
  while (count < std::min<std::size_t>(file.size(), 2) && is_directive(count)) ++count;
  return count;
}

/// Finds where hunks belong in one file.
class HunkLocator {
 public:
  using Lines = LineIndex::Lines;

  HunkLocator(Lines file, std::span<const Patch::Hunk> hunks) : file_(file) {
    for (const auto& hunk : hunks) {
      wanted_.insert(wanted_.end(), hunk.anchors.begin(), hunk.anchors.end());
      std::ranges::copy(expected_lines(hunk), std::back_inserter(wanted_));
    }
  }

  HunkLocator(const HunkLocator&) = delete;
  HunkLocator& operator=(const HunkLocator&) = delete;

  struct Place {
    std::size_t start = 0;  ///< The first line that the hunk matches.
    std::size_t end = 0;    ///< The line after the last.
    std::string doubt{};    ///< Set if the hunk did not settle the place, to follow "hunk N ".
  };

  /// Looks from `cursor` on.
  Place locate(const Patch::Hunk& hunk, std::size_t cursor) {
    const auto anchored = follow(hunk.anchors, cursor);
    const std::size_t from = anchored.value_or(cursor);
    const auto expected = expected_lines(hunk);
    const auto search = [&](Lines run, std::size_t start) {
      const auto last = hunk.at_end ? find(run, std::max(start + run.size(), file_.size()) - run.size()) : std::nullopt;
      return last ? last : find(run, start);
    };

    Lines run = expected;
    auto match = search(run, from);
    // Models often repeat the anchor as context, or leave blank lines after a hunk.
    const std::size_t with_anchor = from > cursor ? from - 1 : from;
    if (!match) match = search(run, with_anchor);
    if (!match) {
      run = run.first(run.size() - trailing_blanks(hunk));
      match = search(run, run.empty() ? from : with_anchor);
    }
    if (!match) throw PatchError(explain_mismatch(expected, from));

    const bool ends_file = hunk.at_end && match->line + run.size() == file_.size();
    if (!anchored && !ends_file && index(match->fuzz).find(run, match->line + 1, steps_)) {
      throw PatchError(concat({"no line reads '", shown(hunk.anchors.front()),
                               "', and without it the hunk fits in several places. After '@@', copy a whole line of "
                               "the file, or give more context"}));
    }
    Place place{match->line, match->line + run.size()};
    if (!hunk.anchors.empty() || ends_file || file_.empty()) return place;
    if (run.empty()) return place_without_context(hunk, place.start);
    // This search only serves a note, so it has steps of its own, and running out of them refuses nothing.
    if (spare_steps_ > most_steps()) return place;
    if (const auto other = index(match->fuzz).find(run, place.start + 1, spare_steps_)) {
      place.doubt = concat({"fits in several places. It was applied to the first, at line ",
                            std::to_string(place.start + 1), "; the next was at line ", std::to_string(*other + 1),
                            ". If you meant another, undo this and give more context."});
    }
    return place;
  }

 private:
  enum Fuzz : std::uint8_t { exact, ends_trimmed, trimmed, folded };
  struct Match {
    std::size_t line;
    Fuzz fuzz;
  };

  /// What is compared of a line.
  std::string_view key(std::string_view line, Fuzz fuzz) {
    line = lines::without_mark(line);
    if (fuzz == exact) return lines::without_ending(line);
    if (fuzz == ends_trimmed) return lines::trim_end(line);
    if (fuzz == trimmed || confusables::is_ascii(line)) return lines::trim(line);
    return lines::trim(*folded_lines_.insert(confusables::fold(line)).first);
  }

  [[nodiscard]] std::size_t most_steps() const {
    return limits::patch_steps_per_line * (file_.size() + wanted_.size());
  }

  [[nodiscard]] Place place_without_context(const Patch::Hunk& hunk, std::size_t line) const {
    const bool adds_interpreter = !hunk.lines.empty() && hunk.lines.front().text.starts_with("#!");
    if (line == 0 && !adds_interpreter) line = leading_directives(file_);
    return {line, line,
            concat({"has no context, so its lines were added ",
                    line == 0 ? "at the top of the file, before line 1" : "after line " + std::to_string(line),
                    ". To append to a file, end the hunk with '*** End of File'."})};
  }

  static std::string_view shown(std::string_view line) {
    constexpr std::size_t shown_bytes = 200;
    return utf8_head(lines::without_ending(line), shown_bytes);
  }

  static std::size_t trailing_blanks(const Patch::Hunk& hunk) {
    const auto is_blank = [](const auto& line) { return line.kind == Patch::Line::Kind::context && line.text.empty(); };
    return static_cast<std::size_t>(std::find_if_not(hunk.lines.rbegin(), hunk.lines.rend(), is_blank) -
                                    hunk.lines.rbegin());
  }

  const LineIndex& index(Fuzz fuzz) {
    if (!indexes_[fuzz]) {
      indexes_[fuzz].emplace(file_, wanted_, [this, fuzz](std::string_view line) { return key(line, fuzz); });
    }
    return *indexes_[fuzz];
  }

  /// The line after the last anchor, or nothing if a lone anchor is not in the file.
  std::optional<std::size_t> follow(std::span<const std::string> anchors, std::size_t cursor) {
    for (const std::string& anchor : anchors) {
      const auto after = [&](Fuzz fuzz) -> std::optional<std::size_t> {
        // An earlier hunk may have passed the outermost anchor already.
        const auto place = index(fuzz).next(anchor, &anchor == anchors.data() ? 0 : cursor);
        return place ? std::optional(std::max(cursor, *place + 1)) : std::nullopt;
      };
      auto moved = after(exact);
      if (!moved) moved = after(trimmed);
      if (!moved) moved = after(folded);
      if (!moved && anchors.size() == 1) return std::nullopt;
      if (!moved) throw PatchError(concat({"the '@@' line '", shown(anchor), "' is not in that part of the file"}));
      cursor = *moved;
    }
    return cursor;
  }

  std::optional<Match> find(Lines run, std::size_t from) {
    for (const Fuzz fuzz : {exact, ends_trimmed, trimmed, folded}) {
      if (steps_ > most_steps()) {
        throw PatchError(
            "too many hunks match only loosely. Copy their lines exactly, or send them in several patches");
      }
      if (const auto line = index(fuzz).find(run, from, steps_)) return Match{*line, fuzz};
    }
    return std::nullopt;
  }

  std::string explain_mismatch(Lines expected, std::size_t from) {
    constexpr std::size_t margin = 4;
    if (file_.empty()) return "the file is empty, so a hunk can only add lines";
    if (const auto earlier = find(expected, 0)) {
      return concat({"its lines are at line ", std::to_string(earlier->line + 1), ", but the hunks and '@@' lines ",
                     "before it had reached line ", std::to_string(from),
                     ". Keep hunks in file order, without overlap"});
    }
    const auto closest = closest_match(file_, expected, index(folded), from);
    if (!closest) return "its lines are not in the file, and none there is like them. Read the file again";
    const std::size_t start = *closest;
    std::size_t same = 0;
    while (same + 1 < expected.size() && start + same < file_.size() &&
           key(file_[start + same], folded) == key(expected[same], folded)) {
      ++same;
    }
    const std::string difference =
        start + same < file_.size() ? describe_difference(key(file_[start + same], folded), key(expected[same], folded))
                                    : "The file ends before that.";
    std::string message = concat({"its lines are not in the file. It expects '", shown(expected[same]), "' at line ",
                                  std::to_string(start + same + 1), ". The nearest lines are:"});
    const std::size_t end = std::min(start + same + margin + 1, file_.size());
    for (std::size_t i = std::max(start + same, margin) - margin; i < end; ++i) {
      message += concat({"\n", std::to_string(i + 1), "| ", shown(file_[i])});
    }
    return concat({message, "\n", difference});
  }

  Lines file_;
  std::vector<std::string_view> wanted_;
  std::array<std::optional<LineIndex>, 4> indexes_;  // by Fuzz; most patches need only the first
  std::unordered_set<std::string> folded_lines_;     // what the keys of the last index point into
  std::size_t steps_ = 0;
  std::size_t spare_steps_ = 0;
};

/// Refuses hunks that would leave a file in two encodings.
inline void check_patch_encoding(std::string_view content, std::span<const Patch::Hunk> hunks) {
  if (content.find('\0') != std::string_view::npos) {
    throw PatchError("the file holds NUL bytes, so it is binary or UTF-16. A patch can only edit UTF-8 text");
  }
  const auto is_ascii = [](const Patch::Line& line) { return confusables::is_ascii(line.text); };
  const auto all_ascii = [&](const Patch::Hunk& hunk) { return std::ranges::all_of(hunk.lines, is_ascii); };
  if (!std::ranges::all_of(hunks, all_ascii) && to_utf8(content) != content) {
    throw PatchError("the file is not UTF-8, so a patch can only match and add ASCII lines");
  }
}

/// Writes one file anew, with its hunks applied in order.
class FilePatcher {
 public:
  FilePatcher(std::string_view content, std::span<const Patch::Hunk> hunks, std::string_view name)
      : body_(lines::without_mark(content)),
        file_(lines::split(body_)),
        locator_(file_, hunks),
        mark_bytes_(content.size() - body_.size()),
        result_{std::string(content.substr(0, mark_bytes_))},
        ending_(!file_.empty() && file_.front().ends_with("\r\n") ? "\r\n" : "\n"),
        usual_style_(indentation::usual_style(file_)),
        is_makefile_(indentation::is_makefile(name)),
        is_python_(indentation::is_python(name, file_.empty() ? "" : file_.front())) {
    result_.content.reserve(content.size());
  }

  void apply(const Patch::Hunk& hunk) {
    ++number_;
    try {
      const HunkLocator::Place place = locator_.locate(hunk, cursor_);
      if (!place.doubt.empty()) note(place.doubt);
      while (cursor_ < place.start) keep();
      edit(hunk, place.end);
    } catch (const PatchError& error) {
      throw PatchError(concat({"hunk ", std::to_string(number_), ": ", error.what()}));
    }
  }

  PatchedFile finish() && {
    while (cursor_ < file_.size()) keep();
    if (!body_.empty() && !body_.ends_with('\n')) result_.content.resize(result_.content.size() - last_ending_bytes_);
    // A patch that leaves no line in the old style converts the file on purpose.
    if (mixing_hunk_ != 0 && has_usual_style_) report_mixed_styles();
    return std::move(result_);
  }

 private:
  using Kind = Patch::Line::Kind;
  using Style = indentation::Style;

  void edit(const Patch::Hunk& hunk, std::size_t end) {
    indentation::Translation translation;
    bool is_mixed_already = false;
    bool has_spaces_already = false;
    std::size_t at = cursor_;
    for (const auto& line : hunk.lines) {
      if (line.kind == Kind::added || at == end) continue;
      is_mixed_already |= is_unusual(file_[at]);
      has_spaces_already |= file_[at].starts_with(' ');
      translation.learn(line.text, file_[at++], line.kind == Kind::removed);
    }
    bool reindented = false;
    std::deque<std::pair<std::string_view, std::string_view>> replaced;  // as the hunk has it, and as the file has
    for (const auto& line : hunk.lines) {
      if (line.kind == Kind::removed) {
        replaced.emplace_back(lines::trim(line.text), lines::trim(file_[cursor_]));
        take();
      }
      if (line.kind == Kind::context) replaced.clear();
      if (line.kind == Kind::context && cursor_ < end) keep();
      if (line.kind != Kind::added) continue;
      std::string text = reindent(line.text, translation);
      reindented |= text != line.text;
      if (!replaced.empty()) {
        const std::size_t indent = indentation::of(text).size();
        const auto [typed, original] = replaced.front();
        text =
            text.substr(0, indent) + confusables::keep_spelling(original, typed, std::string_view(text).substr(indent));
        replaced.pop_front();
      }
      if (is_makefile_ && !has_spaces_already && indentation::is_broken_recipe(last_line(), text)) {
        throw PatchError("it starts a line of a recipe with spaces, and make needs a tab there");
      }
      if (mixing_hunk_ == 0 && !is_mixed_already && is_unusual(text)) mixing_hunk_ = number_;
      put(text);
    }
    if (reindented) note(concat({"was given the file's indentation: ", translation.difference(), "."}));
  }

  static std::string reindent(const std::string& line, indentation::Translation& translation) {
    if (lines::trim(line).empty()) return line;
    const std::string_view indent = indentation::of(line);
    const auto translated = translation.apply(indent);
    if (!translated) {
      throw PatchError(concat({translation.difference(), ", so it is unclear how to indent the added lines. ",
                               "Copy the file's indentation exactly"}));
    }
    return concat({*translated, std::string_view(line).substr(indent.size())});
  }

  [[nodiscard]] bool is_unusual(std::string_view line) const {
    const Style style = indentation::style_of(line);
    return usual_style_ != Style::none && style != Style::none && style != usual_style_;
  }

  void report_mixed_styles() {
    if (is_makefile_) return;  // it rightly has both
    const std::string what =
        concat({"indents with ", indentation::name_of(usual_style_ == Style::tabs ? Style::spaces : Style::tabs),
                ", but the file is indented with ", indentation::name_of(usual_style_)});
    number_ = mixing_hunk_;
    if (!is_python_) return note(what + ".");
    throw PatchError(concat({"hunk ", std::to_string(number_), ": it ", what, ", and Python refuses a mixture"}));
  }

  void note(std::string_view text) {
    auto& notes = result_.notes;
    if (notes.size() < limits::patch_notes) {
      notes.push_back(concat({"hunk ", std::to_string(number_), " ", text}));
    } else if (notes.size() == limits::patch_notes) {
      notes.emplace_back("more notes on this file are left out. Read it to check the result.");
    }
  }

  [[nodiscard]] std::string_view last_line() const { return std::string_view(result_.content).substr(last_start_); }

  /// An added line ends as the line of the file before it does.
  void put(std::string_view text) {
    last_start_ = result_.content.size();
    result_.content.append(mark_bytes_ > 0 && last_start_ == mark_bytes_ ? lines::without_mark(text) : text);
    result_.content.append(ending_);
    last_ending_bytes_ = ending_.size();
    has_usual_style_ = has_usual_style_ || indentation::style_of(text) == usual_style_;
  }

  std::string_view take() {
    if (file_[cursor_].ends_with('\n')) ending_ = lines::ending(file_[cursor_]);
    return lines::without_ending(file_[cursor_++]);
  }

  void keep() { put(take()); }

  std::string_view body_;
  std::vector<std::string_view> file_;
  HunkLocator locator_;
  std::size_t mark_bytes_;
  PatchedFile result_;
  std::string_view ending_;
  Style usual_style_;
  bool is_makefile_;
  bool is_python_;
  bool has_usual_style_ = false;  // whether any line of the result has
  std::size_t number_ = 0;        // of the hunk, from 1
  std::size_t mixing_hunk_ = 0;   // the first that adds a line in the other style
  std::size_t cursor_ = 0;
  std::size_t last_start_ = 0;
  std::size_t last_ending_bytes_ = 0;
};

PADDOCK_INLINE PatchedFile apply_hunks(std::string_view content, std::span<const Patch::Hunk> hunks,
                                       std::string_view name) {
  check_patch_encoding(content, hunks);
  FilePatcher patcher(content, hunks, name);
  for (const auto& hunk : hunks) patcher.apply(hunk);
  return std::move(patcher).finish();
}

}  // namespace paddock::detail
