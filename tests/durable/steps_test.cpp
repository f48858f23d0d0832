#include <climits>
#include <future>
#include <mutex>
#include <random>
#include <set>

#include <paddock/detail/durable/recent_decisions.hpp>
#include <paddock/detail/io/timer.hpp>
#include <paddock/detail/store/no_snapshot_store.hpp>

#include "bench.hpp"
#include "support/local_service.hpp"

namespace durable_test {

using support::Lines;

inline const pd::Runner<> obedient{fleet::ObedientModel()};
inline auto adder(pd::ToolOptions<support::Pair> options = {}) {
  return pd::agent<"adder">({}, support::add_tool(std::move(options)));
}

/// Makes the store fail from its next write of a journal entry on, which is how a step ends.
inline void fail_at_commit(Bench& bench) {
  bench.blobs->on_call = [](const std::string& name) {
    if (name.find("-entry-") != std::string::npos) throw pd::StoreUnavailableError("down");
  };
}

TEST_CASE("each model call, batch of calls and decision is a step with a name", "[durable]") {
  const auto fast = pd::tool<"fast">("", [] { return "ok"; }, {.concurrent = true});
  const pd::Team team{pd::agent<"lead">({}, fast, support::add_tool({.needs_approval = true}), pd::handoff<"second">),
                      pd::agent<"second">({})};
  const pd::ScriptedModel model{
      script::call("fast") + script::call("fast") + script::call("made up") + support::call_add(), support::call_add(),
      script::call("transfer_to_second"), script::say("Bye")};
  int starts = 0;
  Bench bench;
  auto& worker =
      bench.add_worker(pd::Runner(model), team, {.hooks = {.on_agent_start = [&](pd::RunContext&) { ++starts; }}});
  bench.client.start("run", "lead", "Go");
  CHECK(bench.client.status("run").status() == pd::RunStatus::running);

  const std::string first = bench.drive(worker).pending().at(0).id;
  CHECK(starts == 1);
  CHECK_ERROR(bench.client.approve("run", "other"), pd::UserError, "no approval 'other' is pending");
  CHECK_ERROR(bench.client.approve("run", first, {.arguments = "[]"}), pd::UserError, "not a JSON object");
  bench.client.approve("run", first, {.arguments = R"({"a":20,"b":22})"});
  bench.client.approve("run", first);  // comes too late, and must not approve the next call
  bench.client.reject("run", bench.drive(worker).pending().at(0).id, {.message = "No."});
  const pd::RunState run = bench.drive(worker);

  CHECK(run.output_text() == "Bye");
  CHECK(run.agent() == "second");
  CHECK(model.requests().back().tool_results().at(3) == "42");
  CHECK(model.requests().back().tool_results().at(4) ==
        "The user rejected this call, so it was not run. The user said: No.");
  CHECK(bench.names == Lines{"turn 1: model (lead)", "turn 1.1: fast and 1 more", "turn 1: decision", "turn 1.4: add",
                             "turn 2: model (lead)", "turn 2: decision", "turn 2: decision",
                             "turn 2: after the decision", "turn 3: model (lead)", "turn 4: model (second)"});
}

TEST_CASE("found tools and the count of repeats pass from step to step", "[durable]") {
  std::vector<script::Reply> replies{script::call("search_tools", R"({"query":"add"})")};
  replies.resize(30, script::call("made_up"));
  const pd::ScriptedModel model(replies);
  Bench bench;
  auto& worker = bench.add_worker(pd::Runner(model), adder({.defer_loading = true}));
  bench.client.start("run", "adder", "Go");
  const pd::RunState run = bench.drive(worker);
  CHECK_THAT(run.error(), support::contains("kept repeating"));
  CHECK(run.turns() == 9);
  CHECK(model.requests().back().tool_names() == Lines{"search_tools", "add"});
}

TEST_CASE("a run ends alike whoever takes its steps and whatever fails", "[durable]") {
  const auto seed = GENERATE(1U, 2U, 3U, 4U);
  CAPTURE(seed);
  std::mt19937 random(seed);
  const auto one_in = [&](unsigned count) { return random() % count == 0; };
  std::set<std::string> keys;
  const auto add = [&](const support::Pair& pair, pd::ToolContext& call) {
    keys.insert(call.idempotency_key());
    return std::string(pair.a == 33 ? 70'000 : 1, 'x') + std::to_string(pair.a);
  };
  const auto agent = pd::agent<"adder">({}, pd::tool<"add">("", add, {.effect = pd::Effect::idempotent}));
  pd::RunOptions options{.max_turns = 100};
  options.hooks.on_model_start = [](pd::RunContext&, pd::Turn& turn) {
    if (turn.history.size() % 14 == 13) turn.new_history.emplace(turn.history.begin(), turn.history.end());
  };
  const std::string task = additions(40);
  const pd::RunState local = obedient.run(agent, task, options);
  keys.clear();

  Bench bench;
  for (int count = 0; count < 3; ++count) bench.add_worker(obedient, agent, options, {.attempts = 1});
  bench.client.start("run", "adder", task);
  std::mutex drawing;  // a step reads from several threads
  bench.blobs->on_call = [&](const std::string&) {
    const std::lock_guard lock(drawing);
    if (one_in(25)) throw pd::StoreUnavailableError("down");
  };
  for (std::size_t chosen = 0; bench.cursor().next != dur::Next::nothing;) {
    if (one_in(4)) chosen = random() % 3;
    try {
      const dur::Cursor result = bench.workers[chosen].step(bench.task());
      if (!one_in(6)) {
        bench.cursor() = result;
      } else if (one_in(2)) {  // neither the engine nor the next worker hears of this attempt
        for (const auto& blob : bench.blobs->list("run-")) {
          if (blob.name.ends_with("-" + std::to_string(bench.cursor().step))) bench.blobs->remove({&blob.name, 1});
        }
      }
    } catch (const dur::StepError&) {
      continue;
    }
  }
  bench.blobs->on_call = {};
  const pd::RunState run = bench.client.status("run");
  CHECK(run.status() == pd::RunStatus::completed);
  CHECK((support::outline(run.items()) == support::outline(local.items())));
  CHECK((support::outline(run.history()) == support::outline(local.history())));
  CHECK(run.usage().requests == 41);
  CHECK(keys.size() == 40);
}

TEST_CASE("a step costs the same at any turn, and a new worker reads few entries", "[durable]") {
  Bench bench;
  auto& worker = bench.add_worker(obedient, adder(), {.max_turns = 1000});
  bench.client.start("run", "adder", additions(200));
  const auto cost_of = [&](int steps, dur::Worker& taker) {
    bench.blobs->reads = bench.blobs->written = 0;
    for (int count = 0; count < steps; ++count) bench.step(taker);
    return std::pair<std::size_t, std::size_t>(bench.blobs->reads, bench.blobs->written);
  };
  cost_of(32, worker);
  const auto early = cost_of(32, worker);
  cost_of(256, worker);
  const auto late = cost_of(32, worker);
  CHECK(late.first / 32 <= 4);
  CHECK(late.second < early.second * 11 / 10);
  CHECK(bench.cursor().to_json().size() < 300);
  CHECK(cost_of(1, bench.add_worker(obedient, adder(), {.max_turns = 1000})).first < 18);
  CHECK(cost_of(1, worker).first < 8);

  bench.blobs->reads = 0;
  CHECK(bench.client.status("run").turns() == 177);
  CHECK(bench.blobs->reads < 40);
}

TEST_CASE("an interrupted call follows the rules of a crash", "[durable]") {
  const auto effect = GENERATE(pd::Effect::unknown, pd::Effect::idempotent);
  std::vector<std::string> keys;
  const auto note = [&](const support::Pair&, pd::ToolContext& call) {
    return keys.emplace_back(call.idempotency_key());
  };
  const auto agent = pd::agent<"adder">({}, pd::tool<"add">("", note, {.effect = effect}));
  Bench bench;
  auto& first = bench.add_worker(obedient, agent);
  bench.client.start("run", "adder", additions(2));
  bench.step(first);
  fail_at_commit(bench);
  CHECK_ERROR(bench.step(first), dur::StepError, "the run run at 'turn 1: add' will be tried again: down");
  bench.blobs->on_call = {};

  const pd::RunState run = bench.drive(bench.add_worker(obedient, agent));
  REQUIRE(keys.size() == (effect == pd::Effect::unknown ? 2 : 3));
  CHECK(keys.front() != keys.back());
  if (effect == pd::Effect::idempotent) CHECK(keys[0] == keys[1]);
  CHECK_THAT(support::outline(run.items()).at(2),
             contains(effect == pd::Effect::unknown ? "outcome is unknown" : keys[0]));
}

TEST_CASE("a step that is over is not taken again, and one that is overtaken stores nothing", "[durable]") {
  Bench bench;
  const pd::ScriptedModel quick{support::call_add(), script::say("quick")};
  auto& second = bench.add_worker(pd::Runner(quick), adder());
  std::optional<dur::Cursor> taken;
  const pd::ScriptedModel stalled([&](const pd::ModelRequest&) {
    taken = second.step(bench.task());
    std::this_thread::sleep_for(std::chrono::milliseconds(600));  // for less, a worker trusts its last look
    return script::say("stalled");
  });
  auto& first = bench.add_worker(pd::Runner(stalled), adder());
  bench.client.start("run", "adder", "Go");
  CHECK_ERROR(bench.step(first), dur::StepError, "another worker has taken the step");
  CHECK(first.step(bench.task()) == taken);
  CHECK(bench.drive(second).output_text() == "quick");
  CHECK(stalled.requests().size() == 1);
}

TEST_CASE("an agent used as a tool keeps its finished steps, and its approvals surface", "[durable]") {
  const auto agent = pd::agent<"lead">({}, pd::as_tool<"helper">(adder({.needs_approval = true}), ""));
  const pd::ScriptedModel model{script::call("helper", R"({"input":"go"})"), support::call_add(), script::say("inner"),
                                script::say("outer")};
  Bench bench;
  bench.client.start("run", "lead", "Go");
  bench.client.approve("run", bench.drive(bench.add_worker(pd::Runner(model), agent)).pending().at(0).id);
  auto& second = bench.add_worker(pd::Runner(model), agent);
  bench.step(second);
  fail_at_commit(bench);
  CHECK_THROWS_AS(bench.step(second), dur::StepError);
  bench.blobs->on_call = {};
  CHECK(bench.drive(bench.add_worker(pd::Runner(model), agent)).output_text() == "outer");
  CHECK(model.requests().back().tool_results() == Lines{"inner"});
}

TEST_CASE("a worker reuses its sandbox, and brings it up to date after another's steps", "[durable]") {
  const auto coder = pd::sandbox_agent<"coder">({}, pd::Shell{});
  const pd::Runner<pd::Isolated> runner{fleet::ObedientModel()};
  Bench bench;
  auto& first = bench.add_worker(runner, coder);
  // Another folder, as on another machine.
  const support::TempDir elsewhere;
  std::filesystem::permissions(elsewhere.path(), std::filesystem::perms::others_exec,
                               std::filesystem::perm_options::add);
  auto& second = bench.add_worker(pd::Runner(fleet::ObedientModel(), pd::Isolated({.folder = elsewhere / "s"})), coder,
                                  {}, {.idle_time = pd::Duration(0)});
  // No checkpoint holds a FIFO, so only the first worker's own sandbox has it.
  bench.client.start("run", "coder",
                     fleet::shell("echo one > log; touch gone; mkfifo ~/note") +
                         fleet::shell("echo two >> log; rm gone; ls ~") + fleet::shell("cat log; ls ~; ls"));
  for (auto* worker : {&first, &first, &second, &second}) bench.step(*worker);
  const Lines lines = support::outline(bench.drive(first).items());
  CHECK_THAT(lines.at(4), !contains("note"));
  CHECK_THAT(lines.at(6), contains("one\ntwo\nnote\nlog\n") && !contains("gone"));
  support::wait_until([&] {
    return std::ranges::none_of(std::filesystem::directory_iterator(elsewhere / "s"),
                                [](const auto& entry) { return std::filesystem::exists(entry.path() / "workspace"); });
  });
}

TEST_CASE("a long run's checkpoint is restored with few reads", "[durable]") {
  const auto write = [](const support::Pair& pair, pd::ToolContext& call) {
    call.sandbox().write("file", std::to_string(pair.a));
  };
  const auto agent = pd::sandbox_agent<"adder">({}, pd::Filesystem{}, pd::tool<"add">("", write));
  const pd::Runner<pd::UnixLocal> runner{fleet::ObedientModel()};
  Bench bench;
  const auto take = [&](int steps) {
    auto& worker = bench.add_worker(runner, agent, {.max_turns = 1000});
    for (int count = 0; count < steps; ++count) bench.step(worker);
  };
  bench.client.start("run", "adder", additions(150));
  take(280);
  take(1);
  bench.blobs->reads = 0;
  take(1);
  CHECK(bench.blobs->reads < 50);
}

TEST_CASE("a model's outage is tried for a while, and any other failure once", "[durable]") {
  const int status = GENERATE(503, 400);
  const pd::ScriptedModel model(
      [&](const pd::ModelRequest&) { return script::fail(pd::ModelServerError("quoted input", status)); });
  Bench bench;
  bench.client.start("run", "adder", "Go");
  for (int attempt = 0; status == 503 && attempt <= pd::limits::step_attempts; ++attempt) {
    const pd::Duration outage_time =
        attempt + 1 < pd::limits::step_attempts ? pd::Duration(0) : pd::limits::step_outage_time;
    CHECK_THROWS_MATCHES(bench.step(bench.add_worker(pd::Runner(model), adder(), {}, {.outage_time = outage_time})),
                         dur::StepError, Catch::Matchers::MessageMatches(!contains("quoted")));
  }
  const pd::RunState run =
      bench.drive(bench.add_worker(pd::Runner(model), adder(), {}, {.outage_time = pd::Duration(0)}));
  CHECK(run.error() == "quoted input");
  CHECK(bench.cursor().failure == pd::Failure::error);
  CHECK(std::cmp_equal(model.requests().size(), status == 503 ? pd::limits::step_attempts + 2 : 1));
}

TEST_CASE("a write that arrives after another worker has gone on hides nothing", "[durable]") {
  const auto agent = adder({.needs_approval = [](const support::Pair& pair) { return pair.a == 1; }});
  Bench bench;
  auto& late = bench.add_worker(obedient, agent);
  bench.client.start("run", "adder", additions(2));
  bench.step(late);
  std::string mark;
  for (const auto& blob : bench.blobs->list("run-")) {
    if (blob.name.ends_with("-result-0")) mark = blob.name.substr(0, blob.name.rfind("result-")) + "step-1";
  }
  fail_at_commit(bench);
  CHECK_THROWS_AS(bench.step(late), dur::StepError);
  bench.blobs->on_call = {};
  const std::string held = support::read_file(bench.folder / "store" / mark);
  bench.blobs->remove({&mark, 1});

  auto& other = bench.add_worker(obedient, agent);
  bench.drive(other);
  bench.blobs->put(mark, held);
  bench.client.approve("run", bench.client.status("run").pending().at(0).id);
  CHECK(bench.drive(other).output_text() == "Done");
}

TEST_CASE("a worker gives a run its ticket's options, and the agents that it began with", "[durable]") {
  Bench bench;
  dur::Worker worker(bench.store, {.attempts = 1, .on_trouble = [](std::string_view) {}});
  bench.client.start("run", "adder", additions(5), {.parameters = "2"});
  CHECK_ERROR(bench.step(worker), dur::StepError,
              R"(needs the agents ["adder"] led by adder, and this worker has none)");

  SECTION("after an upgrade") {
    const auto prepare = [](const dur::Ticket& ticket) {
      return pd::RunOptions{.max_turns = std::stoi(ticket.parameters)};
    };
    bench.step(bench.add_worker(obedient, adder()));
    worker.add(obedient, adder(), prepare);
    worker.add(obedient, pd::Team{pd::agent<"adder">({}, pd::handoff<"new">), pd::agent<"new">({})});
    const pd::RunState run = bench.drive(worker);
    CHECK(run.failure() == pd::Failure::max_turns);
    CHECK(support::outline(run.items()).back() == "result 2");
  }
  SECTION("options that belong to the engine fail the run") {
    worker.add(obedient, adder(), [](const dur::Ticket&) { return pd::RunOptions{.timeout = pd::Duration(1)}; });
    CHECK_THAT(bench.drive(worker).error(), contains("cannot set store, run_id, timeout"));
  }
  SECTION("any worker can end it") {
    bench.cursor() = worker.step({bench.cursor(), "", dur::Ending::timeout});
    CHECK(bench.client.status("run").failure() == pd::Failure::timeout);
  }
}

TEST_CASE("a worker bounds its steps and its idle runs", "[durable]") {
  std::atomic<std::size_t> inside = 0;
  std::promise<void> open;
  const pd::ScriptedModel model([&, gate = open.get_future().share()](const pd::ModelRequest&) {
    ++inside;
    gate.wait();
    return support::call_add();
  });
  std::atomic<std::size_t> starts = 0;
  Bench bench;
  auto& worker =
      bench.add_worker(pd::Runner(model), adder(), {.hooks = {.on_agent_start = [&](pd::RunContext&) { ++starts; }}},
                       {.idle_time = std::chrono::hours(1)});
  const auto step = [&](std::size_t run, const std::stop_token& stop = {}) {
    dur::Cursor& cursor = bench.engine->runs.at(std::to_string(run));
    cursor = worker.step({cursor}, stop);
  };
  for (std::size_t run = 0; run <= pd::limits::worker_idle_runs + pd::limits::worker_steps; ++run) {
    bench.client.start(std::to_string(run), "adder", "Go");
  }
  {
    std::vector<std::jthread> steps;
    steps.reserve(pd::limits::worker_steps);
    for (std::size_t run = 0; run < pd::limits::worker_steps; ++run) steps.emplace_back([&, run] { step(run); });
    support::wait_until([&] { return inside == pd::limits::worker_steps; });
    CHECK_THROWS_AS(step(pd::limits::worker_steps, pd::detail::StopScope({}, pd::Duration(200)).token()),
                    dur::StepError);
    CHECK(inside == pd::limits::worker_steps);
    open.set_value();
  }
  for (std::size_t run = 0; run <= pd::limits::worker_idle_runs; ++run) step(pd::limits::worker_steps + run);
  starts = 0;
  step(pd::limits::worker_steps + 1);
  CHECK(starts == 0);
  step(pd::limits::worker_steps);
  CHECK(starts == 1);
  worker.drain();
  CHECK_ERROR(step(0), dur::StepError, "left for another worker");
}

TEST_CASE("a client remembers only its latest decisions", "[durable]") {
  pd::detail::RecentDecisions recent;
  for (std::size_t count = 0; count <= pd::limits::client_remembered_decisions; ++count) {
    recent.add(std::to_string(count));
  }
  CHECK_FALSE(recent.contains("0"));
  CHECK(recent.contains("1"));
}

TEST_CASE("a store that is down is asked again until retry_time has passed", "[durable]") {
  Bench bench;
  int calls = 0;
  int refusals = 3;
  bench.blobs->on_call = [&](const std::string&) {
    if (++calls <= refusals) throw pd::StoreUnavailableError("down");
  };
  CHECK(dur::Client(bench.engine, dur::Store(bench.blobs)).start("run", "adder", "Go"));
  refusals = INT_MAX;
  const dur::Client hasty(bench.engine, dur::Store(bench.blobs, {}, pd::Duration(50)));
  CHECK_ERROR(hasty.status("run"), pd::StoreUnavailableError, "down");
}

TEST_CASE("a client refuses what cannot start, and gives a run back to an engine that lost it", "[durable]") {
  Bench bench;
  CHECK_ERROR(bench.client.start("a/b", "adder", "Go"), pd::UserError, "id must be");
  CHECK_ERROR(bench.client.start("run", "", "Go"), pd::UserError, "name must be");
  CHECK_ERROR(bench.client.start("run", "adder", std::vector<pd::Item>()), pd::UserError, "at least one item");
  CHECK_ERROR(
      bench.client.start("run", "adder", "Go", {.parameters = std::string(pd::limits::run_parameters_bytes + 1, 'x')}),
      pd::UserError, "over the limit");
  CHECK_ERROR(dur::Store(std::make_shared<pd::detail::NoSnapshotStore>()), pd::UserError, "keeps what it is given");
  CHECK_ERROR(dur::Worker(bench.store, {.concurrency = 0}), pd::UserError, "at least 1");

  auto& worker = bench.add_worker(obedient, adder());
  bench.client.start("run", "adder", additions(2));
  bench.step(worker);
  const dur::Cursor reached = bench.cursor();
  bench.engine->runs.clear();
  CHECK(bench.client.status("run").error() == "the engine no longer has the run");
  CHECK_FALSE(bench.client.start("run", "adder", "Other"));
  CHECK(bench.engine->runs.empty());
  CHECK_THROWS_AS(bench.client.remove("run"), pd::RunBusyError);
  if (GENERATE(true, false)) {
    CHECK(bench.client.revive("run"));
    CHECK(bench.cursor() == reached);
    CHECK(bench.drive(worker).turns() == 3);
  } else {
    bench.client.cancel("run");
    CHECK(bench.client.status("run").failure() == pd::Failure::cancelled);
  }
  CHECK_FALSE(bench.client.revive("run"));

  bench.engine->runs.clear();
  CHECK_FALSE(bench.client.start("run", "adder", "Other"));
  CHECK(bench.engine->runs.empty());
}

}  // namespace durable_test
