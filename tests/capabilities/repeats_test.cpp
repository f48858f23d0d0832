#include <cstddef>
#include <functional>
#include <random>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <catch2/generators/catch_generators_range.hpp>

#include "bench.hpp"
#include "support/agents.hpp"

namespace repeats_test {
namespace {

using Replies = std::vector<script::Reply>;
using support::contains;

script::Reply command(const std::string& text) { return script::call("exec_command", pd::Json{{"cmd", text}}.dump()); }

/// A model that gives `reply(turn)` for the turns from 0 until `turns`, and then an answer.
pd::ScriptedModel model_of(std::size_t turns, const std::function<script::Reply(std::size_t)>& reply) {
  Replies replies;
  replies.reserve(turns + 1);
  for (std::size_t turn = 0; turn < turns; ++turn) replies.push_back(reply(turn));
  replies.push_back(script::say("Done."));
  return pd::ScriptedModel(std::move(replies));
}

pd::ScriptedModel cycle_of(const Replies& cycle, std::size_t turns) {
  return model_of(turns, [&](std::size_t turn) { return cycle[turn % cycle.size()]; });
}

bench::Bench coding_bench() { return bench::Bench({pd::lower(pd::Shell{}), pd::lower(pd::Filesystem{})}); }

auto broken_tool(pd::ToolOptions<pd::NoArgs> options = {}) {
  return pd::tool<"broken">("", [] { throw std::runtime_error("no luck"); }, std::move(options));
}

}  // namespace

TEST_CASE("a model that repeats a failing call is told, and then the run stops", "[acceptance]") {
  const Replies cycle = GENERATE(values<Replies>(
      {{command("echo took 0.$$s at $(date +%T.%N), id 7f$(date +%N); exit 3")},
       {script::custom_call("apply_patch", "*** Begin Patch\n*** Update File: none\n@@\n-a\n+b\n*** End Patch")},
       {script::call("exec_command", R"({"a":1,"b":2})"), script::call("exec_command", R"({ "b":2, "a":1 })")},
       {script::call("exec_command", "{")},
       {script::call("exec_command", R"({"cmd":"sleep 5","tty":"maybe"})")},
       {script::call("write_stdin", R"({"session_id":9})")},
       {script::call("made_up") + script::call("made_up")},
       {command("false"), command("exit 2"), script::call("made_up")},
       {command("ls | wc -l 2>&1"), command("false")}}));
  CAPTURE(cycle.back().response.items[0].json());
  const pd::ScriptedModel model = cycle_of(cycle, 30);
  const auto state = support::state_of<pd::RepeatedCallError>([&] { coding_bench().run(model); });

  CHECK(state.turns() >= 8);
  CHECK(state.turns() <= 10);
  CHECK_THAT(state.error(), contains("kept repeating") && contains("Resume"));
  const auto told = [&](std::size_t request) { return pd::Json(model.requests()[request].tool_results()).dump(); };
  CHECK_THAT(told(2), !contains("repeating yourself"));
  CHECK_THAT(told(model.requests().size() - 1), contains("repeating yourself"));
}

TEST_CASE("honest work that fails again and again is not taken for repeating") {
  const auto add_file = [](std::size_t turn) {
    return script::custom_call("apply_patch",
                               "*** Begin Patch\n*** Add File: f" + std::to_string(turn) + "\n+x\n*** End Patch");
  };
  const std::vector<std::function<script::Reply(std::size_t)>> habits{
      [&](std::size_t turn) { return turn % 2 == 0 ? add_file(turn) : command("false"); },
      [&](std::size_t turn) { return add_file(turn) + command("false"); },
      [](std::size_t turn) { return command(turn % 2 == 0 ? "echo x >> log" : "false"); },
      [](std::size_t) { return command("echo x >> log; echo $(wc -l < log) of 99 done; false"); },
      [](std::size_t) { return command("true || sleep 5; false"); },
      [](std::size_t) { return command("true || sh -c 'sleep 5'; false"); },
      [](std::size_t) { return command("true"); }};
  for (std::size_t habit = 0; habit < habits.size(); ++habit) {
    CAPTURE(habit);
    const auto results = bench::results_of(coding_bench().run(model_of(14, habits[habit])));
    CHECK_THAT(pd::Json(results).dump(), !contains("repeating yourself"));
  }
}

TEST_CASE("polling a process is not taken for repeating, even between checks that fail") {
  int turn = 0;
  int session = 0;
  const pd::ScriptedModel model([&](const pd::ModelRequest& request) {
    if (++turn == 1) return script::call("exec_command", R"({"cmd":"exec tail -f /dev/null","yield_time_ms":1})");
    if (turn == 2) {
      const std::string& text = request.input.items().back().as<pd::ToolResult>()->text;
      session = std::stoi(text.substr(text.find("session ID ") + 11));
    }
    if (turn == 30) return script::say("Done.");
    if (turn > 15 && turn % 2 == 0) return command("false");
    return script::call("write_stdin", pd::Json{{"session_id", session}, {"yield_time_ms", 1}}.dump());
  });
  CHECK_THAT(pd::Json(bench::results_of(coding_bench().run(model))).dump(), !contains("repeating yourself"));
}

TEST_CASE("the count of repeats survives a pause, and starts again on a resume after the stop") {
  const auto agent = pd::agent<"a">({}, broken_tool());
  const pd::ScriptedModel model = cycle_of({script::call("broken")}, 17);
  const pd::Runner<> runner{model};
  const auto reloaded = [](const pd::RunState& state) { return pd::RunState::from_json(state.to_json()); };

  auto state = support::state_of<pd::MaxTurnsError>([&] { (void)runner.run(agent, "Go.", {.max_turns = 5}); });
  for (const int turns : {8, 16}) {
    state = support::state_of<pd::RepeatedCallError>([&] { (void)runner.resume(agent, reloaded(state)); });
    CHECK(state.turns() == turns);
    CHECK(state.failure() == pd::Failure::max_turns);
  }
  CHECK(runner.resume(agent, reloaded(state)).final_output == "Done.");
}

TEST_CASE("a call that a standing decision rejects counts as failing") {
  const auto agent = pd::agent<"a">({}, broken_tool({.needs_approval = true}));
  const pd::Runner<> runner{cycle_of({script::call("broken")}, 30)};
  pd::RunState state = runner.run(agent, "Go.");
  state.reject(state.pending().at(0).id, {.always = true});
  CHECK_ERROR(runner.resume(agent, state), pd::RepeatedCallError, "'broken'");
}

TEST_CASE("max_repeats changes the allowance or lifts it") {
  const auto run = [](int max_repeats) {
    return pd::Runner<>{cycle_of({script::call("broken")}, 30)}.run(pd::agent<"a">({}, broken_tool()), "Go.",
                                                                    {.max_turns = 40, .max_repeats = max_repeats});
  };
  CHECK_ERROR(run(3), pd::RepeatedCallError, "4 times");
  CHECK_ERROR(run(20), pd::RepeatedCallError, "21 times");
  CHECK(bench::results_of(run(0)).back() == "Error: broken failed: no luck");
  CHECK_ERROR(run(2), pd::UserError, "max_repeats must be at least 3");
}

TEST_CASE("any short cycle with a failure stops after a notice, and none stops while it does new things") {
  const auto seed = GENERATE(range(0U, 12U));
  CAPTURE(seed);
  std::mt19937 random(seed);
  const auto agent = pd::agent<"a">({}, broken_tool(), support::add_tool());
  const auto add = [](std::size_t a) { return script::call("add", pd::Json{{"a", a}, {"b", 0}}.dump()); };
  Replies cycle{script::call("broken")};
  for (auto more = random() % 5; more > 0; --more) {
    const std::size_t which = random() % 3;
    cycle.push_back(random() % 2 == 0 ? add(which) : script::call("none" + std::to_string(which)));
  }
  const pd::ScriptedModel stuck = cycle_of(cycle, 30);
  CHECK_ERROR(pd::Runner<>{stuck}.run(agent, "Go.", {.max_turns = 20}), pd::RepeatedCallError, "kept repeating");
  CHECK_THAT(pd::Json(stuck.requests().back().tool_results()).dump(), contains("repeating yourself"));

  const auto busy =
      model_of(30, [&](std::size_t turn) { return turn % 6 == 5 ? add(100 + turn) : cycle[turn % cycle.size()]; });
  CHECK(pd::Runner<>{busy}.run(agent, "Go.", {.max_turns = 40}).final_output == "Done.");
}

}  // namespace repeats_test
