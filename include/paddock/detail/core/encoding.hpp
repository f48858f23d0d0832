#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <paddock/core/config.hpp>

// Bytes written as hexadecimal digits, and the percent-encoding of URLs.
namespace paddock::detail {

inline constexpr std::string_view lower_hex_digits = "0123456789abcdef";
inline constexpr std::string_view upper_hex_digits = "0123456789ABCDEF";

/// Whether `text` has nothing but the digits that `to_hex` writes by default.
constexpr bool is_lower_hex(std::string_view text) {
  return text.find_first_not_of(lower_hex_digits) == std::string_view::npos;
}

/// Two digits for each byte.
PADDOCK_INLINE std::string to_hex(std::string_view bytes, std::string_view digits = lower_hex_digits);

/// None if `text` is not pairs of hexadecimal digits, in either case.
PADDOCK_INLINE std::optional<std::string> from_hex(std::string_view text);

/// `text` with every byte escaped but letters, digits, `-._~` and those in `kept`.
PADDOCK_INLINE std::string percent_encode(std::string_view text, std::string_view kept = {},
                                          std::string_view digits = upper_hex_digits);

/// None if a percent sign is not followed by two hexadecimal digits.
PADDOCK_INLINE std::optional<std::string> percent_decode(std::string_view text);

/// Decodes the valid escapes and keeps the rest, as many servers do.
PADDOCK_INLINE std::string percent_decode_leniently(std::string_view text);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/core/encoding.ipp>
#endif
