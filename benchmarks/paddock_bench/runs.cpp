// Workloads of the run loop and the model client.

#include <sys/resource.h>

#include <algorithm>
#include <cstdlib>
#include <thread>

#include "measure.hpp"

namespace bench {

pd::OpenAI served_model() {
  expect(std::getenv("OPENAI_BASE_URL") != nullptr, "OPENAI_BASE_URL names the scripted model server");
  return pd::OpenAI::from_env();
}

namespace runs {

struct Sum {
  std::int64_t a = 0;
  std::int64_t b = 0;
};

auto adder(std::size_t result_bytes) {
  const auto add = [result_bytes](const Sum& sum) {
    std::string result = std::to_string(sum.a + sum.b);
    result.resize(result_bytes, 'x');
    return result;
  };
  return pd::agent<"bench">({.instructions = "Add numbers."}, pd::tool<"add">("Add two numbers.", add));
}

void check(const pd::RunResult<>& result, int calls) {
  expect(result.final_output == "done" && std::cmp_equal(result.new_items().size(), 2 * calls + 1),
         "the run made every call");
}

pd::RunOptions loop_of(int calls, const std::string& suffix = {}) {
  return {.max_turns = calls + 1, .settings = {.model = "loop-" + std::to_string(calls) + suffix}};
}

pd::Runner<> warm_runner(std::size_t result_bytes) {
  pd::Runner runner{served_model()};
  for (int i = 0; i < 5; ++i) check(runner.run(adder(result_bytes), "go", loop_of(20)), 20);
  return runner;
}

/// `run` makes one run with the given number of calls.
Figures measure_turns(int calls, const std::function<pd::RunResult<>(int)>& run) {
  for (int i = 0; i < 5; ++i) check(run(20), 20);
  const int count = (400 + calls - 1) / calls;
  Figures figures = measure([&] {
    for (int i = 0; i < count; ++i) check(run(calls), calls);
  });
  figures["cpu_ms_per_turn"] = figures["cpu_ms"].get<double>() / (count * (calls + 1));
  return figures;
}

Figures turns(int calls, bool stream = false) {
  std::size_t events = 0;
  const pd::Runner runner{served_model()};
  Figures figures = measure_turns(calls, [&](int length) {
    pd::RunOptions options = loop_of(length);
    if (stream) options.on_event = [&](const pd::Event&) { ++events; };
    return runner.run(adder(1024), "go", options);
  });
  expect(stream == (events > 0), "a streamed run has events");
  return figures;
}

/// What these clients send depends on the model's name, so it stays the default, and the task names the script.
Figures vendor_turns(const pd::AnyModel& model, int calls) {
  const pd::Runner runner{model};
  return measure_turns(calls, [&](int length) {
    return runner.run(adder(1024), "loop-" + std::to_string(length), {.max_turns = length + 1});
  });
}

pd::ModelOptions vendor_server(const std::string& variable) {
  const char* url = std::getenv(variable.c_str());
  expect(url != nullptr && *url != '\0', variable + " names benchmarks/vendor-server.mjs");
  return {.base_url = url, .api_key = "unused"};
}

Figures anthropic_turns(int calls) {
  pd::ModelOptions options = vendor_server("ANTHROPIC_BASE_URL");
  options.server = pd::ServerKind::anthropic;  // so that the client does all that it does for Anthropic's own host
  return vendor_turns(pd::Anthropic(options), calls);
}

Figures gemini_turns(int calls) { return vendor_turns(pd::Gemini(vendor_server("GOOGLE_GEMINI_BASE_URL")), calls); }

constexpr int dispatched_calls = 10;

struct InProcessModel {
  [[nodiscard]] static pd::ModelResponse respond(const pd::ModelRequest& request) {
    const std::size_t step = request.input.size() / 2;
    if (step == dispatched_calls) return {.items = {pd::Message{pd::Role::assistant, "done"}}};
    return {.items = {pd::ToolCall{"call_" + std::to_string(step), "add", R"({"a":1,"b":2})"}}};
  }
};

Figures dispatch() {
  const pd::Runner runner{InProcessModel{}};
  Figures figures = measure_each(
      500, [&] { check(runner.run(adder(1), "go", {.max_turns = dispatched_calls + 1}), dispatched_calls); });
  figures["cpu_us_per_call"] = 1000 * figures["cpu_ms_each"].get<double>() / dispatched_calls;
  figures.erase("wall_ms_each");
  figures.erase("cpu_ms_each");
  return figures;
}

Figures concurrent(std::size_t count) {
  // Each run holds a connection, and shells often start with a soft limit of 1,024. Node raises it likewise.
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);

  const auto runner = warm_runner(1024);
  return measure([&] {
    std::vector<pd::RunHandle<>> handles;
    handles.reserve(count);
    while (handles.size() < count) handles.push_back(runner.start(adder(1024), "go", loop_of(4, "-delay-200")));
    for (const auto& handle : handles) check(handle.wait(), 4);
  });
}

Figures cold_child() {
  check(pd::Runner{served_model()}.run(adder(1), "go", loop_of(0)), 0);
  return {{"cpu_ms", cpu_ms()}, {"peak_rss_mib", peak_rss_mib()}};
}

/// It waits for the child's exit, not only for its answer.
Figures cold() {
  std::vector<Figures> samples(11);
  for (Figures& sample : samples) {
    const double start = wall_ms();
    const std::string printed = spawn({"/proc/self/exe", "cold-child"}, true);
    sample["wall_ms"] = wall_ms() - start;
    sample.update(Figures::parse(printed));
    sample.erase("workload");
  }
  std::ranges::sort(samples, {}, [](const Figures& sample) { return sample["wall_ms"].get<double>(); });
  return samples[samples.size() / 2];
}

}  // namespace runs

double time_to_cancel(const pd::RunHandle<>& run) {
  const double start = wall_ms();
  run.cancel();
  try {
    run.wait();
  } catch (const pd::CancelledError&) {
    return wall_ms() - start;
  }
  throw std::runtime_error("the run ended before it was cancelled");
}

Workloads run_workloads() {
  const auto cancel_model = [] {
    const pd::Runner runner{served_model()};
    return measure_waits(21, [&] {
      const auto run = runner.start(runs::adder(1), "go", runs::loop_of(1, "-delay-5000"));
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      return time_to_cancel(run);
    });
  };
  return {{"cold", runs::cold},
          {"cold-child", runs::cold_child},
          {"turns-20", [] { return runs::turns(20); }},
          {"turns-200", [] { return runs::turns(200); }},
          {"turns-1000", [] { return runs::turns(1000); }},
          {"turns-20-stream", [] { return runs::turns(20, true); }},
          {"turns-20-anthropic", [] { return runs::anthropic_turns(20); }},
          {"turns-1000-anthropic", [] { return runs::anthropic_turns(1000); }},
          {"turns-20-gemini", [] { return runs::gemini_turns(20); }},
          {"turns-1000-gemini", [] { return runs::gemini_turns(1000); }},
          {"dispatch", runs::dispatch},
          {"concurrent-100", [] { return runs::concurrent(100); }},
          {"concurrent-1000", [] { return runs::concurrent(1000); }},
          {"concurrent-10000", [] { return runs::concurrent(10'000); }},
          {"cancel-model", cancel_model}};
}

}  // namespace bench
