#include "summary.hpp"

#include <algorithm>

#include "approvals.hpp"

namespace program {
namespace {

void offer(const Context& context, std::string_view purpose, const std::string& name, const std::string& arguments) {
  constexpr std::size_t purpose_columns = 18;
  context.console.say(padded(purpose, purpose_columns) + context.command(name, arguments));
}

void offer_changes(const pd::RunSummary& run, const Launch& flags, const Context& context) {
  offer(context, "See the changes:", "diff", run.id);
  if (flags.workspace) offer(context, "Apply them:", "apply", run.id);
  if (!flags.workspace && !flags.mount) offer(context, "Get the files:", "export", run.id + " paddock-" + run.id);
}

void offer_resume(const pd::RunSummary& run, const Context& context) {
  const std::string& id = run.id;
  if (run.live) return;
  if (run.status == pd::RunStatus::completed) return offer(context, "Follow up:", "resume", id + " \"MESSAGE\"");
  if (run.pending.empty()) return offer(context, "Go on:", "resume", id);
  offer(context, "Approve:", "resume", id + " --approve");
  offer(context, "Reject:", "resume", id + " --reject \"REASON\"");
}

}  // namespace

std::string describe(const Launch& flags) {
  std::string workspace = "an empty workspace";
  if (flags.workspace) workspace = "a copy of " + *flags.workspace;
  if (flags.mount) workspace = *flags.mount + " itself";
  if (flags.from) workspace = "a copy of the snapshot " + short_id(*flags.from);
  return flags.model + " in " + workspace + " (" + flags.backend + ")";
}

void show_changes(Console& console, std::span<const pd::Change> changes) {
  constexpr std::size_t most_shown = 40;
  constexpr std::size_t kind_columns = 10;
  for (const auto& change : changes.first(std::min(changes.size(), most_shown))) {
    const std::string path = change.path + (change.file_kind == pd::FileKind::directory ? "/" : "");
    console.say("  " + padded(kind_name(change.kind), kind_columns) + on_one_line(path));
  }
  if (changes.size() > most_shown) console.say("  … and " + std::to_string(changes.size() - most_shown) + " more");
}

std::optional<std::vector<pd::Change>> changes_of(const pd::RunSummary& run, const Context& context) {
  if (run.snapshot_id.empty()) return std::nullopt;
  try {
    return context.state.snapshots().changes(run.first_snapshot_id, run.snapshot_id);
  } catch (const pd::Error& error) {
    context.console.warn(std::string("cannot tell what changed: ") + error.what());
    return std::nullopt;
  }
}

void show_summary(const pd::RunSummary& run, const Launch& flags, const Context& context) {
  Console& console = context.console;
  console.say();
  if (!run.pending.empty()) {
    show_pending(console, run.pending);
    console.say();
  }

  const auto changes = changes_of(run, context);
  const bool changed = changes && !changes->empty();
  if (changed) {
    const std::string where = flags.mount ? *flags.mount : "the sandbox";
    console.say("Changed " + counted(changes->size(), "file") + " in " + where + ":");
    show_changes(console, *changes);
    console.say();
  }

  console.say("Run " + run.id + " " + std::string(condition_of(run)) + ": " +
                  counted(static_cast<std::uint64_t>(run.turns), "turn") + ", " +
                  counted(static_cast<std::uint64_t>(run.usage.total_tokens()), "token") +
                  (changes && !changed ? ", no file changed." : "."),
              Style::bold);
  if (changed) offer_changes(run, flags, context);
  offer_resume(run, context);
}

}  // namespace program
