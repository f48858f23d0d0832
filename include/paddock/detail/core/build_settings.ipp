#pragma once

#include <paddock/detail/core/build_settings.hpp>

namespace paddock::detail {

PADDOCK_INLINE bool build_libpaddock_with_the_same(BuildSettings /*settings*/) noexcept { return true; }

}  // namespace paddock::detail
