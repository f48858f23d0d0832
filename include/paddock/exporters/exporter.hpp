#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <stop_token>
#include <string>
#include <thread>

#include <paddock/core/config.hpp>
#include <paddock/core/error.hpp>
#include <paddock/core/stop.hpp>
#include <paddock/exporters/limits.hpp>
#include <paddock/tracing/sink.hpp>

namespace paddock {

struct ExportedSpan {
  std::shared_ptr<const TraceInfo> trace;
  Span span;
};

struct ExportOptions {
  std::size_t max_queued_spans = limits::export_queue_spans;  ///< Past either bound, new spans are dropped.
  std::size_t max_queued_bytes = limits::export_queue_bytes;
  Duration batch_time = std::chrono::seconds(1);        ///< How long a span waits for others to fill its batch.
  Duration shutdown_timeout = std::chrono::seconds(5);  ///< How long the destructor waits for what is left.
  bool warn = true;                                     ///< Write a line to standard error when export begins to fail.
};

/// Each span that an exporter was given is in one of these counts.
struct ExportStats {
  std::size_t exported = 0;
  std::size_t waiting = 0;  ///< Queued, or being sent.
  std::size_t dropped = 0;  ///< The queue was full.
  std::size_t failed = 0;   ///< The destination could not be reached, or refused them.
  std::string last_error{};
};

/// Thrown by an exporter's function when only some of a batch was refused.
struct PartialExportError : Error {
  PartialExportError(const std::string& message, std::size_t refused_spans) : Error(message), refused(refused_spans) {}
  std::size_t refused;
};

/// Takes spans from any number of runs, and sends them on in batches from a thread of its own.
/// It never makes a run wait or fail.
class Exporter final : public SpanSink {
 public:
  /// Called with one batch at a time, in order. It throws to report failure, and is not called with that batch again.
  /// It should return soon after `stop` is triggered. If it does not, it outlives the exporter.
  using Send = std::function<void(std::span<const ExportedSpan> batch, const std::stop_token& stop)>;

  PADDOCK_INLINE explicit Exporter(Send send, const ExportOptions& options = {});
  Exporter(const Exporter&) = delete;
  Exporter& operator=(const Exporter&) = delete;

  /// Flushes for up to `shutdown_timeout`, then gives a send in progress one more second to stop.
  PADDOCK_INLINE ~Exporter() override;

  PADDOCK_INLINE void on_span(const std::shared_ptr<const TraceInfo>& trace, const Span& span) noexcept override;

  /// Waits until each span given so far was sent or has failed. Returns false if `timeout` passed first.
  PADDOCK_INLINE bool flush(Duration timeout = std::chrono::seconds(30));

  [[nodiscard]] PADDOCK_INLINE ExportStats stats() const;

 private:
  class Queue;

  std::shared_ptr<Queue> queue_;
  std::jthread worker_;
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/exporters/exporter.ipp>
#endif
