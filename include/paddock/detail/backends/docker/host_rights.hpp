#pragma once

#include <cerrno>
#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/backends/docker/areas.hpp>
#include <paddock/detail/platform/files.hpp>

namespace paddock::detail::docker {

/// File calls run with privileges, so in mounts and grants this applies the modes that restrict commands. What the
/// commands' user owns is always accessible, since it could change the mode. Each check throws for EACCES.
struct HostRights {
  enum class Use : std::uint8_t {
    read,
    list,
    write,   ///< To make or replace the entry, or to set a folder's mode or time.
    make,    ///< The same, but a folder that exists is left alone.
    unlink,  ///< To remove or move it, or to move another onto it.
  };

  FileView& files;
  const Areas& areas;
  Owner owner;

  [[nodiscard]] bool can_list(const Status& folder) const {
    return allows(folder, perms::others_read | perms::others_search);
  }

  void check(std::string_view verb, std::span<const std::string> paths, Use use) const {
    std::vector<std::string> on_host;
    for (const auto& path : paths) {
      if (!areas.holding(path).is_volume) on_host.push_back(path);
    }
    const remote::PathTable found = existing_steps(on_host);
    for (const auto& path : on_host) {
      const Status* parent = nullptr;
      const Status* entry = nullptr;
      for (const auto& step : steps_to(path)) {
        const Status* status = found.find(step);
        if (status == nullptr) break;
        (step == path ? entry : parent) = status;
        if (parent != nullptr && !allows(*parent, perms::others_search)) throw_file_error(verb, path, EACCES);
      }
      if (!permits(use, parent, entry)) throw_file_error(verb, path, EACCES);
    }
  }

  /// Checks everything beneath a folder that is to be removed.
  void check_recursive_removal(const std::string& top) const {
    if (areas.holding(top).is_volume) return;
    const auto check_folder = [&](const Status& folder) {
      const bool is_protected = folder.user != owner.user && (folder.mode & perms::sticky) != 0;
      if (is_protected || !allows(folder, perms::others_all)) throw_file_error("remove", folder.path, EACCES);
      return true;
    };
    const auto status = files.stat(top);
    if (!status || status->kind != FileKind::directory) return;
    check_folder(*status);
    files.walk(top, [](const FileInfo& /*info*/) { return true; }, check_folder);
  }

 private:
  /// `bits` are given as the permission bits for others.
  [[nodiscard]] bool allows(const Status& status, std::uint32_t bits) const {
    const std::uint32_t mode = status.group == owner.group ? status.mode >> 3U : status.mode;
    return status.user == owner.user || (mode & bits) == bits || areas.holding(status.path).is_volume;
  }

  /// `parent` is the nearest folder above that exists. Either may be null.
  [[nodiscard]] bool permits(Use use, const Status* parent, const Status* entry) const {
    const bool is_folder = entry != nullptr && entry->kind == FileKind::directory;
    if (use == Use::read) return entry == nullptr || allows(*entry, perms::others_read);
    if (use == Use::list) return !is_folder || can_list(*entry);
    if (use != Use::unlink && is_folder) return use == Use::make || allows(*entry, perms::others_write);
    if (use != Use::unlink && entry != nullptr && !allows(*entry, perms::others_write)) return false;
    if (parent == nullptr || parent->user == owner.user) return true;
    const bool has_other_owner = entry != nullptr && entry->user != owner.user;
    return allows(*parent, perms::others_write) && (!has_other_owner || (parent->mode & perms::sticky) == 0);
  }

  /// The paths from the top of its area down to `path` itself.
  [[nodiscard]] std::vector<std::string> steps_to(const std::string& path) const {
    std::vector<std::string> steps{areas.holding(path).path};
    for (auto& folder : remote::parent_folders(path)) {
      if (folder != steps.front() && is_within(folder, steps.front())) steps.push_back(std::move(folder));
    }
    if (path != steps.front()) steps.push_back(path);
    return steps;
  }

  /// The status of each step to these paths that exists.
  [[nodiscard]] remote::PathTable existing_steps(std::span<const std::string> paths) const {
    const auto table = files.examine(paths);
    std::set<std::string> existing;
    for (const auto& path : paths) {
      for (auto& step : steps_to(path)) {
        if (step == "." || table.find(step) != nullptr) existing.insert(std::move(step));
      }
    }
    remote::PathTable found;
    for (Status& status : files.stat_all(std::vector(existing.begin(), existing.end()))) found.set(std::move(status));
    return found;
  }
};

}  // namespace paddock::detail::docker
