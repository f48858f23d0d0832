#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <random>
#include <stop_token>
#include <string>
#include <typeinfo>
#include <utility>
#include <vector>

#include <catch2/generators/catch_generators.hpp>

#include <paddock/core/secret.hpp>
#include <paddock/detail/engine/repairs.hpp>
#include <paddock/models/replay.hpp>
#include <paddock/models/scripted.hpp>

#include "support/support.hpp"

namespace replay_test {
namespace {

namespace fs = std::filesystem;
namespace script = pd::script;
using support::contains;
using support::read_file;
using support::write_file;

/// A request that owns its data.
struct Question {
  std::vector<pd::Item> items{pd::Message{.text = "Hello."}};
  std::string instructions{};
  std::vector<pd::ToolDefinition> tools{};
  std::string schema{};
  pd::ModelSettings settings{};
  std::function<void(pd::ModelEvent)> on_event{};
  std::stop_token stop{};

  [[nodiscard]] pd::ModelResponse to(const pd::AnyModel& model) const {
    std::vector<const pd::ToolDefinition*> offered;
    offered.reserve(tools.size());
    for (const auto& tool : tools) offered.push_back(&tool);
    const pd::History history(items);
    return model.respond({.input = history,
                          .settings = settings,
                          .instructions = instructions,
                          .tools = offered,
                          .output_schema = schema,
                          .stream = on_event != nullptr,
                          .on_event = on_event,
                          .stop = stop});
  }
};

Question task(std::string text) { return {.items = {pd::Message{.text = std::move(text)}}}; }

Question after_command(const std::string& command, std::string output) {
  return {.items = {pd::ToolCall{"c1", "exec_command", pd::Json{{"cmd", command}}.dump()},
                    pd::ToolResult{"c1", std::move(output)}}};
}

struct Tape {
  support::TempDir folder;
  fs::path file = folder / "tape.json";

  void record(const Question& question, const script::Reply& reply = script::say("Hi.")) const {
    (void)question.to(pd::RecordingModel(pd::ScriptedModel{reply}, file));
  }

  [[nodiscard]] pd::ModelResponse replay(const Question& question, const pd::ReplayOptions& options = {}) const {
    return question.to(pd::ReplayModel(file, options));
  }
};

pd::ScriptedModel always(std::string text) {
  return pd::ScriptedModel([text = std::move(text)](const pd::ModelRequest&) { return script::say(text); });
}

std::string text_of(const pd::ModelResponse& response) { return response.items.back().as<pd::Message>()->text; }
std::string arguments_of(const pd::ModelResponse& response) { return response.items[0].as<pd::ToolCall>()->arguments; }

void check_same(const pd::ModelResponse& replayed, const pd::ModelResponse& original) {
  REQUIRE(replayed.items.size() == original.items.size());
  for (std::size_t i = 0; i < original.items.size(); ++i) {
    CHECK(pd::Json::parse(replayed.items[i].stored()) == pd::Json::parse(original.items[i].stored()));
    CHECK(replayed.items[i].replayable() == original.items[i].replayable());
  }
  CHECK(replayed.usage == original.usage);
  CHECK(replayed.id == original.id);
  CHECK(replayed.model == original.model);
  CHECK(replayed.stop_reason == original.stop_reason);
  CHECK(replayed.stop_detail == original.stop_detail);
  CHECK(replayed.repairs == original.repairs);
  CHECK(replayed.may_drop_input == original.may_drop_input);
  CHECK(replayed.context_window == original.context_window);
}

/// Sets a variable while it lives.
struct Variable {
  const char* name;

  Variable(const char* variable, const char* value) : name(variable) { ::setenv(name, value, 1); }
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable() { ::unsetenv(name); }
};

Question rich_question() {
  return {.items = {pd::Message{.text = "Refund order 12.", .attachments = {pd::Attachment::image("image/png", "px")}}},
          .instructions = "Settle refunds.\nBe brief.",
          .tools = {{"refund", "Refunds an order.", pd::FunctionInput{R"({"type":"object","required":["order"]})"}}},
          .schema = R"({"type":"object"})",
          .settings = {.temperature = 0.5, .tool_choice = pd::ToolChoice::named("refund")}};
}

pd::ModelResponse rich_reply() {
  return {
      .items = {pd::Item(pd::Reasoning{"It was paid twice."}).with_extra({{"anthropic", {{"signature", "eyJz"}}}}),
                pd::Item::from_json({{"type", "gemini.code"}, {"$lines", {1, nullptr}}}),
                pd::Message{.role = pd::Role::assistant,
                            .text = "See the policy.\n",
                            .citations = {{8, 14, "https://example.com/policy", "", "Policy", "Refund it."}}},
                pd::ToolCall{"call_1", "refund", R"({"order":"12"})"}},
      .usage = {2, 100, 20, 60, 10, 5},
      .id = "resp_1",
      .model = "large",
      .stop_reason = pd::StopReason::interrupted,
      .stop_detail = "overloaded",
      .repairs = {{.kind = pd::Repair::Kind::tool, .model = "large", .subject = "search", .description = "Left out."}},
      .may_drop_input = true,
      .context_window = 4096};
}

Question rich_follow_up() {
  Question question = rich_question();
  for (const pd::Item& item : rich_reply().items) question.items.push_back(item);
  question.items.emplace_back(pd::ToolResult{"call_1", "Refunded.\r\nBalance: 0"});
  return question;
}

fs::path golden_file() { return fs::path(PADDOCK_SOURCE_DIR) / "tests/models/golden/recording-1.json"; }

void check_plays_golden(const fs::path& file) {
  const pd::ReplayModel model(file);
  CHECK(model.traits().name == "large");
  CHECK(model.traits().server_compaction);
  check_same(rich_question().to(model), rich_reply());
  CHECK_ERROR(rich_follow_up().to(model), pd::ContextLengthError, "too long");
  model.check_all_used();
}

TEST_CASE("a recording of version 1 is written and read as the golden file has it") {
  const Tape tape;
  pd::ScriptedModel real{{.response = rich_reply()}, script::fail(pd::ContextLengthError("too long", 400, "long", 99))};
  const pd::RecordingModel recording(real.with_traits({.name = "large", .server_compaction = true}), tape.file);
  check_same(rich_question().to(recording), rich_reply());
  CHECK_THROWS_AS(rich_follow_up().to(recording), pd::ContextLengthError);
  CHECK(read_file(tape.file) == read_file(golden_file()));
  check_plays_golden(golden_file());
}

TEST_CASE("line ends, a byte order mark and a missing last newline do not change a recording") {
  const Tape tape;
  std::string text = "\xEF\xBB\xBF";
  for (const char c : read_file(golden_file())) text += c == '\n' ? "\r\n" : std::string(1, c);
  write_file(tape.file, text.substr(0, text.size() - 2));
  check_plays_golden(tape.file);
}

TEST_CASE("a replay throws each recorded error with its type and details") {
  const auto reply = GENERATE(
      script::fail(pd::ModelError("m")), script::fail(pd::ModelConnectionError("c")),
      script::fail(pd::ModelTimeoutError("t")), script::fail(pd::ModelServerError("s", 429, "slow")),
      script::fail(pd::ContextLengthError("l", 400, "long", 99)), script::fail(pd::MalformedReplyError("x")),
      script::fail(pd::ModelRefusalError("r")), script::fail(pd::TruncatedReplyError("u")),
      script::fail(pd::NoAnswerError("n")), script::fail(pd::OutputSchemaError("o")), script::fail(pd::UserError("y")),
      script::fail(pd::detail::ErrorWithUsage<pd::ModelServerError>({"s", 400}, {1, 10})),
      script::fail(pd::detail::ErrorWithUsage<pd::ContextLengthError>({"l", 400, "long", 99}, {1, 10})));
  const auto thrown_by = [](const std::function<void()>& action) {
    try {
      action();
    } catch (const pd::Error& error) {
      const auto* server = dynamic_cast<const pd::ModelServerError*>(&error);
      const auto* length = dynamic_cast<const pd::ContextLengthError*>(&error);
      const auto* spent = dynamic_cast<const pd::detail::SpentUsage*>(&error);
      return pd::Json{typeid(error).name(),
                      error.what(),
                      spent != nullptr ? spent->usage.input_tokens : 0,
                      server != nullptr ? server->status() : 0,
                      server != nullptr ? server->code() : "",
                      length != nullptr ? length->token_limit().value_or(0) : 0};
    }
    return pd::Json();
  };
  const Tape tape;
  const pd::Json expected = thrown_by([&] { std::rethrow_exception(reply.error); });
  CHECK(thrown_by([&] { tape.record({}, reply); }) == expected);
  CHECK(thrown_by([&] { (void)tape.replay({}); }) == expected);
}

TEST_CASE("traits that change during a recording change at the same point of its replay") {
  const Tape tape;
  pd::ScriptedModel real = always("Hi.");
  const pd::RecordingModel recording(real, tape.file);
  real.with_traits({.name = "small", .server_compaction = true});
  (void)Question{}.to(recording);
  const pd::ReplayModel replay(tape.file);
  CHECK(replay.traits().name == "scripted");
  (void)Question{}.to(replay);
  CHECK(replay.traits().server_compaction);
}

TEST_CASE("a replay keeps a refusal, and streams deltas when it is asked to") {
  const Tape tape;
  tape.record({}, script::refuse("No.") + script::say("Two words."));
  std::vector<std::string> deltas;
  const auto response =
      tape.replay({.on_event = [&](const pd::ModelEvent& event) { deltas.push_back(get<pd::TextDelta>(event).text); }});
  CHECK(response.items[0].as<pd::Message>()->refusal == "No.");
  CHECK(deltas == std::vector<std::string>{"Two ", "words."});
}

std::string random_text(std::mt19937& random) {
  const std::vector<std::string> pieces{"word", " ",         "\n",    "\r\n", "\"",     "\\",        "\\n",
                                        "é",    "<paddock:", "home>", ">",    "$lines", "/tmp/abc/", "12345",
                                        "\t",   "session ",  "{",     "\x01", "in 2s",  "2026-01-02"};
  std::string text;
  for (auto count = random() % 12; count > 0; --count) text += pieces[random() % pieces.size()];
  return text;
}

TEST_CASE("any conversations are replayed exactly, in any order, however their history is edited") {
  std::mt19937 random(GENERATE(1U, 2U, 3U, 4U, 5U, 6U));
  const Tape tape;
  const pd::ScriptedModel real([&](const pd::ModelRequest&) {
    return script::think(random_text(random)) + script::say(random_text(random)) +
           script::call("tool", random_text(random));
  });
  const pd::RecordingModel recording(real, tape.file);
  std::vector<std::pair<Question, pd::ModelResponse>> exchanges;
  std::vector<Question> runs(3);
  for (int turn = 0; turn < 15; ++turn) {
    Question& run = runs[random() % runs.size()];
    if (random() % 4 == 0) run.items.erase(run.items.begin() + static_cast<long>(random() % run.items.size()));
    if (random() % 4 == 0) run.instructions = random_text(random);
    if (random() % 4 == 0) run.tools.push_back({"t" + std::to_string(turn), random_text(random), pd::TextInput{}});
    run.items.emplace_back(pd::ToolResult{"c" + std::to_string(turn), random_text(random)});
    exchanges.emplace_back(run, run.to(recording));
    for (const pd::Item& item : exchanges.back().second.items) run.items.push_back(item);
  }
  std::ranges::shuffle(exchanges, random);
  const pd::ReplayModel replay(tape.file);
  for (const auto& [question, response] : exchanges) check_same(question.to(replay), response);
  replay.check_all_used();
}

TEST_CASE("any edit of a meaningful part is a mismatch that names the part and shows both texts") {
  const std::string text = "Exit with code 0 after 3 tries,\nthen set timeout = 30s.";
  const auto build = [&](std::size_t part, const std::string& changed) {
    const auto pick = [&](std::size_t index) { return index == part ? changed : text; };
    const auto schema = [&](std::size_t index) { return pd::Json{{"description", pick(index)}}.dump(); };
    return Question{
        .items = {pd::Message{.text = pick(0)}, pd::ToolCall{"c", "t", pick(1)}, pd::ToolResult{"c", pick(2)}},
        .instructions = pick(3),
        .tools = {{"t", pick(4), pd::FunctionInput{schema(5)}}},
        .schema = schema(6),
        .settings = {.model = pick(7)}};
  };
  const std::vector<std::string> names{"input item 1 (a message from the user), in its text",
                                       "input item 2 (a call of 't'), in its arguments",
                                       "input item 3 (the result of the call 'c'), in its output",
                                       "the instructions",
                                       "the tool 't', in its description",
                                       "the tool 't', in its parameters.description",
                                       "the output schema",
                                       "the settings, in its model"};
  const Tape tape;
  tape.record(build(0, text));
  const pd::ReplayModel replay(tape.file);
  for (std::size_t i = 0; i < 3 * text.size(); ++i) {
    const std::size_t part = i % names.size();
    const std::string changed = std::string(text).replace(i % text.size(), i % 2, "7");
    CAPTURE(part, changed);
    try {
      (void)build(part, changed).to(replay);
      FAIL("it matched");
    } catch (const pd::ReplayMismatchError& error) {
      const auto& [exchange, where, expected, actual] = error.difference();
      CHECK(exchange == 1);
      CHECK_THAT(where, contains(names[part]));
      CHECK(expected == R"(Exit with code 0 after 3 tries,\nthen set timeout = 30s.)");
      CHECK_THAT(actual, contains("7"));
      CHECK_THAT(error.what(), contains("exchange 1 of the recording '" + tape.file.string()) && contains(actual));
    }
  }
  CHECK(text_of(build(0, text).to(replay)) == "Hi.");
  CHECK_ERROR(replay.check_all_used(), pd::ReplayMismatchError, "input item 1");
}

TEST_CASE("a missing or a further part, request or attachment is a mismatch") {
  const Tape tape;
  tape.record(rich_question());
  Question question = rich_question();
  question.tools.push_back({"cancel", "Cancels."});
  CHECK_ERROR(tape.replay(question), pd::ReplayMismatchError, "in the tool 'cancel'");
  question.tools.clear();
  CHECK_ERROR(tape.replay(question), pd::ReplayMismatchError, "in the tool 'refund'");
  CHECK_ERROR(tape.replay(rich_follow_up()), pd::ReplayMismatchError, "expected: the end of the request");
  question = rich_question();
  question.items = {pd::Message{.text = "Refund order 12.", .attachments = {pd::Attachment::image("image/png", "qx")}}};
  CHECK_ERROR(tape.replay(question), pd::ReplayMismatchError, "in its attachments");

  const pd::ReplayModel replay(tape.file);
  CHECK(replay.remaining() == 1);
  CHECK_ERROR(replay.check_all_used(), pd::ReplayMismatchError, "1 unused exchange of 1");
  (void)rich_question().to(replay);
  CHECK(replay.remaining() == 0);
  CHECK_ERROR(rich_question().to(replay), pd::ReplayMismatchError, "no exchange left");
}

TEST_CASE("matching passes over what varies in a command's output, and over nothing else") {
  struct Row {
    bool matches;
    std::string recorded;
    std::string actual;
    std::string command = "make";
  };
  const std::vector<Row> rows{
      {true, "Chunk ID: a1b2c3\nWall time: 0.1 seconds\n", "Chunk ID: 000000\nWall time: 12.3456 seconds\n"},
      {true, "running with session ID 1234", "running with session ID 98765"},
      {true, "at 2026-01-02T03:04:05.678Z.", "at 2027-11-12T13:14:15+01:00."},
      {true, "Thu Dec 31 14:17:28 UTC 2026", "Fri Jan  1 09:00:00 CET 2027"},
      {true, "Thu, 31 Dec 2026 14:17:28 GMT", "Fri, 1 Jan 2027 00:00:01 GMT"},
      {true, "on Thursday, December 31, 2026", "on Friday, January 1, 2027"},
      {true, "3 passed in 0.12s", "3 passed in 11.5s"},
      {true, "ok  \tpkg\t0.003s\nreal\t0m1.002s", "ok  \tpkg\t1.250s\nreal\t1m0.100s"},
      {true, "Passed    0.01 sec\nadds (5 ms)\n", "Passed   10.20 sec\nadds\n"},
      {true, "total 8\ndrwxr-xr-x 2 ann staff 4096 Jan  2 03:04 a\n-rw-r--r-- 1 ann staff   12 Jan  2 03:04 b",
       "total 4\ndrwxrwxr-x 3 bob bob 60 Dec 31  2025 a\n-rw-rw-r--. 1 bob bob 12 Dec 31  2025 b"},
      {true, "/tmp/tmp.Ab3dEf9hIj/out.txt /home/ann/x", "/tmp/tmp.zzzzzzzzzz/out.txt /Users/bob/x"},
      {true, "run 0123456789ab, 123e4567-e89b-12d3-a456-426614174000",
       "run 111111111111, 00000000-0000-0000-0000-000000000000"},
      {true, "on 127.0.0.1:41234", "on 127.0.0.1:50000"},
      {true, "[main abc1234] Fix\n1234567 Start", "[main 7654321] Fix\nfedcba9 Start", "git commit; git log"},
      {true, "one\ntwo\nthr\n[90 bytes left out]\nne\nten", "one\ntwo\n\n[95 bytes left out]\nnine\nten"},
      {false, "one\ntwo\nthr\n[90 bytes left out]\nne\nten", "one\n2\nthr\n[90 bytes left out]\nne\nten"},
      {false, "one\ntwo\nthr\n[90 bytes left out]\nne\nten", "one\ntwo\nthr\n[90 bytes left out]\nne\n10"},
      {false, "Process exited with code 0", "Process exited with code 1"},
      {false, "3 passed in 0.12s", "2 passed in 0.12s"},
      {false, "+limit = 1000000", "+limit = 2000000", "git diff"},
      {false, "timeout = 1.5s", "timeout = 2.5s"},
      {false, "1234567 apples", "7654321 apples"},
      {false, "1234567 apples", "7654321 apples", "grep digit a"},
      {true, "1234567 Start", "7654321 Start", "cd a\ngit log"},
      {false, "index abc1234..def5678 100644", "index abc1234..0005678 100644", "git diff"},
      {false, "d41d8cd98f00b204e9800998ecf8427e  a", "000d8cd98f00b204e9800998ecf8427e  a"},
      {false, "-rw-r--r-- 1 ann staff 12 Jan  2 03:04 b", "-rw-r--r-- 1 ann staff 13 Jan  2 03:04 b"},
      {false, "-rw-r--r-- 1 ann staff 12 Jan  2 03:04 b", "-rwxr--r-- 1 ann staff 12 Jan  2 03:04 b"},
      {false, "/tmp/a.txt", "/tmp/b.txt"},
      {false, "/home/ann/a", "/home/ann/sub/a"},
      {false, "on localhost:8080", "on localhost:9090"}};
  for (const auto& [matches, recorded, actual, command] : rows) {
    CAPTURE(recorded, actual);
    const Tape tape;
    tape.record(after_command(command, recorded));
    if (matches) {
      CHECK_NOTHROW(tape.replay(after_command(command, actual)));
    } else {
      CHECK_THROWS_AS(tape.replay(after_command(command, actual)), pd::ReplayMismatchError);
    }
  }
}

TEST_CASE("matching passes over the date, the cache key and the machine's programs, but not a duration in a task") {
  const Tape tape;
  Question question = task("Answer in 5 seconds.");
  question.instructions =
      "Today is 2026-01-02.\n\nBesides the system's programs, commands have the user's toolchains, read-only: cargo\n\n"
      "\nPrograms on the PATH include: git.\nNot on the PATH: go.";
  question.settings.prompt_cache_key = "one";
  tape.record(question);
  CHECK_THAT(read_file(tape.file), !contains("cargo") && !contains("git."));
  question.instructions = "Today is 2027-03-04.\n\nPrograms on the PATH include: git, go.";
  question.settings.prompt_cache_key = "two";
  CHECK_NOTHROW(tape.replay(question));
  CHECK_ERROR(tape.replay(question, {.compare_dates = true}), pd::ReplayMismatchError, "2027-03-04");
  question.items = task("Answer in 9 seconds.").items;
  CHECK_THROWS_AS(tape.replay(question), pd::ReplayMismatchError);
}

TEST_CASE("requests that differ only in a date get their own replies") {
  const Tape tape;
  const pd::RecordingModel recording(pd::ScriptedModel{script::say("first"), script::say("second")}, tape.file);
  (void)task("Book 2026-01-01").to(recording);
  (void)task("Book 2026-02-02").to(recording);
  CHECK(text_of(tape.replay(task("Book 2026-02-02"))) == "second");
}

TEST_CASE("the user's patterns are passed over, and a replayed call has their present values") {
  const Tape tape;
  tape.record(task("Ticket T-17 belongs to anna. Note: a b"), script::call("close", R"(["T-17","anna","annals"])"));
  Question question = task("Ticket T-4242 belongs to robert. Note: c");
  CHECK_THROWS_AS(tape.replay(question), pd::ReplayMismatchError);
  const pd::ReplayOptions options{.ignore = {"T-#", "belongs to *", "Note: **"}};
  CHECK(arguments_of(tape.replay(question, options)) == R"(["T-4242","robert","annals"])");
  CHECK_THROWS_AS(tape.replay(task("Ticket T-x belongs to robert. Note: c"), options), pd::ReplayMismatchError);
  CHECK_NOTHROW(tape.replay(question, {.normalize = [](const std::string& text) { return text.substr(0, 6); }}));
  CHECK_ERROR(pd::ReplayModel(tape.file, {.ignore = {"*"}}), pd::UserError, "no literal text");
  CHECK_ERROR(pd::ReplayModel(tape.file, {.folders = {{"a b", "/x"}}}), pd::UserError, "'a b'");
}

TEST_CASE("a named folder stays out of the file, and a reply names its present place") {
  const Tape tape;
  const pd::Message answer{.role = pd::Role::assistant, .text = "/srv/old/a says yes", .citations = {{16, 19, "u"}}};
  const pd::ScriptedModel real{script::call("read", R"({"path":"/srv/old/a"})") + script::item(answer)};
  (void)task("Read /srv/old/a").to(pd::RecordingModel(real, tape.file, {.folders = {{"data", "/srv/old/"}}}));
  CHECK_THAT(read_file(tape.file), !contains("/srv/old") && contains("<paddock:folder data>/a"));

  const auto response = tape.replay(task("Read /my \"new\" data/a"), {.folders = {{"data", "/my \"new\" data"}}});
  CHECK(pd::Json::parse(arguments_of(response))["path"] == "/my \"new\" data/a");
  const pd::Citation citation = response.items[1].as<pd::Message>()->citations.at(0);
  CHECK(text_of(response).substr(citation.begin, citation.end - citation.begin) == "yes");
}

TEST_CASE("a recording holds no secret, and is replayed without any") {
  const Tape tape;
  const auto ask = [](const std::string& suffix) {
    const std::string text = "held-value-" + suffix + " variable-value-" + suffix + " header-value-" + suffix +
                             " body-value-" + suffix + " ghp_0123456789abcdefghij" + suffix +
                             " postgres://me:password" + suffix + "@db/x\n-----BEGIN PRIVATE KEY-----\nMIIE" + suffix +
                             "\n-----END PRIVATE KEY-----";
    const pd::Json mcp{
        {"authorization", suffix},
        {"server_url", "https://a-long-name.example.com/s/0123456789abcdefg" + suffix + "/mcp?k=" + suffix},
        {"transport", {{"headers", {{"X-Team", suffix}}}}},
        {"network_policy", {{"domain_secrets", {{{"name", "A"}, {"value", suffix}}}}}}};
    return Question{.items = {pd::Message{.text = text}, pd::ToolResult{"c", text}},
                    .instructions = text,
                    .tools = {{"t", text, pd::HostedInput{mcp.dump()}}}};
  };
  {
    const pd::Secret held("held-value-XYZZY");
    const Variable variable("REPLAY_TEST_TOKEN", "variable-value-XYZZY");
    Question question = ask("XYZZY");
    question.settings = {.metadata = {{"user", "XYZZY"}},
                         .extra_body = {{"auth", {{"api_key", "body-value-XYZZY"}}}, {"other", "XYZZY"}},
                         .extra_headers = {{"X-Api-Key", "header-value-XYZZY"}, {"X-Team", "XYZZY"}}};
    const pd::ScriptedModel real{script::say(question.instructions) + script::call("t", question.instructions),
                                 script::fail(pd::ModelServerError(question.instructions, 401))};
    const pd::RecordingModel recording(real, tape.file);
    CHECK(arguments_of({{question.to(recording).items[1]}}) == question.instructions);
    CHECK_THROWS(question.to(recording));
  }
  CHECK_THAT(read_file(tape.file), !contains("XYZZY") && contains("//a-long-name.example.com/s/[redacted]/mcp"));
  CHECK_NOTHROW(tape.replay(ask("other")));
}

TEST_CASE("a secret that lies across two parts of a message is not recorded") {
  const Tape tape;
  const pd::Secret held("held-value-XYZZY");
  tape.record({},
              script::item(pd::Item::from_json(pd::Json::parse(R"({"type": "message", "role": "assistant", "content": [
      {"type": "output_text", "text": "It is held-val"}, {"type": "output_text", "text": "ue-XYZZY."}]})"))));
  CHECK(text_of(tape.replay({})) == "It is [redacted].");
}

TEST_CASE("a recording grows with the run, even under a sliding window, and is whole after each exchange") {
  const bool slides = GENERATE(false, true);
  const Tape tape;
  const std::string filler(4000, 'x');
  constexpr std::size_t turns = 80;
  {
    const pd::RecordingModel recording(always("Go on."), tape.file);
    Question run{.instructions = filler};
    for (std::size_t turn = 1; turn <= turns; ++turn) {
      if (slides && run.items.size() > 20) run.items.erase(run.items.begin(), run.items.begin() + 2);
      run.items.emplace_back(pd::Message{.text = std::to_string(turn) + filler});
      run.items.push_back(run.to(recording).items[0]);
      if (turn + 3 > turns) CHECK(pd::ReplayModel(tape.file).remaining() == turn);
    }
  }
  CHECK(fs::file_size(tape.file) < turns * (filler.size() + 800));
  CHECK(std::distance(fs::directory_iterator(tape.folder.path()), {}) == 1);
}

TEST_CASE("a crash leaves a new recording whole, and an earlier one as it was") {
  const Tape tape;
  for (const char* answer : {"first", "second"}) {
    const pid_t child = ::fork();
    if (child == 0) {
      const pd::RecordingModel recording(always(answer), tape.file);
      (void)Question{}.to(recording);
      (void)std::raise(SIGKILL);
    }
    ::waitpid(child, nullptr, 0);
    CHECK(text_of(tape.replay({})) == "first");
  }
}

TEST_CASE("only a successful recording replaces an earlier one, unless it is saved") {
  const Tape tape;
  tape.record({}, script::say("old"));
  CHECK_THROWS(tape.record({}, script::fail(pd::ModelServerError("bad key", 401))));
  CHECK_THROWS([&] {
    const pd::RecordingModel recording(always("half"), tape.file);
    (void)Question{}.to(recording);
    throw pd::UserError("an assertion failed");
  }());
  (void)pd::RecordingModel(always("unused"), tape.file);
  {
    const pd::RecordingModel recording(pd::ScriptedModel{script::say("half")}, tape.file);
    (void)Question{}.to(recording);
    CHECK_THROWS(Question{}.to(recording));
  }
  CHECK(text_of(tape.replay({})) == "old");

  tape.record({}, script::say("new"));
  CHECK(text_of(tape.replay({})) == "new");
  CHECK_FALSE(fs::exists(tape.folder / "tape.json.new"));

  const pd::RecordingModel recording(pd::ScriptedModel{script::fail(pd::ModelTimeoutError("slow"))}, tape.file);
  CHECK_THROWS(Question{}.to(recording));
  recording.save();
  CHECK_ERROR(tape.replay({}), pd::ModelTimeoutError, "slow");
  CHECK_ERROR(pd::RecordingModel(always(""), tape.file / "x"), pd::RecordingError, "tape.json/x' cannot be written");
}

TEST_CASE("RecordOrReplay makes the model only to record, and obeys PADDOCK_RECORD") {
  const support::TempDir folder;
  const fs::path file = folder / "new/tape.json";
  const auto run = [&](const script::Reply& reply) {
    const pd::RecordOrReplay model(file, [&] { return pd::ScriptedModel{reply}; });
    std::string answer = text_of(Question{}.to(model));
    model.finish();
    return answer;
  };
  CHECK_THROWS_AS(run(script::fail(pd::ModelServerError("bad key", 401))), pd::ModelServerError);
  {
    const Variable mode("PADDOCK_RECORD", "never");
    CHECK_ERROR(run(script::say("one")), pd::RecordingError, "No such file");
  }
  CHECK(run(script::say("one")) == "one");
  CHECK(run(script::say("two")) == "one");
  const pd::RecordOrReplay unused(file, []() -> pd::ScriptedModel { throw pd::UserError("no key"); });
  CHECK_FALSE(unused.is_recording());
  CHECK_THROWS_AS(unused.finish(), pd::ReplayMismatchError);
  {
    const Variable mode("PADDOCK_RECORD", "always");
    CHECK(run(script::say("two")) == "two");
  }
  CHECK(run(script::say("three")) == "two");
  const Variable mode("PADDOCK_RECORD", "yes");
  CHECK_ERROR(run(script::say("")), pd::UserError, "PADDOCK_RECORD is 'yes'");
}

TEST_CASE("a damaged, foreign, oversized or newer recording is refused by its name") {
  const Tape tape;
  const std::string good = read_file(golden_file());
  const auto with = [&](const std::string& from, const std::string& to) {
    return std::string(good).replace(good.find(from), from.size(), to);
  };
  const std::vector<std::pair<std::string, std::string>> files{
      {"", "is empty"},
      {good.substr(0, good.size() / 2), "is cut short"},
      {"interactions: []", "is not a file that a RecordingModel wrote"},
      {with("paddock.recording", "paddock.trace"), "is not a file that a RecordingModel wrote"},
      {with(R"("version": 1)", R"("version": 2)"), "has version 2, from a newer version"},
      {with(R"("exchange": 1)", R"("exchange": 2)"), "is damaged in exchange 1"},
      {with(R"("repeats": 1)", R"("repeats": 2)"), "is damaged in exchange 2"},
      {with(R"("repeats": 1)", R"("repeats": 1, "count": 99)"), "is damaged in exchange 2"},
      {with("stop_reason", "stop_raeson"), "is damaged in exchange 1: 'reply.stop_raeson'"},
      {with(R"("input_tokens": 100)", R"("input_tokens": -1)"), "is damaged in exchange 1"},
      {"{\"a\":" + std::string(100'000, '['), "is damaged"}};
  const std::string start = tape.file.string() + "' ";
  for (const auto& [text, why] : files) {
    write_file(tape.file, text);
    CHECK_ERROR(pd::ReplayModel(tape.file), pd::RecordingError, start + why);
  }
  fs::resize_file(tape.file, pd::limits::recording_bytes + 1);
  CHECK_ERROR(pd::ReplayModel(tape.file), pd::RecordingError, "tape.json' is larger than 256 MiB");
  CHECK_ERROR(pd::ReplayModel(tape.folder.path()), pd::RecordingError, "is not a regular file");
}

TEST_CASE("damage to a recording gives a typed error or a replay, and never a crash") {
  const Tape tape;
  const pd::Json good = pd::Json::parse(read_file(golden_file()));
  const pd::Json leaves = good.flatten();
  const std::vector<pd::Json> values{nullptr,   -1, 1e300, "x", true, pd::Json::array({1}), pd::Json::object(),
                                     {{"a", 1}}};
  std::mt19937 random(7);
  int refused = 0;
  for (int round = 0; round < 250; ++round) {
    pd::Json::json_pointer place(std::next(leaves.begin(), static_cast<long>(random() % leaves.size())).key());
    while (!place.empty() && random() % 3 == 0) place.pop_back();
    pd::Json damaged = good;
    damaged[place] = values[random() % values.size()];
    write_file(tape.file, damaged.dump());
    try {
      const pd::ReplayModel model(tape.file);
      (void)rich_question().to(model);
      (void)rich_follow_up().to(model);
    } catch (const pd::RecordingError&) {
      ++refused;
    } catch (const pd::ReplayMismatchError&) {
      continue;
    } catch (const pd::ModelError&) {
      continue;
    }
  }
  CHECK(refused > 50);
}

}  // namespace
}  // namespace replay_test
