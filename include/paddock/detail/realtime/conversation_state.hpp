#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/core/history.hpp>
#include <paddock/detail/io/crypto.hpp>
#include <paddock/detail/io/error_text_sanitizer.hpp>
#include <paddock/detail/models/server_fault.hpp>
#include <paddock/detail/realtime/playback_tracker.hpp>
#include <paddock/detail/realtime/transcript.hpp>
#include <paddock/detail/realtime/wire.hpp>
#include <paddock/realtime/event.hpp>

namespace paddock::detail::realtime {

/// A queue that counts the bytes that it holds.
template <class T>
class SizedQueue {
 public:
  void push(T value, std::size_t payload) {
    entries_.emplace_back(std::move(value), sizeof(T) + payload);
    bytes_ += entries_.back().second;
  }
  T pop() {
    T value = std::move(entries_.front().first);
    bytes_ -= entries_.front().second;
    entries_.pop_front();
    return value;
  }
  template <class Predicate>
  void drop_if(const Predicate& unwanted) {
    for (const auto& [value, size] : entries_) bytes_ -= unwanted(value) ? size : 0;
    std::erase_if(entries_, [&](const auto& entry) { return unwanted(entry.first); });
  }
  [[nodiscard]] bool empty() const { return entries_.empty(); }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

 private:
  std::deque<std::pair<T, std::size_t>> entries_;
  std::size_t bytes_ = 0;
};

/// One reply of the model, once it has ended.
struct Reply {
  std::string agent{};
  Clock::time_point began{};
  std::string id{};
  Usage usage{};
  std::vector<Item> input{};  ///< The items added since the previous reply that have text so far.
  std::vector<Item> output{};
  std::vector<Item> calls{};  ///< The calls to run. Call `set_agent` after adding their results.
  std::optional<std::string> failure{};
};

/// What the agent has said so far, for the output guardrails.
struct GuardrailCheck {
  std::string item_id;
  std::string agent;
  std::string text;
};

/// The state machine of a realtime conversation. It has no thread, socket or clock. Its caller reports each event with
/// its time, and it queues the messages for the server and the events for the application. Call `advance` after each
/// change.
class ConversationState {
 public:
  /// Borrows `options`. Throws UserError if they cannot be sent.
  explicit ConversationState(const RealtimeOptions& options, ErrorTextSanitizer quote = {})
      : options_(&options),
        quote_(std::move(quote)),
        playback_(options.output_format, options.playback),
        session_(session_fields(options)) {}

  /// Handles an event from the server, and returns the reply that it ends, if any. Throws ModelError if the
  /// conversation cannot continue.
  std::optional<Reply> handle_event(const Json& event, Clock::time_point now) {
    const std::string_view type = string_member(event, "type");
    const Json& item = member(event, "item");
    if (type.empty()) throw MalformedReplyError("the realtime server sent an event without a type");
    if (type == "response.done") return end_reply(member(event, "response"), now);

    if (type == "response.output_audio.delta") {
      on_audio(event);
    } else if (type == "response.output_audio_transcript.delta" || type == "response.output_text.delta") {
      on_text(event, Role::assistant);
    } else if (type == "response.output_item.done" && string_member(item, "type") == "message") {
      finish_text(entry_for(string_member(item, "id"), Role::assistant), text_of(item));
    } else if (type == "response.created") {
      begin_reply(now);
    } else if (type == "conversation.item.added" || type == "conversation.item.created") {
      on_item(item, string_member(event, "previous_item_id"));
    } else if (type == "session.updated") {
      updates_ = std::max(updates_ - 1, 0);
      ready_ = has_agent();
    } else if (type == "error") {
      on_error(member(event, "error"));
    } else {
      on_input_event(type, event, now);
    }
    return std::nullopt;
  }

  // Calls from the application.

  void send_message(const Item& item) {
    add(item);
    request_reply();
  }

  void append_audio(std::string_view bytes) {
    std::string samples = std::exchange(half_sample_, {}).append(bytes);
    if (options_->input_format == AudioFormat::pcm16 && samples.size() % 2 != 0) {
      half_sample_ = samples.back();
      samples.pop_back();
    }
    if (samples.empty()) return;
    uncommitted_ = true;
    send_text(concat({R"({"type":"input_audio_buffer.append","audio":")", to_base64(samples), "\"}"}));
  }

  void commit_audio() {
    if (!uncommitted_) throw UserError("there is no audio to commit: none was sent since the last commit");
    half_sample_.clear();
    uncommitted_ = speaking_ = false;
    ++own_commits_;
    send({{"type", "input_audio_buffer.commit"}, {"event_id", new_id("commit")}});
  }

  void clear_audio() {
    half_sample_.clear();
    uncommitted_ = speaking_ = false;
    send({{"type", "input_audio_buffer.clear"}});
  }

  void request_reply() {
    follow_ups_ = 0;
    wanted_ = true;
  }

  void interrupt(Clock::time_point now) {
    wanted_ = false;
    stop_speech(false, now);
  }

  void set_voice(const std::string& voice) {
    if (spoken_ && Json(voice) != voice_) {
      throw UserError(
          "the voice cannot change once audio has been spoken. Start a new session with this one's history");
    }
    send_voice(voice);
  }

  void finish() {
    // The answer to this update shows that the server has processed all earlier audio.
    if (!std::exchange(finishing_, true)) update("finish", Json::object());
  }

  void drop_unread_audio() {
    unread_.drop_if([](const RealtimeEvent& event) { return std::holds_alternative<AudioDelta>(event); });
  }

  void played(std::string_view item_id, std::size_t bytes) { playback_.report(item_id, bytes); }

  // Calls from the agent's run.

  /// Applies the active agent's session fields. Call it first of all, and again after the results of each reply's
  /// calls.
  void set_agent(const std::string& agent, Json fields) {
    const bool first = !has_agent();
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
    if (handed_over && !voice.is_null() && !spoken_ && !reply_ && !requested_ && !expected_)
      send_voice(std::move(voice));
    --open_calls_;
    follow_up();
  }

  void add(const Item& item) {
    std::vector<Json> items = wire_items(item);
    if (items.empty()) return;
    transcript_.grow(item.json().size());
    for (Json& sent : items) {
      const std::string id = new_id("paddock");
      Entry& entry = transcript_.at(id, Role::user, agent_);
      if (&sent == &items.front()) entry.whole = item;
      new_input_.push_back(&entry);
      sent["id"] = unconfirmed_ = id;
      send({{"type", "conversation.item.create"}, {"item", std::move(sent)}});
    }
  }

  /// Returns the next text for the guardrails. If there is one, `end_check` must be called for it.
  [[nodiscard]] std::optional<GuardrailCheck> take_check() {
    while (!due_.empty()) {
      Entry& entry = *due_.front();
      due_.pop_front();
      entry.due = false;
      if (entry.tripped || entry.text.empty()) continue;
      entry.checked = entry.text.size();
      checking_ = true;
      return GuardrailCheck{entry.id, entry.agent, entry.text};
    }
    return std::nullopt;
  }

  void end_check(std::optional<GuardrailTripped> trip, Clock::time_point now) {
    checking_ = false;
    if (!trip) return;
    Entry& entry = *transcript_.find(trip->item_id);
    entry.tripped = true;
    const bool interrupted_already = entry.cut;
    if (!interrupted_already && (!entry.done || playback_.playing(entry.id, now))) stop_speech(false, now);
    add(Message{.role = Role::system,
                .text = concat({"A guardrail (", trip->guardrail, ") stopped your last reply: ", trip->message,
                                "\nDo not repeat or resume it. Say briefly that you cannot go on with that."})});
    emit(std::move(*trip));
    if (!interrupted_already) follow_up();
  }

  void emit(RealtimeEvent event) {
    const auto payload = [](const auto& held) -> std::size_t {
      if constexpr (requires { held.bytes; }) return held.bytes.size();
      if constexpr (requires { held.text; }) return held.text.size();
      if constexpr (requires { held.message; }) return held.message.size();
      return 0;  // Other events are small, or the history counts them.
    };
    const std::size_t size = std::visit(payload, event);
    unread_.push(std::move(event), size);
  }

  void advance() {
    if (finishing_ && updates_ == 0 && uncommitted_ && (speaking_ || !detects_turns())) commit_audio();
    const bool taken = reply_ || requested_ || expected_ || speaking_ || own_commits_ > 0;
    if (wanted_ && !taken) {
      wanted_ = false;
      requested_ = true;
      send({{"type", "response.create"}, {"event_id", new_id("reply")}});
    }
    const bool busy = taken || requested_ || open_calls_ > 0 || checking_ || has_check();
    if (std::exchange(busy_, busy) && !busy) emit(TurnEnded{});
  }

  /// `take_unsent` and `take_unread` require a queue that is not empty.
  [[nodiscard]] std::string take_unsent() { return unsent_.pop(); }

  [[nodiscard]] RealtimeEvent take_unread(Clock::time_point now) {
    RealtimeEvent event = unread_.pop();
    if (const auto* audio = std::get_if<AudioDelta>(&event))
      playback_.deliver(audio->item_id, audio->bytes.size(), now);
    return event;
  }

  [[nodiscard]] const SizedQueue<std::string>& unsent() const { return unsent_; }
  [[nodiscard]] const SizedQueue<RealtimeEvent>& unread() const { return unread_; }

  [[nodiscard]] bool has_check() const { return !due_.empty(); }
  [[nodiscard]] bool has_agent() const { return !fields_.is_null(); }
  [[nodiscard]] bool ready() const { return ready_; }
  /// Returns whether everything that came before `finish` has been handled.
  [[nodiscard]] bool finished() const { return finishing_ && !busy_ && updates_ == 0 && untranscribed_.empty(); }
  [[nodiscard]] const std::string& agent() const { return agent_; }
  [[nodiscard]] std::vector<Item> history() const { return transcript_.items(); }
  [[nodiscard]] const std::string& last_error() const { return last_error_; }

 private:
  static const Json& voice_in(const Json& fields) { return member(member(member(fields, "audio"), "output"), "voice"); }

  struct OpenReply {
    std::string agent{};
    Clock::time_point began{};
    std::vector<Entry*> input{};
    bool saw_all = false;   ///< Whether the server had every item that was sent when it began.
    bool silenced = false;  ///< If set, the rest of the reply is dropped.
  };

  void send(const Json& event) { send_text(dump_json(event)); }

  void send_text(std::string text) {
    const std::size_t size = text.size();
    unsent_.push(std::move(text), size);
  }

  /// An error names the id of the event that caused it, so each id starts with the event's purpose.
  std::string new_id(std::string_view purpose) { return concat({purpose, "_", std::to_string(++next_id_)}); }

  void update(std::string_view purpose, Json fields) {
    fields["type"] = "realtime";
    send({{"type", "session.update"}, {"event_id", new_id(purpose)}, {"session", std::move(fields)}});
    ++updates_;
  }

  /// The voice is sent on its own, so that a refusal does not affect the other fields.
  void send_voice(Json voice) {
    if (voice == voice_) return;
    voice_ = std::move(voice);
    Json fields;
    fields["audio"]["output"]["voice"] = voice_;
    update("voice", std::move(fields));
  }

  /// Asks for a reply that the user did not prompt.
  void follow_up() {
    if (++follow_ups_ < options_->max_turns) {
      wanted_ = true;
      return;
    }
    emit(Warning{concat({"the agent has replied ", std::to_string(options_->max_turns),
                         " times in a row, which is max_turns, and now waits for the user"})});
  }

  void stop_speech(bool server_cancels, Clock::time_point now) {
    cancel_next_ = requested_ || expected_;
    if (reply_ && !std::exchange(reply_->silenced, true) && !server_cancels) send({{"type", "response.cancel"}});
    drop_unread_audio();
    for (const PlaybackTracker::Cut& cut : playback_.stop(now)) truncate(cut);
  }

  void truncate(const PlaybackTracker::Cut& cut) {
    const Duration played = audio_duration(options_->output_format, cut.played);
    transcript_.find(cut.id)->cut_at(cut.played, cut.received);
    send({{"type", "conversation.item.truncate"},
          {"item_id", cut.id},
          {"content_index", 0},
          {"audio_end_ms", played.count()}});
    emit(AudioInterrupted{cut.id, played});
  }

  void queue_check(Entry& entry) {
    if (entry.role == Role::assistant && !entry.tripped && !std::exchange(entry.due, true)) due_.push_back(&entry);
  }

  void on_input_event(std::string_view type, const Json& event, Clock::time_point now) {
    const std::string_view id = string_member(event, "item_id");
    if (type == "input_audio_buffer.speech_started") {
      speaking_ = true;
      if (options_->turns.interrupts) stop_speech(true, now);
      emit(SpeechStarted{});
    } else if (type == "input_audio_buffer.speech_stopped") {
      stopped_ = true;
      emit(SpeechStopped{});
    } else if (type == "input_audio_buffer.timeout_triggered") {
      stopped_ = true;  // The server ends the silent turn and replies by itself.
    } else if (type == "input_audio_buffer.cleared") {
      speaking_ = stopped_ = false;
    } else if (type == "input_audio_buffer.committed") {
      Entry& entry = entry_for(id, Role::user);
      new_input_.push_back(&entry);
      if (!options_->transcription.model.empty() && !entry.done) untranscribed_.insert(entry.id);
      speaking_ = false;
      follow_ups_ = 0;
      const bool detected = std::exchange(stopped_, false) && own_commits_ == 0;
      own_commits_ = std::max(own_commits_ - 1, 0);
      // The server starts a reply by itself only after a turn that it ended, and only if no reply is in progress.
      if (options_->turns.replies) (detected && !reply_ ? expected_ : wanted_) = true;
    } else if (type == "conversation.item.input_audio_transcription.delta") {
      on_text(event, Role::user);
    } else if (type == "conversation.item.input_audio_transcription.completed") {
      untranscribed_.erase(std::string(id));
      finish_text(entry_for(id, Role::user), std::string(string_member(event, "transcript")));
    } else if (type == "conversation.item.input_audio_transcription.failed") {
      untranscribed_.erase(std::string(id));
      emit(Warning{"the user's speech could not be transcribed: " + quote_(read_fault(event).message)});
    }
  }

  void on_error(const Json& error) {
    const ServerFault fault = read_fault(error);
    const std::string_view cause = string_member(error, "event_id");
    if (fault.code == "response_cancel_not_active") return;  // The reply had already ended.
    if (fault.code == "conversation_already_has_active_response") {
      if (!reply_) reply_.emplace(OpenReply{.agent = agent_});
      wanted_ = wanted_ || (cause.starts_with("reply_") && !reply_->saw_all);
      requested_ = expected_ = cancel_next_ = false;
      return;
    }
    last_error_ = quote_(fault.message);
    if (!ready_ || cause.starts_with("setup_")) {
      throw ModelServerError("the realtime server refused the session's settings: " + last_error_, fault.status,
                             quote_(fault.code));
    }
    if (cause.starts_with("voice_") || cause.starts_with("finish_")) updates_ = std::max(updates_ - 1, 0);
    if (cause.starts_with("voice_")) voice_ = nullptr;
    if (cause.starts_with("commit_")) own_commits_ = std::max(own_commits_ - 1, 0);
    if (cause.starts_with("reply_")) requested_ = cancel_next_ = false;
    if (cause.empty()) expected_ = false;
    emit(Warning{"the realtime server reports: " + last_error_});
  }

  void on_item(const Json& item, std::string_view previous) {
    const Role role = string_member(item, "role") == "assistant" ? Role::assistant : Role::user;
    const Entry& entry = entry_for(string_member(item, "id"), role);
    transcript_.place_after(entry, previous);
    if (entry.id == unconfirmed_) unconfirmed_.clear();
  }

  void on_audio(const Json& event) {
    std::optional<std::string> bytes = from_base64(string_member(event, "delta"));
    if (!bytes) throw MalformedReplyError("the realtime server sent audio that is not base64");
    const Entry& entry = entry_for(string_member(event, "item_id"), Role::assistant);
    if (bytes->empty() || entry.cut) return;
    spoken_ = true;
    if (silenced()) return truncate({entry.id, 0, bytes->size()});
    playback_.receive(entry.id, bytes->size());
    emit(AudioDelta{entry.id, std::move(*bytes)});
  }

  void on_text(const Json& event, Role role) {
    Entry& entry = entry_for(string_member(event, "item_id"), role);
    const std::string_view words = string_member(event, "delta");
    if (words.empty() || entry.done || !accepts_text(entry)) return;
    transcript_.grow(words.size());
    entry.text += words;
    emit(TranscriptDelta{entry.id, role, std::string(words)});
    if (entry.text.size() >= entry.checked + options_->guardrail_step_bytes) queue_check(entry);
  }

  void finish_text(Entry& entry, std::string text) {
    if (std::exchange(entry.done, true)) return;
    if (!text.empty() && text != entry.text && accepts_text(entry)) {
      transcript_.grow(text.size() - std::min(text.size(), entry.text.size()));
      entry.text = std::move(text);
      entry.checked = 0;
    }
    emit(TranscriptDone{entry.id, entry.role, entry.text});
    if (entry.text.size() > entry.checked) queue_check(entry);
  }

  void begin_reply(Clock::time_point now) {
    // If the server started this reply by itself and has seen every item, there is no need to request another.
    if (!requested_ && unconfirmed_.empty()) wanted_ = false;
    requested_ = expected_ = false;
    reply_.emplace(OpenReply{
        .agent = agent_, .began = now, .input = std::exchange(new_input_, {}), .saw_all = unconfirmed_.empty()});
    if (cancel_next_) stop_speech(false, now);
  }

  Reply end_reply(const Json& response, Clock::time_point now) {
    if (!reply_) reply_.emplace(OpenReply{.agent = agent_});
    Reply reply{.agent = reply_->agent,
                .began = reply_->began == Clock::time_point() ? now : reply_->began,
                .id = std::string(string_member(response, "id")),
                .usage = usage_of(response)};
    for (const Entry* entry : reply_->input) {
      if (auto item = entry->item()) reply.input.push_back(std::move(*item));
    }
    for (const Json& item : member(response, "output")) {
      Entry& entry = entry_for(string_member(item, "id"), Role::assistant);
      const std::string_view type = string_member(item, "type");
      if (type == "message") finish_text(entry, text_of(item));
      if (type == "function_call" && string_member(item, "status") != "incomplete" && !entry.whole) {
        const Item call =
            ToolCall{std::string(string_member(item, "call_id")), std::string(string_member(item, "name")),
                     std::string(string_member(item, "arguments"))};
        transcript_.grow(call.json().size());
        reply.calls.push_back(entry.whole.emplace(call));
      }
      if (auto said = entry.item()) reply.output.push_back(std::move(*said));
    }

    const std::string_view status = string_member(response, "status");
    if (status == "failed" || status == "incomplete") {
      const Json& details = member(response, "status_details");
      const std::string why =
          status == "failed" ? read_fault(details).message : std::string(string_member(details, "reason"));
      reply.failure = concat({status == "failed" ? "a reply failed: " : "a reply was cut short: ", quote_(why)});
      emit(Warning{*reply.failure});
    }
    if (status != "completed" || silenced()) {
      for (const Item& call : std::exchange(reply.calls, {})) {
        add(ToolResult{call.as<ToolCall>()->id, "The reply was interrupted, so this call was not run."});
      }
    }
    if (!reply.calls.empty()) ++open_calls_;
    playback_.complete();
    reply_.reset();
    return reply;
  }

  Entry& entry_for(std::string_view id, Role role) {
    if (id.empty()) throw MalformedReplyError("the realtime server sent an event without its item's id");
    return transcript_.at(id, role, reply_ ? reply_->agent : agent_);
  }

  [[nodiscard]] bool silenced() const { return reply_ && reply_->silenced; }
  [[nodiscard]] bool accepts_text(const Entry& entry) const {
    return !entry.cut && (entry.role != Role::assistant || !silenced());
  }
  [[nodiscard]] bool detects_turns() const { return options_->turns.by != TurnDetection::By::caller; }

  const RealtimeOptions* options_;
  ErrorTextSanitizer quote_;
  Transcript transcript_;
  PlaybackTracker playback_;
  SizedQueue<std::string> unsent_;
  SizedQueue<RealtimeEvent> unread_;
  std::uint64_t next_id_ = 0;
  std::string last_error_;

  // The session.
  Json session_;
  std::string agent_;
  Json fields_;
  Json voice_;
  int updates_ = 0;  // Counts the unanswered session updates.
  bool ready_ = false;
  bool spoken_ = false;
  bool finishing_ = false;

  // The user.
  std::string half_sample_;
  bool uncommitted_ = false;
  int own_commits_ = 0;  // Counts the unanswered commits.
  bool speaking_ = false;
  bool stopped_ = false;  // The server has detected the end of a turn, and will commit it.
  std::set<std::string> untranscribed_;
  std::vector<Entry*> new_input_;
  std::string unconfirmed_;  // The id of the last item sent, until the server confirms it.

  // Replies, of which the server makes one at a time.
  std::optional<OpenReply> reply_;
  bool wanted_ = false;
  bool requested_ = false;
  bool expected_ = false;     // The server is about to start a reply by itself.
  bool cancel_next_ = false;  // The requested or expected reply was interrupted before it started.
  int follow_ups_ = 0;
  int open_calls_ = 0;  // Counts the replies whose calls have no results yet.
  bool busy_ = false;

  std::deque<Entry*> due_;
  bool checking_ = false;
};

}  // namespace paddock::detail::realtime
