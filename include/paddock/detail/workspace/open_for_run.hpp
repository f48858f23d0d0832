#pragma once

#include <string_view>

#include <paddock/core/config.hpp>
#include <paddock/detail/sandbox/client_class.hpp>
#include <paddock/detail/sandbox/session_class.hpp>
#include <paddock/sandbox/manifest_spec.hpp>
#include <paddock/sandbox/snapshot_types.hpp>

namespace paddock {
class Snapshots;

namespace detail {

/// Does what `Snapshots::open` does, but leaves the baseline in the store, which the run needs anyway. Only a fork may
/// write a base for overlays, since a kept tree is quicker for a single sandbox. It is defined with the code of
/// Snapshots.
PADDOCK_INLINE Session open_for_run(const Snapshots& snapshots, const AnySandboxClient& client, std::string_view id,
                                    const ManifestSpec& manifest, const RestoreOptions& options, bool is_fork);

}  // namespace detail
}  // namespace paddock
