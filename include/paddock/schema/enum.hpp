#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <string_view>
#include <type_traits>
#include <utility>

#include <paddock/core/name.hpp>

namespace paddock {

/// The values of an enum. Enumerators from 0 to 127 are found automatically. For an enum with any other value, list all
/// of them in a specialisation:
///
///     template <> inline constexpr auto paddock::enum_values<Status> = std::array{Status::ok, Status::gone};
template <class E>
inline constexpr auto enum_values = nullptr;

namespace detail {

/// Returns the enumerator's unqualified name. If `Value` has no name, compilers print a cast and a number instead, and
/// the result is empty.
template <auto Value>
constexpr auto enumerator_name() {
  std::string_view text = __PRETTY_FUNCTION__;
  text.remove_suffix(1);
  text.remove_prefix(text.find_last_of(" :)") + 1);
  return text.front() == '-' || (text.front() >= '0' && text.front() <= '9') ? std::string_view() : text;
}

template <class E>
struct Enumerator {
  E value{};
  std::string_view name;
};

// The scan cannot find an enumerator outside its range, but the compiler can: -Wswitch reports it as an unhandled case.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wswitch"
#pragma GCC diagnostic ignored "-Wpedantic"
#ifdef __clang__
#pragma clang diagnostic ignored "-Wgnu-case-range"
#endif
template <class E, E Lowest, E Highest>
bool list_this_enum_in_enum_values(E value) {
  switch (value) {  // paddock: an enum with a value outside 0 to 127 must be listed in paddock::enum_values
    case Lowest ... Highest:
      return true;
  }
  return false;
}
#pragma GCC diagnostic pop

template <class E>
constexpr auto enum_candidates() {
  if constexpr (std::is_null_pointer_v<decltype(enum_values<E>)>) {
    constexpr std::size_t scanned = 128;
    return std::make_index_sequence<std::is_same_v<std::underlying_type_t<E>, bool> ? 2 : scanned>();
  } else {
    return std::make_index_sequence<enum_values<E>.size()>();
  }
}

template <class E, std::size_t I>
constexpr Enumerator<E> enum_candidate() {
  if constexpr (std::is_null_pointer_v<decltype(enum_values<E>)>) {
    constexpr auto value = std::bit_cast<E>(static_cast<std::underlying_type_t<E>>(I));
    return {value, enumerator_name<value>()};
  } else {
    return {enum_values<E>[I], enumerator_name<enum_values<E>[I]>()};
  }
}

template <class E, std::size_t... I>
constexpr auto find_enumerators(std::index_sequence<I...> /*candidates*/) {
  constexpr std::array<Enumerator<E>, sizeof...(I)> candidates{enum_candidate<E, I>()...};
  constexpr auto named = [](const Enumerator<E>& candidate) { return !candidate.name.empty(); };
  std::array<Enumerator<E>, static_cast<std::size_t>(std::ranges::count_if(candidates, named))> found{};
  std::ranges::copy_if(candidates, found.begin(), named);
  return found;
}

template <class E>
inline constexpr auto enumerators = find_enumerators<E>(enum_candidates<E>());

/// Whether `E` has any enumerator. It fails to compile if the scan has missed one.
template <class E>
constexpr bool has_enumerators() {
  constexpr auto& found = enumerators<E>;
  if constexpr (!found.empty() && std::is_null_pointer_v<decltype(enum_values<E>)>) {
    // Taking the address defers instantiation to the end of the file, which keeps the error's backtrace short.
    [[maybe_unused]] constexpr auto check = &list_this_enum_in_enum_values<E, found.front().value, found.back().value>;
  }
  return !found.empty();
}

/// Returns the name of `value`, or an empty string if it has none.
template <class E>
constexpr std::string_view enum_name(E value) {
  for (const auto& enumerator : enumerators<E>) {
    if (enumerator.value == value) return enumerator.name;
  }
  return {};
}

}  // namespace detail
}  // namespace paddock
