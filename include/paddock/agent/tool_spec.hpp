#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/agent/context.hpp>
#include <paddock/agent/guardrail.hpp>
#include <paddock/agent/model.hpp>
#include <paddock/core/attachment.hpp>
#include <paddock/core/stop.hpp>

namespace paddock {

/// A tool's result, for cases in which a string or a struct is not enough.
struct ToolOutput {
  std::string text{};
  std::vector<Attachment> attachments{};
  bool failed = false;
  std::optional<int> exit_code{};  ///< A command's exit code, for the audit record.
};

/// A tool with `errors_end_run` has failed.
struct ToolError : Error {
  using Error::Error;
};

struct ToolTimeoutError : ToolError {
  using ToolError::ToolError;
};

/// What a call can change. It decides what happens to a call that a crash interrupts.
enum class Effect : std::uint8_t {
  unknown,     ///< Never repeated: the model is told that the outcome is unknown.
  idempotent,  ///< Safe to repeat, and changes no workspace file.
  workspace,   ///< Acts only through the sandbox. Repeated from a checkpoint, if nothing can have left the workspace.
};

/// Says when a call needs a person's approval: never, always, or when a predicate on its arguments is true.
template <class Args>
class Approval {
 public:
  Approval() = default;
  template <std::same_as<bool> Bool>
  Approval(Bool always) {
    if (always) ask_ = [](RunContext&, const Args&) { return true; };
  }
  template <std::predicate<const Args&> F>
  Approval(F ask) : ask_([ask = std::move(ask)](RunContext&, const Args& args) { return ask(args); }) {}
  template <std::predicate<RunContext&, const Args&> F>
  Approval(F ask) : ask_(std::move(ask)) {}

  [[nodiscard]] bool never() const { return !ask_; }
  bool operator()(RunContext& run, const Args& args) const { return ask_ && ask_(run, args); }

 private:
  std::function<bool(RunContext&, const Args&)> ask_;
};

template <class Args>
struct ToolOptions {
  Approval<Args> needs_approval{};
  std::function<bool(RunContext&)> is_enabled{};  ///< Asked each turn. A disabled tool is neither shown nor callable.
  std::optional<Duration> timeout{};              ///< Triggers the context's stop token, which the tool must check.
  bool concurrent = false;                        ///< May run beside neighbouring calls that are concurrent too.
  Effect effect = Effect::unknown;
  bool errors_end_run = false;  ///< A failure or time-out throws ToolError, instead of going to the model.
  std::vector<ToolGuardrail> guardrails{};
  /// If true, the model is shown the tool only once a search has found it. If false, it is always shown. If unset,
  /// `AgentOptions::tool_search` decides.
  std::optional<bool> defer_loading{};
  std::optional<std::size_t> max_output_tokens{};  ///< Of a longer result, the model gets the head and the tail.
};

/// A tool as plain data, whose arguments are text. Agents accept it directly, and check it at run time.
struct ToolSpec {
  ToolDefinition definition{};
  /// Empty for a hosted tool, unless its server asks for approvals. In that case, an output that is not a failure
  /// approves the call.
  std::function<ToolOutput(ToolContext&, const std::string& arguments)> invoke{};
  ToolOptions<std::string> options{};
};

namespace detail {

/// Arguments that do not fit the tool. Kept apart from a JsonError that the tool itself throws.
struct ArgumentsError : JsonError {
  using JsonError::JsonError;
};

}  // namespace detail
}  // namespace paddock
