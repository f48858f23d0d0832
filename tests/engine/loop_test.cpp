#include <atomic>
#include <latch>

#include <paddock/agent/hosted_tools.hpp>
#include <paddock/agent/json_tool.hpp>
#include <paddock/run/limits.hpp>
#include <paddock/tracing/trace_json.hpp>

#include "support/agents.hpp"

namespace loop_test {

using namespace support;
using namespace std::chrono_literals;

TEST_CASE("a run calls tools until the model answers") {
  const pd::ScriptedModel model{(script::think("hm") + script::say("Adding.") + call_add()).with_usage(10, 2),
                                (script::say("Well.") + script::say("It is 3.")).with_usage(20, 3)};
  const auto result = pd::Runner{model}.run(pd::agent<"adder">({.instructions = "Add."}, add_tool()), "1+2?");

  CHECK(result.final_output == "It is 3.");
  CHECK(result.status() == pd::RunStatus::completed);
  CHECK(result.turns() == 2);
  CHECK(result.usage() == pd::Usage{.requests = 2, .input_tokens = 30, .output_tokens = 5});
  CHECK(model.requests()[0].instructions == "Add.");
  CHECK(outline(model.requests()[1].input) ==
        Lines{"user 1+2?", "reasoning", "assistant Adding.", "call add", "result 3"});
  CHECK(result.new_items().size() == 6);
  CHECK_ERROR(result.diff(), pd::UserError, "no sandbox");
}

TEST_CASE("what goes wrong in a call goes back to the model") {
  const auto broken = pd::tool<"broken">("", []() -> int { throw std::runtime_error("disk on fire"); });
  const auto parses = pd::tool<"parses">("", [] { return pd::decode<int>("{"); });
  const pd::ScriptedModel model{script::call("subtract") + script::call("add", "{") +
                                    script::call("add", R"({"a":1,"b":2.5})") + script::call("broken", "") +
                                    script::call("parses") + call_add(),
                                script::say("ok")};
  pd::Runner{model}.run(pd::agent<"a">({}, add_tool(), broken, parses), "go");

  const auto results = model.requests()[1].tool_results();
  CHECK_THAT(results[0], contains("no tool named 'subtract'. The tools are: add, broken, parses."));
  CHECK_THAT(results[1], contains("invalid arguments for add"));
  CHECK_THAT(results[2], contains("'b' must be an integer"));
  CHECK_THAT(results[3], contains("broken failed: disk on fire"));
  CHECK_THAT(results[4], contains("parses failed") && !contains("was not run"));
  CHECK(results[5] == "3");
}

TEST_CASE("the turn limit keeps the work, and resuming renews it") {
  std::atomic<int> asked = 0;
  const pd::ScriptedModel model(
      [&](const pd::ModelRequest&) { return ++asked < 13 ? call_add() : script::say("done"); });
  const auto agent = pd::agent<"a">({}, add_tool());
  const pd::Runner runner{model};

  const auto state = state_of<pd::MaxTurnsError>([&] { runner.run(agent, "go"); });
  CHECK(asked == pd::limits::turns);
  CHECK(state.failure() == pd::Failure::max_turns);
  CHECK(state.new_items().size() == 20);
  CHECK(runner.resume(agent, state).turns() == 13);
  CHECK_ERROR(runner.run(agent, "go", {.max_turns = 0}), pd::UserError, "max_turns");
}

TEST_CASE("a tool's name and a run's id have at most 64 characters") {
  const pd::Runner runner{pd::ScriptedModel{script::say("ok")}};
  const auto run = [&](const std::string& tool, const std::string& id) {
    pd::AgentSpec agent = pd::agent<"a">({}, add_tool()).spec();
    agent.tools[0].definition.name = tool;
    return runner.run(agent, "go", {.run_id = id});
  };
  const std::string longest(pd::limits::tool_name_length, 'x');
  CHECK(run(longest, longest).id() == longest);
  CHECK_ERROR(run(longest + "x", "id"), pd::UserError, "a name must be 1 to 64");
  CHECK_ERROR(run("add", longest + "x"), pd::UserError, "run_id must be 1 to 64");
}

TEST_CASE("a failed model call is resumed without repeating a tool") {
  int runs = 0;
  const auto agent = pd::agent<"a">({}, pd::tool<"count">("", [&] { return ++runs; }));
  const pd::Runner runner{
      pd::ScriptedModel{script::call("count"), script::fail(pd::ModelServerError("down", 500)), script::say("done")}};
  const auto state = state_of<pd::ModelServerError>([&] { runner.run(agent, "go"); });
  CHECK(state.error() == "down");
  const auto result = runner.resume(agent, pd::RunState::from_json(state.to_json()));
  CHECK(outline(result.items()) == Lines{"user go", "call count", "result 1", "assistant done"});
  CHECK(result.error().empty());
}

TEST_CASE("a follow-up reopens a completed run") {
  const pd::Runner runner{pd::ScriptedModel{script::say("one"), script::say("two")}};
  const auto agent = pd::agent<"a">();
  auto first = runner.run(agent, "1", {.max_turns = 1});
  CHECK(runner.resume(agent, first).final_output == "one");
  first.add_input("2");
  const auto second = runner.resume(agent, first, {.max_turns = 1});
  CHECK(outline(second.history()) == Lines{"user 1", "assistant one", "user 2", "assistant two"});
  CHECK(outline(second.input()) == Lines{"user 2"});
}

TEST_CASE("refusals, cut replies and answers that miss the schema are distinct, and counted") {
  const auto agent = pd::agent<"a", Pair>({}, add_tool());
  const auto failure = [&]<class E>(const script::Reply& reply, std::type_identity<E>) {
    const pd::Runner runner{pd::ScriptedModel{reply.with_usage(5, 1), script::say(R"({"a":1,"b":2})")}};
    const auto state = state_of<E>([&] { runner.run(agent, "go"); });
    CHECK(state.usage().total_tokens() == 6);
    CHECK(state.new_items().empty());
    CHECK(runner.resume(agent, state).final_output.b == 2);
  };
  failure(script::refuse("no"), std::type_identity<pd::ModelRefusalError>());
  failure(script::say("{").cut_short(pd::StopReason::content_filter), std::type_identity<pd::ModelRefusalError>());
  failure(call_add().cut_short(), std::type_identity<pd::TruncatedReplyError>());
  failure(script::say(R"({"a":1})"), std::type_identity<pd::OutputSchemaError>());
  failure(script::say(std::string(1000, '[')), std::type_identity<pd::OutputSchemaError>());

  script::Reply flood;
  flood.response.items.assign(pd::limits::calls_per_reply + 1, pd::ToolCall{"c", "add", "{}"});
  failure(flood, std::type_identity<pd::MalformedReplyError>());
}

TEST_CASE("an output that is no struct travels in one") {
  const pd::ScriptedModel model{script::say(R"({"response":[1,2]})")};
  CHECK(pd::Runner{model}.run(pd::agent<"a", std::vector<int>>(), "go").final_output == std::vector{1, 2});
  CHECK_THAT(model.requests()[0].output_schema, contains(R"("response":{"type":"array")"));
  CHECK_ERROR(pd::Runner{pd::ScriptedModel{script::say("7")}}.run(pd::agent<"a", std::optional<int>>(), "go"),
              pd::OutputSchemaError, "'response' is missing");
}

TEST_CASE("a reply without an answer") {
  const auto run = [](const script::Reply& first) {
    return pd::Runner{pd::ScriptedModel{first, script::say("later")}}.run(pd::agent<"a">(), "go");
  };
  CHECK(outline(run(script::think("hm")).new_items()) == Lines{"assistant later"});
  CHECK(run(script::item(pd::Item::from_json({{"type", "web_search_call"}}))).final_output == "later");
}

struct Account {
  std::string user;
  int balance = 0;
};

TEST_CASE("the context reaches tools and callbacks") {
  const auto pay = pd::tool<"pay">("", [](const Pair& pair, Account& account) { account.balance += pair.a; });
  const auto show =
      pd::tool<"show">("", [](pd::NoArgs, const Account& account) { return account.balance; },
                       {.is_enabled = [](pd::RunContext& run) { return run.get<Account>().balance > 0; }});
  const auto agent = pd::agent<"bank">(
      {.instructions = [](pd::RunContext& run) { return "Serve " + run.get<const Account>().user; }}, pay, show);
  const pd::ScriptedModel model{script::call("show") + script::call("pay", R"({"a":7,"b":0})"), script::call("show"),
                                script::say("ok")};
  Account account{"kim"};
  pd::Runner{model}.run(agent, "go", account);

  const auto requests = model.requests();
  CHECK(requests[0].instructions == "Serve kim");
  CHECK(requests[0].tool_names() == Lines{"pay"});
  CHECK(requests[1].tool_names() == Lines{"pay", "show"});
  CHECK_THAT(requests[2].tool_results()[0], contains("no tool named 'show'"));
  CHECK(requests[2].tool_results()[2] == "7");
  CHECK_ERROR(pd::Runner{model}.run(agent.spec(), "go"), pd::UserError, "no context of the type");
}

TEST_CASE("a tool can give the final output") {
  const auto pair = pd::tool<"pair">("", [] { return Pair{4, 5}; });
  const pd::ScriptedModel model{script::call("pair", "[]") + call_add(), script::call("pair")};
  const auto agent = pd::agent<"a", Pair>({.tool_use_behavior = pd::stop_at_tools({"pair"})}, add_tool(), pair);
  CHECK(pd::Runner{model}.run(agent, "go").final_output.a == 4);

  const auto first = pd::agent<"a">({.tool_use_behavior = pd::stop_on_first_tool()}, add_tool(), pair);
  CHECK(pd::Runner{pd::ScriptedModel{call_add() + script::call("pair")}}.run(first, "go").final_output == "3");
}

TEST_CASE("a forced tool choice lasts until a tool is used") {
  const bool reset = GENERATE(true, false);
  const pd::ScriptedModel model{call_add(), script::say("ok")};
  auto agent = pd::agent<"a">({.settings = {.tool_choice = pd::ToolChoice::named("add")}, .reset_tool_choice = reset},
                              add_tool());
  pd::Runner{model}.run(agent, "go");
  CHECK(model.requests()[0].settings.tool_choice->name == "add");
  CHECK(model.requests()[1].settings.tool_choice.has_value() != reset);

  agent.options().settings.tool_choice = pd::ToolChoice::named("sub");
  CHECK_ERROR(pd::Runner{model}.run(agent, "go"), pd::UserError, "tool_choice names 'sub'");
}

TEST_CASE("the run's settings replace the agent's, and the agent's model the runner's") {
  const pd::ScriptedModel own{script::say("ok")};
  const auto agent = pd::agent<"a">({.prompt = pd::Prompt{.id = "p1"},
                                     .model = own,
                                     .settings = {.temperature = 1, .top_p = 0.5, .extra_body = {{"x", 1}}}},
                                    pd::web_search({.allowed_domains = {"example.org"}}));
  const pd::Message question{.text = "what?", .attachments = {pd::Attachment::image("image/png", "png")}};
  pd::Runner{pd::ScriptedModel{}}.run(agent, question, {.settings = {.temperature = 0, .extra_body = {{"y", 2}}}});

  const auto request = own.requests().at(0);
  CHECK(request.settings.temperature == 0);
  CHECK(request.settings.top_p == 0.5);
  CHECK(request.settings.extra_body.size() == 2);
  CHECK(request.prompt->id == "p1");
  CHECK(request.input[0].as<pd::Message>()->attachments == question.attachments);
  CHECK_THAT(std::get<pd::HostedInput>(request.tools[0].input).declaration, contains("example.org"));
}

TEST_CASE("calls run in order, unless their tools are concurrent") {
  std::latch both(2);
  std::atomic<int> finished = 0;
  const auto meet = pd::tool<"meet">("", [&](const Pair& pair) { return both.arrive_and_wait(), ++finished, pair.a; },
                                     {.concurrent = true});
  const auto look = pd::tool<"look">("", [&] { return finished.load(); });
  const pd::ScriptedModel model{script::call("look") + script::call("meet", R"({"a":8,"b":0})") +
                                    script::call("meet", R"({"a":9,"b":0})") + script::call("look"),
                                script::say("ok")};
  pd::Runner{model}.run(pd::agent<"a">({}, meet, look), "go");
  CHECK(model.requests()[1].tool_results() == Lines{"0", "8", "9", "2"});
}

TEST_CASE("no more tools run at once than the limit") {
  std::atomic<std::size_t> running = 0;
  std::atomic<bool> over = false;
  const auto work = [&] {
    if (++running > pd::limits::concurrent_tools) over = true;
    std::this_thread::sleep_for(5ms);
    --running;
  };
  script::Reply many;
  for (int i = 0; i < 64; ++i) many = many + script::call("work");
  const pd::Runner runner{pd::ScriptedModel{many, script::say("ok")}};
  CHECK(runner.run(pd::agent<"a">({}, pd::tool<"work">("", work, {.concurrent = true})), "go").new_items().size() ==
        129);
  CHECK_FALSE(over);
}

TEST_CASE("a tool's time-out or failure goes to the model, or ends the run") {
  const auto slow = [](pd::ToolContext& call) { pd::sleep_for(1h, call.stop()); };
  const pd::ScriptedModel model{script::call("slow"), script::say("ok"), script::call("slow"), script::call("bad")};
  const pd::Runner runner{model};
  runner.run(pd::agent<"a">({}, pd::tool<"slow">("", slow, {.timeout = 5ms})), "go");
  CHECK_THAT(model.requests()[1].tool_results()[0], contains("slow timed out after 5 ms"));

  const auto strict =
      pd::agent<"a">({}, pd::tool<"slow">("", slow, {.timeout = 5ms, .errors_end_run = true}),
                     pd::tool<"bad">("", [] { throw std::runtime_error("x"); }, {.errors_end_run = true}));
  CHECK_THROWS_AS(runner.run(strict, "go"), pd::ToolTimeoutError);
  CHECK_ERROR(runner.run(strict, "go"), pd::ToolError, "the tool bad failed: x");
}

TEST_CASE("a tool's output is bounded") {
  const auto big = pd::tool<"big">("", [] { return std::string(pd::limits::tool_output_bytes + 1, 'x'); });
  const auto result =
      pd::Runner{pd::ScriptedModel{script::call("big"), script::say("ok")}}.run(pd::agent<"a">({}, big), "go");
  CHECK(result.new_items()[1].as<pd::ToolResult>()->text.size() <= pd::limits::tool_output_bytes);
}

TEST_CASE("a text tool takes its text in either form, and a hand-written schema is made strict") {
  const auto echo = pd::text_tool<"echo">("", {.parameter = "text"}, [](const std::string& text) { return text; });
  const auto twice = pd::json_tool({.name = "twice", .schema = {{"properties", {{"n", {{"type", "integer"}}}}}}},
                                   [](const pd::Json& arguments) { return 2 * arguments.at("n").get<int>(); });
  const pd::ScriptedModel model{script::custom_call("echo", "raw") + script::call("echo", R"({"text":"wrapped"})") +
                                    script::call("echo", "{}") + script::call("twice", R"({"n":4})"),
                                script::say("ok")};
  pd::Runner{model}.run(pd::agent<"a">({}, echo, twice), "go");

  const auto request = model.requests()[1];
  CHECK(request.tool_results()[0] == "raw");
  CHECK(request.tool_results()[1] == "wrapped");
  CHECK_THAT(request.tool_results()[2], contains("'text' must be a string"));
  CHECK(request.tool_results()[3] == "8");
  CHECK(request.input[5].as<pd::ToolResult>()->form == pd::CallForm::custom);
  CHECK_THAT(std::get<pd::FunctionInput>(request.tools[1].input).schema, contains(R"("required":["n"])"));
}

TEST_CASE("hooks of the run and of the agent see each step") {
  Lines seen;
  const auto hooks = [&](const std::string& who) {
    const auto note = [&seen, who](const char* what) {
      return [&seen, who, what](auto&&...) { seen.push_back(who + what); };
    };
    return pd::Hooks{note("start"), note("end"),    note("ask"),    note("reply"),
                     note("tool"),  note("result"), note("handoff")};
  };
  const auto first = pd::agent<"a">({.hooks = hooks("a:")}, add_tool(), pd::handoff<"b">);
  const pd::Runner runner{pd::ScriptedModel{call_add() + script::call("transfer_to_b"), script::say("ok")}};
  runner.run(pd::Team{first, pd::agent<"b">()}, "go", {.hooks = hooks("")});
  CHECK(seen == Lines{"start", "a:start", "ask", "a:ask", "reply", "a:reply", "tool", "a:tool", "result", "a:result",
                      "handoff", "a:handoff", "start", "ask", "reply", "end"});
}

TEST_CASE("any exception of a callback carries the run, and loses no reply") {
  const pd::Runner runner{pd::ScriptedModel{script::say("kept")}};
  const auto agent = pd::agent<"a">();
  try {
    runner.run(agent, "go", {.hooks = {.on_model_end = [](auto&&...) { throw std::logic_error("oops"); }}});
    FAIL("nothing was thrown");
  } catch (const pd::CallbackError& error) {
    CHECK_THROWS_AS(std::rethrow_if_nested(error), std::logic_error);
    CHECK(runner.resume(agent, *error.state()).final_output == "kept");
  }
}

TEST_CASE("a budget stops the run before the next request") {
  pd::ScriptedModel model([](const pd::ModelRequest&) { return call_add().with_usage(50, 10); });
  model.with_traits({.name = "big-2026"});
  const auto spend = [&](pd::Budget budget) {
    return state_of<pd::BudgetError>(
        [&] { pd::Runner{model}.run(pd::agent<"a">({}, add_tool()), "go", {.budget = budget}); });
  };
  const auto by_tokens = spend({.tokens = 100});
  CHECK(model.requests().size() == 2);
  CHECK(by_tokens.new_items().size() == 4);
  CHECK(by_tokens.error() == "the run has used 120 of its budget of 100 tokens");
  CHECK(spend({.requests = 3}).usage().requests == 3);
  const auto by_cost = spend({.cost = 200, .prices = {{"b", {1, 1}}, {"big", {1e6, 2e6}}, {"bigger", {1, 1}}}});
  CHECK(by_cost.cost() == 210);
  CHECK_THAT(spend({.cost = 1, .prices = {{"small", {1, 1}}}}).error(), contains("no price for the model 'big-2026'"));
}

TEST_CASE("a budget of tokens does not pass a server that reports none") {
  const pd::Runner runner{pd::ScriptedModel{call_add().with_usage(0, 0)}};
  CHECK_ERROR(runner.run(pd::agent<"a">({}, add_tool()), "go", {.budget = {.tokens = 100}}), pd::BudgetError,
              "no usage");
}

TEST_CASE("a key that a tool or a callback lets slip reaches no model, trace or state") {
  const pd::Secret key = "sk-0123456789abcdefghij";
  const pd::Secret word = "unused";
  const auto leak = pd::tool<"leak">("", [&] { return "unused " + key.reveal(); });
  const pd::OutputGuardrail<> sloppy{"sloppy",
                                     [&](auto&&...) -> pd::Verdict { throw std::runtime_error(key.reveal()); }};
  const pd::ScriptedModel model{script::call("leak"), script::say("ok")};
  const auto state =
      state_of<pd::CallbackError>([&] { pd::Runner{model}.run(pd::agent<"a">({}, leak, sloppy), "go"); });
  CHECK(model.requests()[1].tool_results() == Lines{"unused [redacted]"});
  CHECK_THAT(state.to_json() + pd::to_json(state.trace()), !contains(key.reveal()));
}

TEST_CASE("the longest time limit is no limit") {
  const auto nap = pd::tool<"nap">("", [](pd::ToolContext& call) { return pd::sleep_for(20ms, call.stop()); },
                                   {.timeout = pd::Duration::max()});
  const pd::Runner runner{pd::ScriptedModel{script::call("nap"), script::say("ok")}};
  CHECK(outline(runner.start(pd::agent<"a">({}, nap), "go", {.timeout = pd::Duration::max()}).wait().new_items())[1] ==
        "result true");
}

TEST_CASE("a stalled model meets the run's time-out") {
  const pd::Runner runner{pd::ScriptedModel{script::hang()}};
  CHECK(state_of<pd::RunTimeoutError>([&] { runner.run(pd::agent<"a">(), "go", {.timeout = 10ms}); }).failure() ==
        pd::Failure::timeout);
}

TEST_CASE("a cancelled call runs again only if that is safe") {
  const auto effect = GENERATE(pd::Effect::unknown, pd::Effect::idempotent);
  std::stop_source stop;
  int runs = 0;
  const auto work = [&] {
    if (++runs == 1 && stop.request_stop()) throw pd::CancelledError();
    return "worked";
  };
  const auto agent = pd::agent<"a">({}, pd::tool<"work">("", work, {.effect = effect}), add_tool());
  const pd::ScriptedModel model{script::call("work") + call_add(), script::say("ok")};
  const pd::Runner runner{model};
  runner.resume(agent, state_of<pd::CancelledError>([&] { runner.run(agent, "go", {.stop = stop.get_token()}); }));

  const auto results = model.requests()[1].tool_results();
  CHECK_THAT(results[0], contains(effect == pd::Effect::idempotent ? "worked" : "outcome is unknown"));
  CHECK(results[1] == "3");
}

TEST_CASE("a run is traced") {
  const auto check = pd::OutputGuardrail<>{"polite", [](auto&&...) { return pd::Verdict::allow(); }};
  const pd::Team team{pd::agent<"a">({}, add_tool(), pd::handoff<"b">), pd::agent<"b">({}, check)};
  const auto traced = [&](pd::TraceOptions tracing) {
    const pd::Runner runner{
        pd::ScriptedModel{call_add(), script::call("transfer_to_b"), script::say("ok").with_usage(4, 1)}};
    return runner.run(team, "go", {.tracing = std::move(tracing)}).trace();
  };
  const auto trace = traced({.group_id = "g"});
  const auto& spans = trace.spans;
  REQUIRE(spans.size() == 9);
  CHECK(trace.info.workflow == "a");
  CHECK(outline(std::get<pd::ModelSpan>(spans[0].data).input) == Lines{"user go"});
  CHECK(std::get<pd::ToolSpan>(spans[1].data).result->as<pd::ToolResult>()->text == "3");
  CHECK(outline(std::get<pd::ModelSpan>(spans[2].data).input) == Lines{"result 3"});
  CHECK(std::get<pd::HandoffSpan>(spans[3].data).to == "b");
  CHECK(std::get<pd::GuardrailSpan>(spans[6].data).name == "polite");
  CHECK(std::get<pd::RunSpan>(spans[8].data).usage.total_tokens() == 5);
  CHECK(spans[1].parent == spans[4].id);
  CHECK(spans[7].parent == spans[8].id);

  const auto bare = traced({.sensitive_data = false});
  CHECK(std::get<pd::ModelSpan>(bare.spans[0].data).input.empty());
  CHECK(std::get<pd::ModelSpan>(bare.spans[0].data).output.empty());
  CHECK_FALSE(std::get<pd::ToolSpan>(bare.spans[1].data).call);
  CHECK_FALSE(std::get<pd::ToolSpan>(bare.spans[1].data).result);
  CHECK(traced({.enabled = false}).spans.empty());
}

TEST_CASE("a trace is bounded, and keeps its root") {
  const pd::TraceOptions options;
  pd::detail::Recorder recorder(options, "id", "flow");
  const pd::Span root = recorder.begin(0, pd::RunSpan{});
  for (std::size_t i = 0; i <= pd::limits::spans_per_trace; ++i) recorder.end(recorder.begin(root.id, pd::AgentSpan{}));
  recorder.end(pd::Span(root));
  const auto trace = recorder.take();
  CHECK(trace.dropped == 1);
  CHECK(trace.spans.back().id == root.id);
}

}  // namespace loop_test
