#include "support/support.hpp"

#ifdef PADDOCK_HAS_GRPC

#include <atomic>
#include <latch>
#include <set>

#include <paddock/detail/durable/temporal/serve.hpp>
#include <paddock/durable/temporal.hpp>

#include "../../examples/durable/local_temporal.hpp"
#include "support/certificates.hpp"
#include "support/local_service.hpp"
#include "support/loopback_server.hpp"
#include "support/proto_schema.hpp"

// The adapter on a real server, with scripted steps in place of agents. tests/durable runs agents on it.
namespace engine_test {
namespace {

using namespace std::chrono_literals;
using namespace pd::durable;
namespace temporal = pd::detail::temporal;
namespace api = temporal::api;
using Names = std::vector<std::string>;
using Script = std::function<Cursor(const Task&, const std::stop_token&)>;

/// The server otherwise leaves a second between the starts of a workflow's executions.
constexpr const char* no_pause = R"(history.workflowIdReuseMinimalInterval="0s")";

Cursor first_of(const std::string& run) { return {.run = run, .name = "turn 1: model", .entry = std::string(32, 'e')}; }

/// The result of `task`, in a run of `steps` steps.
Cursor after(const Task& task, std::int64_t steps, Next otherwise = Next::step) {
  Cursor cursor = task.from;
  cursor.name = "turn " + std::to_string(++cursor.step) + ": exec_command";
  cursor.next = cursor.step == steps || task.ending != Ending::none ? Next::nothing : otherwise;
  if (task.ending == Ending::cancelled) cursor.failure = pd::Failure::cancelled;
  if (task.ending == Ending::timeout) cursor.failure = pd::Failure::timeout;
  return cursor;
}

Script plain(std::int64_t steps, Next otherwise = Next::step) {
  return [=](const Task& task, const std::stop_token&) { return after(task, steps, otherwise); };
}

/// A worker on threads of this process. It notes each task as `RUN STEP`, followed by any decision or `end`.
class ScriptedWorker {
 public:
  ScriptedWorker(const TemporalOptions& options, Script script, std::size_t concurrency = 4)
      : service_(options), script_(std::move(script)) {
    temporal::WorkerCallbacks callbacks{
        concurrency, [this](const Task& task, const std::stop_token& stop) { return step(task, stop); },
        [this] { note(troubles_, "drained"); },
        [this](std::string_view trouble) { note(troubles_, std::string(trouble)); }};
    thread_ =
        std::jthread([this, callbacks](const std::stop_token& stop) { temporal::serve(service_, callbacks, stop); });
  }

  [[nodiscard]] std::uint64_t replayed_bytes() const { return service_.history_bytes(); }
  [[nodiscard]] Names tasks() const { return copy(tasks_); }
  [[nodiscard]] Names troubles() const { return copy(troubles_); }
  void await_task(const std::string& text) const { await(tasks_, text); }
  void await_trouble(const std::string& text) const { await(troubles_, text); }
  void ask_to_leave() { thread_.request_stop(); }
  void leave() { thread_ = {}; }

 private:
  Cursor step(const Task& task, const std::stop_token& stop) {
    const std::string extra = task.ending != Ending::none ? " end" : task.decision.empty() ? "" : " " + task.decision;
    note(tasks_, task.from.run + " " + std::to_string(task.from.step) + extra);
    return script_(task, stop);
  }

  void note(Names& list, std::string text) {
    const std::lock_guard lock(mutex_);
    list.push_back(std::move(text));
  }

  Names copy(const Names& list) const {
    const std::lock_guard lock(mutex_);
    return list;
  }

  void await(const Names& list, const std::string& text) const {
    support::wait_until([&] {
      return std::ranges::any_of(copy(list), [&](const auto& each) { return each.find(text) != std::string::npos; });
    });
  }

  temporal::Service service_;
  Script script_;
  mutable std::mutex mutex_;
  Names tasks_;
  Names troubles_;
  std::jthread thread_;
};

fleet::LocalTemporal start_server(Names settings = {}) {
  try {
    return fleet::LocalTemporal(0, std::move(settings));
  } catch (const fleet::MissingProgram& error) {
    support::missing(error.what());
  }
}

struct Rig {
  explicit Rig(Names settings = {}) : server(start_server(std::move(settings))) {}

  EngineRun await_end(const std::string& run) {
    std::optional<EngineRun> found;
    support::wait_until([&] {
      std::this_thread::sleep_for(25ms);
      try {
        found = engine.find(run, {});
      } catch (const EngineUnavailableError&) {
        return false;
      }
      return found && !found->open;
    });
    return *found;
  }

  fleet::LocalTemporal server;
  // A slow machine must not look like a dead worker.
  TemporalOptions options{.address = server.address(), .heartbeat_time = 100ms, .handover_time = 60s};
  Temporal engine{options};
};

struct WrongQueue {
  std::string title{};
  std::string kind{};
  std::string normal_name{};
  static constexpr std::array tags{1, 2, 9};
};

}  // namespace

TEST_CASE("every field that is sent or read is as the server describes it", "[durable]") {
  using namespace api;
  const auto server = start_server();
  const support::ProtoSchema schema("-plaintext " + server.address(), std::string(service_name));
  const Names faults =
      schema.faults<DescribeNamespace, StartWorkflow, SignalWorkflow, CancelWorkflow, DescribeWorkflow, GetHistory,
                    PollWorkflowTask, PollActivityTask, CompleteWorkflowTask, FailWorkflowTask, AnswerQuery, Heartbeat,
                    CompleteActivity, FailActivity, CancelActivity, ShutdownWorker>();
  CHECK(faults.empty());
  CHECK(schema.faults_as<WrongQueue>("temporal.api.taskqueue.v1.TaskQueue").size() == 3);
}

TEST_CASE("a run starts once, ends as its cursor says, and reads well in Temporal's tools", "[durable]") {
  Rig rig;
  CHECK_FALSE(rig.engine.find("good", {}));
  CHECK(rig.engine.start(first_of("good"), {}));
  CHECK_FALSE(rig.engine.start(first_of("good"), {}));
  CHECK(rig.engine.find("good", {}).value().open);
  rig.engine.start(first_of("bad"), {});

  std::atomic<int> stumbles = 0;
  const ScriptedWorker worker(rig.options, [&](const Task& task, const std::stop_token&) {
    Cursor cursor = after(task, task.from.run == "bad" ? 1 : 3);
    if (task.from.run == "bad") cursor.failure = pd::Failure::error;
    if (task.from.step == 1 && ++stumbles <= 2) throw StepError("the store is down \xff");
    return cursor;
  });
  CHECK(rig.await_end("good").last.value().step == 3);
  CHECK(rig.await_end("bad").last.value().failure == pd::Failure::error);
  CHECK(std::ranges::count(worker.tasks(), "good 1") == 3);
  CHECK(std::ranges::count(worker.tasks(), "bad 0") == 1);
  CHECK(rig.server.ask("bad")["workflowExecutionInfo"]["status"] == "WORKFLOW_EXECUTION_STATUS_FAILED");

  CHECK_FALSE(rig.engine.start(first_of("good"), {}));
  CHECK_FALSE(rig.engine.start(first_of("bad"), {}));
  rig.engine.decide("good", "late", 0, {});
  rig.engine.cancel("good", {});
  CHECK_ERROR(rig.engine.decide("good", std::string(pd::limits::temporal_decision_bytes + 1, 'x'), 0, {}), EngineError,
              "1 to 256 bytes");

  const std::string shown = rig.server.record_of("good");
  CHECK_THAT(shown, support::contains("activityId: turn 2: exec_command"));
  CHECK_THAT(shown, support::contains("activityType.name: exec_command"));
  CHECK_THAT(shown, support::contains("the store is down"));
  CHECK_THAT(rig.server.cli({"workflow", "query", "--workflow-id", "good", "--type", "state"}),
             support::contains("answer no queries"));
  CHECK(worker.troubles().empty());
}

TEST_CASE("decisions keep their order through continue-as-new and paged histories", "[durable]") {
  Rig rig({"frontend.historyMaxPageSize=4", "matching.historyMaxPageSize=4", "limit.historyMaxPageSize=4", no_pause});
  rig.options.max_history_events = 25;
  constexpr int steps = 30;
  const ScriptedWorker one(rig.options, plain(steps, Next::decision));
  rig.engine.start(first_of("r"), {});
  Names expected{"r 0"};
  for (int step = 1; step < steps; ++step) {
    for (const int number : {step, (step + 1) / 2}) {
      // The server turns a signal away while the workflow is closing.
      support::wait_until([&] {
        try {
          rig.engine.decide("r", "d" + std::to_string(number), 0, {});
          return true;
        } catch (const EngineUnavailableError&) {
          return false;
        }
      });
    }
    expected.push_back("r " + std::to_string(step) + " d" + std::to_string(step));
    if (step % 10 == 0) one.await_task(expected.back());
  }
  CHECK(rig.await_end("r").last.value().step == steps);
  CHECK(one.tasks() == expected);
  CHECK(rig.server.executions_of("r").size() > 3);
  CHECK(one.troubles().empty());
}

TEST_CASE("a worker is sent each event of a busy run once", "[durable]") {
  Rig rig(fleet::LocalTemporal::tuned());
  const ScriptedWorker worker(rig.options, plain(40));
  rig.engine.start(first_of("r"), {});
  CHECK(rig.await_end("r").last.value().step == 40);
  CHECK(worker.replayed_bytes() > rig.server.held_bytes("r") / 2);
  CHECK(worker.replayed_bytes() < rig.server.held_bytes("r") * 2);
}

TEST_CASE("runs stay with their workers, which take no more than they have room for", "[durable]") {
  Names settings = fleet::LocalTemporal::tuned();
  settings.emplace_back(no_pause);
  Rig rig(settings);
  rig.options.max_history_events = 30;
  std::mutex mutex;
  std::array<std::set<std::string>, 2> in_hand;
  std::map<std::string, std::set<std::size_t>> workers_of;
  std::size_t most = 0;
  std::latch all_busy(4);
  std::atomic<int> begun = 0;
  const auto script = [&](std::size_t worker) {
    return [&, worker](const Task& task, const std::stop_token&) {
      if (task.from.step == 0 && ++begun <= 4) all_busy.arrive_and_wait();
      const std::lock_guard lock(mutex);
      workers_of[task.from.run].insert(worker);
      in_hand.at(worker).insert(task.from.run);
      most = std::max(most, in_hand.at(worker).size());
      if (task.from.step == 7) in_hand.at(worker).erase(task.from.run);
      return after(task, 8);
    };
  };
  for (int run = 0; run < 8; ++run) rig.engine.start(first_of("r" + std::to_string(run)), {});
  const ScriptedWorker one(rig.options, script(0), 2);
  const ScriptedWorker two(rig.options, script(1), 2);
  for (int run = 0; run < 8; ++run) CHECK(rig.await_end("r" + std::to_string(run)).last.value().step == 8);
  const std::lock_guard lock(mutex);
  CHECK(most == 2);
  CHECK(one.tasks().size() + two.tasks().size() == 64);
  for (const auto& [run, workers] : workers_of) CHECK(workers.size() == 1);
}

TEST_CASE("a long step lives on heartbeats, and cancelling, a deadline or terminating stops it", "[durable]") {
  Rig rig;
  rig.options.heartbeat_timeout = 4s;
  std::atomic<int> stopped = 0;
  const ScriptedWorker worker(rig.options, [&](const Task& task, const std::stop_token& stop) {
    if (task.ending != Ending::none) return after(task, 0);
    if (task.from.run.starts_with("waiting")) return after(task, 0, Next::decision);
    if (pd::sleep_for(task.from.run == "long" ? 6s : 10min, stop)) return after(task, 1);
    ++stopped;
    throw StepError("stopped");
  });
  for (const char* run : {"long", "cancelled", "terminated", "waiting"}) rig.engine.start(first_of(run), {});
  for (const char* run : {"cancelled", "terminated", "waiting"}) worker.await_task(run);
  rig.engine.cancel("cancelled", {});
  rig.engine.cancel("waiting", {});
  rig.server.terminate("terminated");
  for (const char* run : {"cancelled", "waiting"}) {
    CHECK(rig.await_end(run).last.value().failure == pd::Failure::cancelled);
    CHECK(rig.server.ask(run)["workflowExecutionInfo"]["status"] == "WORKFLOW_EXECUTION_STATUS_CANCELED");
  }
  CHECK(rig.await_end("terminated").reason == "terminated");
  support::wait_until([&] { return stopped == 2; });

  for (const char* run : {"late", "waiting-late"}) {
    Cursor first = first_of(run);
    first.deadline_unix_ms = std::chrono::system_clock::now().time_since_epoch() / 1ms + 1500;
    rig.engine.start(first, {});
  }
  for (const char* run : {"late", "waiting-late"})
    CHECK(rig.await_end(run).last.value().failure == pd::Failure::timeout);
  CHECK(rig.await_end("long").last.value().failure == pd::Failure::none);
  CHECK(std::ranges::count(worker.tasks(), "long 0") == 1);
}

TEST_CASE("a full worker still ends a cancelled run, and goes on with begun runs before new ones", "[durable]") {
  Rig rig({"matching.numTaskqueueReadPartitions=1", "matching.numTaskqueueWritePartitions=1"});
  std::latch released(1);
  const ScriptedWorker worker(
      rig.options,
      [&](const Task& task, const std::stop_token&) {
        if (task.from.run == "first") released.wait();
        return after(task, task.from.step + 1);
      },
      1);
  const auto await_pending = [&](const std::string& run, const std::string& step) {
    support::wait_until([&] { return rig.server.ask(run)["pendingActivities"][0]["activityId"] == step; });
  };
  rig.engine.start(first_of("first"), {});
  worker.await_task("first");
  const Names backlog{"a", "b", "c", "begun", "cancelled"};
  for (const std::string& run : backlog) {
    Cursor first = first_of(run);
    if (run == "begun") first.step = 1;
    rig.engine.start(first, {});
    await_pending(run, "turn 1: model");
  }
  rig.engine.cancel("cancelled", {});
  CHECK(rig.await_end("cancelled").last.value().failure == pd::Failure::cancelled);
  CHECK(worker.tasks() == Names{"first 0", "cancelled 0 end"});
  released.count_down();
  for (const std::string& run : backlog) rig.await_end(run);
  CHECK(worker.tasks().at(2) == "begun 1");
}

TEST_CASE("a step that the server no longer wants gives its place back", "[durable]") {
  Rig rig;
  const ScriptedWorker worker(
      rig.options,
      [&](const Task& task, const std::stop_token& stop) {
        if (task.from.run == "doomed" && !pd::sleep_for(10min, stop)) throw StepError("stopped");
        return after(task, 1);
      },
      1);
  rig.engine.start(first_of("doomed"), {});
  worker.await_task("doomed");
  rig.server.terminate("doomed");
  rig.engine.start(first_of("next"), {});
  CHECK(rig.await_end("next").last.value().step == 1);
}

TEST_CASE("a full worker takes only a few more steps to end runs", "[durable]") {
  constexpr std::size_t places = 1 + pd::limits::temporal_ending_steps;
  Rig rig({"matching.numTaskqueueReadPartitions=1", "matching.numTaskqueueWritePartitions=1"});
  std::stop_source released;
  const ScriptedWorker worker(
      rig.options,
      [&](const Task& task, const std::stop_token&) {
        pd::sleep_for(2min, released.get_token());
        return after(task, 1);
      },
      1);
  for (std::size_t run = 0; run <= places; ++run) {
    Cursor late = first_of("r" + std::to_string(run));
    late.deadline_unix_ms = 1;
    rig.engine.start(late, {});
  }
  for (std::size_t run = 0; run <= places; ++run) {
    support::wait_until([&] { return rig.server.ask("r" + std::to_string(run)).contains("pendingActivities"); });
  }
  support::wait_until([&] { return worker.tasks().size() >= places; });
  std::this_thread::sleep_for(300ms);  // for one more to begin, if it could
  CHECK(worker.tasks().size() == places);
  released.request_stop();
  support::wait_until([&] { return worker.tasks().size() == places + 1; });
}

TEST_CASE("a worker forgets the workflows that pile up", "[durable]") {
  temporal::Workflow begun;
  begun.apply({.event_id = 1,
               .workflow_execution_started =
                   api::WorkflowStarted{{"PaddockRun"}, {}, api::Payloads::json(first_of("r").to_json())}});
  temporal::WorkflowCache kept(1);
  for (std::size_t run = 0; run <= pd::limits::temporal_kept_workflows; ++run) kept.put(std::to_string(run), begun);
  CHECK(kept.take("0").last_event() == 1);
  kept.put("0", begun);
  kept.put("one more", begun);
  CHECK(kept.take("0").last_event() == 0);
  CHECK(kept.take("one more").last_event() == 1);
}

TEST_CASE("a worker that leaves reports its step, and another goes on without waiting for it", "[durable]") {
  Rig rig;
  rig.options.handover_time = 20s;
  std::latch released(1);
  ScriptedWorker one(rig.options, [&](const Task& task, const std::stop_token&) {
    if (task.from.step == 2) released.wait();
    return after(task, 5);
  });
  rig.engine.start(first_of("r"), {});
  one.await_task("r 2");
  one.ask_to_leave();
  one.await_trouble("drained");
  released.count_down();
  one.leave();
  const ScriptedWorker two(rig.options, plain(5));
  CHECK(rig.await_end("r").last.value().step == 5);
  CHECK(two.tasks() == Names{"r 3", "r 4"});
  CHECK_THAT(rig.server.record_of("r"),
             support::contains("ActivityTaskCompleted") && !support::contains("ActivityTaskTimedOut"));
}

TEST_CASE("a step outlasts a restart of the server, and is not taken again", "[durable]") {
  Rig rig;
  rig.options.heartbeat_timeout = 5min;
  rig.options.handover_time = 5s;
  std::latch released(1);
  const ScriptedWorker worker(rig.options, [&](const Task& task, const std::stop_token& stop) {
    if (task.from.step == 1) released.wait();
    if (stop.stop_requested()) throw StepError("stopped");
    return after(task, 3);
  });
  rig.engine.start(first_of("r"), {});
  worker.await_task("r 1");
  rig.server.kill();
  CHECK_THROWS_AS(rig.engine.find("r", {}), EngineUnavailableError);
  worker.await_trouble("(unavailable)");
  released.count_down();
  rig.server.start();
  CHECK(rig.await_end("r").last.value().step == 3);
  CHECK(worker.tasks() == Names{"r 0", "r 1", "r 2"});
}

TEST_CASE("another program's workflow, another fleet's run or a missing namespace is refused by name", "[durable]") {
  Rig rig;
  const ScriptedWorker worker(rig.options, plain(1));
  rig.server.cli({"workflow", "start", "--workflow-id", "other", "--type", "Payroll", "--task-queue", "paddock"});
  worker.await_trouble(
      "cannot replay run other: the task queue paddock is paddock's, but holds a workflow of type Payroll");
  CHECK_ERROR(rig.engine.find("other", {}), EngineError, "not a paddock run, but a Payroll");
  rig.engine.start(first_of("r"), {});
  CHECK(rig.await_end("r").last);
  CHECK(rig.server.ask("other")["workflowExecutionInfo"]["status"] == "WORKFLOW_EXECUTION_STATUS_RUNNING");

  CHECK_ERROR(rig.engine.start(first_of("other"), {}), EngineError, "but a Payroll");

  Temporal staging({.address = rig.server.address(), .task_queue = "staging"});
  CHECK(staging.start(first_of("theirs"), {}));
  constexpr const char* foreign = "is a run of the task queue staging, not of paddock";
  CHECK_ERROR(rig.engine.start(first_of("theirs"), {}), EngineError, foreign);
  CHECK_ERROR(rig.engine.find("theirs", {}), EngineError, foreign);
  CHECK_ERROR(rig.engine.cancel("theirs", {}), EngineError, foreign);
  CHECK_ERROR(rig.engine.decide("theirs", "d", 0, {}), EngineError, foreign);

  rig.options.namespace_name = "absent";
  CHECK_ERROR(Temporal(rig.options).find("r", {}), EngineError, "Namespace absent is not found");
  CHECK_ERROR(temporal::serve(temporal::Service(rig.options), {}, {}), EngineError, "Namespace absent is not found");
}

TEST_CASE("Temporal's variables set up TLS, a client certificate and an API key", "[durable][no-tsan]") {
  Rig rig;
  const support::Certificate site("DNS:engine.test");
  const support::Certificate client;
  const std::string port = std::to_string(support::free_port());
  const support::ScopedVariable address("TEMPORAL_ADDRESS", "127.0.0.1:" + port + "\r\n");
  const support::ScopedVariable key("TEMPORAL_API_KEY", "right-key");
  const support::ScopedVariable name("TEMPORAL_TLS_SERVER_NAME", "engine.test");
  const support::ScopedVariable authority("TEMPORAL_TLS_SERVER_CA_CERT_PATH", site.file().string());
  const support::ScopedVariable certificate("TEMPORAL_TLS_CLIENT_CERT_PATH", client.file().string());
  const support::ScopedVariable private_key("TEMPORAL_TLS_CLIENT_KEY_PATH", client.key().string());
  TemporalOptions options = TemporalOptions::from_env();
  const std::string script = PADDOCK_SOURCE_DIR "/tests/temporal/gateway.cjs";
  const support::LocalService gateway(
      {"node", script, port, rig.server.address(), site.file(), site.key(), client.file(), "right-key"}, [&] {
        try {
          return !Temporal(options).find("r", {});
        } catch (const EngineUnavailableError&) {
          return false;
        }
      });
  const ScriptedWorker worker(options, plain(2));
  CHECK(Temporal(options).start(first_of("r"), {}));
  CHECK(rig.await_end("r").last.value().step == 2);
  CHECK_THAT(rig.server.record_of("r"), support::contains("exec_command") && !support::contains("right-key"));

  options.api_key = "wrong-key";
  CHECK_ERROR(Temporal(options).find("r", {}), EngineError, "(unauthenticated): not allowed: Bearer [redacted]");
  CHECK_ERROR(temporal::serve(temporal::Service(options), {}, {}), EngineError, "unauthenticated");

  // A key alone asks for TLS, which the bare server does not speak.
  CHECK_THROWS_AS(Temporal({.address = rig.server.address(), .api_key = "key"}).find("r", {}), EngineUnavailableError);
  CHECK(Temporal({.address = "http://" + rig.server.address(), .api_key = "key"}).find("r", {}));
}

TEST_CASE("options that cannot work are refused at once", "[durable]") {
  CHECK_ERROR(Temporal({.address = "two words"}), pd::UserError, "Temporal's address holds a space");
  CHECK_ERROR(Temporal({.address = "http://127.0.0.1:1", .server_name = "engine"}), pd::UserError,
              "TLS options are set");
  CHECK_ERROR(Temporal({.task_queue = ""}), pd::UserError, "task_queue");
  CHECK_ERROR(Temporal({.heartbeat_timeout = 0s}), pd::UserError, "above zero");
  const support::ScopedVariable tls("TEMPORAL_TLS", "perhaps");
  CHECK_ERROR(TemporalOptions::from_env(), pd::UserError, "true or false");
}

TEST_CASE("an address keeps Temporal's port when TLS is turned off", "[durable]") {
  const support::ScopedVariable tls("TEMPORAL_TLS", "false");
  for (const auto& [given, wanted] :
       {std::pair{"engine", "http://engine:7233"}, {"engine:1", "http://engine:1"}, {"[::1]", "http://[::1]:7233"}}) {
    const support::ScopedVariable address("TEMPORAL_ADDRESS", given);
    CHECK(TemporalOptions::from_env().address == wanted);
  }
}

TEST_CASE("TEMPORAL_TLS alone turns TLS on, and is never overruled in silence", "[durable]") {
  const support::ScopedVariable tls("TEMPORAL_TLS", "True");
  const support::ScopedVariable bare("TEMPORAL_ADDRESS", "engine");
  CHECK(TemporalOptions::from_env().address == "https://engine:7233");
  const support::ScopedVariable plain_url("TEMPORAL_ADDRESS", "http://engine:7233");
  CHECK_ERROR(TemporalOptions::from_env(), pd::UserError, "disagrees");
}

TEST_CASE("a server that never answers is given up on", "[durable]") {
  const support::LoopbackServer silent([](support::Peer& peer) {
    while (peer.receive()) continue;
  });
  CHECK_ERROR(Temporal({.address = silent.url(), .call_timeout = 50ms}).find("r", {}), EngineUnavailableError,
              "deadline exceeded");
}

}  // namespace engine_test

#else

TEST_CASE("Temporal", "[durable]") { support::missing("the gRPC library"); }

#endif
