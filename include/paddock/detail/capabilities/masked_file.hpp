#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/capabilities/patch.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/capabilities/text.hpp>
#include <paddock/detail/core/masker.hpp>

namespace paddock::detail {

inline bool mentions_mask(const Patch::Operation& operation) {
  const auto has_mark = [](std::string_view text) { return text.find(mask_mark) != std::string_view::npos; };
  return has_mark(operation.content) || std::ranges::any_of(operation.hunks, [&](const Patch::Hunk& hunk) {
           return std::ranges::any_of(hunk.anchors, has_mark) ||
                  std::ranges::any_of(hunk.lines, has_mark, &Patch::Line::text);
         });
}

/// A file as the model saw it, with credentials masked. What the model writes from that gets the real lines back.
class MaskedFile {
 public:
  MaskedFile(std::string_view content, const Masker& masker) {
    for (const std::string_view line : lines::split(content)) {
      const std::string seen = masker(std::string(line));
      has_credential_ = has_credential_ || seen != line;
      if (seen.find(mask_mark) != std::string::npos) real_[std::string(core_of(seen))].emplace_back(core_of(line));
      seen_ += seen;
    }
  }

  [[nodiscard]] const std::string& seen() const { return seen_; }

  /// Throws PatchError for a line with a mask that is not known to stand for one real line.
  [[nodiscard]] std::string unmasked(std::string_view edited) const {
    if (!has_credential_) return std::string(edited);
    const auto all = lines::split(edited);
    std::map<std::string_view, std::size_t> used;
    std::string content;
    for (const std::string_view line : all) {
      const std::string_view core = core_of(line);
      if (core.find(mask_mark) == std::string_view::npos) {
        content += line;
        continue;
      }
      const auto known = real_.find(core);
      if (known == real_.end()) refuse(core);
      const std::vector<std::string>& real = known->second;
      // Lines that differ only in their credentials are told apart by their order.
      const bool are_alike = std::ranges::count(real, real.front()) == std::ssize(real);
      if (!are_alike && std::ranges::count(all, core, core_of) != std::ssize(real)) refuse(core);
      const auto begin = static_cast<std::size_t>(core.data() - line.data());
      content += concat({line.substr(0, begin), real[are_alike ? 0 : used[core]++], line.substr(begin + core.size())});
    }
    return content;
  }

 private:
  static std::string_view core_of(std::string_view line) { return lines::trim(lines::without_mark(line)); }

  [[noreturn]] static void refuse(std::string_view line) {
    throw PatchError(concat(
        {mask_mark, " stands for a credential that the file holds, and this line would lose it: ", abridge(line, 200),
         "\nKeep the line as it is, or change it with a command, such as sed, that leaves the value alone"}));
  }

  std::string seen_;
  std::map<std::string, std::vector<std::string>, std::less<>> real_;
  bool has_credential_ = false;
};

}  // namespace paddock::detail
