#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>

#include <paddock/sandbox/limits.hpp>

namespace paddock {

/// A folder that keeps the unchanged files of closed workspaces, so that the next sandbox for the same project costs
/// only what has changed. It serves the local backends, beside a local snapshot store that is not encrypted. Any
/// number of threads and processes may use it at once.
struct WorkspaceCache {
  /// It must be on the same file system as the backend's folder, and hidden from commands.
  std::filesystem::path folder{};
  /// The trees that were used longest ago are deleted to stay within these. By default, the most bytes are a tenth of
  /// the disk or `limits::cache_bytes`, whichever is less.
  std::optional<std::uint64_t> max_bytes{};
  std::size_t max_trees = limits::cached_trees;
};

}  // namespace paddock
