#include <unistd.h>

#include <atomic>
#include <fstream>
#include <future>
#include <random>
#include <thread>

#include <catch2/catch_get_random_seed.hpp>

#include <paddock/agent/hosted_tools.hpp>

#include "realtime/stand_in.hpp"

namespace realtime_test {

using By = pd::TurnDetection::By;

TEST_CASE_METHOD(StandIn, "speech and text go in, and speech and transcripts come out", "[realtime]") {
  const auto session = runner().connect(
      pd::realtime_agent<"desk">({.instructions = "Help.", .voice = "marin", .settings = {.max_output_tokens = 99}}),
      {.speed = 1.25,
       .turns = {.by = By::silence, .threshold = 0.5, .silence_time = 200ms},
       .transcription = {.language = "en"},
       .noise_reduction = pd::NoiseReduction::far_field});
  // A pipe may split a sample.
  const std::string said = speech(300ms) + pause();
  session.send_audio(said.substr(0, 4801));
  session.send_audio(said.substr(4801));
  until<pd::SpeechStarted>(session);
  until<pd::SpeechStopped>(session);
  std::string heard;
  until<pd::TurnEnded>(session, &heard);
  CHECK((heard == speech(300ms)));
  session.send_text("say good day");
  CHECK_ERROR(session.send_text(""), pd::UserError, "empty");
  CHECK_ERROR(session.send({.attachments = {pd::Attachment::file("a.pdf", "application/pdf", "x")}}), pd::UserError,
              "images");
  until<pd::TurnEnded>(session);
  session.send({.attachments = {pd::Attachment::image("image/png", "x")}});

  const pd::RunState result = finished(session);
  CHECK(outline(result.items()) == Lines{"user 300 ms", "assistant echo", "user say good day", "assistant good day",
                                         "user ", "assistant nice picture"});
  CHECK(result.status() == pd::RunStatus::completed);
  CHECK(result.usage() == pd::Usage{.requests = 3, .input_tokens = 30, .output_tokens = 15, .cached_tokens = 6});
  CHECK(session.usage() == result.usage());
  CHECK_FALSE(session.send_audio(said));
  server.wait_for_output("closed 1000");

  Json settings = events("server", "session.updated").front()["session"];
  CHECK(settings["model"] == "gpt-realtime-2.1");
  CHECK(settings["instructions"] == "Help.");
  CHECK(settings["max_output_tokens"] == 99);
  CHECK(settings["audio"]["output"]["voice"] == "marin");
  CHECK(settings["audio"]["input"]["turn_detection"]["silence_duration_ms"] == 200);
  CHECK(settings["audio"]["input"]["noise_reduction"]["type"] == "far_field");
  check_protocol();
}

TEST_CASE_METHOD(StandIn, "the caller may end turns, and the agent may write", "[realtime]") {
  const auto session = runner().connect(pd::agent<"desk">(), {.text_only = true, .turns = {.by = By::caller}});
  session.request_reply();
  CHECK(until<pd::TranscriptDelta>(session).text == "hello");
  until<pd::TurnEnded>(session);
  session.send_audio(speech(900ms));
  session.clear_audio();
  CHECK_ERROR(session.commit_audio(), pd::UserError, "no audio to commit");
  session.send_audio(speech(100ms) + pause() + speech(100ms));
  session.commit_audio();
  std::string heard;
  until<pd::TurnEnded>(session, &heard);
  CHECK(heard.empty());
  CHECK(outline(finished(session).items()) == Lines{"assistant hello", "user 400 ms", "assistant echo"});
  check_protocol();
}

TEST_CASE_METHOD(StandIn, "an interruption cuts the reply at the audio that was played", "[realtime]") {
  const auto session =
      runner().connect(pd::realtime_agent<"desk">(),
                       {.turns = {.eagerness = pd::TurnDetection::Eagerness::low}, .playback = pd::Playback::reported});
  const auto play = [&](const std::string& order, int words, pd::Duration time) {
    session.send_text(order);
    std::string id;
    for (int i = 0; i < words; ++i) id = until<pd::AudioDelta>(session).item_id;
    session.played(id, speech(time).size());
    return id;
  };

  const std::string first = play("hold one two six ten", 4, 250ms);
  session.interrupt();
  CHECK(until<pd::AudioInterrupted>(session).played == 250ms);
  until<pd::TurnEnded>(session);

  // The whole reply has come long before the user cuts in.
  const std::string second = play("say red tan sky fog", 4, 100ms);
  until<pd::TurnEnded>(session);
  session.send_audio(speech(100ms));
  CHECK(until<pd::AudioInterrupted>(session).item_id == second);

  CHECK(outline(finished(session).items()) == Lines{"user hold one two six ten", "assistant one two",
                                                    "user say red tan sky fog", "assistant red", "user 100 ms",
                                                    "assistant echo"});
  const auto cuts = events("client", "conversation.item.truncate");
  REQUIRE(cuts.size() == 2);
  CHECK((cuts[0]["item_id"] == first && cuts[0]["audio_end_ms"] == 250));
  CHECK((cuts[1]["item_id"] == second && cuts[1]["audio_end_ms"] == 100));
  CHECK(events("client", "response.cancel").size() == 1);
  check_protocol();
}

TEST_CASE_METHOD(StandIn, "a dropped socket ends the stream with an error, and history goes on elsewhere",
                 "[realtime]") {
  const auto desk = pd::realtime_agent<"desk">({}, support::add_tool());
  const auto session = runner().connect(desk);
  answer_to(session, R"(call add {"a":1,"b":2})");
  session.send_text("drop");
  std::string heard;
  const auto state = support::state_of<pd::ModelConnectionError>([&] { until<pd::TurnEnded>(session, &heard); });
  CHECK((heard == speech(200ms)));
  const Lines kept{R"(user call add {"a":1,"b":2})", "call add", "result 3", "assistant got 3", "user drop",
                   "assistant going going"};
  CHECK(outline(session.history()) == kept);
  CHECK(outline(state.items()) == kept);
  CHECK_THAT(state.error(), contains("the WebSocket to 127.0.0.1"));
  CHECK_THROWS_AS(session.wait(), pd::ModelConnectionError);

  const auto again = runner().connect(desk, {.history = session.history()});
  CHECK(answer_to(again, "say back") == "assistant back");
  CHECK(finished(again).items().size() == kept.size() + 2);
  CHECK(events("client", "conversation.item.create").size() == 3 + kept.size() + 1);
  CHECK(pd::Runner{pd::ScriptedModel{script::say("in text")}}.resume(desk, state).final_output == "in text");
  check_protocol();
}

TEST_CASE_METHOD(StandIn, "what a realtime server does wrong is a typed error or a warning", "[realtime]") {
  const auto desk = pd::realtime_agent<"desk">();
  CHECK_ERROR(answer_to(runner().connect(desk), "garble"), pd::MalformedReplyError, "malformed event");
  CHECK_ERROR(answer_to(runner().connect(desk), "announce " + std::to_string(pd::limits::realtime_message_bytes + 1)),
              pd::MalformedReplyError, "limit of " + std::to_string(pd::limits::realtime_message_bytes));
  CHECK_ERROR(answer_to(runner().connect(desk), "expire"), pd::ModelConnectionError,
              "code 1001: expired. Its last error was: Time is up.");
  CHECK_ERROR(runner().connect(desk, {.voice = "robot"}), pd::ModelServerError, "no voice 'robot'");

  const auto session = runner().connect(desk);
  session.send_text("fail");
  CHECK_THAT(until<pd::Warning>(session).message, contains("a reply failed") && contains("overloaded"));
  until<pd::TurnEnded>(session);
  CHECK(answer_to(session, "say better") == "assistant better");

  pd::ModelOptions wrong = options();
  wrong.api_key = "hunter2";
  CHECK_THROWS_WITH(pd::RealtimeRunner(wrong).connect(desk), contains("401: Wrong key") && !contains("hunter2"));
  wrong.api_key = {};
  wrong.headers["Authorization"] = "Bearer hunter3";
  CHECK_THROWS_WITH(pd::RealtimeRunner(wrong).connect(desk), contains("[redacted]") && !contains("hunter3"));
  wrong = options();
  wrong.model = "mute";
  wrong.http.connect_timeout = 2s;
  CHECK_ERROR(pd::RealtimeRunner(wrong).connect(desk), pd::ModelTimeoutError, "in time");
  wrong.model = "m&call_id=1";
  CHECK_ERROR(pd::RealtimeRunner(wrong), pd::UserError, "model's name");
}

TEST_CASE_METHOD(StandIn, "what a realtime session cannot honour is refused before it connects", "[realtime]") {
  const auto refusal = [&](const auto& agents, pd::RealtimeOptions options = {}) {
    return (void)runner().connect(agents, std::move(options));
  };
  CHECK_ERROR(refusal(pd::agent<"a", support::Pair>().spec()), pd::UserError, "a typed output");
  CHECK_ERROR(refusal(pd::agent<"a">({}, pd::InputGuardrail{})), pd::UserError, "an input guardrail");
  CHECK_ERROR(refusal(pd::agent<"a">({}, pd::web_search())), pd::UserError, "the hosted tool web_search");
  CHECK_ERROR(refusal(pd::agent<"a">({}, pd::handoff<"a">({.filter = pd::messages_only}))), pd::UserError, "filter");
  CHECK_ERROR(refusal(pd::agent<"a">(), {.turns = {.silence_time = 1s}}), pd::UserError, "eagerness applies only");
  CHECK(events("server").empty());
}

inline std::size_t resident_bytes() {
  std::size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * static_cast<std::size_t>(::getpagesize());
}

TEST_CASE_METHOD(StandIn, "ten minutes of audio pass each way with flat memory", "[realtime][no-sanitizer]") {
  const auto session = runner().connect(pd::realtime_agent<"desk">());
  const std::string turn = speech(10s) + pause();
  std::size_t echoed = 0;
  std::size_t after_a_minute = 0;
  for (int i = 1; i <= 60; ++i) {
    for (std::size_t at = 0; at < turn.size(); at += 4800) session.send_audio(std::string_view(turn).substr(at, 4800));
    std::string heard;
    until<pd::TurnEnded>(session, &heard);
    echoed += heard.size();
    if (i == 6) after_a_minute = resident_bytes();
  }
  CHECK(pd::audio_duration(pd::AudioFormat::pcm16, echoed) == 10min);
  // The last nine minutes are 25 MiB in each direction.
  CHECK(resident_bytes() < after_a_minute + 4 * pd::limits::mib);
}

TEST_CASE_METHOD(StandIn, "a session waits for a slow reader, and for a slow server", "[realtime]") {
  const auto session = runner().connect(pd::realtime_agent<"desk">());
  constexpr std::size_t most = pd::limits::realtime_unread_bytes / pd::limits::mib;
  const auto mib_taken = [&] {
    return static_cast<std::size_t>(std::ranges::count(outline(session.history()).back(), 'w'));
  };
  session.send_text("flood " + std::to_string(most + 2));
  support::wait_until([&] { return mib_taken() >= most; });
  std::this_thread::sleep_for(1s);  // time in which to go too far
  CHECK(mib_taken() == most);
  std::string heard;
  until<pd::TurnEnded>(session, &heard);
  CHECK(heard.size() == (most + 2) * pd::limits::mib);

  answer_to(session, "deaf");
  std::atomic<std::size_t> sent = 0;
  auto microphone = std::async(std::launch::async, [&] {
    while (session.send_audio(speech(1s))) sent += speech(1s).size();
  });
  support::wait_until([&] { return sent > pd::limits::realtime_unsent_bytes; });
  std::this_thread::sleep_for(1s);
  CHECK(sent < 32 * pd::limits::mib);  // the kernel's buffers take some
  session.close();
  microphone.get();
}

TEST_CASE_METHOD(StandIn, "a session may be closed from another thread at any moment", "[realtime]") {
  std::mt19937 random(Catch::getSeed());
  const auto slow = pd::tool<"slow">("Waits.", [](pd::ToolContext& call) { return pd::sleep_for(2ms, call.stop()); });
  const pd::OutputGuardrail<> check{"check", [](pd::RunContext& run, const std::string& text) {
                                      pd::sleep_for(1ms, run.stop());
                                      return text == "bad" ? pd::Verdict::trip("bad") : pd::Verdict::allow();
                                    }};
  const auto desk = pd::realtime_agent<"desk">({}, slow, support::add_tool({.needs_approval = true}), check);
  for (int round = 0; round < 60; ++round) {
    CAPTURE(round);
    const bool by_token = round % 3 == 0;
    const std::stop_source stop;
    const auto session = runner().connect(desk, {.stop = stop.get_token()});
    std::atomic<int> events_read = 0;
    const std::jthread microphone([&] {
      while (session.send_audio(pause().substr(0, 480))) std::this_thread::sleep_for(1ms);
    });
    const std::jthread closer([&, delay = std::chrono::microseconds(random() % 2000)] {
      support::wait_until([&] { return events_read >= round; });
      std::this_thread::sleep_for(delay);
      by_token ? (void)stop.request_stop() : session.close();
    });
    const Lines orders{"call slow", R"(call add {"a":1,"b":2})", "hold bad", "say bad"};
    std::size_t next = 0;
    bool cancelled = false;
    try {
      session.send_text("say go");
      for (const pd::RealtimeEvent& event : session) {
        ++events_read;
        if (const auto* call = std::get_if<pd::ApprovalNeeded>(&event)) session.approve(call->id);
        if (next % 4 == 3 && std::holds_alternative<pd::AudioDelta>(event)) session.interrupt();
        if (std::holds_alternative<pd::TurnEnded>(event)) session.send_text(orders[next++ % 4]);
      }
      CHECK(session.wait().status() == pd::RunStatus::completed);
    } catch (const pd::CancelledError& error) {
      cancelled = true;
      CHECK(error.state()->failure() == pd::Failure::cancelled);
    }
    CHECK(cancelled == by_token);
    CHECK(events_read >= round);
  }
}

}  // namespace realtime_test
