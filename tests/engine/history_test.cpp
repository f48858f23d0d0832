#include <random>

#include <paddock/stores/in_memory.hpp>

#include "support/agents.hpp"

namespace history_test {

using namespace support;

TEST_CASE("a conversation carries earlier runs, a failed one too") {
  const pd::ScriptedModel model{call_add(), script::fail(pd::ModelServerError("bad", 400)), script::say("3")};
  const pd::Runner runner{model};
  const auto agent = pd::agent<"a">({}, add_tool());
  const pd::RunOptions options{.conversation = std::make_shared<pd::InMemoryConversation>()};
  CHECK_THROWS_AS(runner.run(agent, "one", options), pd::ModelServerError);

  const auto result = runner.run(agent, "two", options);
  CHECK(outline(model.requests()[2].input) == Lines{"user one", "call add", "result 3", "user two"});
  CHECK(outline(result.items()) == Lines{"user two", "assistant 3"});
  CHECK(options.conversation->items().size() == 5);
}

TEST_CASE("a run that fails in mid-turn stores what finished, and each item once") {
  const auto bad = pd::tool<"bad">("", [] { throw std::runtime_error("x"); }, {.errors_end_run = true});
  const auto agent = pd::agent<"a">({}, bad, add_tool());
  const pd::ScriptedModel model{script::call("bad") + call_add(), script::say("ok")};
  const pd::Runner runner{model};
  const pd::RunOptions options{.conversation = std::make_shared<pd::InMemoryConversation>()};
  const auto state = state_of<pd::ToolError>([&] { runner.run(agent, "go", options); });
  CHECK(options.conversation->items().size() == 4);

  SECTION("resumed") {
    const auto result = runner.resume(agent, pd::RunState::from_json(state.to_json()), options);
    CHECK(outline(options.conversation->items()) == outline(result.items()));
  }
  SECTION("abandoned") {
    runner.run(agent, "again", options);
    CHECK_THAT(model.requests()[1].tool_results().at(1), contains("outcome is unknown"));
  }
  SECTION("resumed without its conversation") {
    CHECK_ERROR(runner.resume(agent, state), pd::UserError, "the conversation");
  }
}

TEST_CASE("a result is stored before the next call of its turn is made") {
  const pd::RunOptions options{.conversation = std::make_shared<pd::InMemoryConversation>()};
  const auto look = pd::tool<"look">("", [&](const Pair&) { return outline(options.conversation->items()).back(); },
                                     {.needs_approval = true});
  const auto agent = pd::agent<"a">({}, add_tool(), look);
  const pd::Runner runner{pd::ScriptedModel{call_add() + script::call("look", R"({"a":0,"b":0})"), script::say("ok")}};
  auto paused = runner.run(agent, "go", options);
  CHECK(outline(options.conversation->items()) == Lines{"user go", "call add", "call look", "result 3"});

  paused.approve(paused.pending()[0].id, {.arguments = R"({"a":1,"b":1})"});
  runner.resume(agent, paused, options);
  CHECK(outline(options.conversation->items())[4] ==
        "result The approver changed the arguments to: {\"a\":1,\"b\":1}\nresult 3");
}

TEST_CASE("the caller is told of results that the server has not seen") {
  const auto agent = pd::agent<"a">({.tool_use_behavior = pd::stop_on_first_tool()}, add_tool());
  const pd::ScriptedModel model{call_add(), script::say("ok")};
  auto result = pd::Runner{model}.run(agent, "go", {.conversation_id = "c"});
  CHECK_THAT(result.warnings().at(0), contains("add_input"));
  result.add_input("more");
  pd::Runner{model}.resume(agent, result);
  CHECK(outline(model.requests()[1].input) == Lines{"result 3", "user more"});
}

TEST_CASE("a server that keeps history gets only what is new") {
  int replies = 0;
  const pd::ScriptedModel model([&](const pd::ModelRequest&) {
    auto reply = ++replies == 1 ? call_add() : script::say("ok");
    reply.response.id = "r" + std::to_string(replies);
    return reply;
  });
  const auto agent = pd::agent<"a">({}, add_tool());
  SECTION("by response") {
    CHECK(pd::Runner{model}.run(agent, "go", {.previous_response_id = "r0"}).server_history_id() == "r2");
    CHECK(model.requests()[0].previous_response_id == "r0");
    CHECK(model.requests()[1].previous_response_id == "r1");
  }
  SECTION("by conversation") {
    pd::Runner{model}.run(agent, "go", {.conversation_id = "c"});
    CHECK(model.requests()[1].conversation_id == "c");
    CHECK(model.requests()[1].previous_response_id.empty());
  }
  CHECK(outline(model.requests()[0].input) == Lines{"user go"});
  CHECK(outline(model.requests()[1].input) == Lines{"result 3"});
}

TEST_CASE("history is kept in one place") {
  const pd::Runner runner{pd::ScriptedModel{script::call("transfer_to_b")}};
  const pd::Team team{pd::agent<"a">({}, pd::handoff<"b">({.filter = pd::messages_only})), pd::agent<"b">()};
  const auto store = std::make_shared<pd::InMemoryConversation>();
  CHECK_ERROR(runner.run(team, "go", {.conversation = store, .conversation_id = "c"}), pd::UserError, "one place");
  CHECK_ERROR(runner.run(team, "go", {.previous_response_id = "", .conversation_id = "c"}), pd::UserError, "one place");
  CHECK_ERROR(runner.run(team, "go", {.conversation_id = "c"}), pd::UserError, "while the server keeps it");
}

TEST_CASE("whatever is cut from random history, calls and results stay paired") {
  std::mt19937 random(7);
  for (int round = 0; round < 300; ++round) {
    std::vector<pd::Item> whole;
    for (int turn = 0; turn < 4; ++turn) {
      whole.emplace_back(pd::Message{.text = "u"});
      whole.push_back(script::think("t").response.items[0]);
      const auto calls = 1 + random() % 3;
      for (std::size_t i = 0; i < calls; ++i)
        whole.emplace_back(pd::ToolCall{std::to_string(i), "t", std::to_string(turn)});
      for (std::size_t i = 0; i < calls; ++i) whole.emplace_back(pd::ToolResult{std::to_string(i)});
    }
    std::vector<pd::Item> cut;
    std::ranges::copy_if(whole, std::back_inserter(cut), [&](const pd::Item&) { return random() % 3 != 0; });
    REQUIRE(pd::detail::without_orphans(whole, whole).size() == whole.size());

    for (const auto& repaired : {pd::detail::without_orphans(cut, whole), pd::detail::with_calls_answered(cut)}) {
      std::map<std::string, int> open;
      for (const pd::Item& item : repaired) {
        if (const auto* call = item.as<pd::ToolCall>()) ++open[call->id];
        if (const auto* result = item.as<pd::ToolResult>()) REQUIRE(--open[result->call_id] >= 0);
      }
      REQUIRE(std::ranges::all_of(open, [](const auto& entry) { return entry.second == 0; }));
    }
  }
}

}  // namespace history_test
