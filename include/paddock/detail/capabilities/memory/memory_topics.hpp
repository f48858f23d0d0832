#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/detail/core/lines.hpp>
#include <paddock/detail/core/ranges.hpp>

namespace paddock::detail {

/// MEMORY.md, split into topics at its top-level headings. The text before the first heading has an empty title.
class MemoryTopics {
 public:
  explicit MemoryTopics(std::string_view markdown) {
    std::string* notes = &find_or_add("");
    bool in_code = false;
    for (const auto line : lines::split(lines::without_bom(markdown))) {
      if (lines::trim(line).starts_with("```")) in_code = !in_code;
      if (!in_code && line.starts_with("# ")) {
        notes = &find_or_add(lines::trim(line.substr(2)));
      } else {
        notes->append(lines::without_ending(line)).push_back('\n');
      }
    }
  }

  [[nodiscard]] const std::vector<std::string>& titles() const { return titles_; }

  /// Returns the topic's text, which is empty if there is no such topic.
  [[nodiscard]] std::string_view notes(std::string_view title) const {
    const auto topic = notes_.find(title);
    return topic != notes_.end() ? lines::trim(topic->second) : std::string_view();
  }

  void set(std::string_view title, std::string notes) { find_or_add(title) = std::move(notes); }

  [[nodiscard]] std::string section(std::string_view title) const {
    if (notes(title).empty()) return {};
    return concat({title.empty() ? "" : "# ", title, title.empty() ? "" : "\n", notes(title), "\n\n"});
  }

  [[nodiscard]] std::string text() const {
    std::string all;
    for (const auto& title : titles_) all += section(title);
    if (!all.empty()) all.pop_back();
    return all;
  }

  /// A three-way merge: applies the changes from `base` to `edited`. If both sides changed a topic, the lines that
  /// either added are kept.
  void merge(const MemoryTopics& base, const MemoryTopics& edited) {
    for (const auto* side : {&edited, &base}) {
      for (const auto& title : side->titles_) merge(title, base.notes(title), edited.notes(title));
    }
  }

 private:
  std::string& find_or_add(std::string_view title) {
    const auto [topic, is_new] = notes_.try_emplace(std::string(title));
    if (is_new) titles_.emplace_back(title);
    return topic->second;
  }

  static std::set<std::string_view> line_set(std::string_view text) {
    const auto all = lines::split(text);
    return all | ranges::views::transform(lines::trim) | ranges::to<std::set>;
  }

  void merge(std::string_view title, std::string_view base, std::string_view edited) {
    if (edited == base || edited == notes(title)) return;
    if (notes(title) == base) return set(title, std::string(edited));
    const auto before = line_set(base);
    const auto after = line_set(edited);
    const auto here = line_set(notes(title));
    std::string merged;
    for (const auto line : lines::split(notes(title))) {
      const bool removed = before.contains(lines::trim(line)) && !after.contains(lines::trim(line));
      if (!removed) merged.append(lines::without_ending(line)).push_back('\n');
    }
    for (const auto line : lines::split(edited)) {
      if (!before.contains(lines::trim(line)) && !here.contains(lines::trim(line))) merged.append(line);
    }
    set(title, std::move(merged));
  }

  std::vector<std::string> titles_;
  std::map<std::string, std::string, std::less<>> notes_;
};

}  // namespace paddock::detail
