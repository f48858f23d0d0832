#pragma once

#include <paddock/detail/sandbox/path_syntax.hpp>

#include <paddock/core/text.hpp>
#include <paddock/sandbox/error.hpp>

namespace paddock::detail {

PADDOCK_INLINE void refuse_path(std::string_view path, std::string_view reason) {
  constexpr std::size_t shown_bytes = 300;
  throw PathError(concat({"the path '", printable(abridge(path, shown_bytes)), "' ", reason}));
}

PADDOCK_INLINE std::string join_path(std::string_view folder, std::string_view name) {
  if (folder == ".") return std::string(name);
  return name == "." ? std::string(folder) : concat({folder, "/", name});
}

}  // namespace paddock::detail
