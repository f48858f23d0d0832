#pragma once

#include <algorithm>
#include <deque>
#include <iterator>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include <paddock/agent/model.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/paragraphs.hpp>
#include <paddock/detail/models/rebound_request.hpp>
#include <paddock/detail/models/recovery/change.hpp>
#include <paddock/detail/models/recovery/mended_history.hpp>
#include <paddock/detail/models/recovery/schema_changes.hpp>
#include <paddock/detail/models/recovery/setting_rules.hpp>
#include <paddock/detail/models/request_body.hpp>

namespace paddock::detail::recovery {

/// A request with changes applied. A change that matches nothing in it does nothing, and no change's text is ever
/// sent, so the changes need not be trusted.
class MendedRequest {
 public:
  MendedRequest(const ModelRequest& original, const Changes& changes, const Quirks& quirks)
      : quirks_(with_quirks_in(changes, quirks)),
        settings_(original.settings),
        history_(mend_history(original.input, changes)),
        request_(rebound(original, history_ ? history_->history() : original.input, settings_)) {
    for (const SettingRule& rule : setting_rules) {
      if (rule.field.reset != nullptr && changes.contains(rule.change(settings_))) rule.field.reset(settings_);
    }
    mend_tools(original, changes);
    if (quirks_.no_output_schema && !request_.output_schema.empty()) {
      add_instruction(schema_instruction(std::exchange(request_.output_schema, {})));
    }
  }
  MendedRequest(const MendedRequest&) = delete;
  MendedRequest& operator=(const MendedRequest&) = delete;

  [[nodiscard]] const ModelRequest& request() const { return request_; }
  [[nodiscard]] const Quirks& quirks() const { return quirks_; }
  [[nodiscard]] bool lost_images() const { return history_ && history_->lost_images(); }

 private:
  static std::optional<MendedHistory> mend_history(const History& input, const Changes& changes) {
    Changes relevant;
    std::ranges::copy_if(changes, std::inserter(relevant, relevant.end()), [](const Change& change) {
      return change.kind == Kind::attachment || change.kind == Kind::images || change.kind >= Kind::reasoning;
    });
    if (relevant.empty()) return std::nullopt;
    return std::optional<MendedHistory>(std::in_place, input, std::move(relevant));
  }

  void mend_tools(const ModelRequest& original, const Changes& changes) {
    std::string missing;
    tools_.reserve(original.tools.size());
    for (const ToolDefinition* tool : original.tools) {
      if (!leaves_out(changes, *tool)) {
        tools_.push_back(mended_tool(*tool, changes));
        continue;
      }
      if (!changes.contains({Kind::hidden_tool, tool->name})) missing.append(missing.empty() ? "" : ", ") += tool->name;
      if (settings_.tool_choice && settings_.tool_choice->name == tool->name) settings_.tool_choice.reset();
    }
    request_.tools = tools_;
    // Instructions would replace those of a stored prompt.
    if (missing.empty() || (request_.prompt != nullptr && request_.instructions.empty())) return;
    add_instruction(concat({"These tools are not available, because the model's server refused them: ", missing,
                            ". If the task needs one of them, say so."}));
  }

  const ToolDefinition* mended_tool(const ToolDefinition& tool, const Changes& changes) {
    const auto* function = std::get_if<FunctionInput>(&tool.input);
    if (function == nullptr) return &tool;
    FunctionInput input{.strict = false};
    if (changes.contains({Kind::plain_schema, tool.name})) {
      input.schema = dump_json(PlainSchema::of(read_schema(function->schema)));
    } else if (changes.contains({Kind::tool_schema, tool.name})) {
      input.schema = dump_json(corrected_schema(read_schema(function->schema)));
    }
    const std::string& current = input.schema.empty() ? function->schema : input.schema;
    if (quirks_.keeps_optional_fields && ascii::contains(current, "\"null\"")) {
      input.schema = dump_json(with_optional_fields(read_schema(current)));
    }
    if (input.schema.empty()) {
      if (!quirks_.no_strict || !function->strict) return &tool;
      input.schema = function->schema;
    }
    ToolDefinition& mended = mended_tools_.emplace_back(tool);
    mended.input = std::move(input);
    return &mended;
  }

  void add_instruction(const std::string& text) {
    instructions_ = std::string(request_.instructions);
    append_paragraph(instructions_, text);
    request_.instructions = instructions_;
  }

  Quirks quirks_;
  ModelSettings settings_;
  std::optional<MendedHistory> history_;
  std::deque<ToolDefinition> mended_tools_;
  std::vector<const ToolDefinition*> tools_;
  std::string instructions_;
  ModelRequest request_;
};

}  // namespace paddock::detail::recovery
