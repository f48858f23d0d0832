#pragma once

#include <cstdint>
#include <string_view>
#include <variant>

#include <paddock/agent/model.hpp>

namespace paddock::detail::anthropic {

/// Newer models bind a thinking block to the instructions, tools and messages that came before it, and refuse it once
/// any of them has changed. This is a digest (FNV-1a) of those, which is kept with the block.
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
    constexpr std::uint64_t prime = 0x100'0000'01b3;
    for (const char c : text) digest_ = (digest_ ^ static_cast<unsigned char>(c)) * prime;
    digest_ = (digest_ ^ text.size()) * prime;
  }

  /// Short enough that every JSON reader keeps it exact.
  [[nodiscard]] std::uint64_t value() const { return digest_ >> 11U; }

  bool operator==(const Binding&) const = default;

 private:
  std::uint64_t digest_ = 0xcbf2'9ce4'8422'2325;
};

}  // namespace paddock::detail::anthropic
