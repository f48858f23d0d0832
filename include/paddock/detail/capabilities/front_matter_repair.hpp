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
#include <paddock/detail/capabilities/text.hpp>
#include <paddock/detail/core/ascii.hpp>

namespace paddock::detail {

/// People write a skill's front matter as lines of `key: text`, which is often not YAML, or means something else in
/// it. This rewrites such lines as the YAML that was meant. Every line keeps its number.
class FrontMatterRepair {
 public:
  /// Each line of `written` ends in LF.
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
  /// Empty unless the line starts an entry of the outermost map.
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

  /// `entry` is a key's line and those that continue it, or what precedes the first key.
  void add(std::string entry) {
    const std::string key = ascii::lower(key_of(entry));
    const auto line_count = static_cast<std::size_t>(std::ranges::count(entry, '\n'));
    if (key == "name" || key == "description" || key == "disable-model-invocation") {
      entry.replace(0, key.size(), key);
    } else if (!key.empty() && !is_yaml_map(entry)) {
      entry.assign(line_count, '\n');  // nothing reads this key
    }
    if (const auto text = key == "description" ? bare_text(entry) : std::nullopt) {
      entry = concat({key, ": ", dump_json(*text), std::string(line_count, '\n')});
    }
    yaml_ += entry;
  }

  /// The value as it is written, unless it is meant as YAML: quoted, a block, a list, an alias or nothing.
  std::optional<std::string> bare_text(const std::string& entry) {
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
      const std::size_t comment = line.find(" # ");  // "#12" is text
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
