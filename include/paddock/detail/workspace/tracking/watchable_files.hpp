#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <string>

#include <paddock/sandbox/driver.hpp>

namespace paddock::detail {

class WorkspaceOverlay;

/// An extra base class for a `SessionDriver` whose files and processes are this machine's.
class WatchableFiles {
 public:
  /// What the sandbox's processes are doing with files.
  struct Activity {
    UntimedWrites untimed{};
    /// The inodes that they can write to through a mapping, which causes no event until the file is closed.
    std::set<std::uint64_t> held{};
  };

  virtual ~WatchableFiles() = default;

  [[nodiscard]] virtual Activity activity() = 0;

  /// Returns the absolute path on this machine of a path in the workspace.
  [[nodiscard]] virtual std::string path_on_host(const std::string& path) const = 0;

  /// Whether the workspace is the sandbox's own, and commands cannot link its files to names outside it.
  [[nodiscard]] virtual bool is_sealed() const = 0;

  /// Returns null if the workspace is a plain folder, or the sandbox is closed.
  [[nodiscard]] virtual std::shared_ptr<WorkspaceOverlay> workspace_overlay() const = 0;

  /// The user who must own the files of a base, for commands to change them.
  [[nodiscard]] virtual std::uint32_t owner_of_files() const = 0;
};

}  // namespace paddock::detail
