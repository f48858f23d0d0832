#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/detail/io/ascii.hpp>
#include <paddock/detail/sandbox/file_status.hpp>
#include <paddock/sandbox/driver.hpp>

// For the backends whose file calls are shell scripts.
namespace paddock::detail::script_files {

/// Throws with the cause at the end of a tool's message. The rest names paths as only the script sees them.
[[noreturn]] inline void throw_tool_error(std::string_view verb, std::string_view path, std::string_view message) {
  message = ascii::trim(message);
  if (const auto colon = message.rfind(": "); colon != std::string_view::npos) message.remove_prefix(colon + 2);
  throw SandboxError(
      concat({"cannot ", verb, " '", printable(abridge(path, 300)), "': ", printable(abridge(message, 300))}));
}

/// The folders that lead to `path`, outermost first, without the root.
inline std::vector<std::string> way_to(const std::string& path) {
  std::vector<std::string> folders;
  for (auto end = path.find('/', 1); end != std::string::npos; end = path.find('/', end + 1)) {
    folders.push_back(path.substr(0, end));
  }
  return folders;
}

inline bool is_name(std::string_view text) {
  return !text.empty() && text != "." && text != ".." && text.find_first_of("/\0", 0, 2) == std::string_view::npos;
}

/// With the targets of hard links.
inline std::vector<std::string> paths_in(std::span<const NewEntry> entries) {
  std::vector<std::string> paths;
  for (const NewEntry& entry : entries) {
    paths.push_back(entry.path);
    if (entry.kind == NewEntry::Kind::hard_link) paths.push_back(entry.target);
  }
  return paths;
}

/// A file's time, from the digits before and after its point.
inline std::int64_t nanoseconds_of(std::string_view seconds, std::string_view fraction) {
  return file_time_ns(ascii::number<std::int64_t>(seconds).value_or(0),
                      ascii::number<std::uint32_t>(fraction.substr(0, 9)).value_or(0));
}

}  // namespace paddock::detail::script_files
