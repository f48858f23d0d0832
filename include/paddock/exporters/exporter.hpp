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
  std::size_t max_queued_spans = limits::export_queue_spans;  ///< New spans are dropped above either limit.
  std::size_t max_queued_bytes = limits::export_queue_bytes;
  Duration batch_time = std::chrono::seconds(1);        ///< How long a span waits for others to fill its batch.
  Duration shutdown_timeout = std::chrono::seconds(5);  ///< How long the destructor waits for what is left.
  /// Whether to warn on standard error when exports start to fail.
  bool warn = true;
};

/// Every span that an exporter has received is in exactly one of these counts.
struct ExportStats {
  std::size_t exported = 0;
  std::size_t waiting = 0;  ///< These are queued or being sent.
  std::size_t dropped = 0;  ///< These arrived while the queue was full.
  std::size_t failed = 0;   ///< The destination was unreachable or rejected these.
  std::string last_error{};
};

/// An exporter's `Send` function throws this when only part of a batch was rejected.
struct PartialExportError : Error {
  PartialExportError(const std::string& message, std::size_t refused_spans) : Error(message), refused(refused_spans) {}
  std::size_t refused;
};

/// Receives spans from any number of runs, and sends them in batches on its own thread. It never blocks a run or makes
/// one fail.
class Exporter final : public SpanSink {
 public:
  /// Called on the exporter's thread with one batch at a time, in order. It throws to report a failure, and the batch
  /// is not retried. It should return soon after `stop` is requested; otherwise its thread is detached and outlives the
  /// exporter.
  using Send = std::function<void(std::span<const ExportedSpan> batch, const std::stop_token& stop)>;

  PADDOCK_INLINE explicit Exporter(Send send, const ExportOptions& options = {});
  Exporter(const Exporter&) = delete;
  Exporter& operator=(const Exporter&) = delete;

  /// Flushes for up to `shutdown_timeout`, then gives a send in progress one more second to stop.
  PADDOCK_INLINE ~Exporter() override;

  PADDOCK_INLINE void on_span(const std::shared_ptr<const TraceInfo>& trace, const Span& span) noexcept override;

  /// Waits until every span received so far has been sent or has failed. Returns false if `timeout` passes first.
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
