// The Responses and Chat Completions clients against traffic from live servers.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "models/asking.hpp"
#include "models/recorded.hpp"

using namespace asking;

namespace {

const std::vector<std::string> recorded_files{
    "cerebras-chat",    "deepseek-chat",   "deepseek-responses",   "gemini-chat",
    "groq-chat",        "mistral-chat",    "ollama-chat",          "openai-chat",
    "openai-responses", "openrouter-chat", "openrouter-responses", "zai-chat"};

/// The value at a JSON pointer, or null.
Json value_at(const Json& json, const std::string& pointer) {
  const Json::json_pointer place(pointer);
  return json.contains(place) ? json.at(place) : Json();
}

std::string text_at(const Json& json, const std::string& pointer) {
  const Json value = value_at(json, pointer);
  return value.is_string() ? value.get<std::string>() : "";
}

std::int64_t count_at(const Json& json, const std::string& pointer) {
  const Json value = value_at(json, pointer);
  return value.is_number() ? value.get<std::int64_t>() : 0;
}

/// The data of a stream's events, or the one body.
std::vector<Json> documents_of(const recorded::Exchange& exchange) {
  if (!exchange.is_stream()) return {Json::parse(exchange.reply)};
  std::vector<Json> documents;
  std::istringstream lines(exchange.reply);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("data: {")) documents.push_back(Json::parse(line.substr(6)));
  }
  return documents;
}

/// What a reply means. The expected one is worked out here, with none of the library's readers.
struct Meaning {
  std::string id{};
  std::string text{};
  std::string reasoning{};
  std::vector<std::vector<std::string>> calls{};  // each one's id, name and arguments
  std::vector<std::string> sources{};
  std::size_t server_work = 0;
  bool cut = false;
  std::vector<std::int64_t> usage{};  // input, output, cache reads, cache writes, reasoning
  std::string error{};

  [[nodiscard]] Json json() const { return {id, text, reasoning, calls, sources, server_work, cut, usage}; }
};

void add_chat_message(Meaning& meaning, const Json& message, bool streamed) {
  meaning.text += text_at(message, "/content");
  meaning.reasoning += text_at(message, "/reasoning") + text_at(message, "/reasoning_content");
  for (const Json& part : value_at(message, "/content")) {
    meaning.text += text_at(part, "/text");
    for (const Json& thought : value_at(part, "/thinking")) meaning.reasoning += text_at(thought, "/text");
  }
  for (const Json& note : value_at(message, "/annotations")) {
    meaning.sources.push_back(text_at(note, "/url_citation/url"));
  }
  meaning.server_work += value_at(message, "/executed_tools").size();
  for (const Json& call : value_at(message, "/tool_calls")) {
    const auto index = streamed ? static_cast<std::size_t>(count_at(call, "/index")) : meaning.calls.size();
    meaning.calls.resize(std::max(meaning.calls.size(), index + 1), {"", "", ""});
    meaning.calls[index][0] += text_at(call, "/id");
    meaning.calls[index][1] += text_at(call, "/function/name");
    meaning.calls[index][2] += text_at(call, "/function/arguments");
  }
}

Meaning chat_meaning(const std::vector<Json>& chunks, bool streamed) {
  Meaning meaning{.id = text_at(chunks.front(), "/id")};
  for (const Json& chunk : chunks) {
    add_chat_message(meaning, value_at(chunk, streamed ? "/choices/0/delta" : "/choices/0/message"), streamed);
    meaning.cut = meaning.cut || text_at(chunk, "/choices/0/finish_reason") == "length";
    const Json usage = value_at(chunk, value_at(chunk, "/usage").is_null() ? "/x_groq/usage" : "/usage");
    if (usage.is_null()) continue;
    meaning.usage = {count_at(usage, "/prompt_tokens"),
                     count_at(usage, "/total_tokens") - count_at(usage, "/prompt_tokens"),
                     count_at(usage, "/prompt_tokens_details/cached_tokens") + count_at(usage, "/num_cached_tokens"),
                     count_at(usage, "/prompt_tokens_details/cache_write_tokens"),
                     count_at(usage, "/completion_tokens_details/reasoning_tokens")};
  }
  for (auto& call : meaning.calls) {
    if (call[2].empty()) call[2] = "{}";
  }
  return meaning;
}

Meaning responses_meaning(const Json& body) {
  Meaning meaning{.id = text_at(body, "/id")};
  if (body.at("status") == "queued") return {.error = "queued"};
  for (const Json& item : body.at("output")) {
    if (item.at("type") == "message") {
      for (const Json& part : item.at("content")) {
        meaning.text += text_at(part, "/text");
        for (const Json& note : value_at(part, "/annotations")) {
          meaning.sources.push_back(text_at(note, "/url") + text_at(note, "/file_id"));
        }
      }
    } else if (item.at("type") == "reasoning") {
      for (const Json& part : value_at(item, value_at(item, "/summary").empty() ? "/content" : "/summary")) {
        meaning.reasoning += text_at(part, "/text");
      }
    } else if (item.at("type") == "function_call") {
      meaning.calls.push_back({text_at(item, "/call_id"), text_at(item, "/name"), text_at(item, "/arguments")});
    } else {
      ++meaning.server_work;
    }
  }
  for (const std::string key : {"input_tokens", "output_tokens", "input_tokens_details/cached_tokens",
                                "input_tokens_details/cache_write_tokens", "output_tokens_details/reasoning_tokens"}) {
    meaning.usage.push_back(count_at(body, "/usage/" + key));
  }
  return meaning;
}

Meaning expected_meaning(const recorded::Exchange& exchange, bool chat) {
  const std::vector<Json> documents = documents_of(exchange);
  for (const Json& document : documents) {
    for (const char* place : {"/error/metadata/raw", "/error/message"}) {
      if (!text_at(document, place).empty()) return {.error = text_at(document, place)};
    }
  }
  if (chat) return chat_meaning(documents, exchange.is_stream());
  return responses_meaning(exchange.is_stream() ? documents.back().at("response") : documents.back());
}

Meaning meaning_of(const pd::ModelResponse& response) {
  const pd::Usage& usage = response.usage;
  Meaning meaning{.id = response.id,
                  .cut = response.stop_reason == pd::StopReason::token_limit,
                  .usage = {usage.input_tokens, usage.output_tokens, usage.cached_tokens, usage.cache_write_tokens,
                            usage.reasoning_tokens}};
  for (const pd::Item& item : response.items) {
    if (const auto* message = item.as<pd::Message>()) {
      meaning.text += message->text;
      for (const pd::Citation& citation : message->citations) {
        meaning.sources.push_back(citation.url + citation.file_id);
      }
    }
    if (const auto* reasoning = item.as<pd::Reasoning>()) meaning.reasoning += reasoning->text;
    if (const auto* call = item.as<pd::ToolCall>()) meaning.calls.push_back({call->id, call->name, call->arguments});
    if (item.as<pd::Opaque>() != nullptr) ++meaning.server_work;
  }
  return meaning;
}

pd::AnyModel client_without_retries(const ModelServer& server, bool chat) {
  auto options = server.options();
  options.retry.max_retries = 0;
  return Wire{.chat = chat}.client(options);
}

void check_reading(const recorded::Exchange& exchange, Meaning expected, bool chat, std::size_t longest_piece) {
  const support::ServerStep step = recorded::play(exchange, longest_piece);
  const ModelServer server([&](const auto&) { return support::ServerStep(step); });
  Asker asker{.stream = exchange.is_stream()};
  if (!expected.error.empty()) {
    CHECK_ERROR(asker.ask(client_without_retries(server, chat)), pd::ModelServerError, expected.error);
    return;
  }
  const pd::ModelResponse response = asker.ask(client_without_retries(server, chat));
  const Meaning found = meaning_of(response);
  for (std::size_t i = 0; i < std::min(found.calls.size(), expected.calls.size()); ++i) {
    CHECK_FALSE(found.calls[i][0].empty());
    if (expected.calls[i][0].empty()) expected.calls[i][0] = found.calls[i][0];  // Gemini gives no id
  }
  CHECK(found.json().dump() == expected.json().dump());
  CHECK((found.cut || response.stop_reason == pd::StopReason::complete));
  if (!exchange.is_stream()) return;
  CHECK(asker.joined<pd::TextDelta>() == expected.text);
  CHECK(asker.joined<pd::ReasoningDelta>() == expected.reasoning);
}

/// Each string in `json`, with the name of its field.
std::set<std::pair<std::string, std::string>> named_strings(const Json& json) {
  std::set<std::pair<std::string, std::string>> found;
  const Json flat = json.flatten();
  for (const auto& [pointer, value] : flat.items()) {
    if (value.is_string()) found.emplace(pointer.substr(pointer.rfind('/') + 1), value.get<std::string>());
  }
  return found;
}

/// The history that paddock sends after the reply of `exchange`.
Json history_after(const recorded::Exchange& exchange, bool chat, bool through_store) {
  const ModelServer server{recorded::play(exchange, 4096), script::say("Done.")};
  const pd::ModelResponse response = Asker{.stream = exchange.is_stream()}.ask(client_without_retries(server, chat));
  Asker next;
  for (const pd::Item& item : response.items) {
    next.history.push_back(through_store ? pd::Item::from_json(Json::parse(item.stored())) : item);
  }
  next.answer_calls(response);
  next.history.push_back(pd::Message{.text = "Go on."});
  next.ask(client_without_retries(server, chat));
  return server.requests().back().json().at(chat ? "messages" : "input");
}

recorded::Exchange exchange_named(const std::string& file, const std::string& name) {
  const auto all = recorded::exchanges(file);
  const auto found = std::ranges::find(all, name, &recorded::Exchange::name);
  REQUIRE(found != all.end());
  return *found;
}

}  // namespace

TEST_CASE("every recorded Responses and Chat Completions reply is read rightly, however it is split") {
  std::size_t count = 0;
  for (const std::string& file : recorded_files) {
    for (const recorded::Exchange& exchange : recorded::exchanges(file)) {
      const bool chat = file.ends_with("-chat");
      const Meaning expected = expected_meaning(exchange, chat);
      for (const std::size_t longest_piece : recorded::piece_sizes) {
        CAPTURE(file, exchange.name, exchange.turn, longest_piece);
        check_reading(exchange, expected, chat, longest_piece);
      }
      ++count;
    }
  }
  CHECK(count == 351);
}

TEST_CASE("a next turn carries back the ids, signatures and reasoning that the live server accepted") {
  const std::set<std::string> carried{"id",        "call_id",           "tool_call_id", "encrypted_content",
                                      "reasoning", "reasoning_content", "signature",    "phase"};
  std::map<std::string, int> checked;
  for (const std::string& file : recorded_files) {
    const bool chat = file.ends_with("-chat");
    const auto all = recorded::exchanges(file);
    for (std::size_t i = 0; i + 1 < all.size(); ++i) {
      if (all[i].name != all[i + 1].name || all[i + 1].status != 200) continue;
      if (all[i + 1].request.contains("previous_response_id")) continue;
      const Meaning meaning = expected_meaning(all[i], chat);
      if (!meaning.error.empty()) continue;
      std::set<std::string> given{meaning.reasoning};
      for (const auto& [key, value] : named_strings(documents_of(all[i]))) given.insert(value);

      CAPTURE(file, all[i].name, all[i].turn);
      const auto sent = named_strings(history_after(all[i], chat, false));
      const auto sent_from_store = named_strings(history_after(all[i], chat, true));
      for (const auto& accepted : named_strings(value_at(all[i + 1].request, chat ? "/messages" : "/input"))) {
        if (!carried.contains(accepted.first) || accepted.second.empty() || !given.contains(accepted.second)) continue;
        // The client of one recording sent an item's id in place of its call's.
        if (accepted.first == "call_id" && accepted.second.starts_with("fc_")) continue;
        CAPTURE(accepted.first, accepted.second);
        CHECK(sent.contains(accepted));
        CHECK(sent_from_store.contains(accepted));
        ++checked[accepted.first];
      }
    }
  }
  for (const char* key : {"id", "call_id", "tool_call_id", "encrypted_content", "reasoning", "reasoning_content"}) {
    CAPTURE(key);
    CHECK(checked[key] > 0);
  }
}

TEST_CASE("OpenRouter gets its reasoning details back, and streamed fragments as whole blocks") {
  int checked = 0;
  for (const recorded::Exchange& exchange : recorded::exchanges("openrouter-chat")) {
    const Json details = value_at(documents_of(exchange).front(), "/choices/0/message/reasoning_details");
    if (details.empty()) continue;
    CAPTURE(exchange.name);
    CHECK(value_at(history_after(exchange, true, true), "/1/reasoning_details") == details);
    ++checked;
  }
  CHECK(checked >= 10);

  const auto streamed = exchange_named("openrouter-chat", "test_openrouter_streaming_reasoning");
  std::string signature;
  for (const Json& chunk : documents_of(streamed)) {
    signature += text_at(chunk, "/choices/0/delta/reasoning_details/0/signature");
  }
  const Json block{{"type", "reasoning.text"},
                   {"text", expected_meaning(streamed, true).reasoning},
                   {"signature", signature},
                   {"format", "anthropic-claude-v1"},
                   {"index", 0}};
  CHECK(value_at(history_after(streamed, true, true), "/1/reasoning_details") == Json::array({block}));
}

TEST_CASE("Mistral gets its thinking back as a part of the content") {
  const auto all = recorded::exchanges("mistral-chat");
  const auto thinking = std::ranges::find_if(all, &recorded::Exchange::is_stream);
  REQUIRE(thinking != all.end());
  const Meaning meaning = expected_meaning(*thinking, true);
  REQUIRE_FALSE(meaning.reasoning.empty());
  const Json reply = history_after(*thinking, true, true).at(1);
  CHECK(text_at(reply, "/content/0/type") == "thinking");
  CHECK(text_at(reply, "/content/0/thinking/0/text") == meaning.reasoning);
  CHECK(text_at(reply, "/content/1/text") == meaning.text);
  CHECK(reply.size() == 2);
}

TEST_CASE("streamed items keep their places though they finish in another order") {
  const Json input = history_after(
      exchange_named("openrouter-responses", "test_openai_responses_raw_cot_stream_openrouter"), false, false);
  CHECK(text_at(input, "/1/type") == "reasoning");
  CHECK(text_at(input, "/2/type") == "message");
}

TEST_CASE("a recorded citation covers the link in its message, after characters of several bytes too") {
  int checked = 0;
  for (const recorded::Exchange& exchange : recorded::exchanges("openai-responses")) {
    if (exchange.reply.find("url_citation") == std::string::npos) continue;
    const ModelServer server{recorded::play(exchange, 4096)};
    const auto response = Asker{.stream = exchange.is_stream()}.ask(pd::OpenAI(server.options()));
    const auto& message = *response.items.back().as<pd::Message>();
    for (const pd::Citation& citation : message.citations) {
      const std::string part = message.text.substr(citation.begin, citation.end - citation.begin);
      CAPTURE(exchange.name, part);
      CHECK((part.starts_with("([") && part.ends_with("](" + citation.url + "))")));
      ++checked;
    }
  }
  CHECK(checked >= 7);
}
