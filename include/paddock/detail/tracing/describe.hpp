#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <ctime>
#include <string>
#include <string_view>
#include <variant>

#include <paddock/core/text.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/tracing/limits.hpp>
#include <paddock/tracing/span.hpp>

// Formats the parts of a span in the same way for every exporter.
namespace paddock::detail {

inline std::string zero_padded(std::uint64_t number, std::size_t width, int base) {
  std::array<char, 20> digits{};
  const std::string text(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number, base).ptr);
  return std::string(width - std::min(width, text.size()), '0') + text;
}

/// Returns "run", "agent", "model", "tool", "handoff", "guardrail" or "sandbox".
inline std::string_view span_kind(const SpanData& data) {
  constexpr std::array kinds{"run", "agent", "model", "tool", "handoff", "guardrail", "sandbox"};
  static_assert(kinds.size() == std::variant_size_v<SpanData>);
  return kinds.at(data.index());
}

/// Returns the span's name, truncated. A model may have chosen the name, so it must be escaped before it is printed.
inline std::string span_name(const TraceInfo& trace, const SpanData& data) {
  const std::string name = std::visit(
      Overloaded{[&](const RunSpan&) { return trace.workflow; }, [](const ModelSpan& span) { return span.model; },
                 [](const HandoffSpan& span) { return span.from + " → " + span.to; },
                 [](const SandboxSpan& span) { return span.operation; }, [](const auto& span) { return span.name; }},
      data);
  return std::string(utf8_head(name, limits::span_label_bytes));
}

/// Returns the span's token usage, or null if its kind has none.
inline const Usage* span_usage(const SpanData& data) {
  if (const auto* run = std::get_if<RunSpan>(&data)) return &run->usage;
  if (const auto* model = std::get_if<ModelSpan>(&data)) return &model->usage;
  return nullptr;
}

inline bool is_tripped_guardrail(const Span& span) {
  const auto* guardrail = std::get_if<GuardrailSpan>(&span.data);
  return guardrail != nullptr && guardrail->tripped;
}

/// Formats an id as 16 hexadecimal digits.
inline std::string span_id_text(std::uint64_t id) { return zero_padded(id, 16, 16); }

inline std::int64_t unix_nanoseconds(Span::Time time) {
  return std::chrono::nanoseconds(time.time_since_epoch()).count();
}

/// Formats a time like "2026-01-31T09:05:00.250000Z".
inline std::string iso_time(Span::Time time) {
  const auto second = std::chrono::floor<std::chrono::seconds>(time);
  const std::tm fields = os::utc_date(std::chrono::system_clock::to_time_t(second));
  std::string text(32, '\0');
  text.resize(std::strftime(text.data(), text.size(), "%FT%T.", &fields));
  return text + zero_padded(static_cast<std::uint64_t>((time - second) / std::chrono::microseconds(1)), 6, 10) + "Z";
}

/// Formats a duration like "0.4 ms", "250 ms", "1.25 s" or "2 min 5 s".
inline std::string duration_text(std::chrono::duration<double> time) {
  const auto tenths =
      // These are tenths of a millisecond.
      static_cast<std::uint64_t>(std::llround(std::max(time.count(), 0.0) * 1e6)) / 100;
  const auto whole = [](std::uint64_t number) { return std::to_string(number); };
  const std::uint64_t seconds = tenths / 10'000;
  if (tenths < 100) return concat({whole(tenths / 10), ".", whole(tenths % 10), " ms"});
  if (seconds < 1) return whole(tenths / 10) + " ms";
  if (seconds < 60) return concat({whole(seconds), ".", zero_padded(tenths / 100 % 100, 2, 10), " s"});
  return concat({whole(seconds / 60), " min ", whole(seconds % 60), " s"});
}

}  // namespace paddock::detail
