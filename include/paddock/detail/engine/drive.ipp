#pragma once

#include <paddock/detail/engine/drive.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <iterator>
#include <memory>
#include <utility>

#include <paddock/detail/engine/driver.hpp>
#include <paddock/detail/engine/live.hpp>
#include <paddock/detail/engine/resume_options.hpp>
#include <paddock/detail/engine/workspaces.hpp>
#include <paddock/detail/platform/this_process.hpp>

namespace paddock::detail {

PADDOCK_INLINE std::vector<std::string> names_of(std::span<const AgentSpec> team) {
  std::vector<std::string> names;
  std::ranges::transform(team, std::back_inserter(names), &AgentSpec::name);
  std::ranges::sort(names);
  return names;
}

/// Whether the agents' own manifests are not needed.
inline bool workspace_is_given(const RunSetup& setup) {
  return setup.options.sandbox.session || setup.options.sandbox.manifest || setup.host.manifest;
}

/// A team shares one sandbox, so a second manifest and its path policy would be ignored.
inline void check_manifests(std::span<const AgentSpec> team) {
  const AgentSpec* first = nullptr;
  for (const AgentSpec& agent : team) {
    if (!agent.manifest) continue;
    if (first == nullptr) {
      first = &agent;
    } else if (agent.manifest->hash() != first->manifest->hash()) {
      throw UserError(concat({"the agents '", first->name, "' and '", agent.name,
                              "' share a sandbox but have different manifests. Give the runner one"}));
    }
  }
}

/// NaN and the infinities would reach a request as null, and could not be saved as a run's cost.
inline void check_numbers(const RunSetup& setup) {
  const auto check = [](std::optional<double> number, std::string_view name) {
    if (number && !std::isfinite(*number)) throw UserError(concat({name, " must be a finite number"}));
  };
  const auto check_settings = [&](const ModelSettings& settings) {
    check(settings.temperature, "temperature");
    check(settings.top_p, "top_p");
  };
  check_settings(setup.options.settings);
  for (const AgentSpec& agent : setup.team) check_settings(agent.options.settings);
  const Budget& budget = setup.options.budget;
  if (budget.cost && std::isnan(*budget.cost)) throw UserError("a cost budget must be a number");
  for (const auto& [model, price] : budget.prices) {
    for (const double each : {price.input, price.output, price.cached_input.value_or(0), price.cache_write.value_or(0)})
      check(each, "a price");
  }
}

PADDOCK_INLINE void check_setup(const RunSetup& setup) {
  const RunOptions& options = setup.options;
  std::optional<Feature> features;
  if (setup.host.backend) features = setup.host.backend->features();
  if (options.sandbox.session) features = sandbox_support().features(*options.sandbox.session);
  check_team(setup.team, features);
  if (!workspace_is_given(setup)) check_manifests(setup.team);

  const std::array keepers{options.conversation != nullptr, options.previous_response_id.has_value(),
                           options.conversation_id.has_value()};
  if (std::ranges::count(keepers, true) > 1) {
    throw UserError(
        "history is kept in one place: set only one of conversation, previous_response_id and conversation_id");
  }
  if (options.conversation_id && options.conversation_id->empty()) throw UserError("conversation_id is empty");
  if (options.max_turns && *options.max_turns < 1) throw UserError("max_turns must be at least 1");
  if (options.max_repeats && *options.max_repeats != 0 && *options.max_repeats < limits::failures_before_notice) {
    throw UserError("max_repeats must be at least " + std::to_string(limits::failures_before_notice) +
                    ", or 0 to allow any number");
  }
  if (options.budget.cost && options.budget.prices.empty()) throw UserError("a cost budget needs prices");
  check_numbers(setup);
  if (!options.run_id.empty() && !is_tool_name(options.run_id)) {
    throw UserError("run_id must be 1 to 64 letters, digits, '_' or '-'");
  }
}

PADDOCK_INLINE const RunOptions& default_run_options() {
  static const auto* const options = new RunOptions;  // never destroyed, since a run may outlast `main`
  return *options;
}

PADDOCK_INLINE std::string new_run_id() {
  constexpr std::size_t digits = 12;
  return random_hex(digits);
}

PADDOCK_INLINE RunData new_run(const RunSetup& setup, const Input& input) {
  constexpr std::size_t trace_digits = 32;
  const RunOptions& options = setup.options;
  if (input.items().empty()) throw UserError("a run needs at least one item of input");
  RunData run{.at = {.id = options.run_id.empty() ? new_run_id() : options.run_id,
                     .task_id = options.task_id,
                     .trace_id = random_hex(trace_digits),
                     .library_version = std::string(version),
                     .started_unix_ms = unix_ms(),
                     .team = names_of(setup.team),
                     .agent = setup.team.front().name},
              .staged = {input.items().begin(), input.items().end()}};
  if (const auto* first = input.items().front().as<Message>())
    run.at.title = utf8_head(first->text, limits::run_title_bytes);
  if (const auto& id = options.previous_response_id) run.at.server = ServerHistory{.id = *id, .first_id = id};
  if (options.conversation_id) run.at.server = ServerHistory{.conversation = true, .id = *options.conversation_id};
  if (options.conversation) {
    run.at.conversation = options.conversation->id();
    run.items = with_calls_answered(options.conversation->items(options.max_conversation_items));
    run.history = History(run.items);
    run.at.run_begin = run.at.task_begin = run.at.task_end = run.items.size();
  }
  return run;
}

PADDOCK_INLINE RunData resumed_run(const RunSetup& setup, RunData run) {
  const RunOptions& options = setup.options;
  if (run.at.id.empty()) throw UserError("an empty RunState cannot be resumed");
  if (const auto given = names_of(setup.team); given != run.at.team) {
    throw UserError(concat({"the run ", run.at.id, " began with the agents ", paddock::encode(run.at.team),
                            ", and cannot go on with ", paddock::encode(given)}));
  }
  if (run.at.revision > 0 && !options.store) {
    throw UserError(concat({"the run ", run.at.id, " is kept in a store, which must be given to resume it"}));
  }
  if ((options.conversation ? std::optional(options.conversation->id()) : std::nullopt) != run.at.conversation) {
    throw UserError(concat({"the run ", run.at.id, " began with ",
                            run.at.conversation ? "the conversation '" + *run.at.conversation + "'" : "no conversation",
                            ", and must go on in the same way"}));
  }
  if ((options.previous_response_id || options.conversation_id) && !run.at.server) {
    throw UserError(concat({"the run ", run.at.id, " keeps its own history, and cannot move it to the server"}));
  }
  check_start_options_unchanged(options, run);
  refuse_stricter_path_rules(setup, run);
  return run;
}

PADDOCK_INLINE RunState drive(const RunSetup& setup, Origin origin) {
  check_setup(setup);
  const auto& store = setup.options.store;
  std::unique_ptr<StoreJournal> journal;
  if (const auto* id = std::get_if<RunId>(&origin)) {
    if (!store) throw UserError("resuming a run by its id needs a store");
    journal = open_store_journal.load()(*store, id->text);  // first, so that what is loaded cannot go stale
    origin = journal->load();
  }
  const auto* input = std::get_if<Input>(&origin);
  RunData run =
      input != nullptr ? new_run(setup, *input) : resumed_run(setup, std::move(std::get<RunState>(origin).data()));
  if (store && !journal) journal = open_store_journal.load()(*store, run.at.id);
  if (journal) journal->resume_from(run);
  return Driver(setup, std::move(run), journal.get()).advance().value();
}

PADDOCK_INLINE std::vector<SessionState> discard_run(const Host& host, const RunData& run) {
  if (run.at.revision > 0) {
    throw UserError(concat({"the run ", run.at.id, " is kept in a store: remove it with RunStore::remove"}));
  }
  std::span<const AnySandboxClient> backends;
  if (host.backend) backends = {&*host.backend, 1};
  return delete_workspaces(run, backends);
}

PADDOCK_INLINE RunData new_live_run(const RunSetup& setup) {
  check_setup(setup);
  RunData run = new_run(setup, "");
  run.staged.clear();
  run.at.server.emplace();
  return run;
}

PADDOCK_INLINE RunState drive_live(const RunSetup& setup, RunData run, LiveModel& model) {
  return Driver(setup, std::move(run), nullptr, &model).advance().value();
}

PADDOCK_INLINE std::optional<RunState> drive_nested(ToolContext& call, std::span<const AgentSpec> team,
                                                    const Host* host, RunOptions options, const Input& input) {
  auto& outer = static_cast<CallContext&>(call);
  if (outer.deferred) return std::nullopt;
  const RunSetup& around = outer.scope.setup;
  if (options.store) throw UserError("an agent that is used as a tool is journalled by the outer run, not by a store");
  if (host == nullptr) {
    ModelSettings settings = around.options.settings;
    settings.tool_choice.reset();  // it may name a tool of the outer agent
    settings.override_with(options.settings);
    options.settings = std::move(settings);
  }
  // A policy for the run's tools must not be avoidable by asking another agent.
  const auto& policy = around.options.tool_guardrails;
  options.tool_guardrails.insert(options.tool_guardrails.begin(), policy.begin(), policy.end());
  options.stop = call.stop();

  const RunSetup setup{team, host != nullptr ? *host : around.host, options, around.context};
  check_setup(setup);
  std::size_t depth = 0;
  for (const RunScope* each = &outer.scope; each != nullptr; each = each->outer) ++depth;
  if (depth > limits::nested_runs) {
    throw UserError("agents used as tools are nested more than " + std::to_string(limits::nested_runs) + " deep");
  }
  std::optional<RunData> earlier;
  try {
    if (!outer.entry.nested.empty()) earlier = resumed_run(setup, outer.entry.nested.front());
  } catch (const UserError&) {
    outer.deferred = Deferred{std::current_exception()};  // the model cannot fix the set-up
    return std::nullopt;
  }
  const SandboxOptions& own = options.sandbox;
  const bool brings_manifest = !workspace_is_given(around) && std::ranges::any_of(team, [](const AgentSpec& agent) {
    return agent.manifest.has_value();
  });
  const bool shares_sandbox = host == nullptr && !brings_manifest && !own.session && !own.session_state &&
                              !own.manifest && own.snapshot.empty();
  try {
    RunData run = earlier ? std::move(*earlier) : new_run(setup, input);
    auto state = Driver(setup, std::move(run), outer.scope.journal, nullptr, {&outer, shares_sandbox}).advance();
    if (!state->paused()) return state;
    outer.deferred = Deferred{};
  } catch (const StoreError&) {
    outer.deferred = Deferred{std::current_exception()};
  }
  return std::nullopt;
}

}  // namespace paddock::detail
