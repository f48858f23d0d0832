#pragma once

#include <cstdint>
#include <string_view>
#include <variant>

#include <paddock/agent/model.hpp>
#include <paddock/detail/core/fnv.hpp>

namespace paddock::detail::anthropic {

/// Newer models bind a thinking block to the instructions, tools and messages that came before it, and refuse it once
/// any of them has changed. This is a digest of those, which is kept with the block.
class Binding {
 public:
  Binding() = default;

  /// Covers all of `request` but its history.
  explicit Binding(const ModelRequest& request) {
    add(request.instructions);
    add(request.output_schema);
    for (const ToolDefinition* tool : request.tools) {
      if (tool->deferred) continue;
      add(tool->name);
      add(tool->description);
      if (const auto* function = std::get_if<FunctionInput>(&tool->input)) add(function->schema);
    }
    // These models are asked for a forced call in their instructions.
    const auto& choice = request.settings.tool_choice;
    if (choice && choice->mode == ToolChoice::Mode::required) add("required");
    if (choice && choice->mode == ToolChoice::Mode::named) add(choice->name);
  }

  void add(std::string_view text) {
    hash_.add(text);
    hash_.add_number(text.size());
  }

  [[nodiscard]] std::uint64_t value() const { return hash_.short_value(); }

  bool operator==(const Binding&) const = default;

 private:
  Fnv1a hash_;
};

}  // namespace paddock::detail::anthropic
