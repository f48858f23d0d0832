#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include <yaml-cpp/yaml.h>

#include <paddock/capabilities/limits.hpp>
#include <paddock/core/error.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/capabilities/front_matter_repair.hpp>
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
  const std::string& yaml = repair.yaml();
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
            skill_field(matter, "description", limits::skill_description_bytes), repair.warning()};
  } catch (const YAML::Exception& error) {
    throw SkillError(
        concat({"line ", std::to_string(error.mark.line + 1), " is not valid YAML (", error.msg, "). ", hint}));
  }
}

}  // namespace paddock::detail
