#include <paddock/core/secret.hpp>
#include <paddock/exporters/console.hpp>
#include <paddock/exporters/json_lines.hpp>
#include <paddock/tracing/trace_json.hpp>

#include <atomic>
#include <latch>
#include <numeric>
#include <sstream>

#include <catch2/generators/catch_generators.hpp>

#include "support/local_service.hpp"
#include "support/sample_trace.hpp"

using namespace std::chrono_literals;

namespace {

using Batch = std::span<const pd::ExportedSpan>;

/// Spans numbered from 1, each with a tool result of `bytes`.
pd::Trace numbered_spans(std::size_t count, std::size_t bytes = 0) {
  const pd::ToolSpan tool{.name = "tool", .result = pd::ToolResult{"call", std::string(bytes, 'x')}};
  pd::Trace trace;
  for (std::size_t id = 1; id <= count; ++id) trace.spans.push_back(support::span_at(id, 0, 0, 1, tool));
  return trace;
}

}  // namespace

TEST_CASE("spans leave in order, in bounded batches, on another thread") {
  std::vector<std::uint64_t> ids;
  std::size_t largest = 0;
  std::thread::id sender;
  pd::Exporter exporter(
      [&](Batch batch, const std::stop_token&) {
        for (const auto& exported : batch) ids.push_back(exported.span.id);
        largest = std::max(largest, batch.size());
        sender = std::this_thread::get_id();
      },
      {.batch_time = pd::Duration::max()});
  const auto [count, bytes, batch_size] = GENERATE(table<std::size_t, std::size_t, std::size_t>(
      {{pd::limits::export_batch_spans + 1, 0, pd::limits::export_batch_spans},
       {5, pd::limits::export_batch_bytes / 5, 2}}));
  support::replay(numbered_spans(count, bytes), exporter);
  REQUIRE(exporter.flush(pd::Duration::max()));
  CHECK(ids.size() == count);
  CHECK(std::ranges::is_sorted(ids));
  CHECK(largest == batch_size);
  CHECK(sender != std::this_thread::get_id());
  CHECK(exporter.stats().exported == count);
}

TEST_CASE("a lone span leaves after the delay, and what is left at the end") {
  std::atomic<std::size_t> sent = 0;
  const auto count = [&](Batch batch, const std::stop_token&) { sent += batch.size(); };
  pd::Exporter timed(count, {.batch_time = 5ms});
  support::replay(numbered_spans(1), timed);
  support::wait_until([&] { return sent == 1; });
  {
    pd::Exporter patient(count, {.batch_time = 1h, .shutdown_timeout = 1min});
    support::replay(numbered_spans(3), patient);
  }
  CHECK(sent == 4);
}

TEST_CASE("while the destination stalls, spans past either bound are dropped and counted") {
  std::latch released(1);
  pd::Exporter exporter([&](Batch, const std::stop_token&) { released.wait(); });
  const auto [count, bytes, kept] = GENERATE(table<std::size_t, std::size_t, std::size_t>(
      {{pd::limits::export_queue_spans + 1, 0, pd::limits::export_queue_spans},
       {65, pd::limits::export_queue_bytes / 128, 63}}));  // an item counts twice: as text and as JSON
  support::replay(numbered_spans(count, bytes), exporter);
  CHECK_FALSE(exporter.flush(1ms));
  CHECK(exporter.stats().waiting == kept);
  CHECK(exporter.stats().dropped == count - kept);
  released.count_down();
  REQUIRE(exporter.flush());
  support::replay(numbered_spans(1, bytes), exporter);
  REQUIRE(exporter.flush());
  CHECK(exporter.stats().exported == kept + 1);
}

TEST_CASE("a failed batch is counted, and export goes on") {
  int calls = 0;
  const pd::Secret key = "sk-0123456789abcdefghij";
  pd::Exporter exporter(
      [&](Batch, const std::stop_token&) {
        if (++calls == 1) throw 42;  // NOLINT(*-throw-by-value-catch-by-reference)
        if (calls == 2) throw pd::PartialExportError("one was too old for " + key.reveal(), 1);
      },
      {.batch_time = 1h, .warn = false});
  for (int i = 0; i < 3; ++i) {
    support::replay(numbered_spans(2), exporter);
    REQUIRE(exporter.flush());
  }
  CHECK(exporter.stats().failed == 3);
  CHECK(exporter.stats().exported == 3);
  CHECK(exporter.stats().last_error == "one was too old for [redacted]");
  CHECK_ERROR(pd::Exporter(nullptr), pd::UserError, "needs a function");
}

TEST_CASE("an exporter ends even if its function ignores the stop") {
  const auto released = std::make_shared<std::latch>(1);
  std::atomic<bool> entered = false;
  {
    pd::Exporter exporter(
        [released, &entered](Batch, const std::stop_token&) {
          entered = true;
          released->wait();
        },
        {.batch_time = {}, .shutdown_timeout = 1ms});
    support::replay(numbered_spans(1), exporter);
    support::wait_until([&] { return entered.load(); });
  }
  CHECK(released.use_count() > 1);
  released->count_down();
  support::wait_until([&] { return released.use_count() == 1; });
}

TEST_CASE("the console has one line a span, which a model's text cannot break") {
  pd::Trace trace = support::sample_trace();
  trace.spans.push_back(support::span_at(9, 1, 0, 1, pd::ToolSpan{.name = "\x1b[2Jx\ny"}));
  trace.spans.back().error = "bad\r\x07";
  std::ostringstream out;
  support::replay(trace, *pd::console_exporter(out, {.shutdown_timeout = 1min}));
  CHECK(out.str() ==
        "03:04:05.005 0af76519 guardrail on_topic, 5.0 ms, tripped\n"
        "03:04:05.020 0af76519 sandbox start, 15 ms\n"
        "03:04:06.270 0af76519 model gpt-test, 1.25 s, 1200 in, 30 out, 1000 cached, 50 written to cache\n"
        "03:04:06.500 0af76519 tool apply_patch, 230 ms\n"
        "03:04:06.501 0af76519 handoff coder → reviewer, 1.0 ms\n"
        "03:04:06.990 0af76519 agent coder, 1.99 s\n"
        "03:04:07.000 0af76519 run Fix a bug, 2.00 s, 1200 in, 30 out, 1000 cached, 50 written to cache, failed: out "
        "of turns\n"
        "03:04:05.001 0af76519 tool \\x1b[2Jx y, 1.0 ms, failed: bad\\x0d\\x07\n");
}

TEST_CASE("JSON Lines from two exporters on one file read back whole") {
  namespace fs = std::filesystem;
  const support::TempDir folder;
  const auto file = folder / "my traces.jsonl";
  const auto first = pd::json_lines_exporter(file);
  const auto second = pd::json_lines_exporter(file);
  support::replay(numbered_spans(300, 1000), *first);
  support::replay(support::sample_trace(), *second);
  REQUIRE((second->flush() && first->flush()));

  auto traces = pd::traces_from_json_lines(support::read_file(file));
  REQUIRE(traces.size() == 2);
  std::ranges::sort(traces, {}, [](const pd::Trace& trace) { return trace.info.id; });
  CHECK(traces[0].spans.size() == 300);
  CHECK(pd::Json::parse(pd::to_json(traces[1])) == pd::Json::parse(pd::to_json(support::sample_trace())));
  CHECK(fs::status(file).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
}

TEST_CASE("JSON Lines start on a new line, and a file that cannot be written is named") {
  const support::TempDir folder;
  support::write_file(folder / "logs/t.jsonl", pd::to_json(numbered_spans(1)));
  const auto exporter = pd::json_lines_exporter(folder / "logs/t.jsonl", {.warn = false});
  support::replay(numbered_spans(1), *exporter);
  REQUIRE(exporter->flush());
  CHECK(pd::traces_from_json_lines(support::read_file(folder / "logs/t.jsonl")).at(0).spans.size() == 2);

  std::filesystem::remove_all(folder / "logs");
  support::replay(numbered_spans(1), *exporter);
  REQUIRE(exporter->flush());
  CHECK_THAT(exporter->stats().last_error, support::contains("logs/t.jsonl': No such file"));
  CHECK_ERROR(pd::json_lines_exporter(folder.path()), pd::UserError, "Is a directory");
}
