#pragma once

#include <paddock/agent/team.hpp>

#include <string_view>

namespace paddock {
namespace detail {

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

/// What a graph's language puts around the label of one kind of node, and around the target of an edge to it.
struct GraphMarks {
  std::string_view node_start;
  std::string_view node_end;
  std::string_view arrow;
  std::string_view edge_end;
};

/// Nodes get made-up ids, so that a name is only ever a quoted label.
inline std::string draw_team(std::span<const AgentSpec> team, std::string_view reference_start,
                             const GraphMarks& of_agent, const GraphMarks& of_tool) {
  std::string out;
  const auto id = [&](const AgentSpec& agent) { return "a" + std::to_string(&agent - team.data()); };
  for (const auto& agent : team) {
    out += concat({"  ", id(agent), of_agent.node_start, graph_label(agent.name, reference_start), of_agent.node_end});
    std::size_t tools = 0;
    const auto add_tool = [&](std::string_view name) {
      const std::string tool_id = concat({id(agent), "t", std::to_string(tools++)});
      out += concat({"  ", tool_id, of_tool.node_start, graph_label(name, reference_start), of_tool.node_end});
      out += concat({"  ", id(agent), of_tool.arrow, tool_id, of_tool.edge_end});
    };
    for_each_tool(agent, [&](const ToolSpec& tool) { add_tool(tool.definition.name); });
    for (const auto& source : agent.tool_sources) add_tool(source.name);
  }
  for (const auto& agent : team) {
    for (const auto& handoff : agent.handoffs) {
      const auto* target = find_agent(team, handoff.agent);
      if (target != nullptr) out += concat({"  ", id(agent), of_agent.arrow, id(*target), of_agent.edge_end});
    }
  }
  return out;
}

}  // namespace detail

PADDOCK_INLINE std::string to_graphviz(std::span<const AgentSpec> team) {
  constexpr detail::GraphMarks agent{" [label=", ", shape=box];\n", " -> ", ";\n"};
  constexpr detail::GraphMarks tool{" [label=", "];\n", " -> ", " [style=dotted];\n"};
  return "digraph team {\n" + detail::draw_team(team, "&#", agent, tool) + "}\n";
}

PADDOCK_INLINE std::string to_mermaid(std::span<const AgentSpec> team) {
  constexpr detail::GraphMarks agent{"[", "]\n", " --> ", "\n"};
  constexpr detail::GraphMarks tool{"([", "])\n", " -.-> ", "\n"};
  return "flowchart TD\n" + detail::draw_team(team, "#", agent, tool);
}

}  // namespace paddock
