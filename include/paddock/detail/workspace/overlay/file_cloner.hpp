#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <paddock/detail/platform/file_systems.hpp>
#include <paddock/detail/sandbox/file_status.hpp>
#include <paddock/detail/workspace/host_folder.hpp>
#include <paddock/detail/workspace/locked_workspace.hpp>
#include <paddock/detail/workspace/overlay/workspace_overlay.hpp>
#include <paddock/detail/workspace/tree_writer.hpp>

namespace paddock::detail {

/// Gives a fork files that share their blocks with its parent's, where the file system has reflinks.
class FileCloner {
 public:
  /// Returns nothing if there are no reflinks. It uses what the parent's last snapshot has found.
  static std::optional<FileCloner> from(const Session& parent) {
    const LockedWorkspace workspace(parent);
    const auto& folder = parent.driver().identity().host_path;
    const auto unnamed = [&] { return os::open(workspace.private_folder(), Open::unnamed | Open::read_write); };
    if (!folder || overlay_of(parent.driver()) || !share_blocks(unnamed(), unnamed())) return std::nullopt;
    FileCloner cloner{HostFolder(*folder)};
    for (const TrackedEntry& tracked : workspace.tracker().entries()) {
      if (!tracked.settled || tracked.entry.parts.empty()) continue;
      cloner.files_.push_back(tracked.entry);
      cloner.stamps_.push_back(tracked.stamp);
    }
    return cloner;
  }

  /// Makes those of the tree's files that the parent still has unchanged. Returns what is left to write.
  [[nodiscard]] Tree clone_into(const Session& fork, const Tree& tree, const std::stop_token& stop) const {
    const auto& folder = fork.driver().identity().host_path;
    const auto top = folder ? os::status(*folder) : std::nullopt;
    if (!top || top->user != os::user_id()) return tree;
    const HostFolder workspace(*folder);
    std::vector<NewEntry> folders;
    for (const TreeEntry& entry : tree) {
      if (entry.is_folder()) folders.push_back({.path = entry.path, .kind = NewEntry::Kind::directory});
    }
    workspace.write(folders);
    std::vector<std::uint8_t> is_cloned(tree.size());
    parallel_for_batches(tree.size(), file_threads(), [&](std::size_t begin, std::size_t end) {
      throw_if_stopped(stop);
      for (std::size_t index = begin; index < end; ++index) is_cloned[index] = clone(tree[index], workspace) ? 1 : 0;
    });
    Tree rest;
    for (std::size_t index = 0; index < tree.size(); ++index) {
      if (is_cloned[index] == 0) rest.push_back(tree[index]);
    }
    return rest;
  }

 private:
  explicit FileCloner(HostFolder parent) : parent_(std::move(parent)) {}

  /// A failure may leave a file, which the ordinary write replaces.
  [[nodiscard]] bool clone(const TreeEntry& file, const HostFolder& workspace) const {
    const TreeEntry* known = file.is_file() && !file.is_hard_link() ? find_entry(files_, file.path) : nullptr;
    if (!same_content(known, &file)) return false;
    const Fd source = parent_.open(file.path, Open::no_block | Open::no_terminal);
    const Fd folder = workspace.open(parent_path(file.path), Open::path | Open::directory);
    if (!source || !folder) return false;
    const Fd made = os::open({folder, std::string(base_name(file.path))}, Open::write | Open::create | Open::exclusive);
    // The parent's commands may be running, so the stamp is compared afterwards.
    const auto now = share_blocks(source, made) ? os::status(source) : std::nullopt;
    if (!now) return false;
    const FileStamp stamp{file_time_ns(now->changed.tv_sec, now->changed.tv_nsec), now->device, now->inode};
    return stamp == stamps_[static_cast<std::size_t>(known - files_.data())] && os::set_mode(made, file.mode) &&
           os::set_mtime(made, file.mtime_ns);
  }

  HostFolder parent_;
  Tree files_;
  std::vector<FileStamp> stamps_;  // one for each file
};

}  // namespace paddock::detail
