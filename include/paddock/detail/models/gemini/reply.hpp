#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/detail/models/gemini/citations.hpp>
#include <paddock/detail/models/gemini/limits.hpp>
#include <paddock/detail/models/gemini/parts.hpp>
#include <paddock/detail/models/reply_reader.hpp>
#include <paddock/detail/models/server_fault.hpp>
#include <paddock/detail/platform/this_process.hpp>

namespace paddock::detail::gemini {

/// A reason that is not known to be final, such as MALFORMED_FUNCTION_CALL, makes a run ask again.
inline StopReason stop_reason_of(std::string_view finish_reason) {
  constexpr std::array<std::string_view, 12> filters{
      "SAFETY",       "RECITATION",           "LANGUAGE",
      "BLOCKLIST",    "PROHIBITED_CONTENT",   "SPII",
      "IMAGE_SAFETY", "IMAGE_RECITATION",     "ESCALATION",
      "MODEL_ARMOR",  "PUP_LIMITED_DISABLED", "IMAGE_PROHIBITED_CONTENT"};
  if (finish_reason == "STOP") return StopReason::complete;
  if (finish_reason == "MAX_TOKENS" || finish_reason == "CONTINUATION") return StopReason::token_limit;
  return std::ranges::count(filters, finish_reason) != 0 ? StopReason::content_filter : StopReason::interrupted;
}

/// Gemini counts thinking apart from the output, and what hosted tools found apart from the prompt.
inline Usage read_usage_metadata(const Json& usage) {
  const std::int64_t input = token_count(usage, "promptTokenCount") + token_count(usage, "toolUsePromptTokenCount");
  const std::int64_t thoughts = token_count(usage, "thoughtsTokenCount");
  return {.requests = 1,
          .input_tokens = input,
          .output_tokens = token_count(usage, "candidatesTokenCount") + thoughts,
          .cached_tokens = std::min(token_count(usage, "cachedContentTokenCount"), input),
          .reasoning_tokens = thoughts};
}

/// A whole reply is read as a stream of one chunk.
class Reader final : public ReplyReader {
 public:
  using ReplyReader::ReplyReader;

  ModelResponse read_body(Json body) override {
    if (body.is_array()) {  // A gateway that drops `alt=sse` gets a stream as one list.
      for (const Json& chunk : body) read_chunk(chunk);
      return end_stream();
    }
    is_whole_ = true;
    read_chunk(body);
    if (!finished_) {
      if (!member(body, "candidates").is_array() && !body.contains("usageMetadata")) {
        throw JsonError("it has no 'candidates' list");
      }
      finish(StopReason::interrupted, "no finish reason");
    }
    return assemble();
  }

  /// The stream has no end marker, and usage or an error may follow the finish reason.
  bool read_event(const SseEvent& event) override {
    if (event.name == "error") throw read_fault_text(event.data);
    if (event.data == "[DONE]") return true;
    if (!event.data.empty()) read_chunk(parse_json(event.data));
    return false;
  }

  ModelResponse end_stream() override {
    if (!finished_) throw unfinished_reply();
    return assemble();
  }

 private:
  void read_chunk(const Json& chunk) {
    if (!chunk.is_object()) throw JsonError("it is not an object");
    if (!member(chunk, "error").is_null()) throw read_fault(chunk);
    if (response_.id.empty()) response_.id = string_member(chunk, "responseId");
    if (response_.model.empty()) {
      const std::string_view model = string_member(chunk, "modelVersion");
      response_.model = model.substr(model.starts_with("models/") ? model.find('/') + 1 : 0);
    }
    // Each chunk has the counts so far, or none.
    if (const Usage usage = read_usage_metadata(member(chunk, "usageMetadata")); usage.total_tokens() != 0) {
      response_.usage = usage;
    }
    if (const Json& block = member(member(chunk, "promptFeedback"), "blockReason"); !block.is_null()) {
      finish(StopReason::content_filter, {});
    }
    const Json& candidates = member(chunk, "candidates");
    if (!candidates.is_null() && !candidates.is_array()) throw JsonError("its 'candidates' are not a list");
    for (const Json& candidate : candidates) {
      if (token_count(candidate, "index") == 0) return read_candidate(candidate);
    }
  }

  void read_candidate(const Json& candidate) {
    const Json& parts = member(member(candidate, "content"), "parts");
    if (!parts.is_null() && !parts.is_array()) throw JsonError("its 'parts' are not a list");
    for (const Json& part : parts) read_part(part);
    citations_.read(candidate);
    const std::string_view reason = string_member(candidate, "finishReason");
    if (!reason.empty() && reason != "FINISH_REASON_UNSPECIFIED") finish(stop_reason_of(reason), reason);
  }

  void finish(StopReason reason, std::string_view detail) {
    finished_ = true;
    if (response_.stop_reason != StopReason::complete) return;
    response_.stop_reason = reason;
    if (reason == StopReason::interrupted) response_.stop_detail = detail;
  }

  void read_part(const Json& json) {
    if (!json.is_object()) throw JsonError("a part is not an object");
    if (parts_.size() == limits::gemini_reply_parts) {
      throw JsonError(concat({"it has more than ", std::to_string(limits::gemini_reply_parts), " parts"}));
    }
    if (is_whole_) part_starts_.push_back(text_bytes_);
    Part part{.signature = std::string(string_member(json, "thoughtSignature"))};
    const bool thought = member(json, "thought") == true;
    const std::string_view kind = data_member_of(json);
    if (kind == "functionCall") return read_call(member(json, kind), std::move(part));
    if (kind == "text") {
      const Json& text = member(json, kind);
      if (!text.is_null() && !text.is_string()) throw JsonError("a part's text is not a string");
      part.kind = thought ? Part::Kind::thought : Part::Kind::text;
      return read_text(string_member(json, kind), std::move(part));
    }
    part.kind = std::ranges::count(known_data, kind) != 0 ? Part::Kind::work : Part::Kind::unknown;
    if (kind == "inlineData" && !thought) part.kind = Part::Kind::media;
    part.text = kind;
    part.json = json;
    parts_.push_back(std::move(part));
  }

  /// The name of the member that holds a part's data. A part with none counts as an empty text.
  static std::string_view data_member_of(const Json& part) {
    for (const std::string_view name : known_data) {
      if (!member(part, name).is_null()) return name;
    }
    for (auto entry = part.begin(); entry != part.end(); ++entry) {
      const std::string& name = entry.key();
      if (name != "thought" && name != "thoughtSignature" && name != "partMetadata" && !entry->is_null()) return name;
    }
    return "text";
  }

  /// Pieces of text are joined, except that one with a signature must go back as it came.
  void read_text(std::string_view text, Part part) {
    if (part.kind == Part::Kind::thought) {
      emit(ReasoningDelta{std::string(text)});
    } else {
      emit(TextDelta{std::string(text)});
      text_bytes_ += text.size();
    }
    if (part.signature.empty() && text.empty()) return;
    const bool continues =
        part.signature.empty() && !parts_.empty() && parts_.back().kind == part.kind && parts_.back().signature.empty();
    if (!continues) parts_.push_back(std::move(part));
    parts_.back().text += text;
  }

  void read_call(const Json& function, Part part) {
    if (call_ids_.size() == limits::calls_per_reply) {
      throw JsonError(concat({"it has more than ", std::to_string(limits::calls_per_reply), " tool calls"}));
    }
    const Json& arguments = member(function, "args");
    part.kind = Part::Kind::call;
    part.given_id = string_member(function, "id");
    const bool usable = !part.given_id.empty() && !call_ids_.contains(part.given_id);
    part.call = {.id = usable ? part.given_id : "call_" + random_hex(24),
                 .name = std::string(tool_name_of(string_member(function, "name"))),
                 .arguments = arguments.is_null() ? "{}" : dump_json(arguments)};
    call_ids_.insert(part.call.id);
    emit(ArgumentsDelta{part.call.id, part.call.name, part.call.arguments});
    parts_.push_back(std::move(part));
  }

  /// A reply whose only content is of an unknown kind is no answer, and is safe to ask for again.
  void check_parts() {
    const auto is_nameless = [](const Part& part) { return part.kind == Part::Kind::call && part.call.name.empty(); };
    if (response_.stop_reason == StopReason::complete && std::ranges::any_of(parts_, is_nameless)) {
      throw JsonError("a tool call has no name");
    }
    const auto is_useful = [](const Part& part) {
      return part.is_said() || part.kind == Part::Kind::call || part.kind == Part::Kind::work;
    };
    const auto unknown = std::ranges::find(parts_, Part::Kind::unknown, &Part::kind);
    if (unknown == parts_.end() || std::ranges::any_of(parts_, is_useful)) return;
    finish(StopReason::interrupted, concat({"it holds only the unknown part '", unknown->text, "'"}));
    parts_.clear();
  }

  ModelResponse assemble() {
    check_parts();
    std::vector<Draft> drafts = draft_items(parts_);
    std::vector<Message*> messages;
    for (Draft& draft : drafts) {
      if (auto* message = std::get_if<Message>(&draft.body)) messages.push_back(message);
    }
    citations_.attach(messages, part_starts_);
    response_.items.reserve(drafts.size());
    for (Draft& draft : drafts) response_.items.push_back(std::move(draft).finish());
    return std::move(response_);
  }

  static constexpr std::array<std::string_view, 7> known_data{
      "functionCall", "inlineData", "executableCode", "codeExecutionResult", "toolCall", "toolResponse", "text"};

  ModelResponse response_;
  std::vector<Part> parts_;
  std::set<std::string> call_ids_;
  CitationReader citations_;
  std::vector<std::size_t> part_starts_;  // of a whole reply, whose citations refer to its parts
  std::size_t text_bytes_ = 0;
  bool is_whole_ = false;
  bool finished_ = false;
};

}  // namespace paddock::detail::gemini
