// Bare dispatch (find the tool by name, decode its arguments, call it) beside the same work written by hand.

#include <benchmark/benchmark.h>

#include <paddock/detail/engine/active_agent.hpp>
#include <paddock/paddock.hpp>

namespace pd = paddock;

namespace {

struct Sum {
  int a = 0;
  int b = 0;
};

std::string add(const Sum& sum) { return std::to_string(sum.a + sum.b); }

pd::ToolCall the_call() { return {"call_1", "add", R"({"a":1,"b":2})"}; }

/// Only a run can make a ToolContext, so the loop is timed from inside a tool.
void through_paddock(benchmark::State& state) {
  const auto agent =
      pd::agent<"adder">({}, pd::tool<"list">("", [] {}), pd::tool<"clear">("", [] {}), pd::tool<"add">("", add));
  const pd::detail::ActiveAgent active(agent.spec(), {&agent.spec(), 1});
  const auto time = pd::tool<"time">("", [&](pd::ToolContext& context) {
    const pd::ToolCall call = the_call();
    std::string sum;
    for ([[maybe_unused]] auto iteration : state) {
      sum = active.find(call)->tool->invoke(context, call.arguments).text;
      benchmark::DoNotOptimize(sum);
    }
    if (sum != "3") state.SkipWithError("wrong sum");
  });
  pd::Runner{pd::ScriptedModel{pd::script::call("time"), pd::script::say("ok")}}.run(pd::agent<"timer">({}, time),
                                                                                     "go");
}

void by_hand(benchmark::State& state) {
  const pd::ToolCall call = the_call();
  std::string sum;
  for ([[maybe_unused]] auto iteration : state) {
    if (call.name == "add") {
      const auto arguments = nlohmann::json::parse(call.arguments);
      sum = add({arguments.at("a").get<int>(), arguments.at("b").get<int>()});
    }
    benchmark::DoNotOptimize(sum);
  }
  if (sum != "3") state.SkipWithError("wrong sum");
}

BENCHMARK(through_paddock);
BENCHMARK(by_hand);

}  // namespace

BENCHMARK_MAIN();
