#pragma once

// The parts of range-v3 that C++20 lacks. They are slow to parse, so no header that a program reads in the compiled
// mode includes this one. Write `ranges::` for them, and `std::ranges::` for all that the standard has.

#include <string>
#include <string_view>

#include <range/v3/range/conversion.hpp>
#include <range/v3/view/chunk.hpp>
#include <range/v3/view/concat.hpp>
#include <range/v3/view/enumerate.hpp>
#include <range/v3/view/filter.hpp>
#include <range/v3/view/join.hpp>
#include <range/v3/view/map.hpp>
#include <range/v3/view/transform.hpp>

namespace paddock::detail {

/// The texts, with `separator` between each two.
template <ranges::input_range Texts>
std::string join_texts(Texts&& texts, std::string_view separator) {
  return texts | ranges::views::join(separator) | ranges::to<std::string>;
}

}  // namespace paddock::detail
