#pragma once

#include <filesystem>

#include <paddock/detail/platform/file_systems.hpp>
#include <paddock/detail/workspace/overlay/workspace_overlay.hpp>

#include "harness.hpp"

namespace overlay_checks {

/// Skips the test for an ordinary user, and where the kernel refuses. It leaves files in the new folder `scratch`.
inline void require_overlays(const std::filesystem::path& scratch) {
  namespace detail = pd::detail;
  std::filesystem::create_directories(scratch);
  if (!detail::overlays::may_mount() || !detail::is_on_local_disk(scratch) ||
      !detail::overlays::works_in(detail::os::open(scratch, detail::Open::directory)))
    SKIP("overlays need root, Linux 6.8 and a local disk");
}

inline bool is_on_overlay(const pd::Session& session) { return pd::detail::overlay_of(session.driver()) != nullptr; }

}  // namespace overlay_checks
