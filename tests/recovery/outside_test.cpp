// What a run carries over a restart of its sandbox, besides the workspace.

#include <catch2/generators/catch_generators.hpp>

#include <paddock/run/limits.hpp>

#include "recovery/fixtures.hpp"
#include "support/local_service.hpp"

namespace recovery::restarts {
namespace {

const std::string restart_heading = "The sandbox has restarted";

/// It returns once the server has become `sleep`.
const std::string start_server =
    "sleep 654 >/dev/null 2>&1 & until head -c 5 /proc/$!/cmdline | grep -q sleep; do sleep 0.01; done; ";

std::string news_in(const pd::RunState& state) {
  std::string news;
  for (const pd::Item& item : state.items()) {
    const auto* message = item.as<pd::Message>();
    if (message != nullptr && message->text.find(restart_heading) != std::string::npos) news += message->text;
  }
  return news;
}

std::string last_result_in(const pd::RunState& state) {
  std::string text;
  for (const pd::Item& item : state.items()) {
    if (const auto* result = item.as<pd::ToolResult>()) text = result->text;
  }
  return text;
}

struct Restart : Site {
  /// Runs `first`, and in a follow-up from the store, `second`.
  pd::RunState follow_up(const std::string& first, const std::string& second, const pd::ManifestSpec& manifest = {}) {
    const pd::Runner runs{pd::ScriptedModel{shell(first), script::say("ok"), shell(second), script::say("ok")},
                          manifest, client};
    runs.run(agent, "go", options);
    store->collect_garbage();
    pd::RunState state = store->load("job");
    state.add_input("more");
    return runs.resume(agent, state, options);
  }

  pd::AnySandboxClient client = backend;
  pd::Tool<"gate"> gate = pd::tool<"gate">("", [] { return "passed"; }, {.needs_approval = true});
  decltype(pd::sandbox_agent<"a">({}, pd::Shell{}, gate)) agent = pd::sandbox_agent<"a">({}, pd::Shell{}, gate);
};

}  // namespace

TEST_CASE_METHOD(Restart, "a follow-up has the home folder and /tmp, and is told nothing when nothing was lost") {
  const auto state = follow_up(
      "mkdir -p ~/.local/bin /tmp/empty /tmp/a/b; printf '#!/bin/sh\\necho tool-ran' > ~/.local/bin/tool; "
      "chmod +x ~/.local/bin/tool; echo noted > /tmp/a/b/note; ln -s a/b/note /tmp/link; mkfifo /tmp/fifo",
      "~/.local/bin/tool && echo more >> /tmp/link && touch /tmp/empty/x ~/.local/y && cat /tmp/a/b/note");
  CHECK_THAT(last_result_in(state), contains("code 0") && contains("tool-ran\nnoted\nmore\n"));
  CHECK(news_in(state).empty());
  CHECK(state.diff().empty());
}

TEST_CASE_METHOD(Restart, "the model is told once, before the follow-up, of servers and of files that were not kept") {
  const pd::Secret key("sk-outside-0123456789abcdef");
  pd::ManifestSpec manifest;
  manifest.environment["FORGE_TOKEN"] = "forge-canary-0123456789";
  auto state = follow_up(start_server +
                             "mkdir ~/.cache /tmp/build; touch ~/.cache/x /tmp/build/small; truncate -s 65M "
                             "/tmp/build/huge; echo $FORGE_TOKEN > ~/.netrc; echo plain-canary > ~/kept; "
                             "mkdir ~/.aws; echo login-canary > ~/.aws/credentials; echo fund=false > ~/.npmrc; "
                             "printf 'sk-outside-%s' 0123456789abcdef > /tmp/key",
                         "ls -A ~ /tmp", manifest);
  const std::string news = news_in(state);
  CHECK_THAT(news, contains("- sleep 654") && contains("/tmp/build (too large)") && contains("~/.cache (a cache)") &&
                       contains("~/.netrc (it holds a secret)") && contains("/tmp/key (it holds a secret)"));
  CHECK_THAT(news, contains("~/.aws/credentials (it holds a secret)") && !contains(".npmrc"));
  CHECK(news.rfind(restart_heading) == news.find(restart_heading));
  CHECK_THAT(last_result_in(state), contains("kept") && !contains("build") && !contains("netrc"));
  const Lines lines = outline(state.items());
  CHECK_THAT(*std::prev(std::ranges::find_if(lines, [](const auto& line) { return line.ends_with(" more"); })),
             contains(restart_heading));

  std::string stored;
  for (const auto& snapshot : store->snapshots().list()) {
    const TempDir out;
    store->snapshots().export_to(snapshot.id, out.path());
    for (const auto& entry : fs::recursive_directory_iterator(out.path())) {
      if (entry.is_regular_file()) stored += read_file(entry.path());
    }
  }
  CHECK_THAT(stored, contains("plain-canary") && !contains("forge-canary") && !contains("login-canary") &&
                         !contains(key.reveal()));
}

TEST_CASE_METHOD(Restart, "too many files are left out by their top folder, and the rest is kept") {
  const auto state = follow_up("mkdir /tmp/many; cd /tmp/many; seq 10001 | xargs touch; echo one > /tmp/zz", "ls /tmp");
  CHECK_THAT(news_in(state), contains("/tmp/many (too large)"));
  CHECK_THAT(last_result_in(state), contains("Output:\nzz\n"));
}

TEST_CASE_METHOD(Restart, "grants and host paths under /tmp are not taken for the sandbox's own files") {
  write_file(folder / "granted/file", "granted");
  write_file(folder / "project/file", "copied");
  const pd::Manifest manifest{pd::local_dir("repo", folder / "project"), pd::grant(folder / "granted")};
  const auto state = follow_up("true", "true", manifest.spec());
  CHECK(store->snapshots().list().size() == 1);
  CHECK(news_in(state).empty());
}

TEST_CASE_METHOD(Restart, "UnixLocal keeps the home folder, and names its servers") {
  client = pd::UnixLocal({.folder = folder / "sandboxes"});
  const auto state = follow_up(start_server + "echo noted > ~/note", "cat ~/note");
  CHECK_THAT(last_result_in(state), contains("noted"));
  CHECK_THAT(news_in(state), contains("- sleep 654"));
}

TEST_CASE_METHOD(Restart, "without a store, a follow-up has /tmp too") {
  const pd::Runner runs{pd::ScriptedModel{shell(start_server + "echo a > /tmp/a; echo b > ~/b"), script::say("ok"),
                                          shell("cat /tmp/a ~/b"), script::say("ok")},
                        pd::ManifestSpec(), backend};
  pd::RunState state = runs.run(agent, "go");
  state.add_input("more");
  if (GENERATE(false, true)) state = pd::RunState::from_json(state.to_json());
  state = runs.resume(agent, state);
  CHECK_THAT(last_result_in(state), contains("Output:\na\nb\n"));
  CHECK_THAT(news_in(state), contains("- sleep 654"));
}

TEST_CASE_METHOD(Restart, "a pause loses its servers only with its process, and says so after the open turn") {
  const auto runs =
      runner({shell(start_server + "echo a > /tmp/a"), script::call("gate"), shell("cat /tmp/a"), script::say("ok")});
  pd::RunState state = runs.run(agent, "go", options);
  const bool is_dropped = GENERATE(false, true);
  if (is_dropped) state = store->load("job");
  state = runs.resume(agent, approved(state), options);
  CHECK_THAT(last_result_in(state), contains("Output:\na\n"));
  REQUIRE(news_in(state).empty() != is_dropped);
  if (!is_dropped) return;
  const Lines lines = outline(state.items());
  CHECK_THAT(*std::next(std::ranges::find(lines, "result passed")), contains("- sleep 654"));
}

TEST_CASE_METHOD(Restart, "after a crash, the home folder and /tmp are as at the last checkpoint") {
  bool crashes = true;
  const pd::Runner runs{
      playing({shell(start_server + "echo a >> /tmp/a; echo b >> ~/b"), shell("cat /tmp/a ~/b"), script::say("ok")},
              [&](std::size_t turn) {
                if (turn == 1 && std::exchange(crashes, false)) store->writes_left = 0;
              }),
      pd::ManifestSpec(), backend};
  CHECK_THROWS_AS(runs.run(agent, "go", options), pd::StoreError);
  store->writes_left = -1;
  const pd::RunState state = runs.resume(agent, "job", options);
  CHECK_THAT(last_result_in(state), contains("Output:\na\nb\n"));
  CHECK_THAT(news_in(state), contains("- sleep 654"));
}

TEST_CASE_METHOD(Restart, "a copy of /tmp that has been lost stops no run") {
  const pd::Runner runs{pd::ScriptedModel{shell("echo a > /tmp/a"), script::say("ok"), script::say("ok")},
                        pd::ManifestSpec(), backend};
  runs.run(agent, "go", options);
  pd::RunState state = store->load("job");
  store->snapshots().collect_garbage([&] { return std::set{state.first_snapshot_id(), state.snapshot_id()}; });
  state.add_input("more");
  CHECK_THAT(news_in(runs.resume(agent, state, options)), contains("what commands wrote to the home folder and /tmp"));
}

TEST_CASE_METHOD(Restart, "a call that is cancelled or times out gives the model its output, masked") {
  const pd::Secret key("sk-outside-0123456789abcdef");
  const std::string command = "printf 'sk-outside-%s\\n' 0123456789abcdef; echo step-$((6 * 7)); sleep 600";
  std::stop_source stop;
  options.stop = stop.get_token();
  options.on_event = [&, seen = std::string()](const pd::Event& event) mutable {
    if (const auto* output = std::get_if<pd::CommandOutput>(&event)) seen += output->text;
    if (seen.find("step-42") != std::string::npos) stop.request_stop();
  };
  const auto runs = runner({shell(command), script::say("ok")});
  CHECK_THROWS_AS(runs.run(agent, "go", options), pd::CancelledError);
  CHECK_THAT(last_result_in(runs.resume(agent, "job", {.store = store})),
             contains("outcome is unknown") && contains("[redacted]\nstep-42") && !contains(key.reveal()));

  const auto slow = [](pd::ToolContext& call) -> std::string {
    call.output_so_far("page 1 of 9");
    wait_until([&] { return call.stop().stop_requested(); });
    throw pd::CancelledError();
  };
  const auto reader = pd::agent<"a">({}, pd::tool<"slow">("", slow, {.timeout = pd::Duration(1)}));
  CHECK_THAT(last_result_in(runner({script::call("slow"), script::say("ok")}).run(reader, "go")),
             contains("timed out") && contains("page 1 of 9"));
}

TEST_CASE_METHOD(Restart, "output is saved against a crash, masked, unless a guardrail must see it first") {
  const pd::Secret key("sk-outside-0123456789abcdef");
  const auto work = [&](pd::ToolContext& call) {
    call.output_so_far("page 1 " + key.reveal() + std::string(100'000, '.') + " page 9");
    store->writes_left = 0;
    return "all";
  };
  const bool is_guarded = GENERATE(false, true);
  if (is_guarded) {
    options.tool_guardrails.push_back(
        {.name = "g", .after = [](pd::ToolContext&, const std::string&) { return pd::Verdict::allow(); }});
  }
  const auto reader = pd::agent<"a">({}, pd::tool<"slow">("", work));
  const auto runs = runner({script::call("slow"), script::say("ok")});
  CHECK_THROWS_AS(runs.run(reader, "go", options), pd::StoreError);
  store->writes_left = -1;
  for (const std::string& entry : store->entries("job", pd::RunStore::all)) CHECK_THAT(entry, !contains(key.reveal()));
  const std::string result = last_result_in(runs.resume(reader, "job", options));
  CHECK_THAT(result, contains("outcome is unknown"));
  CHECK(result.size() < 2 * pd::limits::saved_output_bytes);
  CHECK((result.find("page 1 [redacted]") != std::string::npos && result.ends_with("page 9")) != is_guarded);
}

TEST_CASE_METHOD(Restart, "a failed run keeps its workspace only if that has more than its checkpoint") {
  std::string command = "echo one > log";
  bool edits = false;
  bool is_kept = true;
  SECTION("it has not") { is_kept = false; }
  SECTION("a person edits it") { edits = true; }
  SECTION("the snapshot skipped something") { command += "; mkfifo fifo"; }
  SECTION("the home folder is too large") { command += "; truncate -s 65M ~/huge"; }
  const auto runs = runner({shell(command), script::say("ok")});
  options.max_turns = 1;
  try {
    runs.run(agent, "go", options);
    FAIL("the run did not fail");
  } catch (const pd::MaxTurnsError& error) {
    if (edits) write_file(*error.state()->sandbox().host_path() / "log", "two\n");
  }
  CHECK(sandboxes() == (is_kept ? 1 : 0));
  {
    const auto result = runs.resume(agent, "job", options);
    CHECK(result.sandbox().read("log") == (edits ? "two\n" : "one\n"));
    CHECK(result.warnings().empty() == (command.find("fifo") == std::string::npos));
  }
  CHECK(sandboxes() == 0);
}

TEST_CASE_METHOD(Restart, "a store that has lost entries collects nothing, even after the run has gone on") {
  const auto real = [&] { return pd::local_run_store(folder / "own"); };
  const auto runs = runner({script::say("ok")});
  const auto go_on = [&](const std::string& text) {
    const auto opened = real();
    pd::RunState state = opened->load("job");
    state.add_input(text);
    runs.resume(agent, state, {.store = opened});
  };
  runs.run(agent, "go", {.store = real(), .run_id = "job"});
  const std::string older = read_file(folder / "own/runs.db");
  go_on("second");
  CHECK(real()->lost_runs().empty());
  write_file(folder / "own/runs.db", older);
  go_on("third");
  go_on("fourth");
  CHECK(real()->lost_runs() == Lines{"job"});
  CHECK_ERROR(real()->collect_garbage(), pd::LostRunsError, "forget_lost_runs");
  real()->collect_garbage({.forget_lost_runs = true});
  CHECK(real()->lost_runs().empty());
  CHECK(real()->load("job").status() == pd::RunStatus::completed);
}

}  // namespace recovery::restarts
