#pragma once

#include <paddock/realtime/session.hpp>

#include <paddock/detail/realtime/session_core.hpp>
#include <paddock/detail/sandbox/maskers.hpp>

namespace paddock {

PADDOCK_INLINE bool RealtimeSession::send_audio(std::string_view bytes) const {
  constexpr std::size_t piece_bytes = 48 * limits::kib;
  do {
    const std::string_view piece = bytes.substr(0, piece_bytes);
    if (!core_->change_when_writable([&](auto& conversation) { conversation.append_audio(piece); })) return false;
    bytes.remove_prefix(piece.size());
  } while (!bytes.empty());
  return true;
}

PADDOCK_INLINE bool RealtimeSession::commit_audio() const {
  return core_->change([](auto& conversation) { conversation.commit_audio(); });
}

PADDOCK_INLINE bool RealtimeSession::clear_audio() const {
  return core_->change_when_writable([](auto& conversation) { conversation.clear_audio(); });
}

PADDOCK_INLINE bool RealtimeSession::send(Message message) const {
  if (message.text.empty() && message.attachments.empty()) throw UserError("the message is empty");
  message.text = (*detail::whole_masker({}))(std::move(message.text));
  return core_->change_when_writable(
      [item = Item(std::move(message))](auto& conversation) { conversation.send_message(item); });
}

PADDOCK_INLINE bool RealtimeSession::request_reply() const {
  return core_->change([](auto& conversation) { conversation.request_reply(); });
}

PADDOCK_INLINE bool RealtimeSession::interrupt() const {
  return core_->change([](auto& conversation) { conversation.interrupt(detail::realtime::Clock::now()); });
}

PADDOCK_INLINE bool RealtimeSession::played(std::string_view item_id, std::size_t bytes) const {
  return core_->change([&](auto& conversation) { conversation.played(item_id, bytes); });
}

PADDOCK_INLINE bool RealtimeSession::set_voice(const std::string& voice) const {
  return core_->change_when_writable([&](auto& conversation) { conversation.set_voice(voice); });
}

PADDOCK_INLINE bool RealtimeSession::finish() const {
  return core_->change([](auto& conversation) { conversation.finish(); });
}

PADDOCK_INLINE bool RealtimeSession::approve(std::string_view id, const ApproveOptions& options) const {
  return core_->decide([id = std::string(id), options](RunState& run) { run.approve(id, options); });
}

PADDOCK_INLINE bool RealtimeSession::reject(std::string_view id, const RejectOptions& options) const {
  return core_->decide([id = std::string(id), options](RunState& run) { run.reject(id, options); });
}

PADDOCK_INLINE std::vector<PendingApproval> RealtimeSession::pending() const { return core_->pending(); }

PADDOCK_INLINE void RealtimeSession::close() const { core_->close(); }

PADDOCK_INLINE std::optional<RealtimeEvent> RealtimeSession::next() const { return core_->next(); }

PADDOCK_INLINE RunState RealtimeSession::wait() const {
  while (next()) continue;
  return core_->result();
}

PADDOCK_INLINE std::vector<Item> RealtimeSession::history() const { return core_->history(); }

PADDOCK_INLINE Usage RealtimeSession::usage() const { return core_->usage(); }

PADDOCK_INLINE std::string RealtimeSession::agent() const { return core_->agent(); }

}  // namespace paddock
