#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/detail/sandbox/path_syntax.hpp>
#include <paddock/sandbox/error.hpp>
#include <paddock/sandbox/limits.hpp>

namespace paddock {

/// Returns `path` in normal form: `a/b`, or `.` for the root. Throws PathError if it is empty, absolute, too long or
/// too deep, or contains `..` or a NUL byte.
PADDOCK_INLINE std::string normal_path(std::string_view path);

/// Subtrees of the workspace that an agent may not change, or may not see.
struct PathPolicy {
  std::vector<std::string> read_only{};
  std::vector<std::string> denied{};

  [[nodiscard]] bool empty() const { return read_only.empty() && denied.empty(); }
  [[nodiscard]] PADDOCK_INLINE bool can_read(std::string_view path) const;
  [[nodiscard]] PADDOCK_INLINE bool can_write(std::string_view path) const;

  /// These throw a PathError that names the path and the rule.
  PADDOCK_INLINE void check_read(std::string_view path) const;
  PADDOCK_INLINE void check_write(std::string_view path) const;
  /// As `check_write`, and also refuses a folder that holds a protected subtree.
  PADDOCK_INLINE void check_remove(std::string_view path) const;

  bool operator==(const PathPolicy&) const = default;
};

/// A parameter that takes a workspace path. A literal is checked by the compiler; other text is checked by `normal`.
/// Like a string_view, it does not own its text.
class PathArgument {
 public:
  template <std::size_t N>
  consteval PathArgument(const char (&literal)[N]) : text_(literal, N - 1) {  // NOLINT(*-avoid-c-arrays)
    detail::require_path(text_);
  }
  template <detail::RunTimeText Text>
  constexpr PathArgument(Text&& text) : text_(std::forward<Text>(text)) {}  // NOLINT(*-forwarding-reference-overload)
  template <std::same_as<std::filesystem::path> Path>
  PathArgument(const Path& path) : text_(path.native()) {}

  [[nodiscard]] std::string normal() const { return normal_path(text_); }

 private:
  std::string_view text_;
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/sandbox/path.ipp>
#endif
