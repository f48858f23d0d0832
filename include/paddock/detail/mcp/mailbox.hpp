#pragma once

#include <algorithm>
#include <array>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/mcp/decode.hpp>

namespace paddock::detail::mcp {

/// Of a request of the client's. They begin at 1.
using RequestId = std::int64_t;

inline RequestId id_in(const Json& value) {
  if (value.is_string()) return ascii::number<RequestId>(value.get_ref<const std::string&>()).value_or(0);
  return value.is_number_integer() ? value.get<RequestId>() : 0;
}

inline Json result_reply(const Json& id, Json result) {
  return {{"jsonrpc", "2.0"}, {"id", id}, {"result", std::move(result)}};
}

inline Json error_reply(const Json& id, int code, std::string_view message) {
  return {{"jsonrpc", "2.0"}, {"id", id}, {"error", {{"code", code}, {"message", message}}}};
}

/// The lists that a server may change, each with a capability and a notification of that name.
inline constexpr std::array<std::string_view, 3> topics{"tools", "prompts", "resources"};

/// Sorts what a server sends on one connection. Transports deliver from their threads, and each request takes its own
/// letters on its caller's thread, so no callback of the user's holds up reading.
class Mailbox {
 public:
  struct Elicitation {
    Json message;
    bool addressed = false;  ///< Whether it is known to belong to the request that gets it.
  };
  struct Response {
    Json message;
  };
  using Letter = std::variant<McpProgress, Elicitation, Response, Fault>;

  /// Holds the clock of all requests while it lives.
  class Pause {
   public:
    explicit Pause(Mailbox& box) : box_(box) {
      const std::scoped_lock lock(box.mutex_);
      if (box.pauses_++ == 0) box.paused_at_ = Clock::now();
    }
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;
    ~Pause() {
      const std::scoped_lock lock(box_.mutex_);
      if (--box_.pauses_ == 0) box_.paused_for_ += Clock::now() - box_.paused_at_;
      box_.changed_.notify_all();
    }

   private:
    Mailbox& box_;
  };

  /// A request's place in the mailbox. One in the background only ever gets its response.
  class Ticket {
   public:
    Ticket(Mailbox& box, bool background) : box_(box) {
      const std::scoped_lock lock(box.mutex_);
      if (box.closure_) throw unsent(*box.closure_);
      id_ = ++box.last_id_;
      box.slots_[id_].background = background;
    }
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket() {
      const std::scoped_lock lock(box_.mutex_);
      box_.slots_.erase(id_);
    }

    [[nodiscard]] RequestId id() const { return id_; }

    /// The next letter, or nothing once `now()` has passed the deadline. Throws CancelledError.
    std::optional<Letter> take(Clock::time_point deadline, const std::stop_token& stop) {
      std::unique_lock lock(box_.mutex_);
      Slot& slot = box_.slots_.at(id_);
      const auto has_letter = [&] { return !slot.letters.empty(); };
      while (!has_letter() && !stop.stop_requested() && box_.clock() < deadline) {
        box_.changed_.wait_until(lock, stop, deadline + box_.paused_for_, has_letter);
        box_.changed_.wait(lock, stop, [&] { return has_letter() || box_.pauses_ == 0; });
      }
      if (!slot.ended) {
        throw_if_stopped(stop);
        if (box_.clock() >= deadline) return std::nullopt;
      }
      Letter letter = std::move(slot.letters.front());
      slot.letters.pop_front();
      return letter;
    }

   private:
    Mailbox& box_;
    RequestId id_ = 0;
  };

  /// Takes a message or a batch, which came on the stream of the request `related` if that is not 0. Returns what the
  /// transport is to send back.
  std::vector<Json> deliver(Json message, RequestId related = 0) {
    std::vector<Json> replies;
    if (!message.is_array()) message = Json::array({std::move(message)});
    for (Json& one : message) {
      auto reply = sort(std::move(one), related);
      if (reply && replies.size() < limits::mcp_questions) replies.push_back(std::move(*reply));
    }
    return replies;
  }

  void fail(RequestId id, const Fault& fault) {
    const std::scoped_lock lock(mutex_);
    if (const auto slot = slots_.find(id); slot != slots_.end()) end(slot->second, fault);
  }

  void fail_all(const Fault& fault) {
    const std::scoped_lock lock(mutex_);
    for (auto& [id, slot] : slots_) end(slot, fault);
  }

  /// Takes no more requests. Those under way go on.
  void retire(const Fault& fault) {
    const std::scoped_lock lock(mutex_);
    if (!closure_) closure_ = fault;
    changed_.notify_all();
  }

  void close(const Fault& fault) {
    retire(fault);
    fail_all(fault);
  }

  /// The time by which requests wait, which leaves out each Pause.
  [[nodiscard]] Clock::time_point now() const {
    const std::scoped_lock lock(mutex_);
    return clock();
  }

  [[nodiscard]] bool closed() const {
    const std::scoped_lock lock(mutex_);
    return closure_.has_value();
  }

  [[nodiscard]] bool idle() const {
    const std::scoped_lock lock(mutex_);
    return std::ranges::all_of(slots_, [](const auto& slot) { return slot.second.background; });
  }

  /// It grows whenever the topic's lists may have changed.
  [[nodiscard]] std::uint64_t edition(std::string_view topic) const {
    const std::scoped_lock lock(mutex_);
    const auto found = editions_.find(topic);
    return gaps_ + (found == editions_.end() ? 0 : found->second);
  }

  /// Says whether the stream of notifications is open. What happened while it was not is unknown.
  void set_listening(bool open) {
    const std::scoped_lock lock(mutex_);
    const bool was_open = listening_.value_or(open);
    if (was_open != open) updated_ = watched_;
    listening_ = open;
    ++gaps_;
    changed_.notify_all();
  }

  /// Waits until that stream has opened or failed, if it has not since `edition({})` was `since`.
  void await_listening(std::uint64_t since, Duration time, const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    changed_.wait_until(lock, stop, after(time), [&] { return gaps_ != since || closure_; });
  }

  /// The resources that the server has agreed to report on, if it has said so since the last call.
  std::optional<std::vector<std::string>> take_honoured() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(honoured_, std::nullopt);
  }

  void watch(std::set<std::string> uris, bool as_updated) {
    const std::scoped_lock lock(mutex_);
    watched_ = std::move(uris);
    if (as_updated) updated_ = watched_;
    std::erase_if(updated_, [&](const std::string& uri) { return !watched_.contains(uri); });
  }

  void mark_updated(const std::set<std::string>& uris) {
    const std::scoped_lock lock(mutex_);
    updated_.insert(uris.begin(), uris.end());
    changed_.notify_all();
  }

  /// Nothing once the deadline has passed. Throws CancelledError, or the Fault that has closed the mailbox.
  std::optional<std::string> take_update(Clock::time_point deadline, const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    changed_.wait_until(lock, stop, deadline, [&] { return !updated_.empty() || closure_; });
    if (!updated_.empty()) return std::move(updated_.extract(updated_.begin()).value());
    throw_if_stopped(stop);
    if (closure_) throw unsent(*closure_);
    return std::nullopt;
  }

 private:
  struct Slot {
    bool background = false;
    bool ended = false;
    std::size_t questions = 0;
    std::deque<Letter> letters;
  };

  [[nodiscard]] Clock::time_point clock() const { return (pauses_ > 0 ? paused_at_ : Clock::now()) - paused_for_; }

  /// Whether `uri` is `resource`, or a part of it.
  static bool lies_within(std::string_view uri, std::string_view resource) {
    if (!uri.starts_with(resource)) return false;
    return uri.size() == resource.size() || resource.ends_with('/') ||
           ascii::contains("/?#", uri.substr(resource.size(), 1));
  }

  void end(Slot& slot, Letter last) {
    if (std::exchange(slot.ended, true)) return;
    slot.letters.push_back(std::move(last));
    changed_.notify_all();
  }

  Slot* open_slot(RequestId id) {
    const auto found = slots_.find(id);
    return found == slots_.end() || found->second.ended ? nullptr : &found->second;
  }

  /// For a message that names no request: the oldest that waits, or with `alone` the only one.
  Slot* likely_slot(RequestId related, bool alone) {
    if (related != 0) {
      Slot* const slot = open_slot(related);
      return slot != nullptr && slot->background && !alone ? nullptr : slot;
    }
    Slot* oldest = nullptr;
    for (auto& [id, slot] : slots_) {
      if (slot.background || slot.ended) continue;
      if (oldest != nullptr) return alone ? nullptr : oldest;
      oldest = &slot;
    }
    return oldest;
  }

  void acknowledge(const Json& params) {
    if (const Json& filter = member(params, "notifications"); filter.is_object()) {
      const std::scoped_lock lock(mutex_);
      honoured_ = strings_of(member(filter, "resourceSubscriptions"));
    }
    set_listening(true);
  }

  std::optional<Json> sort(Json message, RequestId related) {
    const Json& id = member(message, "id");
    const auto method = string_member(message, "method");
    if (method == "notifications/subscriptions/acknowledged") acknowledge(member(message, "params"));
    const std::scoped_lock lock(mutex_);
    if (method.empty()) {
      take_response(std::move(message), related);
    } else if (id.is_null()) {
      take_notification(method, member(message, "params"));
    } else if (method == "ping") {
      return result_reply(id, Json::object());
    } else if (method != "elicitation/create") {
      return error_reply(id, error_code::no_such_method, "Method not found");
    } else if (Slot* slot = likely_slot(related, false); slot != nullptr && slot->questions++ < limits::mcp_questions) {
      slot->letters.emplace_back(Elicitation{std::move(message), related != 0});
      changed_.notify_all();
    } else {
      return result_reply(id, {{"action", "cancel"}});
    }
    return std::nullopt;
  }

  void take_response(Json message, RequestId related) {
    const bool failed = !member(message, "error").is_null();
    // JSON that has none of these is a line of the server's log.
    if (!message.contains("jsonrpc") && !(message.contains("id") && (failed || message.contains("result")))) return;
    const Json& id = member(message, "id");
    Slot* slot = id.is_null() && failed ? likely_slot(related, true) : open_slot(id_in(id));
    if (slot != nullptr) end(*slot, Response{std::move(message)});
  }

  void take_notification(std::string_view method, const Json& params) {
    if (method == "notifications/progress") {
      Slot* slot = open_slot(id_in(member(params, "progressToken")));
      if (slot == nullptr || slot->letters.size() >= limits::mcp_queued_progress) return;
      slot->letters.emplace_back(read_progress(params));
    } else if (method == "notifications/resources/updated") {
      const auto uri = string_member(params, "uri");
      for (const std::string& resource : watched_) {
        if (lies_within(uri, resource)) updated_.insert(resource);
      }
    } else if (method == "notifications/cancelled") {
      // It names a request of the server's own, or else a subscription.
      Slot* slot = open_slot(id_in(member(params, "requestId")));
      if (slot != nullptr && slot->background) end(*slot, Fault(Kind::lost, {"ended the subscription"}));
    }
    for (const std::string_view topic : topics) {
      if (method == concat({"notifications/", topic, "/list_changed"})) ++editions_[topic];
    }
    changed_.notify_all();
  }

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  RequestId last_id_ = 0;
  std::map<RequestId, Slot> slots_;
  std::optional<Fault> closure_;

  std::size_t pauses_ = 0;
  Clock::time_point paused_at_;
  Clock::duration paused_for_{};

  std::map<std::string_view, std::uint64_t> editions_;
  std::uint64_t gaps_ = 0;
  std::optional<bool> listening_;  // unset until the first try
  std::optional<std::vector<std::string>> honoured_;
  std::set<std::string> watched_;
  std::set<std::string> updated_;
};

}  // namespace paddock::detail::mcp
