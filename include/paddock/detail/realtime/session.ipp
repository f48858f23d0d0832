#pragma once

#include <paddock/realtime/session.hpp>

#include <paddock/detail/realtime/link.hpp>
#include <paddock/detail/sandbox/maskers.hpp>

namespace paddock {

PADDOCK_INLINE bool RealtimeSession::send_audio(std::string_view bytes) const {
  constexpr std::size_t piece_bytes = 48 * limits::kib;
  do {
    const std::string_view piece = bytes.substr(0, piece_bytes);
    if (!link_->change_with_room([&](auto& dialogue) { dialogue.append_audio(piece); })) return false;
    bytes.remove_prefix(piece.size());
  } while (!bytes.empty());
  return true;
}

PADDOCK_INLINE bool RealtimeSession::commit_audio() const {
  return link_->change([](auto& dialogue) { dialogue.commit_audio(); });
}

PADDOCK_INLINE bool RealtimeSession::clear_audio() const {
  return link_->change_with_room([](auto& dialogue) { dialogue.clear_audio(); });
}

PADDOCK_INLINE bool RealtimeSession::send(Message message) const {
  if (message.text.empty() && message.attachments.empty()) throw UserError("the message is empty");
  message.text = (*detail::whole_masker({}))(std::move(message.text));
  return link_->change_with_room([item = Item(std::move(message))](auto& dialogue) { dialogue.say(item); });
}

PADDOCK_INLINE bool RealtimeSession::request_reply() const {
  return link_->change([](auto& dialogue) { dialogue.request_reply(); });
}

PADDOCK_INLINE bool RealtimeSession::interrupt() const {
  return link_->change([](auto& dialogue) { dialogue.interrupt(detail::realtime::Clock::now()); });
}

PADDOCK_INLINE bool RealtimeSession::played(std::string_view item_id, std::size_t bytes) const {
  return link_->change([&](auto& dialogue) { dialogue.played(item_id, bytes); });
}

PADDOCK_INLINE bool RealtimeSession::set_voice(const std::string& voice) const {
  return link_->change_with_room([&](auto& dialogue) { dialogue.set_voice(voice); });
}

PADDOCK_INLINE bool RealtimeSession::finish() const {
  return link_->change([](auto& dialogue) { dialogue.finish(); });
}

PADDOCK_INLINE bool RealtimeSession::approve(std::string_view id, const ApproveOptions& options) const {
  return link_->decide([id = std::string(id), options](RunState& run) { run.approve(id, options); });
}

PADDOCK_INLINE bool RealtimeSession::reject(std::string_view id, const RejectOptions& options) const {
  return link_->decide([id = std::string(id), options](RunState& run) { run.reject(id, options); });
}

PADDOCK_INLINE std::vector<PendingApproval> RealtimeSession::pending() const { return link_->pending(); }

PADDOCK_INLINE void RealtimeSession::close() const { link_->close(); }

PADDOCK_INLINE std::optional<RealtimeEvent> RealtimeSession::next() const { return link_->next(); }

PADDOCK_INLINE RunState RealtimeSession::wait() const {
  while (next()) continue;
  return link_->result();
}

PADDOCK_INLINE std::vector<Item> RealtimeSession::history() const { return link_->history(); }

PADDOCK_INLINE Usage RealtimeSession::usage() const { return link_->usage(); }

PADDOCK_INLINE std::string RealtimeSession::agent() const { return link_->agent(); }

}  // namespace paddock
