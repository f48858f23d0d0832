#pragma once

#include <paddock/exporters/exporter.hpp>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <iostream>
#include <mutex>
#include <utility>
#include <vector>

#include <paddock/core/secret.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/sandbox/error.hpp>

namespace paddock {
namespace detail {

/// Estimates how much memory a queued span keeps alive.
inline std::size_t span_bytes(const Span& span) {
  std::size_t bytes = sizeof(ExportedSpan) + (span.error ? span.error->size() : 0);
  // An item holds both its JSON and its parsed body.
  const auto add = [&](const Item& item) { bytes += 2 * item.json().size(); };
  if (const auto* model = std::get_if<ModelSpan>(&span.data)) {
    bytes += model->model.size() + model->response_id.size();
    std::ranges::for_each(model->input, add);
    std::ranges::for_each(model->output, add);
  } else if (const auto* tool = std::get_if<ToolSpan>(&span.data)) {
    bytes += tool->name.size() + tool->call_id.size();
    if (tool->call) add(*tool->call);
    if (tool->result) add(*tool->result);
  }
  return bytes;
}

}  // namespace detail

/// Holds all the state that the worker thread uses. The thread shares ownership, so it can be detached if it hangs.
class Exporter::Queue {
 public:
  Queue(Send send, const ExportOptions& options) : send_(std::move(send)), options_(options) {
    if (!send_) throw UserError("an Exporter needs a function that sends its spans");
  }

  [[nodiscard]] const ExportOptions& options() const { return options_; }

  void push(const std::shared_ptr<const TraceInfo>& trace, const Span& span) noexcept {
    const std::size_t bytes = detail::span_bytes(span);
    const std::scoped_lock lock(mutex_);
    const bool has_room = stats_.waiting < options_.max_queued_spans && bytes <= options_.max_queued_bytes - bytes_;
    if (!has_room || !detail::ignoring_errors([&] { spans_.push_back({trace, span}); })) {
      ++stats_.dropped;
      return;
    }
    ++stats_.waiting;
    bytes_ += bytes;
    if (spans_.size() == 1 || is_due()) work_.notify_one();
  }

  bool flush(Duration timeout) {
    std::unique_lock lock(mutex_);
    const std::size_t goal = flush_goal_ = finished_spans() + stats_.waiting;
    work_.notify_one();
    return progress_.wait_for(lock, std::min(timeout, detail::longest_wait), [&] { return finished_spans() >= goal; });
  }

  [[nodiscard]] ExportStats stats() {
    const std::scoped_lock lock(mutex_);
    return stats_;
  }

  void run_worker(const std::stop_token& stop) {
    // With SIGPIPE blocked, writing to a closed pipe or socket fails instead of killing the process.
    detail::os::block_sigpipe();

    std::unique_lock lock(mutex_);
    while (work_.wait(lock, stop, [&] { return !spans_.empty(); })) {
      work_.wait_for(lock, stop, std::min(options_.batch_time, detail::longest_wait), [&] { return is_due(); });
      if (stop.stop_requested()) break;
      send_batch(lock, stop);
      progress_.notify_all();
    }
    ended_ = true;
    progress_.notify_all();
  }

  bool wait_for_worker(Duration timeout) {
    std::unique_lock lock(mutex_);
    return progress_.wait_for(lock, timeout, [&] { return ended_; });
  }

 private:
  [[nodiscard]] std::size_t finished_spans() const { return stats_.exported + stats_.failed; }

  [[nodiscard]] bool is_due() const {
    return finished_spans() < flush_goal_ ||
           spans_.size() >= std::min(limits::export_batch_spans, options_.max_queued_spans / 2) ||
           bytes_ >= std::min(limits::export_batch_bytes, options_.max_queued_bytes / 2);
  }

  void send_batch(std::unique_lock<std::mutex>& lock, const std::stop_token& stop) {
    std::vector<ExportedSpan> batch;
    std::size_t bytes = 0;
    for (; !spans_.empty() && batch.size() < limits::export_batch_spans; spans_.pop_front()) {
      const std::size_t more = detail::span_bytes(spans_.front().span);
      if (!batch.empty() && bytes + more > limits::export_batch_bytes) break;
      bytes += more;
      batch.push_back(std::move(spans_.front()));
    }
    const std::size_t count = batch.size();

    lock.unlock();
    auto [failed, error] = try_send(batch, stop);
    batch.clear();
    if (failed > 0) error = detail::redact_secrets(std::move(error));
    if (failed > 0 && !failing_ && options_.warn && !stop.stop_requested()) {
      std::cerr << "paddock: spans were not exported: " + printable(error) + "\n";
    }
    failing_ = failed > 0;
    lock.lock();

    bytes_ -= bytes;
    stats_.waiting -= count;
    stats_.exported += count - failed;
    stats_.failed += failed;
    if (failed > 0) stats_.last_error = std::move(error);
  }

  /// Sends a batch, and returns the number of spans that failed and the error message.
  std::pair<std::size_t, std::string> try_send(std::span<const ExportedSpan> batch, const std::stop_token& stop) {
    try {
      send_(batch, stop);
      return {};
    } catch (const PartialExportError& error) {
      return {std::min(error.refused, batch.size()), error.what()};
    } catch (const std::exception& error) {
      return {batch.size(), error.what()};
    } catch (...) {
      return {batch.size(), "an unknown exception"};
    }
  }

  Send send_;
  ExportOptions options_;
  bool failing_ = false;  // Only the worker thread uses this.

  std::mutex mutex_;
  std::condition_variable_any work_;
  std::condition_variable progress_;
  std::deque<ExportedSpan> spans_;
  std::size_t bytes_ = 0;  // The total size of the waiting spans.
  std::size_t flush_goal_ = 0;
  ExportStats stats_;
  bool ended_ = false;
};

PADDOCK_INLINE Exporter::Exporter(Send send, const ExportOptions& options)
    : queue_(std::make_shared<Queue>(std::move(send), options)),
      worker_([queue = queue_](const std::stop_token& stop) { queue->run_worker(stop); }) {}

PADDOCK_INLINE Exporter::~Exporter() {
  queue_->flush(queue_->options().shutdown_timeout);
  worker_.request_stop();
  if (!queue_->wait_for_worker(std::chrono::seconds(1))) worker_.detach();
}

PADDOCK_INLINE void Exporter::on_span(const std::shared_ptr<const TraceInfo>& trace, const Span& span) noexcept {
  queue_->push(trace, span);
}

PADDOCK_INLINE bool Exporter::flush(Duration timeout) { return queue_->flush(timeout); }

PADDOCK_INLINE ExportStats Exporter::stats() const { return queue_->stats(); }

}  // namespace paddock
