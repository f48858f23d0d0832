#pragma once

#include <cstddef>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <paddock/agent/tool_spec.hpp>
#include <paddock/detail/engine/search/catalog.hpp>
#include <paddock/detail/engine/search/loaded_tools.hpp>

namespace paddock::detail::tool_search {

inline std::size_t definition_bytes(const ToolDefinition& tool) {
  const auto* function = std::get_if<FunctionInput>(&tool.input);
  return tool.name.size() + tool.description.size() + (function != nullptr ? function->schema.size() : 0);
}

/// What decides which deferred tools a request declares.
struct Occasion {
  std::span<const Item> record{};
  bool server_searches = false;
  std::string_view chosen{};  ///< The tool that `tool_choice` names, if any.
};

/// The deferred tools of the active agent, and the tool that searches them.
class DeferredTools {
 public:
  DeferredTools() = default;
  DeferredTools(const DeferredTools&) = delete;  // the search tool refers to this object
  DeferredTools& operator=(const DeferredTools&) = delete;

  [[nodiscard]] const Catalog& catalog() const { return catalog_; }
  [[nodiscard]] const ToolSpec& search_tool() const { return search_tool_; }

  /// Takes the tools of a new turn, and a name for the search tool that no other tool has.
  void update(std::vector<Candidate> tools, std::string search_name) {
    catalog_ = Catalog(std::move(tools));
    search_tool_.definition.name = std::move(search_name);
    search_tool_.definition.description = catalog_.description();
  }

  /// Appends what a request declares after the tools that are always shown. It is valid until the next call.
  void offer(const Occasion& occasion, Definitions& offered) {
    copies_.clear();
    const auto add = [&](const ToolDefinition& tool, bool deferred) {
      if (tool.deferred != deferred) copies_.emplace_back(tool).deferred = deferred;
      offered.push_back(tool.deferred != deferred ? &copies_.back() : &tool);
    };
    if (occasion.server_searches && occasion.chosen != search_tool_.definition.name) {
      for (const Candidate& tool : catalog_.tools()) add(*tool.definition, tool.definition->name != occasion.chosen);
      return;
    }
    offered.push_back(&search_tool_.definition);
    loaded_.catch_up(occasion.record, catalog_, search_tool_.definition.name);
    const ToolDefinition* chosen = catalog_.find(occasion.chosen);
    for (const auto& entry : loaded_.entries()) {
      const ToolDefinition* tool = catalog_.find(entry.name);
      if (tool != nullptr) add(*tool, false);
      if (tool == chosen) chosen = nullptr;
    }
    if (chosen != nullptr) add(*chosen, false);  // its call will load it in the same place
  }

 private:
  Catalog catalog_;
  LoadedTools loaded_;
  std::deque<ToolDefinition> copies_;
  ToolSpec search_tool_{
      .definition = {.input = FunctionInput{std::string(search_schema), false}},
      .invoke = [this](ToolContext&, const std::string& arguments) { return ToolOutput{catalog_.answer(arguments)}; },
      .options = {.effect = Effect::idempotent}};
};

}  // namespace paddock::detail::tool_search
