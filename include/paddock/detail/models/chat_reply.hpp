#pragma once

#include <algorithm>
#include <ranges>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/core/limits.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/models/reply_reader.hpp>
#include <paddock/detail/models/server_fault.hpp>
#include <paddock/detail/platform/this_process.hpp>

namespace paddock::detail {

/// A whole completion is read as a stream of one chunk.
class ChatReader final : public ReplyReader {
 public:
  using ReplyReader::ReplyReader;

  ModelResponse read_body(Json body) override {
    read_chunk(body, "message");
    if (!began_) throw JsonError("it has no 'choices' with a message");
    return assemble();
  }

  bool read_event(const SseEvent& event) override {
    if (event.name == "error") throw read_fault_text(event.data);
    done_ = ascii::trim(event.data) == "[DONE]";
    if (done_ || event.data.empty()) return done_;
    read_chunk(parse_json(event.data), "delta");
    return false;
  }

  ModelResponse end_stream() override {
    // A gateway may send the end marker after its own connection broke.
    const auto is_whole = [](const PartialCall& part) { return Json::accept(part.call.arguments); };
    if (!finished_ && !(began_ && done_ && std::ranges::all_of(calls_, is_whole))) throw unfinished_reply();
    return assemble();
  }

 private:
  struct PartialCall {
    Json index;
    std::string given_id;
    ToolCall call{};
    Json signature{};
  };

  void read_chunk(const Json& chunk, std::string_view part) {
    if (!member(chunk, "error").is_null() || string_member(chunk, "object") == "error") throw read_fault(chunk);
    if (response_.id.empty()) response_.id = string_member(chunk, "id");
    if (response_.model.empty()) response_.model = string_member(chunk, "model");
    if (const Json& usage = member(chunk, "usage"); usage.is_object()) {
      response_.usage = read_usage(usage, "prompt_tokens", "completion_tokens");
    }
    const Json& choices = member(chunk, "choices");
    if (!choices.is_array() || choices.empty() || token_count(choices.front(), "index") != 0) return;
    if (const Json& message = member(choices.front(), part); message.is_object())
      read_message(message, part == "delta");

    const std::string_view reason = string_member(choices.front(), "finish_reason");
    if (reason == "error" || reason == "abort") throw unfinished_reply();
    if (!reason.empty() && response_.stop_reason == StopReason::complete) set_stop_reason(response_, reason);
    finished_ = finished_ || !reason.empty();
  }

  void read_message(const Json& message, bool partial) {
    began_ = true;
    // A server that gives both names gives the same text under each.
    const std::string_view field = string_member(message, "reasoning").empty() ? "reasoning_content" : "reasoning";
    if (const std::string_view thought = string_member(message, field); !thought.empty()) {
      reasoning_field_ = field;
      reasoning_ += thought;
      emit(ReasoningDelta{std::string(thought)});
    }
    std::string text(string_member(message, "content"));
    if (const Json& parts = member(message, "content"); parts.is_array()) {
      for (const Json& part : parts) text += string_member(part, "text");
    }
    message_.text += text;
    emit(TextDelta{std::move(text)});
    message_.refusal += string_member(message, "refusal");
    if (message.contains(chat_signature_key)) signature_ = member(message, chat_signature_key);
    if (const Json& calls = member(message, "tool_calls"); calls.is_array()) {
      for (const Json& call : calls) read_call(call, partial);
    }
  }

  void read_call(const Json& fragment, bool partial) {
    const Json& function = member(fragment, "function");
    const std::string_view name = string_member(function, "name");
    const Json& given = member(function, "arguments");
    std::string arguments = given.is_object() ? dump_json(given) : std::string(string_member(function, "arguments"));

    PartialCall* part = partial ? call_continued_by(fragment, !name.empty(), arguments) : nullptr;
    if (part == nullptr) part = &begin_call(fragment);
    if (part->call.name != name) part->call.name += name;
    part->call.arguments += arguments;
    if (fragment.contains(chat_signature_key)) part->signature = member(fragment, chat_signature_key);
    emit(ArgumentsDelta{part->call.id, part->call.name, std::move(arguments)});
  }

  /// Indexes may be absent or all 0, so a new id starts a new call, unless it comes with arguments and no name. With
  /// no id, a name and an opening brace after a call that has closed start one.
  PartialCall* call_continued_by(const Json& fragment, bool named, std::string_view arguments) {
    const Json& index = member(fragment, "index");
    const std::string_view id = string_member(fragment, "id");
    PartialCall* latest = nullptr;
    for (PartialCall& part : std::views::reverse(calls_)) {
      if (!index.is_null() && index != part.index) continue;
      if (!id.empty() && id == part.given_id) return &part;
      if (latest == nullptr) latest = &part;
    }
    if (!id.empty()) return named || arguments.empty() ? nullptr : latest;
    const bool closed = latest != nullptr && latest->call.arguments.ends_with('}');
    return closed && named && arguments.starts_with('{') ? nullptr : latest;
  }

  PartialCall& begin_call(const Json& fragment) {
    if (calls_.size() == limits::calls_per_reply) {
      throw JsonError(concat({"it has more than ", std::to_string(limits::calls_per_reply), " tool calls"}));
    }
    const std::string id(string_member(fragment, "id"));
    const bool usable = !id.empty() && std::ranges::count(calls_, id, &PartialCall::given_id) == 0;
    calls_.push_back({member(fragment, "index"), id, {.id = usable ? id : "call_" + random_hex(24)}});
    return calls_.back();
  }

  ModelResponse assemble() {
    const auto add = [&](const Item& item, std::string_view key, Json value) {
      response_.items.push_back(value.is_null() ? item : item.with_extra({{key, std::move(value)}}));
    };
    if (!reasoning_.empty()) add(Reasoning{std::move(reasoning_)}, chat_reasoning_key, reasoning_field_);
    if (!message_.text.empty() || !message_.refusal.empty()) {
      add(std::move(message_), chat_signature_key, std::move(signature_));
    }
    for (PartialCall& part : calls_) {
      if (part.call.name.empty() && response_.stop_reason == StopReason::complete) {
        throw JsonError("a tool call has no name");
      }
      if (part.call.arguments.empty()) part.call.arguments = "{}";
      add(std::move(part.call), chat_signature_key, std::move(part.signature));
    }
    return std::move(response_);
  }

  ModelResponse response_;
  Message message_{.role = Role::assistant};
  Json signature_;
  std::string reasoning_;
  std::string_view reasoning_field_;
  std::vector<PartialCall> calls_;
  bool began_ = false;
  bool finished_ = false;
  bool done_ = false;
};

}  // namespace paddock::detail
