#pragma once

#include <cstddef>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/realtime/event.hpp>
#include <paddock/realtime/limits.hpp>

namespace paddock {
namespace detail::realtime {
class SessionCore;
}

/// A conversation with a realtime model, and a range of its events for one reader. Any thread may call it, tools and
/// guardrails too. Destroying it closes it and waits for its tools.
///
/// The calls that return a bool return false, and do nothing, once the session has ended.
class RealtimeSession {
 public:
  class Iterator {
   public:
    using value_type = RealtimeEvent;
    using difference_type = std::ptrdiff_t;

    explicit Iterator(const RealtimeSession& session) : session_(&session), event_(session.next()) {}
    const RealtimeEvent& operator*() const { return *event_; }
    Iterator& operator++() { return event_ = session_->next(), *this; }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return !event_; }

   private:
    const RealtimeSession* session_;
    std::optional<RealtimeEvent> event_;
  };

  RealtimeSession(RealtimeSession&&) noexcept = default;
  RealtimeSession& operator=(RealtimeSession&&) noexcept = default;

  /// Sends audio of any length in the input format. It blocks while the send queue is full.
  PADDOCK_INLINE bool send_audio(std::string_view bytes) const;
  /// Ends the user's turn. Throws UserError if no audio was sent since the last commit.
  PADDOCK_INLINE bool commit_audio() const;
  /// Discards the audio of the user's current turn.
  PADDOCK_INLINE bool clear_audio() const;
  /// Sends a message, which the agent answers when it is free. Throws UserError if the message is empty, or has an
  /// attachment that is not an image.
  PADDOCK_INLINE bool send(Message message) const;
  bool send_text(std::string text) const { return send({.text = std::move(text)}); }
  /// Makes the agent speak without new input, for example to greet the user.
  PADDOCK_INLINE bool request_reply() const;

  /// Stops the agent's speech, and truncates the model's record of it to what has been played.
  PADDOCK_INLINE bool interrupt() const;
  /// Reports that `bytes` more of the item have been played. Use it with `Playback::reported`.
  PADDOCK_INLINE bool played(std::string_view item_id, std::size_t bytes) const;
  /// Throws UserError once audio has been spoken.
  PADDOCK_INLINE bool set_voice(const std::string& voice) const;

  [[nodiscard]] PADDOCK_INLINE std::vector<PendingApproval> pending() const;
  /// Both throw UserError unless `id` is that of a pending approval.
  PADDOCK_INLINE bool approve(std::string_view id, const ApproveOptions& options = {}) const;
  PADDOCK_INLINE bool reject(std::string_view id, const RejectOptions& options = {}) const;

  /// Signals the end of the user's input. The session ends once the agent has answered all of it.
  PADDOCK_INLINE bool finish() const;
  /// Ends the session now: tools are asked to stop, and unread audio is dropped. It does not wait.
  PADDOCK_INLINE void close() const;

  /// Returns the next event. After the last one it returns nothing, or throws the error that ended the session.
  [[nodiscard]] PADDOCK_INLINE std::optional<RealtimeEvent> next() const;
  [[nodiscard]] Iterator begin() const { return Iterator(*this); }
  [[nodiscard]] std::default_sentinel_t end() const { return {}; }

  /// Waits for the session to end, and drops unread events. Returns the history, usage, audit record and trace, or
  /// throws an Error that carries them. A tool or a guardrail must not call it.
  PADDOCK_INLINE RunState wait() const;

  /// These three also work after the session has ended or failed. The history holds speech as its transcript.
  [[nodiscard]] PADDOCK_INLINE std::vector<Item> history() const;
  [[nodiscard]] PADDOCK_INLINE Usage usage() const;
  [[nodiscard]] PADDOCK_INLINE std::string agent() const;

 private:
  friend class RealtimeRunner;
  explicit RealtimeSession(std::shared_ptr<detail::realtime::SessionCore> core) : core_(std::move(core)) {}

  std::shared_ptr<detail::realtime::SessionCore> core_;
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/realtime/session.ipp>
#endif
