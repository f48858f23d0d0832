#include "models/asking.hpp"
#include "support/agents.hpp"
#include "support/llama_server.hpp"

using namespace asking;

namespace model_runs {
enum class Colour : std::uint8_t { red, green };
struct Paint {
  Colour colour = Colour::red;
};
}  // namespace model_runs

namespace {

pd::RunOptions streaming_if(bool stream) {
  pd::RunOptions options;
  if (stream) options.on_event = [](const pd::Event&) {};
  return options;
}

}  // namespace

TEST_CASE("a run rides out 429, 500, a reset and a cut body, and runs each tool once") {
  FOR_EACH_WIRE(wire);
  const auto paint_it = [](const char* colour) { return script::call("paint", Json{{"colour", colour}}.dump()); };
  const ModelServer server{fault::status(429), fault::cut(paint_it("red")), paint_it("green"), fault::status(500),
                           fault::reset(),     script::say("Painted.")};
  std::vector<model_runs::Colour> painted;
  const auto paint = pd::tool<"paint">("Paints.", [&](const model_runs::Paint& order) {
    painted.push_back(order.colour);
    return "wet";
  });
  const auto result =
      pd::Runner<>(wire.client(server.options()))
          .run(pd::agent<"painter">({.instructions = "Paint."}, paint), "Go.", streaming_if(wire.stream));
  CHECK(result.final_output == "Painted.");
  CHECK(painted == std::vector{model_runs::Colour::green});
  CHECK(server.requests().back().json().value("stream", false) == wire.stream);
  CHECK(support::openai_request_fault(server.requests().back()) == support::no_fault);
}

TEST_CASE("a typed agent completes a run with a tool call on a real llama.cpp server", "[llama]") {
  FOR_EACH_WIRE(wire);
  const support::LlamaServer server;
  int calls = 0;
  const auto paint = pd::tool<"paint">("Paints.", [&](const model_runs::Paint&) { return ++calls; });
  const auto then_answer = [&](pd::RunContext&, pd::Turn& turn) {
    if (calls > 0) turn.settings.override_with(support::LlamaServer::answering());
  };
  const auto painter = pd::agent<"painter">(
      {.settings = support::LlamaServer::brief(true), .hooks = {.on_model_start = then_answer}}, paint);
  const auto result = pd::Runner<>(wire.client(server.options())).run(painter, "Go.", streaming_if(wire.stream));
  CHECK(calls > 0);
  CHECK(result.final_output == "Done.");
  CHECK(result.usage().requests >= 2);
}
