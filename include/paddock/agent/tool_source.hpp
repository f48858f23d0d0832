#pragma once

#include <concepts>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/agent/tool_spec.hpp>

namespace paddock {

/// Tools that are known only at run time and may change, such as those of an MCP server. It is a part of an agent, and
/// so is any type with `ToolSource tool_source() const`.
struct ToolSource {
  std::string name{};  ///< Unique among an agent's sources. It qualifies the names of tools that clash.
  /// Called before each model call, and on resuming. The tools may have any names, as long as they differ.
  std::function<std::vector<ToolSpec>(RunContext&)> list{};
};

namespace detail {

template <class T>
concept HasToolSource = requires(const T& part) {
  { part.tool_source() } -> std::same_as<ToolSource>;
};

struct SourcedTool {
  const ToolSource* source = nullptr;
  ToolSpec spec{};  ///< Under the name that the model sees.
};

/// Returns `name` if model APIs accept it, and otherwise a similar valid name that includes a hash of it.
PADDOCK_INLINE std::string fit_tool_name(std::string_view name);

/// Lists the tools of `sources`. A tool whose name is used by another, or is in `taken`, is renamed `source__name`,
/// whatever the order of sources and tools. Throws UserError if that name clashes too.
PADDOCK_INLINE std::vector<SourcedTool> list_sourced_tools(std::span<const ToolSource> sources,
                                                           std::span<const std::string_view> taken, RunContext& run);

}  // namespace detail
}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/agent/tool_source.ipp>
#endif
