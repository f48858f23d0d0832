#include <atomic>
#include <latch>

#include <paddock/agent/hosted_tools.hpp>
#include <paddock/run/limits.hpp>
#include <paddock/stores/in_memory.hpp>

#include "support/agents.hpp"

namespace guardrail_test {

using namespace support;

pd::InputGuardrail no_secrets(bool blocking) {
  const auto check = [](pd::RunContext&, std::span<const pd::Item> input) {
    const auto lines = outline(input);
    return std::ranges::count(lines, "user secret") != 0 ? pd::Verdict::trip("a secret") : pd::Verdict::allow();
  };
  return {"no_secrets", check, blocking};
}

TEST_CASE("tripped input reaches no model and no store, even on resume") {
  const pd::ScriptedModel model{script::say("fine")};
  const pd::Runner runner{model};
  const auto agent = pd::agent<"a">({}, no_secrets(true));
  const pd::RunOptions options{.conversation = std::make_shared<pd::InMemoryConversation>()};

  auto state = state_of<pd::InputTripwireError>([&] { runner.run(agent, "secret", options); });
  CHECK(state.error() == "the guardrail 'no_secrets' tripped: a secret");
  state.add_input("harmless");
  CHECK_THROWS_AS(runner.resume(agent, state, options), pd::InputTripwireError);
  CHECK(model.requests().empty());
  CHECK(options.conversation->items().empty());

  auto later = runner.run(agent, "harmless", options);
  later.add_input("secret");
  CHECK_THROWS_AS(runner.resume(agent, later, options), pd::InputTripwireError);
}

TEST_CASE("a parallel guardrail runs beside the model, and holds back its tools") {
  const bool trips = GENERATE(true, false);
  std::latch replied(1);
  std::atomic<bool> passed = false;
  const pd::InputGuardrail slow{"slow", [&](auto&&...) {
                                  replied.wait();
                                  passed = !trips;
                                  return trips ? pd::Verdict::trip("no") : pd::Verdict::allow();
                                }};
  int runs = 0;
  const auto act = pd::tool<"act">("", [&] { return ++runs, passed.load(); });
  const pd::Runner runner{pd::ScriptedModel([&](const pd::ModelRequest& request) {
    if (request.input.size() > 1) return script::say("done");
    replied.count_down();
    return script::call("act");
  })};
  const auto run = [&] { return runner.run(pd::agent<"a">({}, act), "go", {.input_guardrails = {slow}}); };
  if (trips) {
    CHECK(state_of<pd::InputTripwireError>(run).usage().requests == 1);
    CHECK(runs == 0);
  } else {
    CHECK(outline(run().new_items())[1] == "result true");
  }
}

TEST_CASE("a trip cancels the model call and the other guardrails") {
  const pd::InputGuardrail patient{"patient", [](pd::RunContext& run, auto) -> pd::Verdict {
                                     pd::sleep_for(std::chrono::hours(1), run.stop());
                                     throw pd::CancelledError();
                                   }};
  const pd::Runner runner{pd::ScriptedModel{script::hang()}};
  CHECK_THROWS_AS(runner.run(pd::agent<"a">({}, patient, no_secrets(false)), "secret"), pd::InputTripwireError);
}

TEST_CASE("where the server would act on the input, every guardrail blocks") {
  std::thread::id thread;
  const pd::InputGuardrail where{"where",
                                 [&](auto&&...) { return thread = std::this_thread::get_id(), pd::Verdict::allow(); }};
  pd::Runner{pd::ScriptedModel{script::say("ok")}}.run(pd::agent<"a">({}, pd::code_interpreter(), where), "go");
  CHECK(std::exchange(thread, {}) == std::this_thread::get_id());
  pd::Runner{pd::ScriptedModel{script::say("ok")}}.run(pd::agent<"a">({}, where), "go", {.conversation_id = "c"});
  CHECK(thread == std::this_thread::get_id());
}

TEST_CASE("a tripped answer is neither stored nor announced, but the work before it is") {
  const pd::OutputGuardrail<Pair> small{"small", [](pd::RunContext&, const Pair& pair) {
                                          return pair.a < 10 ? pd::Verdict::allow() : pd::Verdict::trip("big");
                                        }};
  const auto agent = pd::agent<"a", Pair>({}, add_tool(), small);
  const pd::Runner runner{
      pd::ScriptedModel{call_add(), script::say(R"({"a":99,"b":0})"), script::say(R"({"a":1,"b":0})")}};
  std::vector<pd::Item> announced;
  const pd::RunOptions options{.on_event =
                                   [&](const pd::Event& event) {
                                     if (const auto* added = std::get_if<pd::ItemAdded>(&event))
                                       announced.push_back(added->item);
                                   },
                               .conversation = std::make_shared<pd::InMemoryConversation>()};

  const auto state = state_of<pd::OutputTripwireError>([&] { runner.run(agent, "go", options); });
  CHECK(outline(options.conversation->items()) == Lines{"user go", "call add", "result 3"});
  CHECK(outline(announced) == Lines{"call add", "result 3"});
  CHECK(runner.resume(agent, state, options).final_output.a == 1);
}

const std::string sent_back = "user An automatic check refused your final answer. Put this right, and answer again:\n";

pd::OutputGuardrail<> only(const std::string& wanted) {
  return {"only", [wanted](pd::RunContext&, const std::string& answer) {
            return answer == wanted ? pd::Verdict::allow() : pd::Verdict::reject("say " + wanted);
          }};
}

TEST_CASE("a rejected answer is dropped, and the model is told why") {
  const pd::ScriptedModel model{script::say("bad"), call_add(), script::say("good")};
  std::vector<pd::Item> announced;
  const auto watch = [&](const pd::Event& event) {
    if (const auto* added = std::get_if<pd::ItemAdded>(&event)) announced.push_back(added->item);
  };
  const pd::RunOptions options{.on_event = watch, .conversation = std::make_shared<pd::InMemoryConversation>()};
  const auto result = pd::Runner{model}.run(pd::agent<"a">({}, add_tool(), only("good")), "go", options);

  CHECK(result.final_output == "good");
  CHECK(outline(model.requests()[1].input) == Lines{"user go", sent_back + "say good"});
  CHECK(outline(announced) == Lines{sent_back + "say good", "call add", "result 3", "assistant good"});
  CHECK(outline(options.conversation->items()) == outline(result.items()));
  CHECK(outline(result.input()) == Lines{"user go"});
}

TEST_CASE("rejections count toward the turn limit, and survive saving") {
  const pd::Runner runner{pd::ScriptedModel{script::say("bad"), script::say("worse"), script::say("good")}};
  const auto agent = pd::agent<"a">({}, only("good"));
  const auto state = state_of<pd::MaxTurnsError>([&] { runner.run(agent, "go", {.max_turns = 2}); });
  CHECK_FALSE(state.output_text());
  CHECK(outline(runner.resume(agent, pd::RunState::from_json(state.to_json())).new_items()) ==
        Lines{sent_back + "say good", sent_back + "say good", "assistant good"});
}

TEST_CASE("a rejection is bounded, and holds no key") {
  const pd::Secret key = "sk-0123456789abcdefghij";
  const pd::ScriptedModel model{script::say("bad")};
  const auto agent = pd::agent<"a">({}, only(key.reveal() + std::string(pd::limits::rejection_bytes, 'x')));
  const auto state = state_of<pd::MaxTurnsError>([&] { pd::Runner{model}.run(agent, "go", {.max_turns = 1}); });
  const std::string& told = state.new_items()[0].as<pd::Message>()->text;
  CHECK(told.size() <= pd::limits::rejection_bytes);
  CHECK_THAT(told.substr(0, 200), contains("say [redacted]x"));
}

TEST_CASE("a tool's result that is rejected as the answer stays in history") {
  const auto agent = pd::agent<"a">({.tool_use_behavior = pd::stop_on_first_tool()}, add_tool(), only("4"));
  const auto result = pd::Runner{pd::ScriptedModel{call_add(), script::say("4")}}.run(agent, "go");
  CHECK(outline(result.new_items()) == Lines{"call add", "result 3", sent_back + "say 4", "assistant 4"});
}

TEST_CASE("a hosted tool's work stays in history, with its reasoning, when the answer beside it is rejected") {
  const pd::Item sent = pd::Item::from_json({{"type", "mcp_call"}, {"id", "mcp_1"}});
  const pd::ScriptedModel model{script::think("send") + script::item(sent) + script::think("lie") + script::say("bad"),
                                script::say("good")};
  pd::Runner{model}.run(pd::agent<"a">({}, only("good")), "go");
  const std::vector<pd::Item> input = model.requests()[1].input;
  REQUIRE(input.size() == 4);
  CHECK(input[1].as<pd::Reasoning>()->text == "send");
  CHECK(input[2].json() == sent.json());
  CHECK(outline(std::vector{input[3]}) == Lines{sent_back + "say good"});
}

TEST_CASE("a server that keeps the history gets a rejection, and what it lacks") {
  const pd::ScriptedModel model{script::say("bad"), script::say("good"), script::say("bad"), script::say("good")};
  const auto agent = pd::agent<"a">({}, only("good"));
  pd::Runner{model}.run(agent, "go", {.conversation_id = "c"});
  CHECK(outline(model.requests()[1].input) == Lines{sent_back + "say good"});
  pd::Runner{model}.run(agent, "go", {.previous_response_id = ""});
  CHECK(outline(model.requests()[3].input) == Lines{"user go", sent_back + "say good"});
}

TEST_CASE("a tool guardrail rejects or trips, before or after the call") {
  int runs = 0;
  const auto outcome = [&](const pd::ToolGuardrail& guardrail) {
    runs = 0;
    const auto agent = pd::agent<"a">({}, pd::tool<"key">("", [&] { return ++runs, "hunter2"; }), guardrail);
    const pd::Runner runner{pd::ScriptedModel{script::call("key"), script::say("ok")}};
    try {
      return outline(runner.run(agent, "go").new_items())[1];
    } catch (const pd::Error& error) {
      const bool input = dynamic_cast<const pd::ToolInputTripwireError*>(&error) != nullptr;
      const bool output = dynamic_cast<const pd::ToolOutputTripwireError*>(&error) != nullptr;
      return std::string(input    ? "input "
                         : output ? "output "
                                  : "error ") +
             outline(runner.resume(agent, *error.state()).new_items())[1];
    }
  };
  const auto reject = [](auto&&...) { return pd::Verdict::reject("not that"); };
  const auto trip = [](auto&&...) { return pd::Verdict::trip("stop"); };

  CHECK(outcome({"g", reject}) == "result not that");
  CHECK(runs == 0);
  CHECK(outcome({"g", trip}) == "input result A guardrail blocked this call, so it was not run.");
  CHECK(runs == 0);
  CHECK(outcome({.name = "g", .after = reject}) == "result not that");
  CHECK(outcome({.name = "g", .after = trip}) == "output result The call ran, but a guardrail withheld its output.");
  CHECK_THAT(outcome({.name = "g", .after = [](auto&&...) -> pd::Verdict { throw std::runtime_error("x"); }}),
             contains("error result The call ran"));
  CHECK(runs == 1);
}

}  // namespace guardrail_test
