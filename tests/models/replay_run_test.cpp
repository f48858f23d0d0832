#include <filesystem>
#include <future>
#include <latch>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include <paddock/backends/isolated.hpp>
#include <paddock/backends/unix_local.hpp>
#include <paddock/capabilities/compaction.hpp>
#include <paddock/capabilities/memory.hpp>
#include <paddock/compose/agent_tool.hpp>
#include <paddock/compose/sandbox_agent.hpp>
#include <paddock/models/openai.hpp>
#include <paddock/models/replay.hpp>

#include "capabilities/learner.hpp"
#include "support/agents.hpp"
#include "support/model_server.hpp"

namespace replay_run_test {
namespace {

namespace fs = std::filesystem;
using support::contains;
using support::read_file;
using support::write_file;

script::Reply exec(const std::string& command) {
  return script::call("exec_command", pd::Json{{"cmd", command}}.dump());
}

/// What follows the first `label` in `text`, up to one of `ends`.
std::string after(std::string_view text, std::string_view label, std::string_view ends = "\n") {
  text.remove_prefix(text.find(label) + label.size());
  return std::string(text.substr(0, text.find_first_of(ends)));
}

std::string last_result(const pd::ModelRequest& request) {
  const auto* result = request.input.items().back().as<pd::ToolResult>();
  return result != nullptr ? result->text : "";
}

struct Scene {
  support::TempDir folder;
  fs::path file = folder / "run.json";

  [[nodiscard]] fs::path demo_project(std::string_view name) const {
    fs::path project = folder / name;
    fs::create_directories(project);
    fs::copy(fs::path(PADDOCK_SOURCE_DIR) / "examples/demo/project", project, fs::copy_options::recursive);
    return project;
  }
};

/// Changes the working folder while it lives.
struct WorkingFolder {
  fs::path before = fs::current_path();

  explicit WorkingFolder(const fs::path& folder) { fs::current_path(folder); }
  WorkingFolder(const WorkingFolder&) = delete;
  WorkingFolder& operator=(const WorkingFolder&) = delete;
  ~WorkingFolder() {
    std::error_code ignored;
    fs::current_path(before, ignored);
  }
};

TEST_CASE("the demo is recorded once, and replayed from another folder with no server") {
  const Scene scene;
  const auto fix = [&](const fs::path& project, const pd::ModelOptions& server) {
    const WorkingFolder inside(project);
    const pd::RecordOrReplay model(scene.file, [&] { return pd::OpenAI(server); });
    const pd::Runner<pd::Isolated> runner{model, pd::Manifest{pd::local_dir(".", "."), pd::read_only<"tests">}};
    const auto fixer = pd::sandbox_agent<"fixer">({.instructions = "Make the smallest correct change."});
    auto result = runner.run(fixer, "`sh tests/run.sh` fails. Fix it.");
    model.finish();
    result.apply();
    return result.final_output;
  };
  const fs::path first = scene.demo_project("first");
  {
    const support::ModelServer server{
        exec("cat ordinal.sh; sh tests/run.sh; ls -la . tests; pwd; date"),
        script::custom_call("apply_patch",
                            "*** Begin Patch\n*** Update File: ordinal.sh\n@@\n case \"$1\" in\n"
                            "+  *11 | *12 | *13) suffix=th ;;\n   *1) suffix=st ;;\n*** End Patch\n"),
        exec("cd " + first.string() + " && sh tests/run.sh"), script::say("Fixed.")};
    CHECK(fix(first, server.options()) == "Fixed.");
    CHECK_THAT(read_file(scene.file), contains("PASS: 10 of 10") && !contains(scene.folder.path().string()) &&
                                          !contains(server.options().api_key.reveal()));
  }
  const fs::path second = scene.demo_project("another/deeper/folder");
  CHECK(fix(second, {}) == "Fixed.");
  CHECK_THAT(read_file(second / "ordinal.sh"), contains("*11 | *12 | *13"));

  const fs::path third = scene.demo_project("edited");
  write_file(third / "ordinal.sh", read_file(third / "ordinal.sh") + "# A new line\n");
  CHECK_ERROR(fix(third, {}), pd::ReplayMismatchError, "exchange 2 of");
}

TEST_CASE("replayed calls use this run's session, commit, temporary file and workspace") {
  support::require_program("git");
  const Scene scene;
  const pd::ScriptedModel real([](const pd::ModelRequest& request) {
    const std::string result = last_result(request);
    std::string workspace = after(request.instructions, "The workspace is ");
    workspace.pop_back();
    switch (request.input.size() / 2) {
      case 0:
        return script::call("exec_command", R"({"cmd":"read a; echo got $a","tty":true,"yield_time_ms":0})");
      case 1:
        return script::call("write_stdin", R"({"chars":"yes\n","yield_time_ms":20000,"session_id":)" +
                                               after(result, "session ID ") + "}");
      case 2:
        return exec(
            "git init -q -b main . && f=$(mktemp) && echo $f >a && git add a && "
            "git -c user.name=Ann -c user.email=ann@example.com commit -qm One && git log && echo file $f");
      case 3:
        return exec("cd " + workspace + " && rm " + after(result, "file ") + " && git cat-file -t " +
                    after(result, "commit ").substr(0, 8));
      default:
        return script::say(after(result, "Output:\n"));
    }
  });
  const auto run = [](const pd::AnyModel& model) {
    return pd::Runner<pd::UnixLocal>{model}.run(pd::sandbox_agent<"a">({}), "Go.").final_output;
  };
  CHECK(run(pd::RecordingModel(real, scene.file)) == "commit");
  CHECK_THAT(read_file(scene.file), contains("got yes") && !contains("unix-local-") && !contains("Ann <"));
  const pd::ReplayModel replay(scene.file);
  CHECK(run(replay) == "commit");
  replay.check_all_used();
}

TEST_CASE("a mismatch in a nested agent reaches the test") {
  const Scene scene;
  const auto run = [](const pd::AnyModel& model, const std::string& instructions) {
    const auto inner = pd::agent<"inner">({.instructions = instructions});
    return pd::Runner{model}.run(pd::agent<"boss">({}, pd::as_tool<"helper">(inner, "Helps.")), "Go.").final_output;
  };
  const pd::ScriptedModel real{script::call("helper", R"({"input":"Sum it."})"), script::say("3"), script::say("ok")};
  run(pd::RecordingModel(real, scene.file), "Add.");
  CHECK(run(pd::ReplayModel(scene.file), "Add.") == "ok");
  CHECK_ERROR(run(pd::ReplayModel(scene.file), "Subtract."), pd::ReplayMismatchError,
              "in the instructions:\n  expected: Add.\n  actual:   Subtract.");
}

TEST_CASE("compaction and memory are replayed from another folder, and their mismatches reach the test") {
  const Scene scene;
  int turns = 0;
  int summaries = 0;
  const pd::ScriptedModel real([&](const pd::ModelRequest& request) {
    if (!request.output_schema.empty()) return learner::reply(request);
    if (request.tools.empty()) return script::say("Summary " + std::to_string(++summaries));
    return ++turns > 8 ? script::say("Done.") : script::say(std::string(900, 'w')) + exec("pwd; seq 400; date");
  });
  const auto run = [&](const pd::AnyModel& model, std::string_view name, const char* keep, const char* learn) {
    const auto agent = pd::sandbox_agent<"a">({}, pd::Shell{}, pd::Filesystem{}, pd::Memory{.extra_prompt = learn},
                                              pd::Compaction{.threshold = 5000, .extra_prompt = keep});
    const pd::Runner<pd::Isolated> runner{model, pd::Manifest{pd::local_dir("repo", scene.demo_project(name))}};
    return runner.run(agent, "LESSON-a").final_output;
  };
  run(pd::RecordingModel(real, scene.file), "one", "Keep.", "Learn.");
  REQUIRE(summaries > 0);
  CHECK_THAT(read_file(scene.file), contains("<new_notes>"));
  const pd::ReplayModel replay(scene.file);
  // Every path has the same length, since the size of a request decides when it is compacted.
  CHECK(run(replay, "a/b", "Keep.", "Learn.") == "Done.");
  replay.check_all_used();
  CHECK_ERROR(run(pd::ReplayModel(scene.file), "two", "Drop.", "Learn."), pd::ReplayMismatchError, "Drop.");
  CHECK_ERROR(run(pd::ReplayModel(scene.file), "six", "Keep.", "Forget."), pd::ReplayMismatchError, "Forget.");
}

TEST_CASE("a run with a tool search, a repair and a token limit is replayed with all three") {
  const Scene scene;
  const auto run = [](const pd::AnyModel& model) {
    const auto page = pd::tool<"read_page">("Reads.", [] { return std::string(8000, 'x'); }, {.defer_loading = true});
    const auto agent = pd::agent<"a">({.settings = {.temperature = 0.5}}, page);
    return pd::RunState(pd::Runner{model}.run(agent, "Go.", {.hooks = pd::Compaction{}.hooks()})).data().at;
  };
  const support::ModelServer server{
      support::fault::status(400, "Unsupported parameter: 'temperature' is not supported with this model."),
      script::call("search_tools", R"({"query":"page"})"),
      script::call("read_page"),
      script::call("read_page"),
      support::fault::status(429, "Request too large for m on tokens per min (TPM): Limit 4000, Requested 4500."),
      script::say("Summary."),
      script::say("Done."),
      script::say("Done."),
      script::say("Done.")};
  const auto recorded = run(pd::RecordingModel(pd::OpenAI(server.options()), scene.file));
  const pd::ReplayModel replay(scene.file);
  const auto replayed = run(replay);
  replay.check_all_used();
  CHECK(replayed.final_output == recorded.final_output);
  CHECK_THAT(replayed.repairs.value().at(0).subject, contains("temperature"));
  CHECK(replayed.token_limits.value().at(0).tokens == 4000);
  CHECK(replayed.rewrites > 0);
  CHECK(replayed.usage == recorded.usage);
}

TEST_CASE("concurrent runs share one recording, and are replayed in another order") {
  const Scene scene;
  const pd::ScriptedModel real([](const pd::ModelRequest& request) {
    const std::string number = request.input.items().front().as<pd::Message>()->text;
    const std::string sum = last_result(request);
    return sum.empty() ? script::call("add", R"({"a":100,"b":)" + number + "}") : script::say(sum);
  });
  const auto run_all = [](const pd::AnyModel& model, const std::vector<int>& numbers) {
    const pd::Runner runner{model};
    const auto agent = pd::agent<"a">({}, support::add_tool());
    std::vector<std::future<std::string>> answers;
    answers.reserve(numbers.size());
    for (const int number : numbers) {
      answers.push_back(std::async(std::launch::async,
                                   [&, number] { return runner.run(agent, std::to_string(number)).final_output; }));
    }
    for (std::size_t i = 0; i < numbers.size(); ++i) CHECK(answers[i].get() == std::to_string(100 + numbers[i]));
  };
  run_all(pd::RecordingModel(real, scene.file), {1, 2, 3, 4, 5, 5});
  const pd::ReplayModel replay(scene.file);
  run_all(replay, {5, 4, 3, 5, 2, 1});
  replay.check_all_used();
}

TEST_CASE("a request that a parallel guardrail cancelled is cancelled in the replay too") {
  const Scene scene;
  const auto run = [](const pd::AnyModel& model, std::latch& asked) {
    const pd::InputGuardrail guardrail{.name = "topic", .check = [&](pd::RunContext&, std::span<const pd::Item>) {
                                         asked.wait();
                                         return pd::Verdict::trip("off topic");
                                       }};
    pd::Runner{model}.run(pd::agent<"a">({}), "Go.", {.input_guardrails = {guardrail}});
  };
  std::latch asked(1);
  const pd::ScriptedModel real([&](const pd::ModelRequest&) {
    asked.count_down();
    return script::hang();
  });
  CHECK_THROWS_AS(run(pd::RecordingModel(real, scene.file), asked), pd::InputTripwireError);
  CHECK_THAT(read_file(scene.file), contains(R"("type": "cancelled")"));
  const pd::ReplayModel replay(scene.file);
  CHECK_THROWS_AS(run(replay, asked), pd::InputTripwireError);
  replay.check_all_used();
}

}  // namespace
}  // namespace replay_run_test
