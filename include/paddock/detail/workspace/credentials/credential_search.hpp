#pragma once

#include <cstddef>
#include <functional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/stop.hpp>
#include <paddock/detail/sandbox/maskers.hpp>
#include <paddock/detail/workspace/merge/comparison.hpp>
#include <paddock/sandbox/limits.hpp>

namespace paddock::detail {

inline std::size_t count_mask_marks(std::string_view text) {
  std::size_t count = 0;
  for (auto at = text.find(mask_mark); at != std::string_view::npos; at = text.find(mask_mark, at + 1)) ++count;
  return count;
}

/// Returns the changed files that contain a credential, or in which a credential was overwritten with its mask.
/// `read_new` reads a file's new content if the comparison does not have it.
inline std::vector<CredentialInFile> find_credentials(
    const Comparison& comparison, const ManifestSpec& manifest, const std::stop_token& stop,
    const std::function<std::string(const TreeEntry&)>& read_new = {}) {
  const auto masker = whole_masker(manifest);
  std::vector<CredentialInFile> found;
  if (masker->empty()) return found;
  const auto content_of = [&](const TreeEntry* entry, bool is_new) {
    std::string bytes;
    if (entry == nullptr || !entry->is_file() || entry->size > limits::credential_search_bytes) return bytes;
    // An unreadable file is reported by whichever later step needs its content.
    ignoring_errors([&] { bytes = is_new && read_new ? read_new(*entry) : read_entry(*entry, comparison.contents()); });
    return bytes;
  };
  for (const Difference& difference : comparison.differences()) {
    throw_if_stopped(stop);
    const std::string now = content_of(difference.after, true);
    CredentialInFile file{difference.path(), masker->found_in(now)};
    if (const std::size_t marks = count_mask_marks(now); marks != 0) {
      const std::string before = content_of(difference.before, false);
      const auto values_in = [&](const std::string& text) {
        return count_mask_marks((*masker)(text)) - count_mask_marks(text);
      };
      file.overwritten = marks > count_mask_marks(before) && values_in(now) < values_in(before);
      if (file.overwritten) file.names = masker->found_in(before);
    }
    if (file.names.empty()) continue;
    std::erase(file.names, "");
    found.push_back(std::move(file));
  }
  return found;
}

}  // namespace paddock::detail
