#include <algorithm>
#include <array>
#include <deque>
#include <functional>
#include <random>

#include <catch2/generators/catch_generators_range.hpp>

#include <paddock/models/environment.hpp>
#include <paddock/models/fallback.hpp>

#include "models/asking.hpp"
#include "support/agents.hpp"
#include "support/anthropic_api.hpp"
#include "support/llama_server.hpp"
#include "support/model_replies.hpp"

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

/// A server for each of the four APIs, in an order that `seed` picks. Each thinks, looks at an image, and then does
/// what `leave` gives for its place. The stand-ins for Anthropic and Gemini refuse what the live servers would.
class FourProviders {
 public:
  FourProviders(unsigned seed, const std::function<support::ServerStep(std::size_t)>& leave) {
    std::ranges::shuffle(apis_, std::mt19937(seed));
    for (std::size_t place = 0; place < apis_.size(); ++place) {
      std::vector<support::ServerStep> steps(8, leave(place));
      steps.front() = script::think("Thought " + std::to_string(place)) + script::say("Looking.") +
                      script::call("look") + support::call_add();
      servers_.emplace_back(std::move(steps));
    }
  }

  [[nodiscard]] pd::AnyModel operator[](std::size_t place) const {
    pd::ModelOptions options = servers_[place].options();
    options.retry.max_retries = 0;
    return pd::model_from_env(apis_.at(place), options);
  }

  /// Each server was shown every image so far, and no reasoning but its own.
  void check_requests() const {
    for (std::size_t place = 0; place < apis_.size(); ++place) {
      CAPTURE(place, static_cast<int>(apis_.at(place)));
      const auto requests = servers_[place].requests();
      const std::string& body = requests.at(1).body;
      const auto is_refused = [](const support::ReceivedRequest& request) {
        if (support::is_gemini_request(request)) return !support::gemini_refusal(request).empty();
        return support::anthropic::is_request(request) && !support::anthropic::request_fault(request).empty();
      };
      CHECK(std::ranges::none_of(requests, is_refused));
      std::size_t images = 0;
      for (auto at = body.find("iVBORw0KGg"); at != std::string::npos; at = body.find("iVBORw0KGg", at + 1)) ++images;
      CHECK(images == place + 1);
      for (std::size_t i = 0; i < place; ++i) CHECK_THAT(body, !support::contains("Thought " + std::to_string(i)));
      if (apis_.at(place) != pd::ModelApi::responses && apis_.at(place) != pd::ModelApi::chat) continue;
      // Later, a Chat Completions server gets back its own `reasoning_content`, which OpenAI's specification lacks.
      const std::size_t last = apis_.at(place) == pd::ModelApi::chat ? 0 : 1;
      CHECK(support::openai_request_fault(requests.at(last)) == support::no_fault);
    }
  }

 private:
  std::array<pd::ModelApi, 4> apis_{pd::ModelApi::responses, pd::ModelApi::chat, pd::ModelApi::anthropic,
                                    pd::ModelApi::gemini};
  std::deque<ModelServer> servers_;
};

auto look_tool() {
  return pd::tool<"look">("Looks.", [] {
    return pd::ToolOutput{"A pony.", {pd::Attachment::image("image/png", "\x89PNG\r\n\x1a\npony")}};
  });
}

}  // namespace

TEST_CASE("a conversation with thinking, calls and images moves through all four clients by handoffs") {
  const unsigned seed = GENERATE(range(0U, 12U));
  CAPTURE(seed);
  const FourProviders models(seed, [](std::size_t place) {
    return place == 3 ? script::say("Done.")
                      : script::think("Over.") + script::call("transfer_to_a" + std::to_string(place + 1));
  });
  const pd::Team team{pd::agent<"a0">({.model = models[0]}, look_tool(), support::add_tool(), pd::handoff<"a1">),
                      pd::agent<"a1">({.model = models[1]}, look_tool(), support::add_tool(), pd::handoff<"a2">),
                      pd::agent<"a2">({.model = models[2]}, look_tool(), support::add_tool(), pd::handoff<"a3">),
                      pd::agent<"a3">({.model = models[3]}, look_tool(), support::add_tool())};
  const auto result = pd::Runner<>(models[0]).run(team, "Go.", streaming_if(seed % 2 == 0));
  CHECK(result.final_output == "Done.");
  CHECK(result.usage().requests == 8);
  models.check_requests();
}

TEST_CASE("a conversation with thinking, calls and images moves through all four clients by a fallback") {
  const unsigned seed = GENERATE(range(0U, 12U));
  CAPTURE(seed);
  const FourProviders models(seed, [](std::size_t place) {
    return place == 3 ? support::ServerStep(script::say("Done.")) : fault::status(503);
  });
  const pd::Fallback model{models[0], models[1], models[2], models[3]};
  const auto result = pd::Runner<>(model).run(pd::agent<"one">({}, look_tool(), support::add_tool()), "Go.",
                                              streaming_if(seed % 2 == 0));
  CHECK(result.final_output == "Done.");
  CHECK(result.usage().requests == 5);
  models.check_requests();
}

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
