#pragma once

#include <paddock/agent/tool_source.hpp>

#include <algorithm>
#include <map>
#include <utility>

#include <paddock/core/name.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/io/crypto.hpp>

namespace paddock::detail {

PADDOCK_INLINE std::string fit_tool_name(std::string_view name) {
  if (is_tool_name(name)) return std::string(name);
  constexpr std::size_t hash_digits = 8;
  std::string likeness(name.substr(0, limits::tool_name_length - hash_digits - 1));
  std::ranges::replace_if(likeness, [](char c) { return !is_word_char(c) && c != '-'; }, '_');
  return concat({likeness, "_", sha256(name).hex().substr(0, hash_digits)});
}

/// Lists a source's tools in the order that the run first saw them in, and any new ones after those, by name. A server
/// may list them in any order, and a new order would be a new prefix to the prompt cache.
inline std::vector<ToolSpec> list_in_first_order(const ToolSource& source, RunContext& run) {
  std::vector<ToolSpec> tools = source.list(run);
  if (tools.empty()) return tools;
  std::string names;
  for (const ToolSpec& tool : tools) names.append(tool.definition.name) += '\n';
  const std::string first = run.services().first_text(concat({"tools of ", run.agent(), " from ", source.name}), names);
  if (first == names) return tools;
  std::map<std::string_view, std::size_t> ranks;
  for (const std::string_view name : ascii::split(first, "\n")) ranks.emplace(name, ranks.size());
  std::ranges::sort(tools, {}, [&](const ToolSpec& tool) {
    const auto found = ranks.find(tool.definition.name);
    return std::pair(found != ranks.end() ? found->second : ranks.size(), std::string_view(tool.definition.name));
  });
  return tools;
}

PADDOCK_INLINE std::vector<SourcedTool> list_sourced_tools(std::span<const ToolSource> sources,
                                                           std::span<const std::string_view> taken, RunContext& run) {
  std::vector<SourcedTool> tools;
  for (const ToolSource& source : sources) {
    for (ToolSpec& tool : list_in_first_order(source, run)) tools.push_back({&source, std::move(tool)});
  }

  // A qualified name may displace a tool that has it as its own, which is then qualified in turn.
  std::map<std::string, const ToolSource*> qualified;  // null for the agent's own
  std::multimap<std::string, SourcedTool*> plain;
  for (const std::string_view name : taken) qualified.emplace(name, nullptr);
  for (SourcedTool& tool : tools) plain.emplace(fit_tool_name(tool.spec.definition.name), &tool);
  std::vector<std::string> contested;
  for (const auto& [name, tool] : plain) {
    if (plain.count(name) > 1 || qualified.contains(name)) contested.push_back(name);
  }
  while (!contested.empty()) {
    const auto rival = plain.extract(contested.back());
    if (!rival) {
      contested.pop_back();
      continue;
    }
    auto& [source, spec] = *rival.mapped();
    std::string& name = spec.definition.name;
    name = fit_tool_name(concat({source->name, "__", name}));
    if (const auto [holder, fresh] = qualified.emplace(name, source); !fresh) {
      const std::string other = holder->second != nullptr ? holder->second->name : std::string(run.agent());
      throw UserError(concat({"'", source->name, "' and '", other, "' both have a tool that would be named '", name,
                              "'. Rename one of them, or leave the tool out with allow or block"}));
    }
    contested.push_back(name);
  }
  for (const auto& [name, tool] : plain) tool->spec.definition.name = name;
  return tools;
}

}  // namespace paddock::detail
