#pragma once

#include <paddock/exporters/openai.hpp>

#include <set>
#include <tuple>
#include <utility>

#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/exporters/abridged.hpp>
#include <paddock/detail/exporters/endpoint.hpp>
#include <paddock/detail/tracing/describe.hpp>

namespace paddock {
namespace detail::ingest {

inline Json item_list(std::span<const Item> items) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(parse_json(item.json()));
  return list;
}

inline Json usage_json(const Usage& usage) {
  return {{"input_tokens", usage.input_tokens},
          {"output_tokens", usage.output_tokens},
          {"details",
           {{"requests", usage.requests},
            {"cached_input_tokens", usage.cached_tokens},
            {"cache_write_input_tokens", usage.cache_write_tokens},
            {"reasoning_tokens", usage.reasoning_tokens}}}};
}

/// A visitor that builds the `span_data` object for each kind of span.
struct SpanDataJson {
  const std::string& name;

  static Json custom(std::string_view title, Json data) {
    return {{"type", "custom"}, {"name", title}, {"data", std::move(data)}};
  }

  Json operator()(const RunSpan& run) const {
    return custom("task", {{"name", name}, {"usage", usage_json(run.usage)}});
  }
  Json operator()(const AgentSpan&) const { return {{"type", "agent"}, {"name", name}}; }
  Json operator()(const ModelSpan& model) const {
    return {{"type", "generation"},
            {"model", name},
            {"input", render_abridged(model.input, item_list)},
            {"output", render_abridged(model.output, item_list)},
            {"usage", usage_json(model.usage)}};
  }
  Json operator()(const ToolSpan& tool) const {
    const auto text = [](const std::optional<Item>& item) { return item ? Json(tool_text(*item)) : Json(); };
    return {{"type", "function"}, {"name", name}, {"input", text(tool.call)}, {"output", text(tool.result)}};
  }
  Json operator()(const HandoffSpan& handoff) const {
    return {{"type", "handoff"}, {"from_agent", handoff.from}, {"to_agent", handoff.to}};
  }
  Json operator()(const GuardrailSpan& guardrail) const {
    return {{"type", "guardrail"}, {"name", name}, {"triggered", guardrail.tripped}};
  }
  Json operator()(const SandboxSpan& sandbox) const {
    return custom("sandbox." + name,
                  {{"backend", sandbox.backend}, {"operation", name}, {"session_id", sandbox.sandbox_id}});
  }
};

inline Json trace_record(const TraceInfo& trace) {
  return {{"object", "trace"},
          {"id", "trace_" + hex_trace_id(trace)},
          {"workflow_name", trace.workflow.empty() ? "Agent workflow" : trace.workflow},
          {"group_id", trace.group_id.empty() ? Json() : Json(trace.group_id)},
          {"metadata", trace.metadata}};
}

inline Json span_record(const TraceInfo& trace, const Span& span) {
  const std::string trace_id = hex_trace_id(trace);
  const auto span_id = [&](std::uint64_t id) {
    return Json(concat({"span_", trace_id.substr(0, 8), span_id_text(id)}));
  };
  const Json error =
      span.error ? Json{{"message", abridge(*span.error, limits::exported_field_bytes)}, {"data", nullptr}} : Json();
  return {{"object", "trace.span"},
          {"id", span_id(span.id)},
          {"trace_id", "trace_" + trace_id},
          {"parent_id", span.parent == 0 ? Json() : span_id(span.parent)},
          {"started_at", iso_time(span.start)},
          {"ended_at", iso_time(span.end)},
          {"span_data", std::visit(SpanDataJson{span_name(trace, span.data)}, span.data)},
          {"error", error}};
}

inline constexpr TraceEndpoint::Protocol protocol{
    .content_type = "application/json",
    .is_transient = [](int status) { return status >= 500; },
    .reason_in = [](const HttpResponse& refusal) -> std::string_view { return refusal.body; }};

/// Uploads batches of spans. The record of a trace is sent before its first span.
struct Uploader {
  TraceEndpoint endpoint;
  std::set<std::string> open_traces{};  ///< The traces that have been sent to the service and have not ended.

  void operator()(std::span<const ExportedSpan> batch, const std::stop_token& stop) {
    Json records = Json::array();
    std::set<std::string> new_traces;
    for (const auto& [trace, span] : batch) {
      if (!open_traces.contains(trace->id) && new_traces.insert(trace->id).second)
        records.push_back(trace_record(*trace));
      records.push_back(span_record(*trace, span));
    }
    std::ignore = endpoint.post(dump_json({{"data", std::move(records)}}), stop);

    // A trace whose last span was dropped would otherwise stay in the set for ever.
    if (open_traces.size() > limits::export_queue_spans) open_traces.clear();
    open_traces.merge(new_traces);
    for (const auto& [trace, span] : batch) {
      if (span.parent == 0) open_traces.erase(trace->id);
    }
  }
};

}  // namespace detail::ingest

PADDOCK_INLINE OpenAIExportOptions OpenAIExportOptions::from_env() {
  using detail::ascii::variable;
  const std::string base = variable("OPENAI_BASE_URL");
  if (!base.empty() && !detail::Url::parse(base, "OPENAI_BASE_URL").host.ends_with(".openai.com")) {
    throw UserError(
        "OPENAI_BASE_URL names another server, so OPENAI_API_KEY is not sent to OpenAI with traces; "
        "give openai_exporter an api_key");
  }
  return {.api_key = variable("OPENAI_API_KEY"),
          .organization = variable("OPENAI_ORG_ID"),
          .project = variable("OPENAI_PROJECT_ID")};
}

PADDOCK_INLINE std::shared_ptr<Exporter> openai_exporter(const OpenAIExportOptions& options) {
  using namespace detail;
  if (options.api_key.empty()) throw UserError("openai_exporter needs a key: set OPENAI_API_KEY, or give an api_key");
  TraceEndpoint::Headers headers{{"Authorization", "Bearer " + options.api_key.reveal()}, {"OpenAI-Beta", "traces=v1"}};
  if (!options.organization.empty()) headers["OpenAI-Organization"] = options.organization;
  if (!options.project.empty()) headers["OpenAI-Project"] = options.project;
  ingest::Uploader uploader{{Url::parse(options.url, "the URL of OpenAI's trace ingest"), std::move(headers),
                             options.http, ingest::protocol}};
  return std::make_shared<Exporter>(std::move(uploader), options.queue);
}

}  // namespace paddock
