#include <paddock/core/error.hpp>
#include <paddock/detail/tracing/describe.hpp>
#include <paddock/tracing/recorder.hpp>
#include <paddock/tracing/trace_json.hpp>

#include <random>

#include <catch2/generators/catch_generators.hpp>

#include "support/sample_trace.hpp"

namespace {

std::string golden_trace() { return support::read_file(PADDOCK_SOURCE_DIR "/tests/tracing/golden/trace-1.json"); }

pd::Trace golden_trace_with(const std::string& pointer, const pd::Json& value) {
  pd::Json json = pd::Json::parse(golden_trace());
  json[pd::Json::json_pointer(pointer)] = value;
  return pd::trace_from_json(json.dump());
}

std::string line_of(const std::string& trace_id, std::uint64_t span_id) {
  return pd::to_json({.info = {.id = trace_id}, .spans = {support::span_at(span_id, 0, 0, 1, pd::AgentSpan{"a"})}});
}

}  // namespace

TEST_CASE("a trace is written as version 1 was, and reads back whole") {
  const std::string written = pd::to_json(support::sample_trace());
  CHECK(pd::Json::parse(written) == pd::Json::parse(golden_trace()));

  const pd::Trace read = pd::trace_from_json(golden_trace());
  CHECK(pd::to_json(read) == pd::to_json(pd::trace_from_json(written)));
  CHECK(pd::Json::parse(pd::to_json(read)) == pd::Json::parse(written));
  CHECK(read.spans.at(4).id == 0xFFFF'FFFF'FFFF'FFF7);
  CHECK(std::get<pd::ModelSpan>(read.spans.at(2).data).usage == pd::Usage{1, 1200, 30, 1000, 50, 7});
  CHECK(std::get<pd::ToolSpan>(read.spans.at(3).data).result->as<pd::ToolResult>()->text == "Updated a.py");
}

TEST_CASE("a trace with bytes that are not UTF-8 is still valid JSON") {
  const pd::Trace trace{.info = {.workflow = "a\xff{", .metadata = {{"k\xff", "["}}}, .dropped = 3};
  const pd::Trace read = pd::trace_from_json(pd::to_json(trace));
  CHECK(read.info.workflow == "a\uFFFD{");
  CHECK(read.info.metadata.at("k\uFFFD") == "[");
  CHECK(read.dropped == 3);
}

TEST_CASE("a trace that cannot be read says why") {
  CHECK_ERROR(golden_trace_with("/version", 2), pd::JsonError, "has version 2");
  CHECK_ERROR(golden_trace_with("/format", "other"), pd::JsonError, "not a paddock trace");
  CHECK_ERROR(golden_trace_with("/spans/0/kind", "voice"), pd::JsonError, "unknown kind 'voice'");
  CHECK_ERROR(golden_trace_with("/spans/0/id", "12xy"), pd::JsonError, "'id' is not a span id");
  CHECK_ERROR(golden_trace_with("/spans/0/end_ns", -1), pd::JsonError, "'end_ns'");
  CHECK_ERROR(golden_trace_with("/spans/2/usage/requests", 1.5), pd::JsonError, "'requests' is not a whole number");
}

TEST_CASE("any value in any place of a trace is read or refused with JsonError") {
  const std::vector<pd::Json> values{nullptr, true, -1, 1e30, UINT64_MAX, "", "x", pd::Json::array(), {{"a", 1}}};
  const pd::Json places = pd::Json::parse(golden_trace()).flatten();
  std::mt19937 random(7);
  std::size_t refused = 0;
  for (const auto& place : places.items()) {
    for (const std::string& pointer : {place.key(), place.key().substr(0, place.key().rfind('/'))}) {
      try {
        golden_trace_with(pointer, values[random() % values.size()]);
      } catch (const pd::JsonError&) {
        ++refused;
      }
    }
  }
  CHECK(refused > places.size());
}

TEST_CASE("JSON Lines are gathered by trace, however the file was saved") {
  const std::string end = GENERATE("\n", "\r\n", "\n\n");
  const std::string start = GENERATE("", "\xEF\xBB\xBF");
  const std::string tail = GENERATE_COPY(std::string(), end, end + line_of("c", 9).substr(0, 40));
  const auto traces =
      pd::traces_from_json_lines(start + line_of("b", 1) + end + line_of("a", 2) + end + line_of("b", 3) + tail);
  REQUIRE(traces.size() == 2);
  CHECK(traces[0].info.id == "b");
  CHECK(traces[0].spans.at(1).id == 3);
  CHECK(traces[1].spans.size() == 1);
}

TEST_CASE("a line that a crash tore costs one span, and any other damaged line is named") {
  const auto traces = pd::traces_from_json_lines(line_of("a", 1) + "\n{\"form\n" + line_of("a", 2));
  CHECK(traces.at(0).spans.size() == 2);
  CHECK(traces.at(0).dropped == 1);
  CHECK_ERROR(pd::traces_from_json_lines(line_of("a", 1) + "\n{}\n"), pd::JsonError, "line 2: ");
  CHECK_ERROR(pd::traces_from_json_lines("some notes"), pd::JsonError, "line 1: ");
}

TEST_CASE("times and durations read as people write them") {
  using namespace std::chrono_literals;
  CHECK(pd::detail::iso_time(support::span_at(1, 0, 50, 50, {}).start) == "2026-01-02T03:04:05.050000Z");
  CHECK(pd::detail::duration_text(-1s) == "0.0 ms");
  CHECK(pd::detail::duration_text(450us) == "0.4 ms");
  CHECK(pd::detail::duration_text(250ms) == "250 ms");
  CHECK(pd::detail::duration_text(1130ms) == "1.13 s");
  CHECK(pd::detail::duration_text(125s) == "2 min 5 s");
}

TEST_CASE("a null exporter is refused before any span reaches it") {
  const pd::TraceOptions options{.exporters = {nullptr}};
  CHECK_ERROR(pd::detail::Recorder(options, "id", "workflow"), pd::UserError, "exporters is null");
}
