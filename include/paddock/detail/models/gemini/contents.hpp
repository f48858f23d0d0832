#pragma once

// A history as Gemini's `contents`. They must begin and end with the user's turn, and each turn of calls must be
// followed at once by a turn with one response for each call, in the same order.

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/detail/models/gemini/media.hpp>
#include <paddock/detail/models/gemini/names.hpp>
#include <paddock/detail/models/reply_reader.hpp>
#include <paddock/detail/models/transcript.hpp>

namespace paddock::detail::gemini {

/// Google documents this value for a call that Gemini did not sign.
inline constexpr std::string_view placeholder_signature = "skip_thought_signature_validator";

/// Stands where Gemini demands the user's turn and the history has none. `close_with_filler` has the same one.
inline constexpr std::string_view filler_turn = R"({"role":"user","parts":[{"text":"Continue."}]})";
inline constexpr std::string_view close_with_filler = R"(,{"role":"user","parts":[{"text":"Continue."}]}]})";

/// A reply and the results of its calls are one group, since a result must name the function that it answers.
inline bool in_one_step(const Item& first, const Item& second) {
  return has_same_speaker(first, second) || (is_model_output(first) && second.as<ToolResult>() != nullptr);
}

/// Writes one group. It only appends, so what an earlier request held stays the same, byte for byte.
class ContentWriter {
 public:
  /// `checks_signatures` says whether the model refuses even Gemini's own calls if they have no signature.
  ContentWriter(std::string& list, bool checks_signatures) : list_(list), checks_signatures_(checks_signatures) {}

  void write(std::span<const Item> group) {
    if (list_.empty()) {
      group = group.subspan(leading_instructions(group).size());
      if (group.empty() || is_model_output(group.front())) list_ += filler_turn;
    }

    const auto reply_end = std::ranges::find_if_not(group, is_model_output);
    role_ = "model";
    for (auto item = group.begin(); item != reply_end; ++item) write_output(*item);
    end_turn();

    role_ = "user";
    const std::size_t before_answers = list_.size();
    write_answers({reply_end, group.end()});
    // Items that leave nothing to send must not let two of the model's turns meet.
    if (reply_end != group.end() && list_.size() == before_answers) next_element(list_) += filler_turn;
  }

 private:
  /// Opens a part, and the turn if this is its first. `end_part` closes the part.
  std::string& begin_part() {
    if (open_) return list_ += ",{";
    open_ = true;
    return next_element(list_).append(R"({"role":")").append(role_).append(R"(","parts":[{)");
  }

  void end_part(std::string_view signature = {}) {
    if (!signature.empty()) append_quoted(list_.append(R"(,"thoughtSignature":)"), signature);
    list_ += '}';
  }

  void end_turn() {
    if (open_) list_ += "]}";
    open_ = false;
  }

  void write_text(std::string_view text, std::string_view signature = {}, bool thought = false) {
    if (text.empty() && signature.empty()) return;
    append_quoted(begin_part().append(R"("text":)"), text);
    if (thought) list_ += R"(,"thought":true)";
    end_part(signature);
  }

  void write_media(const Attachment& attachment, std::string_view signature = {}) {
    append_media(begin_part(), attachment);
    end_part(signature);
  }

  void write_verbatim(const Json& part) {
    if (!part.is_object() || part.empty()) return;
    begin_part().append(dump_json(part), 1);
  }

  /// The signature of a call, or of a message that came through Gemini's Chat Completions layer.
  static std::string_view signature_of(const Item& item) {
    const std::string_view own = string_member(member(item.extra(), extra_key), "signature");
    if (!own.empty()) return own;
    return string_member(member(member(item.extra(), chat_signature_key), "google"), "thought_signature");
  }

  void write_output(const Item& item) {
    const Json& notes = member(item.extra(), extra_key);
    if (const auto* call = item.as<ToolCall>()) {
      if (call->form != CallForm::approval) write_call(*call, notes, signature_of(item));
    } else if (const auto* message = item.as<Message>()) {
      write_pieces(message->text, message->attachments, member(notes, "parts"), signature_of(item));
      write_text(message->refusal);
    } else if (const auto* reasoning = item.as<Reasoning>()) {
      // Another provider's reasoning means nothing to Gemini.
      if (const Json& parts = member(notes, "parts"); !parts.empty()) write_pieces(reasoning->text, {}, parts, {});
    } else if (const std::string& type = item.as<Opaque>()->type; type.starts_with(opaque_prefix)) {
      write_verbatim(member(parse_json(item.json()), "part"));
    } else if (type == "compaction") {
      throw UserError("a Responses server has compacted this history, and Gemini cannot read the result");
    }
  }

  /// Splits an item into the parts that it came in. If its text was edited since, the last of them takes what is left.
  void write_pieces(std::string_view text, std::span<const Attachment> media, const Json& layout,
                    std::string_view last_signature) {
    auto texts = std::count_if(layout.begin(), layout.end(), [](const Json& piece) { return piece.contains("size"); });
    for (const Json& piece : layout) {
      const std::string_view signature = string_member(piece, "signature");
      if (piece.contains("size")) {
        const auto size = static_cast<std::size_t>(token_count(piece, "size"));
        const std::string_view head = --texts == 0 ? text : utf8_head(text, size);
        write_text(head, signature, member(piece, "thought") == true);
        text.remove_prefix(head.size());
      } else if (piece.contains("part")) {
        write_verbatim(member(piece, "part"));
      } else if (!media.empty()) {
        write_media(media.front(), signature);
        media = media.subspan(1);
      }
    }
    write_text(text, last_signature);
    for (const Attachment& attachment : media) write_media(attachment);
  }

  void write_call(const ToolCall& call, const Json& notes, std::string_view signature) {
    const bool foreign = notes.is_null();
    // Of the calls in a turn, Gemini signs and checks the first only.
    if (signature.empty() && calls_.empty() && (foreign || checks_signatures_)) signature = placeholder_signature;
    calls_.push_back({&call, foreign ? call.id : std::string(string_member(notes, "id"))});
    begin_part() += R"("functionCall":{)";
    write_identity(calls_.back());
    list_.append(R"(,"args":)").append(call.arguments) += '}';
    end_part(signature);
  }

  void write_identity(const WrittenCall& open) {
    if (!open.id.empty()) {
      append_quoted(list_.append(R"("id":)"), open.id);
      list_ += ',';
    }
    append_function_name(list_.append(R"("name":)"), open.call->name);
  }

  /// The responses get a turn to themselves. All else follows in another.
  void write_answers(std::span<const Item> items) {
    const std::vector<const Item*> others = match_results(calls_, items);
    for (const WrittenCall& open : calls_) write_response(open);
    end_turn();
    for (const WrittenCall& open : calls_) {
      if (open.result == nullptr) continue;
      for (const Attachment& attachment : open.result->attachments) {
        if (!fits_in_response(attachment)) write_media(attachment);
      }
    }
    for (const Item* item : others) {
      const auto* message = item->as<Message>();
      const auto* result = item->as<ToolResult>();
      write_text(message != nullptr ? message->text
                                    : concat({"The result of the call ", result->call_id, ":\n", result->text}));
      for (const Attachment& one : message != nullptr ? message->attachments : result->attachments) write_media(one);
    }
    end_turn();
  }

  void write_response(const WrittenCall& open) {
    begin_part() += R"("functionResponse":{)";
    write_identity(open);
    if (open.result == nullptr) {
      list_ += R"(,"response":{"error":"This call has not returned a result."}})";
      return end_part();
    }
    append_quoted(list_.append(R"(,"response":{"output":)"), open.result->text);
    list_ += '}';
    bool has_media = false;
    for (const Attachment& attachment : open.result->attachments) {
      if (!fits_in_response(attachment)) continue;
      append_media(list_.append(has_media ? ",{" : R"(,"parts":[{)"), attachment);
      list_ += '}';
      has_media = true;
    }
    list_ += has_media ? "]}" : "}";
    end_part();
  }

  std::string& list_;
  bool checks_signatures_;
  std::string_view role_;
  bool open_ = false;
  std::vector<WrittenCall> calls_;
};

template <bool ChecksSignatures>
void write_group(std::span<const Item> group, std::string& list) {
  ContentWriter(list, ChecksSignatures).write(group);
}

/// Whether the contents that were written for `items` end with the model's turn, or might.
inline bool ends_with_model(std::span<const Item> items) {
  for (auto item = items.rbegin(); item != items.rend() && is_model_output(*item); ++item) {
    const auto* call = item->as<ToolCall>();
    if (call != nullptr && call->form != CallForm::approval) return false;
  }
  return !items.empty() && is_model_output(items.back());
}

}  // namespace paddock::detail::gemini
