#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/capabilities/patch.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/lines.hpp>
#include <paddock/detail/core/masker.hpp>

namespace paddock::detail {

inline bool mentions_mask(const Patch::Operation& operation) {
  const auto has_mark = [](std::string_view text) { return text.find(mask_mark) != std::string_view::npos; };
  return has_mark(operation.content) || std::ranges::any_of(operation.hunks, [&](const Patch::Hunk& hunk) {
           return std::ranges::any_of(hunk.anchors, has_mark) ||
                  std::ranges::any_of(hunk.lines, has_mark, &Patch::Line::text);
         });
}

/// A file as the model saw it, with credentials masked. It restores the real lines in the model's edited version.
class MaskedFile {
 public:
  MaskedFile(std::string_view content, const Masker& masker) {
    for (const std::string_view line : lines::split(content)) {
      const std::string seen = masker(std::string(line));
      has_credential_ = has_credential_ || seen != line;
      if (seen.find(mask_mark) != std::string::npos)
        real_lines_[std::string(trimmed_line(seen))].emplace_back(trimmed_line(line));
      seen_ += seen;
    }
  }

  [[nodiscard]] const std::string& seen() const { return seen_; }

  /// Throws PatchError if a line contains a mask and cannot be matched to exactly one real line.
  [[nodiscard]] std::string unmasked(std::string_view edited) const {
    if (!has_credential_) return std::string(edited);
    const auto all = lines::split(edited);
    std::map<std::string_view, std::size_t> used;
    std::string content;
    for (const std::string_view line : all) {
      const std::string_view trimmed = trimmed_line(line);
      if (trimmed.find(mask_mark) == std::string_view::npos) {
        content += line;
        continue;
      }
      const auto known = real_lines_.find(trimmed);
      if (known == real_lines_.end()) refuse(trimmed);
      const std::vector<std::string>& real = known->second;
      // Lines that differ only in their credentials are matched by their order in the file.
      const bool all_equal = std::ranges::count(real, real.front()) == std::ssize(real);
      if (!all_equal && std::ranges::count(all, trimmed, trimmed_line) != std::ssize(real)) refuse(trimmed);
      const auto begin = static_cast<std::size_t>(trimmed.data() - line.data());
      content +=
          concat({line.substr(0, begin), real[all_equal ? 0 : used[trimmed]++], line.substr(begin + trimmed.size())});
    }
    return content;
  }

 private:
  static std::string_view trimmed_line(std::string_view line) { return lines::trim(lines::without_bom(line)); }

  [[noreturn]] static void refuse(std::string_view line) {
    throw PatchError(concat(
        {mask_mark, " stands for a credential that the file holds, and this line would lose it: ", abridge(line, 200),
         "\nKeep the line as it is, or change it with a command, such as sed, that leaves the value alone"}));
  }

  std::string seen_;
  std::map<std::string, std::vector<std::string>, std::less<>> real_lines_;
  bool has_credential_ = false;
};

}  // namespace paddock::detail
