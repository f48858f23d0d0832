#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/core/limits.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/surrogates.hpp>
#include <paddock/detail/models/reply_reader.hpp>
#include <paddock/detail/models/server_fault.hpp>

namespace paddock::detail {

class ResponsesReader final : public ReplyReader {
 public:
  using ReplyReader::ReplyReader;

  ModelResponse read_body(Json body) override {
    const std::string_view status = string_member(body, "status");
    if (!member(body, "error").is_null()) throw read_fault(body);
    if (!status.empty() && status != "completed" && status != "complete" && status != "incomplete") {
      ServerFault fault = read_fault(concat({"the response has the status '", status, "'"}));
      fault.should_retry = status == "failed";
      throw ServerFault(std::move(fault));
    }
    ModelResponse response{.usage = read_usage(member(body, "usage"), "input_tokens", "output_tokens"),
                           .id = std::string(string_member(body, "id")),
                           .model = std::string(string_member(body, "model"))};
    if (status == "incomplete") {
      const std::string_view reason = string_member(member(body, "incomplete_details"), "reason");
      set_stop_reason(response, reason.empty() ? "max_output_tokens" : reason);
      if (response.stop_reason == StopReason::complete) response.stop_reason = StopReason::interrupted;
    }
    for (const auto& [index, item] : streamed_) response.items.push_back(item);
    // Some streams give the items only one by one, and some only here.
    const Json& output = member(body, "output");
    if (!output.is_array() && response.items.empty()) throw JsonError("it has no 'output' list");
    if (output.is_array() && output.size() > response.items.size()) {
      response.items.clear();
      for (Json& item : body["output"]) response.items.push_back(read_output(std::move(item)));
    }
    return response;
  }

  bool read_event(const SseEvent& sse) override {
    if (sse.name == "error") throw read_fault_text(sse.data);
    if (sse.data == "[DONE]") return true;
    if (sse.data.empty() || repeats_others(sse.name)) return false;
    Json event = parse_json(sse.data);
    if (!event.is_object()) throw JsonError("an event is not an object");
    const std::string_view type = event.contains("type") ? string_member(event, "type") : sse.name;
    const auto delta = [&] { return std::string(string_member(event, "delta")); };

    if (type == "response.output_text.delta") {
      emit(TextDelta{delta()});
    } else if (type == "response.reasoning_summary_text.delta" || type == "response.reasoning_text.delta") {
      emit(ReasoningDelta{delta()});
    } else if (type == "response.function_call_arguments.delta" || type == "response.custom_tool_call_input.delta") {
      const auto found = calls_.find(string_member(event, "item_id"));
      const ToolCall& call = found != calls_.end() ? found->second : latest_call_;
      emit(ArgumentsDelta{call.id, call.name, delta()});
    } else if (type == "response.output_item.added") {
      note_call(member(event, "item"));
    } else if (type == "response.output_item.done") {
      finish_item(token_count(event, "output_index"), std::move(event["item"]));
    } else if (type == "response.output_text.annotation.added") {
      note_annotation(event);
    } else if (type == "response.completed" || type == "response.incomplete" || type == "response.failed") {
      Json& body = event["response"];
      if (!body.is_object()) throw JsonError("its last event has no 'response'");
      if (type != "response.completed") body["status"] = type.substr(type.find('.') + 1);
      whole_ = read_body(std::move(body));
    } else if (type == "error" || !member(event, "error").is_null()) {
      throw read_fault(event);
    }
    return whole_.has_value();
  }

  ModelResponse end_stream() override {
    if (!whole_) throw unfinished_reply();
    return std::move(*whole_);
  }

 private:
  /// Events that add nothing, and are not worth parsing: the first two echo all the tools and instructions.
  static bool repeats_others(std::string_view name) {
    return name == "response.created" || name == "response.in_progress" || name.starts_with("response.content_part.") ||
           (name.ends_with(".done") && name != "response.output_item.done");
  }

  static Item read_output(Json item) {
    if (string_member(item, "type") == "function_call" && surrogates::has_lone(string_member(item, "arguments"))) {
      item["arguments"] = surrogates::mended(item["arguments"].get<std::string>());
    }
    if (item.is_object()) item.erase("paddock_extra");  // Only a store may give that.
    return Item::from_json(std::move(item));
  }

  /// A part of a message that does not repeat its annotations gets those that were streamed.
  void finish_item(std::int64_t index, Json item) {
    if (auto streamed = annotations_.extract(index); streamed && member(item, "content").is_array()) {
      Json& parts = item["content"];
      for (auto& [at, annotations] : streamed.mapped()) {
        if (at >= parts.size() || !parts[at].is_object() || !member(parts[at], "annotations").empty()) continue;
        parts[at]["annotations"] = std::move(annotations);
      }
    }
    streamed_.emplace(index, read_output(std::move(item)));
  }

  void note_annotation(const Json& event) {
    if (++annotation_count_ > limits::citations_per_message) return;
    const auto part = static_cast<std::size_t>(token_count(event, "content_index"));
    annotations_[token_count(event, "output_index")][part].push_back(keep_(member(event, "annotation")));
  }

  void note_call(const Json& item) {
    if (!item.contains("call_id")) return;
    latest_call_ = {.id = std::string(string_member(item, "call_id")),
                    .name = std::string(string_member(item, "name"))};
    calls_[std::string(string_member(item, item.contains("id") ? "id" : "call_id"))] = latest_call_;
  }

  std::multimap<std::int64_t, Item> streamed_;  // by their place in the output, as they may finish in another order
  std::map<std::int64_t, std::map<std::size_t, Json>> annotations_;  // by the places of their item and their part
  std::size_t annotation_count_ = 0;
  KeptValues keep_;
  std::map<std::string, ToolCall, std::less<>> calls_;  // by the id of their item
  ToolCall latest_call_;
  std::optional<ModelResponse> whole_;
};

}  // namespace paddock::detail
