#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/detail/models/anthropic/blocks.hpp>
#include <paddock/detail/models/anthropic/messages.hpp>
#include <paddock/detail/models/anthropic/reply_items.hpp>
#include <paddock/detail/models/reply_reader.hpp>
#include <paddock/detail/models/request_body.hpp>
#include <paddock/detail/models/server_fault.hpp>

namespace paddock::detail::anthropic {

/// Gives an error that came with a success status the status that it would have had.
inline ServerFault with_status_of_type(ServerFault fault) {
  constexpr auto statuses = std::to_array<std::pair<std::string_view, int>>({{"authentication_error", 401},
                                                                             {"billing_error", 402},
                                                                             {"permission_error", 403},
                                                                             {"not_found_error", 404},
                                                                             {"request_too_large", 413},
                                                                             {"rate_limit_error", 429},
                                                                             {"api_error", 500},
                                                                             {"timeout_error", 504},
                                                                             {"overloaded_error", 529}});
  for (const auto& [type, status] : statuses) {
    if (fault.code == type) fault.status = status;
  }
  return fault;
}

/// Reads a message, whole or as the events that build it.
class Reader final : public ReplyReader {
 public:
  using ReplyReader::ReplyReader;

  void note_request(const RequestBody& body) override {
    if (body.transcript() == nullptr) return;
    const auto& binding = static_cast<const MessageWriter&>(body.transcript()->writer()).state().binding;
    if (binding) origin_.binding = binding->value();
  }

  ModelResponse read_body(Json body) override {
    if (!member(body, "error").is_null() || string_member(body, "type") == "error") {
      throw with_status_of_type(read_fault(body));
    }
    if (!member(body, "content").is_array()) throw JsonError("it has no 'content' list");
    read_message(body);
    return assemble();
  }

  bool read_event(const SseEvent& sse) override {
    if (sse.name == "error") throw with_status_of_type(read_fault_text(sse.data));
    if (sse.data.empty() || sse.name == "ping" || sse.name == "content_block_stop") return false;
    if (sse.name == "message_stop" || sse.data == "[DONE]") return stopped_ = true;
    Json event = parse_json(sse.data);
    if (!event.is_object()) throw JsonError("an event is not an object");
    const std::string_view type = event.contains("type") ? string_member(event, "type") : sse.name;
    if (type == "content_block_delta") {
      read_delta(open_block(event), event["delta"]);
    } else if (type == "content_block_start") {
      begin_block(event);
    } else if (type == "message_start") {
      // A gateway that starts again within one stream would have two replies mixed.
      if (!blocks_.empty()) throw unfinished_reply();
      read_message(event["message"]);
    } else if (type == "message_delta") {
      read_ending(event["delta"]);
      read_usage(member(event, "usage"));
    } else if (type == "error" || !member(event, "error").is_null()) {
      throw with_status_of_type(read_fault(event));
    }
    return stopped_ = type == "message_stop";
  }

  ModelResponse end_stream() override {
    if (!stopped_ || stop_reason_.empty()) throw unfinished_reply();
    return assemble();
  }

 private:
  void read_message(Json& message) {
    response_.id = string_member(message, "id");
    response_.model = string_member(message, "model");
    read_usage(member(message, "usage"));
    read_ending(message);
    if (!member(message, "content").is_array()) return;
    for (Json& block : message["content"]) add_block(std::move(block));
  }

  void read_ending(Json& ending) {
    if (const auto reason = string_member(ending, "stop_reason"); !reason.empty()) stop_reason_ = reason;
    if (member(ending, "container").is_object()) origin_.container = std::move(ending["container"]);
    if (const auto why = string_member(member(ending, "stop_details"), "explanation"); !why.empty()) explanation_ = why;
  }

  /// Counts are running totals, and a later event may leave some out.
  void read_usage(const Json& usage) {
    const auto latest = [](const Json& counts, std::string_view key, std::int64_t before) {
      const std::int64_t count = token_count(counts, key);
      return count != 0 ? count : before;
    };
    Usage& total = response_.usage;
    uncached_tokens_ = latest(usage, "input_tokens", uncached_tokens_);
    total.cached_tokens = latest(usage, "cache_read_input_tokens", total.cached_tokens);
    total.cache_write_tokens = latest(usage, "cache_creation_input_tokens", total.cache_write_tokens);
    total.output_tokens = latest(usage, "output_tokens", total.output_tokens);
    total.reasoning_tokens = latest(member(usage, "output_tokens_details"), "thinking_tokens", total.reasoning_tokens);
    total.input_tokens = uncached_tokens_ + total.cached_tokens + total.cache_write_tokens;
  }

  Block& add_block(Json json) {
    if (blocks_.size() == limits::anthropic_blocks_per_reply) {
      throw JsonError(concat({"it has more than ", std::to_string(limits::anthropic_blocks_per_reply), " blocks"}));
    }
    return blocks_.emplace_back(std::move(json));
  }

  void begin_block(Json& event) {
    positions_[token_count(event, "index")] = blocks_.size();
    const Block& block = add_block(std::move(event["content_block"]));
    if (block.kind == Block::Kind::text) emit(TextDelta{std::string(block.field("text"))});
    if (block.kind == Block::Kind::thinking) emit(ReasoningDelta{std::string(block.field("thinking"))});
  }

  Block& open_block(const Json& event) {
    const auto found = positions_.find(token_count(event, "index"));
    if (found == positions_.end()) throw JsonError("a delta belongs to no block");
    return blocks_[found->second];
  }

  void read_delta(Block& block, Json& delta) {
    const std::string_view type = string_member(delta, "type");
    const auto piece = [&](std::string_view key) {
      if (!member(delta, key).is_string()) throw JsonError(concat({"a delta has no '", key, "'"}));
      return string_member(delta, key);
    };
    if (type == "text_delta" && block.kind == Block::Kind::text) {
      block.append("text", piece("text"));
      emit(TextDelta{std::string(piece("text"))});
    } else if (type == "input_json_delta") {
      const std::string_view text = piece("partial_json");
      block.streamed_input += text;
      if (block.kind != Block::Kind::call) return;
      emit(ArgumentsDelta{std::string(block.field("id")), std::string(block.field("name")), std::string(text)});
    } else if (type == "thinking_delta" && block.kind == Block::Kind::thinking) {
      block.append("thinking", piece("thinking"));
      emit(ReasoningDelta{std::string(piece("thinking"))});
    } else if (type == "signature_delta") {
      block.append("signature", piece("signature"));
    } else if (type == "citations_delta") {
      if (!block.json["citations"].is_array()) block.json["citations"] = Json::array();
      block.json["citations"].push_back(std::move(delta["citation"]));
    } else if (type == "compaction_delta") {
      block.append("content", string_member(delta, "content"));
    } else {
      block.has_unknown_delta = true;
    }
  }

  ModelResponse assemble() {
    const bool paused = stop_reason_ == "pause_turn";
    if (!paused) set_stop_reason(response_, stop_reason_.empty() ? "no stop reason" : std::string_view(stop_reason_));
    if (response_.stop_reason == StopReason::content_filter) response_.stop_detail = explanation_;
    if (const std::string_view doubt = why_incomplete();
        response_.stop_reason == StopReason::complete && !doubt.empty()) {
      response_.stop_reason = StopReason::interrupted;
      response_.stop_detail = doubt;
    }
    response_.items = ItemBuilder(blocks_, origin_, paused, response_.stop_reason == StopReason::complete).build();
    return std::move(response_);
  }

  /// Returns why a reply that ended normally must not be acted on, or an empty string.
  [[nodiscard]] std::string_view why_incomplete() const {
    bool calls = false;
    for (const Block& block : blocks_) {
      calls = calls || block.kind == Block::Kind::call;
      const bool lacks_input = block.kind == Block::Kind::call && block.streamed_input.empty();
      if (block.has_unknown_delta && lacks_input) return "a tool call came in a form that is not known";
    }
    return stop_reason_ == "tool_use" && !calls ? "it stopped for a tool call, and holds none of a known kind" : "";
  }

  ModelResponse response_;
  std::vector<Block> blocks_;
  std::map<std::int64_t, std::size_t> positions_;  // in `blocks_`, by the server's index
  std::int64_t uncached_tokens_ = 0;
  std::string stop_reason_;
  std::string explanation_;
  ReplyOrigin origin_;
  bool stopped_ = false;
};

}  // namespace paddock::detail::anthropic
