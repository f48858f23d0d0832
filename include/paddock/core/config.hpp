#pragma once

#include <string_view>

// Non-template code lives in .ipp files. Header-only builds include each from its header; paddock::compiled defines
// PADDOCK_COMPILED and builds them once.
#ifdef PADDOCK_COMPILED
#define PADDOCK_INLINE
#else
#define PADDOCK_INLINE inline
#endif

// Copying and destroying a large value takes hundreds of template functions. With these, its .ipp file compiles them,
// and programs that use paddock::compiled do not.
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type
#define PADDOCK_DECLARE_VALUE(Type)                \
  PADDOCK_INLINE Type(const Type&);                \
  PADDOCK_INLINE Type(Type&&) noexcept;            \
  PADDOCK_INLINE Type& operator=(const Type&);     \
  PADDOCK_INLINE Type& operator=(Type&&) noexcept; \
  PADDOCK_INLINE ~Type()
#define PADDOCK_DEFINE_VALUE(Type)                                 \
  PADDOCK_INLINE Type::Type(const Type&) = default;                \
  PADDOCK_INLINE Type::Type(Type&&) noexcept = default;            \
  PADDOCK_INLINE Type& Type::operator=(const Type&) = default;     \
  PADDOCK_INLINE Type& Type::operator=(Type&&) noexcept = default; \
  PADDOCK_INLINE Type::~Type() = default
// NOLINTEND(bugprone-macro-parentheses)

namespace paddock {

inline constexpr std::string_view version = "0.1.0";

namespace detail {

template <class... Visitors>
struct Overloaded : Visitors... {
  using Visitors::operator()...;
};
template <class... Visitors>
Overloaded(Visitors...) -> Overloaded<Visitors...>;

/// A false value that depends on template arguments, so that a failed static_assert shows them in its message.
template <class...>
inline constexpr bool never = false;

}  // namespace detail
}  // namespace paddock
