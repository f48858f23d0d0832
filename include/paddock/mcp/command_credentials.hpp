#pragma once

#include <string>
#include <vector>

#include <paddock/core/config.hpp>

namespace paddock {

/// A credential that is written out in a command, where process lists and logs would show it.
struct CommandCredential {
  std::string place{};   ///< The flag or variable that it follows, or "a URL" or "a word". Never the value.
  bool certain = false;  ///< If false, the value is short and may be an ordinary word.
};

/// Finds the credentials in an MCP server's command or URL. A reference such as `$TOKEN` does not count.
[[nodiscard]] PADDOCK_INLINE std::vector<CommandCredential> credentials_in(const std::vector<std::string>& command);

namespace detail {
class Masker;

/// Adds the credentials in `command` to `masker`.
PADDOCK_INLINE void hide_credentials_in(const std::vector<std::string>& command, Masker& masker);

}  // namespace detail
}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/mcp/command_credentials.ipp>
#endif
