#pragma once

#include <string>
#include <string_view>

namespace paddock::detail::script_text {

/// One word of a shell script, with a space before it.
inline std::string word(std::string_view text) {
  std::string quoted = " '";
  for (const char c : text) c == '\'' ? quoted.append(R"('\'')") : quoted.append(1, c);
  return quoted + '\'';
}

}  // namespace paddock::detail::script_text
