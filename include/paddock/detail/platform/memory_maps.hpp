#pragma once

#include <linux/magic.h>
#include <sys/statfs.h>

#include <cerrno>
#include <cstdint>
#include <optional>
#include <string>

#include <paddock/detail/platform/child.hpp>
#include <paddock/detail/platform/fd.hpp>

// What Linux says about files that are mapped into memory.
namespace paddock::detail {

/// On these file systems, writing to a mapped page that was first read never updates the file's timestamps.
inline bool is_memory_file_system(std::uint64_t magic) {
  return magic == TMPFS_MAGIC || magic == RAMFS_MAGIC || magic == HUGETLBFS_MAGIC;
}

/// On these, a file with fewer blocks than its size needs is certain to have holes.
inline bool has_reliable_block_counts(std::uint64_t magic) {
  return magic == TMPFS_MAGIC || magic == EXT4_SUPER_MAGIC || magic == XFS_SUPER_MAGIC || magic == BTRFS_SUPER_MAGIC;
}

inline bool is_on_memory_file_system(const Fd& file) {
  struct statfs system{};
  return ::fstatfs(file.get(), &system) == 0 && is_memory_file_system(static_cast<std::uint32_t>(system.f_type));
}

/// The text of a process's `maps`, which is empty if it has ended. Nothing if this process may not read it.
inline std::optional<std::string> read_memory_map(const Fd& proc, int pid) {
  const auto read = [&](const std::string& folder) -> std::optional<std::string> {
    const Fd maps = open_beneath(proc, (folder + "/maps").c_str(), Open::read);
    if (!maps && errno != ENOENT && errno != ESRCH) return std::nullopt;
    return read_all(maps);
  };
  auto text = read(std::to_string(pid));
  if (text != "") return text;
  // Its first thread may have ended before the others.
  const std::string threads = std::to_string(pid) + "/task/";
  for_each_name(open_beneath(proc, threads.c_str(), Open::directory), [&](const char* thread) {
    if (text == "") text = read(threads + thread);
  });
  return text;
}

}  // namespace paddock::detail
