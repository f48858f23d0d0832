#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include <paddock/core/config.hpp>
#include <paddock/tracing/span.hpp>

// The words that every view of a trace uses.
namespace paddock::detail {

/// "run", "agent", "model", "tool", "handoff", "guardrail" or "sandbox".
PADDOCK_INLINE std::string_view span_kind(const SpanData& data);

/// Tells a span from others of its kind. A model may have chosen it, so it is cut short, and is not safe to print.
PADDOCK_INLINE std::string span_name(const TraceInfo& trace, const SpanData& data);

/// Null for a span that has none.
PADDOCK_INLINE const Usage* span_usage(const SpanData& data);

/// 16 hexadecimal digits.
PADDOCK_INLINE std::string span_id_text(std::uint64_t id);

PADDOCK_INLINE std::int64_t unix_nanoseconds(Span::Time time);

/// As in "2026-01-31T09:05:00.250000Z".
PADDOCK_INLINE std::string iso_time(Span::Time time);

/// As in "0.4 ms", "250 ms", "1.25 s" and "2 min 5 s".
PADDOCK_INLINE std::string duration_text(std::chrono::duration<double> time);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/tracing/describe.ipp>
#endif
