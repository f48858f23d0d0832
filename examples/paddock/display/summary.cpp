#include "summary.hpp"

#include <algorithm>

#include "../approvals.hpp"
#include "../assembly.hpp"
#include "../credentials.hpp"
#include "changes.hpp"

namespace program {
namespace {

void offer(const Context& context, std::string_view purpose, const std::string& name, const std::string& arguments) {
  constexpr std::size_t purpose_columns = 18;
  context.console.say(padded(purpose, purpose_columns) + context.command(name, arguments));
}

void show_work(const pd::ChangeSummary& summary, const Launch& flags, Console& console) {
  if (!summary.changes.empty()) {
    console.say("Changed " + counted(summary.changes.size(), "file") + " in " + flags.mount.value_or("the sandbox") +
                ":");
    show_changes(console, summary.changes);
  }
  show_left_out(console, flags.mount ? "Changed, but not in the diff:" : "Changed, but left out:", summary.left_out);
  warn_of_credentials(console, summary.credentials);
  const bool have_arrived = std::ranges::all_of(summary.branches, &pd::Branch::already_there);
  show_branches(console,
                have_arrived ? "Your repository has the agent's commits:" : "The agent's commits will arrive as:",
                summary.branches);
  for (const auto& [repository, follows] : flags.mount ? std::span(summary.moved_heads) : std::span<pd::MovedHead>()) {
    console.say("The files" + (repository == "." ? "" : " of " + on_one_line(repository)) +
                    " no longer match your HEAD, which has not moved. They follow " + follows + ".",
                Style::yellow);
  }
  if (!summary.changes.empty() || !summary.left_out.empty() || !summary.branches.empty()) console.say();
}

void offer_changes(const pd::RunSummary& run, const pd::ChangeSummary& summary, const Launch& flags,
                   const Context& context) {
  const bool has_ignored =
      std::ranges::count(summary.left_out, pd::LeftOut::Reason::ignored, &pd::LeftOut::reason) != 0;
  const bool only_ignored = summary.changes.empty() && has_ignored;
  const std::string arguments = run.id + (only_ignored ? " --include-ignored" : "");
  const bool has_files = !summary.changes.empty() || has_ignored;
  if (has_files) offer(context, "See the changes:", "diff", arguments);
  if (flags.workspace && (has_files || !summary.branches.empty())) {
    offer(context, "Apply them:", "apply", summary.branches.empty() ? arguments : run.id);
  }
  if (flags.mount && has_files) offer(context, "Take them back:", "undo", run.id);
  const bool has_history =
      std::ranges::count(summary.left_out, pd::LeftOut::Reason::history, &pd::LeftOut::reason) != 0;
  if (!flags.project() || has_history) offer(context, "Get the files:", "export", run.id + " paddock-" + run.id);
}

void offer_resume(const pd::RunSummary& run, const Context& context) {
  const std::string& id = run.id;
  if (run.live) return;
  if (run.status == pd::RunStatus::completed) return offer(context, "Follow up:", "resume", id + " \"MESSAGE\"");
  if (run.pending.empty()) return offer(context, "Go on:", "resume", id);
  offer(context, "Approve:", "resume", id + " --approve");
  offer(context, "Reject:", "resume", id + " --reject \"REASON\"");
}

/// Returns a sentence on the share of input tokens that the server read from its cache, rounded down.
std::string cached_share(const pd::Usage& usage) {
  if (usage.input_tokens <= 0) return {};
  const double share = 100 * static_cast<double>(usage.cached_tokens) / static_cast<double>(usage.input_tokens);
  return " " + std::to_string(static_cast<int>(std::clamp(share, 0.0, 100.0))) + "% of the input was cached.";
}

}  // namespace

std::string describe(const Launch& flags) {
  std::string workspace = "an empty workspace";
  if (flags.workspace) workspace = "a copy of " + *flags.workspace;
  if (flags.mount) workspace = *flags.mount + " itself";
  if (flags.from) workspace = "a copy of the snapshot " + short_id(*flags.from);
  return flags.model + " in " + workspace + " (" + flags.backend + ")";
}

std::string describe(const pd::RunParent& parent) {
  return "forked from " + on_one_line(parent.run_id) + " at step " + std::to_string(parent.step);
}

std::optional<pd::ChangeSummary> changes_of(const pd::RunSummary& run, const Launch& flags, const Context& context) {
  if (run.snapshot_id.empty()) return std::nullopt;
  try {
    pd::ChangeSummary summary =
        context.state.snapshots().summarize(run.first_snapshot_id, run.snapshot_id, workspace_manifest(flags),
                                            {.name = run.id, .record = context.state.apply_record(run.id)});
    add_remembered(summary.credentials, run, context);
    return summary;
  } catch (const pd::Error& error) {
    context.console.warn(std::string("cannot tell what changed: ") + error.what());
    return std::nullopt;
  }
}

Outcome conclude(const pd::RunSummary& run, const Launch& flags, const Context& context) {
  Console& console = context.console;
  console.say();
  if (!run.pending.empty()) {
    show_pending(console, run.pending);
    console.say();
  }
  const auto summary = changes_of(run, flags, context);
  if (summary) show_work(*summary, flags, console);
  const bool is_idle = summary && summary->changes.empty() && summary->left_out.empty() && summary->branches.empty();
  console.say("Run " + run.id + " " + std::string(condition_of(run)) + ": " +
                  counted(static_cast<std::uint64_t>(run.turns), "turn") + ", " +
                  counted(static_cast<std::uint64_t>(run.usage.total_tokens()), "token") +
                  (is_idle ? ", no file changed." : ".") + cached_share(run.usage),
              Style::bold);
  if (summary && !is_idle) offer_changes(run, *summary, flags, context);
  offer_resume(run, context);
  Outcome outcome = outcome_of(run);
  outcome.json.update(summary_json(summary));
  return outcome;
}

}  // namespace program
