#include <paddock/detail/io/protobuf.hpp>
#include <paddock/exporters/otlp.hpp>

#include <list>
#include <random>

#include <catch2/generators/catch_generators.hpp>

#include "exporters/receiver.hpp"
#include "support/local_service.hpp"

namespace {

using pd::detail::protobuf::Reader;
using pd::detail::protobuf::Writer;

std::shared_ptr<pd::Exporter> otlp_to(const std::string& url) {
  return pd::otlp_exporter({.url = url + "/v1/traces",
                            .headers = {{"Authorization", "Bearer hidden-token"}},
                            .service_name = "shop",
                            .http = exporters::direct,
                            .queue = exporters::on_flush});
}

pd::Json attributes_in(const Reader& owner, std::uint32_t field) {
  pd::Json all;
  for (const Reader& pair : owner.messages(field)) {
    const Reader value = pair.message(2);
    pd::Json& entry = all[std::string(pair.bytes(1))];
    if (value.has(1)) entry = value.bytes(1);
    if (value.has(2)) entry = value.number(2) != 0;
    if (value.has(3)) entry = value.number(3);
  }
  return all;
}

std::vector<Reader> spans_in(const std::string& body) { return Reader(body).message(1).message(2).messages(2); }

/// The options that these variables give, with no other OTEL_ variable set.
pd::OtlpOptions options_with(std::initializer_list<std::pair<const char*, const char*>> variables) {
  std::list<std::string> inherited;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (text.starts_with("OTEL_")) inherited.emplace_back(text.substr(0, text.find('=')));
  }
  for (const std::string& name : inherited) ::unsetenv(name.c_str());
  std::list<support::ScopedVariable> scoped;
  for (const auto& [name, value] : variables) scoped.emplace_back(name, value);
  return pd::OtlpOptions::from_env();
}

}  // namespace

TEST_CASE("OTLP spans follow the GenAI conventions") {
  exporters::Receiver receiver;
  CHECK(exporters::send(support::sample_trace(), *otlp_to(receiver.url())).exported == 7);
  const auto request = receiver.requests().at(0);
  CHECK(request.target == "/v1/traces");
  CHECK(request.headers.at("content-type") == "application/x-protobuf");
  CHECK(request.headers.at("authorization") == "Bearer hidden-token");
  CHECK(attributes_in(Reader(request.body).message(1).message(1), 1)["service.name"] == "shop");

  const auto spans = spans_in(request.body);
  std::vector<std::string_view> names;
  for (const Reader& span : spans) names.push_back(span.bytes(5));  // NOLINT(*-inefficient-vector-operation)
  REQUIRE(names == std::vector<std::string_view>{"guardrail on_topic", "sandbox start", "chat gpt-test",
                                                 "execute_tool apply_patch", "handoff coder → reviewer",
                                                 "invoke_agent coder", "invoke_workflow Fix a bug"});
  CHECK(spans[2].number(8) - spans[2].number(7) == 1'250'000'000);
  CHECK(spans[2].bytes(4) == spans[5].bytes(2));
  CHECK_FALSE(spans[6].has(4));
  CHECK(spans[6].message(15).bytes(2) == "out of turns");
  CHECK(attributes_in(spans[0], 9)["paddock.guardrail.tripped"] == true);
  CHECK(attributes_in(spans[3], 9)["paddock.sandbox.id"] == "box-1");
  CHECK(attributes_in(spans[6], 9)["paddock.metadata.user"] == "Zoë");

  pd::Json chat = attributes_in(spans[2], 9);
  CHECK(chat["gen_ai.operation.name"] == "chat");
  CHECK(chat["gen_ai.provider.name"] == "openai");
  CHECK(chat["gen_ai.response.model"] == "gpt-test");
  CHECK(chat["gen_ai.conversation.id"] == "chat-7");
  CHECK(chat["gen_ai.usage.input_tokens"] == 1200);
  CHECK(chat["gen_ai.usage.cache_read.input_tokens"] == 1000);
  CHECK(chat["gen_ai.input.messages"] == R"([{"parts":[{"content":"Fix it.","type":"text"}],"role":"user"}])");
  const pd::Json reply = pd::Json::parse(chat["gen_ai.output.messages"].get<std::string>()).at(0);
  CHECK(reply["finish_reason"] == "tool_call");
  CHECK(reply["parts"][0]["name"] == "apply_patch");
}

TEST_CASE("a model call that failed claims neither a response nor a usage in OTLP") {
  exporters::Receiver receiver;
  pd::Trace trace{.spans = {support::span_at(1, 0, 0, 1, pd::ModelSpan{"m"})}};
  trace.spans[0].error = "down";
  exporters::send(trace, *otlp_to(receiver.url()));
  const std::string body = receiver.requests().at(0).body;
  CHECK(attributes_in(spans_in(body).at(0), 9) == pd::Json{{"gen_ai.operation.name", "chat"},
                                                           {"gen_ai.provider.name", "openai"},
                                                           {"gen_ai.request.model", "m"},
                                                           {"error.type", "_OTHER"}});
}

TEST_CASE("OTLP names the provider of Claude and Gemini, for their agents too") {
  exporters::Receiver receiver;
  const pd::Trace trace{.spans = {support::span_at(3, 1, 0, 1, pd::ModelSpan{"claude-opus-5"}),
                                  support::span_at(4, 2, 0, 2, pd::ModelSpan{"gemini-3-pro"}),
                                  support::span_at(1, 0, 0, 3, pd::AgentSpan{"first"}),
                                  support::span_at(2, 0, 0, 4, pd::AgentSpan{"second"})}};
  exporters::send(trace, *otlp_to(receiver.url()));
  const std::string body = receiver.requests().at(0).body;
  pd::Json names;
  for (const Reader& span : spans_in(body)) names.push_back(attributes_in(span, 9)["gen_ai.provider.name"]);
  CHECK(names == R"(["anthropic", "gcp.gemini", "anthropic", "gcp.gemini"])"_json);
}

TEST_CASE("long content stays valid JSON and UTF-8 in OTLP") {
  exporters::Receiver receiver;
  exporters::send(exporters::oversized_trace(), *otlp_to(receiver.url()));
  const std::string body = receiver.requests().at(0).body;
  const auto spans = spans_in(body);
  const pd::Json chat = attributes_in(spans.at(0), 9);
  exporters::check_abridged(chat["gen_ai.input.messages"], chat["gen_ai.output.messages"],
                            attributes_in(spans.at(1), 9)["gen_ai.tool.call.result"]);
  CHECK(pd::Json::accept(chat["gen_ai.input.messages"].get<std::string>()));
  CHECK(pd::Json::accept(chat["gen_ai.output.messages"].get<std::string>()));
  CHECK(spans[1].bytes(5) == "execute_tool \uFFFD");
  CHECK(spans[1].bytes(1).size() == 16);
}

TEST_CASE("OTLP tries again only where the protocol says to") {
  using Answers = std::vector<exporters::Answer>;
  const std::string partial = Writer().message(1, Writer().varint(1, 2).bytes(2, "too old")).str();
  const std::string status = Writer().varint(1, 3).bytes(2, "no such tenant").str();
  const auto [answers, requests, exported, error] = GENERATE_COPY(table<Answers, std::size_t, std::size_t, std::string>(
      {{Answers{{.status = 429, .headers = "Retry-After: 0\r\n"}}, 2, 7, ""},
       {Answers{{.status = 0}}, 2, 7, ""},
       {Answers{{.body = "{}"}}, 1, 7, ""},
       {Answers{{.body = partial}}, 1, 5, "partial success: too old"},
       {Answers{{.body = partial + Writer().message(1, Writer().bytes(2, "new")).str()}}, 1, 5, "success: new"},
       {Answers{{.status = 400, .body = "bad hidden-token\x1b"}}, 1, 0, "status 400: bad [redacted]\\x1b"},
       {Answers{{400, status, "Content-Type: application/x-protobuf\r\n"}}, 1, 0, "status 400: no such tenant"},
       {Answers{{.status = 503, .headers = "Retry-After: 31\r\n"}}, 1, 0, "status 503"},
       {Answers(4, {.status = 502}), std::size_t{pd::limits::export_attempts}, 0, "status 502"}}));
  exporters::Receiver receiver(answers);
  const pd::ExportStats stats = exporters::send(support::sample_trace(), *otlp_to(receiver.url()));
  CHECK(receiver.requests().size() == requests);
  CHECK(stats.exported == exported);
  CHECK(stats.failed == 7 - exported);
  CHECK_THAT(stats.last_error, support::contains(error));
}

TEST_CASE("an exporter that ends hangs up on a stalled receiver") {
  const support::LoopbackServer server([](support::Peer& peer) { peer.stall(); });
  auto exporter = pd::otlp_exporter({.url = server.url(),
                                     .http = exporters::direct,
                                     .queue = {.batch_time = {}, .shutdown_timeout = pd::Duration(1)}});
  support::replay(support::sample_trace(), *exporter);
  support::wait_until([&] { return server.connections() == 1; });
  CHECK(exporter->stats().waiting == 7);
  exporter.reset();
  support::wait_until([&] { return server.open_connections() == 0; });
}

TEST_CASE("the standard OTEL_ variables set the options") {
  CHECK(options_with({}).url == "http://localhost:4318/v1/traces");
  CHECK(options_with({{"OTEL_EXPORTER_OTLP_ENDPOINT", "http://a:1"}}).url == "http://a:1/v1/traces");
  CHECK(options_with({{"OTEL_EXPORTER_OTLP_ENDPOINT", "http://a/b/?c\r"}}).url == "http://a/b/v1/traces?c");
  CHECK(options_with({{"OTEL_SDK_DISABLED", "TRUE"}, {"OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"}}).queue.max_queued_spans ==
        0);
  CHECK(options_with({{"OTEL_RESOURCE_ATTRIBUTES", "service.name=r"}}).service_name == "r");

  const auto options = options_with({{"OTEL_EXPORTER_OTLP_ENDPOINT", "http://all"},
                                     {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://traces/in"},
                                     {"OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Basic%20YQ==, x = 1+2,"},
                                     {"OTEL_EXPORTER_OTLP_TIMEOUT", "2500"},
                                     {"OTEL_EXPORTER_OTLP_PROTOCOL", "HTTP/Protobuf"},
                                     {"OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", "me.pem"},
                                     {"OTEL_EXPORTER_OTLP_TRACES_CLIENT_KEY", "me.key"},
                                     {"OTEL_SERVICE_NAME", "shop"},
                                     {"OTEL_RESOURCE_ATTRIBUTES", "service.name=r,zone=a%2Cb"}});
  CHECK(options.url == "http://traces/in");
  CHECK(options.headers.at("Authorization").reveal() == "Basic YQ==");
  CHECK(options.headers.at("x").reveal() == "1+2");
  CHECK(options.http.timeout == pd::Duration(2500));
  CHECK((options.http.certificate_file == "me.pem" && options.http.key_file == "me.key"));
  CHECK(options.service_name == "shop");
  CHECK(options.resource == std::map<std::string, std::string>{{"zone", "a,b"}});
}

TEST_CASE("a bad OTEL_ variable is named, and not quoted") {
  const auto [name, value] =
      GENERATE(table<const char*, const char*>({{"OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"},
                                                {"OTEL_EXPORTER_OTLP_ENDPOINT", "host:4318"},
                                                {"OTEL_EXPORTER_OTLP_TRACES_HEADERS", "Bearer abc"},
                                                {"OTEL_EXPORTER_OTLP_HEADERS", "a=b%2"},
                                                {"OTEL_EXPORTER_OTLP_TIMEOUT", "10s"}}));
  CHECK_THROWS_WITH(options_with({{name, value}}), support::contains(name) && !support::contains(value));
}

TEST_CASE("protobuf fields read back, and a message cut inside a field is refused") {
  CHECK(Writer().varint(1, 150).bytes(2, "testing").str() == "\x08\x96\x01\x12\x07testing");
  std::mt19937_64 random(3);
  for (int round = 0; round < 200; ++round) {
    const std::uint64_t number = random() >> (random() % 64);
    const auto field = static_cast<std::uint32_t>(3 + random() % 5000);
    const std::string text(1 + random() % 300, static_cast<char>(random()));
    const std::string bytes = Writer().varint(1, number).fixed64(2, ~number).bytes(field, text).str();
    const Reader reader(bytes);
    CHECK(std::tuple(reader.number(1), ~reader.number(2), reader.bytes(field)) == std::tuple(number, number, text));
    CHECK_THROWS_AS(Reader(std::string_view(bytes).substr(0, bytes.size() - 1 - random() % text.size())).has(1),
                    pd::Error);
  }
}
