#include "support/model_replies.hpp"

#include <algorithm>
#include <paddock/core/text.hpp>
#include <paddock/detail/models/deltas.hpp>
#include <paddock/detail/platform/this_process.hpp>

namespace support {
namespace {

namespace pd = paddock;
using pd::Json;
using pd::detail::concat;
using pd::detail::dump_json;
using pd::detail::member;

pd::Item as_declared(const pd::Item& item, const Json& tools) {
  const auto* call = item.as<pd::ToolCall>();
  if (call == nullptr || call->form != pd::CallForm::custom) return item;
  for (const Json& tool : tools) {
    const Json& function = tool.contains("function") ? tool["function"] : tool;
    if (tool["type"] != "function" || function["name"] != call->name) continue;
    return pd::ToolCall{call->id, call->name, dump_json({{function["parameters"]["required"][0], call->arguments}})};
  }
  return item;
}

template <class Take>
void for_each_delta(const pd::Item& item, Take take) {
  pd::detail::replay_deltas(item, [&](const pd::ModelEvent& event) {
    std::visit(pd::detail::Overloaded{[](const pd::Retrying&) {}, [&](const auto& delta) { take(delta.text); }}, event);
  });
}

Json usage_json(const pd::Usage& usage, const std::string& input, const std::string& output) {
  return {
      {input, usage.input_tokens},
      {output, usage.output_tokens},
      {"total_tokens", usage.total_tokens()},
      {input + "_details", {{"cached_tokens", usage.cached_tokens}, {"cache_write_tokens", usage.cache_write_tokens}}},
      {output + "_details", {{"reasoning_tokens", usage.reasoning_tokens}}}};
}

/// Servers count characters, where a citation counts bytes.
Json annotations_of(const pd::Message& message) {
  const auto characters = [&](std::size_t bytes) {
    return std::ranges::count_if(message.text.substr(0, bytes), [](unsigned char c) { return (c & 0xC0U) != 0x80U; });
  };
  Json annotations = Json::array();
  for (const pd::Citation& citation : message.citations) {
    annotations.push_back({{"type", "url_citation"},
                           {"url", citation.url},
                           {"title", citation.title},
                           {"start_index", characters(citation.begin)},
                           {"end_index", characters(citation.end)}});
  }
  return annotations;
}

Json output_item(const pd::Item& item) {
  Json json = Json::parse(item.json());
  json.emplace("id", "item_" + pd::detail::random_hex(16));
  const auto* message = item.as<pd::Message>();
  if (message == nullptr || json["content"].is_array()) return json;
  const Json text{{"type", "output_text"},
                  {"text", message->text},
                  {"annotations", annotations_of(*message)},
                  {"logprobs", Json::array()}};
  json["status"] = "completed";
  json["content"] =
      Json::array({message->refusal.empty() ? text : Json{{"type", "refusal"}, {"refusal", message->refusal}}});
  return json;
}

Json responses_body(const pd::ModelResponse& reply) {
  Json body = Json::parse(R"({"object":"response","created_at":0,"status":"completed","output":[],"error":null,
    "incomplete_details":null,"instructions":null,"metadata":{},"tools":[],"tool_choice":"auto",
    "parallel_tool_calls":true,"temperature":1,"top_p":1})");
  body.update(
      {{"id", reply.id}, {"model", reply.model}, {"usage", usage_json(reply.usage, "input_tokens", "output_tokens")}});
  for (const pd::Item& item : reply.items) body["output"].push_back(output_item(item));
  if (reply.stop_reason != pd::StopReason::complete) {
    body["status"] = "incomplete";
    body["incomplete_details"]["reason"] =
        reply.stop_reason == pd::StopReason::token_limit ? "max_output_tokens" : "content_filter";
  }
  return body;
}

std::vector<std::string> responses_events(const pd::ModelResponse& reply) {
  std::vector<std::string> events;
  const auto add = [&](const std::string& name, Json event) {
    event.update({{"type", "response." + name}, {"sequence_number", events.size()}});
    events.push_back(concat({"event: response.", name, "\ndata: ", dump_json(event), "\n\n"}));
  };
  const Json body = responses_body(reply);
  Json begun = responses_body({.id = reply.id, .model = reply.model});
  begun["status"] = "in_progress";
  add("created", {{"response", begun}});
  for (std::size_t i = 0; i < reply.items.size(); ++i) {
    const pd::Item& item = reply.items[i];
    const Json& json = body["output"][i];
    add("output_item.added", {{"output_index", i}, {"item", json}});
    for_each_delta(item, [&](const std::string& text) {
      Json event{{"item_id", json["id"]}, {"output_index", i}, {"delta", text}};
      if (const auto* call = item.as<pd::ToolCall>()) {
        add(call->form == pd::CallForm::custom ? "custom_tool_call_input.delta" : "function_call_arguments.delta",
            event);
      } else if (item.as<pd::Reasoning>() != nullptr) {
        event["summary_index"] = 0;
        add("reasoning_summary_text.delta", event);
      } else {
        event.update({{"content_index", 0}, {"logprobs", Json::array()}});
        add("output_text.delta", event);
      }
    });
    add("output_item.done", {{"output_index", i}, {"item", json}});
  }
  add(body["status"], {{"response", body}});
  return events;
}

Json chat_call(const pd::ToolCall& call, const std::string& arguments) {
  return {{"id", call.id}, {"type", "function"}, {"function", {{"name", call.name}, {"arguments", arguments}}}};
}

Json chat_body(const pd::ModelResponse& reply) {
  Json message{{"role", "assistant"}, {"content", nullptr}, {"refusal", nullptr}};
  for (const pd::Item& item : reply.items) {
    if (const auto* said = item.as<pd::Message>()) {
      message[said->refusal.empty() ? "content" : "refusal"] = said->text + said->refusal;
    } else if (const auto* call = item.as<pd::ToolCall>()) {
      message["tool_calls"].push_back(chat_call(*call, call->arguments));
    } else if (const auto* reasoning = item.as<pd::Reasoning>()) {
      message["reasoning_content"] = reasoning->text;
    }
  }
  std::string reason = message.contains("tool_calls") ? "tool_calls" : "stop";
  if (reply.stop_reason == pd::StopReason::token_limit) reason = "length";
  if (reply.stop_reason == pd::StopReason::content_filter) reason = "content_filter";
  return {{"id", reply.id},
          {"object", "chat.completion"},
          {"created", 0},
          {"model", reply.model},
          {"choices", {{{"index", 0}, {"finish_reason", reason}, {"logprobs", nullptr}, {"message", message}}}},
          {"usage", usage_json(reply.usage, "prompt_tokens", "completion_tokens")}};
}

std::vector<std::string> chat_events(const pd::ModelResponse& reply, bool with_usage) {
  std::vector<std::string> events;
  const auto add_chunk = [&](Json chunk) {
    chunk.update({{"id", reply.id}, {"object", "chat.completion.chunk"}, {"created", 0}, {"model", reply.model}});
    events.push_back(concat({"data: ", dump_json(chunk), "\n\n"}));
  };
  const auto add = [&](const Json& delta, const Json& reason = nullptr) {
    add_chunk({{"choices", {{{"index", 0}, {"delta", delta}, {"finish_reason", reason}}}}});
  };
  add({{"role", "assistant"}});
  int index = 0;
  for (const pd::Item& item : reply.items) {
    if (const auto* call = item.as<pd::ToolCall>()) {
      Json opening = chat_call(*call, "");
      opening["index"] = index;
      add({{"tool_calls", Json::array({opening})}});
      for_each_delta(item, [&](const std::string& text) {
        add({{"tool_calls", {{{"index", index}, {"function", {{"arguments", text}}}}}}});
      });
      ++index;
      continue;
    }
    const auto* said = item.as<pd::Message>();
    for_each_delta(item,
                   [&](const std::string& text) { add({{said != nullptr ? "content" : "reasoning_content", text}}); });
    if (said != nullptr && !said->refusal.empty()) add({{"refusal", said->refusal}});
  }
  const Json body = chat_body(reply);
  add(Json::object(), body["choices"][0]["finish_reason"]);
  if (with_usage) add_chunk({{"choices", Json::array()}, {"usage", body["usage"]}});
  events.emplace_back("data: [DONE]\n\n");
  return events;
}

}  // namespace

RenderedReply render_reply(pd::ModelResponse reply, const ReceivedRequest& request) {
  const Json asked = request.json();
  for (pd::Item& item : reply.items) item = as_declared(item, member(asked, "tools"));
  if (reply.id.empty()) reply.id = "resp_" + pd::detail::random_hex(16);
  if (reply.model.empty()) reply.model = asked.value("model", "scripted");

  const bool chat = asked.contains("messages");
  if (!asked.value("stream", false)) return {.pieces = {dump_json(chat ? chat_body(reply) : responses_body(reply))}};
  return {.streamed = true,
          .pieces = chat ? chat_events(reply, asked.contains("stream_options")) : responses_events(reply)};
}

}  // namespace support
