#include <algorithm>
#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include <catch2/matchers/catch_matchers_floating_point.hpp>

#include <paddock/capabilities/skills.hpp>
#include <paddock/paddock.hpp>

#include "models/asking.hpp"
#include "models/cache_simulator.hpp"

namespace caching {
namespace {

namespace script = pd::script;
using asking::Wire;
using pd::Json;
using support::contains;
using support::ModelServer;
using support::ReceivedRequest;
using support::ServerStep;

pd::ModelOptions options_for(const ModelServer& server, const std::string& model,
                             pd::ServerKind kind = pd::ServerKind::automatic) {
  pd::ModelOptions options = server.options();
  options.model = model;
  options.server = kind;
  return options;
}

std::vector<std::string> keys_sent(const ModelServer& server) {
  std::vector<std::string> keys;
  for (const auto& request : server.requests()) keys.push_back(request.json().value("prompt_cache_key", "(none)"));
  return keys;
}

pd::RunState saved_and_approved(const pd::RunState& paused) {
  pd::RunState state = pd::RunState::from_json(paused.to_json());
  for (const auto& call : state.pending()) state.approve(call.id);
  return state;
}

auto gate() {
  return pd::tool<"gate">("Waits for a person.", [] { return "open"; }, {.needs_approval = true});
}

/// Lists its tools in another order each time, as some MCP servers do.
pd::ToolSource shuffled_tools() {
  return {"shuffled", [turns = std::make_shared<std::size_t>()](pd::RunContext&) {
            std::vector tools{pd::tool<"one">("1", [] { return 1; }).spec, pd::tool<"two">("2", [] { return 2; }).spec};
            if (++*turns % 2 == 0) std::ranges::reverse(tools);
            return tools;
          }};
}

/// The model's part in a run of 50 turns. It writes a memory and a skill, pauses, and once makes 8 calls at a time.
script::Reply long_run_reply(int turn) {
  const auto write = [](const std::string& path, const std::string& lines) {
    return script::custom_call("apply_patch",
                               "*** Begin Patch\n*** Add File: " + path + "\n" + lines + "*** End Patch\n");
  };
  if (turn == 3) return write("memories/memory_summary.md", "+Sheep are counted by fives.\n");
  if (turn == 25) return script::call("gate");
  if (turn >= 50) return script::say("Done.");
  script::Reply reply = script::say("Step " + std::to_string(turn) + ": \"é\".") +
                        script::call("exec_command", R"({"cmd":"seq 1000 1200"})");
  for (int i = 0; turn == 40 && i < 7; ++i) reply = reply + script::call("one");
  return reply;
}

struct LongRun {
  pd::Usage usage;
  std::vector<Prompt> prompts;

  [[nodiscard]] double cached_share() const {
    return static_cast<double>(usage.cached_tokens) / static_cast<double>(usage.input_tokens);
  }
};

template <class Client>
pd::AnyModel client_of(const pd::ModelOptions& options) {
  return Client(options);
}

struct Provider {
  const char* name;
  pd::AnyModel (*client)(const pd::ModelOptions&);
  const char* model;
  CacheRules rules;
};

constexpr std::array providers{
    Provider{"Responses", client_of<pd::OpenAI>, "gpt-5.6", openai_rules},
    Provider{"Anthropic", client_of<pd::Anthropic>, "claude-sonnet-4-6", claude_rules},
    Provider{"Gemini", client_of<pd::Gemini>, "gemini-3.6-flash", gemini_rules},
    Provider{"Chat Completions", client_of<pd::ChatCompletions>, "gpt-5.6", openai_rules},
    Provider{"OpenRouter's Responses", client_of<pd::OpenAI>, "anthropic/claude-sonnet-4.6", claude_rules},
    Provider{"OpenRouter's Chat Completions", client_of<pd::ChatCompletions>, "anthropic/claude-sonnet-4.6",
             claude_rules},
};

/// Pauses in the middle, and goes on from text with a new client. Then it does the same for a follow-up.
LongRun long_run(const Provider& provider, const pd::RunOptions& options = {}) {
  CacheSimulator cache(provider.rules);
  std::atomic<int> turn = 0;
  const ModelServer server([&](const ReceivedRequest& request) -> ServerStep {
    script::Reply reply = long_run_reply(++turn);
    reply.response.usage = cache.serve(request.body);
    return reply;
  });
  const auto agent = pd::sandbox_agent<"counter">(
      {.instructions = "Count."}, pd::Shell{}, pd::Filesystem{}, pd::Compaction{}, pd::Memory<pd::MemoryMode::read>{},
      pd::Skills{.list = {{"count", "Counts.", "By fives."}}}, gate(), shuffled_tools());
  const auto runner = [&] {
    return pd::Runner<pd::UnixLocal>(provider.client(options_for(server, provider.model)),
                                     pd::Manifest{pd::file("a.txt", "a")});
  };
  const pd::RunState paused = saved_and_approved(runner().run(agent, "Count the sheep.", options));
  pd::RunState done = runner().resume(agent, paused, options);
  REQUIRE(done.turns() == 50);
  CHECK_THAT(done.sandbox().read("memories/memory_summary.md"), contains("by fives"));
  done.add_input("Again.");
  const std::string saved = done.to_json();
  done = {};
  return {runner().resume(agent, pd::RunState::from_json(saved), options).usage(), cache.prompts()};
}

void check_prefix_only_grows(const std::vector<Prompt>& prompts) {
  for (std::size_t i = 1; i < prompts.size(); ++i) {
    const Prompt& before = prompts[i - 1];
    const Prompt& after = prompts[i];
    const auto differs = std::ranges::mismatch(before.blocks, after.blocks, {}, &Block::text, &Block::text);
    CAPTURE(i);
    REQUIRE(differs.in2 != after.blocks.end());
    if (differs.in1 != before.blocks.end()) REQUIRE(differs.in1->text == differs.in2->text);
    REQUIRE(before.key == after.key);
  }
}

TEST_CASE("a run of 50 turns with a pause and a resume has nine tenths of its input cached") {
  const Provider& provider = providers.at(GENERATE(0U, 1U, 2U, 3U, 4U, 5U));
  CAPTURE(provider.name);
  const LongRun run = long_run(provider);
  CHECK(run.cached_share() >= 0.9);
  CHECK((run.usage.cache_write_tokens > 0) == (provider.rules.step_tokens == 0));
  check_prefix_only_grows(run.prompts);
}

TEST_CASE("the same run is not cached if its instructions change each turn") {
  const auto stamp = [](pd::RunContext& run, pd::Turn& turn) {
    turn.instructions += std::to_string(run.usage().requests);
  };
  const LongRun run = long_run(providers.at(GENERATE(0U, 1U)), {.hooks = {.on_model_start = stamp}});
  CHECK(run.cached_share() < 0.3);
}

TEST_CASE("a breakpoint stays at the end of the last request, however many calls a turn makes") {
  CacheSimulator cache({.minimum_tokens = 0});
  script::Reply many = script::call("add", "{}");
  for (int i = 0; i < 30; ++i) many = many + script::call("add", "{}");
  const ModelServer server{many, script::say("Done.")};
  const pd::ChatCompletions model(options_for(server, "~anthropic/claude-opus-latest", pd::ServerKind::openrouter));
  asking::Asker asker{.instructions = R"(Say ,"type":"text"} twice.)", .tools = {&asking::add_tool}};
  asker.answer_calls(asker.ask(model), {pd::Attachment::image("image/png", "png")});
  asker.history.push_back(pd::Message{});
  asker.ask(model);
  const auto requests = server.requests();
  const pd::Usage first = cache.serve(requests[0].body);
  CHECK(cache.serve(requests[1].body).cached_tokens == first.input_tokens);
  CHECK(std::ranges::count(read_prompt(requests[1].body).blocks, true, &Block::breakpoint) == 3);
  CHECK(requests[1].json()["messages"][0]["content"][0]["text"] == asker.instructions);
  CHECK(requests[1].json()["messages"].back()["content"] == Json(""));
}

TEST_CASE("only models that need breakpoints get them, and only from a gateway that takes them") {
  const auto marks = [](const std::string& model, pd::ServerKind kind, const pd::ModelSettings& settings = {}) {
    const ModelServer server{script::say("Done.")};
    asking::Asker{.settings = settings}.ask(pd::ChatCompletions(options_for(server, model, kind)));
    return server.requests()[0].json()["messages"][0]["content"].is_array();
  };
  CHECK(marks("qwen/qwen3-coder-plus", pd::ServerKind::openrouter));
  CHECK(marks("claude-opus-5", pd::ServerKind::automatic));
  CHECK_FALSE(marks("google/gemini-2.5-flash", pd::ServerKind::openrouter));
  CHECK_FALSE(marks("claude-opus-5", pd::ServerKind::anthropic));
  CHECK_FALSE(marks("anthropic/claude-opus-5", pd::ServerKind::openrouter,
                    {.extra_body = {{"cache_control", {{"type", "ephemeral"}, {"ttl", "1h"}}}}}));

  const ModelServer strict{support::fault::status(400, "Unknown field cache_control"), script::say("Done.")};
  asking::Asker{}.ask(pd::ChatCompletions(options_for(strict, "anthropic/claude-opus-5")));
  CHECK_THAT(strict.requests().at(1).body, !contains("cache_control"));
}

TEST_CASE("each run has a key of its own, which the runs of one conversation share") {
  const Wire wire{.chat = GENERATE(false, true)};
  const ModelServer server([](const ReceivedRequest&) { return script::say("Done."); });
  const pd::Runner runner{wire.client(server.options())};
  const auto key = [&](const pd::RunOptions& options) {
    runner.run(pd::agent<"a">(), "Go.", options);
    return keys_sent(server).back();
  };
  CHECK(key({.run_id = "ada"}) != key({.run_id = "ada"}));
  const auto conversation = std::make_shared<pd::InMemoryConversation>("ada@example.com" + std::string(100, 'x'));
  const std::string shared = key({.conversation = conversation});
  CHECK(key({.conversation = conversation}) == shared);
  CHECK(key({.conversation = std::make_shared<pd::InMemoryConversation>("bob")}) != shared);
  CHECK(shared.size() <= 64);
  CHECK_THAT(shared, !contains("ada@"));
  CHECK(key({.tracing = {.group_id = "chat"}}) == key({.tracing = {.group_id = "chat"}}));
  CHECK(key({.settings = {.prompt_cache_key = "mine"}}) == "mine");
  CHECK(key({.settings = {.prompt_cache_key = ""}}) == "(none)");
}

TEST_CASE("a side request has the run's key, and the calls of a nested agent share another") {
  const auto consult = script::call("consult", R"({"input":"Why?"})");
  const pd::ScriptedModel model{
      consult, script::say("So."), consult, script::say("So."), script::say("Done."), script::say("Aside.")};
  const auto aside = [](pd::RunContext& run, std::string_view) {
    if (run.agent() == "a") (void)run.ask({.input = pd::History(), .settings = pd::ModelSettings()});
  };
  pd::Runner{model}.run(pd::agent<"a">({}, pd::as_tool<"consult">(pd::agent<"b">(), "Consults.")), "Go.",
                        {.hooks = {.on_agent_end = aside}});
  const auto requests = model.requests();
  const auto key = [&](std::size_t i) { return requests.at(i).settings.prompt_cache_key.value(); };
  CHECK(key(5) == key(0));
  CHECK(key(3) == key(1));
  CHECK(key(1) != key(0));
}

TEST_CASE("a skill that is added during a pause is told of in a message, once") {
  const pd::ScriptedModel model{script::call("gate"), script::call("gate"), script::say("Done.")};
  const auto agent = [](std::vector<pd::Skill> list) {
    return pd::sandbox_agent<"a">({}, pd::Shell{}, pd::Skills{.list = std::move(list)}, gate());
  };
  const pd::Skill count{"count", "Counts sheep.", "By fives."};
  const auto later = agent({count, {"shear", "Shears sheep.", "Gently."}});
  const pd::Runner<pd::UnixLocal> runner{model};
  pd::RunState state = saved_and_approved(runner.run(agent({count}), "Go."));
  state = saved_and_approved(runner.resume(later, state));
  runner.resume(later, state);
  const auto requests = model.requests();
  CHECK(requests.at(2).instructions == requests[0].instructions);
  CHECK_THAT(requests[1].input.back().as<pd::Message>()->text, contains("Shears sheep.") && !contains("Counts sheep."));
  CHECK(requests[2].input.size() == requests[1].input.size() + 2);
}

TEST_CASE("a change in how memory may be used is told of in a message, and a new summary is not") {
  const support::TempDir folder;
  const auto summary = folder / "memories/memory_summary.md";
  support::write_file(summary, "By fives.");
  const pd::ScriptedModel model{script::call("gate"), script::say("Done.")};
  const pd::Runner<pd::UnixLocal> runner{model};
  const pd::RunState paused = saved_and_approved(runner.run(
      pd::sandbox_agent<"a">({}, pd::Shell{}, pd::Filesystem{},
                             pd::Memory < pd::MemoryMode::read | pd::MemoryMode::update > {.folder = folder.path()},
                             gate()),
      "Go."));
  support::write_file(summary, "By tens.");
  runner.resume(pd::sandbox_agent<"a">({}, pd::Shell{}, pd::Filesystem{},
                                       pd::Memory<pd::MemoryMode::read>{.folder = folder.path()}, gate()),
                paused);
  const auto requests = model.requests();
  CHECK(requests.at(1).instructions == requests[0].instructions);
  REQUIRE(requests[1].input.back().as<pd::Message>() != nullptr);
  CHECK_THAT(requests[1].input.back().as<pd::Message>()->text, contains("This holds now") && !contains("By tens."));
}

TEST_CASE("an item is the same bytes after it was stored") {
  std::mt19937 random(7);
  const auto text = [&] {
    std::string made;
    for (auto size = random() % 12; size > 0; --size) made += static_cast<char>(random() % 256);
    return made;
  };
  for (int i = 0; i < 200; ++i) {
    const auto form = static_cast<pd::CallForm>(i % 3);
    const std::vector attachments(random() % 2, pd::Attachment::image("image/png", text()));
    for (const pd::Item& item :
         std::vector<pd::Item>{pd::Message{static_cast<pd::Role>(i % 4), text(), attachments, {}, i % 2 == 0},
                               pd::ToolCall{text(), "a.b", text(), form},
                               pd::ToolResult{text(), text(), attachments, form, i % 2 == 0}}) {
      REQUIRE(pd::Item::from_json(Json::parse(item.with_extra({{"a", 1}}).stored())).json() == item.json());
    }
  }
}

TEST_CASE("a cost counts what is read from the cache and what is written to it") {
  const auto cost = [](std::optional<double> write_price, std::int64_t read, std::int64_t written) {
    script::Reply reply = script::say("Done.");
    reply.response.usage = {1, 10'000'000, 0, read * 1'000'000, written * 1'000'000};
    const pd::Price price{.input = 4, .cached_input = 0.5, .cache_write = write_price};
    return pd::Runner{pd::ScriptedModel{reply}}
        .run(pd::agent<"a">(), "Go.", {.budget = {.prices = {{"", price}}}})
        .cost();
  };
  using Catch::Matchers::WithinRel;
  CHECK_THAT(cost(8, 6, 3), WithinRel(4 + 6 * 0.5 + 3 * 8));
  CHECK_THAT(cost({}, 6, 3), WithinRel(4 + 6 * 0.5 + 3 * 5));
  CHECK_THAT(cost(8, 10, 10), WithinRel(10 * 0.5));
}

}  // namespace
}  // namespace caching
