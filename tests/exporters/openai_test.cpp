// OpenAI's ingest cannot run here. A stand-in records the requests, which are held to the shape that its SDKs send.
#include <paddock/exporters/openai.hpp>

#include "exporters/receiver.hpp"
#include "support/local_service.hpp"

namespace {

std::shared_ptr<pd::Exporter> uploader_to(const exporters::Receiver& receiver) {
  return pd::openai_exporter({"sk-very-secret", "org-1", "proj-1", receiver.url() + "/v1/traces/ingest",
                              exporters::direct, exporters::on_flush});
}

}  // namespace

TEST_CASE("OpenAI's ingest gets the trace, then its spans") {
  exporters::Receiver receiver;
  CHECK(exporters::send(support::sample_trace(), *uploader_to(receiver)).exported == 7);
  const auto request = receiver.requests().at(0);
  CHECK(request.method + " " + request.target == "POST /v1/traces/ingest");
  CHECK(request.headers.at("authorization") == "Bearer sk-very-secret");
  CHECK(request.headers.at("openai-beta") == "traces=v1");
  CHECK(request.headers.at("openai-organization") == "org-1");
  CHECK(request.headers.at("openai-project") == "proj-1");
  CHECK(request.headers.at("content-type") == "application/json");

  const pd::Json data = request.json().at("data");
  REQUIRE(data.size() == 8);
  CHECK(data[0] == pd::Json::parse(R"({"object": "trace", "id": "trace_0af7651916cd43dd8448eb211c80319c",
    "workflow_name": "Fix a bug", "group_id": "chat-7", "metadata": {"user": "Zoë"}})"));
  CHECK(data[1] == pd::Json::parse(R"({"object": "trace.span", "id": "span_0af765190000000000000003",
    "trace_id": "trace_0af7651916cd43dd8448eb211c80319c", "parent_id": "span_0af765190000000000000002",
    "started_at": "2026-01-02T03:04:05.000000Z", "ended_at": "2026-01-02T03:04:05.005000Z", "error": null,
    "span_data": {"type": "guardrail", "name": "on_topic", "triggered": true}})"));
  CHECK(data[2]["span_data"] == pd::Json::parse(R"({"type": "custom", "name": "sandbox.start",
    "data": {"backend": "isolated", "operation": "start", "session_id": "box-1"}})"));
  CHECK(data[3]["span_data"]["type"] == "generation");
  CHECK(data[3]["span_data"]["input"][0]["content"] == "Fix it.");
  CHECK(data[3]["span_data"]["usage"] == pd::Json::parse(R"({"input_tokens": 1200, "output_tokens": 30, "details":
    {"requests": 1, "cached_input_tokens": 1000, "cache_write_input_tokens": 50, "reasoning_tokens": 7}})"));
  CHECK(data[4]["span_data"]["type"] == "function");
  CHECK(data[4]["span_data"]["output"] == "Updated a.py");
  CHECK(data[5]["span_data"] == pd::Json{{"type", "handoff"}, {"from_agent", "coder"}, {"to_agent", "reviewer"}});
  CHECK(data[6]["span_data"] == pd::Json{{"type", "agent"}, {"name", "coder"}});
  CHECK(data[7]["span_data"]["name"] == "task");
  CHECK(data[7].at("parent_id").is_null());
  CHECK(data[7]["error"]["message"] == "out of turns");
}

TEST_CASE("a trace is introduced until the ingest has taken it, and no more") {
  exporters::Receiver receiver({{.status = 401, .body = "Incorrect API key: sk-very-secret"}, {.status = 500}});
  const auto exporter = uploader_to(receiver);
  pd::Trace part = support::sample_trace();
  part.spans.resize(1);
  CHECK_THAT(exporters::send(part, *exporter).last_error,
             support::contains("status 401: Incorrect API key: [redacted]"));
  exporters::send(part, *exporter);
  CHECK(exporters::send(part, *exporter).exported == 2);

  std::vector<std::size_t> records;
  for (const auto& request : receiver.requests()) records.push_back(request.json()["data"].size());
  CHECK(records == std::vector<std::size_t>{2, 2, 2, 1});
}

TEST_CASE("content is cut to what OpenAI's ingest takes") {
  exporters::Receiver receiver;
  exporters::send(exporters::oversized_trace(), *uploader_to(receiver));
  const pd::Json data = receiver.requests().at(0).json()["data"];
  CHECK_THAT(data[0]["id"], Catch::Matchers::Matches("trace_[0-9a-f]{32}"));
  exporters::check_abridged(data[1]["span_data"]["input"].dump(), data[1]["span_data"]["output"].dump(),
                            data[2]["span_data"]["output"].dump());
}

TEST_CASE("the OpenAI exporter takes its key from the environment, unless it is another server's") {
  const support::ScopedVariable key("OPENAI_API_KEY", "sk-1\r\n");
  const support::ScopedVariable no_base("OPENAI_BASE_URL", nullptr);
  CHECK(pd::OpenAIExportOptions::from_env().api_key.reveal() == "sk-1");
  const support::ScopedVariable base("OPENAI_BASE_URL", "http://127.0.0.1:8080/v1");
  CHECK_ERROR(pd::OpenAIExportOptions::from_env(), pd::UserError, "names another server");
  CHECK_ERROR(pd::openai_exporter({.url = "http://127.0.0.1:8080"}), pd::UserError, "needs a key");
}
