#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/capabilities/limits.hpp>
#include <paddock/capabilities/patch.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/capabilities/patch/confusables.hpp>
#include <paddock/detail/capabilities/patch/hunk_locator.hpp>
#include <paddock/detail/capabilities/patch/indentation.hpp>
#include <paddock/detail/core/lines.hpp>

namespace paddock::detail {

struct PatchedFile {
  std::string content{};
  std::vector<std::string> notes{};  ///< Tells the model how each ambiguity in the hunks was resolved.
};

/// Throws PatchError if the hunks would leave the file with mixed encodings.
inline void check_patch_encoding(std::string_view content, std::span<const Patch::Hunk> hunks) {
  if (content.find('\0') != std::string_view::npos) {
    throw PatchError("the file holds NUL bytes, so it is binary or UTF-16. A patch can only edit UTF-8 text");
  }
  const auto is_ascii = [](const Patch::Line& line) { return confusables::is_ascii(line.text); };
  const auto all_ascii = [&](const Patch::Hunk& hunk) { return std::ranges::all_of(hunk.lines, is_ascii); };
  if (!std::ranges::all_of(hunks, all_ascii) && to_utf8(content) != content) {
    throw PatchError("the file is not UTF-8, so a patch can only match and add ASCII lines");
  }
}

/// Builds the new content of one file by applying its hunks in order.
class FilePatcher {
 public:
  FilePatcher(std::string_view content, std::span<const Patch::Hunk> hunks, std::string_view name)
      : body_(lines::without_bom(content)),
        file_(lines::split(body_)),
        locator_(file_, hunks),
        bom_bytes_(content.size() - body_.size()),
        result_{std::string(content.substr(0, bom_bytes_))},
        ending_(!file_.empty() && file_.front().ends_with("\r\n") ? "\r\n" : "\n"),
        dominant_style_(indentation::dominant_style(file_)),
        is_makefile_(indentation::is_makefile(name)),
        is_python_(indentation::is_python(name, file_.empty() ? "" : file_.front())) {
    result_.content.reserve(content.size());
  }

  void apply(const Patch::Hunk& hunk) {
    ++hunk_number_;
    try {
      const HunkLocator::Location location = locator_.locate(hunk, cursor_);
      if (!location.warning.empty()) add_note(location.warning);
      while (cursor_ < location.start) copy_line();
      edit(hunk, location.end);
    } catch (const PatchError& error) {
      throw PatchError(concat({"hunk ", std::to_string(hunk_number_), ": ", error.what()}));
    }
  }

  PatchedFile finish() && {
    while (cursor_ < file_.size()) copy_line();
    if (!body_.empty() && !body_.ends_with('\n')) result_.content.resize(result_.content.size() - last_ending_bytes_);
    // If no line keeps the old indentation style, the patch is converting the file on purpose.
    if (mixing_hunk_ != 0 && has_dominant_style_) report_mixed_styles();
    return std::move(result_);
  }

 private:
  using Kind = Patch::Line::Kind;
  using Style = indentation::Style;

  void edit(const Patch::Hunk& hunk, std::size_t end) {
    indentation::Mapping mapping;
    bool is_mixed_already = false;
    bool has_spaces_already = false;
    std::size_t at = cursor_;
    for (const auto& line : hunk.lines) {
      if (line.kind == Kind::added || at == end) continue;
      is_mixed_already |= has_other_style(file_[at]);
      has_spaces_already |= file_[at].starts_with(' ');
      mapping.learn(line.text, file_[at++], line.kind == Kind::removed);
    }
    bool reindented = false;
    // Each removed line, as written in the hunk and as found in the file.
    std::deque<std::pair<std::string_view, std::string_view>> replaced;
    for (const auto& line : hunk.lines) {
      if (line.kind == Kind::removed) {
        replaced.emplace_back(lines::trim(line.text), lines::trim(file_[cursor_]));
        take_line();
      }
      if (line.kind == Kind::context) replaced.clear();
      if (line.kind == Kind::context && cursor_ < end) copy_line();
      if (line.kind != Kind::added) continue;
      std::string text = reindent(line.text, mapping);
      reindented |= text != line.text;
      if (!replaced.empty()) {
        const std::size_t indent = indentation::of(text).size();
        const auto [typed, original] = replaced.front();
        text = text.substr(0, indent) +
               confusables::restore_original_characters(original, typed, std::string_view(text).substr(indent));
        replaced.pop_front();
      }
      if (is_makefile_ && !has_spaces_already && indentation::is_broken_recipe(last_line(), text)) {
        throw PatchError("it starts a line of a recipe with spaces, and make needs a tab there");
      }
      if (mixing_hunk_ == 0 && !is_mixed_already && has_other_style(text)) mixing_hunk_ = hunk_number_;
      append_line(text);
    }
    if (reindented) add_note(concat({"was given the file's indentation: ", mapping.difference(), "."}));
  }

  static std::string reindent(const std::string& line, indentation::Mapping& mapping) {
    if (lines::trim(line).empty()) return line;
    const std::string_view indent = indentation::of(line);
    const auto translated = mapping.apply(indent);
    if (!translated) {
      throw PatchError(concat({mapping.difference(), ", so it is unclear how to indent the added lines. ",
                               "Copy the file's indentation exactly"}));
    }
    return concat({*translated, std::string_view(line).substr(indent.size())});
  }

  [[nodiscard]] bool has_other_style(std::string_view line) const {
    const Style style = indentation::style_of(line);
    return dominant_style_ != Style::none && style != Style::none && style != dominant_style_;
  }

  void report_mixed_styles() {
    if (is_makefile_) return;  // A makefile correctly uses both tabs and spaces.
    const std::string what =
        concat({"indents with ", indentation::name_of(dominant_style_ == Style::tabs ? Style::spaces : Style::tabs),
                ", but the file is indented with ", indentation::name_of(dominant_style_)});
    hunk_number_ = mixing_hunk_;
    if (!is_python_) return add_note(what + ".");
    throw PatchError(concat({"hunk ", std::to_string(hunk_number_), ": it ", what, ", and Python refuses a mixture"}));
  }

  void add_note(std::string_view text) {
    auto& notes = result_.notes;
    if (notes.size() < limits::patch_notes) {
      notes.push_back(concat({"hunk ", std::to_string(hunk_number_), " ", text}));
    } else if (notes.size() == limits::patch_notes) {
      notes.emplace_back("more notes on this file are left out. Read it to check the result.");
    }
  }

  [[nodiscard]] std::string_view last_line() const { return std::string_view(result_.content).substr(last_start_); }

  /// Appends a line to the result. An added line gets the line ending of the file's preceding line.
  void append_line(std::string_view text) {
    last_start_ = result_.content.size();
    result_.content.append(bom_bytes_ > 0 && last_start_ == bom_bytes_ ? lines::without_bom(text) : text);
    result_.content.append(ending_);
    last_ending_bytes_ = ending_.size();
    has_dominant_style_ = has_dominant_style_ || indentation::style_of(text) == dominant_style_;
  }

  std::string_view take_line() {
    if (file_[cursor_].ends_with('\n')) ending_ = lines::ending(file_[cursor_]);
    return lines::without_ending(file_[cursor_++]);
  }

  void copy_line() { append_line(take_line()); }

  std::string_view body_;
  std::vector<std::string_view> file_;
  HunkLocator locator_;
  std::size_t bom_bytes_;
  PatchedFile result_;
  std::string_view ending_;
  Style dominant_style_;
  bool is_makefile_;
  bool is_python_;
  bool has_dominant_style_ = false;  // Whether any line of the result uses that style.
  std::size_t hunk_number_ = 0;      // The number of the current hunk, counted from 1.
  std::size_t mixing_hunk_ = 0;      // The first hunk that adds a line in the other style, or 0.
  std::size_t cursor_ = 0;
  std::size_t last_start_ = 0;
  std::size_t last_ending_bytes_ = 0;
};

/// Returns `content` with `hunks` applied. Bytes that the hunks do not mention are unchanged. The file's `name` decides
/// whether tabs are significant, as in a makefile. Throws PatchError.
inline PatchedFile apply_hunks(std::string_view content, std::span<const Patch::Hunk> hunks,
                               std::string_view name = {}) {
  check_patch_encoding(content, hunks);
  FilePatcher patcher(content, hunks, name);
  for (const auto& hunk : hunks) patcher.apply(hunk);
  return std::move(patcher).finish();
}

}  // namespace paddock::detail
