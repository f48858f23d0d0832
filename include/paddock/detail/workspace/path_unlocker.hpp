#pragma once

#include <cstdint>
#include <map>
#include <ranges>
#include <string>
#include <vector>

#include <paddock/detail/store/tree.hpp>
#include <paddock/sandbox/driver.hpp>

namespace paddock::detail {

/// Temporarily restores the owner's read permission on files and folders that a command has removed it from, as `chmod
/// -R 644` does. The destructor puts the old modes back. If the process dies first, the paths merely stay readable.
class PathUnlocker {
 public:
  PathUnlocker() = default;
  PathUnlocker(const PathUnlocker&) = delete;
  PathUnlocker& operator=(const PathUnlocker&) = delete;

  /// Restores inner paths first. A path whose mode a command has changed in the meantime keeps its new mode.
  ~PathUnlocker() {
    ignoring_errors([&] {
      std::vector<ModeChange> back;
      for (const auto& [path, change] : std::views::reverse(changes_)) back.push_back({path, change.to, change.from});
      if (!back.empty()) driver_->change_modes(back);
    });
  }

  /// Queues an entry for the next `unlock`, if its owner cannot read it and it has not been tried before.
  void add(const std::string& path, FileKind kind, std::uint32_t mode) {
    const std::uint32_t needed = kind == FileKind::directory ? 0500U : 0400U;
    if ((mode & needed) != needed && !changes_.contains(path)) pending_.push_back({path, mode, mode | needed});
  }

  /// Returns whether any path was unlocked.
  bool unlock(SessionDriver& driver) {
    const std::vector<ModeChange> wanted = std::exchange(pending_, {});
    if (wanted.empty()) return false;
    driver_ = &driver;
    for (const ModeChange& change : wanted) changes_.emplace(change.path, change);  // a failure may come midway
    if (driver.change_modes(wanted)) return true;
    for (const ModeChange& change : wanted) changes_.erase(change.path);
    return false;
  }

  /// Returns the mode that an entry had before it was unlocked, given its current `mode`.
  [[nodiscard]] std::uint32_t original_mode(const std::string& path, std::uint32_t mode) const {
    const auto found = changes_.find(path);
    return found != changes_.end() && found->second.to == mode ? found->second.from : mode;
  }

  /// Returns the current mode of an entry, given the `mode` that it had before it was unlocked.
  [[nodiscard]] std::uint32_t current_mode(const std::string& path, std::uint32_t mode) const {
    const auto found = changes_.find(path);
    return found != changes_.end() && found->second.from == mode ? found->second.to : mode;
  }

  /// Restores only the modes in `subtrees`. The caller sets the modes of all other paths.
  void relock_only(const Subtrees& subtrees) {
    std::erase_if(changes_, [&](const auto& change) { return !subtrees.hold(change.first); });
  }

 private:
  SessionDriver* driver_ = nullptr;
  std::vector<ModeChange> pending_;
  std::map<std::string, ModeChange, PathOrder> changes_;
};

}  // namespace paddock::detail
