#pragma once

#include <chrono>
#include <memory>
#include <utility>

#include <paddock/tracing/sink.hpp>

#include "support/support.hpp"

namespace support {

/// A span from `start` to `end` milliseconds after 2026-01-02 03:04:05 UTC.
inline pd::Span span_at(std::uint64_t id, std::uint64_t parent, int start, int end, pd::SpanData data) {
  const pd::Span::Time zero(std::chrono::seconds(1'767'323'045));
  return {id, parent, zero + std::chrono::milliseconds(start), zero + std::chrono::milliseconds(end), std::move(data)};
}

/// A trace with a span of every kind, and with every field set.
inline pd::Trace sample_trace() {
  const pd::Item call = pd::ToolCall{
      "call_1", "apply_patch", "*** Begin Patch\n*** Update File: a.py\n@@ def f():\n-  old\n+  new\n*** End Patch\n",
      pd::CallForm::custom};
  const pd::Item result = pd::ToolResult{"call_1", "Updated a.py", {}, pd::CallForm::custom};
  const pd::Usage usage{1, 1200, 30, 1000, 50, 7};
  pd::Trace trace{
      .info = {"0af7651916cd43dd8448eb211c80319c", "Fix a bug", "chat-7", {{"user", "Zoë"}}},
      .spans = {
          span_at(3, 2, 0, 5, pd::GuardrailSpan{"on_topic", true}),
          span_at(4, 2, 5, 20, pd::SandboxSpan{"start", "isolated", "box-1"}),
          span_at(5, 2, 20, 1270, pd::ModelSpan{"gpt-test", "resp_1", usage, {pd::Message{.text = "Fix it."}}, {call}}),
          span_at(6, 2, 1270, 1500, pd::ToolSpan{"apply_patch", "call_1", call, result, "box-1"}),
          span_at(0xFFFF'FFFF'FFFF'FFF7, 2, 1500, 1501, pd::HandoffSpan{"coder", "reviewer"}),
          span_at(2, 1, 0, 1990, pd::AgentSpan{"coder"}), span_at(1, 0, 0, 2000, pd::RunSpan{usage})}};
  trace.spans.back().error = "out of turns";
  return trace;
}

/// Gives `sink` the spans of `trace`, as a run would.
inline void replay(const pd::Trace& trace, pd::SpanSink& sink) {
  const auto info = std::make_shared<const pd::TraceInfo>(trace.info);
  for (const pd::Span& span : trace.spans) sink.on_span(info, span);
}

}  // namespace support
