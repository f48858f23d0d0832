#pragma once

#include <paddock/capabilities/patch.hpp>

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include <paddock/capabilities/detail/line_index.hpp>
#include <paddock/capabilities/detail/text.hpp>
#include <paddock/capabilities/limits.hpp>
#include <paddock/core/text.hpp>

namespace paddock::detail {

/// The lines that a hunk expects in the file.
inline std::vector<std::string_view> expected_lines(const Patch::Hunk& hunk) {
  std::vector<std::string_view> expected;
  for (const auto& line : hunk.lines) {
    if (line.kind != Patch::Line::Kind::added) expected.emplace_back(line.text);
  }
  return expected;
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

  /// The first line that `hunk` matches, not before `cursor`, and the line after the last.
  std::pair<std::size_t, std::size_t> locate(const Patch::Hunk& hunk, std::size_t cursor) {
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
    return {match->line, match->line + run.size()};
  }

 private:
  enum Fuzz : std::uint8_t { exact, ends_trimmed, trimmed };
  struct Match {
    std::size_t line;
    Fuzz fuzz;
  };

  static constexpr std::array<LineIndex::Key, 3> keys{
      [](std::string_view line) { return lines::without_ending(lines::without_mark(line)); },
      [](std::string_view line) { return lines::trim_end(lines::without_mark(line)); },
      [](std::string_view line) { return lines::trim(lines::without_mark(line)); }};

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
    if (!indexes_[fuzz]) indexes_[fuzz].emplace(file_, wanted_, keys[fuzz]);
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
      if (!moved && anchors.size() == 1) return std::nullopt;
      if (!moved) throw PatchError(concat({"the '@@' line '", shown(anchor), "' is not in that part of the file"}));
      cursor = *moved;
    }
    return cursor;
  }

  std::optional<Match> find(Lines run, std::size_t from) {
    for (const Fuzz fuzz : {exact, ends_trimmed, trimmed}) {
      if (steps_ > limits::patch_steps_per_line * (file_.size() + wanted_.size())) {
        throw PatchError(
            "too many hunks match only loosely. Copy their lines exactly, or send them in several patches");
      }
      if (const auto line = index(fuzz).find(run, from, steps_)) return Match{*line, fuzz};
    }
    return std::nullopt;
  }

  /// The start of the stretch that shares most lines with `expected`, else of the one with the most similar line.
  std::size_t nearest(Lines expected) {
    constexpr std::size_t most_voters = 64;
    constexpr std::size_t most_places = 1024;
    std::map<std::size_t, double> votes;
    for (std::size_t i = 0; i < std::min(expected.size(), most_voters); ++i) {
      const auto& places = index(trimmed).places(expected[i]);
      if (places.size() > most_places || lines::trim(expected[i]).empty()) continue;
      for (const auto place : places) votes[std::max(place, i) - i] += 1.0 / static_cast<double>(places.size());
    }
    if (!votes.empty()) return std::ranges::max_element(votes, {}, [](const auto& vote) { return vote.second; })->first;

    const auto longest = std::ranges::max_element(expected, {}, &std::string_view::size);
    const auto likeness = [sought = lines::trim(*longest)](std::string_view whole) {
      const auto line = lines::trim(whole);
      return (std::ranges::mismatch(line, sought).in1 - line.begin()) +
             (std::mismatch(line.rbegin(), line.rend(), sought.rbegin(), sought.rend()).first - line.rbegin());
    };
    const auto best = std::ranges::max_element(file_, {}, likeness) - file_.begin();
    return static_cast<std::size_t>(std::max<std::ptrdiff_t>(best - (longest - expected.begin()), 0));
  }

  std::string explain_mismatch(Lines expected, std::size_t from) {
    constexpr std::size_t margin = 4;
    if (file_.empty()) return "the file is empty, so a hunk can only add lines";
    if (const auto earlier = find(expected, 0)) {
      return concat({"its lines are at line ", std::to_string(earlier->line + 1), ", but the hunks and '@@' lines ",
                     "before it had reached line ", std::to_string(from),
                     ". Keep hunks in file order, without overlap"});
    }
    const std::size_t start = nearest(expected);
    std::size_t same = 0;
    while (same + 1 < expected.size() && start + same < file_.size() &&
           keys[trimmed](file_[start + same]) == keys[trimmed](expected[same])) {
      ++same;
    }
    std::string message = concat({"its lines are not in the file. It expects '", shown(expected[same]), "' at line ",
                                  std::to_string(start + same + 1), ". The nearest lines are:"});
    const std::size_t end = std::min(start + same + margin + 1, file_.size());
    for (std::size_t i = std::max(start + same, margin) - margin; i < end; ++i) {
      message += concat({"\n", std::to_string(i + 1), "| ", shown(file_[i])});
    }
    return message;
  }

  Lines file_;
  std::vector<std::string_view> wanted_;
  std::array<std::optional<LineIndex>, 3> indexes_;  // by Fuzz; most patches need only the first
  std::size_t steps_ = 0;
};

/// Refuses hunks that would leave a file in two encodings.
inline void check_patch_encoding(std::string_view content, std::span<const Patch::Hunk> hunks) {
  if (content.find('\0') != std::string_view::npos) {
    throw PatchError("the file holds NUL bytes, so it is binary or UTF-16. A patch can only edit UTF-8 text");
  }
  const auto is_ascii = [](const Patch::Line& line) {
    return std::ranges::all_of(line.text, [](unsigned char c) { return c < 0x80; });
  };
  const auto all_ascii = [&](const Patch::Hunk& hunk) { return std::ranges::all_of(hunk.lines, is_ascii); };
  if (!std::ranges::all_of(hunks, all_ascii) && to_utf8(content) != content) {
    throw PatchError("the file is not UTF-8, so a patch can only match and add ASCII lines");
  }
}

PADDOCK_INLINE std::string apply_hunks(std::string_view content, std::span<const Patch::Hunk> hunks) {
  using Kind = Patch::Line::Kind;
  check_patch_encoding(content, hunks);
  const std::string_view body = lines::without_mark(content);
  const auto file = lines::split(body);
  HunkLocator locator(file, hunks);

  std::string result(content.substr(0, content.size() - body.size()));
  const std::size_t mark_bytes = result.size();
  result.reserve(content.size());
  // An added line ends as the line of the file before it does.
  std::string_view ending = !file.empty() && file.front().ends_with("\r\n") ? "\r\n" : "\n";
  std::size_t last_ending_bytes = 0;
  std::size_t cursor = 0;
  const auto put = [&](std::string_view text) {
    result.append(mark_bytes > 0 && result.size() == mark_bytes ? lines::without_mark(text) : text).append(ending);
    last_ending_bytes = ending.size();
  };
  const auto take = [&] {
    if (file[cursor].ends_with('\n')) ending = lines::ending(file[cursor]);
    return lines::without_ending(file[cursor++]);
  };

  for (std::size_t i = 0; i < hunks.size(); ++i) {
    const auto [start, end] = [&] {
      try {
        return locator.locate(hunks[i], cursor);
      } catch (const PatchError& error) {
        throw PatchError(concat({"hunk ", std::to_string(i + 1), ": ", error.what()}));
      }
    }();
    while (cursor < start) put(take());
    for (const auto& line : hunks[i].lines) {
      if (line.kind == Kind::added) put(line.text);
      if (line.kind == Kind::removed) take();
      if (line.kind == Kind::context && cursor < end) put(take());
    }
  }
  while (cursor < file.size()) put(take());
  if (!body.empty() && !body.ends_with('\n')) result.resize(result.size() - last_ending_bytes);
  return result;
}

}  // namespace paddock::detail
