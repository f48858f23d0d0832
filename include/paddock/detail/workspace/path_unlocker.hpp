#pragma once

#include <cstdint>
#include <map>
#include <ranges>
#include <string>
#include <vector>

#include <paddock/detail/store/tree.hpp>
#include <paddock/sandbox/driver.hpp>

namespace paddock::detail {

/// Opens files and folders that a command has shut to their owner, as `chmod -R 644` does, and shuts them again when it
/// is destroyed. If the process dies first, their owner is left able to read them, and nothing else has changed.
class PathUnlocker {
 public:
  PathUnlocker() = default;
  PathUnlocker(const PathUnlocker&) = delete;
  PathUnlocker& operator=(const PathUnlocker&) = delete;

  /// Inner paths go first. One whose mode a command has changed meanwhile keeps that mode.
  ~PathUnlocker() {
    ignoring_errors([&] {
      std::vector<ModeChange> back;
      for (const auto& [path, change] : std::views::reverse(changes_)) back.push_back({path, change.to, change.from});
      if (!back.empty()) driver_->change_modes(back);
    });
  }

  /// Notes an entry for the next `unlock`, if its mode keeps its owner from reading it and it has not been tried.
  void add(const std::string& path, FileKind kind, std::uint32_t mode) {
    const std::uint32_t needed = kind == FileKind::directory ? 0500U : 0400U;
    if ((mode & needed) != needed && !changes_.contains(path)) pending_.push_back({path, mode, mode | needed});
  }

  /// Returns whether it opened anything.
  bool unlock(SessionDriver& driver) {
    const std::vector<ModeChange> wanted = std::exchange(pending_, {});
    if (wanted.empty()) return false;
    driver_ = &driver;
    for (const ModeChange& change : wanted) changes_.emplace(change.path, change);  // a failure may come midway
    if (driver.change_modes(wanted)) return true;
    for (const ModeChange& change : wanted) changes_.erase(change.path);
    return false;
  }

  /// The mode that a command gave an entry, which has `mode` now.
  [[nodiscard]] std::uint32_t original_mode(const std::string& path, std::uint32_t mode) const {
    const auto found = changes_.find(path);
    return found != changes_.end() && found->second.to == mode ? found->second.from : mode;
  }

  /// The reverse.
  [[nodiscard]] std::uint32_t current_mode(const std::string& path, std::uint32_t mode) const {
    const auto found = changes_.find(path);
    return found != changes_.end() && found->second.from == mode ? found->second.to : mode;
  }

  /// For a caller that sets the modes of all other paths itself.
  void relock_only(const Subtrees& subtrees) {
    std::erase_if(changes_, [&](const auto& change) { return !subtrees.hold(change.first); });
  }

 private:
  SessionDriver* driver_ = nullptr;
  std::vector<ModeChange> pending_;
  std::map<std::string, ModeChange, PathOrder> changes_;
};

}  // namespace paddock::detail
