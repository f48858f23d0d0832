#pragma once

#include <paddock/detail/backends/git_folders.hpp>

#include <algorithm>
#include <cerrno>
#include <set>

#include <paddock/core/text.hpp>
#include <paddock/detail/io/crypto.hpp>
#include <paddock/detail/workspace/host_folder.hpp>

namespace paddock::detail {

PADDOCK_INLINE OwnGitFolders::OwnGitFolders(const ManifestSpec& manifest) {
  constexpr std::size_t name_digits = 24;
  std::set<std::string> paths;
  for (const std::string& path : manifest.git_folders) paths.insert(normal_path(path));
  for (const std::string& path : paths) {
    const Entry* innermost = nullptr;
    for (const Entry& entry : manifest.entries) {
      if (std::holds_alternative<source::Mount>(entry.source) && is_within(path, entry.path)) innermost = &entry;
    }
    if (innermost == nullptr || base_name(path) != ".git") {
      throw UserError(concat({"the git folder '", printable(path), "' is not a .git inside a mount"}));
    }
    if (innermost->path == path || holding(path) != nullptr) continue;
    folders_.push_back({.path = path,
                        .name = sha256(path).hex().substr(0, name_digits),
                        .writable = std::get<source::Mount>(innermost->source).writable});
  }
}

PADDOCK_INLINE const OwnGitFolder* OwnGitFolders::find(std::string_view path) const {
  if (base_name(path) != ".git") return nullptr;
  const auto found = std::ranges::lower_bound(folders_, path, {},
                                              [](const OwnGitFolder& folder) { return std::string_view(folder.path); });
  return found != folders_.end() && found->path == path ? &*found : nullptr;
}

PADDOCK_INLINE const OwnGitFolder* OwnGitFolders::holding(std::string_view path) const {
  if (folders_.empty() || path.starts_with('/')) return nullptr;
  for (; path != "."; path = parent_path(path)) {
    if (const OwnGitFolder* folder = find(path)) return folder;
  }
  return nullptr;
}

PADDOCK_INLINE std::string OwnGitFolders::relocate(const std::string& path) const {
  const OwnGitFolder* folder = holding(path);
  return folder == nullptr ? path : join_path(folder->location(), relative_path(path, folder->path));
}

PADDOCK_INLINE void OwnGitFolders::check_removable(std::string_view verb, const std::string& path) const {
  const auto goes_too = [&](const OwnGitFolder& folder) { return is_within(folder.path, path); };
  if (!path.starts_with('/') && std::ranges::any_of(folders_, goes_too)) throw_file_error(verb, path, EBUSY);
}

PADDOCK_INLINE void OwnGitFolders::walk(const std::string& folder, const SessionDriver::Visitor& visit,
                                        const Stat& plain_stat, const Walk& plain_walk) const {
  if (folders_.empty()) return plain_walk(folder, visit);
  std::vector<const OwnGitFolder*> reached;
  const auto enter = [&](const std::string& parent) {
    if (const OwnGitFolder* inside = find(join_path(parent, ".git"))) reached.push_back(inside);
  };
  enter(folder);
  plain_walk(folder, [&](const FileInfo& info) {
    if (find(info.path) != nullptr || !visit(info)) return false;
    if (info.kind == FileKind::directory && !info.unlistable) enter(info.path);
    return true;
  });
  for (const OwnGitFolder* own : reached) {
    auto info = plain_stat(own->path);
    if (!info) continue;
    // A command may have taken away the folder's permissions.
    info->unlistable = !ignoring_errors([&] { (void)plain_stat(join_path(own->path, "HEAD")); });
    if (visit(*info) && !info->unlistable) plain_walk(own->path, visit);
  }
}

}  // namespace paddock::detail
