#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/core/error.hpp>
#include <paddock/core/json.hpp>
#include <paddock/core/text.hpp>
#include <paddock/schema/schema.hpp>

namespace paddock {
namespace detail {

/// The location of a value in a JSON document. It is formatted as text only when there is an error.
struct JsonLocation {
  const JsonLocation* parent = nullptr;
  std::string_view key{};  ///< This is empty for an element of an array.
  std::size_t index = 0;
};

[[noreturn]] PADDOCK_INLINE void throw_mismatch(const JsonLocation& location, std::string_view wanted,
                                                const Json& found);
[[noreturn]] PADDOCK_INLINE void throw_missing(const JsonLocation& location);
[[noreturn]] PADDOCK_INLINE void throw_unknown_field(const JsonLocation& location, const Json& object,
                                                     std::span<const std::string_view> known);

/// Whether `json` is an integer within the bounds. A number such as 3.0 counts as an integer.
PADDOCK_INLINE bool is_integer_within(const Json& json, std::int64_t lowest, std::uint64_t highest);

/// Whether a `float` can represent the number exactly.
PADDOCK_INLINE bool is_exact_float(const Json& json);

/// Both functions throw JsonError for NaN and infinity, which JSON cannot represent.
PADDOCK_INLINE void encode_number(std::string& out, double value, const JsonLocation& location);
PADDOCK_INLINE std::string encode_json(const Json& value);

template <class T>
void decode(const Json& json, const JsonLocation& location, T& value);

template <Record T>
void decode_record(const Json& json, const JsonLocation& location, T& record) {
  if (!json.is_object()) throw_mismatch(location, "an object", json);
  std::size_t used = 0;
  for_each_field(record, [&]<class Field>(std::string_view name, Field& value) {
    if (const auto found = json.find(name); found != json.end()) {
      decode(*found, {&location, name}, value);
      ++used;
    } else if (!is_instance<Field, std::optional>) {
      throw_missing({&location, name});
    }
  });
  if (used != json.size()) throw_unknown_field(location, json, field_names<T>);
}

template <class E>
void decode_enum(const Json& json, const JsonLocation& location, E& value) {
  for (const auto& enumerator : enumerators<E>) {
    if (!json.is_string() || json.get_ref<const std::string&>() != enumerator.name) continue;
    value = enumerator.value;
    return;
  }
  std::string names = "one of";
  for (const auto& enumerator : enumerators<E>) names += concat({" \"", enumerator.name, "\""});
  throw_mismatch(location, names, json);
}

/// A cheap check that `json` has only keys of `T`. Without it, decoding nested variants would take exponential time.
template <class T>
bool has_keys_of([[maybe_unused]] const Json& json) {
  if constexpr (Record<T>) {
    if (!json.is_object()) return false;
    for (auto entry = json.begin(); entry != json.end(); ++entry) {
      if (std::ranges::count(field_names<T>, entry.key()) == 0) return false;
    }
  }
  return true;
}

/// Counts the ways in which `json` differs from an encoded `T`: absent fields, and numbers of another type. It does not
/// descend into variants, so that nested variants are still decoded in linear time.
template <class T>
std::size_t count_mismatches([[maybe_unused]] const Json& json) {
  std::size_t count = 0;
  if constexpr (Integer<T>) {
    count = json.is_number_float() ? 1 : 0;
  } else if constexpr (std::is_floating_point_v<T>) {
    count = json.is_number_float() && (!std::is_same_v<T, float> || is_exact_float(json)) ? 0 : 1;
  } else if constexpr (is_instance<T, std::optional>) {
    if (!json.is_null()) count = count_mismatches<typename T::value_type>(json);
  } else if constexpr (is_instance<T, std::vector>) {
    if (!json.is_array()) return 0;
    for (const Json& entry : json) count += count_mismatches<typename T::value_type>(entry);
  } else if constexpr (Record<T>) {
    [&]<std::size_t... I>(std::index_sequence<I...>) {
      ((count +=
        json.contains(field_names<T>[I]) ? count_mismatches<FieldType<I, T>>(member(json, field_names<T>[I])) : 1),
       ...);
    }(field_indices<T>());
  }
  return count;
}

/// Decodes the alternative that matches with the fewest mismatches. On a tie, the first one is chosen.
template <class... Cases>
void decode_variant(const Json& json, const JsonLocation& location, std::variant<Cases...>& value) {
  constexpr std::size_t reason_bytes = 200;
  constexpr std::size_t ruled_out = std::numeric_limits<std::size_t>::max();
  std::string reasons;
  const auto fits = [&](auto candidate) {
    try {
      decode(json, location, candidate);
    } catch (const JsonError& error) {
      reasons += concat({reasons.empty() ? " (" : "; or ", abridge(error.what(), reason_bytes)});
      return false;
    }
    value = std::move(candidate);
    return true;
  };
  std::array<std::size_t, sizeof...(Cases)> ranks{
      (has_keys_of<Cases>(json) ? count_mismatches<Cases>(json) : ruled_out)...};
  for (auto best = std::ranges::min_element(ranks); *best != ruled_out; best = std::ranges::min_element(ranks)) {
    auto rank = ranks.begin();
    if (((rank++ == best && fits(Cases{})) || ...)) return;
    *best = ruled_out;
  }
  throw_mismatch(location, concat({"one of its alternatives", reasons, reasons.empty() ? "" : ")"}), json);
}

template <class T>
void decode(const Json& json, const JsonLocation& location, T& value) {
  using Range = std::numeric_limits<std::conditional_t<std::is_arithmetic_v<T>, T, int>>;
  if constexpr (std::is_same_v<T, bool>) {
    if (!json.is_boolean()) throw_mismatch(location, "true or false", json);
    value = json.get<bool>();
  } else if constexpr (Integer<T>) {
    if (!is_integer_within(json, Range::min(), Range::max())) {
      throw_mismatch(location,
                     concat({"an integer from ", std::to_string(Range::min()), " to ", std::to_string(Range::max())}),
                     json);
    }
    value = json.get<T>();
  } else if constexpr (std::is_floating_point_v<T>) {
    if (!json.is_number() || json.get<double>() > Range::max() || json.get<double>() < Range::lowest()) {
      throw_mismatch(location, "a number", json);
    }
    value = json.get<T>();
  } else if constexpr (std::is_same_v<T, std::string>) {
    if (!json.is_string()) throw_mismatch(location, "a string", json);
    value = json.get_ref<const std::string&>();
  } else if constexpr (std::is_enum_v<T>) {
    decode_enum(json, location, value);
  } else if constexpr (is_instance<T, std::optional>) {
    json.is_null() ? value.reset() : decode(json, location, value.emplace());
  } else if constexpr (is_instance<T, std::vector>) {
    if (!json.is_array()) throw_mismatch(location, "an array", json);
    value.clear();
    for (const Json& entry : json) {
      typename T::value_type element{};
      decode(entry, {.parent = &location, .index = value.size()}, element);
      value.push_back(std::move(element));
    }
  } else if constexpr (is_instance<T, std::variant>) {
    decode_variant(json, location, value);
  } else {
    decode_record(json, location, value);
  }
}

template <class T>
void encode(std::string& out, const T& value, [[maybe_unused]] const JsonLocation& location) {
  if constexpr (std::is_same_v<T, bool>) {
    out += value ? "true" : "false";
  } else if constexpr (Integer<T>) {
    out += std::to_string(value);
  } else if constexpr (std::is_floating_point_v<T>) {
    encode_number(out, static_cast<double>(value), location);
  } else if constexpr (std::is_same_v<T, std::string>) {
    append_quoted(out, value);
  } else if constexpr (std::is_enum_v<T>) {
    if (enum_name(value).empty()) throw JsonError("an enum holds a value that has no name");
    append_quoted(out, enum_name(value));
  } else if constexpr (is_instance<T, std::optional>) {
    value ? encode(out, *value, location) : void(out += "null");
  } else if constexpr (is_instance<T, std::vector>) {
    out += '[';
    for (std::size_t i = 0; i < value.size(); ++i) {
      if (i != 0) out += ',';
      encode<typename T::value_type>(out, value[i], {.parent = &location, .index = i});
    }
    out += ']';
  } else if constexpr (is_instance<T, std::variant>) {
    std::visit([&](const auto& held) { encode(out, held, location); }, value);
  } else {
    std::string_view comma;
    out += '{';
    for_each_field(value, [&](std::string_view name, const auto& held) {
      append_quoted(out += std::exchange(comma, ","), name);
      encode(out += ':', held, {&location, name});
    });
    out += '}';
  }
}

}  // namespace detail

/// Parses `text` as a `T`. Optional fields may be absent. If `text` does not match `schema<T>`, it throws a JsonError
/// that names the field.
template <class T>
[[nodiscard]] T decode([[maybe_unused]] std::string_view text) {
  T value{};
  if constexpr (HasSchema<T>) {
    detail::decode(detail::parse_json(text), {}, value);
  } else {
    (void)detail::SchemaFault<T>{};  // Unlike a constraint, this error names the offending type.
  }
  return value;
}

/// Returns `value` as JSON text. Throws JsonError for NaN, an infinity, or an enum value that has no name.
template <class T>
[[nodiscard]] std::string encode([[maybe_unused]] const T& value) {
  std::string text;
  if constexpr (HasSchema<T>) {
    detail::encode(text, value, {});
  } else {
    (void)detail::SchemaFault<T>{};
  }
  return text;
}

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/schema/codec.ipp>
#endif
