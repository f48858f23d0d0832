// `runs`, `show` and `gc`.

#include <array>
#include <ctime>

#include <paddock/exporters/html.hpp>
#include <paddock/schema/codec.hpp>
#include <paddock/tracing/trace_json.hpp>

#include "../approvals.hpp"
#include "../assembly.hpp"
#include "../context.hpp"
#include "../display/calls.hpp"
#include "../display/changes.hpp"
#include "../display/steps.hpp"
#include "../display/summary.hpp"
#include "../engines.hpp"
#include "../providers.hpp"
#include "../space.hpp"

namespace program {
namespace {

using SystemClock = std::chrono::system_clock;

std::string local_time(SystemClock::time_point time) {
  const std::time_t seconds = SystemClock::to_time_t(time);
  std::tm parts{};
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%Y-%m-%d %H:%M", ::localtime_r(&seconds, &parts))};
}

/// The spans of all the processes that drove the run. One that was killed may have left half a line.
pd::Trace read_trace(const std::filesystem::path& file) {
  const std::string text = read_file(file, "the trace");
  pd::Trace whole;
  for (const auto line : lines_of(text)) {
    try {
      pd::Trace part = pd::trace_from_json(line);
      whole.info = std::move(part.info);
      std::ranges::move(part.spans, std::back_inserter(whole.spans));
    } catch (const pd::JsonError&) {
      ++whole.dropped;
    }
  }
  return whole;
}

void show_decisions(const pd::AuditRecord& record, Console& console) {
  constexpr std::size_t call_bytes = 80;
  bool first = true;
  for (const auto& [unix_ms, what] : record.entries) {
    const auto* decision = std::get_if<pd::audit::Decision>(&what);
    if (decision == nullptr) continue;
    if (std::exchange(first, false)) console.say("\nDecisions:");
    const std::string hosts = decision->hosts ? host_list(*decision->hosts) + " for " : "";
    console.say("  " + local_time(SystemClock::time_point(std::chrono::milliseconds(unix_ms))) + "  " + decision->by +
                (decision->approved ? " approved " : " rejected ") + hosts + decision->tool + " " +
                first_line(view_call(decision->tool, decision->arguments).summary, call_bytes));
  }
}

void show_record(const pd::RunSummary& run, const pd::RunState& state, const Context& context) {
  Console& console = context.console;
  const Launch flags = context.state.launch_of(run.id);
  console.say("Run " + run.id + ", " + local_time(run.started) + ": " + describe(flags), Style::dim);
  if (run.parent) console.say("It was " + describe(*run.parent) + ".", Style::dim);
  if (run.rewinds > 0) {
    console.say("It has had " + counted(static_cast<std::uint64_t>(run.rewinds), "rewind") + ".", Style::dim);
  }
  Steps(console).replay(state);
  show_decisions(state.audit(), console);
  if (!run.snapshot_id.empty()) {
    console.say("\nSnapshots: " + short_id(run.first_snapshot_id) + " at the start, " + short_id(run.snapshot_id) +
                " now.");
  }
  if (const std::string error = error_of(run); !error.empty()) console.say("\nError: " + error, Style::red);
  conclude(run, flags, context);
  console.say("Try another way:  " + context.command("fork", run.id + " --at STEP \"MESSAGE\""));
}

pd::Json steps_json(const std::vector<pd::RunStep>& steps) {
  const auto or_null = [](const std::string& text) { return text.empty() ? pd::Json() : pd::Json(text); };
  pd::Json json = pd::Json::array();
  for (const pd::RunStep& step : steps) {
    json.push_back({{"number", step.number},
                    {"tool", or_null(step.tool)},
                    {"call_id", or_null(step.call_id)},
                    {"snapshot_id", or_null(step.snapshot_id)}});
  }
  return json;
}

std::vector<std::string> runs_to_forget(const Gc& command, StateFolder& state) {
  std::set<std::string> ids;
  for (const auto& name : command.runs) ids.insert(state.find_run(name));
  for (const auto& run : command.older_than_days ? state.store()->runs() : std::vector<pd::RunSummary>()) {
    const auto age = std::chrono::floor<std::chrono::days>(SystemClock::now() - run.started);
    if (run.status == pd::RunStatus::completed && !run.live && age.count() >= *command.older_than_days)
      ids.insert(run.id);
  }
  return {ids.begin(), ids.end()};
}

/// Deleting from the database takes a little room. If there is none at all, the run's own files give it.
std::vector<pd::SessionState> remove_from_store(const std::string& id, const std::vector<pd::AnySandboxClient>& clients,
                                                StateFolder& state) {
  try {
    return state.store()->remove(id, clients);
  } catch (const pd::StoreFullError&) {
    state.remove_files_of(id);
    return state.store()->remove(id, clients);
  }
}

/// Throws if the database has lost runs, since their snapshots would pass for garbage.
void check_for_lost_runs(const Context& context) {
  constexpr std::size_t shown = 5;
  StateFolder& state = context.state;
  const auto lost = state.lost_runs();
  if (lost.empty()) return;
  std::string text =
      "nothing was removed, since " + in_quotes((state.path() / "store/runs.db").native()) +
      " has lost runs, or their last steps: it was emptied, deleted or replaced by an older copy.\nLost:";
  for (std::size_t i = 0; i < std::min(shown, lost.size()); ++i) text += " " + on_one_line(lost[i]);
  if (lost.size() > shown) text += " and " + std::to_string(lost.size() - shown) + " more";
  text +=
      "\nTo recover, restore the newest backup of that file. Without one, the snapshots still hold the runs' files.";
  const auto snapshots = state.snapshots().list();
  if (!snapshots.empty()) text += " The newest:";
  for (std::size_t i = 0; i < std::min(shown, snapshots.size()); ++i) {
    text += "\n  " + short_id(snapshots[i].id) + "  " + local_time(snapshots[i].taken) + "  " +
            counted(snapshots[i].files, "file");
  }
  throw pd::LostRunsError(text + "\nGet the files:    " + context.command("export", "SNAPSHOT DIR") +
                          "\nThen give up:     " + context.command("gc", "--forget-lost"));
}

}  // namespace

Outcome perform(const Runs& /*command*/, const Context& context) {
  constexpr std::size_t task_bytes = 60;
  const auto runs = context.state.store()->runs();
  if (context.json) {
    Outcome outcome{.json = pd::Json::array()};
    for (const auto& run : runs) outcome.json.push_back(outcome_of(run).json);
    return outcome;
  }
  const auto row = [](const std::string& id, const std::string& time, std::string_view status,
                      const std::string& task) {
    return padded(id, 14) + padded(time, 18) + padded(status, 11) + task;
  };
  if (runs.empty()) context.console.say("There are no runs in " + context.state.path().native());
  if (!runs.empty()) context.console.say(row("RUN", "BEGAN", "STATUS", "TASK"), Style::bold);
  for (const auto& run : runs) {
    const std::string task = (run.parent ? "(" + describe(*run.parent) + ") " : "") + first_line(run.title, task_bytes);
    context.console.say(run.readable ? row(run.id, local_time(run.started), condition_of(run), task)
                                     : row(run.id, "", "damaged", run.error));
  }
  return {};
}

Outcome perform(const Show& command, const Context& context) {
  const std::string id = context.state.find_run(command.run);
  const pd::RunSummary run = context.state.store()->summary(id);
  Outcome outcome{.json = outcome_of(run).json};
  if (command.html) {
    const std::string page = pd::to_html(read_trace(context.state.trace_file(id)));
    context.json ? void(outcome.json["html"] = page) : context.console.data(page);
    return outcome;
  }
  const pd::RunState state = context.state.store()->load(id);
  if (!context.json) {
    show_record(run, state, context);
    return outcome;
  }
  outcome.json["first_snapshot_id"] = run.first_snapshot_id.empty() ? pd::Json() : pd::Json(run.first_snapshot_id);
  outcome.json.update(summary_json(changes_of(run, context.state.readable_launch_of(id).value_or(Launch()), context)));
  outcome.json["audit"] = pd::Json::parse(pd::encode(state.audit()));
  outcome.json["steps"] = steps_json(context.state.store()->steps(id));
  outcome.json["items"] = pd::Json::array();
  for (const auto& item : state.items()) outcome.json["items"].push_back(pd::Json::parse(item.json()));
  return outcome;
}

Outcome perform(const Gc& command, const Context& context) {
  StateFolder& state = context.state;
  if (!command.forget_lost) check_for_lost_runs(context);
  const auto forgotten = runs_to_forget(command, state);
  forget_measured_size(state);
  const auto room = state.store()->use_reserve();
  std::uint64_t freed_bytes = free_workspaces(context);
  const auto engines = sweep_engines(context);
  for (const auto& id : forgotten) {
    auto clients = local_backends(context);
    if (const auto engine = engines.find(id); engine != engines.end()) clients.emplace_back(engine->second);
    if (auto provider = provider_of_run(id, context)) clients.push_back(*std::move(provider));
    for (const pd::SessionState& left : remove_from_store(id, clients, state)) {
      context.console.warn("the " + left.backend + " sandbox " + left.id + " could not be reached, and is left");
    }
    state.remove_files_of(id);
    context.console.say("Deleted the run " + id);
  }
  state.remove_stray_files(command.forget_lost);
  if (!forgotten.empty()) freed_bytes += pd::clear_cache(state.cache());  // what only their sandboxes used

  pd::GarbageOptions options{.stop = context.stop, .forget_lost_runs = command.forget_lost};
  for (const auto& id : state.store()->run_ids(pd::RunStore::all)) options.keep.insert(state.last_applied(id));
  options.keep.erase("");
  const pd::GarbageReport report = state.store()->collect_garbage(options);
  freed_bytes += report.freed_bytes;
  context.console.say("Removed " + counted(report.removed.size(), "snapshot") + ", kept " +
                      std::to_string(report.kept) + ", and freed " + size_text(freed_bytes) + ".");
  Outcome outcome;
  outcome.json.update(
      {{"removed_runs", forgotten}, {"removed_snapshots", report.removed}, {"freed_bytes", freed_bytes}});
  return outcome;
}

}  // namespace program
