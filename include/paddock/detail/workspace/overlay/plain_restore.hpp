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

/// Does what `Snapshots::open` does, for a sandbox that is no fork. It may use a base, but writes none, since a kept
/// tree is quicker for a single sandbox. It is defined with the code of Snapshots.
PADDOCK_INLINE Session open_without_new_base(const Snapshots& snapshots, const AnySandboxClient& client,
                                             std::string_view id, const ManifestSpec& manifest,
                                             const RestoreOptions& options);

}  // namespace detail
}  // namespace paddock
