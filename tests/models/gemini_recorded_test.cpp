#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include <catch2/generators/catch_generators_range.hpp>

#include <paddock/models/gemini.hpp>

#include "models/asking.hpp"
#include "models/recorded.hpp"

using namespace asking;

namespace {

using Lines = std::vector<std::string>;

/// What a recorded reply says, worked out from its JSON alone.
struct Expected {
  std::string text{};
  std::string thoughts{};
  Lines calls{};
  Lines citations{};  // each is "passage <- source"
  Json work = Json::array();
  Json signed_parts = Json::array();
  Json usage{};
  std::string finish{};
  std::string id{};

  explicit Expected(const recorded::Exchange& exchange) {
    if (!exchange.is_stream()) take(Json::parse(exchange.reply));
    std::istringstream lines(exchange.is_stream() ? exchange.reply : "");
    for (std::string line; std::getline(lines, line);) {
      if (line.starts_with("data:")) take(Json::parse(line.substr(5)));
    }
  }

  void take(Json chunk) {
    usage = chunk["usageMetadata"];
    id = chunk.value("responseId", "");
    Json& candidate = chunk["candidates"][0];
    finish = candidate.value("finishReason", finish);
    for (Json& part : candidate["content"]["parts"]) {
      if (part.contains("thoughtSignature")) signed_parts.push_back(part);
      if (part.contains("text")) {
        (part.value("thought", false) ? thoughts : text) += part["text"].get<std::string>();
      } else if (part.contains("functionCall")) {
        calls.push_back(part["functionCall"]["name"].get<std::string>() + " " + part["functionCall"]["args"].dump());
      } else {
        work.push_back(part);
      }
    }
    Json& grounding = candidate["groundingMetadata"];
    for (Json& claim : grounding["groundingSupports"]) {
      for (const Json& index : claim["groundingChunkIndices"]) {
        Json& source = grounding["groundingChunks"][index.get<std::size_t>()];
        const Json& name = source.contains("web") ? source["web"]["uri"] : source["retrievedContext"]["text"];
        citations.push_back(claim["segment"]["text"].get<std::string>() + " <- " + name.get<std::string>());
      }
    }
  }

  [[nodiscard]] std::int64_t count(const char* key) const { return usage.value(key, std::int64_t{0}); }
};

std::string model_of(const recorded::Exchange& exchange) {
  const std::size_t start = exchange.path.rfind('/') + 1;
  return exchange.path.substr(start, exchange.path.rfind(':') - start);
}

void check_items(const pd::ModelResponse& response, const Expected& expected) {
  std::string text;
  std::string thoughts;
  Lines citations;
  Json work = Json::array();
  std::set<std::string> ids;
  for (const pd::Item& item : response.items) {
    if (const auto* reasoning = item.as<pd::Reasoning>()) thoughts += reasoning->text;
    if (const auto* call = item.as<pd::ToolCall>()) ids.insert(call->id);
    if (item.as<pd::Opaque>() != nullptr) work.push_back(Json::parse(item.json())["part"]);
    if (const auto* message = item.as<pd::Message>()) {
      text += message->text;
      for (const pd::Citation& one : message->citations) {
        citations.push_back(message->text.substr(one.begin, one.end - one.begin) + " <- " + one.url + one.quote);
      }
    }
  }
  CHECK(text == expected.text);
  CHECK(thoughts == expected.thoughts);
  CHECK(citations == expected.citations);
  CHECK(work == expected.work);
  CHECK(calls_in(response) == expected.calls);
  CHECK(ids.size() == expected.calls.size());
  // Only a hosted tool's work may divide the answer.
  if (work.empty() && !text.empty()) CHECK(final_text(response) == text);
}

/// The signatures in the model's turns, each with the kind of its part, and the ids of hosted calls. The client that
/// made the recordings used base64's URL alphabet, made up ids for functions, and signed some calls with a placeholder.
Lines carried_back(const Json& contents) {
  Lines found;
  for (const Json& content : contents) {
    for (const Json& part : content["parts"]) {
      std::string signature = part.value("thoughtSignature", "");
      if (signature.empty() || signature.starts_with("c2tpcF90aG91Z2h0")) continue;
      std::ranges::replace(signature, '-', '+');
      std::ranges::replace(signature, '_', '/');
      for (const std::string kind : {"text", "functionCall", "toolCall", "toolResponse"}) {
        if (!part.contains(kind)) continue;
        found.insert(found.end(), {kind, signature, kind.starts_with("tool") ? part[kind].value("id", "") : ""});
      }
    }
  }
  return found;
}

}  // namespace

TEST_CASE("every recorded Gemini reply is read rightly, however its bytes are split") {
  const auto exchanges = recorded::exchanges("gemini-content");
  REQUIRE(exchanges.size() == 100);
  const std::size_t piece = GENERATE(from_range(recorded::piece_sizes));
  std::vector<support::ServerStep> steps;
  steps.reserve(exchanges.size());
  for (const auto& exchange : exchanges) steps.push_back(recorded::play(exchange, piece));
  const ModelServer server(steps);
  pd::ModelOptions options = server.options();
  options.base_url.resize(options.base_url.rfind('/'));
  const pd::Gemini model(options);

  for (const auto& exchange : exchanges) {
    CAPTURE(exchange.name, exchange.turn, piece);
    const Expected expected(exchange);
    Asker asker{.settings = {.model = model_of(exchange)}, .stream = exchange.is_stream()};
    const pd::ModelResponse response = asker.ask(model);
    CHECK(server.requests().back().target == exchange.path + (exchange.is_stream() ? "?alt=sse" : ""));
    check_items(response, expected);
    CHECK(response.id == expected.id);
    CHECK(response.stop_reason == (expected.finish == "STOP"         ? pd::StopReason::complete
                                   : expected.finish == "MAX_TOKENS" ? pd::StopReason::token_limit
                                                                     : pd::StopReason::content_filter));
    CHECK(response.usage.total_tokens() == expected.count("totalTokenCount"));
    CHECK(response.usage.output_tokens ==
          expected.count("candidatesTokenCount") + expected.count("thoughtsTokenCount"));
    CHECK(response.usage.reasoning_tokens == expected.count("thoughtsTokenCount"));
    CHECK(response.usage.cached_tokens == expected.count("cachedContentTokenCount"));
    if (exchange.is_stream()) {
      CHECK(asker.joined<pd::TextDelta>() == expected.text);
      CHECK(asker.joined<pd::ReasoningDelta>() == expected.thoughts);
      CHECK(asker.all<pd::ArgumentsDelta>().size() == expected.calls.size());
    }
  }
}

TEST_CASE("the next request to Gemini carries back the signatures and ids that the live server accepted") {
  const auto exchanges = recorded::exchanges("gemini-content");
  const bool reloaded = GENERATE(false, true);
  std::vector<support::ServerStep> steps;
  for (const auto& exchange : exchanges) {
    steps.insert(steps.end(), {recorded::play(exchange, 4096), recorded::play(exchanges[1], 4096)});
  }
  const ModelServer server(steps);
  const pd::Gemini model(server.options());

  std::vector<pd::Item> history;
  int compared = 0;
  for (std::size_t i = 0; i < exchanges.size(); ++i) {
    const auto& exchange = exchanges[i];
    CAPTURE(exchange.name, exchange.turn, reloaded);
    if (i == 0 || exchanges[i - 1].name != exchange.name) history = {pd::Message{.text = "Go."}};
    Asker asker{.settings = {.model = model_of(exchange)}, .history = pd::History(history)};
    const pd::ModelResponse response = asker.ask(model);
    asker.answer_calls(response);
    if (calls_in(response).empty()) asker.history.push_back(pd::Message{.text = "And then?"});
    history.assign(asker.history.begin(), asker.history.end());
    if (reloaded) {
      for (pd::Item& item : history) item = pd::Item::from_json(Json::parse(item.stored()));
    }
    asker.history = pd::History(history);
    asker.ask(model);

    // Each signed part goes back as it came, and so does a hosted tool's work.
    const Json contents = server.requests().back().json()["contents"];
    const Expected expected(exchange);
    for (const Json& parts : {expected.signed_parts, expected.work}) {
      for (const Json& part : parts) {
        const Json& sent = contents[contents.size() - 2]["parts"];
        CHECK(std::count(sent.begin(), sent.end(), part) >= 1);
      }
    }
    if (i + 1 == exchanges.size() || exchanges[i + 1].name != exchange.name) continue;
    const Lines accepted = carried_back(exchanges[i + 1].request["contents"]);
    CHECK(carried_back(contents) == accepted);
    compared += accepted.empty() ? 0 : 1;
  }
  CHECK(compared == 14);
}
