#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/tracing/sink.hpp>
#include <paddock/tracing/span.hpp>

namespace paddock {

struct TraceOptions {
  bool enabled = true;
  bool sensitive_data = true;  ///< Whether spans hold inputs, outputs and the text of errors.
  std::string workflow{};      ///< The default is the name of the first agent.
  std::string group_id{};      ///< Links the traces of one conversation.
  std::map<std::string, std::string> metadata{};
  std::vector<std::shared_ptr<SpanSink>> exporters{};  ///< If there are none, the trace is only in the result.
};

namespace detail {

class Masker;

/// Collects the spans of one trace. It may be called from any thread.
class Recorder {
 public:
  PADDOCK_INLINE Recorder(const TraceOptions& options, std::string id, const std::string& default_workflow);

  [[nodiscard]] const TraceOptions& options() const { return *options_; }
  [[nodiscard]] bool keeps_content() const { return options_->enabled && options_->sensitive_data; }
  /// Adds a masker for error messages. The values of all live `Secret` objects are always masked.
  PADDOCK_INLINE void mask_with(std::shared_ptr<const Masker> masker);
  [[nodiscard]] PADDOCK_INLINE Span begin(std::uint64_t parent, SpanData&& data);
  PADDOCK_INLINE void end(Span&& span);

  /// Calls `work(span, data)` inside a new span. If it throws a std::exception, the span is marked as failed.
  template <class Data, class Work>
  auto within(std::uint64_t parent, Data data, Work&& work) {
    struct OpenSpan {
      Recorder& recorder;
      Span span;
      ~OpenSpan() { recorder.end(std::move(span)); }
    } open{*this, begin(parent, std::move(data))};
    try {
      return work(open.span, std::get<Data>(open.span.data));
    } catch (const std::exception& error) {
      open.span.error = error.what();
      throw;
    }
  }

  [[nodiscard]] PADDOCK_INLINE Trace take();

 private:
  const TraceOptions* options_;
  std::shared_ptr<const TraceInfo> info_;
  std::atomic<std::uint64_t> next_id_;
  std::mutex mutex_;
  Trace trace_;
  std::shared_ptr<const Masker> masker_;
};

}  // namespace detail
}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/tracing/recorder.ipp>
#endif
