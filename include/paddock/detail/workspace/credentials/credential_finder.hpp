#pragma once

#include <algorithm>
#include <filesystem>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/workspace/credentials/credential_names.hpp>
#include <paddock/detail/workspace/git/tracked_files.hpp>
#include <paddock/detail/workspace/host_folder.hpp>
#include <paddock/sandbox/manifest_spec.hpp>

namespace paddock::detail {

inline bool is_revealed(const ManifestSpec& manifest, std::string_view path) {
  return std::ranges::any_of(manifest.revealed, [&](const std::string& subtree) { return is_within(path, subtree); });
}

/// Decides which entries of one host folder are credential files. Paths are relative to that folder. It caches what git
/// tracks, so create a new one for each scan.
class CredentialFinder {
 public:
  /// `real` is the folder's path without links.
  CredentialFinder(std::filesystem::path real, std::stop_token stop,
                   TrackedFiles::IsAgentRepository is_agent_repository = {})
      : real_(std::move(real)),
        top_name_(real_.filename()),
        tracked_(std::move(stop), std::move(is_agent_repository)) {}

  [[nodiscard]] CredentialName name_of(std::string_view path) const { return credential_name(path, top_name_); }
  [[nodiscard]] bool is_tracked(const std::string& path) { return tracked_.has(real_ / path); }

  /// Returns the paths to withhold for one entry. For a file, that is the file itself or nothing. For a symlink, it may
  /// be the link, its target in this folder, or both.
  [[nodiscard]] std::vector<std::string> withheld_for(const FileInfo& info) {
    const CredentialName name = name_of(info.path);
    if (name == CredentialName::none) return {};
    if (info.kind == FileKind::file) {
      if (info.size == 0 || is_tracked(info.path) || !has_credential(name, real_ / info.path)) return {};
      return {info.path};
    }
    if (info.kind != FileKind::symlink) return {};
    const auto target = real_path_or_empty(real_ / info.path);
    std::error_code missing;
    if (!is_regular_file(target, missing) || is_example_name(target.native())) return {};
    const bool is_inside = is_within(target.native(), real_.native());
    if ((is_inside && tracked_.has(target)) || !has_credential(name, target)) return {};
    std::vector<std::string> paths;
    if (!is_tracked(info.path)) paths.push_back(info.path);
    if (is_inside) paths.push_back(target.lexically_relative(real_));
    return paths;
  }

 private:
  /// A file that is unreadable, or too long to check in full, is assumed to hold a credential.
  static bool has_credential(CredentialName name, const std::filesystem::path& path) {
    const Fd file = os::open(path, Open::no_block | Open::no_terminal | Open::no_follow);
    std::string head(name == CredentialName::certain ? 1 : limits::credential_file_bytes, '\0');
    const auto count = file ? os::read(file, head) : std::nullopt;
    if (!count) return true;
    const bool is_cut = *count == head.size();
    head.resize(*count);
    return holds_credential(name, head) || (is_cut && name == CredentialName::token_settings);
  }

  std::filesystem::path real_;
  std::string top_name_;
  TrackedFiles tracked_;
};

}  // namespace paddock::detail
