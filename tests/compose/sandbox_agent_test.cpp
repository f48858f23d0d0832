#include <latch>

#include <paddock/detail/platform/this_process.hpp>
#include <paddock/paddock.hpp>
#include <paddock/run/limits.hpp>

#include "support/agents.hpp"
#include "support/model_server.hpp"

namespace sandbox_agent_test {

using namespace support;

script::Reply shell(const std::string& command) {
  return script::call("exec_command", pd::Json{{"cmd", command}}.dump());
}

script::Reply patch(const std::string& body) {
  return script::custom_call("apply_patch", "*** Begin Patch\n" + body + "*** End Patch\n");
}

/// Runs `command`, then answers with what it printed: the script itself knows nothing of the workspace.
pd::ScriptedModel::Responder echoing(const std::string& command) {
  return [command](const pd::ModelRequest& request) {
    const auto* result = request.input.items().back().as<pd::ToolResult>();
    return result != nullptr && result->text.starts_with("Chunk ID") ? script::say(result->text) : shell(command);
  };
}

/// A user's own backend, which counts the sandboxes that it starts.
struct Counting {
  static constexpr std::string_view name = "counting";
  static constexpr pd::Feature features = pd::Isolated::features;
  int* started = nullptr;

  [[nodiscard]] std::unique_ptr<pd::SessionDriver> create(const pd::ManifestSpec& manifest,
                                                          const std::stop_token& stop) const {
    ++*started;
    return pd::Isolated().create(manifest, stop);
  }
};

TEST_CASE("naming any capability replaces the default pack") {
  const auto tools_of = [](const auto& agent) {
    const pd::ScriptedModel model{script::say("ok")};
    pd::Runner<pd::Isolated>{model}.run(agent, "go");
    return model.requests()[0].tool_names();
  };
  CHECK(tools_of(pd::sandbox_agent<"a">({}, add_tool())) ==
        Lines{"view_image", "apply_patch", "exec_command", "write_stdin", "add"});
  CHECK(tools_of(pd::sandbox_agent<"a">({}, pd::Shell{})) == Lines{"exec_command", "write_stdin"});
  CHECK(pd::sandbox_agent<"a">().spec().capabilities.back().name == "Compaction");
}

TEST_CASE("a summary of a README quotes text that exists only in the workspace", "[acceptance]") {
  const TempDir project;
  const std::string motto = "motto-" + pd::detail::random_hex(16);
  write_file(project / "README.md", "# Kites\n" + motto + "\n");
  const ModelServer server([](const ReceivedRequest& request) -> ServerStep {
    const pd::Json last = request.json()["input"].back();
    return last.contains("output") ? script::say("It says: " + last["output"].get<std::string>())
                                   : shell("cat repo/README.md");
  });
  const pd::Runner<pd::Isolated> runner{pd::OpenAI(server.options()),
                                        pd::Manifest{pd::local_dir("repo", project.path())}};

  CHECK_THAT(runner.run(pd::sandbox_agent<"reader">(), "Summarise the README.").final_output, contains(motto));
  CHECK_THAT(server.requests()[0].json().dump(), !contains(motto));
}

TEST_CASE("after a handoff, the reviewer has the objective and reads the workspace", "[acceptance]") {
  const pd::ScriptedModel reviewing(echoing("cat change.txt"));
  const pd::Team team{
      pd::agent<"triage">({}, pd::handoff<"reviewer">),
      pd::sandbox_agent<"reviewer">({.model = reviewing}, pd::Manifest{pd::file("change.txt", "off by one")})};
  const pd::Runner<pd::Isolated> runner{pd::ScriptedModel{script::call("transfer_to_reviewer")}};
  const auto result = runner.run(team, "Review the change.");

  CHECK(result.agent() == "reviewer");
  CHECK(result.turns() == 3);
  CHECK(outline(reviewing.requests()[0].input)[0] == "user Review the change.");
  CHECK_THAT(result.final_output, contains("off by one"));
}

TEST_CASE("a blocking guardrail that trips costs no request and no sandbox", "[acceptance]") {
  int started = 0;
  const ModelServer server{script::say("fine")};
  const pd::Runner<Counting> runner{pd::OpenAI(server.options()), Counting{&started}};
  const auto verdict = [](pd::RunContext&, std::span<const pd::Item> input) {
    return outline(input)[0] == "user bad" ? pd::Verdict::trip("no") : pd::Verdict::allow();
  };
  const auto agent = pd::sandbox_agent<"a">({}, pd::InputGuardrail{"gate", verdict, true});

  CHECK_THROWS_AS(runner.run(agent, "bad"), pd::InputTripwireError);
  CHECK(server.requests().empty());
  CHECK(started == 0);
  runner.run(agent, "good");
  CHECK(started == 1);
}

TEST_CASE("a run with a test gate completes only once the tests pass in its sandbox", "[acceptance]") {
  const pd::OutputGuardrail<> gate{"tests", [](pd::RunContext& run, const std::string&) {
                                     const auto tests =
                                         run.sandbox().exec("grep -q fixed code || ! cat code", run.stop());
                                     return tests.ok() ? pd::Verdict::allow() : pd::Verdict::reject(tests.out.text());
                                   }};
  const pd::ScriptedModel model{script::say("Done."), shell("echo fixed > code"), script::say("Done now.")};
  const pd::Runner<pd::Isolated> runner{model, pd::Manifest{pd::file("code", "a fault")}};
  CHECK(runner.run(pd::sandbox_agent<"fixer">({}, gate), "go").final_output == "Done now.");
  CHECK_THAT(outline(model.requests()[1].input).back(), contains("a fault"));
}

TEST_CASE("a saved run that is given up leaves no workspace") {
  const auto agent = pd::sandbox_agent<"a">({}, pd::Shell{.exec_command = {.needs_approval = true}});
  const pd::ScriptedModel model{shell("true")};
  const pd::Runner<pd::Isolated> runner{model};
  std::optional<pd::RunState> state = runner.run(agent, "go");
  const std::string saved = state->to_json();
  const std::filesystem::path workspace = state->sandbox().host_path().value();
  if (GENERATE(true, false)) {
    state = pd::RunState::from_json(saved);
    CHECK(pd::Runner{model}.discard(*state).size() == 1);  // this runner has no backend
  }
  REQUIRE(exists(workspace));

  CHECK(runner.discard(*state).empty());
  CHECK_FALSE(exists(workspace));
  CHECK(runner.discard(*state).empty());
  CHECK_THROWS_AS(runner.resume(agent, pd::RunState::from_json(saved)), pd::SandboxGoneError);
}

TEST_CASE("discarding a run spares the caller's session, and refuses a stored run") {
  const pd::Session session = pd::open_sandbox(pd::Isolated());
  const pd::Runner<pd::Isolated> runner{pd::ScriptedModel{script::say("ok")}};
  pd::RunState state = runner.run(pd::sandbox_agent<"a">(), "go", {.sandbox = {.session = session}});
  runner.discard(state);
  CHECK(session.exec("true").ok());
  state.data().at.revision = 1;
  CHECK_ERROR(runner.discard(state), pd::UserError, "RunStore::remove");
}

TEST_CASE("a sandbox agent has a higher turn limit") {
  const pd::ScriptedModel model([](const pd::ModelRequest&) { return call_add(); });
  const auto run = [&] { pd::Runner<pd::Isolated>{model}.run(pd::sandbox_agent<"a">({}, add_tool()), "go"); };
  CHECK(state_of<pd::MaxTurnsError>(run).turns() == pd::limits::sandbox_turns);
}

struct Futile {
  static constexpr pd::Name capability = "Futile";
  static void on_overflow(pd::RunContext&, pd::Turn& turn) { turn.new_history = {pd::Message{.text = "shorter"}}; }
};

TEST_CASE("a request that stays too long is sent again only so often") {
  const pd::ScriptedModel model(
      [](const pd::ModelRequest&) { return script::fail(pd::ContextLengthError("long", 400)); });
  CHECK_THROWS_AS(pd::Runner<pd::Isolated>{model}.run(pd::sandbox_agent<"a">({}, Futile{}), "go"),
                  pd::ContextLengthError);
  CHECK(std::ssize(model.requests()) == pd::limits::overflow_retries + 1);
}

TEST_CASE("the result, or the error, keeps the agent's files") {
  const TempDir project;
  write_file(project / "a.txt", "old\n");
  const bool fails = GENERATE(false, true);
  const pd::ScriptedModel model{patch("*** Update File: repo/a.txt\n-old\n+new\n"),
                                fails ? script::fail(pd::ModelTimeoutError("slow")) : script::say("ok")};
  const pd::Runner<pd::Isolated> runner{model, pd::Manifest{pd::local_dir("repo", project.path())}};
  const auto run = [&] { return runner.run(pd::sandbox_agent<"a">(), "go"); };
  std::filesystem::path folder;
  const auto check = [&](const pd::RunState& state) {
    folder = *state.sandbox().host_path();
    CHECK(state.sandbox().read("repo/a.txt") == "new\n");
    CHECK_THAT(state.diff(), contains("-old\n+new\n"));
    CHECK(read_file(project / "a.txt") == "old\n");
    state.apply();
  };
  fails ? check(state_of<pd::ModelTimeoutError>(run)) : check(run());
  CHECK(read_file(project / "a.txt") == "new\n");
  CHECK((fails || !std::filesystem::exists(folder)));  // the script keeps its error, and so the run
}

TEST_CASE("the run's manifest replaces the runner's, which replaces the agent's") {
  const auto manifest = [](const char* text) { return pd::Manifest{pd::file("who", text)}; };
  const auto agent = pd::sandbox_agent<"a">({}, manifest("agent"));
  const pd::ScriptedModel model([](const pd::ModelRequest&) { return script::say("ok"); });
  const pd::Runner<pd::Isolated> runner{model, manifest("runner")};
  CHECK(pd::Runner<pd::Isolated>{model}.run(agent, "go").sandbox().read("who") == "agent");
  CHECK(runner.run(agent, "go").sandbox().read("who") == "runner");
  CHECK(runner.run(agent, "go", {.sandbox = {.manifest = manifest("run")}}).sandbox().read("who") == "run");
}

TEST_CASE("no agent's manifest is silently ignored") {
  const auto first =
      pd::sandbox_agent<"a">({.model = pd::ScriptedModel(echoing("cat who"))}, pd::Manifest{pd::file("who", "first")});
  const auto second = pd::sandbox_agent<"b">({}, pd::Manifest{pd::file("who", "second")});
  const pd::ScriptedModel model{script::call("ask", R"({"input":"go"})"), script::say("ok"), script::say("ok")};
  const pd::Runner<pd::Isolated> runner{model};
  runner.run(pd::agent<"boss">({}, pd::as_tool<"ask">(first, "")), "go");
  CHECK_THAT(model.requests()[1].tool_results()[0], contains("first"));
  CHECK(runner.run(pd::Team{pd::sandbox_agent<"bare">(), second}, "go").sandbox().read("who") == "second");
  CHECK_ERROR(runner.run(pd::Team{first, second}, "go"), pd::UserError, "different manifests");
}

TEST_CASE("a run leaves the caller's session running, and ends the processes of its own") {
  const auto start = shell("sleep 600 >/dev/null 2>&1 & echo $! > pid");
  const pd::Runner<pd::Isolated> runner{pd::ScriptedModel{start, script::say("ok"), start, script::say("ok")}};
  const auto alive = [](const pd::Session& session) {
    // A restart reuses process ids, so the pattern must not match the command that holds it.
    return session.exec("grep -q '60[0]' /proc/$(cat pid)/cmdline").exit_code == 0;
  };
  const auto agent = pd::sandbox_agent<"a">();

  const pd::Session session = pd::open_sandbox(pd::Isolated());
  runner.run(agent, "go", {.sandbox = {.session = session}});
  CHECK(alive(session));
  CHECK_FALSE(alive(runner.run(agent, "go").sandbox()));
}

TEST_CASE("a run's cwd is where commands and patches start") {
  const pd::ScriptedModel model{patch("*** Add File: x\n+1\n") + shell("pwd"), script::say("ok")};
  const pd::Runner<pd::Isolated> runner{model, pd::Manifest{pd::dir("sub")}};
  const auto agent = pd::sandbox_agent<"a">();
  CHECK(runner.run(agent, "go", {.sandbox = {.cwd = "sub"}}).sandbox().read("sub/x") == "1\n");
  CHECK_THAT(model.requests()[1].tool_results()[1], contains("/workspace/sub"));
  CHECK_ERROR(runner.run(agent, "go", {.sandbox = {.cwd = "nope"}}), pd::UserError, "'nope' is not a directory");
}

TEST_CASE("tool guardrails cover commands and patches") {
  const pd::ToolGuardrail no_x{"no_x", [](pd::ToolContext& call) {
                                 const bool names_x = call.call().arguments.find("x.txt") != std::string::npos;
                                 return names_x ? pd::Verdict::reject("not x") : pd::Verdict::allow();
                               }};
  const pd::ScriptedModel model{shell("touch x.txt") + patch("*** Add File: x.txt\n+1\n") + shell("touch y.txt"),
                                script::say("ok")};
  const auto result = pd::Runner<pd::Isolated>{model}.run(pd::sandbox_agent<"a">({}, no_x), "go");
  CHECK_FALSE(result.sandbox().stat("x.txt"));
  CHECK(result.sandbox().stat("y.txt"));
}

TEST_CASE("a command's output streams, and cancelling it leaves no process") {
  const std::string mark = "600." + std::to_string(std::random_device()());
  const auto running = [&] {
    return std::ranges::any_of(std::filesystem::directory_iterator("/proc"), [&](const auto& entry) {
      std::string line;
      return std::getline(std::ifstream(entry.path() / "cmdline"), line) && line.find(mark) != std::string::npos;
    });
  };
  const pd::Runner<pd::Isolated> runner{pd::ScriptedModel{shell("setsid sleep " + mark + " & echo up; wait")}};
  const auto run = runner.stream(pd::sandbox_agent<"a">(), "go");
  const auto watch = [&] {
    for (const pd::Event& event : run) {
      if (!std::holds_alternative<pd::CommandOutput>(event)) continue;
      CHECK(running());
      run.cancel();
    }
  };
  CHECK_THROWS_AS(watch(), pd::CancelledError);
  CHECK_FALSE(running());
}

TEST_CASE("spans name the sandbox") {
  const auto result = pd::Runner<pd::Isolated>{pd::ScriptedModel(echoing("true"))}.run(pd::sandbox_agent<"a">(), "go");
  Lines named;
  for (const pd::Span& span : result.trace().spans) {
    if (const auto* tool = std::get_if<pd::ToolSpan>(&span.data)) named.push_back(tool->sandbox_id);
    if (const auto* sandbox = std::get_if<pd::SandboxSpan>(&span.data)) named.push_back(sandbox->sandbox_id);
  }
  CHECK(named == Lines(3, result.sandbox().id()));
}

TEST_CASE("agents used as tools have their own sandboxes, or share the run's") {
  const auto worker =
      pd::sandbox_agent<"worker">({.model = pd::ScriptedModel(echoing("echo + >> log; cat log | wc -l"))});
  const pd::Runner<pd::Isolated> isolated{pd::ScriptedModel{}};
  const pd::Runner<pd::UnixLocal> local{pd::ScriptedModel{}};
  const auto boss = pd::agent<"boss">({}, pd::as_tool<"isolated">(worker, "", isolated),
                                      pd::as_tool<"local">(worker, "", local), pd::as_tool<"shared">(worker, ""));
  const auto ask = [](const char* tool) { return script::call(tool, R"({"input":"work"})"); };
  const pd::ScriptedModel model{ask("shared") + ask("isolated") + ask("local") + ask("isolated") + ask("shared"),
                                script::say("ok")};
  const auto result = pd::Runner<pd::Isolated>{model}.run(boss, "go");

  Lines counts;
  for (const auto& text : model.requests()[1].tool_results()) counts.push_back(text.substr(text.size() - 2, 1));
  CHECK(counts == Lines{"1", "1", "1", "1", "2"});
  CHECK(result.sandbox().read("log") == "+\n+\n");
}

}  // namespace sandbox_agent_test
