#pragma once

#include <paddock/capabilities/filesystem.hpp>

#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/capabilities/patch/patch_plan.hpp>
#include <paddock/detail/core/image_format.hpp>
#include <paddock/detail/core/ranges.hpp>
#include <paddock/sandbox/session.hpp>

namespace paddock {
namespace detail {

inline constexpr std::string_view patch_description =
    R"(Creates, edits, moves and deletes text files. The whole patch applies, or none of it. Write it as plain text:

*** Begin Patch
*** Add File: docs/new.md
+every line of a new file starts with a plus
*** Update File: src/old.py
*** Move to: src/renamed.py
@@ def total(items):
     count = 0
-    return None
+    return count
*** Delete File: unused.txt
*** End Patch

Paths start at the working folder. "Move to" is optional. Each hunk starts with @@, optionally followed by a whole earlier line of the file that narrows down the place; there are no line numbers. Its lines start with a space (context), - or +. Copy about three lines of context exactly on each side, and keep hunks in file order. Put "*** End of File" after a hunk that belongs at the very end.)";

inline constexpr std::string_view patch_grammar = R"(start: "*** Begin Patch\n" section+ "*** End Patch" "\n"?
section: "*** Add File: " PATH ADDED*
       | "*** Delete File: " PATH
       | "*** Update File: " PATH (edits | "*** Move to: " PATH edits?)
edits: (ANCHOR | ADDED | KEPT_OR_REMOVED)+ "*** End of File\n"?
PATH: /[^\n]+\n/
ANCHOR: /@@[^\n]*\n/
ADDED: /\+[^\n]*\n/
KEPT_OR_REMOVED: /[ -][^\n]*\n/
)";

inline Attachment load_image(const Filesystem::Image& image, ToolContext& call) {
  const std::string bytes = call.sandbox().read(image.path, limits::image_bytes);
  const std::string_view type = image_media_type(bytes);
  if (type.empty()) throw SandboxError(image.path + " is not a PNG, JPEG, GIF or WebP image. Convert it to one");
  if (!is_whole_image(type, bytes)) throw SandboxError(image.path + " is cut short. It may still be being written");
  return Attachment::image(type, bytes);
}

inline bool patch_needs_approval(const Approval<Patch>& ask, RunContext& run, const std::string& text) {
  Patch patch;
  try {
    patch = Patch::parse(text);
    for (auto& operation : patch.operations) {
      const auto last = operation.hunks.empty() ? Symlinks::no_follow : Symlinks::follow;
      operation.path = run.sandbox().resolve(operation.path, Access::write, last);
      if (auto& to = operation.move_to) to = run.sandbox().resolve(*to, Access::write, Symlinks::no_follow);
    }
  } catch (const PatchError&) {
    return false;  // The call will fail without changing anything, and the model will be told why.
  } catch (const PathError&) {
    return true;  // The path may be valid by the time the call runs.
  }
  return ask(run, patch);
}

}  // namespace detail

PADDOCK_INLINE std::string apply_patch(const Session& sandbox, const Patch& patch) {
  detail::PatchPlan plan(sandbox);
  detail::FileTransaction changes(sandbox);
  std::vector<std::string> report;
  std::string error_prefix;
  try {
    for (const auto& operation : patch.operations) {
      error_prefix = operation.path + ": ";
      report.push_back(plan.add(operation));
    }
    error_prefix.clear();
    plan.execute(changes);
  } catch (const SandboxUnavailableError&) {
    changes.roll_back();
    throw;
  } catch (const std::exception& error) {
    const std::string not_restored = changes.roll_back();
    throw PatchError(detail::concat(
        {error_prefix, error.what(),
         not_restored.empty() ? "\nNo file was changed." : "\nThese could not be put back: ", not_restored}));
  }
  changes.commit();
  return detail::join_texts(report, "\n");
}

PADDOCK_INLINE std::tuple<Tool<"view_image">, Tool<"apply_patch">> Filesystem::tools() const {
  auto image_options = view_image;
  if (image_options.effect == Effect::unknown) image_options.effect = Effect::idempotent;

  ToolOptions<std::string> patch_options{
      .is_enabled = apply_patch.is_enabled,
      .timeout = apply_patch.timeout,
      .concurrent = apply_patch.concurrent,
      .effect = apply_patch.effect == Effect::unknown ? Effect::workspace : apply_patch.effect,
      .errors_end_run = apply_patch.errors_end_run,
      .guardrails = apply_patch.guardrails,
      .defer_loading = apply_patch.defer_loading,
      .max_output_tokens = apply_patch.max_output_tokens};
  if (!apply_patch.needs_approval.never()) {
    patch_options.needs_approval = [ask = apply_patch.needs_approval](RunContext& run, const std::string& text) {
      return detail::patch_needs_approval(ask, run, text);
    };
  }
  return {tool<"view_image">("Shows you a PNG, JPEG, GIF or WebP image from the workspace.", &detail::load_image,
                             std::move(image_options)),
          text_tool<"apply_patch">(
              std::string(detail::patch_description), {"patch", std::string(detail::patch_grammar)},
              [](const std::string& text, ToolContext& call) {
                return paddock::apply_patch(call.sandbox(), Patch::parse(text));
              },
              std::move(patch_options))};
}

}  // namespace paddock
