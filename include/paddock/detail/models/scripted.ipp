#pragma once

#include <paddock/models/scripted.hpp>

#include <algorithm>
#include <chrono>
#include <mutex>

#include <paddock/core/text.hpp>
#include <paddock/detail/core/ranges.hpp>
#include <paddock/detail/models/deltas.hpp>
#include <paddock/detail/platform/this_process.hpp>

namespace paddock {
namespace detail {

inline script::Reply scripted_call(ToolCall call) {
  if (call.id.empty()) call.id = "call_" + random_hex(24);
  return script::item(std::move(call));
}

inline RecordedRequest record_request(const ModelRequest& request) {
  RecordedRequest copy{.input = {request.input.begin(), request.input.end()},
                       .settings = request.settings,
                       .instructions = std::string(request.instructions),
                       .output_schema = std::string(request.output_schema),
                       .previous_response_id = std::string(request.previous_response_id),
                       .conversation_id = std::string(request.conversation_id),
                       .stream = request.stream};
  for (const ToolDefinition* tool : request.tools) copy.tools.push_back(*tool);
  if (request.prompt != nullptr) copy.prompt = *request.prompt;
  return copy;
}

}  // namespace detail

namespace script {

PADDOCK_INLINE Reply Reply::with_usage(std::int64_t input_tokens, std::int64_t output_tokens) const {
  Reply reply = *this;
  reply.response.usage.input_tokens = input_tokens;
  reply.response.usage.output_tokens = output_tokens;
  return reply;
}

PADDOCK_INLINE Reply Reply::cut_short(StopReason reason) const {
  Reply reply = *this;
  reply.response.stop_reason = reason;
  return reply;
}

PADDOCK_INLINE Reply operator+(Reply first, const Reply& second) {
  ModelResponse& joined = first.response;
  joined.items.insert(joined.items.end(), second.response.items.begin(), second.response.items.end());
  joined.usage += second.response.usage;
  joined.usage.requests = 1;
  if (joined.stop_reason == StopReason::complete) {
    joined.stop_reason = second.response.stop_reason;
    joined.stop_detail = second.response.stop_detail;
  }
  if (!first.error) first.error = second.error;
  first.hangs = first.hangs || second.hangs;
  return first;
}

PADDOCK_INLINE Reply item(Item item) { return {.response = {.items = {std::move(item)}}}; }

PADDOCK_INLINE Reply say(std::string text) { return item(Message{.role = Role::assistant, .text = std::move(text)}); }

PADDOCK_INLINE Reply say(std::string text, std::vector<Citation> citations) {
  for (const Citation& citation : citations) {
    if (citation.begin <= citation.end && citation.end <= text.size()) continue;
    throw UserError(detail::concat({"a citation of the bytes from ", std::to_string(citation.begin), " to ",
                                    std::to_string(citation.end), " does not fit a text of ",
                                    std::to_string(text.size()), " bytes"}));
  }
  return item(Message{.role = Role::assistant, .text = std::move(text), .citations = std::move(citations)});
}

PADDOCK_INLINE Reply refuse(std::string reason) {
  return item(Message{.role = Role::assistant, .refusal = std::move(reason)});
}

PADDOCK_INLINE Reply think(const std::string& summary) {
  return item(Item::from_json({{"type", "reasoning"},
                               {"id", "rs_" + detail::random_hex(24)},
                               {"summary", {{{"type", "summary_text"}, {"text", summary}}}},
                               {"encrypted_content", detail::random_hex(32)}}));
}

PADDOCK_INLINE Reply call(std::string tool, std::string arguments, std::string id) {
  return detail::scripted_call({std::move(id), std::move(tool), std::move(arguments), CallForm::function});
}

PADDOCK_INLINE Reply custom_call(std::string tool, std::string input, std::string id) {
  return detail::scripted_call({std::move(id), std::move(tool), std::move(input), CallForm::custom});
}

}  // namespace script

PADDOCK_INLINE std::vector<std::string> RecordedRequest::tool_names() const {
  return tools | ranges::views::transform(&ToolDefinition::name) | ranges::to<std::vector<std::string>>();
}

PADDOCK_INLINE std::vector<std::string> RecordedRequest::tool_results() const {
  std::vector<std::string> texts;
  for (const Item& item : input) {
    if (const auto* result = item.as<ToolResult>()) texts.push_back(result->text);
  }
  return texts;
}

struct ScriptedModel::State {
  std::vector<script::Reply> replies;
  Responder responder;

  std::mutex mutex;  // guards what follows
  ModelTraits traits{.name = "scripted"};
  std::vector<RecordedRequest> requests;

  script::Reply next_reply(const ModelRequest& request) {
    RecordedRequest copy = detail::record_request(request);
    std::unique_lock lock(mutex);
    const std::size_t index = requests.size();
    requests.push_back(std::move(copy));
    lock.unlock();
    if (responder) return responder(request);
    if (index < replies.size()) return replies[index];
    throw UserError(detail::concat({"the ScriptedModel ran out of replies: this is request ", std::to_string(index + 1),
                                    " and its script has ", std::to_string(replies.size())}));
  }
};

PADDOCK_INLINE ScriptedModel::ScriptedModel(std::vector<script::Reply> replies) : state_(std::make_shared<State>()) {
  state_->replies = std::move(replies);
}

PADDOCK_INLINE ScriptedModel::ScriptedModel(std::initializer_list<script::Reply> replies)
    : ScriptedModel(std::vector(replies)) {}

PADDOCK_INLINE ScriptedModel::ScriptedModel(Responder responder) : state_(std::make_shared<State>()) {
  state_->responder = std::move(responder);
}

PADDOCK_INLINE ScriptedModel& ScriptedModel::with_traits(ModelTraits traits) {
  const std::scoped_lock lock(state_->mutex);
  state_->traits = std::move(traits);
  return *this;
}

PADDOCK_INLINE ModelResponse ScriptedModel::respond(const ModelRequest& request) const {
  detail::throw_if_stopped(request.stop);
  script::Reply reply = state_->next_reply(request);
  if (request.stream && request.on_event) {
    for (const Item& item : reply.response.items) detail::replay_deltas(item, request.on_event);
  }
  while (reply.hangs) detail::sleep_or_throw(std::chrono::hours(1), request.stop);
  if (reply.error) std::rethrow_exception(reply.error);
  if (reply.response.id.empty()) reply.response.id = "resp_" + detail::random_hex(24);
  if (reply.response.model.empty()) reply.response.model = request.settings.model.value_or(traits().name);
  return std::move(reply.response);
}

PADDOCK_INLINE ModelTraits ScriptedModel::traits() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->traits;
}

PADDOCK_INLINE std::vector<RecordedRequest> ScriptedModel::requests() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->requests;
}

PADDOCK_INLINE std::size_t ScriptedModel::remaining() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->replies.size() - std::min(state_->replies.size(), state_->requests.size());
}

}  // namespace paddock
