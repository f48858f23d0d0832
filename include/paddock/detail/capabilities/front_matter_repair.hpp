#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include <yaml-cpp/yaml.h>

#include <paddock/core/json.hpp>
#include <paddock/core/name.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/core/lines.hpp>

namespace paddock::detail {

/// People often write a skill's front matter as `key: text` lines that are invalid YAML, or that YAML reads
/// differently. This class rewrites such lines as the YAML that was intended, and preserves line numbers.
class FrontMatterRepair {
 public:
  /// Each line of `written` must end in LF.
  explicit FrontMatterRepair(std::string_view written) {
    std::string entry;
    for (const auto line : lines::split(written)) {
      if (!key_of(line).empty()) {
        add(entry);
        entry.clear();
      }
      entry += line;
    }
    add(entry);
  }

  [[nodiscard]] const std::string& yaml() const { return yaml_; }
  [[nodiscard]] const std::string& warning() const { return warning_; }

 private:
  /// Returns the key if the line starts a top-level entry, and otherwise an empty string.
  static std::string_view key_of(std::string_view line) {
    const std::size_t colon = line.find(':');
    if (colon == std::string_view::npos || !is_word_char(line.front())) return {};
    const std::string_view key = lines::trim_end(line.substr(0, colon));
    return std::ranges::all_of(key, [](char c) { return is_word_char(c) || c == '-'; }) ? key : std::string_view();
  }

  static bool is_yaml_map(const std::string& text) {
    try {
      const YAML::Node node = YAML::Load(text);
      return node.IsMap() && node.size() == 1;
    } catch (const YAML::Exception&) {
      return false;
    }
  }

  /// `entry` is a key's line with its continuation lines, or the text before the first key.
  void add(std::string entry) {
    const std::string key = ascii::lower(key_of(entry));
    const auto line_count = static_cast<std::size_t>(std::ranges::count(entry, '\n'));
    if (key == "name" || key == "description" || key == "disable-model-invocation") {
      entry.replace(0, key.size(), key);
    } else if (!key.empty() && !is_yaml_map(entry)) {
      entry.assign(line_count, '\n');  // paddock does not use this key, so its syntax error is ignored.
    }
    if (const auto text = key == "description" ? literal_value(entry) : std::nullopt) {
      entry = concat({key, ": ", dump_json(*text), std::string(line_count, '\n')});
    }
    yaml_ += entry;
  }

  /// Returns the value as literal text, or nothing if it is meant as YAML: a quoted string, a block, a list, an alias
  /// or null.
  std::optional<std::string> literal_value(const std::string& entry) {
    const std::string_view value = lines::trim(std::string_view(entry).substr(entry.find(':') + 1));
    const bool is_quoted = value.find_first_of("\"'") == 0;
    const bool is_block =
        value.find_first_of("|>") == 0 && value.find_first_not_of("+-0123456789 \t", 1) == value.find_first_of("#\n");
    const bool is_list = value.starts_with('[') && value.find(']') == value.size() - 1;
    const bool is_alias = value.starts_with('*') && value.find_first_of("* ", 1) == std::string_view::npos;
    if (is_block || is_list || is_alias || (is_quoted && is_yaml_map(entry))) return std::nullopt;

    std::string text;
    auto number = std::ranges::count(yaml_, '\n');
    for (const auto whole : lines::split(std::string_view(entry).substr(entry.find(':') + 1))) {
      ++number;
      const std::string line = concat({" ", lines::trim(whole), " "});
      if (whole.starts_with('#') && !text.empty()) continue;
      const std::size_t comment = line.find(" # ");  // The space is required, because "#12" is ordinary text.
      if (comment != std::string::npos && comment > 0) {
        warning_ = concat({"line ", std::to_string(number), " has ' # ', which starts a comment. If the rest of it ",
                           "belongs to the description, put that in quotes"});
      }
      text += line.substr(0, comment);
    }
    text = std::string(lines::trim(text));
    return text.empty() || text == "~" || text == "null" ? std::nullopt : std::optional(text);
  }

  std::string yaml_;
  std::string warning_;
};

}  // namespace paddock::detail
