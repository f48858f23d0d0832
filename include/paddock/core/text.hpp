#pragma once

#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>

#include <paddock/core/config.hpp>

namespace paddock {

/// `text` made safe for a terminal: control characters other than newline and tab are shown as escapes.
PADDOCK_INLINE std::string printable(std::string_view text);

namespace detail {

PADDOCK_INLINE std::string concat(std::initializer_list<std::string_view> parts);

/// `bytes` with each sequence that is not UTF-8 replaced by U+FFFD.
PADDOCK_INLINE std::string to_utf8(std::string_view bytes);

/// Returns the longest prefix of `text`, up to `max_bytes`, that does not end inside a character.
PADDOCK_INLINE std::string_view utf8_head(std::string_view text, std::size_t max_bytes);

/// Returns the longest suffix of `text`, up to `max_bytes`, that does not begin inside a character.
PADDOCK_INLINE std::string_view utf8_tail(std::string_view text, std::size_t max_bytes);

/// `text` if it fits in `max_bytes`, else its head and tail around a note of how much is left out.
PADDOCK_INLINE std::string abridge(std::string_view text, std::size_t max_bytes);

PADDOCK_INLINE std::string to_base64(std::string_view bytes);

}  // namespace detail
}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/core/text.ipp>
#endif
