#pragma once

#include <sstream>
#include <string>
#include <vector>

#include <paddock/realtime/runner.hpp>

#include "realtime/node_server.hpp"
#include "support/agents.hpp"
#include "support/openapi.hpp"

namespace realtime_test {

using namespace std::chrono_literals;
using pd::Json;
using support::contains;
using support::Lines;
using support::outline;

inline std::string speech(pd::Duration time) {
  return std::string(pd::audio_bytes(pd::AudioFormat::pcm16, time), '\1');
}
inline std::string pause() { return std::string(pd::audio_bytes(pd::AudioFormat::pcm16, 200ms), '\0'); }

/// Reads up to the next event that is an `E`, and adds the audio on the way to `audio`.
template <class E>
E until(const pd::RealtimeSession& session, std::string* audio = nullptr) {
  for (const pd::RealtimeEvent& event : session) {
    if (const auto* delta = std::get_if<pd::AudioDelta>(&event); delta && audio) *audio += delta->bytes;
    if (const auto* found = std::get_if<E>(&event)) return *found;
  }
  throw std::runtime_error("the session ended first");
}

/// The last thing in history once the agent has answered `text`.
inline std::string answer_to(const pd::RealtimeSession& session, const std::string& text) {
  session.send_text(text);
  until<pd::TurnEnded>(session);
  return outline(session.history()).back();
}

inline pd::RunState finished(const pd::RealtimeSession& session) {
  session.finish();
  return session.wait();
}

struct StandIn {
  [[nodiscard]] pd::ModelOptions options() const {
    return {.base_url = server.url("/v1"), .api_key = "stand-in-key", .http = server.http()};
  }
  [[nodiscard]] pd::RealtimeRunner runner() const { return pd::RealtimeRunner(options()); }

  /// The events so far from "client" or "server", of one type or of all.
  [[nodiscard]] std::vector<Json> events(const std::string& from, const std::string& type = "") const {
    std::vector<Json> found;
    std::istringstream lines(support::read_file(server.folder() / "events.jsonl"));
    for (std::string line; std::getline(lines, line) && !lines.eof();) {
      Json entry = Json::parse(line);
      if (entry["from"] == from && (type.empty() || entry["event"]["type"] == type)) found.push_back(entry["event"]);
    }
    return found;
  }

  /// The stand-in has refused nothing, and both sides have kept to the published schemas.
  void check_protocol() const {
    CHECK(Json(events("server", "error")) == Json::array());
    for (const auto& [from, schema] : {std::pair{"client", "RealtimeClientEvent"}, {"server", "RealtimeServerEvent"}}) {
      const std::vector<Json> all = events(from);
      CHECK_FALSE(all.empty());
      for (const Json& event : all) {
        INFO(event.dump());
        CHECK(support::openai_spec().fault(schema, event) == support::no_fault);
      }
    }
  }

  NodeServer server{"stand_in.cjs"};
};

}  // namespace realtime_test
