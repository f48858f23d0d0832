#include <paddock/detail/realtime/conversation_state.hpp>

#include <deque>
#include <map>
#include <random>

#include "support/agents.hpp"

namespace dialogue_test {

using namespace std::chrono_literals;
using namespace pd::detail::realtime;
using pd::Json;

inline Json audio_event(const std::string& id, std::size_t bytes) {
  return {{"type", "response.output_audio.delta"},
          {"item_id", id},
          {"delta", pd::detail::to_base64(std::string(bytes, 'a'))}};
}

/// A dialogue and a model of the server's rules, with any delay on the line between them.
class World {
 public:
  explicit World(unsigned seed) : random_(seed) {
    options_.playback = pick(2) == 0 ? pd::Playback::clock : pd::Playback::reported;
    options_.turns.interrupts = pick(4) != 0;
    options_.guardrail_step_bytes = 3;
    options_.max_turns = 1000;
    dialogue_.emplace(options_).set_agent("a", {{"instructions", ""}});
    rest();
  }

  void step() {
    now_ += pd::Duration(pick(8));
    const std::size_t choice = pick(20);
    if (choice < 6)
      hear();
    else if (choice < 9)
      serve();
    else if (choice < 12)
      generate(pick(5) == 0);
    else if (choice < 15)
      read();
    else if (choice < 17)
      work();
    else if (choice < 18)
      speak();
    else
      act();
    dialogue_->advance();
  }

  /// Lets all that is under way end, and checks that nothing is left hanging.
  void end() {
    dialogue_->finish();
    rest();
    CHECK(dialogue_->finished());
    CHECK(calls_made_ == results_);
    CHECK((unanswered_ == 0 || excused_));
    const auto history = dialogue_->history();
    CHECK(pd::detail::with_calls_answered(history).size() == history.size());
    for (const auto& [id, sent] : generated_) {
      INFO(id);
      CHECK((delivered_[id] == sent || truncated_.contains(id)));
    }
  }

 private:
  std::size_t pick(std::size_t count) { return random_() % count; }
  std::string new_id() { return "i" + std::to_string(++ids_); }

  void rest() {
    for (int i = 0; i < 10'000; ++i) {
      dialogue_->advance();
      if (!dialogue_->unsent().empty())
        serve();
      else if (!line_.empty())
        hear();
      else if (active_)
        generate(true);
      else if (!dialogue_->unread().empty())
        read();
      else if (open_.empty() && !check_ && !dialogue_->has_check())
        return;
      else
        work();
    }
    FAIL("it never comes to rest");
  }

  // The server.

  void begin() {
    active_ = new_id();
    unanswered_ = 0;
    line_.push_back({{"type", "response.created"}});
  }

  void end_response(const char* status, Json output = Json::array()) {
    if (generated_.contains(*active_)) output.push_back({{"type", "message"}, {"id", *active_}});
    line_.push_back({{"type", "response.done"}, {"response", {{"status", status}, {"output", output}}}});
    active_.reset();
  }

  void refuse(const char* code, const Json& event) {
    line_.push_back({{"type", "error"}, {"error", {{"code", code}, {"event_id", event.value("event_id", "")}}}});
  }

  void commit() {
    talking_ = false;
    line_.push_back({{"type", "input_audio_buffer.committed"}, {"item_id", new_id()}});
    line_.push_back({{"type", "conversation.item.input_audio_transcription.completed"},
                     {"item_id", line_.back()["item_id"]},
                     {"transcript", "hi"}});
    ++unanswered_;
  }

  void serve() {
    if (dialogue_->unsent().empty()) return;
    Json event = Json::parse(dialogue_->take_unsent());
    const std::string type = event["type"];
    if (type == "session.update") line_.push_back({{"type", "session.updated"}});
    if (type == "response.create") active_ ? refuse("conversation_already_has_active_response", event) : begin();
    if (type == "response.cancel") active_ ? end_response("cancelled") : refuse("response_cancel_not_active", event);
    if (type == "input_audio_buffer.commit") commit();
    if (type == "conversation.item.create") {
      if (event["item"]["type"] == "function_call_output") REQUIRE(results_.insert(event["item"]["call_id"]).second);
      if (event["item"]["role"] == "user" || event["item"]["output"] == "ran") ++unanswered_;
      line_.push_back({{"type", "conversation.item.added"}, {"item", event["item"]}});
    }
    if (type == "conversation.item.truncate") {
      const std::string id = event["item_id"];
      const auto ms = event["audio_end_ms"].get<std::size_t>();
      REQUIRE(truncated_.insert(id).second);
      REQUIRE(ms * 48 <= delivered_[id]);
      if (options_.playback == pd::Playback::reported) REQUIRE(ms == reported_[id] / 48);
    }
  }

  void generate(bool last) {
    if (!active_) return;
    if (!last) {
      const std::size_t bytes = 2 * (1 + pick(500));
      generated_[*active_] += bytes;
      line_.push_back({{"type", "response.output_audio_transcript.delta"}, {"item_id", *active_}, {"delta", "word "}});
      line_.push_back(audio_event(*active_, bytes));
      return;
    }
    Json output = Json::array();
    for (std::size_t calls = pick(4) == 0 ? 1 + pick(2) : 0; calls > 0; --calls) {
      output.push_back({{"type", "function_call"},
                        {"id", new_id()},
                        {"call_id", *calls_made_.insert(new_id()).first},
                        {"name", "f"}});
    }
    end_response("completed", output);
  }

  void speak() {
    if (talking_) {
      line_.push_back({{"type", "input_audio_buffer.speech_stopped"}});
      commit();
      if (!active_) begin();
      return;
    }
    talking_ = true;
    dialogue_->append_audio("ab");
    line_.push_back({{"type", "input_audio_buffer.speech_started"}});
    if (active_ && options_.turns.interrupts) end_response("cancelled");
  }

  // The session.

  void hear() {
    if (line_.empty()) return;
    const std::optional<Reply> reply = dialogue_->handle_event(line_.front(), now_);
    line_.pop_front();
    if (reply && !reply->calls.empty()) open_.push_back(reply->calls);
  }

  void read() {
    if (dialogue_->unread().empty()) return;
    const pd::RealtimeEvent event = dialogue_->take_unread(now_);
    REQUIRE_FALSE(std::holds_alternative<pd::Warning>(event));
    if (const auto* cut = std::get_if<pd::AudioInterrupted>(&event)) silenced_.insert(cut->item_id);
    if (const auto* audio = std::get_if<pd::AudioDelta>(&event)) {
      REQUIRE_FALSE(silenced_.contains(audio->item_id));
      delivered_[audio->item_id] += audio->bytes.size();
      const std::size_t played = pick(2) == 0 ? audio->bytes.size() : pick(audio->bytes.size());
      reported_[audio->item_id] += played;
      dialogue_->played(audio->item_id, played);
    }
  }

  void work() {
    if (pick(2) == 0 && !open_.empty()) {
      for (const pd::Item& call : open_.front()) dialogue_->add(pd::ToolResult{call.as<pd::ToolCall>()->id, "ran"});
      open_.pop_front();
      dialogue_->set_agent("a", {{"instructions", ""}});
    } else if (!check_) {
      check_ = dialogue_->take_check();
    } else {
      const std::string id = std::exchange(check_, {})->item_id;
      dialogue_->end_check(pick(8) == 0 ? std::optional(pd::GuardrailTripped{id, "g", "no"}) : std::nullopt, now_);
    }
  }

  void act() {
    excused_ = pick(3) == 0;
    excused_ ? dialogue_->interrupt(now_) : dialogue_->send_message(pd::Message{.text = "hello"});
  }

  std::mt19937 random_;
  pd::RealtimeOptions options_;
  std::optional<ConversationState> dialogue_;
  Clock::time_point now_ = Clock::time_point(1h);
  std::deque<Json> line_;
  std::deque<std::vector<pd::Item>> open_;
  std::optional<GuardrailCheck> check_;

  int ids_ = 0;
  std::optional<std::string> active_;
  bool talking_ = false;
  int unanswered_ = 0;    // what the server has been told since its last reply began
  bool excused_ = false;  // the application's last word was an interruption
  std::map<std::string, std::size_t> generated_, delivered_, reported_;
  std::set<std::string> truncated_, silenced_, calls_made_, results_;
};

TEST_CASE("in any order of events, each call and turn is answered, and unheard audio is cut once", "[realtime]") {
  for (unsigned seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    World world(seed);
    for (unsigned step = 0; step < 20 + seed; ++step) world.step();
    world.end();
  }
}

TEST_CASE("by the clock, audio plays from when it is read, one item after another", "[realtime]") {
  const Clock::time_point start(1h);
  const auto cuts_at = [&](pd::AudioFormat format, pd::Duration time) {
    PlaybackTracker playhead(format, pd::Playback::clock);
    const std::size_t second = pd::audio_bytes(format, 1s);
    playhead.receive("a", 2 * second);
    playhead.receive("b", 2 * second);
    playhead.complete();
    playhead.deliver("a", second, start);
    playhead.deliver("a", second, start + 5s);  // the player has run dry meanwhile
    playhead.deliver("b", second, start + 5s);
    std::string cuts;
    for (const auto& cut : playhead.stop(start + time)) {
      cuts += cut.id + std::to_string(pd::audio_duration(format, cut.played).count());
    }
    return cuts;
  };
  for (const pd::AudioFormat format : {pd::AudioFormat::pcm16, pd::AudioFormat::pcmu}) {
    CHECK(cuts_at(format, 5250ms) == "a1250b0");
    CHECK(cuts_at(format, 6400ms) == "b400");
    CHECK(cuts_at(format, 60s) == "b1000");
  }
}

TEST_CASE("a cut transcript ends at a word, or else at a character", "[realtime]") {
  const auto cut = [](std::string text, std::size_t percent) {
    Entry entry{.text = std::move(text)};
    entry.cut_at(percent, 100);
    return entry.text;
  };
  CHECK(cut("good morning", 70) == "good");
  CHECK(cut("good morning", 100) == "good morning");
  CHECK(cut("good morning", 0).empty());
  CHECK(cut("おはよう", 60) == "おは");
}

TEST_CASE("events of the wrong shape are ignored or refused, and history has a limit", "[realtime]") {
  const pd::RealtimeOptions options;
  ConversationState dialogue(options);
  const auto hear = [&](const char* text) { return dialogue.handle_event(Json::parse(text), {}); };
  CHECK_FALSE(hear(R"({"type":"yet.to.be.invented"})"));
  CHECK(hear(R"({"type":"response.done","response":{"usage":{"input_tokens":"many","output_tokens":-1}}})")->usage ==
        pd::Usage{.requests = 1});
  CHECK_ERROR(hear("[]"), pd::MalformedReplyError, "without a type");
  CHECK_ERROR(hear(R"({"type":"response.output_audio.delta","item_id":"a","delta":"*"})"), pd::MalformedReplyError,
              "base64");
  CHECK_ERROR(hear(R"({"type":"response.output_text.delta","item_id":7})"), pd::MalformedReplyError, "item's id");

  hear(R"({"type":"response.output_text.delta","item_id":"a","delta":"kept"})");
  const Json huge{{"type", "response.output_text.delta"},
                  {"item_id", "a"},
                  {"delta", std::string(pd::limits::realtime_history_bytes, 'x')}};
  CHECK_ERROR(dialogue.handle_event(huge, {}), pd::Error, "new session");
  CHECK(support::outline(dialogue.history()) == support::Lines{"assistant kept"});
}

TEST_CASE("the reply after an idle time-out is left to the server", "[realtime]") {
  const pd::RealtimeOptions options{.turns = {.by = pd::TurnDetection::By::silence, .idle_timeout = 5s}};
  ConversationState dialogue(options);
  dialogue.set_agent("a", {{"instructions", ""}});
  (void)dialogue.take_unsent();
  for (const char* type : {"session.updated", "input_audio_buffer.timeout_triggered", "input_audio_buffer.committed"}) {
    dialogue.handle_event({{"type", type}, {"item_id", "i1"}}, {});
    dialogue.advance();
  }
  CHECK(dialogue.unsent().empty());
}

}  // namespace dialogue_test
