// What durability costs: `durable_bench ENGINE [TURNS...]`, at 100 and 1,000 turns by default.
//
// A real engine and a real S3 server run on loopback, and one worker in this process. The model answers at once. Each
// workload also runs without an engine or a store, and the difference, divided by the steps, is the overhead.

#include <CLI/CLI.hpp>

#include <atomic>
#include <chrono>
#include <iostream>
#include <thread>

#include <paddock/durable/client.hpp>
#include <paddock/durable/worker.hpp>
#include <paddock/paddock.hpp>
#include <paddock/stores/s3_store.hpp>
#include <paddock/stores/zstd.hpp>

#include "../../examples/durable/engines.hpp"
#include "../../examples/durable/local_bucket.hpp"
#include "../../examples/durable/obedient_model.hpp"

namespace pd = paddock;

namespace {

using Clock = std::chrono::steady_clock;

/// Counts what the worker asks of the store.
class CountingStore final : public pd::SnapshotStore {
 public:
  explicit CountingStore(std::shared_ptr<pd::SnapshotStore> store) : store_(std::move(store)) {}

  [[nodiscard]] std::string location() const override { return store_->location(); }
  void put(const std::string& name, std::string_view bytes) override {
    ++writes;
    store_->put(name, bytes);
  }
  std::optional<std::string> get(const std::string& name, std::uint64_t offset, std::uint64_t size) override {
    ++reads;
    return store_->get(name, offset, size);
  }
  std::vector<Blob> list(std::string_view prefix) override {
    ++reads;
    return store_->list(prefix);
  }
  void remove(std::span<const std::string> names) override { store_->remove(names); }
  Hold lock(Sharing sharing, const std::stop_token& stop) override { return store_->lock(sharing, stop); }
  Hold pin(std::string_view id) override { return store_->pin(id); }
  bool pinned(std::string_view id) override { return store_->pinned(id); }

  std::atomic<int> reads = 0;
  std::atomic<int> writes = 0;

 private:
  std::shared_ptr<pd::SnapshotStore> store_;
};

struct Lookup {
  bool ask = false;
};

struct Workload {
  std::string name;
  std::string agent;
  std::function<std::string(int turn)> line;
};

double milliseconds(Clock::duration time) { return std::chrono::duration<double, std::milli>(time).count(); }

double cpu_ms() { return 1000.0 * static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

pd::Json measure(const std::string& engine_name, const Workload& workload, int turns) {
  const auto lookup = pd::tool<"lookup">("Gives 1 kB.", [](const Lookup&) { return std::string(1000, 'x'); },
                                         {.needs_approval = [](const Lookup& call) { return call.ask; }});
  const auto plain = pd::agent<"plain">({}, lookup);
  const auto coder = pd::sandbox_agent<"coder">({}, pd::Shell{});
  const pd::Runner<pd::Isolated> runner{fleet::ObedientModel()};
  std::string task;
  for (int turn = 1; turn < turns; ++turn) task += workload.line(turn);

  // The time runs from the first model call to the answer, so it leaves out start-up and the client's polling.
  std::atomic<Clock::time_point> began;
  std::atomic<Clock::time_point> ended;
  pd::RunOptions options{.max_turns = turns};
  options.hooks.on_model_start = [&](pd::RunContext&, pd::Turn& turn) {
    if (turn.history.size() == 1) began = Clock::now();
  };
  options.hooks.on_agent_end = [&](pd::RunContext&, std::string_view) { ended = Clock::now(); };
  const auto elapsed = [&] { return milliseconds(ended.load() - began.load()); };

  int approvals = 0;
  auto local = workload.agent == "coder" ? runner.run(coder, task, options) : runner.run(plain, task, options);
  for (; local.paused(); local = runner.resume(plain, local, options), ++approvals)
    local.approve(local.pending()[0].id);
  const double local_ms = elapsed();

  const auto server = fleet::start_local_engine(engine_name, 60'000);
  const fleet::LocalBucket bucket;
  const auto blobs = pd::s3_store(bucket.bucket());
  const auto counted = std::make_shared<CountingStore>(blobs);
  pd::durable::Worker worker(pd::durable::Store(counted, {.compression = pd::zstd}));
  worker.add(runner, plain, [&](const pd::durable::Ticket&) { return options; });
  worker.add(runner, coder, [&](const pd::durable::Ticket&) { return options; });
  const auto adapter = fleet::connect(server->connection());
  const std::jthread serving([&](const std::stop_token& stop) { adapter->serve(worker, stop); });

  const pd::durable::Client client(fleet::connect(server->connection()), pd::durable::Store(blobs));
  ended = Clock::time_point();
  client.start("bench", workload.agent, task);
  const double cpu_before = cpu_ms();
  for (int left = approvals; left > 0; --left) client.approve("bench", client.wait("bench").pending().at(0).id);
  for (int tick = 1; ended.load() == Clock::time_point(); ++tick) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    if (tick % 100 == 0 && client.status("bench").status() == pd::RunStatus::failed) break;
  }
  const double cpu = cpu_ms() - cpu_before;
  const pd::RunState run = client.wait("bench");
  if (run.status() != pd::RunStatus::completed || run.turns() != turns)
    throw pd::Error("the run failed: " + run.error());
  while (adapter->find("bench", {})->open) std::this_thread::sleep_for(std::chrono::milliseconds(20));

  const double steps = 2 * turns - 1 + approvals;
  std::uint64_t stored = 0;
  for (const auto& blob : blobs->list("")) stored += blob.size;
  return {{"engine", engine_name},
          {"workload", workload.name},
          {"turns", turns},
          {"steps", steps},
          {"overhead_ms_per_step", (elapsed() - local_ms) / steps},
          {"worker_cpu_ms_per_step", cpu / steps},
          {"engine_held_bytes", server->held_bytes("bench")},
          {"engine_replayed_bytes", server->replayed_bytes(*adapter)},
          {"store_bytes", stored},
          {"store_reads_per_step", counted->reads / steps},
          {"store_writes_per_step", counted->writes / steps}};
}

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app("What durability costs");
  std::string engine;
  std::vector<int> sizes{100, 1000};
  std::string only;
  app.add_option("engine", engine, "restate or temporal")->required();
  app.add_option("turns", sizes)->check(CLI::Range(2, 100'000));
  app.add_option("--workload", only, "Only this one")->check(CLI::IsMember({"host-tool", "sandbox", "approvals"}));
  CLI11_PARSE(app, argc, argv);

  const std::vector<Workload> workloads{
      {"host-tool", "plain", [](int) { return "lookup {\"ask\":false}\n"; }},
      {"sandbox", "coder", [](int turn) { return fleet::shell("echo " + std::to_string(turn) + " > file"); }},
      {"approvals", "plain",
       [](int turn) { return turn % 10 == 0 ? "lookup {\"ask\":true}\n" : "lookup {\"ask\":false}\n"; }}};
  for (const Workload& workload : workloads) {
    for (const int turns : sizes) {
      if (only.empty() || only == workload.name)
        std::cout << measure(engine, workload, turns).dump() << '\n' << std::flush;
    }
  }
} catch (const fleet::MissingProgram& error) {
  std::cerr << "This needs " << error.what() << '\n';
  return 1;
} catch (const std::exception& error) {
  std::cerr << pd::printable(error.what()) << '\n';
  return 1;
}
