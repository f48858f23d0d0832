// A stand-in for Gemini's generateContent and streamGenerateContent.

#include <algorithm>
#include <cstddef>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/platform/this_process.hpp>

#include "support/model_replies.hpp"

namespace support {
namespace {

namespace pd = paddock;
using pd::Json;
using pd::detail::concat;
using pd::detail::dump_json;
using pd::detail::member;
using pd::detail::string_member;
using pd::detail::ascii::contains;

struct Refusal {
  std::string message;
};

void demand(bool condition, std::string_view message) {
  if (!condition) throw Refusal{std::string(message)};
}

bool is_old_model(const ReceivedRequest& request) {
  return contains(request.target, "/gemini-1") || contains(request.target, "/gemini-2");
}

std::string signature_for(std::string_view name) { return pd::detail::to_base64(concat({"signed ", name})); }

std::vector<Json> members_named(const Json& list, std::string_view key) {
  std::vector<Json> found;
  for (const Json& entry : list) {
    if (entry.contains(key)) found.push_back(member(entry, key));
  }
  return found;
}

Json declared_functions(const Json& body) {
  const std::vector<Json> lists = members_named(member(body, "tools"), "functionDeclarations");
  return lists.empty() ? Json::array() : lists.front();
}

void check_schema(const Json& schema, const Json& root) {
  static const std::set<std::string> keywords{
      "$defs", "$ref",  "type",        "format",   "title",      "description",
      "enum",  "items", "prefixItems", "minItems", "minimum",    "maximum",
      "anyOf", "oneOf", "maxItems",    "required", "properties", "additionalProperties"};
  demand(schema.is_object(), "a schema must be an object");
  for (const auto& entry : schema.items()) demand(keywords.contains(entry.key()), "unknown keyword " + entry.key());
  if (const std::string reference(string_member(schema, "$ref")); !reference.empty()) {
    demand(schema.size() == 1, "no keyword may stand beside $ref");
    demand(root.contains(Json::json_pointer(reference.substr(1))), "reference to undefined schema");
  }
  demand(member(schema, "type") != "array" || schema.contains("items"), "items: missing field");
  for (const Json& value : member(schema, "enum")) demand(value.is_string() || value.is_number(), "bad enum value");
  for (const Json& name : member(schema, "required")) {
    demand(member(schema, "properties").contains(name.get<std::string>()), "required: property is not defined");
  }
  for (const char* key : {"properties", "$defs", "anyOf", "oneOf", "prefixItems"}) {
    for (const Json& child : member(schema, key)) check_schema(child, root);
  }
  if (schema.contains("items")) check_schema(schema["items"], root);
  if (member(schema, "additionalProperties").is_object()) check_schema(schema["additionalProperties"], root);
}

void check_settings(const Json& body, bool old_model) {
  const Json functions = declared_functions(body);
  for (const Json& function : functions) {
    const std::string_view name = string_member(function, "name");
    demand(!name.empty() && (name[0] == '_' || pd::detail::ascii::is_letter(name[0])), "Invalid function name.");
    const Json& schema = member(function, "parametersJsonSchema");
    demand(member(schema, "type") == "object", "parameters must be an object");
    check_schema(schema, schema);
  }
  const Json& tool_config = member(body, "toolConfig");
  const Json& mode = member(member(tool_config, "functionCallingConfig"), "mode");
  demand(mode.is_null() || !functions.empty(), "Function calling config is set without function_declarations.");
  if (!functions.empty() && body["tools"].size() > 1) {
    demand(!old_model && member(tool_config, "includeServerSideToolInvocations") == true && mode != "AUTO",
           "built-in tools cannot be mixed with functions like this");
  }
  const Json& config = member(body, "generationConfig");
  if (config.contains("responseJsonSchema")) {
    demand(mode != "ANY" && !(old_model && body.contains("tools")), "tools with a response mime type are unsupported");
    check_schema(config["responseJsonSchema"], config["responseJsonSchema"]);
  }
  demand(!old_model || !member(config, "thinkingConfig").contains("thinkingLevel"), "Thinking level is not supported");
}

/// Stricter than the live server, which checks only the calls since the user's last message.
void check_signatures(const Json& parts, bool old_model) {
  bool first = true;
  for (const Json& part : parts) {
    if (!part.contains("functionCall")) continue;
    const std::string_view signature = string_member(part, "thoughtSignature");
    demand(!std::exchange(first, false) || old_model || !signature.empty(),
           "Function call is missing a thought_signature in functionCall parts.");
    demand(signature.empty() || signature == "skip_thought_signature_validator" ||
               signature == signature_for(string_member(part["functionCall"], "name")),
           "Corrupted thought signature.");
  }
}

void check_contents(const Json& contents, bool old_model) {
  demand(!contents.empty(), "contents is not specified");
  std::vector<Json> calls;
  Json last_role;
  for (const Json& content : contents) {
    const Json& role = member(content, "role");
    const Json& parts = member(content, "parts");
    demand(role == "user" || (role == "model" && last_role == "user"), "a model turn must follow a user turn");
    demand(!parts.empty(), "contents.parts must not be empty.");
    for (const Json& part : parts) demand(part != Json{{"text", ""}} && !part.empty(), "a part has no data");
    const std::vector<Json> responses = members_named(parts, "functionResponse");
    demand(responses.size() == calls.size() && (calls.empty() || (role == "user" && parts.size() == calls.size())),
           "the number of function response parts must equal the number of function call parts");
    for (std::size_t i = 0; i < calls.size(); ++i) {
      demand(responses[i]["name"] == calls[i]["name"] && member(responses[i], "id") == member(calls[i], "id"),
             "a function response does not match its call");
      demand(member(calls[i], "args").is_object() && member(responses[i], "response").is_object(), "not a Struct");
      demand(!old_model || !responses[i].contains("parts"), "Multimodal function responses are not supported");
    }
    check_signatures(parts, old_model);
    calls = members_named(parts, "functionCall");
    last_role = role;
  }
  demand(last_role == "user" && calls.empty(), "Requests ending with a model turn are not supported.");
}

Json call_part(const pd::ToolCall& call, const ReceivedRequest& request) {
  Json function{{"name", call.name}, {"args", Json::parse(call.arguments, nullptr, false)}};
  if (call.form == pd::CallForm::custom) {
    for (const Json& declared : declared_functions(request.json())) {
      if (declared["name"] != call.name) continue;
      function["args"] = {{declared["parametersJsonSchema"]["required"][0], call.arguments}};
    }
  }
  if (function["args"].is_discarded()) function["args"] = call.arguments;
  if (!is_old_model(request)) function["id"] = call.id;
  return {{"functionCall", std::move(function)}};
}

/// A stream has a part for each word.
Json reply_parts(const pd::ModelResponse& reply, const ReceivedRequest& request, bool streamed) {
  Json parts = Json::array();
  const auto add_text = [&](std::string_view text, bool thought) {
    while (!text.empty()) {
      const std::string_view piece = streamed ? text.substr(0, std::min(text.find(' '), text.size()) + 1) : text;
      parts.push_back({{"text", piece}});
      if (thought) parts.back()["thought"] = true;
      text.remove_prefix(piece.size());
    }
  };
  bool signed_call = false;
  for (const pd::Item& item : reply.items) {
    if (const auto* message = item.as<pd::Message>()) {
      add_text(message->text, false);
    } else if (const auto* reasoning = item.as<pd::Reasoning>()) {
      add_text(reasoning->text, true);
    } else if (const auto* call = item.as<pd::ToolCall>()) {
      parts.push_back(call_part(*call, request));
      if (!std::exchange(signed_call, true)) parts.back()["thoughtSignature"] = signature_for(call->name);
    } else if (const Json json = Json::parse(item.json()); json.contains("part")) {
      parts.push_back(json["part"]);
    }
  }
  if (streamed) parts.push_back({{"text", ""}});
  if (!signed_call && !parts.empty()) parts.back()["thoughtSignature"] = signature_for("text");
  return parts;
}

std::string finish_reason(const pd::ModelResponse& reply) {
  const auto refuses = [](const pd::Item& item) {
    return item.as<pd::Message>() != nullptr && !item.as<pd::Message>()->refusal.empty();
  };
  if (reply.stop_reason == pd::StopReason::content_filter || std::ranges::any_of(reply.items, refuses)) return "SAFETY";
  if (reply.stop_reason == pd::StopReason::token_limit) return "MAX_TOKENS";
  return reply.stop_reason == pd::StopReason::complete ? "STOP" : "OTHER";
}

}  // namespace

bool is_gemini_request(const ReceivedRequest& request) {
  return contains(request.target, ":generateContent") || contains(request.target, ":streamGenerateContent");
}

std::string gemini_refusal(const ReceivedRequest& request) {
  try {
    const Json body = request.json();
    check_settings(body, is_old_model(request));
    check_contents(member(body, "contents"), is_old_model(request));
    return {};
  } catch (const Refusal& refusal) {
    return dump_json({{"error", {{"code", 400}, {"message", refusal.message}, {"status", "INVALID_ARGUMENT"}}}});
  }
}

RenderedReply render_gemini_reply(const pd::ModelResponse& reply, const ReceivedRequest& request) {
  const std::string id = reply.id.empty() ? pd::detail::random_hex(16) : reply.id;
  const auto chunk = [&](const Json& parts, bool last) {
    Json body{{"candidates", {{{"index", 0}, {"content", {{"role", "model"}, {"parts", parts}}}}}}, {"responseId", id}};
    if (!reply.model.empty()) body["modelVersion"] = reply.model;
    if (!last) return dump_json(body);
    const pd::Usage& usage = reply.usage;
    body["candidates"][0]["finishReason"] = finish_reason(reply);
    body["usageMetadata"] = {{"promptTokenCount", usage.input_tokens},
                             {"cachedContentTokenCount", usage.cached_tokens},
                             {"candidatesTokenCount", usage.output_tokens - usage.reasoning_tokens},
                             {"thoughtsTokenCount", usage.reasoning_tokens},
                             {"totalTokenCount", usage.total_tokens()}};
    return dump_json(body);
  };
  RenderedReply rendered{.streamed = contains(request.target, ":streamGenerateContent?alt=sse")};
  const Json parts = reply_parts(reply, request, rendered.streamed);
  if (!rendered.streamed) return {.pieces = {chunk(parts, true)}};
  for (std::size_t i = 0; i < parts.size(); ++i) {
    rendered.pieces.push_back(concat({"data: ", chunk(Json::array({parts[i]}), i + 1 == parts.size()), "\r\n\r\n"}));
  }
  return rendered;
}

}  // namespace support
