#pragma once

#include <paddock/detail/realtime/dialogue.hpp>

#include <paddock/core/history.hpp>
#include <paddock/detail/realtime/wire.hpp>

namespace paddock::detail::realtime {

PADDOCK_INLINE Dialogue::Dialogue(const RealtimeOptions& options, Quoter quote)
    : options_(&options),
      quote_(std::move(quote)),
      playhead_(options.output_format, options.playback),
      session_(session_fields(options)) {}

PADDOCK_INLINE void Dialogue::send(const Json& event) {
  std::string text = dump_json(event);
  const std::size_t size = text.size();
  unsent_.push(std::move(text), size);
}

PADDOCK_INLINE void Dialogue::show(RealtimeEvent event) {
  const auto payload = [](const auto& held) -> std::size_t {
    if constexpr (requires { held.bytes; }) return held.bytes.size();
    if constexpr (requires { held.text; }) return held.text.size();
    if constexpr (requires { held.message; }) return held.message.size();
    return 0;  // small, or counted in history
  };
  const std::size_t size = std::visit(payload, event);
  unread_.push(std::move(event), size);
}

PADDOCK_INLINE RealtimeEvent Dialogue::take_unread(Clock::time_point now) {
  RealtimeEvent event = unread_.pop();
  if (const auto* audio = std::get_if<AudioDelta>(&event)) playhead_.deliver(audio->item_id, audio->bytes.size(), now);
  return event;
}

/// An error quotes the id of the event that caused it, so ids say what their events were for.
PADDOCK_INLINE void Dialogue::update(std::string_view purpose, Json fields) {
  fields["type"] = "realtime";
  send({{"type", "session.update"},
        {"event_id", concat({purpose, "_", std::to_string(++next_id_)})},
        {"session", std::move(fields)}});
  ++updates_;
}

/// Apart from other fields, so that a refusal costs nothing else.
PADDOCK_INLINE void Dialogue::send_voice(Json voice) {
  if (voice == voice_) return;
  voice_ = std::move(voice);
  Json fields;
  fields["audio"]["output"]["voice"] = voice_;
  update("voice", std::move(fields));
}

PADDOCK_INLINE void Dialogue::set_voice(const std::string& voice) {
  if (spoken_ && Json(voice) != voice_) {
    throw UserError("the voice cannot change once audio has been spoken. Start a new session with this one's history");
  }
  send_voice(voice);
}

inline const Json& voice_in(const Json& fields) { return member(member(member(fields, "audio"), "output"), "voice"); }

PADDOCK_INLINE void Dialogue::brief(const std::string& agent, Json fields) {
  const bool first = !briefed();
  const bool handed_over = std::exchange(agent_, agent) != agent;
  if (first) session_.update(fields, true);
  Json voice = voice_in(fields);
  if (!voice.is_null()) fields["audio"]["output"].erase("voice");

  if (first) {
    fields_ = std::move(fields);
    voice_ = voice_in(session_);
    update("setup", std::move(session_));
    for (const Item& item : with_calls_answered(options_->history)) add(item);
    return;
  }
  if (fields_.contains("prompt") && !fields.contains("prompt")) fields["prompt"] = nullptr;
  if (fields != fields_) update("setup", fields_ = std::move(fields));
  if (handed_over && !voice.is_null() && !spoken_ && !reply_ && !requested_ && !expected_) send_voice(std::move(voice));
  --open_calls_;
  follow_up();
}

PADDOCK_INLINE void Dialogue::add(const Item& item) {
  std::vector<Json> items = wire_items(item);
  if (items.empty()) return;
  record_.grow(item.json().size());
  for (Json& sent : items) {
    const std::string id = "paddock_" + std::to_string(++next_id_);
    Entry& entry = record_.at(id, Role::user, agent_);
    if (&sent == &items.front()) entry.whole = item;
    fresh_.push_back(&entry);
    sent["id"] = unechoed_ = id;
    send({{"type", "conversation.item.create"}, {"item", std::move(sent)}});
  }
}

PADDOCK_INLINE void Dialogue::say(const Item& item) {
  add(item);
  request_reply();
}

PADDOCK_INLINE void Dialogue::request_reply() {
  follow_ups_ = 0;
  wanted_ = true;
}

/// Asks for a reply that the user did not prompt.
PADDOCK_INLINE void Dialogue::follow_up() {
  if (++follow_ups_ < options_->max_turns) {
    wanted_ = true;
    return;
  }
  show(Warning{concat({"the agent has replied ", std::to_string(options_->max_turns),
                       " times in a row, which is max_turns, and now waits for the user"})});
}

PADDOCK_INLINE void Dialogue::append_audio(std::string_view bytes) {
  std::string samples = std::exchange(half_sample_, {}).append(bytes);
  if (options_->input_format == AudioFormat::pcm16 && samples.size() % 2 != 0) {
    half_sample_ = samples.back();
    samples.pop_back();
  }
  if (samples.empty()) return;
  uncommitted_ = true;
  std::string event = concat({R"({"type":"input_audio_buffer.append","audio":")", to_base64(samples), "\"}"});
  const std::size_t size = event.size();
  unsent_.push(std::move(event), size);
}

PADDOCK_INLINE void Dialogue::commit_audio() {
  if (!uncommitted_) throw UserError("there is no audio to commit: none was sent since the last commit");
  half_sample_.clear();
  uncommitted_ = speaking_ = false;
  ++own_commits_;
  send({{"type", "input_audio_buffer.commit"}, {"event_id", "commit_" + std::to_string(++next_id_)}});
}

PADDOCK_INLINE void Dialogue::clear_audio() {
  half_sample_.clear();
  uncommitted_ = speaking_ = false;
  send({{"type", "input_audio_buffer.clear"}});
}

PADDOCK_INLINE void Dialogue::finish() {
  // The answer shows that the server has dealt with all the audio before it.
  if (!std::exchange(finishing_, true)) update("finish", Json::object());
}

PADDOCK_INLINE void Dialogue::drop_unread_audio() {
  unread_.drop_if([](const RealtimeEvent& event) { return std::holds_alternative<AudioDelta>(event); });
}

PADDOCK_INLINE void Dialogue::truncate(const Playhead::Cut& cut) {
  const Duration played = audio_duration(options_->output_format, cut.played);
  record_.find(cut.id)->cut_at(cut.played, cut.received);
  send({{"type", "conversation.item.truncate"},
        {"item_id", cut.id},
        {"content_index", 0},
        {"audio_end_ms", played.count()}});
  show(AudioInterrupted{cut.id, played});
}

PADDOCK_INLINE void Dialogue::stop_speech(bool server_cancels, Clock::time_point now) {
  unwelcome_ = requested_ || expected_;
  if (reply_ && !std::exchange(reply_->silenced, true) && !server_cancels) send({{"type", "response.cancel"}});
  drop_unread_audio();
  for (const Playhead::Cut& cut : playhead_.stop(now)) truncate(cut);
}

PADDOCK_INLINE void Dialogue::interrupt(Clock::time_point now) {
  wanted_ = false;
  stop_speech(false, now);
}

PADDOCK_INLINE void Dialogue::mark_due(Entry& entry) {
  if (entry.role == Role::assistant && !entry.tripped && !std::exchange(entry.due, true)) due_.push_back(&entry);
}

PADDOCK_INLINE std::optional<Check> Dialogue::take_check() {
  while (!due_.empty()) {
    Entry& entry = *due_.front();
    due_.pop_front();
    entry.due = false;
    if (entry.tripped || entry.text.empty()) continue;
    entry.checked = entry.text.size();
    checking_ = true;
    return Check{entry.id, entry.agent, entry.text};
  }
  return std::nullopt;
}

PADDOCK_INLINE void Dialogue::end_check(std::optional<GuardrailTripped> trip, Clock::time_point now) {
  checking_ = false;
  if (!trip) return;
  Entry& entry = *record_.find(trip->item_id);
  entry.tripped = true;
  const bool interrupted_already = entry.cut;
  if (!interrupted_already && (!entry.done || playhead_.playing(entry.id, now))) stop_speech(false, now);
  add(Message{.role = Role::system,
              .text = concat({"A guardrail (", trip->guardrail, ") stopped your last reply: ", trip->message,
                              "\nDo not repeat or resume it. Say briefly that you cannot go on with that."})});
  show(std::move(*trip));
  if (!interrupted_already) follow_up();
}

PADDOCK_INLINE void Dialogue::settle() {
  if (finishing_ && updates_ == 0 && uncommitted_ && (speaking_ || !detects_turns())) commit_audio();
  const bool taken = reply_ || requested_ || expected_ || speaking_ || own_commits_ > 0;
  if (wanted_ && !taken) {
    wanted_ = false;
    requested_ = true;
    send({{"type", "response.create"}, {"event_id", "reply_" + std::to_string(++next_id_)}});
  }
  const bool busy = taken || requested_ || open_calls_ > 0 || checking_ || has_check();
  if (std::exchange(busy_, busy) && !busy) show(TurnEnded{});
}

}  // namespace paddock::detail::realtime
