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
class Link;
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

  /// Audio of any length in the input format. It waits while the server is behind.
  PADDOCK_INLINE bool send_audio(std::string_view bytes) const;
  /// Ends the user's turn. Throws UserError if no audio was sent since the last commit.
  PADDOCK_INLINE bool commit_audio() const;
  /// Forgets the audio of the user's present turn.
  PADDOCK_INLINE bool clear_audio() const;
  /// The agent replies once it is free. Throws UserError for an empty message, or an attachment that is no image.
  PADDOCK_INLINE bool send(Message message) const;
  bool send_text(std::string text) const { return send({.text = std::move(text)}); }
  /// Has the agent speak without new input, as in a greeting.
  PADDOCK_INLINE bool request_reply() const;

  /// Stops the agent's speech, and cuts the model's memory of it at what has been played.
  PADDOCK_INLINE bool interrupt() const;
  /// With `Playback::reported`: so many more bytes of the item have reached the ear.
  PADDOCK_INLINE bool played(std::string_view item_id, std::size_t bytes) const;
  /// Throws UserError once audio has been spoken.
  PADDOCK_INLINE bool set_voice(const std::string& voice) const;

  [[nodiscard]] PADDOCK_INLINE std::vector<PendingApproval> pending() const;
  /// Both throw UserError unless `id` is that of a pending approval.
  PADDOCK_INLINE bool approve(std::string_view id, const ApproveOptions& options = {}) const;
  PADDOCK_INLINE bool reject(std::string_view id, const RejectOptions& options = {}) const;

  /// Says that the user has no more to say. The session ends once the agent has answered all of it.
  PADDOCK_INLINE bool finish() const;
  /// Ends the session now: tools are asked to stop, and unread audio is dropped. It does not wait.
  PADDOCK_INLINE void close() const;

  /// The next event, or nothing after the last. A session that failed throws its error there instead.
  [[nodiscard]] PADDOCK_INLINE std::optional<RealtimeEvent> next() const;
  [[nodiscard]] Iterator begin() const { return Iterator(*this); }
  [[nodiscard]] std::default_sentinel_t end() const { return {}; }

  /// Waits for the end, dropping unread events. Gives the history, usage, audit record and trace, or throws an Error
  /// that carries them. A tool or a guardrail must not call it.
  PADDOCK_INLINE RunState wait() const;

  /// These three also answer after the end, whatever it was. Speech is in history as its transcript.
  [[nodiscard]] PADDOCK_INLINE std::vector<Item> history() const;
  [[nodiscard]] PADDOCK_INLINE Usage usage() const;
  [[nodiscard]] PADDOCK_INLINE std::string agent() const;

 private:
  friend class RealtimeRunner;
  explicit RealtimeSession(std::shared_ptr<detail::realtime::Link> link) : link_(std::move(link)) {}

  std::shared_ptr<detail::realtime::Link> link_;
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/realtime/session.ipp>
#endif
