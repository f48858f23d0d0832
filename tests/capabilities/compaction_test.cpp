#include <random>

#include <paddock/run/limits.hpp>

#include "capabilities/bench.hpp"
#include "support/llama_server.hpp"
#include "support/model_server.hpp"

namespace compaction_test {

namespace script = pd::script;
using bench::Bench;
using support::contains;

const std::string task = "Count every sheep in the paddock.";

struct Bytes {
  std::optional<std::size_t> bytes;
};

script::Reply fetch(std::size_t bytes) { return script::call("fetch", pd::Json{{"bytes", bytes}}.dump()); }

/// An agent whose one tool returns as much text as it is asked for.
Bench fetcher(const pd::Compaction& compaction) {
  Bench bench({lower(compaction)});
  const auto text = [](const Bytes& asked) { return "HEAD" + std::string(asked.bytes.value_or(0), '.') + "TAIL"; };
  bench.agent.tools.push_back(pd::tool<"fetch">("Fetches.", text).spec);
  bench.options.max_turns = 2000;
  return bench;
}

bool wants_summary(const pd::ModelRequest& request) { return request.tools.empty(); }
std::string wire(const pd::RecordedRequest& request) { return std::string(pd::History(request.input).wire()); }
std::size_t tokens(const pd::ModelRequest& request) {
  return (request.instructions.size() + request.input.wire().size()) / 4;
}

TEST_CASE("a server that compacts is given a threshold that fits the model") {
  const auto sent = [](const pd::Compaction& compaction, const std::string& name, bool compacts = true) {
    pd::ScriptedModel model{script::say("Done.")};
    fetcher(compaction).run(model.with_traits({name, compacts}));
    return model.requests()[0].settings.compact_threshold;
  };
  for (const char* name : {"gpt-5.4", "gpt-5.4-mini-2026-03-17", "gpt-5.6", "openai/gpt-5.6-sol", "gpt-6.2-sol"}) {
    CHECK(sent({}, name) == 244'800);
  }
  for (const char* name : {"claude-haiku-4-5", "anthropic/claude-sonnet-4.5", "google/gemini-3.1-pro-preview"}) {
    CHECK(sent({}, name) == 180'000);
  }
  CHECK(sent({}, "us.anthropic.claude-opus-4-8") == 784'800);
  CHECK(sent({}, "anthropic/claude-haiku-5.5") == 90'000);
  CHECK(sent({}, "models/gemini-2.5-flash") == 943'718);
  CHECK(sent({}, "gpt-5.2-chat-latest") == 115'200);
  CHECK(sent({}, "unheard-of") == 240'000);
  CHECK(sent({.threshold = 5000}, "gpt-5.4") == 5000);
  CHECK_FALSE(sent({}, "gpt-5.4", false));
  CHECK_FALSE(sent({.on_server = false}, "gpt-5.4"));
  CHECK_ERROR(sent({.threshold = 0}, "gpt-5.4"), pd::UserError, "threshold");
}

TEST_CASE("what precedes a compaction item is not sent again, and stays in the record") {
  const auto compaction = pd::Item::from_json({{"type", "compaction"}, {"id", "cmp_1"}, {"encrypted_content", "x"}});
  pd::ScriptedModel model{fetch(1), script::item(compaction) + fetch(2), script::say("Done.")};
  const auto result = fetcher({}).run(model.with_traits({"gpt-5.4", true}), task);
  const auto input = model.requests()[2].input;
  REQUIRE(input.size() == 3);
  CHECK(input[0].json() == compaction.json());
  CHECK(result.items().size() == 7);
}

TEST_CASE("old tool output is shortened before a summary is paid for") {
  pd::ScriptedModel model{fetch(12'000), fetch(12'000), fetch(12'000), fetch(8'000), script::say("Done.")};
  // A server that ignores the threshold gets the same, a little later.
  const bool deaf_server = GENERATE(false, true);
  const auto result =
      fetcher({.threshold = deaf_server ? 8'000 : 10'000}).run(model.with_traits({"m", deaf_server}), task);
  const auto results = model.requests().at(4).tool_results();
  REQUIRE(results.size() == 4);
  CHECK_THAT(results[0], contains("HEAD") && contains("bytes left out") && contains("TAIL"));
  CHECK(results[3].size() == 8'008);
  CHECK(bench::results_of(result)[0].size() == 12'008);
}

TEST_CASE("a summary replaces older turns, between the task and the latest ones") {
  int turn = 0;
  const std::string said = GENERATE("Seven sheep so far.", "", "Seven sh");
  const bool cut = said == "Seven sh";
  const std::string summary = cut ? "" : said;
  const std::size_t retries = said.empty() ? pd::limits::reply_retries : 0;
  const pd::ScriptedModel model([&](const pd::ModelRequest& request) {
    if (wants_summary(request)) return (cut ? script::say(said).cut_short() : script::say(said)).with_usage(1, 1);
    if (++turn > 8) return script::say("Done.");
    // The history is small. Only the server's count says otherwise.
    return (script::think("Hmm.") + fetch(200)).with_usage(turn == 8 ? 5000 : 10, 0);
  });
  Bench bench = fetcher({.threshold = 4000, .extra_prompt = "Keep the count."});
  bench.options.settings = {.tool_choice = pd::ToolChoice{}, .store = false};
  const auto conversation = std::make_shared<pd::InMemoryConversation>();
  conversation->append(
      std::vector<pd::Item>{pd::Message{.text = "Never count goats."}, pd::Message{pd::Role::assistant, "Noted."}});
  bench.options.conversation = conversation;
  const auto result = bench.run(model, task);

  const auto requests = model.requests();
  REQUIRE(requests.size() == 10 + retries);
  CHECK(requests[8].tools.empty());
  CHECK_FALSE(requests[8].settings.tool_choice);
  CHECK(requests[8].settings.store == false);
  CHECK_THAT(requests[8].instructions, contains("Keep the count."));
  CHECK_THAT(wire(requests[8]), contains(task) && contains("[call fetch]"));

  const auto& next = requests.back().input;
  CHECK(next.at(0).as<pd::Message>()->text == "Never count goats.");
  CHECK(next.at(1).as<pd::Message>()->text == task);
  CHECK_THAT(next.at(2).as<pd::Message>()->text, contains(summary.empty() ? "TAIL" : summary));
  CHECK_THAT(next.at(3).as<pd::Message>()->text,
             contains("Re-read the task") && contains("diff") && contains("rerun the tests"));
  CHECK(next.at(4).as<pd::Reasoning>() != nullptr);
  CHECK(next.back().json() == result.items()[result.items().size() - 2].json());
  CHECK(result.warnings().size() == (summary.empty() ? 1 : 0));
  CHECK(result.usage().requests == std::ssize(requests));
  CHECK(conversation->items().size() == 2 + 1 + 8 * 3 + 1);
}

TEST_CASE("a run of any shape goes on in a window that paddock was not told of") {
  std::mt19937 random(GENERATE(1U, 2U, 3U, 4U, 5U, 6U));
  const std::size_t window = 2000 + random() % 8000;
  int turn = 0;
  int refusals = 0;
  const pd::ScriptedModel model([&](const pd::ModelRequest& request) {
    if (tokens(request) > window) return ++refusals, script::fail(pd::ContextLengthError("too long", 400));
    REQUIRE_THAT(std::string(request.input.wire()), contains(task));
    if (wants_summary(request)) return script::say(std::string(random() % 40'000, 's'));
    REQUIRE(pd::detail::without_orphans(request.input.items(), request.input.items()).size() == request.input.size());
    if (++turn == 80) return script::say("Done.");
    if (turn == 30) return fetch(2'000'000);
    if (turn == 50) return script::call("fetch", "{" + std::string(1'000'000, ' ') + "}");
    auto reply = script::think("Hmm.") + script::say(std::string(random() % 400, 'w'));
    for (auto calls = 1 + random() % 3; calls > 0; --calls) reply = reply + fetch(random() % 3000);
    return reply;
  });
  CHECK(fetcher({}).run(model, task).final_output == "Done.");
  CHECK(refusals > 2);
}

TEST_CASE("a result larger than the threshold is cut before it is sent") {
  const pd::ScriptedModel model{fetch(1'000'000), script::say("Done.")};
  fetcher({.threshold = 5000}).run(model, task);
  CHECK(wire(model.requests()[1]).size() < 20'000);
  CHECK_THAT(model.requests()[1].tool_results().at(0), contains("HEAD") && contains("TAIL"));
}

TEST_CASE("a long task stays whole after a short follow-up") {
  const std::string brief = task + std::string(12'000, 'b');
  int turn = 0;
  const pd::ScriptedModel model([&](const pd::ModelRequest& request) {
    if (wants_summary(request)) return script::say("Sheep.");
    return ++turn < 60 ? fetch(500) : script::say("Done.");
  });
  const Bench bench = fetcher({.threshold = 6000});
  std::vector<pd::Item> input;
  if (GENERATE(false, true)) input = {pd::Message{.text = "Hello."}, pd::Message{pd::Role::assistant, "Hello."}};
  input.insert(input.end(), {pd::Message{.text = brief}, pd::Message{pd::Role::assistant, "Shall I?"},
                             pd::Message{.text = "Go on."}});
  // A guardrail's long rejection is no later brief.
  input.insert(input.end() - 2,
               pd::Message{.text = std::string(pd::detail::rejection_heading) + std::string(500, 'r')});
  pd::Runner<pd::UnixLocal>(model).run(bench.agent, input, bench.options);
  const std::string last = wire(model.requests().back());
  CHECK_THAT(last, contains("Sheep.") && contains("Go on."));
  CHECK(last.find(brief) != std::string::npos);
}

TEST_CASE("a task that fills the threshold still leaves room to work") {
  const pd::ScriptedModel model{fetch(2000), fetch(2000), script::say("Done.")};
  fetcher({.threshold = 10'000}).run(model, std::string(50'000, 't'));
  CHECK(model.requests().at(2).tool_results().at(0).size() == 2008);
}

TEST_CASE("a reply that the window cuts short is asked for again, with more room") {
  const auto run_with = [](std::int64_t output_tokens, std::optional<int> limit) {
    int turn = 0;
    const pd::ScriptedModel model([&](const pd::ModelRequest& request) {
      if (wants_summary(request)) return script::say("Summary.");
      if (++turn < 6) return fetch(6000);
      return turn == 6 ? script::say("Do").with_usage(8000, output_tokens).cut_short() : script::say("Done.");
    });
    Bench bench = fetcher({});
    bench.options.settings.max_output_tokens = limit;
    return bench.run(model, task).status();
  };
  CHECK(run_with(20, std::nullopt) == pd::RunStatus::completed);
  CHECK_THROWS_AS(run_with(20, 20), pd::TruncatedReplyError);
  CHECK_THROWS_AS(run_with(4000, std::nullopt), pd::TruncatedReplyError);
}

TEST_CASE("a task that is too long by itself is an error, and is never cut") {
  const pd::ScriptedModel model(
      [](const pd::ModelRequest&) { return script::fail(pd::ContextLengthError("too long", 400)); });
  CHECK_THROWS_AS(fetcher({.threshold = 1000}).run(model, std::string(50'000, 't')), pd::ContextLengthError);
  CHECK(model.requests().size() == 1);
}

TEST_CASE("a thousand turns over Chat Completions stay near the threshold, and each request holds the task") {
  std::atomic<int> turn = 0;
  std::atomic<int> summaries = 0;
  const bool counts = GENERATE(true, false);
  const int turns = counts ? 1000 : 300;
  const support::ModelServer server([&](const support::ReceivedRequest& request) -> support::ServerStep {
    const auto used = counts ? static_cast<std::int64_t>(request.body.size() / 4) : 0;
    if (request.body.find("\"tools\"") == std::string::npos)
      return ++summaries, script::say("Sheep.").with_usage(used, 0);
    return (++turn < turns ? fetch(turn % 100 == 0 ? 40'000 : 1000) : script::say("Done.")).with_usage(used, 0);
  });
  const auto result = fetcher({.threshold = 20'000}).run(pd::ChatCompletions(server.options()), task);
  CHECK(result.turns() == turns);
  CHECK(std::ssize(result.items()) == 2L * turns);
  CHECK(summaries >= turns / 200);
  CHECK(summaries < turns / 20);
  for (const auto& request : server.requests()) {
    REQUIRE(request.body.size() / 4 < 22'000);
    REQUIRE(request.body.find(task) != std::string::npos);
  }
}

TEST_CASE("a run goes on past the context of a real llama.cpp server", "[llama]") {
  const support::LlamaServer server;
  // Over Chat Completions there is no threshold, so only the server's refusals tell of its window.
  const bool chat = GENERATE(true, false);
  const pd::AnyModel model = chat ? pd::AnyModel(pd::ChatCompletions(server.options())) : pd::OpenAI(server.options());
  Bench bench({lower(pd::Compaction{.threshold = chat ? std::nullopt : std::optional<std::int64_t>(5000)})});
  std::size_t pages = 0;
  bench.agent.tools.push_back(pd::tool<"next_page">("Reads on.", [&] { return ++pages, std::string(1500, 'p'); }).spec);
  bench.options.hooks.on_model_start = [&](pd::RunContext&, pd::Turn& turn) {
    turn.settings.override_with(support::LlamaServer::brief(pages < 14));
    if (pages >= 14) turn.settings.override_with(support::LlamaServer::answering());
  };
  bench.options.settings = support::LlamaServer::brief(false);
  bench.options.settings.parallel_tool_calls = false;
  const auto result = bench.run(model, task);
  CHECK(result.status() == pd::RunStatus::completed);
  CHECK(pages * 1500 > 2UL * support::LlamaServer::context_tokens);
  CHECK(pd::History(result.history()).wire().size() < pages * 1500 / 2);
}

}  // namespace compaction_test
