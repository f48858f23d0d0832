#pragma once

#include <atomic>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/durable/restate/protocol.hpp>

namespace paddock::detail::restate {

/// One attempt at an invocation. A handler runs from its start each time. Commands that are already in the journal are
/// skipped, and new ones are sent at once. The server sends nothing after the journal, so waiting for anything else
/// ends the attempt.
class Invocation {
 public:
  using Id = std::uint32_t;
  using Send = std::function<void(std::string_view)>;

  /// The notification id that represents a cancellation by the server.
  static constexpr Id cancellation = 0;

  /// Thrown to unwind a handler that has to wait.
  struct Suspended {};

  /// Throws Error unless `request` is a complete journal.
  Invocation(std::string_view request, Send send) : send_(std::move(send)) {
    const Frame first = Frame::take(request);
    if (first.type != Start::type) throw durable::EngineError("Restate's request does not begin with a start message");
    auto start = proto::decode<Start>(first.body);
    key_ = std::move(start.key);
    for (std::uint32_t place = 0; place < start.known_entries; ++place) take_entry(Frame::take(request), place);
    if (commands_.empty() || commands_.front() != InputCommand::type) {
      throw durable::EngineError("Restate's request has no input");
    }
  }

  [[nodiscard]] const std::string& key() const { return key_; }
  [[nodiscard]] const std::string& input() const { return input_; }
  [[nodiscard]] bool has(Id id) const { return notifications_.contains(id); }

  /// Sends or replays a command. Returns the id of the notification that completes it.
  template <class Command>
  Id issue(Command command) {
    if constexpr (std::same_as<Command, CallCommand>) command.invocation_id = ++last_id_;
    command.id = ++last_id_;
    if (replayed_ == commands_.size()) {
      send_(Frame::of(command));
    } else if (commands_[replayed_++] != Command::type) {
      throw durable::EngineError("the journal in Restate was not written by this worker's version of paddock");
    }
    return command.id;
  }

  /// Returns whichever of `ids` comes first in the journal, which is the same in every attempt. Throws Suspended if the
  /// journal has none of them.
  Id first_of(const std::vector<Id>& ids) {
    std::optional<Id> first;
    for (const Id id : ids) {
      if (has(id) && (!first || notifications_.at(id).place < notifications_.at(*first).place)) first = id;
    }
    if (first) return *first;
    send_(Frame::of(Suspension{future_of(ids)}));
    throw Suspended();
  }

  /// Returns the notification `id`. Throws Suspended if the journal lacks it.
  const Notification& await(Id id) { return notifications_.at(first_of({id})).content; }

  /// Returns the result in the journal, or else calls `action` and records its result. An empty result means that the
  /// work was stopped. This does not wait for the server to store the result, so `action` must be idempotent.
  std::optional<std::string> run(std::string name, const std::function<std::optional<std::string>()>& action) {
    const Id id = issue(RunCommand{std::move(name)});
    if (has(id)) {
      const auto& value = await(id).value;
      return value ? std::optional(value->content) : std::nullopt;
    }
    running_ = id;
    ProposeRunCompletion proposal{id, action()};
    running_ = 0;
    if (!proposal.value) proposal.fault = stopped();
    send_(Frame::of(proposal));
    return std::move(proposal.value);
  }

  /// Tells the server that `run` is still working. Any thread may call it.
  void send_keep_alive() const {
    if (const Id id = running_; id != 0) send_(Frame::of(AwaitingOn{future_of({id})}));
  }

  /// Returns whether an earlier attempt sent the output, so that only `end` remains.
  [[nodiscard]] bool has_output() const { return commands_.back() == OutputCommand::type; }

  void end(const OutputCommand& output) const { send_((has_output() ? "" : Frame::of(output)) + Frame::of(End{})); }

  static Fault stopped() { return {409, "stopped"}; }

 private:
  struct Arrived {
    Notification content;
    std::uint32_t place;  // Its index in the journal.
  };

  void take_entry(const Frame& frame, std::uint32_t place) {
    if (frame.type >= first_notification_type) {
      auto notification = proto::decode<Notification>(frame.body);
      if (!notification.id && notification.signal != cancel_signal) return;
      const Id id = notification.id.value_or(cancellation);
      notifications_.try_emplace(id, Arrived{std::move(notification), place});
    } else if (frame.type >= first_command_type) {
      if (frame.type == InputCommand::type) input_ = proto::decode<InputCommand>(frame.body).value.content;
      commands_.push_back(frame.type);
    }
  }

  static Future future_of(const std::vector<Id>& ids) {
    Future future;
    for (const Id id : ids) {
      protobuf::put_varint(id == cancellation ? future.signals : future.completions,
                           id == cancellation ? cancel_signal : id);
    }
    return future;
  }

  Send send_;
  std::string key_;
  std::string input_;
  std::vector<std::uint16_t> commands_;
  std::map<Id, Arrived> notifications_;
  std::size_t replayed_ = 1;  // the input
  Id last_id_ = 0;
  std::atomic<Id> running_ = 0;
};

}  // namespace paddock::detail::restate
