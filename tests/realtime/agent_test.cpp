#include <atomic>

#include <paddock/compose/agent_tool.hpp>
#include <paddock/detail/tracing/describe.hpp>
#include <paddock/mcp/server.hpp>

#include "realtime/stand_in.hpp"

namespace realtime_test {

const std::string call_add = R"(call add {"a":1,"b":2})";

/// Each span with its parent, in order of name.
inline Lines family(const pd::Trace& trace) {
  const auto name = [&](const pd::Span& span) {
    const std::string kind(pd::detail::span_kind(span.data));
    return kind == "model" ? kind : kind + " " + pd::detail::span_name(trace.info, span.data);
  };
  Lines lines;
  for (const pd::Span& span : trace.spans) {
    const auto parent = std::ranges::find(trace.spans, span.parent, &pd::Span::id);
    lines.push_back((parent == trace.spans.end() ? "" : name(*parent) + " > ") + name(span) + (span.error ? "!" : ""));
  }
  std::ranges::sort(lines);
  return lines;
}

TEST_CASE_METHOD(StandIn, "a realtime agent has typed tools, a context, tool sources and agents as tools",
                 "[realtime]") {
  int count = 0;
  const auto bump = pd::tool<"bump">("Counts.", [](const support::Pair& by, int& total) { return total += by.a; });
  const pd::ToolSource source{"server", [](pd::RunContext&) { return std::vector{support::add_tool().spec}; }};
  const auto photo = pd::tool<"photo">("Shows.", [] {
    return pd::ToolOutput{.text = "here", .attachments = {pd::Attachment::image("image/png", "x")}};
  });
  const auto desk =
      pd::realtime_agent<"desk">({}, bump, source, photo, pd::as_tool<"ask">(pd::agent<"sage">(), "Asks."));
  const auto session = runner().connect(desk, count, {.text_model = pd::ScriptedModel{script::say("42")}});

  CHECK(answer_to(session, R"(call bump {"a":1,"b":0}; bump {"a":5,"b":0})") == "assistant got 6");
  CHECK(count == 6);
  CHECK(answer_to(session, call_add) == "assistant got 3");
  CHECK(answer_to(session, R"(call ask {"input":"why"})") == "assistant got 42");
  CHECK(answer_to(session, "call photo") == "assistant nice picture");
  CHECK_THAT(answer_to(session, R"(call bump {"a":"x"})"), contains("invalid arguments for bump"));
  CHECK_THAT(answer_to(session, "call nothing"), contains("no tool named 'nothing'"));
  CHECK(finished(session).usage().requests == 13);
  CHECK(events("client", "session.update").front()["session"]["tools"].size() == 4);
  check_protocol();
}

TEST_CASE_METHOD(StandIn, "a realtime agent has the tools of a real MCP server", "[realtime]") {
  const auto program = support::node_package("@modelcontextprotocol/server-everything") / "dist/index.js";
  const pd::McpServer everything("everything", pd::McpStdio{{"node", program, "stdio"}},
                                 {.connect_timeout = 600s, .revision = "2025-11-25"});
  const auto session = runner().connect(
      pd::realtime_agent<"desk">({}, everything.with({.allow = {{"echo"}}, .all_tools = {.needs_approval = true}})));
  session.send_text(R"(call echo {"message":"hi"})");
  session.approve(until<pd::ApprovalNeeded>(session).id);
  until<pd::TurnEnded>(session);
  CHECK(outline(session.history()).back() == "assistant got Echo: hi");
  CHECK_THAT(answer_to(session, "call other"), contains("no tool named"));
  CHECK(events("client", "session.update").front()["session"]["tools"].size() == 1);
  check_protocol();
}

TEST_CASE_METHOD(StandIn, "a realtime agent searches for its deferred tools", "[realtime]") {
  const auto desk = pd::realtime_agent<"desk">({.tool_search = {.enabled = true}}, support::add_tool());
  const auto session = runner().connect(desk);
  CHECK_THAT(answer_to(session, R"(call search_tools {"query":"adding zebras"})"),
             contains("Loaded tools: add") && contains("No tool mentions: zebras."));
  CHECK(answer_to(session, call_add) == "assistant got 3");
  const auto updates = events("client", "session.update");
  CHECK(updates.front()["session"]["tools"].size() == 1);
  CHECK(updates.back()["session"]["tools"].size() == 2);
  check_protocol();
}

TEST_CASE_METHOD(StandIn, "a slow tool does not stall the audio", "[realtime]") {
  std::atomic<bool> released = false;
  const auto slow = pd::tool<"slow">("Waits.", [&](pd::ToolContext& call) {
    call.progress("working");
    support::wait_until([&] { return released.load(); });
    return "done";
  });
  const auto session = runner().connect(pd::realtime_agent<"desk">({}, slow));
  session.send_text("call slow");
  CHECK(until<pd::ToolProgress>(session).text == "working");
  session.send_audio(speech(300ms) + pause());
  CHECK((until<pd::AudioDelta>(session).bytes == speech(300ms)));

  // Its result comes while the agent is speaking, and is answered afterwards.
  session.send_text("hold on");
  while (until<pd::TranscriptDelta>(session).text != "on") continue;
  released = true;
  CHECK(until<pd::ItemAdded>(session).item.as<pd::ToolResult>()->text == "done");
  session.send_audio(speech(100ms));
  until<pd::SpeechStarted>(session);
  session.clear_audio();
  CHECK(outline(finished(session).items()).back() == "assistant got done");
  check_protocol();
}

TEST_CASE_METHOD(StandIn, "calls wait for approval while the talk goes on", "[realtime]") {
  const auto session = runner().connect(pd::realtime_agent<"desk">({}, support::add_tool({.needs_approval = true})));
  const auto last_said = [&] { return until<pd::TurnEnded>(session), outline(session.history()).back(); };
  session.send_text(call_add + R"(; add {"a":2,"b":2})");
  const auto first = until<pd::ApprovalNeeded>(session);
  const auto second = until<pd::ApprovalNeeded>(session);
  CHECK((first.agent == "desk" && first.tool == "add" && first.arguments == R"({"a":1,"b":2})"));
  session.send_text("say still here");
  CHECK(until<pd::TranscriptDone>(session).text == "still here");
  CHECK(session.pending().size() == 2);

  CHECK_ERROR(session.approve("other"), pd::UserError, "no approval 'other'");
  CHECK_ERROR(session.approve(second.id, {.arguments = "{"}), pd::UserError, "not a JSON object");
  session.reject(first.id, {.message = "Not today.", .by = "kim"});
  session.approve(second.id, {.arguments = R"({"a":2,"b":7})"});
  CHECK_ERROR(session.approve(first.id), pd::UserError, "no approval");
  CHECK_THAT(last_said(), contains("changed the arguments") && contains("9"));
  CHECK(std::ranges::count(outline(session.history()),
                           "result The user rejected this call, so it was not run. The user said: Not today.") == 1);

  session.send_text(call_add);
  session.approve(until<pd::ApprovalNeeded>(session).id, {.always = true});
  CHECK(last_said() == "assistant got 3");
  CHECK(answer_to(session, R"(call add {"a":4,"b":4})") == "assistant got 8");
  const pd::AuditRecord audit = finished(session).audit();
  REQUIRE(audit.entries.size() == 4);
  CHECK(std::get<pd::audit::Decision>(audit.entries[0].what).by == "kim");
  check_protocol();
}

TEST_CASE_METHOD(StandIn, "tool guardrails refuse a call, or end the session", "[realtime]") {
  const pd::ToolGuardrail guard{"guard", [](pd::ToolContext& call) {
                                  return call.call().arguments == "{}" ? pd::Verdict::trip("empty")
                                                                       : pd::Verdict::reject("No.");
                                }};
  const auto session =
      runner().connect(pd::realtime_agent<"desk">({}, support::add_tool()), {.tool_guardrails = {guard}});
  CHECK(answer_to(session, call_add) == "assistant got No.");
  const auto state = support::state_of<pd::ToolInputTripwireError>([&] { answer_to(session, "call add"); });
  CHECK(state.failure() == pd::Failure::guardrail);
  CHECK(state.items().size() == 7);
}

TEST_CASE_METHOD(StandIn, "a handoff changes instructions and tools, and the voice only before speech", "[realtime]") {
  const pd::Team team{
      pd::realtime_agent<"desk">({.voice = "alloy", .prompt = pd::Prompt{.id = "p"}}, pd::handoff<"billing">),
      pd::realtime_agent<"billing">({.instructions = "Settle.", .voice = "cedar"}, support::add_tool(),
                                    pd::handoff<"desk">)};
  const auto session = runner().connect(team);
  const auto settings = [&] { return events("server", "session.updated").back()["session"]; };
  session.set_voice("marin");
  session.send_text("call transfer_to_billing");
  CHECK(until<pd::AgentChanged>(session).agent == "desk");
  CHECK(until<pd::AgentChanged>(session).agent == "billing");
  until<pd::TurnEnded>(session);
  CHECK(session.agent() == "billing");
  CHECK(settings()["instructions"] == "Settle.");
  CHECK(settings()["prompt"].is_null());
  CHECK(settings()["audio"]["output"]["voice"] == "cedar");
  CHECK(answer_to(session, call_add) == "assistant got 3");

  CHECK_ERROR(session.set_voice("marin"), pd::UserError, "cannot change once audio has been spoken");
  answer_to(session, "call transfer_to_desk");
  CHECK(settings()["tools"].size() == 1);
  CHECK(settings()["audio"]["output"]["voice"] == "cedar");

  const Lines spans = family(finished(session).trace());
  CHECK(spans == Lines{"agent billing > handoff billing → desk", "agent billing > model", "agent billing > model",
                       "agent billing > model", "agent billing > model", "agent billing > tool add",
                       "agent desk > handoff desk → billing", "agent desk > model", "agent desk > model", "run desk",
                       "run desk > agent billing", "run desk > agent desk", "run desk > agent desk"});
  check_protocol();
}

TEST_CASE_METHOD(StandIn, "an output guardrail stops speech", "[realtime]") {
  std::atomic<bool> playing = false;
  const pd::OutputGuardrail<> discreet{"discreet", [&](pd::RunContext& run, const std::string& text) {
                                         if (text == "boom") throw std::logic_error("broken check");
                                         if (text.find("secret") == std::string::npos) return pd::Verdict::allow();
                                         support::wait_until([&] { return playing.load(); });
                                         const pd::ModelResponse why = run.ask({.input = {}, .settings = {}});
                                         return pd::Verdict::trip(why.items[0].as<pd::Message>()->text);
                                       }};
  const auto session = runner().connect(pd::realtime_agent<"desk">({}, discreet),
                                        {.playback = pd::Playback::reported,
                                         .guardrail_step_bytes = 5,
                                         .text_model = pd::ScriptedModel{script::say("It leaks.")}});
  // This reply never ends by itself.
  session.send_text("hold the secret");
  until<pd::AudioDelta>(session);
  session.played(until<pd::AudioDelta>(session).item_id, speech(100ms).size());
  playing = true;
  CHECK(until<pd::AudioInterrupted>(session).played == 100ms);
  const auto trip = until<pd::GuardrailTripped>(session);
  CHECK((trip.guardrail == "discreet" && trip.message == "It leaks."));
  until<pd::TurnEnded>(session);
  const Lines history = outline(session.history());
  REQUIRE(history.size() == 4);
  CHECK(history[1] == "assistant the");
  CHECK_THAT(history[2], contains("system A guardrail (discreet)"));
  CHECK(history[3] == "assistant sorry");
  CHECK(session.usage().requests == 3);

  // Speech does not go on unchecked.
  const auto state = support::state_of<pd::CallbackError>([&] { answer_to(session, "say boom"); });
  CHECK(state.error() == "broken check");
  CHECK(std::ranges::count_if(state.trace().spans, [](const pd::Span& span) {
          const auto* check = std::get_if<pd::GuardrailSpan>(&span.data);
          return check != nullptr && check->tripped;
        }) == 1);
  check_protocol();
}

TEST_CASE_METHOD(StandIn, "a session keeps to its turn limit and its budget", "[realtime]") {
  int calls = 0;
  const auto loop = pd::tool<"loop">("Loops.", [&] { return ++calls, "call loop"; });
  const auto session =
      runner().connect(pd::realtime_agent<"desk">({}, loop), {.max_turns = 3, .budget = {.tokens = 5 * 15}});
  session.send_text("call loop");
  CHECK_THAT(until<pd::Warning>(session).message, contains("max_turns"));
  until<pd::TurnEnded>(session);
  CHECK(calls == 3);
  session.send_text("call loop");
  const auto state = support::state_of<pd::BudgetError>([&] { session.wait(); });
  CHECK(state.usage().requests == 5);
  CHECK(calls == 4);
}

TEST_CASE_METHOD(StandIn, "a tool may hang up, and history keeps its result", "[realtime]") {
  const pd::RealtimeSession* line = nullptr;
  const auto hang_up = pd::tool<"hang_up">("Ends the call.", [&] { return line->close(), "bye"; });
  const auto session = runner().connect(pd::realtime_agent<"desk">({}, hang_up));
  line = &session;
  session.send_text("call hang_up");
  CHECK(outline(session.wait().items()).back() == "result bye");
}

}  // namespace realtime_test
