#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

#include <paddock/core/config.hpp>
#include <paddock/sandbox/limits.hpp>

// Checks, splits and joins workspace paths as text. Nothing here looks at a file.
namespace paddock::detail {

enum class PathFault : std::uint8_t { none, empty, absolute, climbs, nul, too_long, name_too_long, too_deep };

/// Removes and returns the first component of `path`, skipping `.` and repeated slashes. Returns an empty view at the
/// end.
constexpr std::string_view pop_name(std::string_view& path) {
  while (!path.empty()) {
    std::size_t length = 0;
    while (length < path.size() && path[length] != '/') ++length;
    const std::string_view name = path.substr(0, length);
    path.remove_prefix(length < path.size() ? length + 1 : length);
    if (!name.empty() && name != ".") return name;
  }
  return {};
}

/// Validates a workspace path, both at compile time and at run time. `.` is the root.
constexpr PathFault path_fault(std::string_view path) {
  if (path.empty()) return PathFault::empty;
  if (path.front() == '/') return PathFault::absolute;
  if (path.size() > limits::path_bytes) return PathFault::too_long;
  for (const char c : path) {
    if (c == '\0') return PathFault::nul;
  }
  std::size_t depth = 0;
  for (auto name = detail::pop_name(path); !name.empty(); name = detail::pop_name(path)) {
    if (name == "..") return PathFault::climbs;
    if (name.size() > limits::path_name_bytes) return PathFault::name_too_long;
    if (++depth > limits::path_depth) return PathFault::too_deep;
  }
  return PathFault::none;
}

/// Whether `path` is `folder` or lies beneath it. It compares names and follows no link.
constexpr bool is_within(std::string_view path, std::string_view folder) {
  for (auto name = detail::pop_name(folder); !name.empty(); name = detail::pop_name(folder)) {
    if (detail::pop_name(path) != name) return false;
  }
  return true;
}

/// Throws a PathError: "the path 'PATH' REASON".
[[noreturn]] PADDOCK_INLINE void refuse_path(std::string_view path, std::string_view reason);

/// Joins two normalised paths.
PADDOCK_INLINE std::string join_path(std::string_view folder, std::string_view name);

/// Returns the parent of a normalised path, which is `.` for a top-level name and for the root.
constexpr std::string_view parent_path(std::string_view path) {
  const auto slash = path.rfind('/');
  return slash == std::string_view::npos ? "." : path.substr(0, slash);
}

constexpr std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

/// Returns `path` relative to `folder`. It must be normalised and lie within `folder`.
constexpr std::string_view relative_path(std::string_view path, std::string_view folder) {
  if (folder == ".") return path;
  return path.size() == folder.size() ? "." : path.substr(folder.size() + 1);
}

// These are not constexpr, so calling one while a literal is checked gives a compile error that shows its name.
inline void paddock_path_is_absolute_write_it_relative_to_the_workspace() {}
inline void paddock_path_holds_dot_dot_write_it_from_the_workspace_root() {}
inline void paddock_path_is_empty_write_a_dot_for_the_workspace_root() {}
inline void paddock_path_holds_a_nul_or_is_too_long_or_deep_shorten_it() {}

constexpr void require_path(std::string_view path) {
  const PathFault fault = path_fault(path);
  if (fault == PathFault::absolute) paddock_path_is_absolute_write_it_relative_to_the_workspace();
  if (fault == PathFault::climbs) paddock_path_holds_dot_dot_write_it_from_the_workspace_root();
  if (fault == PathFault::empty) paddock_path_is_empty_write_a_dot_for_the_workspace_root();
  if (fault != PathFault::none) paddock_path_holds_a_nul_or_is_too_long_or_deep_shorten_it();
}

/// Text whose value is known only at run time: anything but a literal.
template <class Text>
concept RunTimeText = std::is_convertible_v<Text, std::string_view> &&
                      !std::is_same_v<std::remove_extent_t<std::remove_reference_t<Text>>, const char>;

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/sandbox/path_syntax.ipp>
#endif
