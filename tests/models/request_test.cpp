#include <random>
#include <thread>

#include "models/asking.hpp"
#include "support/local_service.hpp"

using namespace asking;

static_assert(pd::Model<pd::OpenAI> && pd::Model<pd::ChatCompletions>);

TEST_CASE("requests with every setting fit OpenAI's specification") {
  FOR_EACH_WIRE(wire);
  const ModelServer server{script::call("add") + script::custom_call("apply_patch", "a\nb"), script::say("done")};
  const pd::AnyModel model = wire.client(server.options());
  const auto image = pd::Attachment::image("image/png", "png");
  Asker asker{.settings = {.model = "other",
                           .temperature = 0.5,
                           .top_p = 0.25,
                           .max_output_tokens = 64,
                           .reasoning_effort = pd::ReasoningEffort::max,
                           .reasoning_summary = pd::ReasoningSummary::automatic,
                           .verbosity = pd::Verbosity::high,
                           .tool_choice = pd::ToolChoice::named("apply_patch"),
                           .parallel_tool_calls = false,
                           .store = false,
                           .prompt_cache_key = "cache",
                           .compact_threshold = 10,
                           .metadata = {{"team", "a"}},
                           .extra_body = {{"top_p", 0.75}, {"service_tier", "flex"}},
                           .extra_headers = {{"X-Trace", "1"}}},
              .instructions = "Say \"hi\"\n\xff",
              .tools = {&add_tool, &patch_tool},
              .output_schema = answer_schema,
              .stream = wire.stream};
  asker.history.push_back(pd::Message{.role = pd::Role::developer, .text = "Be brief."});
  asker.history.push_back(pd::Message{.attachments = {image, pd::Attachment::file("a.pdf", "application/pdf", "pdf")}});
  asker.answer_calls(asker.ask(model), {image});
  CHECK(asker.ask(model).model == "other");

  const auto request = server.requests().at(1);
  CHECK(support::openai_request_fault(request) == support::no_fault);
  CHECK(request.target == (wire.chat ? "/v1/chat/completions" : "/v1/responses"));
  CHECK(request.headers.at("authorization") == "Bearer sk-scripted-key");
  CHECK(request.headers.at("x-trace") == "1");
  CHECK_THAT(request.body, !support::contains("0.25"));
  CHECK(server.connections() == 1);

  Json body = request.json();
  const Json shared = R"({"temperature":0.5,"top_p":0.75,"store":false,"prompt_cache_key":"cache",
    "parallel_tool_calls":false,"metadata":{"team":"a"},"service_tier":"flex"})"_json;
  const Json own = wire.chat ? R"({"max_completion_tokens":64,"reasoning_effort":"max","verbosity":"high",
    "tool_choice":{"type":"function","function":{"name":"apply_patch"}}})"_json
                             : R"({"max_output_tokens":64,"reasoning":{"effort":"max","summary":"auto"},
    "tool_choice":{"type":"custom","name":"apply_patch"},"include":["reasoning.encrypted_content"],
    "context_management":[{"type":"compaction","compact_threshold":1000}],"instructions":"Say \"hi\"\n\ufffd"})"_json;
  for (const Json& fields : {shared, own}) {
    for (const auto& field : fields.items()) CHECK(body[field.key()] == field.value());
  }
  const Json format = wire.chat ? body["response_format"]["json_schema"] : body["text"]["format"];
  CHECK(format["name"] == "final_output");
  CHECK(format["schema"] == Json::parse(answer_schema));
  if (wire.chat) {
    CHECK(body["tools"][1]["function"]["parameters"]["required"] == Json{"patch"});
  } else {
    CHECK(body["tools"][1]["format"]["definition"] == "start: /.+/");
  }
}

TEST_CASE("what is unset is left out, and so are tool settings without tools") {
  const ModelServer server([](const auto&) { return script::say("hi"); });
  const pd::ModelSettings settings{.tool_choice = pd::ToolChoice::required(), .parallel_tool_calls = true};
  Asker{.settings = settings}.ask(pd::OpenAI(server.options()));
  Asker{.settings = settings}.ask(pd::ChatCompletions(server.options()));
  CHECK(server.requests()[0].body ==
        R"({"model":"scripted","input":[{"type":"message","role":"user","content":"Go."}]})");
  CHECK(server.requests()[1].body == R"({"model":"scripted","messages":[{"role":"user","content":"Go."}]})");
}

TEST_CASE("Responses carries hosted tools, stored prompts and server-managed history") {
  const ModelServer server([](const auto&) { return script::say("hi"); });
  const pd::OpenAI model({.base_url = server.url()});
  const pd::Prompt prompt{.id = "pmpt_1", .version = "2", .variables = {{"city", "Oslo"}}};
  Asker{.settings = {.tool_choice = pd::ToolChoice::named("web_search")},
        .tools = {&search_tool},
        .prompt = &prompt,
        .previous_response_id = "resp_1"}
      .ask(model);
  Asker{.conversation_id = "conv_1"}.ask(model);
  for (const auto& request : server.requests()) CHECK(support::openai_request_fault(request) == support::no_fault);
  const Json first = server.requests()[0].json();
  CHECK(first.at("tools") == R"([{"type":"web_search"}])"_json);
  CHECK(first.at("tool_choice").at("tools") == first.at("tools"));
  CHECK(first.at("prompt") == R"({"id":"pmpt_1","version":"2","variables":{"city":"Oslo"}})"_json);
  CHECK(first.at("previous_response_id") == "resp_1");
  CHECK_FALSE(first.contains("model"));
  CHECK(server.requests()[1].json().at("conversation") == "conv_1");
}

TEST_CASE("Chat Completions refuses what it cannot carry, before any request") {
  const ModelServer server{script::say("unused")};
  const pd::ChatCompletions model(server.options());
  const pd::Prompt prompt{.id = "pmpt_1"};
  CHECK_ERROR(Asker{.tools = {&search_tool}}.ask(model), pd::UserError, "hosted tool 'web_search'");
  CHECK_ERROR(Asker{.prompt = &prompt}.ask(model), pd::UserError, "stored prompt");
  CHECK_ERROR(Asker{.previous_response_id = "r"}.ask(model), pd::UserError, "previous_response_id");
  CHECK_ERROR(Asker{.conversation_id = "c"}.ask(model), pd::UserError, "conversation_id");
  Asker misnamed{.settings = {.tool_choice = pd::ToolChoice::named("sub")}, .tools = {&add_tool}};
  CHECK_ERROR(misnamed.ask(model), pd::UserError, "'sub', which is not on offer");
  Asker compacted;
  compacted.history.push_back(pd::Item::from_json({{"type", "compaction"}, {"encrypted_content", "x"}}));
  CHECK_ERROR(compacted.ask(model), pd::UserError, "compacted");
  CHECK(server.requests().empty());
}

TEST_CASE("reasoning and unknown items go back to a Responses server unchanged") {
  const Json output = R"([{"type":"reasoning","id":"rs_1","summary":[],"encrypted_content":"gAAA"},
    {"type":"hologram","id":"h_1","nested":{"n":[1,2.5,null]}},
    {"type":"message","id":"m","role":"assistant","phase":"commentary","content":[{"type":"output_text","text":"é"}]},
    {"type":"function_call","id":"fc","call_id":"c","name":"add","arguments":"{bad","future":true}])"_json;
  const ModelServer server{fault::raw(200, Json{{"output", output}}.dump()), script::say("done")};
  const pd::OpenAI model(server.options());
  Asker asker;
  asker.answer_calls(asker.ask(model));
  asker.ask(model);
  const Json input = server.requests().at(1).json()["input"];
  CHECK(Json(std::vector(input.begin() + 1, input.end() - 1)) == output);
}

TEST_CASE("history becomes the messages that Chat Completions servers accept") {
  const ModelServer server{script::say("done")};
  Asker asker{.instructions = "Rules.", .tools = {&patch_tool}};
  const auto parts = script::think("foreign") + script::say("On it.") + script::custom_call("apply_patch", "p", "a") +
                     script::item(pd::Item::from_json({{"type", "web_search_call"}})) +
                     script::call("add", "{bad", "b");
  for (const pd::Item& item : parts.response.items) asker.history.push_back(item);
  asker.history.push_back(pd::ToolResult{"a", "", {{.url = "https://a.example/i.png"}}, pd::CallForm::custom});
  asker.history.push_back(pd::ToolResult{"b", "3"});
  asker.ask(pd::ChatCompletions(server.options()));
  CHECK(server.requests().at(0).json()["messages"] == R"([
    {"role":"system","content":"Rules."}, {"role":"user","content":"Go."},
    {"role":"assistant","content":"On it.","tool_calls":[
      {"id":"a","type":"function","function":{"name":"apply_patch","arguments":"{\"patch\":\"p\"}"}},
      {"id":"b","type":"function","function":{"name":"add","arguments":"{\"malformed_arguments\":\"{bad\"}"}}]},
    {"role":"tool","tool_call_id":"a","content":"[An attachment follows in the next message.]"},
    {"role":"tool","tool_call_id":"b","content":"3"},
    {"role":"user","content":[{"type":"text","text":"The tools above returned these attachments."},
                              {"type":"image_url","image_url":{"url":"https://a.example/i.png"}}]}])"_json);
}

TEST_CASE("a transcript that is kept between turns equals one written afresh") {
  const ModelServer server([](const auto&) { return fault::raw(200, R"({"choices":[{"message":{}}]})"); });
  const pd::ChatCompletions model(server.options());
  std::mt19937 random(2);
  std::vector<pd::Item> items;
  for (int turn = 0; turn < 150; ++turn) {
    if (random() % 4 == 0) items.erase(items.end() - static_cast<long>(random() % (items.size() / 2 + 1)), items.end());
    if (random() % 8 == 0 && !items.empty()) items[random() % items.size()] = pd::Message{.text = "edited"};
    for (auto more = random() % 4; more > 0; --more) {
      const std::string id = std::to_string(random());
      const std::vector<pd::Item> kinds{pd::Message{.text = id}, pd::Message{pd::Role::assistant, id},
                                        pd::ToolCall{id, "add", "{}"}, pd::ToolResult{id, id, {{.url = "data:,"}}}};
      items.push_back(kinds[random() % kinds.size()]);
    }
    const auto ask = [&] { Asker{.history = pd::History(items)}.ask(model); };
    ask();
    std::jthread(ask).join();
  }
  const auto requests = server.requests();
  for (std::size_t i = 0; i < requests.size(); i += 2) REQUIRE(requests[i].body == requests[i + 1].body);
}

TEST_CASE("the environment configures a client, as files of variables leave it") {
  const ModelServer server([](const auto&) { return script::say("hi"); });
  const support::ScopedVariable no_key("OPENAI_API_KEY", "");
  const support::ScopedVariable no_url("OPENAI_BASE_URL", nullptr);
  CHECK_ERROR(pd::OpenAI::from_env(), pd::UserError, "OPENAI_API_KEY");
  CHECK_ERROR(pd::ChatCompletions::from_env(), pd::UserError, "OPENAI_API_KEY");

  const support::ScopedVariable bad_url("OPENAI_BASE_URL", "localhost:8080");
  CHECK_ERROR(pd::OpenAI::from_env(), pd::UserError, "OPENAI_BASE_URL must begin with http://");

  const support::ScopedVariable url("OPENAI_BASE_URL", server.url() + "/\r");
  const support::ScopedVariable name("OPENAI_DEFAULT_MODEL", "small\r");
  Asker{}.ask(pd::OpenAI::from_env());
  CHECK_FALSE(server.requests().at(0).headers.contains("authorization"));
  CHECK(server.requests().at(0).target == "/v1/responses");
  CHECK(pd::OpenAI::from_env().traits().name == "small");

  const support::ScopedVariable key("OPENAI_API_KEY", "sk-one\r\n");
  const support::ScopedVariable project("OPENAI_PROJECT_ID", "proj_1");
  CHECK(Asker{}.ask(pd::ChatCompletions::from_env({.model = "mine"})).model == "mine");
  CHECK(server.requests().at(1).headers.at("authorization") == "Bearer sk-one");
  CHECK(server.requests().at(1).headers.at("openai-project") == "proj_1");
}
