#pragma once

#include <string>
#include <vector>

#include <catch2/generators/catch_generators.hpp>

#include <paddock/models/openai.hpp>

#include "support/model_server.hpp"
#include "support/openapi.hpp"
#include "support/support.hpp"

namespace asking {

namespace script = pd::script;
namespace fault = support::fault;
using pd::Json;
using support::ModelServer;

inline const pd::ToolDefinition add_tool{
    .name = "add",
    .description = "Adds.",
    .input = pd::FunctionInput{
        R"({"type":"object","properties":{"a":{"enum":[1,2]}},"required":["a"],"additionalProperties":false})"}};
inline const pd::ToolDefinition patch_tool{
    .name = "apply_patch", .description = "Edits.", .input = pd::TextInput{"patch", "start: /.+/"}};
inline const pd::ToolDefinition search_tool{.name = "web_search", .input = pd::HostedInput{R"({"type":"web_search"})"}};
inline constexpr std::string_view answer_schema =
    R"({"type":"object","properties":{"ok":{"type":"boolean"}},"required":["ok"],"additionalProperties":false})";

/// Owns all that a request borrows, and keeps what comes back, as a run does.
struct Asker {
  pd::ModelSettings settings{};
  std::string instructions{};
  std::vector<const pd::ToolDefinition*> tools{};
  std::string_view output_schema{};
  const pd::Prompt* prompt = nullptr;
  std::string previous_response_id{};
  std::string conversation_id{};
  bool stream = false;
  std::function<void(const pd::ModelEvent&)> on_event{};
  std::stop_token stop{};
  pd::History history{std::vector<pd::Item>{pd::Message{.text = "Go."}}};
  std::vector<pd::ModelEvent> events{};

  pd::ModelResponse ask(const pd::AnyModel& model) {
    const auto record = [&](const pd::ModelEvent& event) {
      events.push_back(event);
      if (on_event) on_event(event);
    };
    auto response = model.respond({history, settings, instructions, tools, output_schema, prompt, previous_response_id,
                                   conversation_id, stream, record, stop});
    for (const pd::Item& item : response.items) history.push_back(item);
    return response;
  }

  void answer_calls(const pd::ModelResponse& response, const std::vector<pd::Attachment>& attachments = {}) {
    for (const pd::Item& item : response.items) {
      const auto* call = item.as<pd::ToolCall>();
      if (call != nullptr) history.push_back(pd::ToolResult{call->id, "done", attachments, call->form});
    }
  }

  template <class Event>
  [[nodiscard]] std::vector<Event> all() const {
    std::vector<Event> found;
    for (const pd::ModelEvent& event : events) {
      if (const auto* one = std::get_if<Event>(&event)) found.push_back(*one);
    }
    return found;
  }

  template <class Delta>
  [[nodiscard]] std::string joined() const {
    std::string text;
    for (const Delta& delta : all<Delta>()) text += delta.text;
    return text;
  }
};

struct Wire {
  bool chat = false;
  bool stream = false;

  [[nodiscard]] pd::AnyModel client(const pd::ModelOptions& options) const {
    return chat ? pd::AnyModel(pd::ChatCompletions(options)) : pd::AnyModel(pd::OpenAI(options));
  }
};

/// Runs the rest of the test for each format, plain and streamed.
#define FOR_EACH_WIRE(wire)                                      \
  const Wire wire{GENERATE(false, true), GENERATE(false, true)}; \
  CAPTURE((wire).chat, (wire).stream)

inline std::string final_text(const pd::ModelResponse& response) {
  const auto* message = response.items.empty() ? nullptr : response.items.back().as<pd::Message>();
  return message != nullptr ? message->text : "(no message)";
}

/// The calls of a reply, each as "name arguments".
inline std::vector<std::string> calls_in(const pd::ModelResponse& response) {
  std::vector<std::string> calls;
  for (const pd::Item& item : response.items) {
    if (const auto* call = item.as<pd::ToolCall>()) calls.push_back(call->name + " " + call->arguments);
  }
  return calls;
}

}  // namespace asking
