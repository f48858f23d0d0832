#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include <boost/hana/accessors.hpp>
#include <boost/hana/at.hpp>
#include <boost/hana/concept/struct.hpp>
#include <boost/hana/first.hpp>
#include <boost/hana/length.hpp>
#include <boost/hana/second.hpp>
#include <boost/pfr/core.hpp>
#include <boost/pfr/core_name.hpp>

namespace paddock {

/// Describes one field to the model. A struct lists its descriptions in a static member:
///
///     static constexpr pd::Description descriptions[] = {{"order", "The order's id"}};
struct Description {
  std::string_view field;
  std::string_view text;
};

namespace detail {

template <class T, template <class...> class Template>
inline constexpr bool is_instance = false;
template <template <class...> class Template, class... Arguments>
inline constexpr bool is_instance<Template<Arguments...>, Template> = true;

template <class T>
concept Character = std::is_same_v<T, char> || std::is_same_v<T, wchar_t> || std::is_same_v<T, char8_t> ||
                    std::is_same_v<T, char16_t> || std::is_same_v<T, char32_t>;

template <class T>
concept Integer = std::is_integral_v<T> && !std::is_same_v<T, bool> && !Character<T>;

template <class T>
concept HanaStruct = static_cast<bool>(boost::hana::Struct<T>::value);

/// A struct whose fields can be enumerated. Tuple-like aggregates, such as `std::array`, are excluded.
template <class T>
concept Record = std::is_class_v<T> && std::is_default_constructible_v<T> &&
                 (HanaStruct<T> || (std::is_aggregate_v<T> && !requires { std::tuple_size<T>::value; }));

template <Record T>
constexpr auto field_indices() {
  if constexpr (HanaStruct<T>) {
    return std::make_index_sequence<decltype(boost::hana::length(boost::hana::accessors<T>()))::value>();
  } else {
    return std::make_index_sequence<boost::pfr::tuple_size_v<T>>();
  }
}

template <std::size_t I, class T>
constexpr auto& field(T& record) {
  if constexpr (HanaStruct<std::remove_const_t<T>>) {
    return boost::hana::second(boost::hana::at_c<I>(boost::hana::accessors<std::remove_const_t<T>>()))(record);
  } else {
    return boost::pfr::get<I>(record);
  }
}

template <std::size_t I, Record T>
using FieldType = std::remove_reference_t<decltype(field<I>(std::declval<T&>()))>;

template <Record T, std::size_t... I>
std::tuple<FieldType<I, T>...>* field_types(std::index_sequence<I...> /*fields*/);

template <Record T, std::size_t... I>
constexpr std::array<std::string_view, sizeof...(I)> find_field_names(std::index_sequence<I...> /*fields*/) {
  if constexpr (HanaStruct<T>) {
    return {boost::hana::first(boost::hana::at_c<I>(boost::hana::accessors<T>())).c_str()...};
  } else {
    return {boost::pfr::get_name<I, T>()...};
  }
}

template <Record T>
inline constexpr auto field_names = find_field_names<T>(field_indices<T>());

/// Calls `visit(name, field)` for each field of `record`, in order.
template <class T, class Visit>
constexpr void for_each_field(T& record, Visit&& visit) {
  using Plain = std::remove_const_t<T>;
  [&]<std::size_t... I>(std::index_sequence<I...>) {
    (visit(field_names<Plain>[I], field<I>(record)), ...);
  }(field_indices<Plain>());
}

template <Record T>
constexpr std::string_view field_description([[maybe_unused]] std::string_view name) {
  if constexpr (requires { Description(T::descriptions[0]); }) {
    for (const Description& description : T::descriptions) {
      if (description.field == name) return description.text;
    }
  }
  return {};
}

}  // namespace detail
}  // namespace paddock
