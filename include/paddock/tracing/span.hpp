#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <paddock/core/item.hpp>
#include <paddock/core/usage.hpp>

namespace paddock {

struct RunSpan {
  Usage usage{};
};
struct AgentSpan {
  std::string name{};
};
struct ModelSpan {
  std::string model{};
  std::string response_id{};
  Usage usage{};
  std::vector<Item> input{};  ///< Only the items added since the run's previous model call.
  std::vector<Item> output{};
};
struct ToolSpan {
  std::string name{};
  std::string call_id{};
  std::optional<Item> call{};
  std::optional<Item> result{};
  std::string sandbox_id{};
};
struct HandoffSpan {
  std::string from{};
  std::string to{};
};
struct GuardrailSpan {
  std::string name{};
  bool tripped = false;
};
struct SandboxSpan {
  std::string operation{};
  std::string backend{};
  std::string sandbox_id{};
};
using SpanData = std::variant<RunSpan, AgentSpan, ModelSpan, ToolSpan, HandoffSpan, GuardrailSpan, SandboxSpan>;

/// One finished operation of a run, such as a model call or a tool call.
struct Span {
  using Time = std::chrono::system_clock::time_point;

  std::uint64_t id = 0;      ///< This is never 0.
  std::uint64_t parent = 0;  ///< This is 0 for the run's root span.
  Time start{};
  Time end{};
  SpanData data{};
  std::optional<std::string> error{};
};

/// The data that all spans of one trace share.
struct TraceInfo {
  std::string id{};  ///< It has 32 hexadecimal digits.
  std::string workflow{};
  std::string group_id{};
  std::map<std::string, std::string> metadata{};
};

struct Trace {
  TraceInfo info{};
  std::vector<Span> spans{};  ///< The spans, in the order in which they ended.
  std::size_t dropped = 0;    ///< The number of spans dropped above `limits::spans_per_trace`.
};

}  // namespace paddock
