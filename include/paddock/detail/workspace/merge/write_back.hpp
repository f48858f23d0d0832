#pragma once

#include <string>

#include <paddock/core/config.hpp>
#include <paddock/detail/workspace/git/agent_commits.hpp>
#include <paddock/detail/workspace/merge/comparison.hpp>
#include <paddock/sandbox/manifest_spec.hpp>

namespace paddock::detail {

/// What `write_back` takes from a workspace.
struct WriteBackSource {
  const Comparison& comparison;
  const WorkspaceFiles& git_folders;
  Subtrees added{};        ///< Subtrees that came from no entry of the manifest.
  std::string snapshot{};  ///< The id of the later tree, if it is a snapshot.
  std::filesystem::path scratch{};
};

/// Merges a workspace's changes into the host folders and files of a checked manifest, and delivers its commits.
///
/// `applied` is what earlier calls took, as in WorkspaceNotes. It counts only while the record is new, and is brought
/// up to date.
PADDOCK_INLINE ApplyReport write_back(const WriteBackSource& source, const ManifestSpec& manifest, Tree& applied,
                                      const ApplyOptions& options);

/// Takes back the last call of `write_back` that is in the record. `mounted`, which may be null, has the changes that
/// were made in a mounted root, ignored ones included. They count as the first such call.
PADDOCK_INLINE ApplyReport take_back(const WriteBackSource* mounted, const ManifestSpec& manifest, Tree& applied,
                                     const UndoOptions& options);

/// The comparison's changes, and the files that went back to the baseline after they were applied. `record` may be
/// empty.
PADDOCK_INLINE std::vector<Change> with_reverted_changes(const Comparison& comparison,
                                                         const std::filesystem::path& record);

/// The entry of `applied` that records a difference.
PADDOCK_INLINE TreeEntry applied_entry(const std::string& path, const TreeEntry* entry);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/workspace/merge/write_back.ipp>
#endif
