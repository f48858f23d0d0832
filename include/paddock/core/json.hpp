#pragma once

#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include <paddock/core/config.hpp>
#include <paddock/core/error.hpp>
#include <paddock/detail/core/build_settings.hpp>

namespace paddock {

using Json = nlohmann::json;

namespace detail {

/// The text ends before the JSON value does.
struct TruncatedJsonError : JsonError {
  TruncatedJsonError() : JsonError("not valid JSON: it ends too soon") {}
};

/// Parses untrusted text. Throws JsonError if it is malformed, or passes `limits::json_depth` or `limits::json_values`.
/// An escape for half of a surrogate pair becomes U+FFFD.
PADDOCK_INLINE Json parse_json(std::string_view text);

/// Compact JSON. Bytes that are not UTF-8 become U+FFFD.
PADDOCK_INLINE std::string dump_json(const Json& value);

/// Appends `text` as a JSON string, quotes included. Bytes that are not UTF-8 become U+FFFD.
PADDOCK_INLINE void append_quoted(std::string& out, std::string_view text);

/// The member `key`, or null where it is absent or `object` is not an object.
PADDOCK_INLINE const Json& member(const Json& object, std::string_view key);

/// The string member `key`, or empty where it is absent or is not a string.
PADDOCK_INLINE std::string_view string_member(const Json& object, std::string_view key);

}  // namespace detail
}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/core/json.ipp>
#endif
