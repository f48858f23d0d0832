#pragma once

#include <fnmatch.h>
#include <glob.h>

#include <clocale>
#include <filesystem>
#include <string>
#include <vector>

// The shell's patterns for file names.
namespace paddock::detail::os {

/// Compares bytes, as git does, whatever the program's locale is.
inline bool glob_matches(const std::string& pattern, const std::string& name) {
  static auto* const bytewise = ::newlocale(LC_ALL_MASK, "C", nullptr);
  auto* const own = ::uselocale(bytewise);
  const bool matches = ::fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
  ::uselocale(own);
  return matches;
}

/// The paths that match, in any order. A link among them may lead nowhere.
inline std::vector<std::filesystem::path> glob(const std::string& pattern) {
  glob_t found{};
  std::vector<std::filesystem::path> paths;
  if (::glob(pattern.c_str(), GLOB_NOSORT, nullptr, &found) == 0) {
    paths.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  }
  ::globfree(&found);
  return paths;
}

}  // namespace paddock::detail::os
