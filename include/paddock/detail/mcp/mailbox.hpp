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
#include <paddock/detail/io/json_rpc.hpp>
#include <paddock/detail/mcp/decode.hpp>

namespace paddock::detail::mcp {

using json_rpc::RequestId;

/// The lists that a server may change, each with a capability and a notification of that name.
inline constexpr std::array<std::string_view, 3> topics{"tools", "prompts", "resources"};

/// Routes the messages of one connection to the requests that wait for them. Transports deliver on their own threads,
/// and each request reads its queue on its caller's thread, so a user's callback never blocks a transport.
class Mailbox {
 public:
  struct Elicitation {
    Json message;
    bool addressed = false;  ///< Whether it is known to belong to the request that gets it.
  };
  struct Response {
    Json message;
  };
  using Incoming = std::variant<McpProgress, Elicitation, Response, RequestError>;

  /// Stops the time-out clock of all requests for its lifetime.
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

  /// Registers a request for its lifetime. A background request is never asked to elicit input.
  class PendingRequest {
   public:
    PendingRequest(Mailbox& box, bool background) : box_(box) {
      const std::scoped_lock lock(box.mutex_);
      if (box.close_reason_) throw unsent(*box.close_reason_);
      id_ = ++box.last_id_;
      box.slots_[id_].background = background;
    }
    PendingRequest(const PendingRequest&) = delete;
    PendingRequest& operator=(const PendingRequest&) = delete;
    ~PendingRequest() {
      const std::scoped_lock lock(box_.mutex_);
      box_.slots_.erase(id_);
    }

    [[nodiscard]] RequestId id() const { return id_; }

    /// Returns the next message, or nothing once `now()` has passed the deadline. Throws CancelledError.
    std::optional<Incoming> take(Clock::time_point deadline, const std::stop_token& stop) {
      std::unique_lock lock(box_.mutex_);
      Slot& slot = box_.slots_.at(id_);
      const auto has_message = [&] { return !slot.queue.empty(); };
      while (!has_message() && !stop.stop_requested() && box_.clock() < deadline) {
        box_.changed_.wait_until(lock, stop, deadline + box_.paused_for_, has_message);
        box_.changed_.wait(lock, stop, [&] { return has_message() || box_.pauses_ == 0; });
      }
      if (!slot.ended) {
        throw_if_stopped(stop);
        if (box_.clock() >= deadline) return std::nullopt;
      }
      Incoming incoming = std::move(slot.queue.front());
      slot.queue.pop_front();
      return incoming;
    }

   private:
    Mailbox& box_;
    RequestId id_ = 0;
  };

  /// Routes a message or a batch, and returns the replies that the transport must send. `related` is the request on
  /// whose stream it arrived, or 0.
  std::vector<Json> deliver(Json message, RequestId related = 0) {
    std::vector<Json> replies;
    if (!message.is_array()) message = Json::array({std::move(message)});
    for (Json& one : message) {
      auto reply = dispatch(std::move(one), related);
      if (reply && replies.size() < limits::mcp_questions) replies.push_back(std::move(*reply));
    }
    return replies;
  }

  void fail(RequestId id, const RequestError& failure) {
    const std::scoped_lock lock(mutex_);
    if (const auto slot = slots_.find(id); slot != slots_.end()) end(slot->second, failure);
  }

  void fail_all(const RequestError& failure) {
    const std::scoped_lock lock(mutex_);
    for (auto& [id, slot] : slots_) end(slot, failure);
  }

  /// Rejects new requests, but lets those in progress continue.
  void stop_accepting(const RequestError& failure) {
    const std::scoped_lock lock(mutex_);
    if (!close_reason_) close_reason_ = failure;
    changed_.notify_all();
  }

  void close(const RequestError& failure) {
    stop_accepting(failure);
    fail_all(failure);
  }

  /// Returns the time on the clock for time-outs, which stands still during a Pause.
  [[nodiscard]] Clock::time_point now() const {
    const std::scoped_lock lock(mutex_);
    return clock();
  }

  [[nodiscard]] bool closed() const {
    const std::scoped_lock lock(mutex_);
    return close_reason_.has_value();
  }

  [[nodiscard]] bool idle() const {
    const std::scoped_lock lock(mutex_);
    return std::ranges::all_of(slots_, [](const auto& slot) { return slot.second.background; });
  }

  /// Returns a counter that increases whenever the topic's lists may have changed.
  [[nodiscard]] std::uint64_t generation(std::string_view topic) const {
    const std::scoped_lock lock(mutex_);
    const auto found = generations_.find(topic);
    return stream_changes_ + (found == generations_.end() ? 0 : found->second);
  }

  /// Records whether the notification stream is open. Anything may have changed while it was closed.
  void set_listening(bool open) {
    const std::scoped_lock lock(mutex_);
    if (listening_.value_or(open) != open) updated_ = watched_;
    listening_ = open;
    ++stream_changes_;
    changed_.notify_all();
  }

  /// Waits until the notification stream has opened or failed. `since` is an earlier value of `generation({})`.
  void await_listening(std::uint64_t since, Duration time, const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    changed_.wait_until(lock, stop, after(time), [&] { return stream_changes_ != since || close_reason_; });
  }

  /// Returns the resources that the server has acknowledged, if an acknowledgement has arrived since the last call.
  std::optional<std::vector<std::string>> take_acknowledged() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(acknowledged_, std::nullopt);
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

  /// Returns the URI of an updated resource, or nothing at the deadline. Throws CancelledError, or the RequestError
  /// that closed the mailbox.
  std::optional<std::string> take_update(Clock::time_point deadline, const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    changed_.wait_until(lock, stop, deadline, [&] { return !updated_.empty() || close_reason_; });
    if (!updated_.empty()) return std::move(updated_.extract(updated_.begin()).value());
    throw_if_stopped(stop);
    if (close_reason_) throw unsent(*close_reason_);
    return std::nullopt;
  }

 private:
  struct Slot {
    bool background = false;
    bool ended = false;
    std::size_t questions = 0;
    std::deque<Incoming> queue;
  };

  [[nodiscard]] Clock::time_point clock() const { return (pauses_ > 0 ? paused_at_ : Clock::now()) - paused_for_; }

  /// Whether `uri` is `resource`, or a part of it.
  static bool lies_within(std::string_view uri, std::string_view resource) {
    if (!uri.starts_with(resource)) return false;
    return uri.size() == resource.size() || resource.ends_with('/') ||
           ascii::contains("/?#", uri.substr(resource.size(), 1));
  }

  void end(Slot& slot, Incoming last) {
    if (std::exchange(slot.ended, true)) return;
    slot.queue.push_back(std::move(last));
    changed_.notify_all();
  }

  Slot* open_slot(RequestId id) {
    const auto found = slots_.find(id);
    return found == slots_.end() || found->second.ended ? nullptr : &found->second;
  }

  /// Picks the request for a message that names none: the oldest that is waiting, or with `alone` the only one.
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
      acknowledged_ = strings_of(member(filter, "resourceSubscriptions"));
    }
    set_listening(true);
  }

  std::optional<Json> dispatch(Json message, RequestId related) {
    const Json& id = member(message, "id");
    const auto method = string_member(message, "method");
    if (method == "notifications/subscriptions/acknowledged") acknowledge(member(message, "params"));
    const std::scoped_lock lock(mutex_);
    if (method.empty()) {
      take_response(std::move(message), related);
    } else if (id.is_null()) {
      take_notification(method, member(message, "params"));
    } else if (method == "ping") {
      return json_rpc::result_reply(id, Json::object());
    } else if (method != "elicitation/create") {
      return json_rpc::error_reply(id, json_rpc::method_not_found, "Method not found");
    } else if (Slot* slot = likely_slot(related, false); slot != nullptr && slot->questions++ < limits::mcp_questions) {
      slot->queue.emplace_back(Elicitation{std::move(message), related != 0});
      changed_.notify_all();
    } else {
      return json_rpc::result_reply(id, {{"action", "cancel"}});
    }
    return std::nullopt;
  }

  void take_response(Json message, RequestId related) {
    const bool failed = !member(message, "error").is_null();
    // JSON that has none of these is a line of the server's log.
    if (!message.contains("jsonrpc") && !(message.contains("id") && (failed || message.contains("result")))) return;
    const Json& id = member(message, "id");
    Slot* slot = id.is_null() && failed ? likely_slot(related, true) : open_slot(json_rpc::read_id(id));
    if (slot != nullptr) end(*slot, Response{std::move(message)});
  }

  void take_notification(std::string_view method, const Json& params) {
    if (method == "notifications/progress") {
      Slot* slot = open_slot(json_rpc::read_id(member(params, "progressToken")));
      if (slot == nullptr || slot->queue.size() >= limits::mcp_queued_progress) return;
      slot->queue.emplace_back(read_progress(params));
    } else if (method == "notifications/resources/updated") {
      const auto uri = string_member(params, "uri");
      for (const std::string& resource : watched_) {
        if (lies_within(uri, resource)) updated_.insert(resource);
      }
    } else if (method == "notifications/cancelled") {
      // The id refers either to one of the server's own requests or to a subscription.
      Slot* slot = open_slot(json_rpc::read_id(member(params, "requestId")));
      if (slot != nullptr && slot->background) end(*slot, RequestError(Kind::lost, {"ended the subscription"}));
    }
    for (const std::string_view topic : topics) {
      if (method == concat({"notifications/", topic, "/list_changed"})) ++generations_[topic];
    }
    changed_.notify_all();
  }

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  RequestId last_id_ = 0;
  std::map<RequestId, Slot> slots_;
  std::optional<RequestError> close_reason_;

  std::size_t pauses_ = 0;
  Clock::time_point paused_at_;
  Clock::duration paused_for_{};

  std::map<std::string_view, std::uint64_t> generations_;
  std::uint64_t stream_changes_ = 0;
  std::optional<bool> listening_;  // Unset before the first attempt.
  std::optional<std::vector<std::string>> acknowledged_;
  std::set<std::string> watched_;
  std::set<std::string> updated_;
};

}  // namespace paddock::detail::mcp
