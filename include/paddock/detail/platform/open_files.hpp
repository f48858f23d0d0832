#pragma once

#include <concepts>

#include <paddock/detail/platform/files.hpp>

// The regular files that a process has open, as /proc shows them.
namespace paddock::detail {

/// `process` is its folder in /proc. `visit` gets that folder's `fd`, a name in it, and the file's status.
template <std::invocable<const Fd&, const char*, const os::FileStatus&> Visit>
void for_each_open_file(const Fd& process, const Visit& visit) {
  const Fd descriptors = os::open({process, "fd"}, Open::directory);
  for_each_name(descriptors, [&](const char* number) {
    if (const auto file = os::status({descriptors, number}); file && file->is_file()) visit(descriptors, number, *file);
  });
}

inline bool is_open_for_writing(const Fd& descriptors, const char* number) {
  const auto link = os::link_status({descriptors, number});
  return link && (link->mode & perms::owner_write) != 0;
}

}  // namespace paddock::detail
