#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/config.hpp>

namespace paddock::detail {
namespace line_diff {

/// Each keeps its line ending.
using Lines = std::vector<std::string_view>;

/// A position in both texts.
struct Point {
  std::size_t a = 0;
  std::size_t b = 0;
};

/// The lines from `begin` to `end` of the first text give way to those of the second.
struct Edit {
  Point begin{};
  Point end{};
};

/// The edits that turn `a` into `b`, in order. Where several lists are equally short it picks the one that git does, so
/// that merges agree. Time is near linear: where texts differ widely, the edits may be longer than the shortest
/// possible.
PADDOCK_INLINE std::vector<Edit> edits(const Lines& a, const Lines& b);

}  // namespace line_diff

/// The hunks of a unified diff, with three lines of context.
PADDOCK_INLINE std::string unified_hunks(std::string_view before, std::string_view after);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/workspace/merge/line_diff.ipp>
#endif
