#include "mcp_servers.hpp"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <set>
#include <utility>

#include <paddock/mcp/server.hpp>

namespace program {
namespace {

/// Splits as a shell does, by quotes and backslashes, and expands nothing.
std::vector<std::string> split_command(const std::string& command) {
  const auto refuse = [](const std::string& why) { throw UsageError("--mcp: " + why); };
  std::vector<std::string> words;
  bool in_word = false;
  char quote = 0;
  for (std::size_t i = 0; i < command.size(); ++i) {
    const char c = command[i];
    const auto is_among = [](char one, std::string_view some) { return some.find(one) != std::string_view::npos; };
    const bool escapes = c == '\\' && quote != '\'' && i + 1 < command.size();
    if (escapes && command[i + 1] == '\n') {
      ++i;
    } else if (quote == 0 && is_among(c, " \t\r\n")) {
      in_word = false;
    } else {
      if (!std::exchange(in_word, true)) words.emplace_back();
      if (escapes && (quote == 0 || is_among(command[i + 1], "\"\\$`"))) {
        words.back() += command[++i];
      } else if (quote == 0 ? is_among(c, "'\"") : c == quote) {
        quote = quote == 0 ? c : '\0';
      } else {
        words.back() += c;
      }
    }
  }
  if (quote != 0) refuse(std::string("the command has a ") + quote + " that is not closed");
  if (words.empty() || words[0].empty()) refuse("the command is empty");
  return words;
}

/// The first word that says what the server is, rather than how it is run.
std::string server_name(const std::vector<std::string>& words) {
  static const std::set<std::string> runners{"bash", "bun",    "bunx",    "deno", "docker", "env", "node", "npx",
                                             "pipx", "python", "python3", "run",  "sh",     "uv",  "uvx"};
  for (const std::string& word : words) {
    std::string name = std::filesystem::path(word).filename();
    name = name.substr(0, name.find_first_of(".@"));
    const auto is_plain = [](unsigned char c) { return c < 128 && (std::isalnum(c) != 0 || c == '_' || c == '-'); };
    if (!name.empty() && name[0] != '-' && std::ranges::all_of(name, is_plain) && !runners.contains(name) &&
        word.find('=') == std::string::npos) {
      return name;
    }
  }
  return "mcp";
}

pd::McpServer make_server(const std::string& command, const McpFlags& flags, std::set<std::string>& names) {
  std::vector<std::string> words = split_command(command);
  const bool is_url = words.size() == 1 && (words[0].starts_with("https://") || words[0].starts_with("http://"));
  const std::string stem = is_url ? "web" : server_name(words);
  std::string name = stem;
  for (int number = 2; !names.insert(name).second; ++number) name = stem + std::to_string(number);
  try {
    if (is_url) return {name, pd::McpHttp{.url = words[0]}};
    return {name, pd::McpStdio{.command = std::move(words), .cwd = flags.folder}};
  } catch (const pd::UserError& error) {
    throw UsageError(std::string("--mcp: ") + error.what());
  }
}

}  // namespace

void add_mcp_servers(const McpFlags& flags, pd::AgentSpec& agent) {
  if (flags.commands.empty()) throw UsageError("--mcp-allow needs --mcp");
  const std::set<std::string> allowed(flags.allow.begin(), flags.allow.end());
  // A filter, since `allow` would have each server complain of the others' tools.
  pd::McpPolicy policy;
  if (!allowed.empty()) {
    policy.filter = [allowed](pd::RunContext&, const pd::McpTool& tool) { return allowed.contains(tool.name); };
  }
  std::set<std::string> names;
  std::vector<pd::McpServer> servers;
  for (const std::string& command : flags.commands) {
    agent.tool_sources.push_back(servers.emplace_back(make_server(command, flags, names)).with(policy).tool_source());
  }
  if (allowed.empty()) return;
  agent.options.hooks.on_agent_start = [servers, allowed](pd::RunContext& run) {
    std::set<std::string> unknown = allowed;
    for (const pd::McpServer& server : servers) {
      for (const pd::McpTool& tool : server.tools(run.stop())) unknown.erase(tool.name);
    }
    for (const std::string& name : unknown) run.warn("--mcp-allow " + in_quotes(name) + ": no server has such a tool");
  };
}

}  // namespace program
