#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include <yaml-cpp/yaml.h>

#include <paddock/capabilities/limits.hpp>
#include <paddock/core/error.hpp>
#include <paddock/core/json.hpp>
#include <paddock/core/name.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/core/lines.hpp>

namespace paddock::detail {

/// One skill is invalid. The other skills can still be used.
struct SkillError : Error {
  using Error::Error;
};

/// The name and the description from a skill's front matter. Either may be empty.
struct SkillMetadata {
  std::string name;
  std::string description;
  std::string warning;  ///< Set if a comment may have cut the description short.
};

/// People often write a skill's front matter as `key: text` lines that are invalid YAML, or that YAML reads
/// differently. This class rewrites such lines as the YAML that was intended, and preserves line numbers.
struct FrontMatterRepair {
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

  std::string yaml;
  std::string warning;  ///< Set if a comment may have cut the description short.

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
    yaml += entry;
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
    auto number = std::ranges::count(yaml, '\n');
    for (const auto whole : lines::split(std::string_view(entry).substr(entry.find(':') + 1))) {
      ++number;
      const std::string line = concat({" ", lines::trim(whole), " "});
      if (whole.starts_with('#') && !text.empty()) continue;
      const std::size_t comment = line.find(" # ");  // The space is required, because "#12" is ordinary text.
      if (comment != std::string::npos && comment > 0) {
        warning = concat({"line ", std::to_string(number), " has ' # ', which starts a comment. If the rest of it ",
                          "belongs to the description, put that in quotes"});
      }
      text += line.substr(0, comment);
    }
    text = std::string(lines::trim(text));
    return text.empty() || text == "~" || text == "null" ? std::nullopt : std::optional(text);
  }
};

/// Returns the text between the two `---` lines. Each line before it becomes a blank line, so that line numbers in YAML
/// errors match the file.
inline std::string front_matter(std::string_view file) {
  std::string yaml;
  bool open = false;
  for (const auto line : lines::split(lines::without_bom(file))) {
    const auto text = lines::trim_end(line);
    if (open && (text == "---" || text == "...")) return yaml;
    yaml.append(open ? lines::without_ending(line) : "").push_back('\n');
    if (yaml.size() > limits::skill_front_matter_bytes) {
      throw SkillError("its front matter does not end within " + std::to_string(limits::skill_front_matter_bytes) +
                       " bytes");
    }
    if (open || text.empty()) continue;
    if (!lines::trim(text).starts_with("---")) return {};
    if (lines::trim(text) != "---") throw SkillError("its first line must be '---' alone, and end in LF or CRLF");
    open = true;
  }
  if (open) throw SkillError("its front matter has no closing '---' line");
  return {};
}

/// Returns a field's value collapsed to one line, so that it cannot pose as another part of the prompt.
inline std::string skill_field(const YAML::Node& matter, const char* key, std::size_t max_bytes) {
  const YAML::Node node = matter[key];
  if (!node || node.IsNull()) return {};
  if (!node.IsScalar()) throw SkillError(concat({"its ", key, " is not text. Put it in quotes"}));
  std::string value;
  for (const char c : lines::trim(node.Scalar())) {
    const bool blank = static_cast<unsigned char>(c) <= ' ';
    if (!blank || !value.ends_with(' ')) value.push_back(blank ? ' ' : c);
  }
  if (value.size() > max_bytes)
    throw SkillError(concat({"its ", key, " is longer than ", std::to_string(max_bytes), " bytes"}));
  return value;
}

inline SkillMetadata read_skill_metadata(std::string_view file) {
  if (file.find('\0') != std::string_view::npos) throw SkillError("it is not UTF-8. Save it as UTF-8");
  if (lines::trim(lines::without_bom(file)).empty()) throw SkillError("it is empty");
  const std::string written = front_matter(file);
  if (to_utf8(written) != written) throw SkillError("it is not UTF-8. Save it as UTF-8");
  // YAML forbids control characters, but yaml-cpp would silently drop the value.
  if (printable(written) != written) throw SkillError("its front matter holds a control character");
  const FrontMatterRepair repair(written);
  const std::string& yaml = repair.yaml;
  const std::string_view hint = yaml.find(":\u00A0") != std::string::npos
                                    ? "A colon is followed by a no-break space; use a plain one"
                                    : "Write 'key: value', with quotes around a value that holds ': '";
  try {
    const YAML::Node matter = YAML::Load(yaml);
    if (matter.IsNull()) return {};
    if (!matter.IsMap()) throw SkillError(concat({"its front matter has no keys. ", hint}));
    if (const YAML::Node hidden = matter["disable-model-invocation"]; hidden && hidden.as<bool>(false)) {
      throw SkillError("it sets disable-model-invocation, so the model is not to choose it");
    }
    return {skill_field(matter, "name", limits::skill_name_bytes),
            skill_field(matter, "description", limits::skill_description_bytes), repair.warning};
  } catch (const YAML::Exception& error) {
    throw SkillError(
        concat({"line ", std::to_string(error.mark.line + 1), " is not valid YAML (", error.msg, "). ", hint}));
  }
}

}  // namespace paddock::detail
