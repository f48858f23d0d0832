// `apply`, `diff` and `export`.

#include "assembly.hpp"
#include "context.hpp"
#include "summary.hpp"

namespace program {
namespace {

pd::Json conflicts_json(const std::vector<pd::Conflict>& conflicts) {
  pd::Json json = pd::Json::array();
  for (const auto& [path, reason] : conflicts) json.push_back({{"path", path}, {"reason", reason}});
  return json;
}

void show_applied(const pd::ApplyReport& report, const std::string& folder, Console& console) {
  if (!report.written.empty()) {
    console.say("Applied " + counted(report.written.size(), "change") + " to " + folder + ":");
    show_changes(console, report.written);
  }
  if (!report.already_there.empty()) {
    console.say(folder + " already has " + counted(report.already_there.size(), "change") + " of the run.");
  }
  if (!report.ignored.empty()) {
    console.say("Left out " + counted(report.ignored.size(), "path") + " that git would ignore, such as " +
                on_one_line(report.ignored.front()) + ". --include-ignored takes those too.");
  }
  if (report.written.empty() && report.already_there.empty() && report.conflicts.empty()) {
    console.say("There is nothing to apply.");
  }
}

void explain_conflicts(const std::vector<pd::Conflict>& conflicts, const Apply& command, const std::string& id,
                       const Context& context) {
  Console& console = context.console;
  for (const auto& [path, reason] : conflicts) console.note("  " + on_one_line(path) + ": " + on_one_line(reason));
  if (!command.skip_conflicts) console.note("Apply the rest:   " + context.command("apply", id + " --skip-conflicts"));
  console.note("Merge with git:   " + context.command("diff", id) + " | git apply --reject");
  console.note("Or by hand, from: " + context.command("export", id + " paddock-" + id));
}

}  // namespace

Outcome perform(const Apply& command, const Context& context) {
  const std::string id = context.state.find_run(command.run);
  const pd::RunSummary run = context.state.store()->summary(id);
  const Launch flags = context.state.launch_of(id);
  if (!flags.workspace && !flags.mount) {
    throw UsageError("the run " + id + " had no --workspace to write back to. Get its files with: " +
                     context.command("export", id + " paddock-" + id));
  }
  const std::string& folder = flags.workspace ? *flags.workspace : *flags.mount;
  check_path(flags.workspace ? "--workspace" : "--mount", folder, folder);
  if (run.live) throw pd::Error("the run " + id + " is still going; wait for it, or stop it");
  const std::string latest = snapshot_of(run);
  if (run.status != pd::RunStatus::completed) context.console.warn("the run has not completed its work");

  pd::ApplyReport report;
  try {
    report = context.state.snapshots().apply(
        run.first_snapshot_id, latest, workspace_manifest(flags),
        {.include_ignored = command.include_ignored, .skip_conflicts = command.skip_conflicts, .stop = context.stop},
        context.state.last_applied(id));
    context.state.set_last_applied(id, latest);
  } catch (const pd::ConflictError& error) {
    report.conflicts = error.conflicts();
  }

  show_applied(report, folder, context.console);
  Outcome outcome;
  outcome.json.update({{"run_id", id},
                       {"snapshot_id", latest},
                       {"changes", changes_json(report.written)},
                       {"conflicts", conflicts_json(report.conflicts)}});
  if (!report.conflicts.empty()) {
    const std::string error = counted(report.conflicts.size(), "change") + " would overwrite what is in " + folder +
                              (command.skip_conflicts ? ", and stayed out" : ", so nothing was written");
    context.console.error(error + ":");
    explain_conflicts(report.conflicts, command, id, context);
    outcome.fail(error);
  }
  return outcome;
}

Outcome perform(const Diff& command, const Context& context) {
  Outcome outcome;
  std::string from;
  std::string to;
  if (command.to) {
    from = context.state.find_snapshot(command.from);
    to = context.state.find_snapshot(*command.to);
  } else {
    const pd::RunSummary run = context.state.store()->summary(context.state.find_run(command.from));
    to = snapshot_of(run);
    from = run.first_snapshot_id;
    outcome.json["run_id"] = run.id;
  }
  const bool for_a_person = context.console.data_is_watched() && !context.json;
  const pd::DiffOptions options{
      .include_ignored = command.include_ignored, .binary = !for_a_person, .stop = context.stop};
  const std::string patch = context.state.snapshots().diff(from, to, options);
  if (context.json) {
    const auto changes = context.state.snapshots().changes(from, to, options);
    outcome.json.update({{"snapshot_id", to}, {"patch", patch}, {"changes", changes_json(changes)}});
  } else if (for_a_person) {
    for (const auto line : lines_of(patch)) context.console.say(line, patch_style(line));
  } else {
    context.console.data(patch);
  }
  return outcome;
}

Outcome perform(const Export& command, const Context& context) {
  if (command.folder.empty()) throw UsageError("DIR is empty");
  const std::string id = context.state.find_snapshot(command.snapshot);
  try {
    context.state.snapshots().export_to(id, command.folder, {context.stop, context.console.progress()});
  } catch (const pd::UserError& error) {
    throw UsageError(error.what());
  }
  context.console.say("Wrote the snapshot " + short_id(id) + " to " + command.folder);
  Outcome outcome;
  outcome.json["snapshot_id"] = id;
  return outcome;
}

}  // namespace program
