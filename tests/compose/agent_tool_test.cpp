#include <paddock/compose/agent_tool.hpp>
#include <paddock/run/limits.hpp>

#include "support/agents.hpp"

namespace agent_tool_test {

using namespace support;

script::Reply delegate() { return script::call("helper", R"({"input":"sum it"})"); }

TEST_CASE("a nested agent sees only its input, and shares context, usage and trace") {
  const auto bump = pd::tool<"bump">("", [](pd::NoArgs, int& counter) { return ++counter; });
  const auto boss = pd::agent<"boss">({}, pd::as_tool<"helper">(pd::agent<"inner">({}, bump), "Helps."));
  const pd::ScriptedModel model{delegate().with_usage(1, 0), script::call("bump").with_usage(10, 0),
                                script::say("bumped").with_usage(100, 0), script::say("ok")};
  int counter = 0;
  const auto result = pd::Runner{model}.run(boss, "private", counter);

  CHECK(counter == 1);
  CHECK(outline(model.requests()[1].input) == Lines{"user sum it"});
  CHECK(outline(result.items()) == Lines{"user private", "call helper", "result bumped", "assistant ok"});
  CHECK(result.usage().input_tokens == 111);
  CHECK(result.turns() == 2);
  const auto& spans = result.trace().spans;
  const auto inner =
      std::ranges::find_if(spans, [](const pd::Span& span) { return std::holds_alternative<pd::RunSpan>(span.data); });
  CHECK(std::get<pd::ToolSpan>(std::ranges::find(spans, inner->parent, &pd::Span::id)->data).name == "helper");
}

TEST_CASE("a nested agent can take a struct, and its output can be chosen") {
  const auto helper = pd::as_tool<"helper", Pair>(
      pd::agent<"inner">(), "", {.output = [](const pd::RunState& run) { return run.agent() + "!"; }});
  const pd::ScriptedModel model{script::call("helper", R"({"b":2,"a":1})"), script::say("3"), script::say("ok")};
  pd::Runner{model}.run(pd::agent<"boss">({}, helper), "go");
  CHECK(outline(model.requests()[1].input) == Lines{R"(user {"a":1,"b":2})"});
  CHECK(model.requests()[2].tool_results() == Lines{"inner!"});
}

TEST_CASE("a nested run's failure is a tool error, but the outer budget ends both resumably") {
  const auto inner = pd::agent<"inner">({}, add_tool());
  const pd::ScriptedModel model{delegate(), call_add(), script::say("3"), script::say("ok")};
  const pd::Runner runner{model};
  SECTION("its own limit") {
    runner.run(pd::agent<"boss">({}, pd::as_tool<"helper">(inner, "", {.run = {.max_turns = 1}})), "go");
    CHECK_THAT(model.requests()[2].tool_results()[0], contains("limit of 1 turns"));
  }
  SECTION("the outer budget") {
    const auto boss = pd::agent<"boss">({}, pd::as_tool<"helper">(inner, ""));
    const auto state = state_of<pd::BudgetError>([&] { runner.run(boss, "go", {.budget = {.requests = 2}}); });
    CHECK(runner.resume(boss, pd::RunState::from_json(state.to_json())).usage().requests == 4);
    CHECK(outline(model.requests()[2].input) == Lines{"user sum it", "call add", "result 3"});
  }
}

TEST_CASE("approvals inside a nested agent surface on the outer run") {
  const auto inner = pd::agent<"inner">({}, add_tool({.needs_approval = true}));
  const auto middle = pd::agent<"middle">({}, pd::as_tool<"helper">(inner, ""));
  const auto boss = pd::agent<"boss">({}, pd::as_tool<"helper">(middle, ""));
  const pd::ScriptedModel model{delegate(),       delegate(),       call_add(),      call_add(),
                                script::say("a"), script::say("b"), script::say("c")};
  const pd::Runner runner{model};

  auto state = pd::RunState::from_json(runner.run(boss, "go").to_json());
  REQUIRE(state.pending().size() == 1);
  CHECK(state.pending()[0].agent == "inner");
  CHECK(runner.resume(boss, state).paused());
  state.approve(state.pending()[0].id, {.arguments = R"({"a":5,"b":5})", .always = true});

  CHECK(runner.resume(boss, state).final_output == "c");
  CHECK(model.requests()[4].tool_results() == Lines{"10", "3"});
}

TEST_CASE("the run's tool guardrails reach nested agents") {
  const auto boss = pd::agent<"boss">({}, pd::as_tool<"helper">(pd::agent<"inner">({}, add_tool()), ""));
  const pd::ToolGuardrail no_sums{"no_sums", [](pd::ToolContext& call) {
                                    return call.call().name == "add" ? pd::Verdict::reject("no") : pd::Verdict::allow();
                                  }};
  const pd::ScriptedModel model{delegate(), call_add(), script::say("ok"), script::say("ok")};
  pd::Runner{model}.run(boss, "go", {.tool_guardrails = {no_sums}});
  CHECK(model.requests()[2].tool_results() == Lines{"no"});

  const pd::ToolGuardrail alarm{"alarm", [](pd::ToolContext& call) {
                                  return call.call().name == "add" ? pd::Verdict::trip("no") : pd::Verdict::allow();
                                }};
  const pd::Runner runner{pd::ScriptedModel{delegate(), call_add()}};
  CHECK_THROWS_AS(runner.run(boss, "go", {.tool_guardrails = {alarm}}), pd::ToolInputTripwireError);
}

TEST_CASE("nesting is bounded") {
  pd::AgentSpec agent{.name = "a"};
  for (std::size_t i = 0; i <= pd::limits::nested_runs; ++i)
    agent = {.name = "a", .tools = {pd::as_tool<"helper">(agent, "").spec}};
  const pd::ScriptedModel model([](const pd::ModelRequest& request) {
    const auto* result = request.input.items().back().as<pd::ToolResult>();
    return result != nullptr ? script::say(result->text) : delegate();
  });
  CHECK_THAT(pd::Runner{model}.run(agent, "go").final_output, contains("nested more than 16 deep"));
}

}  // namespace agent_tool_test
