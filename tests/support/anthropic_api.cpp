#include "support/anthropic_api.hpp"

#include <algorithm>
#include <cctype>
#include <cstddef>
#include <functional>
#include <set>
#include <stdexcept>
#include <string_view>
#include <utility>

#include <paddock/core/text.hpp>
#include <paddock/detail/platform/this_process.hpp>

namespace support::anthropic {
namespace {

namespace pd = paddock;
using pd::Json;
using pd::detail::concat;
using pd::detail::dump_json;
using pd::detail::member;
using pd::detail::string_member;

constexpr std::string_view signature_prefix = "scripted-";

std::string signature_of(std::string_view thinking) {
  return concat({signature_prefix, std::to_string(std::hash<std::string_view>()(thinking))});
}

struct Refused : std::runtime_error {
  using std::runtime_error::runtime_error;
};

void require(bool holds, std::string_view complaint) {
  if (!holds) throw Refused(std::string(complaint));
}

bool matches_name_pattern(std::string_view name, std::string_view punctuation = "_-") {
  const auto allowed = [&](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || punctuation.find(c) != std::string_view::npos;
  };
  return !name.empty() && name.size() <= 64 && std::ranges::all_of(name, allowed);
}

bool is_thinking(const Json& block) { return string_member(block, "type").ends_with("thinking"); }

/// Applies the rules that the live server states in its errors and its documentation.
class RequestCheck {
 public:
  explicit RequestCheck(Json body) : body_(std::move(body)) {}

  void run() {
    require(member(body_, "model").is_string(), "model: Field required");
    require(member(body_, "max_tokens").is_number_unsigned(), "max_tokens: Field required");
    require(member(body_, "max_tokens") <= 21'333 || member(body_, "stream") == true,
            "a request that may take over 10 minutes must be streamed");
    for (const Json& tool : member(body_, "tools")) check_tool(tool);
    if (const Json& format = member(member(body_, "output_config"), "format"); !format.is_null()) {
      check_strict(format.at("schema"));
    }
    require(strict_tools_ <= 20, "Too many strict tools");
    require(optional_ <= 24, "Schemas contains too many optional parameters");
    require(unions_ <= 16, "Schemas contains too many parameters with union types");
    for (const Json& block : member(body_, "system")) check_block(block);
    check_messages(member(body_, "messages"));
    require(breakpoints_ + body_.count("cache_control") <= 4,
            "A maximum of 4 blocks with cache_control may be provided");
    check_choice_and_thinking();
  }

 private:
  void check_tool(const Json& tool) {
    const std::string name(string_member(tool, "name"));
    require(matches_name_pattern(name), "tools: a name does not match the pattern");
    require(tools_.insert(name).second, "tools: Tool names must be unique");
    require(!tool.contains("defer_loading") || !tool.contains("cache_control"),
            "tools: a deferred tool cannot have cache_control");
    breakpoints_ += tool.count("cache_control");
    if (tool.contains("type")) return;
    const Json& schema = member(tool, "input_schema");
    require(member(schema, "type") == "object", "tools: input_schema.type: Input should be 'object'");
    require(!schema.contains("anyOf") && !schema.contains("oneOf") && !schema.contains("allOf"),
            "tools: input_schema does not support oneOf, allOf, or anyOf at the top level");
    for (const auto& property : member(schema, "properties").items()) {
      require(matches_name_pattern(property.key(), "_-."), "tools: Property keys should match the pattern");
    }
    if (member(tool, "strict") != true) return;
    ++strict_tools_;
    check_strict(schema);
  }

  void check_strict(const Json& node) {
    require(node.is_object() && !node.empty(), "a strict schema must have a type");
    for (const char* key : {"minimum", "maximum", "multipleOf", "minLength", "maxLength", "maxItems", "oneOf", "not"}) {
      require(!node.contains(key), concat({"a strict schema does not support '", key, "'"}));
    }
    require(member(node, "$ref") != "#", "a strict schema cannot be recursive");
    require(node.value("minItems", 0) <= 1, "'minItems' values other than 0 or 1 are not supported");
    require(member(node, "type") != "object" || member(node, "additionalProperties") == false,
            "For 'object' type, 'additionalProperties' must be explicitly set to false");
    optional_ += member(node, "properties").size() - member(node, "required").size();
    if (node.contains("anyOf") || member(node, "type").is_array()) ++unions_;
    for (const char* key : {"properties", "anyOf", "$defs"}) {
      for (const Json& child : member(node, key)) check_strict(child);
    }
    if (node.contains("items")) check_strict(node["items"]);
  }

  void check_block(const Json& block) {
    const std::string_view type = string_member(block, "type");
    breakpoints_ += block.count("cache_control");
    require(!is_thinking(block) || !block.contains("cache_control"), "a thinking block cannot have cache_control");
    if (type == "text") {
      require(string_member(block, "text").find_first_not_of(" \t\r\n") != std::string_view::npos,
              "text content blocks must contain non-whitespace text");
    } else if (type == "thinking") {
      const std::string_view signature = string_member(block, "signature");
      require(!signature.empty() && (!signature.starts_with(signature_prefix) ||
                                     signature == signature_of(string_member(block, "thinking"))),
              "Invalid `signature` in `thinking` block");
    } else if (type == "image" && member(block["source"], "type") == "base64") {
      const std::set<Json> types{"image/jpeg", "image/png", "image/gif", "image/webp"};
      require(types.contains(member(block["source"], "media_type")), "image.source.media_type is not supported");
    } else if (type == "tool_result" && member(block, "content").is_array()) {
      for (const Json& inner : block["content"]) check_block(inner);
    }
    for (const Json& reference : member(member(block, "content"), "tool_references")) {
      require(tools_.contains(reference.at("tool_name").get<std::string>()),
              "Tool reference not found in available tools");
    }
  }

  void check_reply(const Json& content) {
    require(!is_thinking(content.back()), "The final block in an assistant message cannot be `thinking`");
    if (!answers_calls_) loop_thinks_ = is_thinking(content.front());
    for (const Json& block : content) {
      const std::string id(string_member(block, "id"));
      const std::string_view type = string_member(block, "type");
      if (type.ends_with("_tool_use")) open_server_calls_.insert(id);
      if (block.contains("tool_use_id")) {
        require(open_server_calls_.erase(block["tool_use_id"].get<std::string>()) == 1, "a server result has no call");
      }
      if (type != "tool_use") continue;
      require(matches_name_pattern(id), "tool_use.id: String should match pattern");
      require(ids_.insert(id).second, "`tool_use` ids must be unique");
      require(member(block, "input").is_object(), "tool_use.input: Input should be a valid dictionary");
      open_calls_.insert(id);
    }
  }

  void check_question(const Json& content) {
    answers_calls_ = !open_calls_.empty();
    for (const Json& block : content) {
      if (member(block, "type") == "tool_result") {
        require(open_calls_.erase(block.at("tool_use_id").get<std::string>()) == 1, "unexpected `tool_use_id`");
      } else {
        require(open_calls_.empty(), "`tool_result` blocks must come first");
        require(open_server_calls_.empty(), "a server tool use was found without a corresponding result block");
      }
    }
    require(open_calls_.empty(), "`tool_use` ids were found without `tool_result` blocks immediately after");
  }

  void check_messages(const Json& messages) {
    require(messages.is_array() && !messages.empty(), "messages: at least one message is required");
    bool from_user = true;
    for (const Json& message : messages) {
      require(member(message, "role") == (from_user ? "user" : "assistant"), "messages: roles must alternate");
      const Json& content = member(message, "content");
      require(content.is_array() && !content.empty(), "messages: all messages must have non-empty content");
      for (const Json& block : content) check_block(block);
      from_user ? check_question(content) : check_reply(content);
      from_user = !from_user;
    }
    require(open_calls_.empty(), "`tool_use` ids were found without `tool_result` blocks immediately after");
    const auto is_server_call = [](const Json& block) { return member(block, "type") == "server_tool_use"; };
    require(!from_user || std::ranges::any_of(messages.back()["content"], is_server_call),
            "This model does not support assistant message prefill");
  }

  void check_choice_and_thinking() const {
    const Json& choice = member(body_, "tool_choice");
    require(choice.is_null() || !tools_.empty(), "tool_choice may only be specified while providing tools");
    require(!choice.contains("name") || tools_.contains(choice["name"].get<std::string>()),
            "tool_choice: no such tool");
    const Json& thinking = member(body_, "thinking");
    if (member(thinking, "type") != "enabled") return;
    require(thinking.at("budget_tokens") >= 1024 && thinking.at("budget_tokens") < body_["max_tokens"],
            "`max_tokens` must be greater than `thinking.budget_tokens`, which must be at least 1024");
    require(!body_.contains("temperature"), "`temperature` may only be set to 1 when thinking is enabled");
    require(member(choice, "type") != "any" && member(choice, "type") != "tool",
            "Thinking may not be enabled when tool_choice forces tool use");
    require(!answers_calls_ || loop_thinks_, "Expected `thinking` or `redacted_thinking`, but found `tool_use`");
  }

  const Json body_;
  std::set<std::string> tools_;
  std::set<std::string> ids_;
  std::set<std::string> open_calls_;
  std::set<std::string> open_server_calls_;
  std::size_t breakpoints_ = 0;
  std::size_t strict_tools_ = 0;
  std::size_t optional_ = 0;
  std::size_t unions_ = 0;
  bool answers_calls_ = false;
  bool loop_thinks_ = false;
};

Json input_of(const pd::ToolCall& call, const Json& tools) {
  if (call.form != pd::CallForm::custom) return Json::parse(call.arguments, nullptr, false);
  for (const Json& tool : tools) {
    if (tool["name"] == call.name) return {{tool["input_schema"]["required"][0], call.arguments}};
  }
  return {{"input", call.arguments}};
}

Json message_of(const pd::ModelResponse& reply, const Json& asked) {
  Json content = Json::array();
  std::string reason = "end_turn";
  for (const pd::Item& item : reply.items) {
    if (const auto* said = item.as<pd::Message>()) {
      content.push_back({{"type", "text"}, {"text", said->text + said->refusal}});
      if (!said->refusal.empty()) reason = "refusal";
    } else if (const auto* thought = item.as<pd::Reasoning>()) {
      content.push_back(
          {{"type", "thinking"}, {"thinking", thought->text}, {"signature", signature_of(thought->text)}});
    } else if (const auto* call = item.as<pd::ToolCall>()) {
      const Json input = input_of(*call, member(asked, "tools"));
      content.push_back({{"type", "tool_use"},
                         {"id", call->id},
                         {"name", call->name},
                         {"input", input.is_object() ? input : Json::object()}});
      reason = "tool_use";
    }
  }
  if (reply.stop_reason == pd::StopReason::token_limit) reason = "max_tokens";
  if (reply.stop_reason == pd::StopReason::content_filter) reason = "refusal";
  if (reply.stop_reason == pd::StopReason::interrupted) reason = "scripted_interruption";
  const pd::Usage& usage = reply.usage;
  return {{"id", reply.id.empty() ? "msg_" + pd::detail::random_hex(16) : reply.id},
          {"type", "message"},
          {"role", "assistant"},
          {"model", reply.model.empty() ? asked.value("model", "scripted") : reply.model},
          {"content", std::move(content)},
          {"stop_reason", reason},
          {"stop_sequence", nullptr},
          {"usage",
           {{"input_tokens", usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens},
            {"cache_read_input_tokens", usage.cached_tokens},
            {"cache_creation_input_tokens", usage.cache_write_tokens},
            {"output_tokens", usage.output_tokens},
            {"output_tokens_details", {{"thinking_tokens", usage.reasoning_tokens}}}}}};
}

}  // namespace

bool is_request(const ReceivedRequest& request) {
  return std::string_view(request.target).substr(0, request.target.find('?')).ends_with("/v1/messages");
}

std::string request_fault(const ReceivedRequest& request) {
  try {
    require(request.headers.contains("anthropic-version"), "anthropic-version: header is required");
    RequestCheck(request.json()).run();
    return {};
  } catch (const Refused& refusal) {
    return refusal.what();
  } catch (const Json::exception& error) {
    return error.what();
  }
}

std::string error_body(const std::string& type, const std::string& message) {
  return dump_json({{"type", "error"}, {"error", {{"type", type}, {"message", message}}}});
}

std::vector<std::string> events_of(const Json& message) {
  std::vector<std::string> events;
  const auto add = [&](const std::string& name, Json event) {
    event["type"] = name;
    events.push_back(concat({"event: ", name, "\ndata: ", dump_json(event), "\n\n"}));
  };
  Json begun = message;
  begun.update({{"content", Json::array()}, {"stop_reason", nullptr}});
  begun["usage"]["output_tokens"] = 0;
  add("message_start", {{"message", begun}});
  add("ping", {});
  for (std::size_t index = 0; index < message["content"].size(); ++index) {
    Json block = message["content"][index];
    std::vector<Json> deltas;
    const auto add_words = [&](const char* type, const char* key, std::string_view text) {
      while (!text.empty()) {
        const std::string_view word = text.substr(0, std::min(text.find(' '), text.size() - 1) + 1);
        deltas.push_back({{"type", type}, {key, word}});
        text.remove_prefix(word.size());
      }
    };
    for (const auto& [key, type] : {std::pair{"text", "text_delta"}, std::pair{"thinking", "thinking_delta"},
                                    std::pair{"signature", "signature_delta"}}) {
      if (member(block, key).is_string()) add_words(type, key, std::exchange(block[key], "").get<std::string>());
    }
    if (block.contains("input")) {
      add_words("input_json_delta", "partial_json", dump_json(std::exchange(block["input"], Json::object())));
    }
    add("content_block_start", {{"index", index}, {"content_block", block}});
    for (const Json& delta : deltas) add("content_block_delta", {{"index", index}, {"delta", delta}});
    add("content_block_stop", {{"index", index}});
  }
  add("message_delta",
      {{"delta", {{"stop_reason", member(message, "stop_reason")}, {"container", member(message, "container")}}},
       {"usage", {{"output_tokens", member(member(message, "usage"), "output_tokens")}}}});
  add("message_stop", {});
  return events;
}

RenderedReply render_reply(const pd::ModelResponse& reply, const ReceivedRequest& request) {
  const Json asked = request.json();
  const Json message = message_of(reply, asked);
  if (!asked.value("stream", false)) return {.pieces = {dump_json(message)}};
  return {.streamed = true, .pieces = events_of(message)};
}

}  // namespace support::anthropic
