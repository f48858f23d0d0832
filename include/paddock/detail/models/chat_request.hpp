#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/models/cache_breakpoints.hpp>
#include <paddock/detail/models/reply_reader.hpp>
#include <paddock/detail/models/request_body.hpp>

namespace paddock::detail {

inline void declare_chat_tool(std::string& out, const ToolDefinition& tool, const Quirks& quirks) {
  append_function_members(out.append(R"({"type":"function","function":{)"), tool, quirks);
  out += "}}";
}

inline Json choose_chat_tool(const ToolDefinition& tool, const Quirks& /*quirks*/) {
  return {{"type", "function"}, {"function", {{"name", tool.name}}}};
}

inline Json chat_content_part(const Attachment& attachment) {
  if (attachment.kind == Attachment::Kind::image && !attachment.url.empty()) {
    return {{"type", "image_url"}, {"image_url", {{"url", attachment.url}}}};
  }
  if (attachment.url.empty()) return {{"type", "file"}, {"file", {{"file_id", attachment.file_id}}}};
  if (!attachment.url.starts_with("data:")) {
    throw UserError("Chat Completions takes no file by URL; attach its bytes with Attachment::file");
  }
  return {{"type", "file"}, {"file", {{"filename", attachment.filename}, {"file_data", attachment.url}}}};
}

/// Every server knows the role "system", and few know "developer".
inline void write_chat_message(std::string& out, const Message& message) {
  out += message.role == Role::user ? R"({"role":"user","content":)" : R"({"role":"system","content":)";
  if (message.attachments.empty()) {
    append_quoted(out, message.text);
  } else {
    Json parts = Json::array();
    if (!message.text.empty()) parts.push_back({{"type", "text"}, {"text", message.text}});
    for (const Attachment& attachment : message.attachments) parts.push_back(chat_content_part(attachment));
    out += dump_json(parts);
  }
  out += '}';
}

inline std::string chat_signature_member(const Item& item) {
  const Json& signature = member(item.extra(), chat_signature_key);
  return signature.is_null() ? std::string() : concat({",\"", chat_signature_key, "\":", dump_json(signature)});
}

/// The members that give a reply's reasoning back in the fields that it came in.
inline std::string chat_reasoning_members(const Item& item, const Reasoning& reasoning) {
  std::string members;
  const std::string_view field = string_member(item.extra(), chat_reasoning_key);
  if (!field.empty() && field != chat_thinking_part) {
    members = concat({",", json_string(field), ":", json_string(reasoning.text)});
  }
  if (const Json& details = member(item.extra(), chat_details_key); details.is_array()) {
    members += concat({",\"", chat_details_key, "\":", dump_json(details)});
  }
  return members;
}

inline std::string chat_reply_content(std::string_view thinking, std::string_view text) {
  if (thinking.empty()) return text.empty() ? "null" : json_string(text);
  const auto part = [](std::string_view words) {
    return concat({R"({"type":"text","text":)", json_string(words), "}"});
  };
  return concat(
      {R"([{"type":"thinking","thinking":[)", part(thinking), "]}", text.empty() ? "" : "," + part(text), "]"});
}

/// A reply is one message here, however many items it has.
inline void write_chat_reply(std::span<const Item> reply, std::string& list) {
  std::string text;
  std::string calls;
  std::string signature;
  std::string reasoning;
  std::string_view thinking;
  for (const Item& item : reply) {
    if (const auto* message = item.as<Message>()) {
      text.append(text.empty() ? "" : "\n\n").append(message->text).append(message->refusal);
      signature = chat_signature_member(item);
    } else if (const auto* call = item.as<ToolCall>()) {
      if (call->form == CallForm::approval) continue;  // like all else that a hosted tool did
      next_element(calls) += concat({R"({"id":)", json_string(call->id), R"(,"type":"function","function":{"name":)",
                                     json_string(call->name), R"(,"arguments":)", json_string(call->arguments), "}",
                                     chat_signature_member(item), "}"});
    } else if (const auto* thought = item.as<Reasoning>()) {
      if (string_member(item.extra(), chat_reasoning_key) == chat_thinking_part) thinking = thought->text;
      if (std::string members = chat_reasoning_members(item, *thought); !members.empty())
        reasoning = std::move(members);
    } else if (item.as<Opaque>()->type == "compaction") {
      throw UserError("a Responses server has compacted this history, and Chat Completions cannot read the result");
    }
  }
  if (text.empty() && calls.empty()) return;
  next_element(list) += concat({R"({"role":"assistant","content":)", chat_reply_content(thinking, text), reasoning,
                                signature, enclosed(R"(,"tool_calls":[)", calls, "]"), "}"});
}

inline void write_chat_group(std::span<const Item> group, std::string& list) {
  if (speaker_of(group.front()) == Speaker::model) return write_chat_reply(group, list);
  for (const Item& item : group) {
    if (const auto* result = item.as<ToolResult>()) {
      if (result->form == CallForm::approval) continue;
      append_quoted(next_element(list).append(R"({"role":"tool","tool_call_id":)"), result->call_id);
      append_quoted(list.append(R"(,"content":)"), result->text);
      list += '}';
    } else {
      write_chat_message(next_element(list), *item.as<Message>());
    }
  }
}

/// Gives every reply the field `reasoning_content`, which is empty if the reply has no reasoning.
inline void write_chat_group_with_reasoning(std::span<const Item> group, std::string& list) {
  if (speaker_of(group.front()) != Speaker::model) return write_chat_group(group, list);
  std::vector<Item> reply;
  Reasoning all;
  for (const Item& item : group) {
    const auto* thought = item.as<Reasoning>();
    thought != nullptr ? void(all.text += thought->text) : reply.push_back(item);
  }
  reply.push_back(Item(std::move(all)).with_extra({{chat_reasoning_key, "reasoning_content"}}));
  write_chat_reply(reply, list);
}

inline RequestBody write_chat_request(const WireRequest& wire) {
  const ModelRequest& request = wire.request;
  const ModelSettings& settings = request.settings;
  RequestBody body = begin_request(wire, {declare_chat_tool, choose_chat_tool});
  if (wire.streams() && !wire.quirks.no_stream_options) body.add_json("stream_options", R"({"include_usage":true})");
  body.add(wire.quirks.old_max_tokens ? "max_tokens" : "max_completion_tokens", settings.max_output_tokens);
  // Unlike Responses, Chat Completions stores nothing by default.
  if (settings.store == true || !wire.quirks.no_store_field) body.add("store", settings.store);
  const bool may_reason = !wire.quirks.tools_need_no_reasoning || request.tools.empty();
  if (const auto effort = may_reason ? settings.reasoning_effort : ReasoningEffort::none) {
    body.add_text("reasoning_effort", wire_name(*effort));
  }
  if (settings.verbosity) body.add_text("verbosity", wire_name(*settings.verbosity));
  if (wire.sends_schema()) add_response_format(body, wire);

  const Message instructions{.role = Role::system, .text = wire.instructions()};
  std::string first;
  if (!instructions.text.empty()) write_chat_message(first, instructions);
  if (gateway_cache::is_wanted(wire)) {
    body.finish(
        "messages", gateway_cache::marked_system_message(first),
        std::make_unique<Transcript>(request, wire.quirks, gateway_cache::write_group_in_parts<write_chat_group>));
    gateway_cache::mark_history(body);
  } else {
    const GroupWriter write = wire.quirks.needs_reasoning_content ? write_chat_group_with_reasoning : write_chat_group;
    body.finish("messages", first, std::make_unique<Transcript>(request, wire.quirks, write));
  }
  return body;
}

}  // namespace paddock::detail
