#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <paddock/detail/store/folder_store.hpp>
#include <paddock/durable/client.hpp>
#include <paddock/durable/worker.hpp>
#include <paddock/paddock.hpp>

#include "../../examples/durable/obedient_model.hpp"
#include "support/agents.hpp"

// Workers in this process, with the test in the engine's place, so that it can choose who gets each step.
namespace durable_test {

namespace dur = pd::durable;
using support::contains;

/// A folder of blobs that tells the test of each call first.
struct WatchedStore : pd::detail::FolderStore {
  explicit WatchedStore(const std::filesystem::path& folder) : FolderStore(folder, Sync::never) {}

  void put(const std::string& name, std::string_view bytes) override {
    if (on_call) on_call(name);
    written += bytes.size();
    FolderStore::put(name, bytes);
  }

  std::optional<std::string> get(const std::string& name, std::uint64_t offset, std::uint64_t size) override {
    if (on_call) on_call(name);
    ++reads;
    return FolderStore::get(name, offset, size);
  }

  std::function<void(const std::string&)> on_call;
  std::atomic<std::size_t> reads = 0;
  std::atomic<std::size_t> written = 0;
};

/// Keeps what a client gives it, for the test to act on.
struct HandEngine final : dur::Engine {
  bool start(const dur::Cursor& first, const std::stop_token& /*stop*/) override {
    return runs.emplace(first.run, first).second;
  }
  void decide(const std::string& /*run*/, const std::string& decision, std::int64_t /*taken*/,
              const std::stop_token& /*stop*/) override {
    decisions.push_back(decision);
  }
  void cancel(const std::string& /*run*/, const std::stop_token& /*stop*/) override {}
  std::optional<dur::EngineRun> find(const std::string& run, const std::stop_token& /*stop*/) override {
    if (!runs.contains(run)) return std::nullopt;
    return runs[run].next == dur::Next::nothing ? dur::EngineRun{false, runs[run]} : dur::EngineRun{};
  }
  void serve(dur::Worker& /*worker*/, const std::stop_token& /*stop*/) override {}

  std::map<std::string, dur::Cursor> runs;
  std::vector<std::string> decisions;
};

struct Bench {
  explicit Bench(const pd::SnapshotOptions& options = {}) : store(blobs, options, pd::Duration(0)) {}

  template <class Runner, class Agents>
  dur::Worker& add_worker(const Runner& runner, const Agents& agents, const pd::RunOptions& run_options = {},
                          dur::WorkerOptions options = {}) {
    options.on_trouble = [](std::string_view) {};
    dur::Worker& worker = workers.emplace_back(store, std::move(options));
    worker.add(runner, agents, [run_options](const dur::Ticket&) { return run_options; });
    return worker;
  }

  dur::Cursor& cursor() { return engine->runs.at("run"); }

  dur::Task task() {
    const bool decides = cursor().next == dur::Next::decision;
    return {cursor(), decides ? engine->decisions.at(static_cast<std::size_t>(cursor().decisions)) : ""};
  }

  void step(dur::Worker& worker) {
    const dur::Cursor result = worker.step(task());
    names.push_back(std::exchange(cursor(), result).name);
  }

  /// Until the run ends, or lacks a decision.
  pd::RunState drive(dur::Worker& worker) {
    while (cursor().next == dur::Next::step ||
           (cursor().next == dur::Next::decision && std::cmp_less(cursor().decisions, engine->decisions.size()))) {
      step(worker);
    }
    return client.status("run");
  }

  support::TempDir folder;
  std::shared_ptr<WatchedStore> blobs = std::make_shared<WatchedStore>(folder / "store");
  dur::Store store;
  std::shared_ptr<HandEngine> engine = std::make_shared<HandEngine>();
  dur::Client client{engine, store};
  std::deque<dur::Worker> workers;
  support::Lines names;
};

inline std::string additions(int count) {
  std::string task;
  for (int turn = 0; turn < count; ++turn) task += R"(add {"a":)" + std::to_string(turn) + ",\"b\":1}\n";
  return task;
}

}  // namespace durable_test
