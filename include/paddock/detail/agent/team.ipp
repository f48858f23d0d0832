#pragma once

#include <paddock/agent/team.hpp>

#include <string_view>

namespace paddock {
namespace detail {

/// Walks a team's graph. Nodes get made-up ids, so that a name is only ever a quoted label.
template <class Node, class Edge>
void walk_team(std::span<const AgentSpec> team, Node node, Edge edge) {
  const auto id = [&](const AgentSpec& agent) { return "a" + std::to_string(&agent - team.data()); };
  for (const auto& agent : team) {
    node(id(agent), agent.name, false);
    std::size_t tools = 0;
    const auto add_tool = [&](std::string_view name) {
      const std::string tool_id = concat({id(agent), "t", std::to_string(tools++)});
      node(tool_id, name, true);
      edge(id(agent), tool_id, true);
    };
    for_each_tool(agent, [&](const ToolSpec& tool) { add_tool(tool.definition.name); });
    for (const auto& source : agent.tool_sources) add_tool(source.name);
  }
  for (const auto& agent : team) {
    for (const auto& handoff : agent.handoffs) {
      if (const auto* target = find_agent(team, handoff.agent)) edge(id(agent), id(*target), false);
    }
  }
}

/// Both languages read numeric character references in labels; Mermaid's lack the ampersand.
inline std::string graph_label(std::string_view name, std::string_view reference_start) {
  constexpr std::string_view special = "\"\\&#<>`\n\r";
  std::string label = "\"";
  for (const char c : name) {
    const bool plain = special.find(c) == std::string_view::npos;
    label += plain ? std::string(1, c) : concat({reference_start, std::to_string(int{c}), ";"});
  }
  return label + '"';
}

}  // namespace detail

PADDOCK_INLINE std::string to_graphviz(std::span<const AgentSpec> team) {
  std::string out = "digraph team {\n";
  detail::walk_team(
      team,
      [&](std::string_view id, std::string_view name, bool tool) {
        out +=
            detail::concat({"  ", id, " [label=", detail::graph_label(name, "&#"), tool ? "];\n" : ", shape=box];\n"});
      },
      [&](std::string_view from, std::string_view to, bool tool) {
        out += detail::concat({"  ", from, " -> ", to, tool ? " [style=dotted];\n" : ";\n"});
      });
  return out + "}\n";
}

PADDOCK_INLINE std::string to_mermaid(std::span<const AgentSpec> team) {
  std::string out = "flowchart TD\n";
  detail::walk_team(
      team,
      [&](std::string_view id, std::string_view name, bool tool) {
        out += detail::concat({"  ", id, tool ? "([" : "[", detail::graph_label(name, "#"), tool ? "])\n" : "]\n"});
      },
      [&](std::string_view from, std::string_view to, bool tool) {
        out += detail::concat({"  ", from, tool ? " -.-> " : " --> ", to, "\n"});
      });
  return out;
}

}  // namespace paddock
