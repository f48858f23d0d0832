#pragma once

#include <paddock/detail/tracing/describe.hpp>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <ctime>

#include <paddock/core/text.hpp>
#include <paddock/tracing/limits.hpp>

namespace paddock::detail {

inline std::string zero_padded(std::uint64_t number, std::size_t width, int base) {
  std::array<char, 20> digits{};
  const std::string text(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number, base).ptr);
  return std::string(width - std::min(width, text.size()), '0') + text;
}

PADDOCK_INLINE std::string_view span_kind(const SpanData& data) {
  constexpr std::array kinds{"run", "agent", "model", "tool", "handoff", "guardrail", "sandbox"};
  static_assert(kinds.size() == std::variant_size_v<SpanData>);
  return kinds.at(data.index());
}

PADDOCK_INLINE std::string span_name(const TraceInfo& trace, const SpanData& data) {
  const std::string name = std::visit(
      Overloaded{[&](const RunSpan&) { return trace.workflow; }, [](const ModelSpan& span) { return span.model; },
                 [](const HandoffSpan& span) { return span.from + " → " + span.to; },
                 [](const SandboxSpan& span) { return span.operation; }, [](const auto& span) { return span.name; }},
      data);
  return std::string(utf8_head(name, limits::span_label_bytes));
}

PADDOCK_INLINE const Usage* span_usage(const SpanData& data) {
  if (const auto* run = std::get_if<RunSpan>(&data)) return &run->usage;
  if (const auto* model = std::get_if<ModelSpan>(&data)) return &model->usage;
  return nullptr;
}

PADDOCK_INLINE std::string span_id_text(std::uint64_t id) { return zero_padded(id, 16, 16); }

PADDOCK_INLINE std::int64_t unix_nanoseconds(Span::Time time) {
  return std::chrono::nanoseconds(time.time_since_epoch()).count();
}

PADDOCK_INLINE std::string iso_time(Span::Time time) {
  const auto second = std::chrono::floor<std::chrono::seconds>(time);
  const std::time_t since_epoch = std::chrono::system_clock::to_time_t(second);
  std::tm fields{};
  if (::gmtime_r(&since_epoch, &fields) == nullptr) fields = {};
  std::string text(32, '\0');
  text.resize(std::strftime(text.data(), text.size(), "%FT%T.", &fields));
  return text + zero_padded(static_cast<std::uint64_t>((time - second) / std::chrono::microseconds(1)), 6, 10) + "Z";
}

PADDOCK_INLINE std::string duration_text(std::chrono::duration<double> time) {
  const auto tenths =
      static_cast<std::uint64_t>(std::llround(std::max(time.count(), 0.0) * 1e6)) / 100;  // of a millisecond
  const auto whole = [](std::uint64_t number) { return std::to_string(number); };
  const std::uint64_t seconds = tenths / 10'000;
  if (tenths < 100) return concat({whole(tenths / 10), ".", whole(tenths % 10), " ms"});
  if (seconds < 1) return whole(tenths / 10) + " ms";
  if (seconds < 60) return concat({whole(seconds), ".", zero_padded(tenths / 100 % 100, 2, 10), " s"});
  return concat({whole(seconds / 60), " min ", whole(seconds % 60), " s"});
}

}  // namespace paddock::detail
