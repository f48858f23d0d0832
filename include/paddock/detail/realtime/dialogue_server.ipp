#pragma once

#include <paddock/detail/realtime/dialogue.hpp>

#include <algorithm>

#include <paddock/detail/io/crypto.hpp>
#include <paddock/detail/models/server_fault.hpp>
#include <paddock/detail/realtime/wire.hpp>

namespace paddock::detail::realtime {

PADDOCK_INLINE Entry& Dialogue::entry_for(std::string_view id, Role role) {
  if (id.empty()) throw MalformedReplyError("the realtime server sent an event without its item's id");
  return record_.at(id, role, reply_ ? reply_->agent : agent_);
}

PADDOCK_INLINE std::optional<Reply> Dialogue::hear(const Json& event, Clock::time_point now) {
  const std::string_view type = string_member(event, "type");
  const Json& item = member(event, "item");
  if (type.empty()) throw MalformedReplyError("the realtime server sent an event without a type");
  if (type == "response.done") return end_reply(member(event, "response"), now);

  if (type == "response.output_audio.delta") {
    hear_audio(event);
  } else if (type == "response.output_audio_transcript.delta" || type == "response.output_text.delta") {
    hear_words(event, Role::assistant);
  } else if (type == "response.output_item.done" && string_member(item, "type") == "message") {
    end_words(entry_for(string_member(item, "id"), Role::assistant), text_of(item));
  } else if (type == "response.created") {
    begin_reply(now);
  } else if (type == "conversation.item.added" || type == "conversation.item.created") {
    hear_item(item, string_member(event, "previous_item_id"));
  } else if (type == "session.updated") {
    updates_ = std::max(updates_ - 1, 0);
    ready_ = briefed();
  } else if (type == "error") {
    hear_error(member(event, "error"));
  } else {
    hear_input(type, event, now);
  }
  return std::nullopt;
}

PADDOCK_INLINE void Dialogue::hear_input(std::string_view type, const Json& event, Clock::time_point now) {
  const std::string_view id = string_member(event, "item_id");
  if (type == "input_audio_buffer.speech_started") {
    speaking_ = true;
    if (options_->turns.interrupts) stop_speech(true, now);
    show(SpeechStarted{});
  } else if (type == "input_audio_buffer.speech_stopped") {
    stopped_ = true;
    show(SpeechStopped{});
  } else if (type == "input_audio_buffer.timeout_triggered") {
    stopped_ = true;  // the server ends the silent turn, and replies by itself
  } else if (type == "input_audio_buffer.cleared") {
    speaking_ = stopped_ = false;
  } else if (type == "input_audio_buffer.committed") {
    Entry& entry = entry_for(id, Role::user);
    fresh_.push_back(&entry);
    if (!options_->transcription.model.empty() && !entry.done) untranscribed_.insert(entry.id);
    speaking_ = false;
    follow_ups_ = 0;
    const bool detected = std::exchange(stopped_, false) && own_commits_ == 0;
    own_commits_ = std::max(own_commits_ - 1, 0);
    // The server replies by itself only to a turn that it has ended, and only while it is free.
    if (options_->turns.replies) (detected && !reply_ ? expected_ : wanted_) = true;
  } else if (type == "conversation.item.input_audio_transcription.delta") {
    hear_words(event, Role::user);
  } else if (type == "conversation.item.input_audio_transcription.completed") {
    untranscribed_.erase(std::string(id));
    end_words(entry_for(id, Role::user), std::string(string_member(event, "transcript")));
  } else if (type == "conversation.item.input_audio_transcription.failed") {
    untranscribed_.erase(std::string(id));
    show(Warning{"the user's speech could not be transcribed: " + quote_(read_fault(event).message)});
  }
}

PADDOCK_INLINE void Dialogue::hear_error(const Json& error) {
  const ServerFault fault = read_fault(error);
  const std::string_view cause = string_member(error, "event_id");
  if (fault.code == "response_cancel_not_active") return;  // it had ended by itself
  if (fault.code == "conversation_already_has_active_response") {
    if (!reply_) reply_.emplace(OpenReply{.agent = agent_});
    wanted_ = wanted_ || (cause.starts_with("reply_") && !reply_->saw_all);
    requested_ = expected_ = unwelcome_ = false;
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
  if (cause.starts_with("reply_")) requested_ = unwelcome_ = false;
  if (cause.empty()) expected_ = false;
  show(Warning{"the realtime server reports: " + last_error_});
}

PADDOCK_INLINE void Dialogue::hear_item(const Json& item, std::string_view previous) {
  const Role role = string_member(item, "role") == "assistant" ? Role::assistant : Role::user;
  const Entry& entry = entry_for(string_member(item, "id"), role);
  record_.place_after(entry, previous);
  if (entry.id == unechoed_) unechoed_.clear();
}

PADDOCK_INLINE void Dialogue::hear_audio(const Json& event) {
  std::optional<std::string> bytes = from_base64(string_member(event, "delta"));
  if (!bytes) throw MalformedReplyError("the realtime server sent audio that is not base64");
  const Entry& entry = entry_for(string_member(event, "item_id"), Role::assistant);
  if (bytes->empty() || entry.cut) return;
  spoken_ = true;
  if (silenced()) return truncate({entry.id, 0, bytes->size()});
  playhead_.receive(entry.id, bytes->size());
  show(AudioDelta{entry.id, std::move(*bytes)});
}

PADDOCK_INLINE void Dialogue::hear_words(const Json& event, Role role) {
  Entry& entry = entry_for(string_member(event, "item_id"), role);
  const std::string_view words = string_member(event, "delta");
  if (words.empty() || entry.done || !takes_words(entry)) return;
  record_.grow(words.size());
  entry.text += words;
  show(TranscriptDelta{entry.id, role, std::string(words)});
  if (entry.text.size() >= entry.checked + options_->guardrail_step_bytes) mark_due(entry);
}

PADDOCK_INLINE void Dialogue::end_words(Entry& entry, std::string text) {
  if (std::exchange(entry.done, true)) return;
  if (!text.empty() && text != entry.text && takes_words(entry)) {
    record_.grow(text.size() - std::min(text.size(), entry.text.size()));
    entry.text = std::move(text);
    entry.checked = 0;
  }
  show(TranscriptDone{entry.id, entry.role, entry.text});
  if (entry.text.size() > entry.checked) mark_due(entry);
}

PADDOCK_INLINE void Dialogue::begin_reply(Clock::time_point now) {
  // A reply that the server began by itself serves for one that is wanted, if it has seen all that was sent.
  if (!requested_ && unechoed_.empty()) wanted_ = false;
  requested_ = expected_ = false;
  reply_.emplace(
      OpenReply{.agent = agent_, .began = now, .input = std::exchange(fresh_, {}), .saw_all = unechoed_.empty()});
  if (unwelcome_) stop_speech(false, now);
}

PADDOCK_INLINE Reply Dialogue::end_reply(const Json& response, Clock::time_point now) {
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
    if (type == "message") end_words(entry, text_of(item));
    if (type == "function_call" && string_member(item, "status") != "incomplete" && !entry.whole) {
      const Item call = ToolCall{std::string(string_member(item, "call_id")), std::string(string_member(item, "name")),
                                 std::string(string_member(item, "arguments"))};
      record_.grow(call.json().size());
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
    show(Warning{*reply.failure});
  }
  if (status != "completed" || silenced()) {
    for (const Item& call : std::exchange(reply.calls, {})) {
      add(ToolResult{call.as<ToolCall>()->id, "The reply was interrupted, so this call was not run."});
    }
  }
  if (!reply.calls.empty()) ++open_calls_;
  playhead_.complete();
  reply_.reset();
  return reply;
}

}  // namespace paddock::detail::realtime
