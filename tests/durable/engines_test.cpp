// Whole fleets: a real engine, a real S3 server, and worker processes that share no folder.

#include <future>

#include <paddock/paddock.hpp>

#include "fleet.hpp"

namespace durable_test {

ENGINE_TEST_CASE(outlives_all, "a paused run outlives its worker and the engine", "[durable]") {
  Fleet fleet(engine);
  WorkerProcess& first = fleet.add_worker();
  const std::string input_secret = "a-word-from-the-input";
  const std::string task = shell("echo one >> log; mkdir d; echo $DEPLOY_TOKEN; echo " + input_secret + " > d/f") +
                           shell("echo two >> log # ask") + shell("cat d/f >> log");
  CHECK(fleet.client.start("job-1", "coder", task, {.task_id = "BUG-12"}));
  CHECK_FALSE(fleet.client.start("job-1", "coder", shell("echo other > log")));

  const pd::RunState paused = fleet.wait("job-1");
  REQUIRE(paused.pending().size() == 1);
  CHECK(paused.pending()[0].tool == "exec_command");
  wait_until([&] { return first.workspaces() == 0; });

  first.process.kill();
  fleet.engine->kill();
  const pd::durable::Client hasty(fleet.adapter, fleet.store, pd::Duration(0));
  CHECK_THROWS_AS(hasty.status("job-1"), pd::durable::EngineUnavailableError);
  auto approval =
      std::async(std::launch::async, [&] { fleet.client.approve("job-1", paused.pending()[0].id, {.by = "kim"}); });
  fleet.add_worker();
  fleet.engine->start();
  approval.get();

  const pd::RunState run = fleet.wait("job-1");
  REQUIRE(run.output_text() == "Done");
  CHECK(fleet.file(run, "log") == "start\none\ntwo\n" + input_secret + "\n");
  for (int turn = 1; turn <= 4; ++turn) CHECK(fleet.asked("job-1", turn) == 1);
  CHECK(run.audit().task_id == "BUG-12");
  CHECK_THAT(pd::encode(run.audit()), contains(R"("by":"kim")"));
  CHECK_THAT(run.to_json(), contains(input_secret) && contains("[redacted]") && !contains(sandbox_variable));
  CHECK_FALSE(fleet.client.start("job-1", "coder", task));

  wait_until([&] { return !fleet.adapter->find("job-1", {})->open; });
  const std::string record = fleet.engine->record_of("job-1");
  for (const char* name :
       {"turn 1: model (coder)", "turn 1: exec_command", "turn 2: decision", "turn 4: model (coder)"}) {
    CHECK_THAT(record, contains(name));
  }
  CHECK_THAT(record, contains(run.snapshot_id()));
  for (const std::string& secret : std::vector<std::string>{input_secret, sandbox_variable, model_key, "kim",
                                                            support::S3Server::secret_access_key}) {
    CHECK_THAT(record, !contains(secret));
  }

  fleet.client.remove("job-1");
  CHECK_ERROR(fleet.client.status("job-1"), pd::RunNotFoundError, "job-1");
  CHECK_FALSE(fleet.client.start("job-1", "coder", task));
  CHECK(pd::s3_store(fleet.s3.bucket())->list("run-").empty());
  CHECK(pd::s3_store(fleet.s3.bucket())->list("pack-").empty());
  CHECK_ERROR(fleet.client.status("job-2"), pd::RunNotFoundError, "job-2");
  CHECK_ERROR(fleet.client.cancel("job-2"), pd::RunNotFoundError, "job-2");
}

/// Each command would show if it ran twice, or in part.
void survive_killings(const std::string& engine, int runs, pd::Duration between_killings) {
  std::string task;
  for (const char* word : {"one", "two", "three"}) {
    task += shell(pd::detail::concat({"echo ", word, " >> log; sleep 0.3; mkdir ", word, "; cp log ", word}));
  }
  Fleet fleet(engine, 3000);
  std::vector<WorkerProcess*> alive{&fleet.add_worker(), &fleet.add_worker(), &fleet.add_worker()};
  fleet.client.start("calm", "coder", task);
  const pd::RunState calm = fleet.finish("calm");
  REQUIRE(fleet.file(calm, "three/log") == "start\none\ntwo\nthree\n");
  const auto files_of = [&](const pd::RunState& run) {
    return fleet.client.snapshots(run.id()).diff(run.first_snapshot_id(), run.snapshot_id());
  };

  for (int run = 0; run < runs; ++run) fleet.client.start("run-" + std::to_string(run), "coder", task);
  auto ended = std::async(std::launch::async, [&] {
    std::vector<pd::RunState> states;
    states.reserve(static_cast<std::size_t>(runs));
    for (int run = 0; run < runs; ++run) states.push_back(fleet.finish("run-" + std::to_string(run)));
    return states;
  });
  // A worker is killed only once it has made a checkpoint, so the runs end however slow the machine is.
  const auto is_amid_a_run = [](const WorkerProcess* worker) {
    const std::string said = worker->process.output();
    return count_of(said, " 2\n") > count_of(said, " 4\n") && worker->workspaces() > 0;
  };
  int killed = 0;
  for (auto pause = pd::Duration(100); ended.wait_for(pause) != std::future_status::ready;) {
    pause = pd::Duration(100);
    const auto victim = std::ranges::find_if(alive, is_amid_a_run);
    if (victim == alive.end()) continue;
    (*victim)->process.kill();
    alive.erase(victim);
    alive.push_back(&fleet.add_worker());
    pause = between_killings;
    ++killed;
  }

  const std::string expected = files_of(calm);
  std::size_t restored = 0;
  for (const pd::RunState& run : ended.get()) {
    INFO(run.id() << ": " << run.error());
    REQUIRE(run.output_text() == "Done");
    CHECK(files_of(run) == expected);
    restored += count_of(pd::encode(run.audit()), R"("restored_from":")") -
                count_of(pd::encode(run.audit()), R"("restored_from":"")");
  }
  CHECK(killed > 0);
  // Each run asks 4 times, and a worker that is killed has at most 4 steps under way.
  CHECK(std::cmp_less_equal(count_of(fleet.output(), "ask run-"), 4 * (runs + killed)));
  CHECK(restored > 0);
}

ENGINE_TEST_CASE(few_killings, "a few runs end with the same files although workers are killed", "[durable]") {
  survive_killings(engine, 6, std::chrono::seconds(2));
}

ENGINE_TEST_CASE(many_killings, "100 runs end with the same files although workers are killed", "[durable][long]") {
  survive_killings(engine, 100, std::chrono::seconds(3));
}

ENGINE_TEST_CASE(long_steps, "a step outlasts the inactivity time-out, and ending a run kills its command",
                 "[durable]") {
  Fleet fleet(engine, 3000);
  fleet.add_worker();
  fleet.client.start("slow", "coder", shell("sleep 7; echo slept >> log"));

  const auto ends = [&](const std::string& id, const std::function<void()>& end,
                        const pd::durable::StartOptions& options = {}) {
    const Sleeper sleeper;
    fleet.client.start(id, "coder", shell("echo one >> log") + shell(sleeper.command()), options);
    bool began = false;  // on a very slow machine, a deadline comes first
    wait_until([&] {
      began = sleeper.running();
      return began || (options.timeout && !fleet.adapter->find(id, {})->open);
    });
    end();
    pd::RunState run = fleet.finish(id);
    sleeper.await(false);
    CHECK(run.status() == pd::RunStatus::failed);
    if (began && id != "killed") CHECK_THAT(pd::encode(run.audit()), contains(sleeper.command()));
    return run;
  };
  const pd::RunState cancelled = ends("by-client", [&] {
    CHECK_THROWS_AS(fleet.client.remove("by-client"), pd::RunBusyError);
    fleet.client.cancel("by-client");
  });
  CHECK(cancelled.failure() == pd::Failure::cancelled);
  CHECK(fleet.file(cancelled, "log") == "start\none\n");
  CHECK(ends("by-operator", [&] { fleet.engine->cancel("by-operator"); }).failure() == pd::Failure::cancelled);
  CHECK(ends("late", [] {}, {.timeout = std::chrono::seconds(3)}).failure() == pd::Failure::timeout);
  CHECK_THAT(ends("killed", [&] { fleet.engine->terminate("killed"); }).error(), contains("the engine ended the run"));

  fleet.client.start("paused", "coder", shell("true # ask"));
  REQUIRE(fleet.wait("paused").paused());
  fleet.client.cancel("paused");
  CHECK(fleet.finish("paused").failure() == pd::Failure::cancelled);

  const pd::RunState slow = fleet.finish("slow");
  CHECK(fleet.file(slow, "log") == "start\nslept\n");
  CHECK(count_of(pd::encode(slow.audit()), "sleep 7") == 1);
}

ENGINE_TEST_CASE(bad_input, "other agents, a store that is down and a model that refuses harm no run", "[durable]") {
  Fleet fleet(engine);
  WorkerProcess& first = fleet.add_worker();
  fleet.client.start("refused", "coder", shell("true") + "refuse {}\n");
  const pd::RunState refused = fleet.finish("refused");
  CHECK(refused.failure() == pd::Failure::error);
  CHECK(refused.error() == "no such model for [redacted]");
  wait_until([&] { return !fleet.adapter->find("refused", {})->open; });
  CHECK(fleet.asked("refused", 2) == 1);
  CHECK_THAT(fleet.engine->record_of("refused"), !contains("no such model"));

  const Sleeper sleeper;
  fleet.client.start("job", "coder", shell("echo one >> log # ask") + shell("echo two >> log; " + sleeper.command()));
  const pd::RunState paused = fleet.wait("job");
  first.process.signal(SIGTERM);
  CHECK(first.process.wait() == 0);

  WorkerProcess& stranger = fleet.add_worker({.other_agents = true});
  fleet.client.approve("job", paused.pending().at(0).id);
  wait_until([&] {
    return stranger.says(R"(needs the agents ["coder"] led by coder, and this worker has ["coder","critic"])");
  });
  CHECK(fleet.client.status("job").status() == pd::RunStatus::running);
  stranger.process.signal(SIGTERM);
  CHECK(stranger.process.wait() == 0);
  CHECK_FALSE(stranger.says("ask job"));

  WorkerProcess& last = fleet.add_worker();
  sleeper.await(true);
  fleet.s3.stop();
  sleeper.release();
  wait_until([&] { return last.says("will be tried again"); });
  fleet.s3.start();
  sleeper.await(true);
  sleeper.release();
  const pd::RunState run = fleet.finish("job");
  CHECK(run.output_text() == "Done");
  CHECK(fleet.file(run, "log") == "start\none\ntwo\n");
}

ENGINE_TEST_CASE(drains, "a worker drains on SIGTERM", "[durable]") {
  const bool has_time = GENERATE(true, false);
  Fleet fleet(engine);
  WorkerProcess& first = fleet.add_worker({.drain_ms = has_time ? 120'000 : 0});
  const Sleeper sleeper;
  fleet.client.start("job", "coder", shell("echo one >> log; " + sleeper.command()) + shell("echo two >> log"));
  sleeper.await(true);
  first.process.signal(SIGTERM);
  wait_until([&] { return first.says("draining"); });
  if (has_time) sleeper.release();
  CHECK(first.process.wait() == 0);
  CHECK(first.workspaces() == 0);
  CHECK_FALSE(sleeper.running());
  CHECK((fleet.client.status("job").items().size() >= 3) == has_time);

  fleet.add_worker();
  if (!has_time) sleeper.await(true);
  sleeper.release();
  const pd::RunState run = fleet.finish("job");
  CHECK(fleet.file(run, "log") == "start\none\ntwo\n");
  CHECK(count_of(pd::encode(run.audit()), sleeper.command()) == (has_time ? 1 : 2));
}

ENGINE_TEST_CASE(example, "the example's demo", "[durable]") {
  const fleet::Scratch folder;
  fleet::Service demo({PADDOCK_BINARY_DIR "/bin/durable", "demo", "--engine", engine}, {}, folder.path() / "log");
  const int status = demo.wait();
  if (demo.output().starts_with("This needs")) support::missing(demo.output());
  CHECK_THAT(demo.output(),
             contains("waits for exec_command") && contains("+oats\n+hay\n") && !contains("b/draft.txt"));
  CHECK(status == 0);
}

}  // namespace durable_test
