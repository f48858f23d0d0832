#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include <paddock/paddock.hpp>

#include "models/asking.hpp"
#include "support/model_replies.hpp"

namespace context_window {
namespace {

namespace script = pd::script;
namespace fault = support::fault;
using pd::Json;
using support::contains;
using support::ModelServer;
using support::ReceivedRequest;
using support::ServerStep;

const std::string task = "Count every sheep in the paddock.";

const std::string lost = "What was the task?";

struct Size {
  std::size_t bytes = 0;
};

auto page_tool() {
  const auto page = [](const Size& size) {
    std::string text;
    while (text.size() < size.bytes) text += "sheep " + std::to_string(text.size()) + " grazes. ";
    return text;
  };
  return pd::tool<"read_page">("Reads.", page);
}

auto reader() {
  return pd::agent<"reader">({}, page_tool(),
                             pd::tool<"gate">("Waits.", [] { return "open"; }, {.needs_approval = true}));
}

script::Reply read_page(std::size_t bytes) { return script::call("read_page", Json{{"bytes", bytes}}.dump()); }
std::int64_t tokens_of(const std::string& text) { return std::ssize(text) / 4; }
pd::RunOptions compacting() { return {.max_turns = 100, .hooks = pd::Compaction{}.hooks()}; }

template <class Action>
pd::ContextLengthError overflow_of(const Action& action) {
  try {
    action();
  } catch (const pd::ContextLengthError& error) {
    return error;
  }
  FAIL("no ContextLengthError was thrown");
  return {"", 0};
}

TEST_CASE("the limit is read from each server's refusal, which is not sent again") {
  const auto limit = [](const ServerStep& refusal) {
    const ModelServer server{refusal};
    const auto error = overflow_of([&] { asking::Asker{}.ask(pd::ChatCompletions(server.options())); });
    CHECK(server.requests().size() == 1);
    return error.token_limit().value_or(0);
  };
  for (const int status : {429, 413}) {
    CHECK(limit(fault::status(status,
                              "Request too large for gpt-5.6 in organization org-1 on tokens per min (TPM): "
                              "Limit 200000, Requested 231000. The input or output tokens must be reduced.")) ==
          200'000);
  }
  for (const char* message :
       {"This model's maximum context length is 8192 tokens. However, your messages resulted in 9000 tokens.",
        "Input tokens exceed the configured limit of 8,192 tokens. Your messages resulted in 9000 tokens.",
        "prompt is too long: 9000 tokens > 8192 maximum",
        "input length and `max_tokens` exceed context limit: 8000 + 1000 > 8192, decrease input length",
        "The input token count (9000) exceeds the maximum number of tokens allowed (8192).",
        "The decoder prompt (length 9000) is longer than the maximum model length of 8192.",
        "request (9000 tokens) exceeds the available context size (8192 tokens), try increasing it"}) {
    CAPTURE(message);
    CHECK(limit(fault::status(400, message)) == 8192);
  }
  CHECK(limit(fault::raw(400, R"({"error":{"type":"exceed_context_size_error","message":"no","n_ctx":512}})")) == 512);
  CHECK(limit(fault::status(400, "The maximum context length is 99999999999999999999 tokens.")) == 0);
}

TEST_CASE("an ordinary limit per minute is waited for") {
  const ModelServer server{fault::status(429,
                                         "Rate limit reached for gpt-5.6 on tokens per min (TPM): Limit 200000, "
                                         "Used 190000, Requested 20000. Please try again in 1ms."),
                           script::say("Done.")};
  CHECK(pd::Runner{pd::OpenAI(server.options())}.run(reader(), task).final_output == "Done.");
}

/// Refuses a request above its limit for a minute. The run takes 40 turns, and pauses at the 25th.
struct LimitedAccount {
  static constexpr std::int64_t limit = 6000;

  ServerStep answer(const ReceivedRequest& request) {
    const std::int64_t tokens = tokens_of(request.body);
    if (tokens > limit) {
      ++refusals;
      return fault::status(429, "Request too large for m on tokens per min (TPM): Limit " + std::to_string(limit) +
                                    ", Requested " + std::to_string(tokens) + ".");
    }
    if (!request.json().contains("tools")) return ++summaries, script::say("Many sheep.").with_usage(tokens, 3);
    ++turn;
    const auto work = script::say(std::string(600, 'w')) + read_page(1500);
    return (turn == 25 ? script::call("gate") : turn < 40 ? work : script::say("Done.")).with_usage(tokens, 160);
  }

  std::atomic<int> turn = 0;
  std::atomic<int> refusals = 0;
  std::atomic<int> summaries = 0;
  ModelServer server{[this](const ReceivedRequest& request) { return answer(request); }};
};

TEST_CASE_METHOD(LimitedAccount, "a run compacts below the account's limit, and remembers it after a resume") {
  const asking::Wire wire{.chat = GENERATE(false, true)};
  const auto runner = [&] { return pd::Runner{wire.client(server.options())}; };
  pd::RunState state;
  if (GENERATE(false, true)) {
    state = runner().run(reader(), task, compacting());
  } else {
    const auto error = overflow_of([&] { runner().run(reader(), task, {.max_turns = 100}); });
    CHECK_THAT(error.what(), contains("Limit 6000") && contains("resume") && contains("Compaction{}.hooks()"));
    state = runner().resume(reader(), pd::RunState::from_json(error.state()->to_json()), compacting());
  }
  state = pd::RunState::from_json(state.to_json());
  state.approve(state.pending().at(0).id);
  CHECK(runner().resume(reader(), state, compacting()).final_output == "Done.");
  CHECK(refusals == 1);
  CHECK(summaries > 0);
  for (const auto& request : server.requests()) CHECK_THAT(request.body, contains(task));
}

/// Drops the oldest messages until a request fits, and keeps the system message and the last one, as Ollama does.
struct DroppingServer {
  static constexpr std::int64_t window = 4096;

  ServerStep answer(const ReceivedRequest& request) {
    if (request.method == "GET") {
      if (request.target != "/api/ps") return fault::status(404);
      return fault::raw(200, R"({"models":[{"name":"other","context_length":9},
                                           {"name":"scripted:latest","context_length":4096}]})");
    }
    Json body = request.json();
    Json& messages = body["messages"];
    const std::size_t oldest = messages[0]["role"] == "system" ? 1 : 0;
    while (tokens_of(body.dump()) > window && messages.size() > oldest + 1) messages.erase(oldest);
    const bool has_task = body.dump().find(task) != std::string::npos;
    script::Reply reply = !has_task                 ? script::say(lost) + read_page(page_bytes)
                          : !body.contains("tools") ? script::say("Many sheep.")
                          : ++turn < 30             ? read_page(next_page_bytes())
                                                    : script::say("Done.");
    reply = reply.with_usage(std::min(tokens_of(body.dump()), window), 10);
    Json rendered = Json::parse(support::render_reply(reply.response, request).pieces.front());
    if (names_itself) rendered["system_fingerprint"] = "fp_ollama";
    return fault::raw(200, rendered.dump());
  }

  std::size_t next_page_bytes() { return page_bytes != 0 ? page_bytes : 100 + random() % 9000; }

  bool names_itself = false;
  std::size_t page_bytes = 0;
  std::mt19937 random{1};
  std::atomic<int> turn = 0;
  ModelServer server{[this](const ReceivedRequest& request) { return answer(request); }};
};

std::ptrdiff_t replies_without_task(const pd::RunState& run) {
  return std::ranges::count_if(run.items(), [](const pd::Item& item) {
    return item.as<pd::Message>() != nullptr && item.as<pd::Message>()->text == lost;
  });
}

TEST_CASE_METHOD(DroppingServer, "a sandbox agent works in Ollama's default window with no set-up") {
  names_itself = true;
  page_bytes = GENERATE(300U, 6000U);
  const pd::Runner<pd::UnixLocal> runner{pd::ChatCompletions(server.options())};
  const auto result = runner.run(pd::sandbox_agent<"a">({}, page_tool()), task);
  CHECK(result.final_output == "Done.");
  CHECK(replies_without_task(result) == 0);
  CHECK(result.usage().requests < 60);
}

TEST_CASE_METHOD(DroppingServer, "Ollama's window is found, and the task is never lost") {
  names_itself = true;
  random.seed(GENERATE(1U, 2U, 3U, 4U, 5U, 6U));
  const auto result = pd::Runner{pd::ChatCompletions(server.options())}.run(reader(), task, compacting());
  CHECK(result.final_output == "Done.");
  CHECK(replies_without_task(result) == 0);
}

TEST_CASE_METHOD(DroppingServer, "an unknown server's cut is noticed, and its reply is not used") {
  page_bytes = GENERATE(500U, 1000U, 2000U, 3000U, 5000U, 7000U, 30'000U);
  CAPTURE(page_bytes);
  const auto result = pd::Runner{pd::ChatCompletions(server.options())}.run(reader(), task, compacting());
  CHECK(result.final_output == "Done.");
  // A cut of a few tokens does not show in the count until the next turn.
  CHECK(replies_without_task(result) <= (page_bytes < 1000 ? 1 : 0));
  CHECK_THAT(result.warnings().at(0), contains("dropped part of a request") && contains("4096"));
}

TEST_CASE_METHOD(DroppingServer, "without compaction a cut ends the run, each time, until it is resumed with it") {
  names_itself = GENERATE(false, true);
  page_bytes = 2000;
  const pd::Runner runner{pd::ChatCompletions(server.options())};
  const auto first = overflow_of([&] { runner.run(reader(), task, {.max_turns = 100}); });
  CHECK_THAT(first.what(), contains("OLLAMA_CONTEXT_LENGTH") && contains("Compaction"));
  const auto second = overflow_of([&] { runner.resume(reader(), pd::RunState::from_json(first.state()->to_json())); });
  CHECK(runner.resume(reader(), *second.state(), compacting()).final_output == "Done.");
}

TEST_CASE_METHOD(DroppingServer, "a fallback's window applies only while it answers") {
  names_itself = true;
  page_bytes = 100;
  std::atomic<int> asked = 0;
  pd::ScriptedModel large([&](const pd::ModelRequest&) {
    if (++asked == 2) return script::fail(pd::ModelServerError("overloaded", 503));
    return asked < 10 ? read_page(5000) : script::say("Done.");
  });
  std::vector<std::int64_t> limits;
  pd::RunOptions options{.max_turns = 20};
  options.hooks.on_model_start = [&](pd::RunContext&, pd::Turn& next) {
    limits.push_back(next.token_limit.value_or(0));
  };
  pd::Runner{pd::Fallback{large.with_traits({"large"}), pd::ChatCompletions(server.options())}}.run(reader(), task,
                                                                                                    options);
  CHECK(limits == std::vector<std::int64_t>{0, 0, window, 0, 0, 0, 0, 0, 0, 0});
}

/// Runs a turn for each count, on a model that may drop input. Each turn adds about 760 tokens.
bool is_taken_for_a_cut(const std::vector<std::int64_t>& counts,
                        const std::function<void(std::size_t, script::Reply&)>& change = {}) {
  std::vector<script::Reply> replies;
  for (std::size_t i = 0; i < counts.size(); ++i) {
    script::Reply reply = i + 1 < counts.size() ? read_page(3000) : script::say("Done.");
    if (change) change(i, reply);
    reply.response.usage.requests = 1;
    reply.response.usage.input_tokens = counts[i];
    reply.response.may_drop_input = true;
    replies.push_back(reply);
  }
  try {
    pd::Runner{pd::ScriptedModel(replies)}.run(reader(), task, {.max_turns = 30});
  } catch (const pd::ContextLengthError&) {
    return true;
  }
  return false;
}

TEST_CASE("counts that do not follow the size of requests, or that rightly do, are no sign of a cut") {
  const int kind = GENERATE(0, 1, 2, 3, 4, 5, 6);
  std::atomic<int> turn = 0;
  const ModelServer server([&](const ReceivedRequest& request) -> ServerStep {
    const std::int64_t size = std::ssize(request.body);
    const std::array<std::int64_t, 7> counts{0, 100, 3000, 4096, 1000 + 10 * turn, size / 3, size / 6};
    return (++turn < 20 ? read_page(3000) : script::say("Done."))
        .with_usage(counts.at(static_cast<std::size_t>(kind)), 5);
  });
  CHECK(pd::Runner{pd::ChatCompletions(server.options())}.run(reader(), task, {.max_turns = 20}).warnings().empty());
}

TEST_CASE("a count that falls or stalls is a cut only if nothing else explains it") {
  const std::vector<std::int64_t> falls{60, 820, 1580, 2340, 3100, 3860, 4620, 5380, 5000};
  CHECK(is_taken_for_a_cut(falls));
  CHECK_FALSE(is_taken_for_a_cut(falls, [](std::size_t turn, script::Reply& reply) {
    if (turn == 6) reply = script::think(std::string(5000, 't')) + reply;
  }));
  CHECK_FALSE(is_taken_for_a_cut(falls, [](std::size_t turn, script::Reply& reply) {
    if (turn == 7) reply.response.repairs.emplace_back();
  }));
  CHECK_FALSE(is_taken_for_a_cut(falls, [](std::size_t turn, script::Reply& reply) {
    if (turn == 8) reply.response.usage.cached_tokens = 4900;
  }));

  // These servers count only what was not cached, once the prompt is long enough to be cached.
  CHECK_FALSE(is_taken_for_a_cut({60, 820, 1580, 770, 760, 765, 750, 760}));
  CHECK_FALSE(is_taken_for_a_cut({60, 820, 1580, 2340, 3100, 3860, 4620, 770, 760, 4, 4}));

  // A whole request may come close to a power of two.
  CHECK_FALSE(is_taken_for_a_cut({60, 730, 1400, 2070, 2740, 3410, 4092, 4760}));
  CHECK(is_taken_for_a_cut({60, 820, 1580, 2340, 3100, 3860, 4092}));
}

TEST_CASE_METHOD(DroppingServer, "a cut is noticed in the second request, before counts were seen to grow") {
  page_bytes = 17'000;
  const auto result =
      pd::Runner{pd::ChatCompletions(server.options())}.run(reader(), task + std::string(1000, '.'), compacting());
  CHECK(result.final_output == "Done.");
  CHECK(replies_without_task(result) == 0);
}

}  // namespace
}  // namespace context_window
