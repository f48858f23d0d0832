#pragma once

#include <set>
#include <string>
#include <string_view>
#include <utility>

#include <boost/algorithm/string/replace.hpp>

#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/engine/prompt_cache.hpp>
#include <paddock/detail/engine/run_scope.hpp>

namespace paddock::detail {

/// Keeps the parts of a sandbox agent's instructions as they were when the run began. A change to the instructions
/// would have the server read the whole history again at the full price.
class StableInstructions {
 public:
  StableInstructions(RunScope& scope, std::string root) : scope_(scope), root_(std::move(root)) {}

  /// Returns the first text that the run had for `part`. The model is told in a message how `text` differs from what it
  /// knows.
  [[nodiscard]] std::string first_with_notice(std::string_view part, std::string text) const {
    const std::string now = saved_form(std::move(text));
    const std::string kept = scope_.first_text(part, now);
    if (const auto before = scope_.machine.apply(keep_latest_text, part, now)) {
      const std::string notice = concat({"[Automatic notice] Your instructions are out of date.",
                                         lines_missing_from(now, *before, "\nThis no longer holds:"),
                                         lines_missing_from(*before, now, "\nThis holds now:")});
      scope_.machine.apply(add_sandbox_notice, boost::replace_all_copy(notice, root_mark, root_));
    }
    return boost::replace_all_copy(kept, root_mark, root_);
  }

  /// A new summary mostly holds what this very run has taught, so the model is told only of changes to what precedes
  /// it, such as the folder, which a copy of the run under another id may not share.
  [[nodiscard]] std::string first_memory(std::string_view part, const std::string& text) const {
    const std::string kept = scope_.first_text(part, saved_form(text));
    if (!kept.empty() && !text.empty()) {
      (void)first_with_notice(concat({"use of ", part}), text.substr(0, text.find("\n<memory_summary>\n")));
    }
    return boost::replace_all_copy(kept, root_mark, root_);
  }

 private:
  static constexpr std::string_view root_mark = "${paddock_workspace}";

  /// The root may be a path on the host, which saved state must not hold.
  [[nodiscard]] std::string saved_form(std::string text) const {
    return boost::replace_all_copy(scope_.mask(std::move(text)), root_, root_mark);
  }

  /// Returns the lines of `text` that `other` lacks, under `heading`, or nothing if there are none.
  static std::string lines_missing_from(std::string_view other, std::string_view text, std::string_view heading) {
    const auto others = ascii::split(other, "\n");
    const std::set<std::string_view> known(others.begin(), others.end());
    std::string list;
    for (const std::string_view line : ascii::split(text, "\n")) {
      if (!known.contains(line)) list += concat({"\n", line});
    }
    return list.empty() ? list : concat({heading, list});
  }

  RunScope& scope_;
  std::string root_;
};

}  // namespace paddock::detail
