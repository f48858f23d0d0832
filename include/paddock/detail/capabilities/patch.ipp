#pragma once

#include <paddock/capabilities/patch.hpp>

#include <utility>

#include <paddock/capabilities/limits.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/lines.hpp>

namespace paddock {
namespace detail {

class PatchParser {
 public:
  explicit PatchParser(std::string_view text) : lines_(lines::split(lines::trim_end(lines::without_bom(text)))) {}

  Patch parse() {
    skip_blank_lines();
    if (at_ < lines_.size() && marker().starts_with("*** Begin Patch\r")) {
      throw PatchError("the patch's lines must end in LF or CRLF, not in CR alone");
    }
    if (at_ == lines_.size() || marker() != "*** Begin Patch") {
      throw PatchError("the patch must start with the line '*** Begin Patch'");
    }
    if (lines::trim(lines_.back()) != "*** End Patch") {
      throw PatchError("the patch must end with the line '*** End Patch'");
    }
    ++at_;
    Patch patch;
    for (skip_blank_lines(); !done(); skip_blank_lines()) {
      if (patch.operations.size() == limits::patch_operations) {
        fail(concat({"a patch may have at most ", std::to_string(limits::patch_operations), " sections"}));
      }
      patch.operations.push_back(operation());
    }
    if (patch.operations.empty()) throw PatchError("the patch has no Add File, Update File or Delete File section");
    return patch;
  }

 private:
  using Operation = Patch::Operation;

  [[nodiscard]] bool done() const { return at_ + 1 >= lines_.size(); }
  [[nodiscard]] std::string_view line() const { return lines::without_ending(lines_[at_]); }
  [[nodiscard]] std::string_view marker() const { return lines::trim(lines_[at_]); }
  [[nodiscard]] bool at_section_end() const { return done() || line().starts_with("***"); }

  void skip_blank_lines() {
    while (at_ < lines_.size() && marker().empty()) ++at_;
  }

  [[noreturn]] void fail(std::string_view reason) const {
    constexpr std::size_t quoted_bytes = 120;
    throw PatchError(
        concat({"line ", std::to_string(at_ + 1), " of the patch, '", utf8_head(line(), quoted_bytes), "': ", reason}));
  }

  std::optional<std::string> path_after(std::string_view header) {
    if (!marker().starts_with(header)) return std::nullopt;
    const std::string_view path = lines::trim(marker().substr(header.size()));
    if (path.empty()) fail("the path is missing");
    ++at_;
    return std::string(path);
  }

  Operation operation() {
    if (auto path = path_after("*** Add File:")) {
      return {.kind = Operation::Kind::add, .path = std::move(*path), .content = added_content()};
    }
    if (auto path = path_after("*** Delete File:")) {
      expect_header("nothing may follow Delete File");
      return {.kind = Operation::Kind::remove, .path = std::move(*path)};
    }
    auto path = path_after("*** Update File:");
    if (!path) fail("expected '*** Add File: PATH', '*** Update File: PATH' or '*** Delete File: PATH'");
    Operation update{.path = std::move(*path), .move_to = path_after("*** Move to:")};
    for (skip_lines_between_hunks(); !at_section_end(); skip_lines_between_hunks()) update.hunks.push_back(hunk());
    if (update.hunks.empty() && !update.move_to) fail("Update File needs a hunk before this line");
    return update;
  }

  void expect_header(std::string_view otherwise) {
    skip_blank_lines();
    if (!marker().starts_with("***")) fail(otherwise);
  }

  std::string added_content() {
    std::string content;
    for (; line().starts_with('+'); ++at_) content.append(line().substr(1)).push_back('\n');
    expect_header("each line of an added file must start with '+', blank ones too");
    return content;
  }

  /// Blank lines before a marker are padding. Other blank lines are context for a hunk that has no '@@' line.
  void skip_lines_between_hunks() {
    const std::size_t start = at_;
    skip_blank_lines();
    if (!at_section_end() && !line().starts_with("@@")) at_ = start;
  }

  Patch::Hunk hunk() {
    Patch::Hunk result;
    for (; line().starts_with("@@"); ++at_) {
      const std::string_view anchor = line().substr(line().starts_with("@@ ") ? 3 : 2);
      if (!lines::trim(anchor).empty()) result.anchors.emplace_back(anchor);
    }
    for (; !at_section_end() && !line().starts_with("@@") && marker() != end_of_file; ++at_) {
      result.lines.push_back(hunk_line());
    }
    if (result.lines.empty()) fail("the hunk before this line is empty");
    result.at_end = marker() == end_of_file;
    if (result.at_end) ++at_;
    return result;
  }

  [[nodiscard]] Patch::Line hunk_line() const {
    using Kind = Patch::Line::Kind;
    if (line().empty()) return {};
    const char sign = line().front();
    if (sign != ' ' && sign != '-' && sign != '+') fail("each line of a hunk must start with a space, '-' or '+'");
    return {sign == ' ' ? Kind::context : sign == '-' ? Kind::removed : Kind::added, std::string(line().substr(1))};
  }

  static constexpr std::string_view end_of_file = "*** End of File";

  std::vector<std::string_view> lines_;  // The last one is the End Patch line, which ends every loop.
  std::size_t at_ = 0;
};

}  // namespace detail

PADDOCK_INLINE Patch Patch::parse(std::string_view text) {
  if (text.size() > limits::patch_bytes) {
    throw PatchError("the patch is larger than " + std::to_string(limits::patch_bytes / limits::mib) + " MiB");
  }
  return detail::PatchParser(text).parse();
}

}  // namespace paddock
