#pragma once

#include <algorithm>

#include <paddock/core/text.hpp>
#include <paddock/sandbox/path.hpp>

namespace paddock {
namespace detail {

inline std::string path_fault_text(PathFault fault) {
  if (fault == PathFault::empty) return "is empty; the workspace's root is '.'";
  if (fault == PathFault::absolute) return "is absolute; write it relative to the workspace";
  if (fault == PathFault::climbs) return "holds '..'; write it from the workspace's root";
  if (fault == PathFault::nul) return "holds a NUL byte";
  if (fault == PathFault::too_long) return concat({"is longer than ", std::to_string(limits::path_bytes), " bytes"});
  if (fault == PathFault::too_deep)
    return concat({"is more than ", std::to_string(limits::path_depth), " folders deep"});
  return concat({"holds a name longer than ", std::to_string(limits::path_name_bytes), " bytes"});
}

inline const std::string* subtree_holding(const std::vector<std::string>& subtrees, std::string_view path) {
  const auto found = std::ranges::find_if(subtrees, [&](const auto& subtree) { return is_within(path, subtree); });
  return found == subtrees.end() ? nullptr : &*found;
}

}  // namespace detail

PADDOCK_INLINE std::string normal_path(std::string_view path) {
  if (const auto fault = detail::path_fault(path); fault != detail::PathFault::none) {
    detail::refuse_path(path, detail::path_fault_text(fault));
  }
  std::string normal;
  normal.reserve(path.size());
  for (auto name = detail::pop_name(path); !name.empty(); name = detail::pop_name(path)) {
    normal.append(normal.empty() ? "" : "/").append(name);
  }
  return normal.empty() ? "." : normal;
}

PADDOCK_INLINE bool PathPolicy::can_read(std::string_view path) const {
  return detail::subtree_holding(denied, path) == nullptr;
}

PADDOCK_INLINE bool PathPolicy::can_write(std::string_view path) const {
  return can_read(path) && detail::subtree_holding(read_only, path) == nullptr;
}

PADDOCK_INLINE void PathPolicy::check_read(std::string_view path) const {
  if (const auto* subtree = detail::subtree_holding(denied, path)) {
    detail::refuse_path(path, detail::concat({"is out of bounds: the path policy denies '", *subtree, "'"}));
  }
}

PADDOCK_INLINE void PathPolicy::check_write(std::string_view path) const {
  check_read(path);
  if (const auto* subtree = detail::subtree_holding(read_only, path)) {
    detail::refuse_path(path, detail::concat({"cannot be changed: the path policy makes '", *subtree, "' read-only"}));
  }
}

PADDOCK_INLINE void PathPolicy::check_remove(std::string_view path) const {
  check_write(path);
  for (const auto* subtrees : {&read_only, &denied}) {
    for (const auto& subtree : *subtrees) {
      if (!detail::is_within(subtree, path)) continue;
      detail::refuse_path(path, detail::concat({"cannot be removed: the path policy protects '", subtree, "'"}));
    }
  }
}

}  // namespace paddock
