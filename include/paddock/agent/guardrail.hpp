#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/agent/context.hpp>
#include <paddock/core/error.hpp>
#include <paddock/core/item.hpp>

namespace paddock {

/// What a guardrail decides.
struct Verdict {
  enum class Kind : std::uint8_t { allow, reject, trip };

  Kind kind = Kind::allow;
  std::string message{};

  [[nodiscard]] static Verdict allow() { return {}; }
  /// Sends `message` to the model, and the run continues without the call, handoff or answer. In an input guardrail,
  /// this is the same as `trip`.
  [[nodiscard]] static Verdict reject(std::string message) { return {Kind::reject, std::move(message)}; }
  /// Ends the run with a TripwireError.
  [[nodiscard]] static Verdict trip(std::string message) { return {Kind::trip, std::move(message)}; }
};

/// Checks a run's input. Until it has passed, no tool runs and the input is not stored in a conversation.
struct InputGuardrail {
  std::string name{};
  std::function<Verdict(RunContext&, std::span<const Item>)> check{};
  /// If true, the check finishes before the sandbox starts and the model is called. Otherwise they run in parallel.
  bool blocking = false;
};

/// Checks the final answer. `Output` is the agent's output type, or std::string for the answer's text.
/// `Verdict::reject` sends the agent back to work, within the run's turn limit.
template <class Output = std::string>
struct OutputGuardrail {
  std::string name{};
  std::function<Verdict(RunContext&, const Output&)> check{};
};

/// Checks tool calls; `ToolContext::call` says which. Either function may be empty.
struct ToolGuardrail {
  std::string name{};
  std::function<Verdict(ToolContext&)> before{};  ///< Called after any approval, just before the tool runs.
  std::function<Verdict(ToolContext&, const std::string& output)> after{};
};

/// A guardrail ended the run.
class TripwireError : public Error {
 public:
  TripwireError(std::string guardrail, const std::string& reason)
      : Error("the guardrail '" + guardrail + "' tripped: " + reason), guardrail_(std::move(guardrail)) {}

  [[nodiscard]] const std::string& guardrail() const noexcept { return guardrail_; }

 private:
  std::string guardrail_;
};

namespace detail {
/// The start of the message that tells the model of an output guardrail's rejection, since the user did not write it.
inline constexpr std::string_view rejection_heading =
    "An automatic check refused your final answer. Put this right, and answer again:\n";
}  // namespace detail

struct InputTripwireError : TripwireError {
  using TripwireError::TripwireError;
};
struct OutputTripwireError : TripwireError {
  using TripwireError::TripwireError;
};
struct ToolInputTripwireError : TripwireError {
  using TripwireError::TripwireError;
};
struct ToolOutputTripwireError : TripwireError {
  using TripwireError::TripwireError;
};

}  // namespace paddock
