#pragma once

#include <paddock/schema/codec.hpp>

#include <cmath>

namespace paddock::detail {

inline constexpr std::size_t quoted_value_bytes = 80;

inline std::string location_path(const JsonLocation& location) {
  if (location.parent == nullptr) return {};
  const std::string outer = location_path(*location.parent);
  if (location.key.empty()) return concat({outer, "[", std::to_string(location.index), "]"});
  return concat({outer, outer.empty() ? "" : ".", location.key});
}

inline std::string location_name(const JsonLocation& location) {
  return location.parent == nullptr ? "the value" : concat({"'", location_path(location), "'"});
}

PADDOCK_INLINE void throw_mismatch(const JsonLocation& location, std::string_view wanted, const Json& found) {
  const std::string shown = found.is_structured() ? concat({"this ", found.type_name()}) : dump_json(found);
  throw JsonError(
      concat({location_name(location), " must be ", wanted, ", not ", utf8_head(shown, quoted_value_bytes)}));
}

PADDOCK_INLINE void throw_missing(const JsonLocation& location) {
  throw JsonError(location_name(location) + " is missing");
}

PADDOCK_INLINE void throw_unknown_field(const JsonLocation& location, const Json& object,
                                        std::span<const std::string_view> known) {
  auto entry = object.begin();
  while (std::ranges::count(known, entry.key()) != 0) ++entry;
  std::string message = concat({"'", location_path(location), location.parent == nullptr ? "" : ".",
                                utf8_head(entry.key(), quoted_value_bytes), "' is not a field; "});
  message += known.empty() ? "there are none" : "the fields are";
  for (const auto name : known) message += concat({" '", name, "'"});
  throw JsonError(message);
}

PADDOCK_INLINE bool is_exact_float(const Json& json) {
  const auto number = json.get<double>();
  return std::abs(number) <= std::numeric_limits<float>::max() && static_cast<float>(number) == number;
}

inline void require_finite(double value, const JsonLocation& location) {
  if (std::isfinite(value)) return;
  throw JsonError(
      concat({location_name(location), " is ", std::isnan(value) ? "NaN" : "infinite", ", which JSON cannot hold"}));
}

inline void require_finite_numbers(const Json& value, const JsonLocation& location) {
  if (value.is_number_float()) require_finite(value.get<double>(), location);
  if (!value.is_structured()) return;
  std::size_t index = 0;
  for (auto entry = value.begin(); entry != value.end(); ++entry) {
    require_finite_numbers(*entry, {&location, value.is_object() ? std::string_view(entry.key()) : "", index++});
  }
}

PADDOCK_INLINE void encode_number(std::string& out, double value, const JsonLocation& location) {
  require_finite(value, location);
  out += dump_json(value);
}

PADDOCK_INLINE std::string encode_json(const Json& value) {
  require_finite_numbers(value, {});
  return dump_json(value);
}

PADDOCK_INLINE bool is_integer_within(const Json& json, std::int64_t lowest, std::uint64_t highest) {
  if (json.is_number_unsigned()) return json.get<std::uint64_t>() <= highest;
  if (!json.is_number()) return false;
  if (json.is_number_float()) {
    // From 2^53 on, a double may differ from the integer that was written.
    constexpr double exact = 0x1p53;
    const auto number = json.get<double>();
    if (std::trunc(number) != number || std::abs(number) >= exact) return false;
  }
  const auto number = json.get<std::int64_t>();
  return number >= lowest && std::cmp_less_equal(number, highest);
}

}  // namespace paddock::detail
