#include <array>
#include <string>
#include <string_view>

#include <paddock/detail/engine/budget.hpp>
#include <paddock/detail/engine/machine.hpp>
#include <paddock/detail/engine/sandbox/checkpointer.hpp>
#include <paddock/detail/engine/sandbox/choice.hpp>

#include "support/agents.hpp"

namespace parts_test {

using namespace support;
using namespace pd::detail;

template <class Change>
concept MachineTakes = requires(Machine& machine, Change change) { machine.apply(change); };

[[maybe_unused]] constexpr auto unnamed_change = [](RunData&) {};
static_assert(MachineTakes<decltype(&take_input)>);
static_assert(!MachineTakes<decltype(unnamed_change)>, "only a named transition can change a run");

TEST_CASE("a run's sandbox is chosen by a fixed order of preference") {
  using enum SandboxChoice;
  const SandboxPosition lost{.backend = "a"};
  const SandboxPosition checkpointed{.backend = "b", .snapshot = "s"};
  const SandboxPosition kept{.backend = "a", .id = "1", .keeper = KeptFor::run, .snapshot = "s"};
  const SandboxPosition callers{.backend = "b", .id = "1", .keeper = KeptFor::caller};
  struct Row {
    std::string_view name;
    SandboxFacts facts;
    SandboxChoice expected;
  };
  const std::array<Row, 17> rows{{
      {"new run", {.backend = "a"}, manifest},
      {"new run without a backend", {.state_given = true}, no_backend},
      {"snapshot", {.backend = "a", .snapshot_given = true}, given_snapshot},
      {"state before snapshot", {.backend = "a", .state_given = true, .snapshot_given = true}, given_state},
      {"outer run first", {.saved = &kept, .shares_outer = true, .session_given = true}, outer_session},
      {"given session", {.saved = &kept, .session_given = true, .session_open = true}, given_session},
      {"open session", {.saved = &kept, .session_open = true, .state_given = true}, open_session},
      {"kept without a backend", {.saved = &kept}, no_backend},
      {"kept before state", {.saved = &kept, .backend = "a", .has_store = true, .state_given = true}, kept_workspace},
      {"kept elsewhere", {.saved = &kept, .backend = "b", .has_store = true}, kept_on_other_backend},
      {"kept elsewhere without a store", {.saved = &kept, .backend = "b"}, kept_workspace},
      {"the caller's, elsewhere", {.saved = &callers, .backend = "a", .has_store = true}, kept_workspace},
      {"checkpoint on any backend", {.saved = &checkpointed, .backend = "a", .has_store = true}, last_checkpoint},
      {"checkpoint before state", {.saved = &checkpointed, .backend = "b", .state_given = true}, last_checkpoint},
      {"lost", {.saved = &lost, .backend = "a"}, not_kept},
      {"lost, with a state", {.saved = &lost, .backend = "a", .state_given = true}, given_state},
      {"lost, with a snapshot", {.saved = &lost, .backend = "a", .snapshot_given = true}, not_kept},
  }};
  for (const Row& row : rows) {
    INFO(row.name);
    CHECK(choose_sandbox(row.facts) == row.expected);
  }
}

TEST_CASE("a nested run is charged at its own prices, and to the budget of the run around it") {
  const pd::Budget outer_budget{.cost = 3, .prices = {{"m", {.input = 1}}, {"m-large", {.input = 2}}}};
  const pd::Budget inner_budget;
  Machine outer({});
  Machine inner({});
  BudgetMeter outer_meter(outer_budget, outer, nullptr);
  BudgetMeter inner_meter(inner_budget, inner, &outer_meter);
  pd::Usage million;
  million.input_tokens = 1'000'000;

  inner_meter.charge(million, "m-large-2");
  CHECK_NOTHROW(inner_meter.check());
  inner_meter.charge(million, "m-small");
  CHECK_THROWS_AS(inner_meter.check(), pd::BudgetError);
  CHECK(outer.run().at.cost == 3);
  CHECK(inner.run().at.cost == 0);
  CHECK(inner.run().at.usage.input_tokens == 2'000'000);
}

TEST_CASE("each command of a growing audit record is counted once") {
  RunData run;
  CommandCount count;
  record_audit(run, pd::audit::Command{.tool = "apply_patch"});
  record_audit(run, pd::audit::Snapshot{});
  count.update(run.audit);
  CHECK(count.processes == 0);
  record_audit(run, pd::audit::Command{.tool = "exec_command"});
  count.update(run.audit);
  count.update(run.audit);
  CHECK(count.commands == 2);
  CHECK(count.processes == 1);
}

}  // namespace parts_test
