#pragma once

#include <paddock/agent/capability.hpp>

namespace paddock::detail {

PADDOCK_INLINE void add_tool(std::vector<ToolSpec>& tools, ToolSpec&& tool) { tools.push_back(std::move(tool)); }

}  // namespace paddock::detail
