#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include <paddock/detail/models/replay/limits.hpp>

namespace paddock {

/// Says what else varies between runs. Only `folders` changes what is recorded, so the others can be added later.
struct ReplayOptions {
  /// Patterns of text to pass over. `#` stands for a number, `*` for a word, and `**` for the rest of the line. A
  /// backslash makes the next character literal. An example is "ticket T-# for *".
  std::vector<std::string> ignore{};
  /// Host folders that may move, each under a name. The file holds the name in place of the path.
  std::map<std::string, std::filesystem::path> folders{};
  /// Rewrites each recorded and each actual text before they are compared. It is called by one thread at a time.
  std::function<std::string(std::string)> normalize{};
  bool compare_dates = false;  ///< Whether another date or time of day is a mismatch.
};

}  // namespace paddock
