#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include <paddock/detail/exporters/abridged.hpp>
#include <paddock/detail/exporters/endpoint.hpp>
#include <paddock/detail/io/protobuf.hpp>
#include <paddock/detail/tracing/describe.hpp>
#include <paddock/exporters/exporter.hpp>

// Encodes spans as opentelemetry-proto's trace/v1 messages, following version 1.41 of the semantic conventions.
namespace paddock::detail::otlp {

using protobuf::Writer;

/// The field numbers. Each name begins with that of its protobuf message.
namespace fields {
inline constexpr std::uint32_t request_resource_spans = 1, response_partial_success = 1, refusal_message = 2;
inline constexpr std::uint32_t partial_rejected_spans = 1, partial_error_message = 2;
inline constexpr std::uint32_t resource_spans_resource = 1, resource_spans_scope_spans = 2, resource_attributes = 1;
inline constexpr std::uint32_t scope_spans_scope = 1, scope_spans_spans = 2, scope_spans_schema_url = 3;
inline constexpr std::uint32_t scope_name = 1, scope_version = 2;
inline constexpr std::uint32_t span_trace_id = 1, span_id = 2, span_parent_id = 4, span_name = 5, span_kind = 6;
inline constexpr std::uint32_t span_start = 7, span_end = 8, span_attributes = 9, span_status = 15;
inline constexpr std::uint32_t status_message = 2, status_code = 3;
inline constexpr std::uint32_t pair_key = 1, pair_value = 2, value_text = 1, value_flag = 2, value_integer = 3;
}  // namespace fields

inline constexpr std::uint64_t internal_kind = 1;
inline constexpr std::uint64_t client_kind = 3;
inline constexpr std::uint64_t error_status = 2;

inline std::string field_text(std::string_view text) { return to_utf8(abridge(text, limits::exported_field_bytes)); }

/// Adds attributes to a span or a resource.
struct Attributes {
  Writer& owner;
  std::uint32_t field;

  void add(std::string_view key, const Writer& value) const {
    owner.message(field, Writer().bytes(fields::pair_key, field_text(key)).message(fields::pair_value, value));
  }
  void text(std::string_view key, std::string_view value) const {
    if (!value.empty()) add(key, Writer().bytes(fields::value_text, field_text(value)));
  }
  void integer(std::string_view key, std::int64_t value) const {
    add(key, Writer().varint(fields::value_integer, static_cast<std::uint64_t>(value)));
  }
  void usage(std::string_view prefix, const Usage& counts) const {
    integer(concat({prefix, "input_tokens"}), counts.input_tokens);
    integer(concat({prefix, "output_tokens"}), counts.output_tokens);
    integer(concat({prefix, "cache_read.input_tokens"}), counts.cached_tokens);
    integer(concat({prefix, "cache_creation.input_tokens"}), counts.cache_write_tokens);
    integer(concat({prefix, "reasoning.output_tokens"}), counts.reasoning_tokens);
  }
};

inline Json message_part(const Item& item) {
  return std::visit(
      Overloaded{
          [](const Message& message) -> Json {
            return {{"type", "text"}, {"content", message.text + message.refusal}};
          },
          [](const ToolCall& call) -> Json {
            return {{"type", "tool_call"}, {"id", call.id}, {"name", call.name}, {"arguments", call.arguments}};
          },
          [](const ToolResult& result) -> Json {
            return {{"type", "tool_call_response"}, {"id", result.call_id}, {"response", result.text}};
          },
          [](const Reasoning& reasoning) -> Json { return {{"type", "reasoning"}, {"content", reasoning.text}}; },
          [](const Opaque& opaque) -> Json { return {{"type", opaque.type}}; }},
      item.body());
}

inline Json input_messages(std::span<const Item> items) {
  Json messages = Json::array();
  for (const Item& item : items) {
    std::string_view role = item.as<ToolResult>() != nullptr ? "tool" : "assistant";
    if (const auto* message = item.as<Message>()) role = role_name(message->role);
    const bool same_reply = role == "assistant" && !messages.empty() && string_member(messages.back(), "role") == role;
    if (!same_reply) messages.push_back({{"role", role}});
    messages.back()["parts"].push_back(message_part(item));
  }
  return messages;
}

/// A reply is one message, however many items it has.
inline Json output_messages(std::span<const Item> items) {
  Json reply{{"role", "assistant"}, {"parts", Json::array()}, {"finish_reason", "stop"}};
  for (const Item& item : items) {
    reply["parts"].push_back(message_part(item));
    if (item.as<ToolCall>() != nullptr) reply["finish_reason"] = "tool_call";
  }
  return Json::array({std::move(reply)});
}

/// A visitor that writes the attributes for each kind of span, and returns the name of its operation.
struct SpanAttributeWriter {
  Attributes attributes;
  const TraceInfo& trace;
  std::string_view provider;
  bool failed;

  [[nodiscard]] std::string_view operation(std::string_view name) const {
    attributes.text("gen_ai.operation.name", name);
    return name;
  }

  std::string_view operator()(const RunSpan& run) const {
    attributes.text("gen_ai.workflow.name", trace.workflow);
    // Receivers sum gen_ai.usage over all spans, so that prefix would count these tokens twice.
    attributes.usage("paddock.usage.", run.usage);
    for (const auto& [key, value] : trace.metadata) attributes.text("paddock.metadata." + key, value);
    return operation("invoke_workflow");
  }

  std::string_view operator()(const AgentSpan& agent) const {
    attributes.text("gen_ai.provider.name", provider);
    attributes.text("gen_ai.agent.name", agent.name);
    return operation("invoke_agent");
  }

  std::string_view operator()(const ModelSpan& model) const {
    attributes.text("gen_ai.provider.name", provider);
    attributes.text("gen_ai.request.model", model.model);
    attributes.text("gen_ai.response.id", model.response_id);
    if (!failed) attributes.text("gen_ai.response.model", model.model);
    // All zeros mean that the usage is unknown, so it is omitted.
    if (model.usage != Usage()) attributes.usage("gen_ai.usage.", model.usage);
    if (!model.input.empty()) {
      attributes.text("gen_ai.input.messages", dump_json(render_abridged(model.input, input_messages)));
    }
    if (!model.output.empty()) {
      attributes.text("gen_ai.output.messages", dump_json(render_abridged(model.output, output_messages)));
    }
    return operation("chat");
  }

  std::string_view operator()(const ToolSpan& tool) const {
    attributes.text("gen_ai.tool.name", tool.name);
    attributes.text("gen_ai.tool.type", "function");
    attributes.text("gen_ai.tool.call.id", tool.call_id);
    if (tool.call) attributes.text("gen_ai.tool.call.arguments", tool_text(*tool.call));
    if (tool.result) attributes.text("gen_ai.tool.call.result", tool_text(*tool.result));
    attributes.text("paddock.sandbox.id", tool.sandbox_id);
    return operation("execute_tool");
  }

  std::string_view operator()(const HandoffSpan& handoff) const {
    attributes.text("paddock.handoff.from", handoff.from);
    attributes.text("paddock.handoff.to", handoff.to);
    return "handoff";
  }

  std::string_view operator()(const GuardrailSpan& guardrail) const {
    attributes.text("paddock.guardrail.name", guardrail.name);
    attributes.add("paddock.guardrail.tripped", Writer().varint(fields::value_flag, guardrail.tripped ? 1 : 0));
    return "guardrail";
  }

  std::string_view operator()(const SandboxSpan& sandbox) const {
    attributes.text("paddock.sandbox.operation", sandbox.operation);
    attributes.text("paddock.sandbox.backend", sandbox.backend);
    attributes.text("paddock.sandbox.id", sandbox.sandbox_id);
    return "sandbox";
  }
};

inline Writer encode_span(const TraceInfo& trace, const Span& span, std::string_view provider) {
  const auto id_bytes = [](std::uint64_t id) { return from_hex(span_id_text(id)).value(); };
  Writer out;
  const Attributes attributes{out, fields::span_attributes};
  const std::string_view operation =
      std::visit(SpanAttributeWriter{attributes, trace, provider, span.error.has_value()}, span.data);
  const std::string name = span_name(trace, span.data);
  attributes.text("gen_ai.conversation.id", trace.group_id);
  out.bytes(fields::span_trace_id, from_hex(hex_trace_id(trace)).value())
      .bytes(fields::span_id, id_bytes(span.id))
      .bytes(fields::span_name, field_text(concat({operation, name.empty() ? "" : " ", name})))
      .varint(fields::span_kind, std::holds_alternative<ModelSpan>(span.data) ? client_kind : internal_kind)
      .fixed64(fields::span_start, static_cast<std::uint64_t>(unix_nanoseconds(span.start)))
      .fixed64(fields::span_end, static_cast<std::uint64_t>(unix_nanoseconds(span.end)));
  if (span.parent != 0) out.bytes(fields::span_parent_id, id_bytes(span.parent));
  if (span.error) {
    attributes.text("error.type", "_OTHER");
    out.message(
        fields::span_status,
        Writer().bytes(fields::status_message, field_text(*span.error)).varint(fields::status_code, error_status));
  }
  return out;
}

inline Writer encode_resource(const std::string& service, std::map<std::string, std::string> all) {
  all.insert({{"service.name", service},
              {"telemetry.sdk.name", "paddock"},
              {"telemetry.sdk.language", "cpp"},
              {"telemetry.sdk.version", std::string(version)}});
  Writer resource;
  for (const auto& [key, value] : all) Attributes{resource, fields::resource_attributes}.text(key, value);
  return resource;
}

/// Tells each span's provider from a model's name. An agent has that of its last model call in the batch.
class ProviderNames {
 public:
  /// Takes spans in the order in which they ended.
  std::string_view next(const TraceInfo& trace, const Span& span) {
    if (const auto* call = std::get_if<ModelSpan>(&span.data)) {
      return of_agents_[{trace.id, span.parent}] = of_model(call->model);
    }
    const auto found = of_agents_.find({trace.id, span.id});
    return found != of_agents_.end() ? found->second : of_model({});
  }

 private:
  static std::string_view of_model(std::string_view name) {
    if (name.starts_with("claude-")) return "anthropic";
    return name.starts_with("gemini-") ? "gcp.gemini" : "openai";
  }

  std::map<std::pair<std::string_view, std::uint64_t>, std::string_view> of_agents_;
};

inline Writer encode_request(std::span<const ExportedSpan> batch, const Writer& resource, const std::string& provider) {
  Writer spans;
  spans
      .message(fields::scope_spans_scope,
               Writer().bytes(fields::scope_name, "paddock").bytes(fields::scope_version, version))
      .bytes(fields::scope_spans_schema_url, "https://opentelemetry.io/schemas/1.41.0");
  ProviderNames providers;
  for (const auto& [trace, span] : batch) {
    const std::string_view name = provider.empty() ? providers.next(*trace, span) : std::string_view(provider);
    spans.message(fields::scope_spans_spans, encode_span(*trace, span, name));
  }
  Writer request;
  request.message(
      fields::request_resource_spans,
      Writer().message(fields::resource_spans_resource, resource).message(fields::resource_spans_scope_spans, spans));
  return request;
}

}  // namespace paddock::detail::otlp
