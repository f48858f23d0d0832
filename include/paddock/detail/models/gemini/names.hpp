#pragma once

// The names that writing a request and reading a reply must agree on.

#include <string>
#include <string_view>

#include <paddock/core/json.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>

namespace paddock::detail::gemini {

/// The member of `Item::extra()` that says how to rebuild the item's parts. docs/formats.md describes it.
inline constexpr std::string_view extra_key = "gemini";

/// An Opaque item's type is this and the kind of its `part`.
inline constexpr std::string_view opaque_prefix = "gemini.";

/// A function's name must begin with a letter or an underscore. Other names get this prefix, which none of paddock's
/// tools can have.
inline constexpr std::string_view function_prefix = "_.";

inline void append_function_name(std::string& out, std::string_view tool) {
  if (!tool.empty() && (ascii::is_letter(tool.front()) || tool.front() == '_')) return append_quoted(out, tool);
  append_quoted(out, concat({function_prefix, tool}));
}

inline std::string_view tool_name_of(std::string_view function) {
  return function.substr(function.starts_with(function_prefix) ? function_prefix.size() : 0);
}

}  // namespace paddock::detail::gemini
