#pragma once

#include <memory>

#include <paddock/core/config.hpp>
#include <paddock/detail/core/masker.hpp>
#include <paddock/sandbox/manifest_spec.hpp>

// Which values are hidden from a model and from the record of a run.
namespace paddock::detail {

/// Hides the credentials among the manifest's variables, and its bound secrets. Null if it has none.
PADDOCK_INLINE std::shared_ptr<const Masker> manifest_masker(const ManifestSpec& manifest);

/// Hides the credentials among this process's variables, as they are now.
PADDOCK_INLINE std::shared_ptr<const Masker> environment_masker();

/// Both of those, and every live Secret.
PADDOCK_INLINE std::shared_ptr<const Masker> whole_masker(const ManifestSpec& manifest);

/// For errors and memory, which can spare a harmless word. It also hides shorter credentials, the manifest's other
/// variables, and what its small ephemeral files hold.
PADDOCK_INLINE Masker strict_masker(const ManifestSpec& manifest = {});

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/sandbox/maskers.ipp>
#endif
