// A sandbox agent that also uses an MCP server. The server runs on the host, outside the sandbox, so a person approves
// each call of a tool that the server does not call read-only.
//
//     mcp_sandbox "Look up the open tickets and write notes/tickets.md" ./ticket-server --stdio
#include <iostream>
#include <paddock/mcp/server.hpp>
#include <paddock/paddock.hpp>
namespace pd = paddock;

int main(int argc, char** argv) try {
  if (argc < 3) {
    std::cerr << "usage: mcp_sandbox TASK SERVER-COMMAND...\n";
    return 2;
  }
  const pd::McpServer server("tools", pd::McpStdio{.command = {argv + 2, argv + argc}});
  pd::McpPolicy policy{.all_tools = {.needs_approval = true}};
  for (const pd::McpTool& tool : server.tools()) policy.per_tool[tool.name].needs_approval = !tool.hints.read_only;

  const auto writer = pd::sandbox_agent<"writer">({.instructions = "Keep your notes in notes/."}, server.with(policy));
  const pd::Runner<pd::Isolated> runner{pd::OpenAI::from_env(), pd::Manifest{pd::dir("notes")}};
  auto result = runner.run(writer, argv[1]);
  while (result.paused()) {
    for (const pd::PendingApproval& call : result.pending()) {
      std::cout << pd::printable(call.tool + " " + call.arguments) << "\nAllow it? [y/N] " << std::flush;
      std::string answer;
      std::getline(std::cin, answer);
      answer == "y" ? result.approve(call.id) : result.reject(call.id);
    }
    result = runner.resume(writer, result);
  }
  std::cout << pd::printable(result.final_output + "\n" + result.diff());
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
