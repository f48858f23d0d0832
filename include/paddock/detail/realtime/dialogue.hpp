#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/core/json.hpp>
#include <paddock/detail/io/quoter.hpp>
#include <paddock/detail/realtime/playhead.hpp>
#include <paddock/detail/realtime/record.hpp>
#include <paddock/realtime/event.hpp>

namespace paddock::detail::realtime {

/// A queue that knows how much memory it holds.
template <class T>
class WeighedQueue {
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
    WeighedQueue before = std::exchange(*this, {});
    for (auto& [value, weight] : before.entries_) {
      if (!unwanted(value)) push(std::move(value), weight - sizeof(T));
    }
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
  std::vector<Item> input{};  ///< What is new since the reply before, as far as it is known in words.
  std::vector<Item> output{};
  std::vector<Item> calls{};  ///< Those to be run. `brief` must follow their results.
  std::optional<std::string> failure{};
};

/// What the agent has said so far, for the output guardrails.
struct Check {
  std::string item_id;
  std::string agent;
  std::string text;
};

/// The state machine of a realtime conversation. It has no thread, socket or clock: it is told what happened and when,
/// and queues what must be sent to the server and shown to the application. Call `settle` after each change.
///
/// dialogue.ipp has what the application and the agent do, and dialogue_server.ipp what the server does.
class Dialogue {
 public:
  /// Borrows `options`. Throws UserError if they cannot be sent.
  PADDOCK_INLINE explicit Dialogue(const RealtimeOptions& options, Quoter quote = {});

  /// Throws ModelError if the conversation cannot go on.
  PADDOCK_INLINE std::optional<Reply> hear(const Json& event, Clock::time_point now);

  // The application.
  PADDOCK_INLINE void say(const Item& item);
  PADDOCK_INLINE void append_audio(std::string_view bytes);
  PADDOCK_INLINE void commit_audio();
  PADDOCK_INLINE void clear_audio();
  PADDOCK_INLINE void request_reply();
  PADDOCK_INLINE void interrupt(Clock::time_point now);
  PADDOCK_INLINE void set_voice(const std::string& voice);
  PADDOCK_INLINE void finish();
  PADDOCK_INLINE void drop_unread_audio();
  void played(std::string_view item_id, std::size_t bytes) { playhead_.report(item_id, bytes); }

  // The agent.
  /// Takes on the active agent's fields: first of all, and then after the results of each reply's calls.
  PADDOCK_INLINE void brief(const std::string& agent, Json fields);
  PADDOCK_INLINE void add(const Item& item);
  /// `end_check` must follow one that is taken.
  [[nodiscard]] PADDOCK_INLINE std::optional<Check> take_check();
  PADDOCK_INLINE void end_check(std::optional<GuardrailTripped> trip, Clock::time_point now);
  PADDOCK_INLINE void show(RealtimeEvent event);

  PADDOCK_INLINE void settle();

  /// Both need a queue that is not empty.
  [[nodiscard]] std::string take_unsent() { return unsent_.pop(); }
  [[nodiscard]] PADDOCK_INLINE RealtimeEvent take_unread(Clock::time_point now);
  [[nodiscard]] const WeighedQueue<std::string>& unsent() const { return unsent_; }
  [[nodiscard]] const WeighedQueue<RealtimeEvent>& unread() const { return unread_; }

  [[nodiscard]] bool has_check() const { return !due_.empty(); }
  [[nodiscard]] bool briefed() const { return !fields_.is_null(); }
  [[nodiscard]] bool ready() const { return ready_; }
  /// Whether all that came before `finish` is dealt with.
  [[nodiscard]] bool finished() const { return finishing_ && !busy_ && updates_ == 0 && untranscribed_.empty(); }
  [[nodiscard]] const std::string& agent() const { return agent_; }
  [[nodiscard]] std::vector<Item> history() const { return record_.items(); }
  [[nodiscard]] const std::string& last_error() const { return last_error_; }

 private:
  struct OpenReply {
    std::string agent{};
    Clock::time_point began{};
    std::vector<Entry*> input{};
    bool saw_all = false;   ///< Whether the server had every item that was sent when it began.
    bool silenced = false;  ///< What more comes of it is dropped.
  };

  PADDOCK_INLINE void send(const Json& event);
  PADDOCK_INLINE void update(std::string_view purpose, Json fields);
  PADDOCK_INLINE void send_voice(Json voice);
  PADDOCK_INLINE void follow_up();
  PADDOCK_INLINE void stop_speech(bool server_cancels, Clock::time_point now);
  PADDOCK_INLINE void truncate(const Playhead::Cut& cut);
  PADDOCK_INLINE void mark_due(Entry& entry);

  PADDOCK_INLINE void hear_input(std::string_view type, const Json& event, Clock::time_point now);
  PADDOCK_INLINE void hear_error(const Json& error);
  PADDOCK_INLINE void hear_item(const Json& item, std::string_view previous);
  PADDOCK_INLINE void hear_audio(const Json& event);
  PADDOCK_INLINE void hear_words(const Json& event, Role role);
  PADDOCK_INLINE void end_words(Entry& entry, std::string text);
  PADDOCK_INLINE void begin_reply(Clock::time_point now);
  PADDOCK_INLINE Reply end_reply(const Json& response, Clock::time_point now);
  PADDOCK_INLINE Entry& entry_for(std::string_view id, Role role);

  [[nodiscard]] bool silenced() const { return reply_ && reply_->silenced; }
  [[nodiscard]] bool takes_words(const Entry& entry) const {
    return !entry.cut && (entry.role != Role::assistant || !silenced());
  }
  [[nodiscard]] bool detects_turns() const { return options_->turns.by != TurnDetection::By::caller; }

  const RealtimeOptions* options_;
  Quoter quote_;
  Record record_;
  Playhead playhead_;
  WeighedQueue<std::string> unsent_;
  WeighedQueue<RealtimeEvent> unread_;
  std::uint64_t next_id_ = 0;
  std::string last_error_;

  // The session.
  Json session_;
  std::string agent_;
  Json fields_;
  Json voice_;
  int updates_ = 0;  // not yet answered
  bool ready_ = false;
  bool spoken_ = false;
  bool finishing_ = false;

  // The user.
  std::string half_sample_;
  bool uncommitted_ = false;
  int own_commits_ = 0;  // not yet answered
  bool speaking_ = false;
  bool stopped_ = false;  // the server has found the end of a turn, and will commit it
  std::set<std::string> untranscribed_;
  std::vector<Entry*> fresh_;
  std::string unechoed_;  // the last item sent, until the server shows that it has it

  // Replies, of which the server makes one at a time.
  std::optional<OpenReply> reply_;
  bool wanted_ = false;
  bool requested_ = false;
  bool expected_ = false;   // the server is about to begin one by itself
  bool unwelcome_ = false;  // the one that is requested or expected was interrupted before it began
  int follow_ups_ = 0;
  int open_calls_ = 0;  // replies whose calls lack results
  bool busy_ = false;

  std::deque<Entry*> due_;
  bool checking_ = false;
};

}  // namespace paddock::detail::realtime

#ifndef PADDOCK_COMPILED
#include <paddock/detail/realtime/dialogue.ipp>
#include <paddock/detail/realtime/dialogue_server.ipp>
#endif
