#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/core/limits.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/call_ids.hpp>
#include <paddock/detail/core/surrogates.hpp>
#include <paddock/detail/models/reasoning_details.hpp>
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
    const auto is_whole = [](const PartialCall& part) { return Json::accept(surrogates::mended(part.call.arguments)); };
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
    for (const Json* holder : {&member(chunk, "x_groq"), &chunk}) {
      const Json& usage = member(*holder, "usage");
      if (usage.is_object()) response_.usage = read_usage(usage, "prompt_tokens", "completion_tokens");
    }
    const Json& choices = member(chunk, "choices");
    if (!choices.is_array() || choices.empty() || token_count(choices.front(), "index") != 0) return;
    if (!member(choices.front(), "error").is_null()) throw read_fault(choices.front());
    if (const Json& message = member(choices.front(), part); message.is_object())
      read_message(message, part == "delta");

    const std::string_view reason = string_member(choices.front(), "finish_reason");
    if (reason == "error" || reason == "abort") throw unfinished_reply();
    if (!reason.empty() && response_.stop_reason == StopReason::complete) set_stop_reason(response_, reason);
    finished_ = finished_ || !reason.empty();
  }

  void read_message(const Json& message, bool partial) {
    began_ = true;
    read_reasoning(message, partial);
    add_text(string_member(message, "content"));
    for (const Json& part : list_member(message, "content")) {
      add_text(string_member(part, "text"));
      add_reasoning(string_member(part, chat_thinking_part), chat_thinking_part);
      for (const Json& thought : list_member(part, chat_thinking_part)) {
        add_reasoning(string_member(thought, "text"), chat_thinking_part);
      }
    }
    // An annotation may come before the text that it is about.
    for (const Json& annotation : list_member(message, "annotations")) {
      if (annotations_.size() < limits::citations_per_message) annotations_.push_back(keep_(annotation));
    }
    for (const Json& tool : list_member(message, "executed_tools")) read_executed_tool(tool);
    message_.refusal += string_member(message, "refusal");
    if (message.contains(chat_signature_key)) signature_ = keep_(member(message, chat_signature_key));
    for (const Json& call : list_member(message, "tool_calls")) read_call(call, partial);
  }

  static std::span<const Json> list_member(const Json& object, std::string_view key) {
    const auto* list = member(object, key).get_ptr<const Json::array_t*>();
    return list != nullptr ? std::span<const Json>(*list) : std::span<const Json>();
  }

  /// A server that gives reasoning in several fields gives the same text in each.
  void read_reasoning(const Json& message, bool partial) {
    const std::string_view field = string_member(message, "reasoning").empty() ? "reasoning_content" : "reasoning";
    add_reasoning(string_member(message, field), field);
    for (const Json& detail : list_member(message, chat_details_key)) {
      details_.add(detail, partial);
      if (reasoning_field_.empty()) add_reasoning(ReasoningDetails::text_of(detail), {});
    }
  }

  void add_reasoning(std::string_view text, std::string_view field) {
    if (text.empty()) return;
    reasoning_field_ = field;
    reasoning_ += text;
    emit(ReasoningDelta{std::string(text)});
  }

  void add_text(std::string_view text) {
    message_.text += text;
    emit(TextDelta{std::string(text)});
  }

  /// Groq reports the tools that it ran itself. A stream gives each when it starts, and again with its output.
  void read_executed_tool(const Json& tool) {
    const std::int64_t index = tool.contains("index") ? token_count(tool, "index") : std::ssize(executed_);
    executed_.insert_or_assign(index, Item::from_json({{"type", "chat.executed_tool"}, {"tool", tool}}));
    if (executed_.size() > limits::calls_per_reply) throw_too_many_calls();
  }

  [[noreturn]] static void throw_too_many_calls() {
    throw JsonError(concat({"it has more than ", std::to_string(limits::calls_per_reply), " tool calls"}));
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
    if (fragment.contains(chat_signature_key)) part->signature = keep_(member(fragment, chat_signature_key));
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
    if (calls_.size() == limits::calls_per_reply) throw_too_many_calls();
    const std::string id(string_member(fragment, "id"));
    const bool usable = !id.empty() && std::ranges::count(calls_, id, &PartialCall::given_id) == 0;
    calls_.push_back({keep_(member(fragment, "index")), id, {.id = usable ? id : "call_" + random_hex(24)}});
    return calls_.back();
  }

  ModelResponse assemble() {
    const auto add = [&](const Item& item, Json::object_t extra) {
      std::erase_if(extra, [](const auto& entry) { return entry.second.is_null(); });
      response_.items.push_back(extra.empty() ? item : item.with_extra(std::move(extra)));
    };
    const auto add_signed = [&](const Item& item, Json signature) {
      if (signature.is_null()) return response_.items.push_back(item);
      add(item, {{std::string(chat_signature_key), std::move(signature)}});
    };
    if (Json details = details_.take(); !reasoning_.empty() || !details.is_null()) {
      add(Reasoning{std::move(reasoning_)},
          {{std::string(chat_reasoning_key), reasoning_field_.empty() ? Json() : Json(reasoning_field_)},
           {std::string(chat_details_key), std::move(details)}});
    }
    for (const auto& [index, item] : executed_) response_.items.push_back(item);
    if (!message_.text.empty() || !message_.refusal.empty()) {
      message_.citations = with_annotations({}, annotations_, message_.text);
      add_signed(std::move(message_), std::move(signature_));
    }
    for (PartialCall& part : calls_) {
      if (part.call.name.empty() && response_.stop_reason == StopReason::complete) {
        throw JsonError("a tool call has no name");
      }
      if (part.call.arguments.empty()) part.call.arguments = "{}";
      part.call.arguments = surrogates::mended(std::move(part.call.arguments));
      if (call_ids::is_plain(part.call.id)) {
        add_signed(std::move(part.call), std::move(part.signature));
      } else {
        add(std::move(part.call),
            {{std::string(chat_signature_key), std::move(part.signature)}, {std::string(call_ids::own_id_key), true}});
      }
    }
    return std::move(response_);
  }

  ModelResponse response_;
  Message message_{.role = Role::assistant};
  Json signature_;
  std::string reasoning_;
  std::string_view reasoning_field_;
  ReasoningDetails details_;
  Json annotations_;
  KeptValues keep_;
  std::map<std::int64_t, Item> executed_;
  std::vector<PartialCall> calls_;
  bool began_ = false;
  bool finished_ = false;
  bool done_ = false;
};

}  // namespace paddock::detail
