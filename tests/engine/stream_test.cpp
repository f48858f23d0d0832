#include <atomic>
#include <latch>
#include <ranges>

#include <paddock/run/limits.hpp>

#include "support/agents.hpp"

namespace stream_test {

using namespace support;

static_assert(std::ranges::input_range<pd::RunHandle<>>);

/// Runs of deltas of one kind count as one.
void note(Lines& lines, const pd::Event& event) {
  const std::string line = std::visit(
      pd::detail::Overloaded{[](const pd::TextDelta&) -> std::string { return "text"; },
                             [](const pd::ReasoningDelta&) -> std::string { return "thought"; },
                             [](const pd::ArgumentsDelta& delta) { return "arguments " + delta.tool; },
                             [](const pd::AgentChanged& changed) { return "agent " + changed.agent; },
                             [](const pd::ItemAdded& added) { return outline({&added.item, 1})[0]; },
                             [](const pd::ToolStarted& started) { return "start " + started.call.name; },
                             [](const pd::ToolProgress& progress) { return progress.call_id + " " + progress.text; },
                             [](const auto&) -> std::string { return "other"; }},
      event);
  if (lines.empty() || lines.back() != line) lines.push_back(line);
}

TEST_CASE("a callback and a range give the same events") {
  const auto steps = pd::tool<"steps">("", [](pd::ToolContext& call) {
    for (const char* step : {"1", "2", "3"}) call.progress(step);
    return "walked";
  });
  const pd::Team team{pd::agent<"a">({}, steps, pd::handoff<"b">), pd::agent<"b">()};
  const pd::Runner runner{pd::ScriptedModel{script::think("hm") + script::call("steps", "{}", "c7"),
                                            script::call("transfer_to_b"), script::say("all done")}};
  Lines called;
  Lines ranged;
  const auto run = runner.stream(team, "go", {.on_event = [&](const pd::Event& event) { note(called, event); }});
  for (const pd::Event& event : run) note(ranged, event);

  CHECK(run.wait().final_output == "all done");
  CHECK(ranged == Lines{"agent a", "thought", "arguments steps", "reasoning", "call steps", "start steps", "c7 1",
                        "c7 2", "c7 3", "result walked", "arguments transfer_to_b", "call transfer_to_b",
                        R"(result {"assistant":"b"})", "agent b", "text", "assistant all done"});
  CHECK(called == ranged);
}

TEST_CASE("a stream throws the run's error after its events") {
  const pd::Runner runner{pd::ScriptedModel{call_add(), script::fail(pd::ModelTimeoutError("slow"))}};
  Lines lines;
  const auto read = [&] {
    for (const pd::Event& event : runner.stream(pd::agent<"a">({}, add_tool()), "go")) note(lines, event);
  };
  CHECK_THROWS_AS(read(), pd::ModelTimeoutError);
  CHECK(lines.back() == "result 3");
}

TEST_CASE("unread events hold the run back, but never its end") {
  std::atomic<std::size_t> sent = 0;
  const auto chatty = pd::tool<"chatty">("", [&](pd::ToolContext& call) {
    for (; sent < 3 * pd::limits::queued_events; ++sent) call.progress("x");
  });
  const pd::Runner runner{pd::ScriptedModel{script::call("chatty"), script::say("ok")}};
  const auto run = runner.stream(pd::agent<"a">({}, chatty), "go");
  while (sent < pd::limits::queued_events - 10) std::this_thread::yield();
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  CHECK(sent <= pd::limits::queued_events);
  if (GENERATE(true, false)) CHECK(run.wait().final_output == "ok");  // otherwise the handle's end cancels it
}

TEST_CASE("a handle cancels at once, cancels after the turn, or pauses") {
  std::latch started(1);
  std::latch asked(1);
  const auto wait = pd::tool<"wait">("", [&] { started.count_down(), asked.wait(); });
  const auto agent = pd::agent<"a">({}, wait, add_tool());
  const pd::Runner runner{pd::ScriptedModel{script::call("wait") + call_add(), script::say("ok")}};
  const auto run = runner.start(agent, "go");
  started.wait();
  CHECK_FALSE(run.done());
  CHECK_FALSE(run.wait_for(std::chrono::milliseconds(1)));

  pd::RunState state;
  SECTION("at once") {
    run.cancel();
    asked.count_down();
    state = state_of<pd::CancelledError>([&] { run.wait(); });
    CHECK(state.new_items().empty());
  }
  SECTION("after the turn") {
    run.cancel_after_turn();
    asked.count_down();
    state = state_of<pd::CancelledError>([&] { run.wait(); });
    CHECK(state.new_items().size() == 4);
  }
  SECTION("pause") {
    run.pause();
    asked.count_down();
    CHECK(run.wait_for(pd::Duration::max()));
    CHECK(run.done());
    state = pd::RunState::from_json(run.wait().to_json());
    CHECK(state.paused());
  }
  CHECK(state.id() == run.id());
  CHECK(outline(runner.start(agent, state).wait().new_items()) ==
        Lines{"call wait", "call add", "result Done.", "result 3", "assistant ok"});
}

TEST_CASE("one runner and one agent serve many runs at once") {
  const pd::Runner runner{pd::ScriptedModel([](const pd::ModelRequest& request) {
    return request.input.size() < 5 ? call_add() : script::say(request.input.items()[0].as<pd::Message>()->text);
  })};
  const auto agent = pd::agent<"a">({}, add_tool());
  Lines outputs(16);
  {
    std::vector<std::jthread> threads(outputs.size());
    for (std::size_t i = 0; i < threads.size(); ++i) {
      threads[i] = std::jthread([&, i] { outputs[i] = runner.run(agent, std::to_string(i)).final_output; });
    }
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) CHECK(outputs[i] == std::to_string(i));
}

TEST_CASE("a watcher's exception ends the run, and is not taken for the tool's") {
  const auto talk = pd::tool<"talk">("", [](pd::ToolContext& call) { call.progress("x"); });
  const auto watch = [](const pd::Event& event) {
    if (std::holds_alternative<pd::ToolProgress>(event)) throw std::runtime_error("pipe closed");
  };
  const pd::Runner runner{pd::ScriptedModel{script::call("talk")}};
  CHECK_ERROR(runner.run(pd::agent<"a">({}, talk), "go", {.on_event = watch}), pd::CallbackError, "pipe closed");
}

}  // namespace stream_test
