#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include <paddock/core/config.hpp>
#include <paddock/sandbox/snapshots.hpp>

// For a sandbox that is a copy of a workspace which was a mounted folder.
namespace paddock::detail {

struct MountedRun {
  std::string name{};
  std::string first_snapshot{};
  std::string snapshot{};
};

/// Enters what a run changed in its mounted root into `record`, as if `apply` had written it. If the record has the
/// changes of another snapshot, they are replaced only if this one `is_newest`.
PADDOCK_INLINE void record_mounted_run(const Snapshots& snapshots, const MountedRun& run, const ManifestSpec& manifest,
                                       const std::filesystem::path& record, bool is_newest);

/// The snapshot of a mounted root lacks the withheld files. This gives the copy the stubs that any other copy has.
PADDOCK_INLINE void add_stubs_of_mount(const Session& session, const Snapshots& snapshots, std::string_view snapshot);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/workspace/merge/mounted_origin.ipp>
#endif
