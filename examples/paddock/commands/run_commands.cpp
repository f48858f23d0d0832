// `run`, `resume`, `fork` and `rewind`.

#include <algorithm>
#include <concepts>
#include <optional>
#include <utility>

#include <paddock/backends/isolated.hpp>
#include <paddock/exporters/json_lines.hpp>
#include <paddock/run/runner.hpp>

#include "../approvals.hpp"
#include "../assembly.hpp"
#include "../context.hpp"
#include "../display/steps.hpp"
#include "../display/summary.hpp"
#include "../engines.hpp"
#include "../mcp_servers.hpp"
#include "../originals.hpp"
#include "../space.hpp"

namespace program {
namespace {

/// Drives one run for as long as this process can take it.
class Sitting {
 public:
  Sitting(const std::string& id, const Launch& flags, Assembly parts, const Context& context)
      : flags_(flags),
        context_(context),
        agent_(std::move(parts.agent)),
        runner_(parts.model, parts.manifest, parts.backend),
        options_{.max_turns = flags.max_turns, .stop = context.stop, .store = context.state.store(), .run_id = id} {
    options_.sandbox.apply_record = context.state.apply_record(id);
    options_.sandbox.snapshot = flags.from.value_or("");
    options_.sandbox.cache = cache_for(flags, context);
    options_.hooks.on_tool_end = [&context](pd::ToolContext&, const pd::ToolOutput&) { make_room_if_low(context); };
    // Each span is written as it ends, so that the trace of a run that crashes is there too.
    options_.tracing.exporters = {pd::json_lines_exporter(context.state.trace_file(id), {.batch_time = {}})};
    steps_.watch(options_);
  }

  Steps& steps() { return steps_; }

  Outcome begin(const std::string& task) {
    return carry_on([&] { return runner_.run(agent_, task, options_); });
  }

  Outcome resume(const pd::RunState& run) {
    return carry_on([&] { return runner_.resume(agent_, run, options_); });
  }

 private:
  template <class First>
  Outcome carry_on(const First& first) {
    pd::RunResult<> run;
    bool is_full = false;
    try {
      run = first();
      while (!run.pending().empty() && context_.console.interactive() &&
             ask_about_next(context_.console, run, context_.stop)) {
        run = runner_.resume(agent_, run, options_);
      }
    } catch (const pd::SandboxBusyError&) {
      return refused(pd::Error("another process has the run open, perhaps at a prompt, so nothing was changed"));
    } catch (const pd::Error& error) {
      if (error.state() == nullptr) return refused(error);
      run = {*error.state()};
      is_full = dynamic_cast<const pd::StoreFullError*>(&error) != nullptr;
    }
    if (is_full && !std::exchange(has_made_room_, true) && make_room(context_)) {
      options_.sandbox.cache.reset();
      return resume(run);
    }
    const pd::RunSummary summary = summarise(run);
    if (summary.status == pd::RunStatus::failed) context_.console.error(error_of(summary));
    Outcome outcome = conclude(summary, flags_, context_);
    for (const auto& [begin, end, url, file_id, title, quote] : run.citations()) {
      outcome.json["citations"].push_back(
          {{"begin", begin}, {"end", end}, {"url", url}, {"file_id", file_id}, {"title", title}, {"quote", quote}});
    }
    outcome.ran_out_of_space = is_full;
    return outcome;
  }

  /// The run did not move, as when another process has it.
  Outcome refused(const pd::Error& error) {
    context_.console.error(error.what());
    Outcome outcome;
    outcome.json["run_id"] = options_.run_id;
    outcome.fail(error.what());
    return outcome;
  }

  const Launch& flags_;
  const Context& context_;
  Steps steps_{context_.console};
  pd::AgentSpec agent_;
  pd::Runner<pd::AnySandboxClient> runner_;
  pd::RunOptions options_;
  bool has_made_room_ = false;
};

bool is_blank(std::string_view text) { return text.find_first_not_of(" \t\r\n") == std::string_view::npos; }

void show_toolchains(const pd::ToolchainSpec& toolchains, Console& console) {
  if (!toolchains.names.empty()) {
    console.say("Your toolchains, read-only: " + toolchains.summary() + " (--no-toolchains hides them)", Style::dim);
  }
  for (const std::string& warning : toolchains.warnings) console.warn(warning + ", or give --read");
}

void decide(const Resume& command, pd::RunState& run, const Context& context) {
  std::vector<std::string> calls = command.calls;
  if (calls.empty()) {
    for (const auto& call : run.pending()) calls.push_back(call.id);
  }
  if (calls.empty()) {
    throw pd::UserError("no call of the run " + run.id() +
                        " waits for a decision. See where it stands with: " + context.command("show", run.id()));
  }
  for (const auto& id : calls) {
    if (command.approve) run.approve(id, {.by = current_user()});
    if (command.reject) run.reject(id, {.message = command.message, .by = current_user()});
  }
}

/// A step that the run lacks, or whose files are not kept, is the user's mistake.
template <std::invocable Call>
pd::RunState at_step(const std::string& run, const Context& context, Call call) {
  try {
    return call();
  } catch (const pd::UserError& error) {
    throw UsageError(std::string(error.what()) + ". See the steps with: " + context.command("show", run));
  }
}

Launch flags_of_fork(const std::string& parent, const Context& context) {
  Launch flags = context.state.launch_of(parent);
  flags.check_paths();
  if (!flags.first_ancestor) flags.first_ancestor = parent;
  flags.note_working_folder();
  if (!flags.mount) return flags;
  flags.workspace = std::exchange(flags.mount, std::nullopt);
  flags.was_mounted = true;
  for (const std::string& warning : keep_tests_on_the_copy(flags, context.state)) context.console.warn(warning);
  return flags;
}

Outcome go_on(const pd::RunState& run, const Launch& flags, Assembly parts, const Context& context) {
  Sitting sitting(run.id(), flags, std::move(parts), context);
  sitting.steps().skip(run);
  return sitting.resume(run);
}

}  // namespace

Outcome perform(const Run& command, const Context& context) {
  if (is_blank(command.task)) throw UsageError("the task is empty");
  Launch flags = command.flags;
  if (flags.memory) flags.memory = flags.workspace.value_or(flags.mount.value_or("."));
  flags.fix_paths();
  for (const std::string& warning : check_mcp_commands(flags.mcp.value_or(McpFlags()))) context.console.warn(warning);
  choose_api(flags);
  flags.host_path = !command.no_host_path;
  if (!command.no_toolchains && flags.backend == pd::Isolated::name) {
    flags.toolchains.emplace();
    for (const auto& [name, value] : pd::toolchain_environment()) flags.toolchains->push_back({name, value});
  }
  Assembly parts = assemble(flags, context);
  flags.model = parts.model.traits().name;
  flags.backend = parts.backend.name();
  if (flags.backend == pd::Docker::name) flags.engine = docker_of(flags, context).host();
  if (flags.from) flags.from = context.state.find_snapshot(*flags.from);
  const auto warnings = keep_tests_on_the_copy(flags, context.state);
  if (!flags.read.empty() || !warnings.empty()) parts = assemble(flags, context);  // the grants may have changed

  const std::string id = context.state.add_run(flags);
  context.console.say("Run " + id + ": " + describe(flags), Style::dim);
  show_toolchains(parts.manifest.toolchains, context.console);
  for (const std::string& warning : warnings) context.console.warn(warning);
  Outcome outcome = Sitting(id, flags, std::move(parts), context).begin(command.task);
  // On a full disk the store may never have had the run, and `gc` must not take it for a lost one.
  if (outcome.ran_out_of_space && context.state.store()->entries(id, 1).empty()) context.state.remove_files_of(id);
  return outcome;
}

Outcome perform(const Resume& command, const Context& context) {
  const bool decides = command.approve || command.reject;
  const bool follows_up = !command.reject && !is_blank(command.message);
  if (!command.calls.empty() && !decides) throw UsageError("--call needs --approve or --reject");
  const std::string id = context.state.find_run(command.run);
  if (context.state.store()->owned(id)) throw pd::RunBusyError("the run " + id + " is going on in another process");
  const Launch flags = context.state.launch_of(id);
  const pd::RunState as_found = context.state.store()->load(id);

  pd::RunState run = as_found;
  if (decides) decide(command, run, context);
  if (follows_up) run.add_input(command.message);
  if (run.status() == pd::RunStatus::completed && !follows_up) {
    Steps(context.console).replay(run);
    return conclude(summarise(run), flags, context);
  }

  flags.check_paths();
  Sitting sitting(id, flags, assemble(flags, context), context);
  context.console.say("Run " + id + " goes on: " + describe(flags), Style::dim);
  sitting.steps().skip(as_found);
  return sitting.resume(run);
}

Outcome perform(const Fork& command, const Context& context) {
  if (is_blank(command.message)) throw UsageError("the message is empty");
  const std::string parent = context.state.find_run(command.run);
  const Launch flags = flags_of_fork(parent, context);
  Assembly parts = assemble(flags, context);
  const std::string id = context.state.add_run(flags);
  pd::RunState run;
  try {
    run = at_step(parent, context, [&] {
      return context.state.store()->fork(parent,
                                         {command.step, id, command.before_rewind, context.stop, command.message});
    });
  } catch (const pd::Error&) {
    if (context.state.store()->entries(id, 1).empty()) context.state.remove_files_of(id);
    throw;
  }
  context.console.say("Run " + id + ", " + describe(*run.parent()) + ": " + describe(flags), Style::dim);
  return go_on(run, flags, std::move(parts), context);
}

Outcome perform(const Rewind& command, const Context& context) {
  const std::string id = context.state.find_run(command.run);
  const std::string step = std::to_string(*command.step);
  const Launch flags = context.state.launch_of(id);
  if (flags.mount) {
    throw UsageError("the run " + id + " works in " + in_quotes(*flags.mount) +
                     " itself, so a rewind would overwrite your files. Go on from that step in a copy, and apply it: " +
                     context.command("fork", id + " --at " + step + " \"MESSAGE\""));
  }
  pd::RewindOptions options{.before_rewind = command.before_rewind};
  std::optional<Assembly> parts;
  if (!is_blank(command.message)) {
    flags.check_paths();
    parts = assemble(flags, context);
    options.input = command.message;
  }
  const pd::RunState run =
      at_step(id, context, [&] { return context.state.store()->rewind(id, *command.step, options); });
  context.console.say("Run " + id + " is back at step " + step + ": " + describe(flags), Style::dim);
  context.console.say(
      "The steps that it left behind: " +
          context.command("fork", id + " --before-rewind " + std::to_string(run.rewinds()) + " \"MESSAGE\""),
      Style::dim);
  if (parts) return go_on(run, flags, *std::move(parts), context);
  return {.json = conclude(summarise(run), flags, context).json};
}

}  // namespace program
