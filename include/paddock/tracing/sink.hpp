#pragma once

#include <memory>

#include <paddock/tracing/span.hpp>

namespace paddock {

/// Receives each span when it ends, on the thread that ended it. `on_span` must not block.
class SpanSink {
 public:
  virtual ~SpanSink() = default;
  virtual void on_span(const std::shared_ptr<const TraceInfo>& trace, const Span& span) noexcept = 0;
};

}  // namespace paddock
