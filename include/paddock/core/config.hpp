#pragma once

#include <string_view>

// Non-template code lives in .ipp files. Header-only builds include each from its header; paddock::compiled defines
// PADDOCK_COMPILED and builds them once.
#ifdef PADDOCK_COMPILED
#define PADDOCK_INLINE
#else
#define PADDOCK_INLINE inline
#endif

namespace paddock {

inline constexpr std::string_view version = "0.1.0";

namespace detail {

template <class... Visitors>
struct Overloaded : Visitors... {
  using Visitors::operator()...;
};
template <class... Visitors>
Overloaded(Visitors...) -> Overloaded<Visitors...>;

/// False, but only once instantiated: lets a static_assert fire with its culprits in the compiler's message.
template <class...>
inline constexpr bool never = false;

}  // namespace detail
}  // namespace paddock
