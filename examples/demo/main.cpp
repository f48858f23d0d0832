// An agent fixes the failing test of a small project, inside an isolated sandbox. The project itself stays as it is.

#include <cstdlib>
#include <iostream>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include <paddock/backends/isolated.hpp>
#include <paddock/compose/sandbox_agent.hpp>
#include <paddock/models/environment.hpp>
#include <paddock/models/openai.hpp>
#include <paddock/run/runner.hpp>

#include "script_server.hpp"

namespace pd = paddock;

namespace {

constexpr const char* test_command = "sh tests/run.sh";

bool is_set(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && *value != '\0';
}

const char* vendor_of(pd::ModelApi api) {
  if (api == pd::ModelApi::anthropic) return "Anthropic";
  return api == pd::ModelApi::gemini ? "Google" : "OpenAI";
}

void print_indented(std::string_view text) {
  std::istringstream lines(pd::printable(text));
  for (std::string line; std::getline(lines, line);) std::cout << "    " << line << '\n';
}

pd::AnyModel choose_model(std::optional<demo::ScriptServer>& server) {
  const std::vector<pd::ModelApi> apis = pd::apis_in_env();
  if (apis.size() == 1) {
    pd::AnyModel model = pd::model_from_env(apis.front());
    const char* url = pd::variables_of(apis.front()).base_url;
    std::cout << "The model is " << model.traits().name << ", at " << (is_set(url) ? url : vendor_of(apis.front()))
              << ".\n";
    return model;
  }
  std::cout
      << (apis.empty() ? "No key is set" : "Both Anthropic's and Gemini's variables are set")
      << ", so the model is a bundled script, served at " << server.emplace().url() << ".\n"
      << "The HTTP, the sandbox, the patch and the test runs are real.\n"
      << "To use a real model, set one of OPENAI_API_KEY, ANTHROPIC_API_KEY, GEMINI_API_KEY and OPENAI_BASE_URL.\n";
  return pd::OpenAI({.base_url = server->url(), .model = "script", .http = {.proxy = ""}, .custom_tools = true});
}

bool test_passes(const pd::Session& sandbox) {
  std::cout << "$ " << test_command << '\n';
  const pd::ExecResult result = sandbox.exec(test_command);
  print_indented(result.out.text() + result.err.text());
  return result.ok();
}

pd::RunOptions shown_in(const pd::Session& sandbox, int& step) {
  pd::RunOptions options{.max_turns = 30, .deltas = false, .sandbox = {.session = sandbox}};
  options.on_event = [&step](const pd::Event& event) {
    if (const auto* started = std::get_if<pd::ToolStarted>(&event)) {
      std::cout << '[' << ++step << "] " << started->call.name << '\n';
      print_indented(started->call.arguments);
    }
    if (const auto* output = std::get_if<pd::CommandOutput>(&event)) print_indented(output->text);
  };
  return options;
}

bool run_demo() {
  std::optional<demo::ScriptServer> server;
  const pd::Runner<pd::Isolated> runner{choose_model(server)};
  // The test is read-only, so the only way to pass it is to fix the code.
  const pd::Session sandbox =
      pd::open_sandbox(pd::Isolated{}, pd::Manifest{pd::local_dir(".", PADDOCK_DEMO_PROJECT), pd::read_only<"tests">});

  std::cout << "\n== Before, in an isolated copy of examples/demo/project\n";
  if (test_passes(sandbox)) {
    std::cout << "The test passes already, so there is nothing to show.\n";
    return false;
  }

  std::cout << "\n== The agent\n";
  int step = 0;
  const auto fixer = pd::sandbox_agent<"fixer">({.instructions = "Make the smallest correct change."});
  const auto result = runner.run(fixer, std::string("`") + test_command + "` fails. Fix it.", shown_in(sandbox, step));
  std::cout << '[' << ++step << "] final\n";
  print_indented(result.final_output);

  std::cout << "\n== After\n";
  const bool fixed = test_passes(sandbox);
  std::cout << "\n== The diff\n" << pd::printable(result.diff()) << '\n';
  std::cout << (fixed ? "The test passes. Try your own: build/bin/paddock run --workspace DIR \"TASK\"\n"
                      : "The test still fails.\n");
  return fixed;
}

}  // namespace

int main() {
  std::cout << std::unitbuf;
  try {
    return run_demo() ? EXIT_SUCCESS : EXIT_FAILURE;
  } catch (const std::exception& error) {
    std::cerr << "demo: " << pd::printable(error.what()) << '\n';
    return EXIT_FAILURE;
  }
}
