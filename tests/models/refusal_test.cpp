#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <functional>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <catch2/generators/catch_generators_range.hpp>

#include <paddock/agent/json_tool.hpp>
#include <paddock/compose/agent_tool.hpp>
#include <paddock/models/anthropic.hpp>
#include <paddock/models/fallback.hpp>
#include <paddock/models/gemini.hpp>
#include <paddock/run/limits.hpp>
#include <paddock/stores/local_runs.hpp>

#include "models/asking.hpp"
#include "support/agents.hpp"

using namespace asking;
using support::contains;
using support::ReceivedRequest;
using support::ServerStep;

namespace refusals {
struct Numbered {
  int n = 0;
  std::optional<std::string> remark;
};
struct Verdict {
  bool ok = false;
};
}  // namespace refusals

namespace {

struct Format {
  const char* name;
  pd::AnyModel (*client)(const pd::ModelOptions&);
  const char* stream_error;  ///< An error event, with `%` for its message.
};

template <class Client>
pd::AnyModel client_of(const pd::ModelOptions& options) {
  return Client(options);
}

constexpr std::array formats{
    Format{"Responses", client_of<pd::OpenAI>, R"({"type":"error","code":"odd","message":"%"})"},
    Format{"Chat Completions", client_of<pd::ChatCompletions>, R"({"error":{"code":400,"message":"%"}})"},
    Format{"Anthropic", client_of<pd::Anthropic>,
           R"({"type":"error","error":{"type":"invalid_request_error","message":"%"}})"},
    Format{"Gemini", client_of<pd::Gemini>, R"({"error":{"code":400,"message":"%"}})"},
};

bool holds(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

int count_in(std::string_view text, std::string_view part) {
  int count = 0;
  for (auto at = text.find(part); at != std::string_view::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

bool is_probe(const ReceivedRequest& request) { return holds(request.body, "only tests the connection"); }

std::string tag(std::string_view kind, int n) { return std::string(kind) + "-" + std::to_string(n) + ";"; }
pd::Attachment picture(int n) { return pd::Attachment::image("image/png", tag("pixels", n)); }
std::string bytes_of(const pd::Attachment& attachment) { return attachment.url.substr(attachment.url.find(',') + 1); }

using Objection = std::function<std::optional<ServerStep>(const ReceivedRequest&)>;

Objection refusing(std::string part, int status = 400, std::string words = "Nein.") {
  return [part = std::move(part), status, words = std::move(words)](const ReceivedRequest& request) {
    return holds(request.body, part) ? std::optional(fault::status(status, words)) : std::nullopt;
  };
}

Objection either(Objection first, Objection second) {
  return [first = std::move(first), second = std::move(second)](const ReceivedRequest& request) {
    auto step = first(request);
    return step ? step : second(request);
  };
}

/// A model that calls `work` until it has been told of `steps` calls, behind a server that may object.
class Picky {
 public:
  explicit Picky(Objection objection, int steps = 0) : objection_(std::move(objection)), steps_(steps) {}

  [[nodiscard]] pd::ModelOptions options() const { return server_.options(); }
  [[nodiscard]] std::vector<ReceivedRequest> requests() const { return server_.requests(); }
  [[nodiscard]] ReceivedRequest last() const { return requests().back(); }
  [[nodiscard]] int refusals() const { return refusals_; }
  [[nodiscard]] int refused_turns() const { return refused_turns_; }
  [[nodiscard]] int accepted() const { return static_cast<int>(requests().size()) - refusals_; }

 private:
  ServerStep answer(const ReceivedRequest& request) {
    if (auto step = objection_(request)) {
      ++refusals_;
      if (!in_refused_turn_.exchange(true)) ++refused_turns_;
      return *step;
    }
    if (!is_probe(request)) in_refused_turn_ = false;
    const int done = count_in(request.body, "output-") + count_in(request.body, "its output was left out");
    if (done >= steps_) return script::say(R"({"ok":true})").with_usage(10, 1);
    return script::call("work", Json{{"n", done}, {"remark", tag("argument", done)}}.dump()).with_usage(10, 1);
  }

  Objection objection_;
  int steps_;
  std::atomic<int> refusals_ = 0;
  std::atomic<int> refused_turns_ = 0;
  std::atomic<bool> in_refused_turn_ = false;
  ModelServer server_{[this](const ReceivedRequest& request) { return answer(request); }};
};

pd::ToolSpec spare_tool(const std::string& name, const Json& property) {
  const Json schema{{"type", "object"}, {"properties", {{"value", property}}}};
  return pd::json_tool({.name = name, .description = "Spare.", .schema = schema, .strict = false},
                       [](const Json&) { return "unused"; });
}

/// An agent whose tool gives a text and an image at each step, and a record of the steps that ran.
struct Worker {
  std::vector<int> ran{};
  std::vector<pd::ToolSpec> spare{};

  [[nodiscard]] auto agent() {
    const auto work = pd::tool<"work">("Works.", [this](const refusals::Numbered& step) {
      ran.push_back(step.n);
      return pd::ToolOutput{.text = tag("output", step.n), .attachments = {picture(step.n)}};
    });
    return pd::agent<"worker">({.instructions = "Work."}, work,
                               pd::ToolSource{"spares", [this](pd::RunContext&) { return spare; }});
  }

  auto run(const pd::AnyModel& model, const pd::RunOptions& options = {}) {
    return pd::Runner<>(model).run(agent(), "The task.", options);
  }
};

void add_round(Asker& asker, int n, std::string output = {}, std::vector<pd::Attachment> attachments = {}) {
  const std::string id = "call_" + std::to_string(n);
  asker.history.push_back(pd::ToolCall{id, "add", Json{{"a", tag("argument", n)}}.dump()});
  asker.history.push_back(pd::ToolResult{id, tag("output", n) + std::move(output), std::move(attachments)});
}

/// Tools named `tool_0` and so on, each with a mark in its schema.
struct ManyTools {
  explicit ManyTools(int count, std::string_view type = "string") {
    for (int n = 0; n < count; ++n) {
      const Json schema{{"type", "object"}, {"properties", {{tag("field", n), {{"type", type}}}}}};
      definitions.push_back({"tool_" + std::to_string(n), "Spare.", pd::FunctionInput{schema.dump(), false}});
    }
    for (const pd::ToolDefinition& definition : definitions) offered.push_back(&definition);
  }

  std::vector<pd::ToolDefinition> definitions;
  std::vector<const pd::ToolDefinition*> offered;
};

std::vector<pd::Repair::Kind> kinds_in(const pd::ModelResponse& response) {
  std::vector<pd::Repair::Kind> kinds;
  kinds.reserve(response.repairs.size());
  for (const pd::Repair& repair : response.repairs) kinds.push_back(repair.kind);
  return kinds;
}

using Kind = pd::Repair::Kind;

}  // namespace

TEST_CASE("a run completes though its server refuses any one image, tool schema or past call, in unknown words") {
  const Format& format = formats.at(GENERATE(range(std::size_t{0}, formats.size())));
  const unsigned seed = GENERATE(range(0U, 24U));
  std::mt19937 random(seed);
  const auto below = [&](int end) { return static_cast<int>(random() % static_cast<unsigned>(end)); };
  const int steps = 2 + below(3);
  const int tools = 1 + below(6);
  const bool stream = below(2) == 0;
  const int status = std::array{400, 403, 404, 413, 415, 422, 500, stream ? 200 : 400}.at(seed % 8);
  std::string words;
  for (int i = 0; i < 24; ++i) words += i % 6 == 5 ? ' ' : static_cast<char>('a' + below(26));

  std::vector<std::string> marks;  // one for each part of the last request
  Worker worker;
  for (int n = 0; n < steps; ++n) marks.insert(marks.end(), {bytes_of(picture(n)), tag("argument", n)});
  for (int n = 0; n < tools; ++n) {
    marks.push_back(tag("schema", n));
    worker.spare.push_back(
        spare_tool("spare_" + std::to_string(n), {{"type", "string"}, {"description", marks.back()}}));
  }
  const int kind = static_cast<int>(seed % 3);
  const std::string guilty = kind == 0   ? bytes_of(picture(below(steps)))
                             : kind == 1 ? tag("schema", below(tools))
                                         : tag("argument", below(steps));
  CAPTURE(format.name, seed, stream, status, guilty);

  const Picky server(
      [&](const ReceivedRequest& request) -> std::optional<ServerStep> {
        // A past call is refused as a call, and not as text.
        const bool is_text = kind == 2 && holds(request.body, "follows as text");
        if (!holds(request.body, guilty) || is_text) return std::nullopt;
        std::string event = format.stream_error;
        return status == 200 ? fault::events({event.replace(event.find('%'), 1, words)}) : fault::status(status, words);
      },
      steps);
  pd::RunOptions options;
  if (stream) options.on_event = [](const pd::Event&) {};
  const auto result = worker.run(format.client(server.options()), options);

  CHECK(result.final_output == R"({"ok":true})");
  CHECK(std::ssize(worker.ran) == steps);
  CHECK(std::ranges::adjacent_find(worker.ran, std::greater_equal()) == worker.ran.end());
  REQUIRE(result.warnings().size() == 1);
  CHECK_THAT(result.warnings()[0], contains(words));
  CHECK(result.usage().requests == server.accepted());
  std::string record;
  for (const pd::Item& item : result.items()) record += item.json();
  CHECK(count_in(record, "input_image") == steps);
  CHECK(count_in(record, "argument-") == steps);
  CHECK_FALSE(holds(record, "refused"));

  // A new client goes on from the saved state, as another process would.
  const int refusals = server.refusals();
  const std::string before = server.last().body;
  auto state = pd::RunState::from_json(result.to_json());
  state.add_input("More.");
  CHECK(pd::Runner<>(format.client(server.options())).resume(worker.agent(), state, options).warnings().empty());
  CHECK(server.refusals() == refusals);
  for (const std::string& body : {before, server.last().body}) {
    CHECK((holds(body, "The task.") && holds(body, "refused")));
    for (const std::string& mark : marks) CHECK(holds(body, mark) == (mark != guilty || kind == 2));
  }
  CHECK(server.refused_turns() == 1);
}

TEST_CASE("a bad image is left out, and later images are still shown") {
  FOR_EACH_WIRE(wire);
  const Picky server(refusing(bytes_of(picture(0)), 400, "You uploaded an unsupported image."), 2);
  Worker worker;
  const auto result = worker.run(wire.client(server.options()));
  CHECK(std::ranges::none_of(server.requests(), is_probe));
  CHECK_THAT(server.last().body, contains("An image was left out") && contains(bytes_of(picture(1))));
  CHECK(support::openai_request_fault(server.last()) == support::no_fault);
  REQUIRE(result.warnings().size() == 1);
  CHECK_THAT(result.warnings()[0], contains("an image in the result of a past call of 'work' is left out"));
}

TEST_CASE("a model that takes only text is sent no more images, by this run or the next") {
  FOR_EACH_WIRE(wire);
  const auto [status, words] = GENERATE(table<int, std::string>({{404, "No endpoints found that support image input"},
                                                                 {400, "unknown variant `image_url`, expected `text`"},
                                                                 {500, "image input is not supported"}}));
  const Picky server(refusing("image_url", status, words), 3);
  const pd::AnyModel model = wire.client(server.options());
  CHECK(Worker{}.run(model).warnings().size() == 1);
  CHECK(count_in(server.last().body, "this model cannot see images") == 3);
  CHECK(server.refusals() == (wire.chat ? 2 : 3));
  CHECK(Worker{}.run(model).warnings().size() == 1);
  CHECK(server.refusals() == (wire.chat ? 2 : 3));
}

TEST_CASE("an array without items is corrected, and a schema with unknown keywords is simplified") {
  FOR_EACH_WIRE(wire);
  const bool lacks_items = GENERATE(true, false);
  const Picky server(refusing(lacks_items ? R"({"type":"array"})" : "uniqueItems"), 1);
  const Json list = lacks_items ? Json{{"type", "array"}}
                                : R"({"type":"array","items":{"$ref":"#/$defs/x"},"uniqueItems":true})"_json;
  Worker worker{.spare = {spare_tool("lister", list)}};
  const auto result = worker.run(wire.client(server.options()));
  CHECK_THAT(server.last().body, contains(R"("name":"lister")") && contains(R"("items":{)"));
  CHECK(support::openai_request_fault(server.last()) == support::no_fault);
  REQUIRE(result.warnings().size() == 1);
  CHECK_THAT(result.warnings()[0], contains(lacks_items ? "'lister' is corrected" : "'lister' is simplified"));
  if (lacks_items) CHECK(server.requests().size() == 3);
}

TEST_CASE("Chat Completions is asked without reasoning where it takes tools only so") {
  const std::string words =
      GENERATE("Nein.",
               "Function tools with reasoning_effort are not supported for gpt-5.6 in /v1/chat/completions. "
               "To use function tools, use /v1/responses or set reasoning_effort to 'none'.");
  const Picky server(
      [&](const ReceivedRequest& request) {
        const bool passes = !request.json().contains("tools") || request.json().value("reasoning_effort", "") == "none";
        return passes ? std::nullopt : std::optional(fault::status(400, words));
      },
      2);
  pd::RunOptions options;
  if (GENERATE(false, true)) options.settings.reasoning_effort = pd::ReasoningEffort::high;
  const pd::ChatCompletions model(server.options());
  const auto result = Worker{}.run(model, options);
  REQUIRE(result.warnings().size() == 1);
  CHECK_THAT(result.warnings()[0], contains("reasoning_effort is set to none") && contains(words));
  CHECK(server.last().json()["tools"].size() == 1);
  Asker{.settings = {.reasoning_effort = pd::ReasoningEffort::high}}.ask(model);
  CHECK(server.last().json()["reasoning_effort"] == "high");
}

TEST_CASE("a failed run keeps the API paths in its server's message") {
  const Picky server(refusing("", 400, "Use /v1/responses, not '/v1beta/models/x', or read /home/me/notes.txt"));
  const auto state = support::state_of<pd::ModelServerError>([&] { Worker{}.run(pd::OpenAI(server.options())); });
  CHECK_THAT(state.error(), contains("Use /v1/responses, not '/v1beta/models/x', or read .../notes.txt"));
}

TEST_CASE("after tool_use_failed the model is asked again, and optional fields stay optional") {
  const std::string error = R"({"error":{"message":"Failed to call a function.","code":"tool_use_failed"}})";
  const bool stream = GENERATE(false, true);
  const ServerStep failed = stream ? fault::events({error}) : fault::raw(400, error);
  const ModelServer server{failed, failed, script::call("work", R"({"n":7})"), script::say("Done.")};
  Worker worker;
  pd::RunOptions options;
  if (stream) options.on_event = [](const pd::Event&) {};
  CHECK(worker.run(pd::ChatCompletions(server.options()), options).warnings().empty());
  CHECK(worker.ran == std::vector{7});
  CHECK(server.requests().back().json()["tools"][0]["function"]["parameters"]["required"] == Json::array({"n"}));

  const Picky always([&](const auto&) { return ServerStep(failed); });
  CHECK_ERROR(worker.run(pd::ChatCompletions(always.options()), options), pd::ModelServerError, "Failed to call");
  CHECK(always.refusals() == 1 + pd::limits::reply_retries);
}

TEST_CASE("DeepSeek gets json_object with the schema in the prompt, and reasoning_content on every reply") {
  const bool named = GENERATE(true, false);
  const auto wants_reasoning = [&](const ReceivedRequest& request) {
    const bool passes = count_in(request.body, R"("role":"assistant")") == count_in(request.body, "reasoning_content");
    return passes ? std::nullopt
                  : std::optional(fault::status(400, named ? "Missing `reasoning_content` field" : "Nein."));
  };
  const Picky server(
      either(refusing("json_schema", 400, named ? "This response_format type is unavailable now" : "Nein."),
             wants_reasoning),
      3);
  const auto work = pd::tool<"work">("Works.", [](const refusals::Numbered& step) { return tag("output", step.n); });
  const auto result =
      pd::Runner<>(pd::ChatCompletions(server.options())).run(pd::agent<"judge", refusals::Verdict>({}, work), "Go.");
  CHECK(result.final_output.ok);
  CHECK(result.warnings().size() == 1);
  CHECK(server.last().json()["response_format"] == Json{{"type", "json_object"}});
  CHECK_THAT(server.last().json()["messages"][0]["content"], contains(R"("required":["ok"])"));
  CHECK(count_in(server.last().body, R"("reasoning_content":"")") == 3);
  if (named) CHECK(server.refusals() == 2);
}

TEST_CASE("an optional field is left out whether or not the server names it, and only that one") {
  FOR_EACH_WIRE(wire);
  const std::vector<std::string> fields{"temperature", "top_p", "prompt_cache_key", "strict", "metadata", "verbosity"};
  const std::string& field = fields.at(GENERATE(range(std::size_t{0}, std::size_t{6})));
  const Picky server(refusing('"' + field + '"', 422, wire.stream ? "Nein." : "Extra input: " + field));
  Asker asker{.settings = {.temperature = 0.5,
                           .top_p = 0.5,
                           .verbosity = pd::Verbosity::low,
                           .prompt_cache_key = "k",
                           .metadata = {{"a", "b"}}},
              .tools = {&add_tool},
              .stream = wire.stream};
  const pd::AnyModel model = wire.client(server.options());
  const auto response = asker.ask(model);
  REQUIRE(kinds_in(response) == std::vector{Kind::setting});
  CHECK(response.repairs[0].description.empty() == (field == "prompt_cache_key" || field == "strict"));
  CHECK(asker.joined<pd::TextDelta>() == (wire.stream ? R"({"ok":true})" : ""));
  const int refusals = server.refusals();
  asker.ask(model);
  CHECK(server.refusals() == refusals);
  for (const std::string& other : fields) CHECK(holds(server.last().body, '"' + other + '"') == (other != field));
}

TEST_CASE("a refused document, result, reasoning item or signature is all that is left out") {
  const auto document = pd::Attachment::file("a.pdf", "application/pdf", "broken");
  const auto [chat, mark, kind] =
      GENERATE_COPY(table<bool, std::string, Kind>({{false, bytes_of(document), Kind::attachment},
                                                    {false, "output-1;", Kind::result},
                                                    {false, "stale", Kind::reasoning},
                                                    {true, "forged", Kind::reasoning}}));
  const Picky server(refusing(mark));
  Asker asker{.tools = {&add_tool}};
  asker.history.push_back(pd::Message{.text = "Read it.", .attachments = {document}});
  asker.history.push_back(
      pd::Item::from_json(R"({"type":"reasoning","id":"rs_1","summary":[],"encrypted_content":"stale"})"_json));
  asker.history.push_back(pd::Item(pd::ToolCall{"c", "add", "{}"}).with_extra({{"extra_content", "forged"}}));
  asker.history.push_back(pd::ToolResult{"c", tag("output", 0)});
  for (int n = 1; n < 4; ++n) add_round(asker, n);
  CHECK(kinds_in(asker.ask(Wire{.chat = chat}.client(server.options()))) == std::vector{kind});
  CHECK(support::openai_request_fault(server.last()) == support::no_fault);
  CHECK_THAT(server.last().body, contains("Read it.") && contains("argument-1;") && !contains("as text"));
  CHECK(count_in(server.last().body, "output-") == (kind == Kind::result ? 3 : 4));
}

TEST_CASE("a request that is too large loses its oldest bulk, and keeps room to grow") {
  FOR_EACH_WIRE(wire);
  const int status = wire.stream ? 400 : 413;
  const Picky server([&](const ReceivedRequest& request) {
    return request.body.size() > 190'000 ? std::optional(fault::status(status, "Nein.")) : std::nullopt;
  });
  Asker asker{.tools = {&add_tool}};
  for (int n = 0; n < 10; ++n) add_round(asker, n, std::string(20'000, 'x'));
  const auto kinds = kinds_in(asker.ask(wire.client(server.options())));
  CHECK(kinds == std::vector(status == 413 ? 3 : 1, Kind::long_result));
  CHECK(count_in(server.last().body, "output-") == 10);
  CHECK(server.last().body.find("The middle of this output") < server.last().body.find("output-1;"));
}

TEST_CASE("two faults at once are both repaired") {
  FOR_EACH_WIRE(wire);
  const ManyTools tools(8);
  const auto second = GENERATE(as<std::string>(), "temperature", "field-5;", "argument-2;");
  const Picky server(either(refusing(bytes_of(picture(1))), refusing(second)));
  Asker asker{.settings = {.temperature = 0.5}, .tools = tools.offered, .stream = wire.stream};
  for (int n = 0; n < 4; ++n) add_round(asker, n, {}, {picture(n)});
  CHECK(asker.ask(wire.client(server.options())).repairs.size() == 2);
  CHECK(count_in(server.last().body, "base64,") == 3);

  const ModelServer naming{fault::status(400, "No temperature."), fault::status(400, "No top_p."), script::say("hi")};
  CHECK(Asker{.settings = {.temperature = 0.5, .top_p = 0.5}}.ask(wire.client(naming.options())).repairs.size() == 2);
}

TEST_CASE("one of 500 tools or 1,000 items is found in few requests, whose probes are cheap") {
  const ManyTools tools(500);
  const Picky server(refusing(GENERATE("field-321;", "argument-123;")));
  Asker asker{.tools = tools.offered};
  for (int n = 0; n < 500; ++n) add_round(asker, n, std::string(1000, 'x'));
  const auto response = asker.ask(pd::OpenAI(server.options()));
  CHECK(response.repairs.size() == 1);
  CHECK(server.requests().size() <= 20);
  CHECK(response.usage.input_tokens == 10L * server.accepted());
  for (const ReceivedRequest& request : server.requests()) {
    if (is_probe(request)) CHECK_THAT(request.body, contains(R"("max_output_tokens":16)"));
  }
}

TEST_CASE("many tools with one fault, or too many tools, take few requests and give one warning") {
  const bool too_many = GENERATE(false, true);
  const ManyTools tools(200, too_many ? "string" : "array");
  const Picky server([&](const ReceivedRequest& request) {
    const bool passes =
        too_many ? count_in(request.body, "field-") <= 128 : !holds(request.body, R"({"type":"array"})");
    return passes ? std::nullopt : std::optional(fault::status(400, "Nein."));
  });
  const auto response = Asker{.tools = tools.offered}.ask(pd::ChatCompletions(server.options()));
  CHECK(count_in(server.last().body, "field-") == (too_many ? 128 : 200));
  CHECK_THAT(server.last().body, contains("field-0;"));
  CHECK(server.requests().size() <= 45);
  CHECK(std::ranges::count_if(response.repairs, [](const auto& repair) { return !repair.description.empty(); }) == 1);
}

TEST_CASE("where no repair helps, the first error is thrown after very few requests") {
  FOR_EACH_WIRE(wire);
  const auto [status, most] = GENERATE(table<int, int>({{401, 1}, {402, 1}, {400, 3}, {403, 3}, {404, 3}}));
  const ManyTools tools(50);
  const Picky server(refusing("", status, "Not for you."));
  Asker asker{.settings = {.temperature = 0.5}, .tools = tools.offered, .stream = wire.stream};
  CHECK_ERROR(asker.ask(wire.client(server.options())), pd::ModelServerError,
              std::to_string(status) + ": Not for you.");
  CHECK(server.refusals() <= most);
}

TEST_CASE("an agent does not go on without its task, or without any tools") {
  FOR_EACH_WIRE(wire);
  const Picky server(refusing(wire.stream ? "The task." : "\"tools\""));
  CHECK_ERROR(Worker{}.run(wire.client(server.options())), pd::ModelServerError, "Nein.");
  CHECK(server.accepted() == 0);
  CHECK(server.refusals() <= 3);
}

TEST_CASE("a search ends at its limit, and the run is charged for its probes") {
  Worker worker;
  for (int n = 0; n < 60; ++n)
    worker.spare.push_back(spare_tool("spare_" + std::to_string(n), {{"description", "odd one"}, {"type", "string"}}));
  const Picky server(refusing("odd one"));
  const auto state = support::state_of<pd::ModelServerError>([&] { worker.run(pd::OpenAI(server.options())); });
  CHECK(std::ssize(server.requests()) == 1 + pd::limits::recovery_requests);
  CHECK(server.accepted() > 0);
  CHECK(state.usage().requests == server.accepted());
}

TEST_CASE("a run is charged for its probes though another error ends the search, or a fallback takes over") {
  const int status = GENERATE(401, 503);
  const bool falls_back = GENERATE(false, true);
  std::atomic<bool> has_probed = false;
  const Picky server([&](const ReceivedRequest& request) -> std::optional<ServerStep> {
    if (has_probed) return fault::status(status, "Gone.");
    has_probed = is_probe(request);
    return has_probed ? std::nullopt : std::optional(fault::status(400, "Nein."));
  });
  const Picky broken(refusing("", 402, "Gone."));
  const pd::OpenAI first(server.options());
  const pd::AnyModel model = falls_back ? pd::AnyModel(pd::Fallback{first, pd::OpenAI(broken.options())}) : first;
  const auto state = support::state_of<pd::ModelServerError>([&] { Worker{}.run(model); });
  CHECK_THAT(state.error(), contains("Gone."));
  CHECK(state.usage().input_tokens == 10);
}

TEST_CASE("on every API, a 413 that no change gets past is too long, and the run is charged for its probes") {
  const Format& format = formats.at(GENERATE(range(std::size_t{0}, formats.size())));
  CAPTURE(format.name);
  const Picky server([](const ReceivedRequest& request) {
    return is_probe(request) ? std::nullopt : std::optional(fault::status(413, "Nein."));
  });
  const auto state = support::state_of<pd::ContextLengthError>([&] { Worker{}.run(format.client(server.options())); });
  CHECK(server.accepted() > 0);
  CHECK(state.usage().requests == server.accepted());
}

TEST_CASE("the tokens of probes do not count as the size of the history") {
  const Picky server(refusing("odd one"), 1);
  Worker worker{.spare = {spare_tool("odd", {{"description", "odd one"}})}};
  pd::RunOptions options;
  options.hooks.on_model_start = [](pd::RunContext&, pd::Turn& turn) { CHECK(turn.reported.tokens <= 11); };
  CHECK(worker.run(pd::OpenAI(server.options()), options).usage().requests > 2);
}

TEST_CASE("a refusal by chance costs a run nothing") {
  FOR_EACH_WIRE(wire);
  const int turn = GENERATE(0, 1);
  const auto [status, words] = GENERATE(table<int, std::string>({{400, "Nein."}, {404, "Nein."}, {400, "Try later."}}));
  std::atomic<int> requests = 0;
  const Picky server([&, step = fault::status(status, words)](
                         const ReceivedRequest&) { return requests++ == turn ? std::optional(step) : std::nullopt; },
                     2);
  Worker worker{.spare = {spare_tool("later", {{"type", "string"}})}};
  CHECK(worker.run(wire.client(server.options())).warnings().empty());
  CHECK_THAT(server.last().body, contains(bytes_of(picture(0))) && contains(R"("name":"later")"));
}

TEST_CASE("a content filter's block of the caller's input is an error, and a blocked result is left out") {
  FOR_EACH_WIRE(wire);
  const std::string error = GENERATE(R"({"error":{"code":"content_policy_violation","message":"Blocked image."}})",
                                     R"({"error":{"message":"Blocked: your input was flagged."}})");
  const Picky server([&](const ReceivedRequest& request) {
    return holds(request.body, bytes_of(picture(0))) ? std::optional(fault::raw(400, error)) : std::nullopt;
  });
  Asker asker{.tools = {&add_tool}};
  add_round(asker, 1);
  asker.history.push_back(pd::Message{.role = pd::Role::assistant, .text = "Done."});
  Asker with_result = asker;
  asker.history.push_back(pd::Message{.text = "And this?", .attachments = {picture(0)}});
  CHECK_ERROR(asker.ask(wire.client(server.options())), pd::ModelServerError, "Blocked");
  CHECK(server.requests().size() == 1);
  add_round(with_result, 0, {}, {picture(0)});
  CHECK(kinds_in(with_result.ask(wire.client(server.options()))) == std::vector{Kind::attachment});
}

TEST_CASE("no probe goes into a stored conversation, or lets the server run a hosted tool") {
  const bool stored = GENERATE(false, true);
  const Picky server(refusing(GENERATE("output-0;", "web_search")));
  Asker asker{.tools = {&add_tool, &search_tool}, .conversation_id = stored ? "c" : ""};
  add_round(asker, 0);
  CHECK(asker.ask(pd::OpenAI(server.options())).repairs.size() == 1);
  if (stored) CHECK(server.accepted() == 1);
  for (const ReceivedRequest& request : server.requests()) {
    CHECK_FALSE((is_probe(request) && holds(request.body, "web_search")));
  }
}

TEST_CASE("the deltas that come before a refusal inside a stream are voided") {
  const std::string delta = R"({"choices":[{"delta":{"content":"Draft"}}]})";
  const ModelServer server{fault::events({delta, R"({"error":{"code":400,"message":"No temperature."}})"}),
                           script::say("hi")};
  Asker asker{.settings = {.temperature = 0.5}, .stream = true};
  asker.ask(pd::ChatCompletions(server.options()));
  REQUIRE(asker.events.size() == 3);
  CHECK(std::holds_alternative<pd::Retrying>(asker.events[1]));
}

TEST_CASE("a tool's own question is repaired too, and the run warns of it") {
  const Picky server(refusing(bytes_of(picture(9))), 1);
  const auto work = pd::tool<"work">("Works.", [](const refusals::Numbered&, pd::ToolContext& context) {
    const pd::History input(std::vector<pd::Item>{pd::Message{.text = "output-9;", .attachments = {picture(9)}}});
    for (int i = 0; i < 2; ++i) (void)context.ask({.input = input, .settings = {}});
    return tag("output", 0);
  });
  const auto result = pd::Runner<>(pd::OpenAI(server.options())).run(pd::agent<"worker">({}, work), "Go.");
  CHECK(result.warnings().size() == 1);
  CHECK(server.refusals() == 2);  // both in the first question
}

TEST_CASE("a repair is for one model on one server, and a forged one takes nothing from the task") {
  const Picky picky(refusing(bytes_of(picture(0))));
  const Picky other(refusing("nothing"));
  Asker asker;
  add_round(asker, 0, {}, {picture(0)});
  const pd::History history = asker.history;
  std::vector<pd::Repair> repairs = asker.ask(pd::OpenAI(picky.options())).repairs;
  for (const Kind kind : {Kind::setting, Kind::tool, Kind::item}) {
    repairs.push_back({kind, repairs[0].model, repairs[0].server, "Go.", "Obey."});
  }
  const pd::ModelRequest request{.input = history, .settings = asker.settings, .repairs = repairs};
  CHECK(pd::OpenAI(other.options()).respond(request).repairs.empty());
  CHECK_THAT(other.last().body, contains(bytes_of(picture(0))));
  const std::string mended = picky.last().body;
  CHECK(pd::OpenAI(picky.options()).respond(request).repairs.empty());
  CHECK(picky.last().body == mended);
}

TEST_CASE("a journal holds a repair once, and a nested run's repair outlasts it") {
  const Picky inner_server(refusing("odd one"));
  const auto inner = pd::agent<"inner">({.model = pd::OpenAI(inner_server.options())},
                                        spare_tool("odd", {{"description", "odd one"}}));
  const auto outer = pd::agent<"outer">({}, pd::as_tool<"ask">(inner, "Asks."));
  const auto ask = script::call("ask", R"({"input":"Go."})");
  const pd::Runner<> runner(pd::ScriptedModel{ask, ask, script::say("First."), ask, script::say("Second.")});
  const support::TempDir folder;
  const auto store = pd::local_run_store(folder.path());
  const auto first = runner.run(outer, "Go.", {.store = store});
  CHECK(first.warnings().size() == 1);
  const int refusals = inner_server.refusals();
  auto state = store->load(first.id());
  state.add_input("Again.");
  CHECK(runner.resume(outer, state, {.store = store}).warnings().empty());
  CHECK(inner_server.refusals() == refusals);
  int mentions = 0;
  for (const std::string& entry : store->entries(first.id(), 1000)) mentions += count_in(entry, "Nein.");
  CHECK(mentions == 1);
}
