#pragma once

#include <array>
#include <string>
#include <tuple>

#include <paddock/agent/capability.hpp>
#include <paddock/capabilities/patch.hpp>
#include <paddock/core/config.hpp>

namespace paddock {

/// Lets an agent edit files and look at images, through the tools `apply_patch` and `view_image`.
struct Filesystem {
  static constexpr Name capability = "Filesystem";

  /// The arguments of `view_image`.
  struct Image {
    std::string path{};

    static constexpr std::array descriptions{Description{"path", "The image file."}};
  };

  /// An approval predicate receives resolved paths: they are relative to the workspace's root, with symlinks followed.
  ToolOptions<Patch> apply_patch{};
  ToolOptions<Image> view_image{};

  [[nodiscard]] PADDOCK_INLINE std::tuple<Tool<"view_image">, Tool<"apply_patch">> tools() const;
};

/// Applies `patch` atomically, and returns a report with one line for each change. Throws PatchError.
PADDOCK_INLINE std::string apply_patch(const Session& sandbox, const Patch& patch);

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/capabilities/filesystem.ipp>
#endif
