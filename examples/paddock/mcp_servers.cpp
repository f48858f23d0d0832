#include "mcp_servers.hpp"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <map>
#include <set>
#include <utility>

#include <paddock/mcp/command_credentials.hpp>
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

bool is_server_url(const std::vector<std::string>& words) {
  return words.size() == 1 && (words[0].starts_with("https://") || words[0].starts_with("http://"));
}

std::map<std::string, pd::Secret> secrets_of_server(const McpFlags& flags, int server) {
  std::map<std::string, pd::Secret> secrets;
  for (const auto& [owner, name] : flags.env.value_or(std::vector<McpVariable>())) {
    if (owner != server) continue;
    if (const auto equals = name.find('='); equals != std::string::npos) {
      throw UsageError("--mcp-env takes only a name, so that no value is stored: " + name.substr(0, equals) +
                       "=… paddock run --mcp-env " + name.substr(0, equals));
    }
    if (!pd::credentials_in({name}).empty()) throw UsageError("--mcp-env takes a variable's name, not its value");
    if (variable(name.c_str()).empty()) throw UsageError("--mcp-env " + in_quotes(name) + ": no such variable is set");
    secrets[name] = variable(name.c_str());
  }
  return secrets;
}

pd::McpServer make_server(const McpFlags& flags, int index, std::set<std::string>& names) {
  std::vector<std::string> words = split_command(flags.commands.at(static_cast<std::size_t>(index)));
  auto secrets = secrets_of_server(flags, index);
  const bool is_url = is_server_url(words);
  if (is_url && secrets.size() > 1) throw UsageError("--mcp-env: a server at a URL takes one, as its bearer token");
  const std::string stem = is_url ? "web" : server_name(words);
  std::string name = stem;
  for (int number = 2; !names.insert(name).second; ++number) name = stem + std::to_string(number);
  try {
    if (is_url)
      return {name,
              pd::McpHttp{.url = words[0], .bearer_token = secrets.empty() ? pd::Secret() : secrets.begin()->second}};
    return {name, pd::McpStdio{.command = std::move(words), .secrets = std::move(secrets), .cwd = flags.folder}};
  } catch (const pd::UserError& error) {
    throw UsageError(std::string("--mcp: ") + error.what());
  }
}

}  // namespace

std::vector<std::string> check_mcp_commands(const McpFlags& flags) {
  std::vector<std::string> warnings;
  for (const std::string& command : flags.commands) {
    const std::vector<std::string> words = split_command(command);
    const std::string remedy = is_server_url(words)
                                   ? "Put it in a variable, and give --mcp-env NAME, which sends it as the bearer token"
                                   : "Put it in a variable, and give --mcp-env NAME. If the server takes it only as an "
                                     "argument, write: --mcp 'sh -c \"exec SERVER --token $NAME\"'";
    for (const auto& [place, certain] : pd::credentials_in(words)) {
      const std::string where = on_one_line(place);
      if (certain) {
        throw UsageError(("--mcp: the command has a credential (" + where)
                             .append("), which would be stored with the run. ")
                             .append(remedy));
      }
      warnings.push_back(("--mcp: the command is stored with the run, and may have a credential (" + where)
                             .append("). ")
                             .append(remedy));
    }
  }
  return warnings;
}

void add_mcp_servers(const McpFlags& flags, const std::vector<Ask>& ask, pd::AgentSpec& agent) {
  if (flags.commands.empty()) {
    const char* other = flags.search.has_value() ? "--mcp-search" : "--mcp-output";
    throw UsageError(std::string(flags.env             ? "--mcp-env"
                                 : flags.allow.empty() ? other
                                                       : "--mcp-allow") +
                     " needs --mcp");
  }
  agent.options.tool_search.enabled = flags.search;
  const std::set<std::string> allowed(flags.allow.begin(), flags.allow.end());
  // A filter, since `allow` would have each server complain of the others' tools.
  pd::McpPolicy policy;
  if (flags.max_output_tokens) policy.all_tools.max_output_tokens = static_cast<std::size_t>(*flags.max_output_tokens);
  if (!allowed.empty()) {
    policy.filter = [allowed](pd::RunContext&, const pd::McpTool& tool) { return allowed.contains(tool.name); };
  }
  if (std::ranges::count(ask, Ask::mcp) != 0) policy.all_tools.needs_approval = true;
  // A server runs on the host, so its tools can do more than a command can.
  if (std::ranges::count(ask, Ask::shell) != 0)
    policy.ask_about = [](const pd::McpTool& tool) { return !tool.hints.read_only; };
  std::set<std::string> names;
  std::vector<pd::McpServer> servers;
  for (int index = 0; index < std::ssize(flags.commands); ++index) {
    agent.tool_sources.push_back(servers.emplace_back(make_server(flags, index, names)).with(policy).tool_source());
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
