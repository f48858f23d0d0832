#pragma once

#include <paddock/core/config.hpp>
#include <paddock/sandbox/comparison.hpp>
#include <paddock/sandbox/manifest_spec.hpp>

namespace paddock::detail {

/// Makes the host folders and files of a checked manifest agree with the later tree of `comparison`.
///
/// `added` are subtrees that came from none of them. `applied` is what earlier calls left on the host, as in
/// WorkspaceNotes; it is brought up to date.
PADDOCK_INLINE ApplyReport write_back(const Comparison& comparison, const ManifestSpec& manifest, const Subtrees& added,
                                      Tree& applied, const ApplyOptions& options);

/// The entry of `applied` that records a difference.
PADDOCK_INLINE TreeEntry applied_entry(const std::string& path, const TreeEntry* entry);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/sandbox/write_back.ipp>
#endif
