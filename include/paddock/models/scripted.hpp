#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <paddock/agent/model.hpp>
#include <paddock/core/config.hpp>

namespace paddock {
namespace script {

/// One step of a script. Join the parts of one reply with `+`, as in `say("Looking.") + call("search")`.
struct Reply {
  ModelResponse response{};
  std::exception_ptr error{};  ///< Thrown in place of the response, after its deltas.
  bool hangs = false;          ///< Waits for the request to be cancelled, after its deltas.

  [[nodiscard]] PADDOCK_INLINE Reply with_usage(std::int64_t input_tokens, std::int64_t output_tokens) const;
  [[nodiscard]] PADDOCK_INLINE Reply cut_short(StopReason reason = StopReason::token_limit) const;
};

[[nodiscard]] PADDOCK_INLINE Reply operator+(Reply first, const Reply& second);

/// Any item, such as `Item::from_json(...)` for a compaction or a hosted tool's call.
[[nodiscard]] PADDOCK_INLINE Reply item(Item item);
[[nodiscard]] PADDOCK_INLINE Reply say(std::string text);
/// A message with sources. Throws UserError if the range of one is not within `text`.
[[nodiscard]] PADDOCK_INLINE Reply say(std::string text, std::vector<Citation> citations);
[[nodiscard]] PADDOCK_INLINE Reply refuse(std::string reason);
/// Reasoning as a Responses server gives it, with an id and encrypted content.
[[nodiscard]] PADDOCK_INLINE Reply think(const std::string& summary);
/// Calls a function tool. Without an `id`, the call gets a unique one.
[[nodiscard]] PADDOCK_INLINE Reply call(std::string tool, std::string arguments = "{}", std::string id = {});
/// Calls a tool that takes free text, such as `apply_patch`.
[[nodiscard]] PADDOCK_INLINE Reply custom_call(std::string tool, std::string input, std::string id = {});
/// Never answers: throws CancelledError once the request is stopped.
[[nodiscard]] inline Reply hang() { return {.hangs = true}; }

template <std::derived_from<std::exception> E>
[[nodiscard]] Reply fail(E error) {
  return {.error = std::make_exception_ptr(std::move(error))};
}

}  // namespace script

/// An owned copy of a ModelRequest.
struct RecordedRequest {
  std::vector<Item> input{};
  ModelSettings settings{};
  std::string instructions{};
  std::vector<ToolDefinition> tools{};
  std::string output_schema{};
  std::optional<Prompt> prompt{};
  std::string previous_response_id{};
  std::string conversation_id{};
  bool stream = false;

  [[nodiscard]] PADDOCK_INLINE std::vector<std::string> tool_names() const;
  /// The text of each tool result in `input`, in order.
  [[nodiscard]] PADDOCK_INLINE std::vector<std::string> tool_results() const;
};

/// An in-process model for testing agents. Copies share the script and the record, and any thread may use them.
class ScriptedModel {
 public:
  using Responder = std::function<script::Reply(const ModelRequest&)>;

  /// Gives the replies in order. A request past the last one throws UserError.
  PADDOCK_INLINE explicit ScriptedModel(std::vector<script::Reply> replies = {});
  PADDOCK_INLINE ScriptedModel(std::initializer_list<script::Reply> replies);
  /// Asks `responder` for each reply, on the thread of the request and under no lock.
  PADDOCK_INLINE explicit ScriptedModel(Responder responder);

  /// Sets what `traits()` returns. The name is "scripted" until then.
  PADDOCK_INLINE ScriptedModel& with_traits(ModelTraits traits);

  [[nodiscard]] PADDOCK_INLINE ModelResponse respond(const ModelRequest& request) const;
  [[nodiscard]] PADDOCK_INLINE ModelTraits traits() const;

  /// Every request so far, oldest first.
  [[nodiscard]] PADDOCK_INLINE std::vector<RecordedRequest> requests() const;
  /// How many replies of the list are still unused.
  [[nodiscard]] PADDOCK_INLINE std::size_t remaining() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/models/scripted.ipp>
#endif
