#include <paddock/core/text.hpp>
#include <paddock/detail/io/crypto.hpp>
#include <paddock/detail/tracing/describe.hpp>
#include <paddock/exporters/otlp.hpp>

#include "exporters/real_run.hpp"
#include "exporters/receiver.hpp"
#include "support/local_service.hpp"

TEST_CASE("MLflow reads a run's spans back", "[long]") {
  support::require_program("mlflow");
  const support::TempDir folder;
  const std::string port = std::to_string(support::free_port());
  const std::string url = "http://127.0.0.1:" + port;
  const support::ScopedVariable no_telemetry("MLFLOW_DISABLE_TELEMETRY", "true");
  const support::ScopedVariable no_jobs("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false");
  // MLflow starts workers of its own, which a process namespace ends with it.
  const support::LocalService mlflow(
      {"unshare", "--user", "--map-current-user", "--pid", "--fork", "--kill-child", "mlflow", "server", "--host",
       "127.0.0.1", "--port", port, "--workers", "1", "--backend-store-uri",
       "sqlite:///" + (folder / "db.sqlite").string(), "--artifacts-destination", folder / "artifacts"},
      [&] { return support::answers(url + "/health", 200); });

  const auto exporter = pd::otlp_exporter({.url = url + "/v1/traces",
                                           .headers = {{"x-mlflow-experiment-id", "0"}},
                                           .http = exporters::direct,
                                           .queue = exporters::on_flush});
  const pd::Trace trace =
      exporters::real_run({.workflow = "Refunds", .exporters = {exporter}}, "Fixed: naïve rounding.");
  REQUIRE(exporter->flush(std::chrono::minutes(2)));
  CAPTURE(exporter->stats().last_error);
  REQUIRE(exporter->stats().exported == trace.spans.size());

  const auto response = pd::detail::HttpClient(url, exporters::direct)
                            .send({.method = "GET", .path = "/api/3.0/mlflow/traces/get?trace_id=tr-" + trace.info.id});
  INFO(response.body);
  const pd::Json stored = pd::Json::parse(response.body).at("trace");
  const auto id_text = [](std::uint64_t id) {
    return id == 0 ? "" : pd::detail::to_base64(pd::detail::from_hex(pd::detail::span_id_text(id)).value());
  };
  std::map<std::string, pd::Json> by_id;
  for (const pd::Json& span : stored.at("spans")) by_id[span.at("span_id")] = span;
  REQUIRE(by_id.size() == trace.spans.size());
  for (const pd::Span& span : trace.spans) {
    const pd::Json& found = by_id.at(id_text(span.id));
    CHECK_THAT(found.at("name"), Catch::Matchers::EndsWith(pd::detail::span_name(trace.info, span.data)));
    CHECK(found.value("parent_span_id", "") == id_text(span.parent));
    CHECK(found.at("start_time_unix_nano") == pd::detail::unix_nanoseconds(span.start));
    CHECK(found.at("end_time_unix_nano") == pd::detail::unix_nanoseconds(span.end));
    CHECK((found.at("status").value("code", "") == "STATUS_CODE_ERROR") == span.error.has_value());
  }

  // MLflow derives these from the GenAI conventions.
  const std::string usage = stored.at("trace_info").at("trace_metadata").at("mlflow.trace.tokenUsage");
  CHECK(pd::Json::parse(usage).at("input_tokens") == 4200);
  for (const char* text : {"CHAT_MODEL", "TOOL", "AGENT", "Fixed: naïve rounding."}) {
    CHECK_THAT(stored.dump(), support::contains(text));
  }
}
