#include <paddock/detail/durable/records.hpp>

#include "bench.hpp"

namespace durable_test {

namespace fs = std::filesystem;
inline const fs::path golden_folder = PADDOCK_SOURCE_DIR "/tests/durable/golden";

inline auto asking_adder() { return pd::agent<"adder">({}, support::add_tool({.needs_approval = true})); }

TEST_CASE("what an engine and the store hold of a run in version 1 still goes on", "[durable]") {
  const std::string text = support::read_file(golden_folder / "task.json");
  const auto task = dur::Task::from_json(text);
  CHECK(task.to_json() + "\n" == text);
  CHECK(dur::Cursor::from_json(task.from.to_json()) == task.from);
  CHECK(task.from.name == "turn 1: decision");

  Bench bench;
  fs::copy(golden_folder / "store", bench.folder / "store");
  bench.engine->runs["run"] = task.from;
  bench.engine->decisions = {task.decision};
  CHECK(bench.client.status("run").pending().at(0).arguments == R"({"a":0,"b":1})");
  const pd::RunState run = bench.drive(bench.add_worker(pd::Runner(fleet::ObedientModel()), asking_adder()));
  CHECK(support::outline(run.new_items()) == support::Lines{"call add", "result 1", "assistant Done"});
}

TEST_CASE("a run whose records were encrypted in version 1 still goes on, with its key alone", "[durable]") {
  const auto task = dur::Task::from_json(support::read_file(golden_folder / "task.json"));
  Bench bench({.key = std::string(64, 'a')});
  fs::copy(golden_folder / "store-encrypted", bench.folder / "store");
  bench.engine->runs["run"] = task.from;
  bench.engine->decisions = {task.decision};
  const dur::Client stranger(bench.engine, dur::Store(bench.blobs, {.key = std::string(64, 'b')}));
  CHECK_ERROR(stranger.status("run"), pd::StoreError, "wrong key");

  CHECK(bench.client.status("run").pending().at(0).arguments == R"({"a":0,"b":1})");
  const pd::RunState run = bench.drive(bench.add_worker(pd::Runner(fleet::ObedientModel()), asking_adder()));
  CHECK(support::outline(run.new_items()) == support::Lines{"call add", "result 1", "assistant Done"});
}

TEST_CASE("a sandbox run that was stored in version 1 goes on with its files", "[durable]") {
  Bench bench;
  fs::copy(golden_folder / "store-sandbox", bench.folder / "store");
  bench.engine->runs["run"] = dur::Cursor::from_json(support::read_file(golden_folder / "cursor-sandbox.json"));
  const pd::Runner<pd::UnixLocal> runner{fleet::ObedientModel()};
  const pd::RunState run = bench.drive(bench.add_worker(runner, pd::sandbox_agent<"coder">({}, pd::Shell{})));
  CHECK(bench.names.size() == 3);
  CHECK_THAT(support::outline(run.items()).at(4), contains("kept\n"));
}

TEST_CASE("the record of a step under way is that of version 1", "[durable]") {
  using pd::detail::StepMark;
  const std::string text = support::read_file(golden_folder / "step.json");
  const auto mark = pd::detail::from_versioned<StepMark>(text, "it");
  CHECK(mark.from.name == "turn 1: model (adder)");
  CHECK(mark.failures == 2);
  CHECK(pd::detail::to_versioned(mark) + "\n" == text);
  CHECK_ERROR(pd::detail::from_versioned<StepMark>(R"({"version":2})", "it"), pd::UnreadableRunError, "has version 2");
}

TEST_CASE("a cursor that is newer, cut short or made up is refused", "[durable]") {
  const std::string text = dur::Task::from_json(support::read_file(golden_folder / "task.json")).from.to_json();
  const auto with = [&](const std::string& key, const pd::Json& value) {
    pd::Json json = pd::Json::parse(text);
    json[key] = value;
    return json.dump();
  };
  CHECK_ERROR(dur::Cursor::from_json(with("version", 2)), pd::UnreadableRunError, "has version 2");
  CHECK_ERROR(dur::Cursor::from_json(with("entry", "../format")), pd::UnreadableRunError, "not written by paddock");
  CHECK_ERROR(dur::Cursor::from_json(with("step", -1)), pd::UnreadableRunError, "not written by paddock");
  CHECK_ERROR(dur::Cursor::from_json(with("next", "jump")), pd::UnreadableRunError, "malformed");
  for (std::size_t size = 0; size < text.size(); ++size) {
    CHECK_THROWS_AS(dur::Cursor::from_json(text.substr(0, size)), pd::UnreadableRunError);
  }
}

TEST_CASE("a key hides a run's records, and a damaged run can still be cancelled", "[durable]") {
  Bench bench({.key = std::string(64, 'a')});
  const pd::Runner runner{fleet::ObedientModel()};
  bench.client.start("run", "adder", additions(1));
  bench.drive(bench.add_worker(runner, asking_adder()));
  const dur::Client stranger(bench.engine, dur::Store(bench.blobs, {.key = std::string(64, 'b')}));
  CHECK_ERROR(stranger.status("run"), pd::StoreError, "wrong key");

  for (const auto& blob : bench.blobs->list("run-")) {
    const std::string bytes = support::read_file(bench.folder / "store" / blob.name);
    CHECK_THAT(bytes, !contains("adder") && !contains("decision"));
    if (blob.name.find("-entry-") != std::string::npos) bench.blobs->put(blob.name, bytes.substr(1));
  }
  auto& worker = bench.add_worker(runner, asking_adder());
  CHECK_ERROR(worker.step({bench.cursor()}), dur::StepError, "cut short or altered");
  const dur::Cursor last = worker.step({bench.cursor(), "", dur::Ending::cancelled});
  CHECK(last.next == dur::Next::nothing);
  CHECK(last.failure == pd::Failure::cancelled);
}

}  // namespace durable_test
