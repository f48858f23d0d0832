#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include <paddock/core/error.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/models/anthropic/attachments.hpp>
#include <paddock/detail/models/anthropic/binding.hpp>
#include <paddock/detail/models/anthropic/blocks.hpp>
#include <paddock/detail/models/transcript.hpp>

namespace paddock::detail::anthropic {

/// A group is an exchange: what the model said, and all that followed until it spoke again.
inline bool is_same_exchange(const Item& first, const Item& second) {
  return is_model_output(first) || !is_model_output(second);
}

/// Writes any history as messages that the server accepts: roles alternate, each call has a unique id and is answered
/// at once, and no block is blank. The last message is left open, since the next group may add to it.
class MessageWriter final : public StatefulWriter {
 public:
  enum class Side : std::uint8_t { none, user, assistant };

  /// What the rest of the request needs to know of the messages.
  struct State {
    Side side = Side::none;
    std::optional<std::size_t> last_user_end{};  ///< The offset of the closing brace of the last block from the user.
    std::optional<std::size_t> previous_user_end{};  ///< The same, before the model's last reply.
    bool in_tool_loop = false;                       ///< The last message from the user holds results.
    bool loop_began_with_thinking = false;
    bool has_search_results = false;
    std::vector<std::string> open_server_calls{};
    std::string container{};
    std::string container_expiry{};
    std::optional<Binding> binding{};  ///< Of all that has been written, if the model binds its thinking.
  };

  explicit MessageWriter(const Quirks& quirks) : quirks_(quirks) {}

  static std::unique_ptr<StatefulWriter> make(const Quirks& quirks) { return std::make_unique<MessageWriter>(quirks); }

  [[nodiscard]] const State& state() const { return state_; }

  bool rewind(const ModelRequest& request) override {
    if (quirks_.binds_thinking && Binding(request) != first_binding_) return false;
    state_ = before_last_group_;
    for (const std::string& id : group_ids_) used_ids_.erase(id);
    group_ids_.clear();
    if (found_tools_.empty()) return true;
    std::size_t still_offered = 0;
    for (const ToolDefinition* tool : request.tools) {
      if (missing_tools_.contains(tool->name)) return false;
      still_offered += found_tools_.count(tool->name);
    }
    return still_offered + missing_tools_.size() == found_tools_.size();
  }

  void write(std::span<const Item> group, bool is_last, const ModelRequest& request, std::string& list) override {
    if (quirks_.binds_thinking && !state_.binding) state_.binding = first_binding_ = Binding(request);
    if (is_last) before_last_group_ = state_;
    group_ids_.clear();
    calls_.clear();
    list_ = &list;
    const auto reply =
        group.first(static_cast<std::size_t>(std::ranges::find_if_not(group, is_model_output) - group.begin()));
    std::span<const Item> rest = group.subspan(reply.size());
    if (reply.empty()) rest = rest.subspan(leading_instructions(rest).size());

    write_reply(reply, rest, request);
    for (const Item& item : group.subspan(reply.size())) add_to_binding(item);
    write_results(rest);
    for (const Item& item : rest) {
      if (const auto* message = item.as<Message>()) write_caller_message(*message);
    }
    // A last message from the assistant would be taken as the start of the answer, which newer models refuse.
    const auto resumes = [&] { return rest.empty() && !reply.empty() && can_resume(reply); };
    if (state_.side != Side::user && !resumes()) write_filler();
  }

 private:
  static bool is_pause(const Item& item) {
    const auto* opaque = item.as<Opaque>();
    return opaque != nullptr && opaque->type == pause_type;
  }

  /// The server refuses to continue from text that ends in white space.
  [[nodiscard]] bool can_resume(std::span<const Item> reply) const {
    if (state_.side != Side::assistant || !is_pause(reply.back())) return false;
    const Message* message = reply.size() < 2 ? nullptr : reply[reply.size() - 2].as<Message>();
    return message == nullptr || message->text.empty() || !is_blank(message->text.substr(message->text.size() - 1));
  }

  /// Earlier thinking is not part of what a block is bound to.
  void add_to_binding(const Item& item) {
    if (state_.binding && item.as<Reasoning>() == nullptr) state_.binding->add(item.json());
  }

  void begin_message(Side side) {
    if (state_.side != Side::none) *list_ += "]},";
    *list_ += side == Side::user ? R"({"role":"user","content":[)" : R"({"role":"assistant","content":[)";
    state_.side = side;
  }

  template <class Write>
  void add_user_block(const Write& write_block) {
    if (state_.side == Side::user) {
      *list_ += ',';
    } else {
      begin_message(Side::user);
      state_.in_tool_loop = !calls_.empty();
    }
    write_block(*list_);
    state_.last_user_end = list_->size() - 1;
  }

  void write_filler() {
    add_user_block([](std::string& out) { append_text_block(out, "Continue."); });
  }

  /// Starts a block of the assistant's. Thinking waits for the block that it leads to, since no message may end in it.
  std::string& next_reply_block() {
    if (state_.side == Side::assistant) {
      *list_ += ',';
    } else {
      if (state_.side == Side::none) write_filler();
      if (!state_.in_tool_loop) state_.loop_began_with_thinking = !thinking_.empty();
      state_.previous_user_end = state_.last_user_end;
      begin_message(Side::assistant);
    }
    list_->append(thinking_);
    thinking_.clear();
    return *list_;
  }

  void write_reply(std::span<const Item> reply, std::span<const Item> rest, const ModelRequest& request) {
    const auto is_opaque = [](const Item& item) { return item.as<Opaque>() != nullptr; };
    const std::set<std::string_view> unfinished =
        std::ranges::any_of(reply, is_opaque) ? abandoned_server_calls(reply, rest) : std::set<std::string_view>();
    std::optional<Binding> asked = state_.binding;
    for (const Item& item : reply) {
      add_to_binding(item);
      if (is_pause(item)) asked = state_.binding;
      if (const auto* message = item.as<Message>()) {
        write_answer(*message, member(kept_in(item), "parts"));
      } else if (const auto* call = item.as<ToolCall>()) {
        if (call->form != CallForm::approval) write_call(*call);
      } else if (const auto* reasoning = item.as<Reasoning>()) {
        const Json& binding = member(kept_in(item), "binding");
        if (!asked || binding.is_null() || binding == asked->value()) add_thinking(*reasoning, kept_in(item));
      } else if (item.as<Opaque>()->type == "compaction") {
        throw UserError("a Responses server has compacted this history, and Anthropic's API cannot read the result");
      } else if (!unfinished.contains(string_member(member(kept_in(item), "block"), "id"))) {
        write_server_block(kept_in(item), request);
      }
    }
    thinking_.clear();
  }

  /// The ids of the server's calls that have no result and will get none. The server finishes a call in its next reply
  /// only after a pause, or after the results of the client's calls with nothing else.
  static std::set<std::string_view> abandoned_server_calls(std::span<const Item> reply, std::span<const Item> rest) {
    std::set<std::string_view> open;
    std::set<std::string_view> abandoned;
    bool calls_client = false;
    for (const Item& item : reply) {
      const Json& block = member(kept_in(item), "block");
      if (is_server_call(block)) open.insert(string_member(block, "id"));
      if (is_server_result(block)) {
        open.erase(string_member(block, "tool_use_id"));
        abandoned.erase(string_member(block, "tool_use_id"));
      }
      if (is_pause(item) && &item != &reply.back()) abandoned.merge(open);
      calls_client = calls_client || item.as<ToolCall>() != nullptr;
    }
    const bool only_results =
        std::ranges::all_of(rest, [](const Item& item) { return item.as<ToolResult>() != nullptr; });
    if (!(calls_client ? only_results : rest.empty() && is_pause(reply.back()))) abandoned.merge(open);
    return abandoned;
  }

  /// Reasoning from another provider has no signature, and would be refused.
  void add_thinking(const Reasoning& reasoning, const Json& kept) {
    const std::string_view signature = string_member(kept, "signature");
    if (const std::string_view data = string_member(kept, "redacted"); !data.empty()) {
      append_quoted(thinking_.append(R"({"type":"redacted_thinking","data":)"), data);
    } else if (!signature.empty() || (quirks_.translates_to_chat && !kept.is_null())) {
      append_quoted(thinking_.append(R"({"type":"thinking","thinking":)"), reasoning.text);
      append_quoted(thinking_.append(R"(,"signature":)"), signature);
    } else {
      return;
    }
    thinking_ += "},";
  }

  void write_answer(const Message& message, const Json& parts) {
    const std::string_view text = message.text.empty() ? message.refusal : message.text;
    // The parts no longer describe a text that has been edited.
    if (!parts.is_array() || parts.empty() || member(parts.back(), "end") != text.size()) {
      if (!is_blank(text)) append_text_block(next_reply_block(), text);
      return;
    }
    std::size_t begin = 0;
    for (const Json& part : parts) {
      if (member(part, "block").is_object()) next_reply_block() += dump_json(member(part, "block"));
      if (!member(part, "end").is_number_unsigned()) continue;
      const std::size_t end = std::clamp(member(part, "end").get<std::size_t>(), begin, text.size());
      const std::string_view piece = text.substr(begin, end - begin);
      begin = end;
      if (is_blank(piece)) continue;
      append_text_block(next_reply_block(), piece);
      if (const Json& citations = member(part, "citations"); state_.has_search_results && citations.is_array()) {
        list_->insert(list_->size() - 1, R"(,"citations":)" + dump_json(citations));
      }
    }
  }

  void write_call(const ToolCall& call) {
    std::string id = legal_name(call.id);
    // Some servers give every call the same id. The count of ids so far makes it unique, and is the same on a resume.
    for (std::size_t count = used_ids_.size(); !used_ids_.insert(id).second; ++count) {
      const std::string suffix = "_" + std::to_string(count);
      id = legal_name(call.id).substr(0, limits::anthropic_name_length - suffix.size()) + suffix;
    }
    std::string& out = next_reply_block();
    out.append(R"({"type":"tool_use","id":")").append(id).append(R"(","name":")").append(legal_name(call.name));
    out.append(R"(","input":)").append(call.arguments) += '}';
    group_ids_.push_back(id);
    calls_.push_back({&call, std::move(id)});
  }

  void write_server_block(const Json& kept, const ModelRequest& request) {
    if (const Json& container = member(kept, "container"); container.is_object()) {
      state_.container = string_member(container, "id");
      state_.container_expiry = string_member(container, "expires_at");
    }
    const Json& block = member(kept, "block");
    if (!block.is_object()) return;
    if (is_server_call(block)) state_.open_server_calls.emplace_back(string_member(block, "id"));
    if (is_server_result(block) && std::erase(state_.open_server_calls, string_member(block, "tool_use_id")) == 0)
      return;
    if (string_member(block, "type") == "web_search_tool_result") state_.has_search_results = true;
    const bool names_tools = member(member(block, "content"), "tool_references").is_array();
    next_reply_block() += names_tools ? dump_json(with_offered_tools_only(block, request)) : dump_json(block);
  }

  /// The server refuses a search result that names a tool which the request lacks, as it may after a handoff.
  Json with_offered_tools_only(Json block, const ModelRequest& request) {
    std::erase_if(block["content"]["tool_references"].get_ref<Json::array_t&>(), [&](const Json& reference) {
      const std::string_view name = string_member(reference, "tool_name");
      const bool missing = find_tool_definition(request, name) == nullptr;
      found_tools_.emplace(name);
      if (missing) missing_tools_.emplace(name);
      return missing;
    });
    return block;
  }

  /// Results come first in the user's message. One that answers no call of the reply follows as text.
  void write_results(std::span<const Item> rest) {
    const std::vector<const Item*> others = match_results(calls_, rest);
    for (const WrittenCall& call : calls_) add_user_block([&](std::string& out) { append_result(out, call); });
    for (const Item* item : others) {
      const auto* stray = item->as<ToolResult>();
      if (stray == nullptr) continue;
      write_caller_message(
          {.text = "An earlier tool call returned:\n" + stray->text, .attachments = stray->attachments});
    }
  }

  void append_result(std::string& out, const WrittenCall& call) const {
    out.append(R"({"type":"tool_result","tool_use_id":")").append(call.id).append(R"(","content":)");
    if (call.result == nullptr) {
      out += R"("This call has no result. Its outcome is unknown.","is_error":true)";
    } else if (call.result->attachments.empty()) {
      append_quoted(out, is_blank(call.result->text) ? "(no output)" : std::string_view(call.result->text));
    } else {
      out += '[';
      if (!is_blank(call.result->text)) append_text_block(out, call.result->text);
      for (const Attachment& attachment : call.result->attachments) {
        AttachmentWriter(attachment, quirks_, out.append(out.back() == '[' ? "" : ",")).write();
      }
      out += ']';
    }
    out += '}';
  }

  void write_caller_message(const Message& message) {
    if (is_blank(message.text) && message.attachments.empty()) return;
    // A server that translates would put this before the results, if they shared a message.
    const bool stands_alone = quirks_.translates_to_chat && !calls_.empty();
    if (stands_alone) state_.side = Side::assistant;
    if (!is_blank(message.text)) {
      add_user_block([&](std::string& out) {
        if (message.role == Role::user) return append_text_block(out, message.text);
        append_text_block(out, concat({"<system>\n", message.text, "\n</system>"}));
      });
    }
    for (const Attachment& attachment : message.attachments) {
      add_user_block([&](std::string& out) { AttachmentWriter(attachment, quirks_, out).write(); });
    }
  }

  Quirks quirks_;
  State state_;
  State before_last_group_;
  Binding first_binding_;
  std::unordered_set<std::string> used_ids_;
  std::set<std::string, std::less<>> found_tools_;    // by the server's searches
  std::set<std::string, std::less<>> missing_tools_;  // those of them that the request did not offer

  // These belong to the group that is being written.
  std::string* list_ = nullptr;
  std::vector<std::string> group_ids_;
  std::vector<WrittenCall> calls_;
  std::string thinking_;
};

}  // namespace paddock::detail::anthropic
