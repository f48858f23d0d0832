#include "support/agents.hpp"

namespace team_test {

using namespace support;

TEST_CASE("a handoff changes the agent and keeps the history") {
  const auto triage =
      pd::agent<"triage">({.instructions = "Sort."}, add_tool(), pd::handoff<"Big Sums">, pd::handoff<"other">);
  const auto sums =
      pd::agent<"Big Sums", Pair>({.instructions = "Sum.", .description = "Adds up."}, pd::handoff<"triage">);
  const pd::Team team{triage, sums, pd::agent<"other">()};
  const pd::ScriptedModel model{script::call("transfer_to_big_sums") + script::call("transfer_to_other") + call_add(),
                                script::say(R"({"a":1,"b":2})")};
  const auto result = pd::Runner{model}.run(team, "go");

  static_assert(std::is_same_v<decltype(result.final_output), std::variant<std::string, Pair>>);
  CHECK(std::get<Pair>(result.final_output).b == 2);
  CHECK(result.agent() == "Big Sums");
  const auto requests = model.requests();
  CHECK_THAT(requests[0].tools[1].description, contains("Adds up."));
  CHECK(requests[1].instructions == "Sum.");
  CHECK(requests[1].tool_names() == Lines{"transfer_to_triage"});
  CHECK(outline(requests[1].input).front() == "user go");
  CHECK(requests[1].tool_results()[0] == R"({"assistant":"Big Sums"})");
  CHECK_THAT(requests[1].tool_results()[1], contains("Ignored"));
  CHECK(requests[1].tool_results()[2] == "3");
}

TEST_CASE("a handoff takes typed input, and may be refused or disabled") {
  const auto check = [](pd::RunContext&, const Pair& pair) {
    return pair.a > 0 ? pd::Verdict::allow() : pd::Verdict::reject("a must be positive");
  };
  const auto first = pd::agent<"a">({}, pd::handoff<"b", Pair>({.on_handoff = check}),
                                    pd::handoff<"c">({.is_enabled = [](pd::RunContext&) { return false; }}));
  const pd::ScriptedModel model{script::call("transfer_to_b", "{}") + script::call("transfer_to_c"),
                                script::call("transfer_to_b", R"({"a":0,"b":0})"),
                                script::call("transfer_to_b", R"({"a":1,"b":0})"), script::say("ok")};
  CHECK(pd::Runner{model}.run(pd::Team{first, pd::agent<"b">(), pd::agent<"c">()}, "go").agent() == "b");

  CHECK(model.requests()[2].tool_names() == Lines{"transfer_to_b"});
  const auto results = model.requests()[3].tool_results();
  CHECK_THAT(results[0], contains("'a' is missing"));
  CHECK_THAT(results[1], contains("no tool named 'transfer_to_c'"));
  CHECK(results[2] == "a must be positive");
}

Lines seen_after(const pd::HistoryFilter& filter) {
  const pd::Team team{pd::agent<"a">({}, add_tool(), pd::handoff<"b">({.filter = filter})), pd::agent<"b">()};
  const pd::ScriptedModel model{call_add(), script::think("pass it on") + script::call("transfer_to_b"),
                                script::say("ok")};
  const auto result = pd::Runner{model}.run(team, "go");
  CHECK(result.items().size() == 7);
  CHECK(outline(pd::RunState::from_json(result.to_json()).history()) == outline(result.history()));
  return outline(model.requests()[2].input);
}

TEST_CASE("a filter never parts a call from its result, or reasoning from its call") {
  CHECK(seen_after(pd::messages_only) == Lines{"user go"});
  CHECK(seen_after([](auto items) { return std::vector(items.begin(), items.end() - 1); }) ==
        Lines{"user go", "call add", "result 3"});
  CHECK(seen_after([](auto items) { return std::vector(items.begin() + 2, items.end()); }) ==
        Lines{"reasoning", "call transfer_to_b", R"(result {"assistant":"b"})"});
  const auto folded = seen_after(pd::fold_history);
  REQUIRE(folded.size() == 2);
  CHECK_THAT(folded[1], contains("called add: {\"a\":1,\"b\":2}\ngot: 3"));
}

TEST_CASE("a filter that fails is not skipped on resume") {
  int tries = 0;
  const auto filter = [&](std::span<const pd::Item> items) {
    if (++tries == 1) throw std::runtime_error("not now");
    return pd::messages_only(items);
  };
  const pd::Team team{pd::agent<"a">({}, pd::handoff<"b">({.filter = filter})), pd::agent<"b">()};
  const pd::ScriptedModel model{script::call("transfer_to_b"), script::say("ok")};
  const pd::Runner runner{model};
  runner.resume(team, state_of<pd::CallbackError>([&] { runner.run(team, "go"); }));
  CHECK(outline(model.requests()[1].input) == Lines{"user go"});
}

TEST_CASE("a team draws itself, and names stay text") {
  const pd::Team team{pd::agent<"a">({}, add_tool(), pd::handoff<"b\"]">), pd::agent<"b\"]">({}, pd::handoff<"a">)};
  CHECK(pd::to_mermaid(team.specs()) == R"(flowchart TD
  a0["a"]
  a0t0(["add"])
  a0 -.-> a0t0
  a1["b#34;]"]
  a0 --> a1
  a1 --> a0
)");
  CHECK_THAT(pd::to_graphviz(team.specs()), contains(R"(a1 [label="b&#34;]", shape=box];)") && contains("a1 -> a0;"));
}

TEST_CASE("copies of an agent have their own options, and share its functions") {
  const auto original =
      pd::agent<"a">({.instructions = "one"}, pd::tool<"next">("", [n = 0]() mutable { return ++n; }));
  auto copy = original.clone<"b">();
  copy.options().instructions = "two";
  const pd::ScriptedModel model{script::call("next"), script::say("ok"), script::call("next"), script::say("ok")};
  CHECK(pd::Runner{model}.run(copy, "go").agent() == "b");
  pd::Runner{model}.run(original, "go");
  CHECK(model.requests()[3].instructions == "one");
  CHECK(model.requests()[3].tool_results() == Lines{"2"});
}

TEST_CASE("lowered agents get the same checks at run time") {
  const auto refused = [](const std::vector<pd::AgentSpec>& team, const std::string& why) {
    CHECK_ERROR(pd::Runner{pd::ScriptedModel{}}.run(team, "go"), pd::UserError, why);
  };
  const pd::ToolSpec add = add_tool().spec;
  pd::ToolSpec spaced = add;
  spaced.definition.name = "a b";
  const pd::CapabilitySpec memory{.name = "Memory", .needs = {"Shell"}};
  const pd::CapabilitySpec shell{.name = "Shell"};

  refused({}, "at least one agent");
  refused({{.name = "a"}, {.name = "a"}}, "in the team twice");
  refused({{.name = "a", .tools = {add, add}}}, "two tools named 'add'");
  refused({{.name = "a", .tools = {spaced}}}, "the tool 'a b'");
  refused({{.name = "a", .tools = {{.definition = {.name = "t"}}}}}, "has no function");
  refused({{.name = "a", .handoffs = {{.agent = "b"}}}}, "'b', which is not in the team");
  refused({{.name = "a", .capabilities = {shell}}}, "is not a sandbox agent");
  refused({{.name = "a", .sandboxed = true, .capabilities = {shell, shell}}}, "Shell twice");
  refused({{.name = "a", .sandboxed = true, .capabilities = {memory}}}, "Memory, which needs Shell");
  refused({{.name = "a", .sandboxed = true}}, "the runner has no backend");
}

}  // namespace team_test
