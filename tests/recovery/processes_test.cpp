// Runs that pass from one real process to another. Each of those is this program, running the hidden test "worker".

#include <csignal>
#include <fstream>
#include <random>
#include <thread>

#include <paddock/stores/sqlite.hpp>

#include "recovery/fixtures.hpp"
#include "recovery/worker.hpp"
#include "support/local_service.hpp"
#include "support/model_server.hpp"

namespace recovery::processes {

void log_line(const fs::path& file, const std::string& line) { std::ofstream(file, std::ios::app) << line + "\n"; }

Lines lines_of(const fs::path& file) {
  Lines lines;
  std::ifstream in(file);
  for (std::string line; std::getline(in, line);) lines.push_back(line);
  return lines;
}

/// What the processes of one test share.
struct Place {
  fs::path folder;
  pd::Isolated backend{{.folder = folder / "sandboxes"}};

  [[nodiscard]] auto store() const { return pd::local_run_store(folder / "runs"); }
  [[nodiscard]] auto conversation() const {
    return std::make_shared<pd::SqliteConversation>("chat", folder / "chat.db");
  }
  [[nodiscard]] Lines model_calls() const { return lines_of(folder / "calls"); }

  [[nodiscard]] pd::Runner<pd::Isolated> runner(const std::string& name, std::vector<script::Reply> replies) const {
    const auto note = [file = folder / "calls", name](std::size_t turn) {
      log_line(file, name + std::to_string(turn));
    };
    return {playing(std::move(replies), note), pd::Manifest{pd::file("log", "start\n")}, backend};
  }
};

const pd::Shell wary_shell{
    .exec_command = {.needs_approval = [](const pd::Shell::Exec& exec) { return exec.cmd.ends_with("# ask"); }}};

pd::AgentToolOptions<> giving_its_log() {
  return {.output = [](const pd::RunState& state) { return state.sandbox().read("log"); }};
}

/// Waits for approval of a host tool, and then of a command in a nested run with a sandbox of its own.
void take_decisions(const Place& place, const std::string& step, bool stored) {
  const auto send =
      pd::tool<"send">("", [&] { return log_line(place.folder / "sent", "mail"), "sent"; }, {.needs_approval = true});
  const auto helper = pd::as_tool<"helper">(
      pd::sandbox_agent<"helper">({}, wary_shell), "",
      place.runner("helper", {shell("echo own >> log"), shell("echo no >> log # ask"), script::say("ok")}),
      giving_its_log());
  const auto lead = pd::sandbox_agent<"lead">({}, wary_shell, send, helper);
  const auto runner = place.runner("lead", {shell("echo one >> log"), script::call("send"), delegate("helper"),
                                            shell("cat log"), script::say("done")});
  const pd::RunOptions options{.conversation = place.conversation(),
                               .store = stored ? place.store() : nullptr,
                               .run_id = "job",
                               .task_id = "T-7"};

  pd::RunState state;
  if (step == "start") {
    state = runner.run(lead, "go", options);
    write_file(place.folder / "workspace", state.sandbox().host_path()->string());
  } else {
    state = stored ? options.store->load("job") : pd::RunState::from_json(read_file(place.folder / "state.json"));
    const std::string id = state.pending().at(0).id;
    step == "reject" ? state.reject(id, {.message = "not that", .by = "lee"}) : state.approve(id, {.by = "kim"});
    if (step == "race") {
      log_line(place.folder / "ready", "");
      wait_until([&] { return lines_of(place.folder / "ready").size() == 2; });
    }
    try {
      state = runner.resume(lead, state, options);
    } catch (const pd::StoreError& error) {
      return log_line(place.folder / "refused", error.what());
    }
  }
  write_file(place.folder / "state.json", state.to_json());
}

/// Every command appends, so one that ran twice or by half would show.
void work_to_the_end(const Place& place) {
  const auto append = [](const std::string& n) {
    return shell("echo begin " + n + " >> log; mkdir -p d" + n + "; for f in a b c; do seq 9000 | sed s/$/" + n +
                 "/ >> d" + n + "/$f; done; sleep 0.01; echo end " + n + " >> log; wc -l < log");
  };
  const auto patch = script::custom_call(
      "apply_patch",
      "*** Begin Patch\n*** Update File: log\n@@\n start\n+patched\n*** Add File: new\n+text\n*** End Patch");
  const auto mate = pd::sandbox_agent<"mate">(
      {.model = place.runner("mate", {append("m"), shell("echo mate >> log # ask"), script::say("ok")}).host().model},
      wary_shell);
  const auto guest = pd::as_tool<"guest">(
      pd::sandbox_agent<"guest">({}, wary_shell), "",
      place.runner("guest", {append("g"), shell("echo guest >> log # ask"), script::say("ok")}), giving_its_log());
  const auto lead = pd::sandbox_agent<"lead">({}, pd::Filesystem{}, wary_shell, pd::as_tool<"mate">(mate, ""), guest);
  const auto runner =
      place.runner("lead", {append("1"), patch + append("2"), delegate("mate"), shell("rm -r d1; ln -s log link # ask"),
                            delegate("guest"), append("3") + shell("chmod +x new; cat log"), script::say("done")});
  const pd::RunOptions options{.conversation = place.conversation(), .store = place.store(), .run_id = "job"};

  write_file(place.folder / "ready", "");
  pd::RunState state =
      options.store->runs().empty() ? runner.run(lead, "go", options) : runner.resume(lead, "job", options);
  // Dropping the paused result makes the run attach to its workspaces.
  while (state.paused()) state = {}, state = runner.resume(lead, approved(options.store->load("job")), options);
  CHECK(state.warnings().empty());
}

/// Keeps the collector busy with real garbage.
[[noreturn]] void collect_for_ever(const Place& place) {
  const auto store = place.store();
  const auto scratch = pd::open_sandbox(pd::UnixLocal({.folder = place.folder / "scratch"}));
  for (int round = 0;; ++round) {
    scratch.write("junk", std::to_string(round));
    store->snapshots().take(scratch);
    store->collect_garbage();
    std::this_thread::sleep_for(pd::Duration(10));
  }
}

constexpr int long_run_turns = 1000;

struct Step {
  int number = 0;
  std::string notes;
};

/// `death` says where the process kills itself, once it has made a summary or two.
void run_long(const Place& place, const std::string& death) {
  int summaries = 0;
  const auto respond = [&](const pd::ModelRequest& request) {
    const bool summarising = request.tools.empty();
    if (summarising ? ++summaries == 3 && death == "in a summary" : summaries == 3 && death == "after a summary") {
      (void)std::raise(SIGKILL);
    }
    if (summarising) return log_line(place.folder / "calls", "summary"), script::say("So far, so good.");
    const auto* last = request.input.items().back().as<pd::ToolResult>();
    const int next = last != nullptr ? std::stoi(last->text) + 1 : 1;
    const bool fits = request.input.wire().size() < 4 * std::size_t{30'000};
    const bool has_task = request.input.wire().find("Count to the end") != std::string_view::npos;
    log_line(place.folder / "calls", fits && has_task ? std::to_string(next) : "a bad request");
    return next == long_run_turns ? script::say("done")
                                  : script::call("step", pd::encode(Step{next, std::string(600, 'x')}));
  };
  const auto step =
      pd::tool<"step">("", [](const Step& made) { return made.number; }, {.effect = pd::Effect::idempotent});
  const auto agent = pd::sandbox_agent<"counter">({}, pd::Compaction{.threshold = 20'000}, step);
  const pd::Runner runner{pd::ScriptedModel(respond), place.backend};
  const pd::RunOptions options{
      .max_turns = long_run_turns, .conversation = place.conversation(), .store = place.store(), .run_id = "job"};
  options.store->runs().empty() ? runner.run(agent, "Count to the end.", options)
                                : runner.resume(agent, "job", options);
}

TEST_CASE("worker", "[.]") {
  const Lines job = WorkerProcess::job();
  const Place place{job[0]};
  if (job[1] == "stored" || job[1] == "json") take_decisions(place, job[2], job[1] == "stored");
  if (job[1] == "work") work_to_the_end(place);
  if (job[1] == "long") run_long(place, job[2]);
  if (job[1] == "collect") collect_for_ever(place);
  SUCCEED();
}

struct Worker : WorkerProcess {
  Worker(const Place& place, const std::string& task, const std::string& step = "")
      : WorkerProcess("worker", {place.folder, task, step}, place.folder / (task + ".out")) {}
};

TEST_CASE("a run pauses in one process, is approved in a second and rejected in a third") {
  const std::string kind = GENERATE("stored", "json");
  const TempDir folder;
  const Place place{folder.path()};
  const auto after = [&](const std::string& step) {
    REQUIRE(Worker(place, kind, step).wait() == 0);
    return pd::RunState::from_json(read_file(folder / "state.json"));
  };

  CHECK(after("start").pending().at(0).tool == "send");
  log_line(fs::path(read_file(folder / "workspace")) / "log", "edited by hand");
  CHECK(after("approve").pending().at(0).agent == "helper");
  CHECK(entries_of(folder / "sandboxes") == 2);
  const pd::RunState state = after("reject");

  const Lines items = steady_outline(state.items());
  CHECK(items == Lines{"user go", "call exec_command", "Process exited with code 0\nOutput:\n", "call send",
                       "result sent", "call helper", "result start\nown\n", "call exec_command",
                       "Process exited with code 0\nOutput:\nstart\none\nedited by hand\n", "assistant done"});
  CHECK(steady_outline(place.conversation()->items()) == items);
  CHECK(place.model_calls() == Lines{"lead0", "lead1", "lead2", "helper0", "helper1", "helper2", "lead3", "lead4"});
  CHECK(lines_of(folder / "sent").size() == 1);
  CHECK(entries_of(folder / "sandboxes") == 0);

  const auto decisions = audited<pd::audit::Decision>(state);
  REQUIRE(decisions.size() == 2);
  CHECK((decisions[0].approved && decisions[0].by == "kim"));
  CHECK((!decisions[1].approved && decisions[1].by == "lee" && decisions[1].agent == "helper"));
}

TEST_CASE("two processes that resume one approval at once run the tool once") {
  const TempDir folder;
  const Place place{folder.path()};
  REQUIRE(Worker(place, "stored", "start").wait() == 0);
  Worker first(place, "stored", "race");
  Worker second(place, "stored", "race");
  REQUIRE(first.wait() + second.wait() == 0);

  CHECK(lines_of(folder / "sent").size() == 1);
  const Lines refusals = lines_of(folder / "refused");
  REQUIRE(refusals.size() == 1);
  CHECK_THAT(refusals[0], contains("in use by another") || contains("has moved on"));
  CHECK(audited<pd::audit::Decision>(place.store()->load("job")).size() == 1);
}

TEST_CASE("the example pauses, exits, and goes on in a later process") {
  const ModelServer server{shell("echo 1 > calendar"), script::say("Done.")};
  const TempDir folder;
  const auto terminal = pd::open_sandbox(pd::UnixLocal());
  const auto printed = [&](const std::string& arguments) {
    auto command = pd::Command::shell("\"$EXAMPLE\" " + arguments + " 2>&1");
    command.env = {
        {"EXAMPLE", PADDOCK_BINARY_DIR "/bin/approvals"}, {"OPENAI_BASE_URL", server.url()}, {"TMPDIR", folder.path()}};
    return terminal.exec(command).out.text();
  };
  const std::string paused = printed("");
  const std::string id = pd::local_run_store(*terminal.host_path() / "runs")->runs().at(0).id;
  CHECK_THAT(paused, contains("echo 1 > calendar") && contains("approvals " + id));
  CHECK_THAT(printed(id + " approve"), contains("Done.") && contains("+++ b/calendar"));
}

/// All that a finished run leaves for its user.
struct Outcome {
  explicit Outcome(const Place& place) {
    const auto store = place.store();
    const pd::RunState state = store->load("job");
    REQUIRE(state.status() == pd::RunStatus::completed);
    items = steady_outline(state.items());
    CHECK(steady_outline(place.conversation()->items()) == items);
    decisions = audited<pd::audit::Decision>(state).size();
    diff = store->snapshots().diff(state.first_snapshot_id(), state.snapshot_id(), {.include_ignored = true});
    for (const auto& snapshot : audited<pd::audit::Snapshot>(state)) store->snapshots().verify(snapshot.snapshot_id);
  }

  Lines items;
  std::size_t decisions = 0;
  std::string diff;
};

struct Undisturbed {
  Undisturbed() {
    Worker worker(place, "work");
    wait_until([&] { return fs::exists(folder / "ready") || worker.ends_within(0); });
    const auto began = std::chrono::steady_clock::now();
    REQUIRE(worker.wait() == 0);
    milliseconds = std::chrono::duration_cast<pd::Duration>(std::chrono::steady_clock::now() - began).count();
    outcome.emplace(place);
    REQUIRE(outcome->decisions == 3);
    REQUIRE_THAT(outcome->diff, contains("+patched\n+begin 1\n+end 1\n+begin 2\n+end 2\n+begin m\n+end m\n+mate\n"));
  }

  /// Kills workers, and collectors beside them, until one finishes the run. Returns how many workers were killed.
  int disturb(unsigned seed) const {
    constexpr int most_kills = 12;
    CAPTURE(seed);
    std::mt19937 random(seed);
    const TempDir other_folder;
    const Place other{other_folder.path()};
    const Lines all_calls = place.model_calls();
    int kills = 0;
    for (std::size_t journalled = 0;; ++kills) {
      for (const char* name : {"ready", "calls"}) fs::remove(other_folder / name);
      Worker collector(other, "collect");
      Worker worker(other, "work");
      wait_until([&] { return fs::exists(other_folder / "ready") || worker.ends_within(0); });
      const auto life = static_cast<int>(random() % 1000 * static_cast<unsigned>(milliseconds) / 2000);
      const int code = kills == most_kills || worker.ends_within(life) ? worker.wait() : worker.kill();
      REQUIRE(collector.kill() == Worker::killed);

      // The process began where the journal ended, and the journal lacks at most the call that was in flight.
      const Lines calls = other.model_calls();
      const auto expected = std::span(all_calls).subspan(journalled);
      REQUIRE(calls.size() <= expected.size());
      REQUIRE(std::ranges::equal(calls, expected.first(calls.size())));
      const auto store = other.store();
      wait_until([&] { return !store->owned("job"); });
      const auto runs = store->runs();
      const auto now = runs.empty() ? 0 : static_cast<std::size_t>(runs[0].usage.requests);
      REQUIRE(now + 1 >= journalled + calls.size());
      journalled = now;
      if (code == 0) break;
    }

    const Outcome found(other);
    CHECK(found.items == outcome->items);
    CHECK(found.decisions == outcome->decisions);
    CHECK((found.diff == outcome->diff));

    wait_until([&] {
      pd::Session::create(Place{other.folder}.backend).close();  // a new client clears up after dead processes
      return entries_of(other_folder / "sandboxes") == 0;
    });
    other.store()->remove("job");
    CHECK(other.store()->collect_garbage().kept == 0);
    return kills;
  }

  void survive(int kills, unsigned first_seed) const {
    for (unsigned seed = first_seed; kills > 0; ++seed) kills -= disturb(seed);
  }

  TempDir folder;
  Place place{folder.path()};
  std::int64_t milliseconds = 0;
  std::optional<Outcome> outcome;
};

TEST_CASE_METHOD(Undisturbed, "a run that is killed at random ends as an undisturbed one does") { survive(10, 1); }

TEST_CASE_METHOD(Undisturbed, "200 kills lose nothing", "[long]") { survive(200, 100); }

TEST_CASE("a run of 1,000 turns is killed in a compaction and after one, and its journal grows evenly") {
  const TempDir folder;
  const Place place{folder.path()};
  REQUIRE(Worker(place, "long", "in a summary").wait() == Worker::killed);
  CHECK(place.store()->summary("job").crashed());
  REQUIRE(Worker(place, "long", "after a summary").wait() == Worker::killed);
  const std::size_t before = place.model_calls().size();
  REQUIRE(Worker(place, "long", "never").wait() == 0);

  Lines calls = place.model_calls();
  CHECK(calls.at(before - 1) == "summary");
  CHECK(calls.at(before) != "summary");
  std::erase(calls, "summary");
  Lines each_once;
  for (int turn = 1; turn <= long_run_turns; ++turn) each_once.push_back(std::to_string(turn));
  CHECK(calls == each_once);

  const auto store = place.store();
  const pd::RunState state = store->load("job");
  CHECK(state.items().size() == 2 * std::size_t{long_run_turns});
  CHECK((outline(place.conversation()->items()) == outline(state.items())));

  const Lines entries = store->entries("job", pd::RunStore::all);
  std::array<std::size_t, 4> quarters{};
  for (std::size_t i = 0; i < entries.size(); ++i) quarters.at(i * 4 / entries.size()) += entries[i].size();
  CHECK(quarters[3] < quarters[0] + quarters[0] / 4);
}

}  // namespace recovery::processes
