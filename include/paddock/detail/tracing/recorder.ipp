#pragma once

#include <paddock/tracing/recorder.hpp>

#include <algorithm>

#include <paddock/core/error.hpp>
#include <paddock/core/limits.hpp>
#include <paddock/core/secret.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/masker.hpp>
#include <paddock/detail/platform/this_process.hpp>

namespace paddock::detail {

/// The first id is random, because a resumed run adds spans to its earlier trace. The leading 1 keeps later ids from
/// overflowing to 0.
inline std::uint64_t first_span_id() {
  constexpr int hexadecimal = 16;
  return std::stoull("1" + random_hex(hexadecimal - 1), nullptr, hexadecimal);
}

PADDOCK_INLINE Recorder::Recorder(const TraceOptions& options, std::string id, const std::string& default_workflow)
    : options_(&options),
      info_(std::make_shared<const TraceInfo>(TraceInfo{std::move(id),
                                                        options.workflow.empty() ? default_workflow : options.workflow,
                                                        options.group_id, options.metadata})),
      next_id_(first_span_id()) {
  for (const auto& exporter : options.exporters) {
    if (!exporter) throw UserError("one of the tracing options' exporters is null");
  }
  constexpr std::size_t short_run = 16;
  if (options.enabled) trace_.spans.reserve(short_run);
}

PADDOCK_INLINE void Recorder::mask_with(std::shared_ptr<const Masker> masker) {
  const std::scoped_lock lock(mutex_);
  if (!masker_ || masker_ == masker) {
    masker_ = std::move(masker);
    return;
  }
  auto both = std::make_shared<Masker>(*masker_);
  both->add(std::move(masker));
  masker_ = std::move(both);
}

PADDOCK_INLINE Span Recorder::begin(std::uint64_t parent, SpanData&& data) {
  return {.id = next_id_++, .parent = parent, .start = std::chrono::system_clock::now(), .data = std::move(data)};
}

PADDOCK_INLINE void Recorder::end(Span&& span) {
  if (!options_->enabled) return;
  span.end = std::max(span.start, std::chrono::system_clock::now());  // The system clock may have been set back.
  if (span.error) {
    Masker masker;
    masker.add(live_masker());
    const std::scoped_lock lock(mutex_);
    masker.add(masker_);
    span.error = options_->sensitive_data ? masker(std::move(*span.error)) : "failed";
  }
  for (const auto& exporter : options_->exporters) exporter->on_span(info_, span);

  const std::scoped_lock lock(mutex_);
  // The root span is always kept: it ends last, and all other spans descend from it.
  if (trace_.spans.size() < limits::spans_per_trace || span.parent == 0) {
    trace_.spans.push_back(std::move(span));
  } else {
    ++trace_.dropped;
  }
}

PADDOCK_INLINE Trace Recorder::take() {
  const std::scoped_lock lock(mutex_);
  trace_.info = *info_;
  return std::exchange(trace_, {});
}

}  // namespace paddock::detail
