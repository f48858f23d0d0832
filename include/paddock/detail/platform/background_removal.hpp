#pragma once

#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/removal/remover_process.hpp>
#include <paddock/detail/platform/removal/tree_remover.hpp>

// Removes folders of the harness's own, which nothing will use again. Whoever removes one holds a lock on it. Nothing
// here reports a failure: the caller must find the folder again after one, or after a crash, and call once more.
namespace paddock::detail {
namespace removal {

/// Up to this size, deleting a tree takes too little time to be worth a process.
inline constexpr TreeSize small_tree_limits{.entries = 500, .bytes = std::uint64_t{32} << 20U};

/// Opens a folder so that it can be locked, whatever its mode. Anything else of that name is unlinked.
inline Fd open_to_lock(const Fd& parent, const std::string& name) {
  const Fd handle = os::open({parent, name}, Open::path | Open::directory | Open::no_follow);
  if (!handle) {
    if (errno == ENOTDIR) os::unlink({parent, name});
    return {};
  }
  Fd folder = os::open({handle, "."}, Open::directory);
  if (folder || !os::set_mode(handle.proc_path(), perms::owner_all)) return folder;
  return os::open({handle, "."}, Open::directory);
}

inline Fd open_parent(const std::filesystem::path& folder) {
  return os::open(folder.has_parent_path() ? folder.parent_path() : ".", Open::path | Open::directory);
}

}  // namespace removal

/// Removes a small folder at once, and leaves a large one to a process of its own. It does nothing if another caller is
/// removing the folder, or holds `os::lock` on it for any other reason.
inline void remove_in_background(const std::filesystem::path& folder) {
  const Fd parent = removal::open_parent(folder);
  const std::string name = folder.filename();
  const Fd locked = removal::open_to_lock(parent, name);
  if (!locked || !os::try_lock(locked)) return;
  const bool is_small = std::make_unique_for_overwrite<removal::TreeRemover>()->is_within(parent.get(), name.c_str(),
                                                                                          removal::small_tree_limits);
  if (!is_small && removal::RemoverProcess::start(parent, name, locked)) return;
  remove_tree(parent, name.c_str());
  os::unlock(locked);
}

/// Removes the folder before it returns, and returns how many bytes this call has freed. A process that is removing it
/// in the background hands the rest over, since on a busy machine it gets little time.
inline std::uint64_t remove_in_foreground(const std::filesystem::path& folder) {
  const Fd parent = removal::open_parent(folder);
  const std::string name = folder.filename();
  const Fd locked = removal::open_to_lock(parent, name);
  if (!locked) return 0;
  os::try_lock_byte(locked, 0, os::Lock::shared);  // asks that process to end
  os::lock(locked);
  os::unlock_byte(locked, 0);
  const auto freed =
      std::make_unique_for_overwrite<removal::TreeRemover>()->remove_and_count(parent.get(), name.c_str());
  os::unlock(locked);
  return freed;
}

}  // namespace paddock::detail
