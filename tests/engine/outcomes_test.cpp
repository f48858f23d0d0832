#include <cmath>
#include <future>

#include <paddock/backends/unix_local.hpp>
#include <paddock/compose/agent_tool.hpp>
#include <paddock/compose/sandbox_agent.hpp>
#include <paddock/run/limits.hpp>

#include "support/agents.hpp"

namespace outcomes_test {

using namespace support;

constexpr int attempts = pd::limits::reply_retries + 1;

script::Reply comment(const std::string& text) {
  return script::item(pd::Message{.role = pd::Role::assistant, .text = text, .commentary = true});
}

script::Reply hosted(const char* type) { return script::item(pd::Item::from_json({{"type", type}})); }

/// Gives `reply` to `times` requests, and answers those after them.
pd::ScriptedModel failing(const script::Reply& reply, int times) {
  std::vector<script::Reply> replies(static_cast<std::size_t>(times), reply);
  replies.push_back(script::say("At last."));
  return pd::ScriptedModel(replies);
}

TEST_CASE("a model that never answers fails the run, which can be resumed") {
  const script::Reply reply =
      GENERATE(script::Reply{}, script::say(""), script::think("hm"), comment("I'll look.") + script::say("\n"),
               call_add().cut_short(pd::StopReason::interrupted));
  const auto model = failing(reply.with_usage(2, 1), attempts);
  const auto agent = pd::agent<"a">({.instructions = "Help."}, add_tool());
  const pd::Runner runner{model};
  const auto state = state_of<pd::NoAnswerError>([&] { runner.run(agent, "go", {.max_turns = 1}); });
  CHECK(state.status() == pd::RunStatus::failed);
  CHECK(state.usage().requests == attempts);
  CHECK(state.usage().output_tokens == attempts);
  CHECK(state.new_items().empty());
  CHECK(runner.resume(agent, pd::RunState::from_json(state.to_json())).final_output == "At last.");
}

TEST_CASE("a model that is silent twice is reminded, for that turn alone") {
  const pd::ScriptedModel model{script::say(""), script::say(""), call_add(), script::say(""), script::say("3")};
  CHECK(pd::Runner{model}.run(pd::agent<"a">({.instructions = "Help."}, add_tool()), "go").turns() == 2);
  const auto requests = model.requests();
  for (const auto& request : requests) CHECK(request.instructions == "Help.");
  for (const std::size_t i : {0U, 1U, 3U, 4U}) CHECK(requests.at(i).input.size() == (i < 2 ? 1 : 3));
  REQUIRE(requests.at(2).input.size() == 2);
  CHECK_THAT(requests[2].input.back().as<pd::Message>()->text, contains("neither a tool call nor a final answer"));
}

TEST_CASE("the answer is the last message that says something and is no commentary") {
  const auto run = [](const script::Reply& first) { return pd::Runner{failing(first, 1)}.run(pd::agent<"a">(), "go"); };
  CHECK(run(comment("Looking.") + script::say("42") + comment("Bye.") + script::say("")).final_output == "42");
  CHECK(run(hosted("image_generation_call") + script::say("")).turns() == 1);

  // What the server's own tools did is kept, and never asked for again.
  CHECK(outline(run(hosted("mcp_call") + comment("Sent.")).new_items()) ==
        Lines{"mcp_call", "assistant Sent.", "assistant At last."});
  CHECK_THROWS_AS(run(hosted("mcp_call").cut_short(pd::StopReason::interrupted)), pd::NoAnswerError);
}

TEST_CASE("asking again stays within the budget, and gives a server's conversation its input once") {
  const auto agent = pd::agent<"a">();
  CHECK_THROWS_AS(pd::Runner{failing({}, 2)}.run(agent, "go", {.budget = {.requests = 2}}), pd::BudgetError);
  const auto model = failing({}, 1);
  pd::Runner{model}.run(agent, "go", {.conversation_id = "conv"});
  CHECK(model.requests().at(0).input.size() == 1);
  CHECK(model.requests().at(1).input.empty());
}

TEST_CASE("a nested agent that never answers is a failed call") {
  const auto helper = pd::as_tool<"helper">(pd::agent<"inner">({.model = failing({}, attempts)}), "");
  const pd::ScriptedModel model{script::call("helper", R"({"input":"go"})"), script::say("ok")};
  pd::Runner{model}.run(pd::agent<"boss">({}, helper), "go");
  CHECK_THAT(model.requests().at(1).tool_results().at(0), contains("helper failed") && contains("empty"));
}

TEST_CASE("a guardrail's own question gets an answer or an error, never an empty reply") {
  std::string heard;
  const auto check = [&](pd::RunContext& run, std::span<const pd::Item> input) {
    heard = outline(run.ask({.input = pd::History(input), .settings = {}}).items).at(0);
    return pd::Verdict::trip("enough");
  };
  const auto agent = pd::agent<"a">({}, pd::InputGuardrail{"judge", check, true});
  CHECK_THROWS_AS(pd::Runner{failing({}, attempts)}.run(agent, "go"), pd::NoAnswerError);
  CHECK_THROWS_AS(pd::Runner{failing({}, attempts - 1)}.run(agent, "go"), pd::InputTripwireError);
  CHECK(heard == "assistant At last.");
}

struct CountsOnlyTokens {
  static pd::ModelResponse respond(const pd::ModelRequest& /*request*/) {
    return {.items = call_add().response.items, .usage = {.input_tokens = 5, .output_tokens = 1}};
  }
};

TEST_CASE("the runner counts the requests of a model that counts only tokens") {
  const auto state = state_of<pd::BudgetError>(
      [] { pd::Runner{CountsOnlyTokens{}}.run(pd::agent<"a">({}, add_tool()), "go", {.budget = {.requests = 2}}); });
  CHECK(state.usage() == pd::Usage{.requests = 2, .input_tokens = 10, .output_tokens = 2});
}

TEST_CASE("numbers that JSON cannot hold are refused in options and in results") {
  const double nan = std::nan("");
  const pd::Runner idle{pd::ScriptedModel{}};
  CHECK_ERROR(idle.run(pd::agent<"a">({.settings = {.temperature = nan}}), "go"), pd::UserError, "temperature");
  CHECK_ERROR(idle.run(pd::agent<"a">(), "go", {.budget = {.prices = {{"m", {.input = nan}}}}}), pd::UserError,
              "price");

  const auto mean = pd::tool<"mean">("", [&] { return pd::Json{{"means", {1.5, nan}}}; });
  const pd::ScriptedModel model{script::call("mean"), script::say("ok")};
  pd::Runner{model}.run(pd::agent<"a">({}, mean), "go");
  CHECK_THAT(model.requests().at(1).tool_results().at(0), contains("'means[1]' is NaN"));
}

TEST_CASE("a refusal never reads like the result of a call") {
  const auto agent = pd::agent<"a">({}, add_tool({.needs_approval = true}));
  const pd::ScriptedModel model{call_add(), call_add(), script::say("ok")};
  pd::RunState state = pd::Runner{model}.run(agent, "go");
  state.reject(state.pending().at(0).id, {.message = "ok, but keep the cache", .always = true});
  pd::Runner{model}.resume(agent, state);
  const std::string told = "The user rejected this call, so it was not run. The user said: ok, but keep the cache";
  CHECK(model.requests().back().tool_results() == Lines{told, told});

  const pd::ScriptedModel guarded{call_add(), script::say("ok")};
  const pd::ToolGuardrail wordless{"g", [](pd::ToolContext&) { return pd::Verdict::reject(""); }};
  pd::Runner{guarded}.run(pd::agent<"a">({}, add_tool(), wordless), "go");
  CHECK_THAT(guarded.requests().back().tool_results().at(0), contains("it was not run"));
}

TEST_CASE("a resume refuses options that name another run, task or history") {
  const pd::Runner runner{pd::ScriptedModel([](const pd::ModelRequest&) { return script::say("ok"); })};
  const auto agent = pd::agent<"a">();
  const pd::RunOptions chained{.previous_response_id = "resp_0", .run_id = "one", .task_id = "T"};
  pd::RunState state = runner.run(agent, "go", chained);
  state.add_input("more");
  state = pd::RunState::from_json(state.to_json());
  CHECK_ERROR(runner.resume(agent, state, {.run_id = "two"}), pd::UserError, "this run_id");
  CHECK_ERROR(runner.start(agent, state, {.run_id = "two"}).wait(), pd::UserError, "this run_id");
  CHECK_ERROR(runner.resume(agent, state, {.task_id = "U"}), pd::UserError, "this task_id");
  CHECK_ERROR(runner.resume(agent, state, {.previous_response_id = "resp_9"}), pd::UserError, "previous_response_id");
  CHECK_ERROR(runner.resume(agent, state, {.conversation_id = "conv"}), pd::UserError, "conversation_id");
  CHECK(runner.resume(agent, state, chained).turns() == 2);
  CHECK(runner.resume(agent, state, {.previous_response_id = state.server_history_id()}).turns() == 2);
  CHECK(runner.start(agent, state).wait().id() == "one");

  const auto talk = runner.run(agent, "go", {.conversation_id = "conv"});
  CHECK_ERROR(runner.resume(agent, talk, {.conversation_id = "other"}), pd::UserError, "conversation_id");
  CHECK(runner.resume(agent, talk, {.conversation_id = "conv"}).final_output == "ok");
}

TEST_CASE("a resume never drops a path rule that its open sandbox lacks") {
  const auto agent = pd::sandbox_agent<"a">({.bearings = false}, pd::Filesystem{});
  const pd::Runner<pd::UnixLocal> runner{pd::ScriptedModel{script::say("ok")}};
  const auto with = [](const pd::PathPolicy& policy) {
    return pd::RunOptions{.sandbox = {.manifest = pd::ManifestSpec{.policy = policy}}};
  };
  const pd::RunOptions first = with({.read_only = {"./docs/"}});
  const pd::RunState state = runner.run(agent, "go", first);
  CHECK_ERROR(runner.resume(agent, state, with({.denied = {"docs"}})), pd::UserError, "new rule on 'docs'");
  CHECK_ERROR(runner.resume(agent, state, with({.read_only = {"src"}})), pd::UserError, "new rule on 'src'");
  CHECK(runner.resume(agent, state, first).final_output == "ok");
}

TEST_CASE("what an agent's functions keep is the same however it is run") {
  const auto next = pd::tool<"next">("", [n = 0]() mutable { return ++n; });
  const pd::ToolGuardrail tally{.name = "tally", .after = [n = 0](pd::ToolContext&, const std::string& output) mutable {
                                  return pd::Verdict::reject(output + "/" + std::to_string(++n));
                                }};
  const auto agent = pd::agent<"a">({}, next, tally);
  const pd::Runner runner{pd::ScriptedModel([](const pd::ModelRequest& request) {
    const auto* result = request.input.items().back().as<pd::ToolResult>();
    return result != nullptr ? script::say(result->text) : script::call("next");
  })};
  CHECK(runner.run(agent, "go").final_output == "1/1");
  CHECK(runner.start(agent, "go").wait().final_output == "2/2");
  CHECK(runner.stream(agent.spec(), "go").wait().final_output == "3/3");
  CHECK(runner.run(pd::Team{agent}, "go").final_output == "4/4");
  CHECK(runner.run(agent, "go").final_output == "5/5");
}

TEST_CASE("only one copy of a result goes on in its sandbox") {
  std::promise<void> entered;
  std::promise<void> may_leave;
  const auto hold = [&](pd::ToolContext& call) {
    const pd::Process sleeper = call.sandbox().spawn({.argv = {"sleep", "600"}});
    entered.set_value();
    may_leave.get_future().wait();
    return call.sandbox().exec("echo once >> log").ok() && !sleeper.exit_code() ? "alive" : "killed";
  };
  const auto agent = pd::sandbox_agent<"a">({.bearings = false}, pd::Filesystem{},
                                            pd::tool<"hold">("", hold, {.needs_approval = true}));
  const pd::Runner<pd::UnixLocal> runner{pd::ScriptedModel([](const pd::ModelRequest& request) {
    return request.input.size() == 1 ? script::call("hold") : script::say("ok");
  })};
  pd::RunState first = runner.run(agent, "go");
  pd::RunState second = GENERATE(false, true) ? pd::RunState::from_json(first.to_json()) : first;
  first.approve(first.pending().at(0).id);
  second.reject(second.pending().at(0).id);

  auto handle = runner.start(agent, first);
  entered.get_future().wait();
  CHECK_THROWS_AS(runner.resume(agent, second), pd::RunBusyError);
  may_leave.set_value();
  auto done = handle.wait();
  CHECK(outline(done.items()).at(2) == "result alive");
  CHECK_ERROR(runner.resume(agent, second), pd::StaleStateError, "another copy");

  // A copy that made no call has changed nothing, so the other can still go on.
  done.add_input("More.");
  CHECK(runner.resume(agent, done).final_output == "ok");
  CHECK(runner.resume(agent, done).sandbox().read("log") == "once\n");
}

}  // namespace outcomes_test
