#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

#include <paddock/core/text.hpp>
#include <paddock/detail/models/replay/comparison.hpp>
#include <paddock/models/replay_error.hpp>

// Shows where two parts differ.
namespace paddock::detail::replay {

/// The text around `position`, on one line.
inline std::string excerpt(std::string_view text, std::size_t position) {
  constexpr std::size_t bytes_before = 60;
  constexpr std::size_t bytes_after = 100;
  const std::size_t start = position - utf8_tail(text.substr(0, position), bytes_before).size();
  const std::string_view shown = utf8_head(text.substr(start), position - start + bytes_after);
  std::string line = start > 0 ? "..." : "";
  for (const char c : printable(shown)) line += c == '\n' ? std::string_view("\\n") : std::string_view(&c, 1);
  return start + shown.size() < text.size() ? line + "..." : line;
}

/// Names a part, and quotes its start. Null stands for the end of a request.
inline std::string outline(const ComparablePart* part) {
  if (part == nullptr) return "the end of the request";
  const auto size = [](const Field& field) { return field.name == "id" ? 0 : field.normal.text.size(); };
  const auto longest = std::ranges::max_element(part->fields, {}, size);
  const std::string text = longest == part->fields.end() ? "" : longest->normal.text;
  return excerpt(concat({part->label, text.empty() ? "" : ": ", text}), 0);
}

/// `place` counts the request's input items from 1, and is 0 for any other part. Either part may be null.
inline ReplayDifference difference_between(const ComparablePart* recorded, const ComparablePart* actual,
                                           std::size_t place) {
  const ComparablePart& named =
      recorded != nullptr && (actual == nullptr || recorded->kind <= actual->kind) ? *recorded : *actual;
  std::string part = named.kind == Part::Kind::item
                         ? concat({"input item ", std::to_string(place), " (", named.label, ")"})
                         : named.label;
  const bool are_alike = recorded != nullptr && actual != nullptr && recorded->kind == actual->kind &&
                         (named.kind != Part::Kind::item || recorded->label == actual->label);
  if (!are_alike) return {0, printable(part), outline(recorded), outline(actual)};

  const auto [expected, found] = std::ranges::mismatch(recorded->fields, actual->fields, fields_match);
  const bool has_expected = expected != recorded->fields.end();
  const bool has_found = found != actual->fields.end();
  if (!has_expected || !has_found || expected->name != found->name) {
    const auto show = [](const Field& field) { return excerpt(concat({field.name, ": ", field.normal.text}), 0); };
    return {0, printable(part), has_expected ? show(*expected) : "nothing more",
            has_found ? show(*found) : "nothing more"};
  }
  const std::string_view before = expected->normal.text;
  const std::string_view now = found->normal.text;
  const auto position = static_cast<std::size_t>(std::ranges::mismatch(before, now).in1 - before.begin());
  if (!expected->name.empty()) part += ", in its " + expected->name;
  if (before.find('\n') != std::string_view::npos) {
    part += ", at line " + std::to_string(std::ranges::count(before.substr(0, position), '\n') + 1);
  }
  return {0, printable(part), excerpt(before, position), excerpt(now, position)};
}

}  // namespace paddock::detail::replay
