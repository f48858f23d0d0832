#pragma once

#include <filesystem>

#include <paddock/detail/platform/files.hpp>

namespace paddock::detail {

/// Removes a folder of the harness's own, which nothing will use again, without waiting if it is large. Whoever calls
/// this must find the folder again after a crash, and call it once more.
inline void remove_in_background(const std::filesystem::path& folder) {
  remove_tree(os::open(folder.parent_path(), Open::directory), folder.filename().c_str());
}

}  // namespace paddock::detail
