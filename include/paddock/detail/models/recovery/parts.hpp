#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <paddock/detail/models/recovery/sender.hpp>

namespace paddock::detail::recovery {

/// Something in a request that a server may refuse, and that the request can do without. The caller's messages and the
/// instructions are not parts, so no search can touch them.
struct Part {
  enum class Type : std::uint8_t { setting, substitute, attachment, tool, hosted_tool, item };

  Type type = Type::item;
  std::string label{};               ///< For the warning.
  std::vector<Change> steps{};       ///< From the mildest on. The last removes the part, unless it is a substitute.
  std::vector<std::string> names{};  ///< What an error might call this very part, in lower case.
  std::string_view words{};          ///< How it might name the setting, or parts of this kind; separated by `|`.
  bool is_suspect = false;           ///< It is new since the last accepted request, or visibly faulty.
  bool is_image = false;
  std::size_t bytes = 0;
  bool is_settled = false;  ///< A change for it has been found.

  [[nodiscard]] bool is_setting() const { return type == Type::setting || type == Type::substitute; }
  [[nodiscard]] bool is_content() const { return !is_setting() && type != Type::hosted_tool; }

  [[nodiscard]] const Change* step(Kind kind) const {
    const auto found = std::ranges::find(steps, kind, &Change::kind);
    return found != steps.end() ? &*found : nullptr;
  }
};

/// How strongly an error points at a part, from the strongest on.
enum class Suspicion : std::uint8_t { named, new_and_hinted, hinted, faulty, recent, none };

inline bool holds_word(std::string_view text, std::string_view word) {
  const auto is_word_at = [&](std::size_t at) {
    return at < text.size() && (ascii::is_letter(text[at]) || ascii::is_digit(text[at]) || text[at] == '_');
  };
  if (word.empty()) return false;
  for (std::size_t at = text.find(word); at != std::string_view::npos; at = text.find(word, at + 1)) {
    if ((at == 0 || !is_word_at(at - 1)) && !is_word_at(at + word.size())) return true;
  }
  return false;
}

/// `error` is from `text_of`.
inline Suspicion suspicion_of(const Part& part, std::string_view error) {
  using enum Suspicion;
  if (std::ranges::any_of(part.names, [&](const std::string& name) { return holds_word(error, name); })) return named;
  if (holds_any(error, part.words)) return part.is_setting() ? named : part.is_suspect ? new_and_hinted : hinted;
  if (!part.is_suspect) return none;
  return part.type == Part::Type::item ? recent : faulty;
}

/// Lists the parts of a request: those of its history from the oldest on, its tools, then its settings.
class PartLister {
 public:
  /// `known` are the changes that the request already has.
  [[nodiscard]] static std::vector<Part> list(const Sender& sender, const ModelRequest& request, const Changes& known) {
    PartLister lister(sender, request, known);
    lister.add_history();
    for (std::size_t i = 0; i < request.tools.size(); ++i) lister.add_tool(*request.tools[i], i);
    for (const SettingRule& rule : setting_rules) lister.add_setting(rule);
    return std::move(lister.parts_);
  }

 private:
  PartLister(const Sender& sender, const ModelRequest& request, const Changes& known)
      : request_(request), known_(known) {
    const std::string unchanged = sender.fingerprint(request, known);
    for (const SettingRule& rule : setting_rules) {
      if (!rule.concerns(request)) continue;
      if (sender.fingerprint(request, with(known, rule.change(request.settings))) != unchanged) {
        effective_.insert(rule.name);
      }
    }
  }

  void add(Part part) {
    if (known_.contains(part.steps.back()) || !seen_.insert(part.steps.back()).second) return;
    std::erase_if(part.steps, [&](const Change& step) { return known_.contains(step); });
    parts_.push_back(std::move(part));
  }

  /// Adds the rule `name` to the part's steps, if it would change the request.
  void offer(Part& part, std::string_view name) const {
    if (effective_.contains(name)) part.steps.push_back(find_setting_rule(name)->change(request_.settings));
  }

  static void name_by_index(Part& part, std::string_view list, std::size_t index) {
    part.names.push_back(concat({list, "[", std::to_string(index), "]"}));
    part.names.push_back(concat({list, ".", std::to_string(index)}));
  }

  void add_setting(const SettingRule& rule) {
    const bool removes = rule.use == SettingRule::Use::removal;
    if (!effective_.contains(rule.name) || rule.words.empty()) return;
    Part part{.type = removes ? Part::Type::setting : Part::Type::substitute, .words = rule.words};
    offer(part, rule.milder);
    offer(part, rule.name);
    add(std::move(part));
  }

  void add_tool(const ToolDefinition& tool, std::size_t index) {
    if (leaves_out(known_, tool)) return;
    const bool hosted = std::holds_alternative<HostedInput>(tool.input);
    Part part{.type = hosted ? Part::Type::hosted_tool : Part::Type::tool,
              .label = concat({"the tool '", printable(tool.name), "'"}),
              .names = {ascii::lower(tool.name)},
              .bytes = tool.name.size() + tool.description.size()};
    name_by_index(part, "tools", index);
    name_by_index(part, "function_declarations", index);
    if (std::holds_alternative<TextInput>(tool.input)) offer(part, "custom_tools");
    if (const auto* function = std::get_if<FunctionInput>(&tool.input);
        function != nullptr && !function->schema.empty()) {
      const Json schema = read_schema(function->schema);
      const Json corrected = corrected_schema(schema);
      const bool is_faulty = corrected != schema;
      part.is_suspect = is_faulty && !known_.contains({Kind::tool_schema, tool.name});
      part.bytes += function->schema.size();
      if (is_faulty || function->strict) part.steps.push_back({Kind::tool_schema, tool.name});
      if (with_optional_fields(schema) != schema) offer(part, "optional_fields");
      if (PlainSchema::of(schema) != corrected) part.steps.push_back({Kind::plain_schema, tool.name});
    }
    part.steps.push_back({Kind::tool, tool.name});
    part.steps.push_back({Kind::hidden_tool, tool.name});
    add(std::move(part));
  }

  void add_history() {
    const auto items = request_.input.items();
    std::size_t last_reply = items.size();  // the server has accepted all that comes before it
    while (last_reply > 0 && !is_model_output(items[last_reply - 1])) --last_reply;
    for (std::size_t begin = 0; begin < items.size();) {
      const Round round = Round::first_of(items.subspan(begin));
      begin += round.size();
      is_new_ = begin >= last_reply;
      round.message != nullptr ? add_attachments(round.message->as<Message>()->attachments, "a message", false)
                               : add_round(round);
    }
  }

  void add_round(const Round& round) {
    const bool reasons = std::ranges::any_of(
        round.reply, [](const Item& item) { return item.as<Reasoning>() != nullptr || !item.extra().is_null(); });
    bool has_opaque = false;  // the first stands for all of the reply's
    std::vector<const Item*> results = addresses_of(round.results);
    for (const Item& item : round.reply) {
      const auto* call = item.as<ToolCall>();
      const Item* result = call != nullptr ? take_result(results, *call) : nullptr;
      if (!is_removable(item) || (item.as<Opaque>() != nullptr && std::exchange(has_opaque, true))) continue;
      const std::string subject = subject_of(item);
      Part part = item_part(item);
      offer(part, "reasoning_content");
      if (reasons) part.words = "signature|encrypted|thinking|reasoning";
      if (reasons || ascii::contains(item.json(), "\"id\":")) part.steps.push_back({Kind::reasoning, subject});
      if (call != nullptr) {
        part.label = concat({"a past call of '", printable(call->name), "'"});
        part.names.push_back(ascii::lower(call->id));
        if (call->form == CallForm::custom) offer(part, "custom_tools");
        if (!Json::accept(call->arguments)) offer(part, "json_arguments");
        part.steps.push_back({Kind::call, subject});
      }
      if (result != nullptr) add_result_steps(part, *result);
      part.steps.push_back({Kind::item, subject});
      add(std::move(part));
    }
    for (const Item* result : results) {
      if (!is_removable(*result)) continue;
      Part part{.label = "a past call", .names = {ascii::lower(result->as<ToolResult>()->call_id)}, .is_suspect = true};
      add_result_steps(part, *result);
      add(std::move(part));
    }
  }

  [[nodiscard]] Part item_part(const Item& item) const {
    Part part{.label = "a past reply", .is_suspect = is_new_, .bytes = item.json().size()};
    name_by_index(part, "input", static_cast<std::size_t>(&item - request_.input.items().data()));
    return part;
  }

  void add_result_steps(Part& part, const Item& item) {
    const ToolResult& result = *item.as<ToolResult>();
    const std::string subject = subject_of(item);
    if (result.text.size() > 2 * limits::long_result_bytes) part.steps.push_back({Kind::long_result, subject});
    part.steps.push_back({Kind::result, subject});
    if (!known_.contains({Kind::result, subject})) {
      part.bytes += known_.contains({Kind::long_result, subject}) ? limits::long_result_bytes : result.text.size();
    }
    add_attachments(result.attachments, "the result of " + part.label, true);
  }

  void add_attachments(std::span<const Attachment> attachments, const std::string& place, bool in_result) {
    for (const Attachment& attachment : attachments) {
      const bool image = attachment.kind == Attachment::Kind::image;
      if (image && has_any(known_, Kind::images)) continue;
      Part part{.type = Part::Type::attachment,
                .label = concat({image ? "an image in " : "a document in ", place}),
                .words = image ? "image|vision|multimodal" : "file|pdf|document",
                .is_suspect = is_new_,
                .is_image = image,
                .bytes = attachment.url.size()};
      if (in_result) offer(part, "result_attachments");
      part.steps.push_back({Kind::attachment, subject_of(attachment)});
      add(std::move(part));
    }
  }

  const ModelRequest& request_;
  const Changes& known_;
  std::set<std::string_view> effective_;  // the rules that would change the request
  Changes seen_;                          // equal items are one part, since one change covers them all
  bool is_new_ = false;
  std::vector<Part> parts_;
};

/// Says what a change does to the part with this label. Empty if it needs no warning.
inline std::string describe(const Change& change, std::string_view label) {
  switch (change.kind) {
    case Kind::setting:
      return std::string(find_setting_rule(change.subject)->warning);
    case Kind::images:
      return "all images are left out";
    case Kind::tool_schema:
      return concat({"the schema of ", label, " is corrected and is not strict"});
    case Kind::plain_schema:
      return concat({"the schema of ", label, " is simplified"});
    case Kind::reasoning:
      return concat({"the reasoning, signatures and ids of ", label, " are left out"});
    case Kind::call:
      return concat({label, " is sent as text"});
    case Kind::long_result:
      return concat({"the result of ", label, " is shortened"});
    case Kind::result:
      return concat({"the result of ", label, " is left out"});
    default:
      return concat({label, " is left out"});
  }
}

}  // namespace paddock::detail::recovery
