#pragma once

#include <string>
#include <string_view>

#include <paddock/core/name.hpp>
#include <paddock/sandbox/path.hpp>

namespace paddock {

enum class PathAccess : std::uint8_t { denied, read_only };

/// One subtree of a path policy, in a type. Write `read_only<"vendor">` or `denied<".env">`.
template <Name Subtree, PathAccess Access>
struct PathRule {
  static_assert(detail::path_fault(Subtree.view()) == detail::PathFault::none,
                "paddock: a path rule names a subtree of the workspace. Write it as a relative path without '..'.");

  static constexpr bool lets_read(std::string_view path) { return Access != PathAccess::denied || lets_write(path); }
  static constexpr bool lets_write(std::string_view path) { return !detail::is_within(path, Subtree.view()); }

  static void add_to(PathPolicy& policy) {
    (Access == PathAccess::denied ? policy.denied : policy.read_only).push_back(normal_path(Subtree.view()));
  }
  operator PathPolicy() const {
    PathPolicy policy;
    add_to(policy);
    return policy;
  }
};

template <Name Subtree>
inline constexpr PathRule<Subtree, PathAccess::read_only> read_only{};

template <Name Subtree>
inline constexpr PathRule<Subtree, PathAccess::denied> denied{};

namespace detail {

// These are not constexpr, so calling one while a literal is checked gives a compile error that shows its name.
inline void paddock_path_is_read_only_write_elsewhere_or_change_the_path_rules() {}
inline void paddock_path_is_denied_use_another_or_change_the_path_rules() {}

template <bool Writes, class... Rules>
struct RuledPath : PathArgument {
  using PathArgument::PathArgument;

  template <std::size_t N>
  consteval RuledPath(const char (&literal)[N]) : PathArgument(literal) {  // NOLINT(*-avoid-c-arrays)
    const std::string_view path(literal, N - 1);
    if (!(Rules::lets_read(path) && ...)) paddock_path_is_denied_use_another_or_change_the_path_rules();
    if (Writes && !(Rules::lets_write(path) && ...))
      paddock_path_is_read_only_write_elsewhere_or_change_the_path_rules();
  }
};

}  // namespace detail

/// A path policy that the compiler knows. Put it in a manifest, and pass your own paths through it:
/// `session.write(rules.writable("src/main.py"), text)`.
template <class... Rules>
struct PathRules {
  constexpr explicit PathRules(Rules... /*rules*/) {}

  operator PathPolicy() const {
    PathPolicy policy;
    (Rules::add_to(policy), ...);
    return policy;
  }

  /// The normal form of `path`. If the rules forbid the access, a literal does not compile, and other text throws
  /// PathError.
  [[nodiscard]] std::string readable(detail::RuledPath<false, Rules...> path) const {
    std::string normal = path.normal();
    operator PathPolicy().check_read(normal);
    return normal;
  }
  [[nodiscard]] std::string writable(detail::RuledPath<true, Rules...> path) const {
    std::string normal = path.normal();
    operator PathPolicy().check_write(normal);
    return normal;
  }
};

}  // namespace paddock
