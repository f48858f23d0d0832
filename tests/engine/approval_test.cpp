#include <random>

#include <paddock/stores/in_memory.hpp>

#include "support/agents.hpp"

namespace approval_test {

using namespace support;

struct Mail {
  std::string to;
};

struct Office {
  Lines sent;
  pd::Tool<"send"> send =
      pd::tool<"send">("", [this](const Mail& mail) { return sent.push_back(mail.to), "sent to " + mail.to; },
                       {.needs_approval = [](const Mail& mail) { return mail.to != "self"; }});
  decltype(pd::agent<"clerk">({}, send, add_tool())) agent = pd::agent<"clerk">({}, send, add_tool());
};

script::Reply mail(const std::string& to) { return script::call("send", pd::encode(Mail{to})); }

TEST_CASE_METHOD(Office, "a call waits for approval, and holds back the calls after it") {
  const pd::ScriptedModel model{mail("self") + mail("a") + mail("self") + mail("b"), script::say("ok")};
  const pd::Runner runner{model};
  const pd::RunOptions options{.conversation = std::make_shared<pd::InMemoryConversation>()};
  auto state = pd::RunState::from_json(runner.run(agent, "go", options).to_json());

  REQUIRE(state.paused());
  const auto pending = state.pending();
  REQUIRE(pending.size() == 2);
  CHECK(pending[0].agent == "clerk");
  CHECK(pending[0].arguments == R"({"to":"a"})");
  CHECK(runner.resume(agent, state, options).paused());
  CHECK(sent == Lines{"self"});

  state.approve(pending[0].id);
  CHECK_ERROR(state.reject(pending[0].id), pd::UserError, "is pending");
  auto again = runner.resume(agent, state, options);
  again.reject(pending[1].id, {.message = "not to b"});
  const auto result = runner.resume(agent, again, options);

  CHECK(sent == Lines{"self", "a", "self"});
  CHECK(model.requests().at(1).tool_results().back() ==
        "The user rejected this call, so it was not run. The user said: not to b");
  CHECK(outline(options.conversation->items()) == outline(result.items()));
}

TEST_CASE_METHOD(Office, "edited arguments are what runs and what history shows, and the original stays on record") {
  const pd::ScriptedModel model{mail("a"), script::say("ok")};
  const pd::Runner runner{model};
  const pd::RunOptions options{.conversation = std::make_shared<pd::InMemoryConversation>()};
  auto paused = runner.run(agent, "go", options);
  const std::string id = paused.pending()[0].id;
  CHECK_ERROR(paused.approve(id, {.arguments = "b"}), pd::UserError, "not a JSON object");
  paused.approve(id, {.arguments = R"({"to":"b"})", .by = "kim"});
  const auto result = runner.resume(agent, pd::RunState::from_json(paused.to_json()), options);

  CHECK(sent == Lines{"b"});
  CHECK_THAT(std::string(model.requests()[1].input[1].json()), contains(R"(\"to\":\"b\")"));
  CHECK(options.conversation->items()[1].as<pd::ToolCall>()->arguments == R"({"to":"b"})");
  const auto decision = std::get<pd::audit::Decision>(result.audit().entries.at(0).what);
  CHECK(decision.arguments == R"({"to":"a"})");
  CHECK(decision.edited_arguments == R"({"to":"b"})");
  CHECK(decision.by == "kim");
}

TEST_CASE_METHOD(Office, "a decision can stand for the rest of the run") {
  const bool approved = GENERATE(true, false);
  const pd::Runner runner{pd::ScriptedModel{mail("a") + mail("b"), mail("c") + mail("self"), script::say("ok")}};
  auto paused = runner.run(agent, "go");
  const std::string id = paused.pending()[1].id;
  approved ? paused.approve(id, {.always = true}) : paused.reject(id, {.always = true});
  const auto result = runner.resume(agent, pd::RunState::from_json(paused.to_json()));
  CHECK(sent == (approved ? Lines{"a", "b", "c", "self"} : Lines{"self"}));
  CHECK(result.audit().entries.size() == 3);
}

TEST_CASE_METHOD(Office, "arguments that do not fit need no approval, since nothing can run") {
  const auto result = pd::Runner{pd::ScriptedModel{script::call("send", "{"), script::say("ok")}}.run(agent, "go");
  CHECK(result.final_output == "ok");
  CHECK(sent.empty());
}

TEST_CASE("a text tool is approved and edited as text, in either form") {
  const auto echo =
      pd::text_tool<"echo">("", {}, [](const std::string& text) { return text; }, {.needs_approval = true});
  const auto agent = pd::agent<"a">({}, echo);
  const pd::Runner runner{pd::ScriptedModel{script::custom_call("echo", "x") + script::call("echo", R"({"input":"x"})"),
                                            script::say("ok")}};
  auto paused = runner.run(agent, "go");
  for (const auto& pending : paused.pending()) {
    CHECK(pending.arguments == "x");
    paused.approve(pending.id, {.arguments = "y"});
  }
  CHECK(outline(runner.resume(agent, paused).new_items()) ==
        Lines{"call echo", "call echo", "result y", "result y", "assistant ok"});
}

TEST_CASE_METHOD(Office, "damaged state, and other agents, are refused by name") {
  const pd::Runner runner{pd::ScriptedModel{mail("a")}};
  const auto paused = runner.run(agent, "go");
  const std::string text = paused.to_json();
  const auto with = [&](const std::string& from, const std::string& to) {
    return pd::RunState::from_json(std::string(text).replace(text.find(from), from.size(), to));
  };
  CHECK(pd::RunState::from_json("\xEF\xBB\xBF" + pd::Json::parse(text).dump(2) + "\r\n").pending().size() == 1);
  CHECK_ERROR(pd::RunState::from_json(text.substr(0, text.size() / 2)), pd::StoreError, "cut short");
  CHECK_ERROR(pd::RunState::from_json("{}"), pd::StoreError, "not a paddock run");
  CHECK_ERROR(with("awaiting_approval", "approved"), pd::StoreError, "altered");
  CHECK_ERROR(with(R"("version":2)", R"("version":3)"), pd::StoreError, "newer release");
  CHECK_ERROR(runner.resume(agent.clone<"other">(), paused), pd::UserError,
              R"(["clerk"], and cannot go on with ["other"])");

  // The digest is no signature, so whoever recomputes it must still not get past the checks.
  const auto forged = [&](const auto& change) {
    pd::RunState copy(paused.data());
    change(copy.data());
    return pd::RunState::from_json(copy.to_json());
  };
  CHECK_ERROR(forged([](auto& run) { run.at.task_end = 9; }), pd::StoreError, "do not agree");
  CHECK_ERROR(forged([](auto& run) { run.calls[0].item = 9; }), pd::StoreError, "do not agree");
  CHECK_ERROR(forged([](auto& run) { run.calls[0].progress.stage = pd::detail::Stage::done; }), pd::StoreError,
              "do not agree");
  CHECK_ERROR(forged([](auto& run) { run.at.agent = "root"; }), pd::StoreError, "not in its team");
  CHECK_ERROR(forged([](auto& run) { run.at.id = "../x"; }), pd::StoreError, "its id");
}

/// The reply depends only on how many results there are, so an interrupted run is asked the same questions.
script::Reply random_reply(unsigned seed, const pd::ModelRequest& request) {
  const auto results =
      std::ranges::count_if(request.input, [](const pd::Item& item) { return item.as<pd::ToolResult>(); });
  if (results > 8) return script::say("done");
  std::mt19937 random(seed * 100 + static_cast<unsigned>(results));
  const std::array names{"plain", "gated", "both", "missing", "transfer_to_a", "transfer_to_b"};
  script::Reply reply;
  for (auto n = 1 + random() % 4; n > 0; --n) {
    reply = reply +
            script::call(names.at(random() % names.size()), "{}", std::to_string(results) + "." + std::to_string(n));
  }
  return reply;
}

TEST_CASE("a run that is stopped and reloaded at random equals an undisturbed one") {
  for (unsigned seed = 0; seed < 60; ++seed) {
    std::mutex mutex;
    std::map<std::string, int> runs;
    const auto work = [&](pd::ToolContext& call) {
      const std::scoped_lock lock(mutex);
      return ++runs[call.call().id];
    };
    const auto first = pd::agent<"a">(
        {}, pd::tool<"plain">("", work), pd::tool<"gated">("", work, {.needs_approval = true}),
        pd::tool<"both">("", work, {.needs_approval = true, .concurrent = true}), pd::handoff<"a">, pd::handoff<"b">);
    const pd::Team team{first, first.clone<"b">()};
    const pd::Runner runner{
        pd::ScriptedModel([&](const pd::ModelRequest& request) { return random_reply(seed, request); })};

    const auto finish = [&](bool disturbed) {
      runs.clear();
      std::mt19937 random(seed);
      const auto conversation = std::make_shared<pd::InMemoryConversation>();
      std::optional<pd::RunState> state;
      while (!state || state->status() != pd::RunStatus::completed) {
        std::stop_source stop;
        const auto watch = [&](const pd::Event& event) {
          if (disturbed && !std::holds_alternative<pd::AgentChanged>(event) && random() % 4 == 0) stop.request_stop();
        };
        const pd::RunOptions options{
            .stop = stop.get_token(), .on_event = watch, .deltas = false, .conversation = conversation};
        try {
          state = pd::RunState::from_json(
              (state ? runner.resume(team, *state, options) : runner.run(team, "go", options)).to_json());
        } catch (const pd::CancelledError& error) {
          state = pd::RunState::from_json(error.state()->to_json());
        }
        if (const auto pending = state->pending(); !pending.empty())
          state->approve(pending[random() % pending.size()].id);
      }
      CHECK(conversation->items().size() == state->items().size());
      return std::tuple(outline(state->items()), state->agent(), state->usage().requests, runs);
    };
    REQUIRE(finish(true) == finish(false));
  }
}

}  // namespace approval_test
