// `apply` and `undo`.

#include <algorithm>

#include "../assembly.hpp"
#include "../context.hpp"
#include "../credentials.hpp"
#include "../display/changes.hpp"

namespace program {
namespace {

/// A run that has stopped, and the folder that it worked on.
struct StoppedRun {
  StoppedRun(const std::string& name, const Context& context)
      : id(context.state.find_run(name)), run(context.state.store()->summary(id)), flags(context.state.launch_of(id)) {
    if (!flags.project()) {
      throw UsageError("the run " + id + " had no --workspace to write back to. Get its files with: " +
                       context.command("export", id + " paddock-" + id));
    }
    check_path(flags.workspace ? "--workspace" : "--mount", folder(), folder());
    if (run.live) throw pd::Error("the run " + id + " is still going; wait for it, or stop it");
    latest = snapshot_of(run);
    room = context.state.store()->use_reserve();
  }

  [[nodiscard]] const std::string& folder() const { return *flags.project(); }

  std::string id;
  pd::RunSummary run;
  Launch flags;
  std::string latest;
  pd::SnapshotStore::Hold room;  // for the record that `undo` needs, if the disk is full
};

/// Conflicts that stopped the call are part of its report.
template <std::invocable Call>
pd::ApplyReport report_of(Call call) {
  try {
    return call();
  } catch (const pd::ConflictError& error) {
    return {.conflicts = error.conflicts()};
  }
}

/// Fails if there are conflicts, and then lists them.
template <class Flags>
Outcome outcome_of_report(const pd::ApplyReport& report, const StoppedRun& stopped, const Flags& command,
                          Console& console) {
  Outcome outcome;
  outcome.json.update(report_json(report));
  outcome.json.update({{"run_id", stopped.id}, {"snapshot_id", stopped.latest}, {"dry_run", command.dry_run}});
  if (report.conflicts.empty()) return outcome;
  const char* result = command.skip_conflicts ? ", and stayed out" : ", so nothing was written";
  const std::string error = counted(report.conflicts.size(), "change") + " would overwrite what is in " +
                            stopped.folder() + (command.dry_run ? "" : result);
  console.error(error + ":");
  for (const auto& [path, reason] : report.conflicts)
    console.note("  " + on_one_line(path) + ": " + on_one_line(reason));
  outcome.fail(error);
  return outcome;
}

void show_applied(const pd::ApplyReport& report, const std::string& folder, bool dry_run, Console& console) {
  if (!report.written.empty()) {
    console.say((dry_run ? "Would apply " : "Applied ") + counted(report.written.size(), "change") + " to " + folder +
                ":");
    show_changes(console, report.written, &report);
  }
  if (!report.already_there.empty()) {
    console.say(folder + " already has " + counted(report.already_there.size(), "change") + " of the run.");
  }
  const bool is_pending = dry_run && !std::ranges::all_of(report.branches, &pd::Branch::already_there);
  show_branches(console,
                is_pending ? "The agent's commits would arrive as:" : "Your repository has the agent's commits:",
                report.branches);
  show_left_out(console, "Left out:", report.left_out);
  if (!report.ignored.empty()) console.say("--include-ignored takes what git ignores too.");
  if (report.written.empty() && report.already_there.empty() && report.conflicts.empty() && report.branches.empty()) {
    console.say("There is nothing to apply.");
  }
}

}  // namespace

Outcome perform(const Apply& command, const Context& context) {
  const StoppedRun stopped(command.run, context);
  const std::string& id = stopped.id;
  Console& console = context.console;
  if (stopped.run.status != pd::RunStatus::completed) console.warn("the run has not completed its work");
  require_variables_for_apply(stopped.run, context);
  const pd::ApplyOptions options{.include_ignored = command.include_ignored,
                                 .skip_conflicts = command.skip_conflicts,
                                 .stop = context.stop,
                                 .dry_run = command.dry_run,
                                 .mark_conflicts = command.mark_conflicts,
                                 .name = id,
                                 .record = context.state.apply_record(id)};
  pd::ApplyReport report = report_of([&] {
    return context.state.snapshots().apply(stopped.run.first_snapshot_id, stopped.latest,
                                           workspace_manifest(stopped.flags), options, context.state.last_applied(id));
  });
  add_remembered(report.credentials, stopped.run, context);
  show_applied(report, stopped.folder(), command.dry_run, console);
  warn_of_credentials(console, report.credentials);
  if (!report.written.empty() && !command.dry_run) console.say("Take it back:     " + context.command("undo", id));
  Outcome outcome = outcome_of_report(report, stopped, command, console);
  if (report.conflicts.empty()) return outcome;
  const std::string again = id + (command.include_ignored ? " --include-ignored" : "") + " --skip-conflicts";
  if (!command.skip_conflicts) console.note("Apply the rest:   " + context.command("apply", again));
  if (!command.mark_conflicts)
    console.note("Write both sides: " + context.command("apply", again + " --mark-conflicts"));
  console.note("Or by hand, from: " + context.command("export", id + " paddock-" + id));
  return outcome;
}

Outcome perform(const Undo& command, const Context& context) {
  const StoppedRun stopped(command.run, context);
  const std::string& id = stopped.id;
  Console& console = context.console;
  if (stopped.flags.mount && stopped.run.crashed()) {
    console.warn("the run crashed, so what its last command changed is not recorded. To take that back too, first: " +
                 context.command("resume", id));
  }
  const pd::ApplyReport report = report_of([&] {
    return context.state.snapshots().undo(
        stopped.run.first_snapshot_id, stopped.latest, workspace_manifest(stopped.flags),
        {command.skip_conflicts, command.dry_run, context.state.apply_record(id), context.stop, id});
  });
  if (!report.written.empty()) {
    console.say((command.dry_run ? "Would take back " : "Took back ") + counted(report.written.size(), "change") +
                " in " + stopped.folder() + ":");
    show_changes(console, report.written, &report);
  }
  show_branches(console,
                command.dry_run ? "Would take back the branches:" : "Took back the branches:", report.branches);
  show_left_out(console, "Left as it is:", report.left_out);
  if (report.conflicts.empty() && report.written.empty() && report.branches.empty())
    console.say("There is nothing to undo.");
  if (!report.written.empty() && !command.dry_run) console.say("Bring it back:    " + context.command("apply", id));
  if (report.conflicts.empty() && report.undoable > 0)
    console.say("Undo the apply before it: " + context.command("undo", id));
  Outcome outcome = outcome_of_report(report, stopped, command, console);
  if (!report.conflicts.empty() && !command.skip_conflicts) {
    console.note("Undo the rest:    " + context.command("undo", id + " --skip-conflicts"));
  }
  return outcome;
}

}  // namespace program
