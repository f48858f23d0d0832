// `diff` and `export`.

#include "../context.hpp"
#include "../display/changes.hpp"

namespace program {
namespace {

void show_patch(const std::string& patch, bool for_a_person, Console& console) {
  if (!for_a_person) return console.data(patch);
  for (const auto line : lines_of(patch)) console.say(line, patch_style(line));
}

}  // namespace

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
  outcome.json["snapshot_id"] = to;
  const pd::Snapshots& snapshots = context.state.snapshots();
  const bool for_a_person = context.console.data_is_watched() && !context.json;
  const pd::DiffOptions options{
      .include_ignored = command.include_ignored, .binary = !for_a_person, .stop = context.stop};
  if (command.stat) {
    const auto sizes = snapshots.change_sizes(from, to, options);
    context.json ? void(outcome.json["changes"] = sizes_json(sizes)) : show_sizes(context.console, sizes);
    return outcome;
  }
  try {
    const std::string patch = snapshots.diff(from, to, options);
    if (!context.json) show_patch(patch, for_a_person, context.console);
    if (context.json)
      outcome.json.update({{"patch", patch}, {"changes", changes_json(snapshots.changes(from, to, options))}});
  } catch (const pd::DiffTooLargeError& error) {
    const std::string folder = " paddock-" + short_id(to);
    throw pd::Error("the patch is too large at " + in_quotes(on_one_line(error.path())) +
                    "; `apply` has no such limit." +
                    "\nList the changes: " + context.command("diff", short_id(from) + " " + short_id(to) + " --stat") +
                    "\nGet the files:    " + context.command("export", short_id(to) + folder));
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
