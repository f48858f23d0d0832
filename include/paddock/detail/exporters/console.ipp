#pragma once

#include <paddock/exporters/console.hpp>

#include <algorithm>
#include <string>

#include <paddock/core/text.hpp>
#include <paddock/detail/tracing/describe.hpp>
#include <paddock/net/limits.hpp>

namespace paddock {
namespace detail {

inline std::string console_line(const TraceInfo& trace, const Span& span) {
  std::string line = concat({iso_time(span.end).substr(11, 12), " ", trace.id.substr(0, 8), " ", span_kind(span.data),
                             " ", span_name(trace, span.data), ", ", duration_text(span.end - span.start)});
  if (const Usage* usage = span_usage(span.data)) {
    line += concat({", ", std::to_string(usage->input_tokens), " in, ", std::to_string(usage->output_tokens), " out"});
    if (usage->cached_tokens != 0) line += concat({", ", std::to_string(usage->cached_tokens), " cached"});
    if (usage->cache_write_tokens != 0)
      line += concat({", ", std::to_string(usage->cache_write_tokens), " written to cache"});
  }
  if (is_tripped_guardrail(span)) line += ", tripped";
  if (span.error) line += concat({", failed: ", abridge(*span.error, limits::quoted_error_bytes)});
  std::ranges::replace(line, '\n', ' ');
  return printable(line) + '\n';
}

}  // namespace detail

PADDOCK_INLINE std::shared_ptr<Exporter> console_exporter(std::ostream& out, const ExportOptions& options) {
  const auto send = [&out](std::span<const ExportedSpan> batch, const std::stop_token&) {
    std::string lines;
    for (const auto& [trace, span] : batch) lines += detail::console_line(*trace, span);
    if (!(out << lines << std::flush)) throw Error("the console stream cannot be written");
  };
  return std::make_shared<Exporter>(send, options);
}

}  // namespace paddock
