#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <future>

#include <paddock/stores/local_snapshots.hpp>

#include "capabilities/bench.hpp"
#include "capabilities/learner.hpp"
#include "support/local_service.hpp"
#include "support/model_server.hpp"

namespace memory_test {

namespace script = pd::script;
using pd::MemoryMode;
using support::contains;
using support::read_file;
using Runner = pd::Runner<pd::UnixLocal>;

template <MemoryMode Mode>
auto agent_with(const pd::Memory<Mode>& memory) {
  return pd::sandbox_agent<"learner">({}, pd::Shell{}, pd::Filesystem{}, memory);
}

/// The instructions that a run on this memory starts with.
std::string instructions(const pd::Memory<MemoryMode::read>& memory, const pd::RunOptions& options = {}) {
  const pd::ScriptedModel model{script::say("Done.")};
  Runner(model).run(agent_with(memory), "Go.", options);
  return model.requests()[0].instructions;
}

pd::RunOptions in(const pd::Session& sandbox) { return {.sandbox = {.session = sandbox}}; }

std::string all_files(const std::filesystem::path& folder) {
  std::string all;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    all += entry.path().string() + "\n" + (entry.is_regular_file() ? read_file(entry) : "");
  }
  return all;
}

/// Runs `work` in another process, and gives its wait status.
std::future<int> in_process(const std::function<void()>& work) {
  const pid_t child = ::fork();
  if (child == 0) ::_exit(pd::detail::ignoring_errors(work) ? 0 : 1);
  return std::async(std::launch::deferred, [child] {
    int status = 0;
    ::waitpid(child, &status, 0);
    return status;
  });
}

TEST_CASE("a run is recorded and learned from, in the reference layout, counted and traced") {
  const auto model = learner::model();
  const auto result =
      Runner(model, pd::Manifest{pd::file("code.txt", "x")})
          .run(agent_with(pd::Memory{.settings = {.model = "small"}, .extra_prompt = "Mind the gap."}),
               std::vector<pd::Item>{pd::Message{pd::Role::developer, "HIDDEN"}, pd::Message{.text = "LESSON-a"}},
               {.settings = {.store = false}, .run_id = "one"});
  const pd::Session files = result.sandbox();
  const auto line = pd::Json::parse(files.read("sessions/one.jsonl"));
  CHECK(line.at("rollout_id") == "one");
  CHECK(line.at("input").size() == 1);
  CHECK(line.at("generated_items").size() == 1);
  CHECK(line.at("terminal_metadata").at("terminal_state") == "completed");
  CHECK(line.at("final_output") == "Done.");
  CHECK(files.read("memories/raw_memories/one.md") ==
        "rollout_id: one\nupdated_at: " + line.at("updated_at").get<std::string>() +
            "\nrollout_path: sessions/one.jsonl\nrollout_summary_file: rollout_summaries/one_a-slug.md"
            "\nterminal_state: completed\n\n- LESSON-a\n");
  CHECK_THAT(files.read("memories/rollout_summaries/one_a-slug.md"), contains("LESSON-a"));
  CHECK(files.read("memories/raw_memories.md") == files.read("memories/raw_memories/one.md"));
  CHECK(pd::Json::parse(files.read("memories/phase_two_selection.json")).at("selected").at(0).at("rollout_id") ==
        "one");
  CHECK(files.read("memories/MEMORY.md") == "# Lessons\n- LESSON-a\n");
  CHECK(files.read("memories/memory_summary.md") == "- LESSON-a\n");

  CHECK(result.warnings().empty());
  CHECK(result.diff().empty());
  CHECK(result.usage().total_tokens() == 33);
  CHECK(std::ranges::count_if(result.trace().spans, [](const pd::Span& span) {
          return std::holds_alternative<pd::ModelSpan>(span.data);
        }) == 3);
  CHECK_THAT(model.requests()[0].instructions, !contains("# Memory"));
  for (const auto& request : {model.requests().at(1), model.requests().at(2)}) {
    CHECK(request.settings.model == "small");
    CHECK(request.settings.store == false);
    CHECK_THAT(request.instructions, contains("Mind the gap."));
  }
}

TEST_CASE("a lesson survives a snapshot, and stays out of another layout") {
  const support::TempDir store;
  const auto first = Runner(learner::model()).run(agent_with(pd::Memory{}), "LESSON-a");
  const pd::Snapshots snapshots = pd::local_snapshots(store / "snapshots");
  const pd::Session restored = snapshots.open(pd::UnixLocal{}, snapshots.take(first.sandbox()).id);
  CHECK_THAT(instructions({}, in(restored)), contains("LESSON-a") && contains("Do not change"));
  CHECK_THAT(instructions({.layout = {"sales/memories", "sales/sessions"}}, in(restored)), !contains("LESSON-a"));
  CHECK(pd::diff(restored).empty());
}

TEST_CASE("a conversation is named by the server's id, else the store's, else the group's, else the run's") {
  const auto rollout = [](pd::RunOptions options) {
    options.run_id = "run";
    const auto result = Runner(learner::model()).run(agent_with(pd::Memory{}), "Go.", options);
    return result.sandbox().list("sessions").back().path;
  };
  const pd::TraceOptions group{.group_id = "group"};
  CHECK(rollout({.conversation_id = "conv_1", .tracing = group}) == "sessions/conv_1.jsonl");
  CHECK(rollout({.conversation = std::make_shared<pd::InMemoryConversation>("stored"), .tracing = group}) ==
        "sessions/stored.jsonl");
  CHECK(rollout({.tracing = group}) == "sessions/group.jsonl");
  CHECK(rollout({}) == "sessions/run.jsonl");
  CHECK_THAT(rollout({.tracing = {.group_id = "../ünsafe id"}}),
             Catch::Matchers::Matches("sessions/[0-9a-f]{64}\\.jsonl"));
  const std::string longest(pd::limits::rollout_id_bytes, 'x');
  CHECK(rollout({.tracing = {.group_id = longest}}) == "sessions/" + longest + ".jsonl");
  CHECK_THAT(rollout({.tracing = {.group_id = longest + "x"}}), !support::contains("xx"));
}

TEST_CASE("a caller's session learns on request or when it closes, from each conversation once") {
  const support::TempDir host;
  const auto model = learner::model();
  pd::LearnResult at_close;
  const pd::Memory memory{.folder = host.path(),
                          .at_close = {.on_done = [&](const pd::LearnResult& done) { at_close = done; }}};
  const auto sandbox = pd::open_sandbox(pd::UnixLocal{});
  auto options = in(sandbox);
  options.tracing.group_id = "chat";
  for (const auto* task : {"LESSON-a", "LESSON-b"}) Runner(model).run(agent_with(memory), task, options);
  CHECK(model.requests().size() == 2);

  const auto learned = memory.learn(sandbox, model);
  CHECK(learned.conversations == 1);
  CHECK(learned.usage.requests == 2);
  CHECK(learned.trace.spans.size() == 3);
  CHECK(memory.learn(sandbox, model).usage.requests == 0);

  Runner(model).run(agent_with(memory), "LESSON-c", in(sandbox));
  Runner(model).run(agent_with(memory), "Nothing to learn.", in(sandbox));
  sandbox.close();
  CHECK(at_close.conversations == 2);
  CHECK(at_close.usage.requests == 3);
  CHECK(read_file(host / "memories/memory_summary.md") == "- LESSON-a\n- LESSON-b\n- LESSON-c\n");
}

TEST_CASE("a paused run is recorded once, and learned from when it ends") {
  const auto agent = pd::sandbox_agent<"a">({}, pd::Shell{.exec_command = {.needs_approval = true}},
                                            pd::Memory<MemoryMode::generate>{});
  auto paused =
      Runner(pd::ScriptedModel{script::call("exec_command", R"({"cmd":"echo LESSON-a","yield_time_ms":120000})")})
          .run(agent, "Go.", {.run_id = "r"});
  CHECK(paused.warnings().empty());
  CHECK_THAT(paused.sandbox().read("sessions/r.jsonl"), contains("interrupted") && contains("interruptions"));
  paused.approve(paused.pending().at(0).id);
  const auto done = Runner(learner::model()).resume(agent, paused);
  CHECK(std::ranges::count(done.sandbox().read("sessions/r.jsonl"), '\n') == 1);
  CHECK(done.sandbox().read("memories/memory_summary.md") == "- LESSON-a\n");
}

TEST_CASE("a phase that fails leaves memory whole and the rollout waiting, and says so") {
  const support::TempDir host;
  const auto agent = agent_with(pd::Memory{.folder = host.path()});
  Runner(learner::model()).run(agent, "LESSON-a");

  const auto phase = GENERATE(&learner::extracts, &learner::consolidates);
  const std::string fault = GENERATE("server", "garbage", "cut", "empty", "cancel", "kill");
  std::stop_source cancel;
  const pd::ScriptedModel failing([&](const pd::ModelRequest& request) {
    if (!phase(request.output_schema)) return learner::reply(request);
    if (fault == "kill") (void)::raise(SIGKILL);
    if (fault == "cancel") return cancel.request_stop(), script::hang();
    if (fault == "empty") return script::say("");
    if (fault == "cut") return learner::reply(request).cut_short();
    return fault == "server" ? script::fail(pd::ModelServerError("down", 503)) : script::say("{]");
  });
  if (fault == "kill") {
    CHECK(WTERMSIG(in_process([&] { Runner(failing).run(agent, "LESSON-b"); }).get()) == SIGKILL);
  } else {
    const auto result = Runner(failing).run(agent, "LESSON-b", {.stop = cancel.get_token()});
    CHECK(result.final_output == "Done.");
    CHECK_THAT(result.warnings().at(0), contains("waits for the next run"));
  }
  CHECK(read_file(host / "memories/MEMORY.md") == "# Lessons\n- LESSON-a\n");
  CHECK(read_file(host / "memories/memory_summary.md") == "- LESSON-a\n");

  Runner(learner::model()).run(agent, "Nothing to learn.");
  CHECK_THAT(instructions({.folder = host.path()}), contains("- LESSON-a\n- LESSON-b"));
}

TEST_CASE("a failure at the close of a caller's session is thrown by close") {
  const auto sandbox = pd::open_sandbox(pd::UnixLocal{});
  Runner(pd::ScriptedModel{script::say("Done."), script::say("{]")}).run(agent_with(pd::Memory{}), "Go.", in(sandbox));
  CHECK_ERROR(sandbox.close(), pd::MemoryError, "does not fit");
}

TEST_CASE("learning keeps to the run's budget") {
  const auto result = Runner(learner::model()).run(agent_with(pd::Memory{}), "LESSON-a", {.budget = {.requests = 2}});
  CHECK(result.usage().requests == 2);
  CHECK_THAT(result.warnings().at(0), contains("budget"));
}

TEST_CASE("processes that close at once lose no lesson") {
  const support::TempDir host;
  const support::TempDir arrived;
  constexpr int count = 4;
  const pd::ScriptedModel model([&](const pd::ModelRequest& request) {
    if (request.output_schema.empty()) {
      support::write_file(arrived / std::to_string(::getpid()), "");
      support::wait_until(
          [&] { return std::distance(std::filesystem::directory_iterator(arrived.path()), {}) == count; });
    }
    return learner::reply(request);
  });
  const pd::RunOptions options{.tracing = {.group_id = GENERATE("", "one-conversation")}};
  std::vector<std::future<int>> processes;
  processes.reserve(count);
  for (int i = 0; i < count; ++i) {
    processes.push_back(in_process([&] {
      Runner(model).run(agent_with(pd::Memory{.folder = host.path()}), "LESSON-" + std::to_string(i), options);
    }));
  }
  for (auto& process : processes) CHECK(process.get() == 0);
  CHECK(read_file(host / "memories/MEMORY.md") == "# Lessons\n- LESSON-0\n- LESSON-1\n- LESSON-2\n- LESSON-3\n");
}

TEST_CASE("an agent's correction reaches the host beside another run's, unless it only reads") {
  const support::TempDir host;
  const support::TempDir project;
  support::write_file(host / "memories/MEMORY.md", "# Build\n- use make\n- needs python\n");
  support::write_file(host / "memories/rollout_summaries/old.md", "An account.");
  support::write_file(host / "memories/memory_summary.md", "How to build.");
  int turn = 0;
  const pd::Manifest mounted{pd::mount(".", project.path(), {.writable = true})};
  const pd::ScriptedModel model([&](const pd::ModelRequest& request) {
    if (++turn > 1) return script::say("Done.");
    pd::Runner<pd::Isolated>(learner::model(), mounted)
        .run(agent_with(pd::Memory<MemoryMode::read>{.folder = host.path()}), "A run beside the first.");
    support::write_file(host / "memories/MEMORY.md", "# Build\n- use make\n- needs python\n- from another run\n");
    const auto told = request.instructions.substr(request.instructions.find("Memory folder: ") + 15);
    const std::string folder(told.substr(0, told.find('\n')));
    return script::custom_call("apply_patch", "*** Begin Patch\n*** Update File: " + folder +
                                                  "/MEMORY.md\n-- use make\n+- use ninja\n*** End Patch") +
           script::call("exec_command", R"({"cmd":"cat )" + folder + R"(/*/old.md","yield_time_ms":120000})");
  });
  const pd::Runner<pd::Isolated> runner(model, mounted);
  SECTION("updating") {
    const auto result =
        runner.run(agent_with(pd::Memory < MemoryMode::read | MemoryMode::update > {.folder = host.path()}), "Go.");
    CHECK_THAT(bench::results_of(result).at(1), contains("An account."));
    CHECK(read_file(host / "memories/MEMORY.md") == "# Build\n- needs python\n- from another run\n- use ninja\n");
  }
  SECTION("reading") {
    runner.run(agent_with(pd::Memory<MemoryMode::read>{.folder = host.path()}), "Go.");
    CHECK_THAT(read_file(host / "memories/MEMORY.md"), !contains("ninja"));
  }
  CHECK_FALSE(exists(host / "sessions"));
  CHECK(std::filesystem::is_empty(project.path()));
}

TEST_CASE("in a read-only workspace the agent still gets the summary") {
  const support::TempDir host;
  const support::TempDir project;
  support::write_file(host / "memories/memory_summary.md", "LESSON-a");
  const auto model = learner::model();
  const auto result = pd::Runner<pd::Isolated>(model, pd::Manifest{pd::mount(".", project.path())})
                          .run(agent_with(pd::Memory<MemoryMode::read>{.folder = host.path()}), "Go.");
  CHECK_THAT(model.requests()[0].instructions, contains("LESSON-a") && !contains("Memory folder"));
  CHECK_THAT(result.warnings().at(0), contains("only the summary"));
}

TEST_CASE("memory is neither in the project's diff nor applied to it") {
  const support::TempDir host;
  const support::TempDir project;
  support::write_file(project / "code.txt", "x\n");
  const auto agent = agent_with(pd::Memory{.folder = GENERATE(true, false) ? host.path() : ""});
  const auto result = Runner(learner::model(), pd::Manifest{pd::local_dir(".", project.path())}).run(agent, "LESSON-a");
  CHECK(result.sandbox().stat("memories/MEMORY.md"));
  CHECK(result.diff().empty());
  result.apply();
  CHECK(std::distance(std::filesystem::directory_iterator(project.path()), {}) == 1);
}

TEST_CASE("no secret of the harness reaches a rollout") {
  const support::TempDir host;
  const support::ScopedVariable variable("DEPLOY_TOKEN", "/variable-hush");
  const support::TempDir keys;
  support::write_file(keys / "token", "local-hush\r\n");
  const pd::Secret held = "held\"hush";
  const std::string all = "key-hush /variable-hush manifest-hush file-hush local-hush " + held.reveal();
  const support::ModelServer server{script::call("exec_command", pd::Json{{"cmd", "echo $GIVEN '" + all + "'"}}.dump()),
                                    script::say(all), learner::answer("rollout_slug", "LESSON-a"),
                                    script::say(pd::Json{{"topics", pd::Json::array()}, {"summary", all}}.dump())};
  auto options = server.options();
  options.api_key = "key-hush";
  const Runner runner(
      pd::OpenAI(std::move(options)),
      pd::Manifest{pd::env("GIVEN", "manifest-hush"), pd::file(".env", "A=1\nB=\"file-hush\"\n", {.ephemeral = true}),
                   pd::local_file("token", keys / "token", {.ephemeral = true})});
  CHECK(runner.run(agent_with(pd::Memory{.folder = host.path()}), all).warnings().empty());
  CHECK_THAT(all_files(host.path()), contains("[redacted]") && !contains("hush"));
  CHECK_THAT(server.requests().at(2).body, !contains("hush"));
}

TEST_CASE("a layout that clashes is refused by name") {
  const auto run = [](const pd::Memory<>& memory, const pd::ManifestSpec& manifest = {},
                      const pd::RunOptions& options = {}) {
    return Runner(learner::model(), manifest).run(agent_with(memory), "Go.", options);
  };
  const support::TempDir host;
  CHECK_ERROR(run({.layout = {"a", "./a"}}), pd::UserError, "two separate folders");
  CHECK_ERROR(run({.layout = {".", "a"}}), pd::UserError, "two separate folders");
  CHECK_ERROR(run({.layout = {"../a", "b"}}), pd::PathError, "../a");
  for (const std::string own : {"sessions/views.py", "sessions/backends/db.py", "sessions/log.jsonl", "memories/a/b"}) {
    CHECK_ERROR(run({}, pd::Manifest{pd::file(own, "{}")}), pd::UserError, "holds other files");
  }
  CHECK_ERROR(run({.folder = host.path()}, pd::Manifest{pd::file("memories/MEMORY.md", "")}), pd::UserError,
              "of its own");
  const auto sandbox = pd::open_sandbox(pd::UnixLocal{});
  run({}, {}, in(sandbox));
  CHECK_ERROR(run({.layout = {"other", "sessions"}}, {}, in(sandbox)), pd::UserError, "use the folder 'sessions'");
}

}  // namespace memory_test
