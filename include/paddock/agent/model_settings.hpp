#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include <paddock/core/config.hpp>
#include <paddock/core/json.hpp>

namespace paddock {

enum class ReasoningEffort : std::uint8_t { none, minimal, low, medium, high, xhigh, max };
enum class ReasoningSummary : std::uint8_t { automatic, concise, detailed };
enum class Verbosity : std::uint8_t { low, medium, high };

struct ToolChoice {
  enum class Mode : std::uint8_t { automatic, none, required, named };

  Mode mode = Mode::automatic;
  std::string name{};

  [[nodiscard]] static ToolChoice none() { return {.mode = Mode::none}; }
  [[nodiscard]] static ToolChoice required() { return {.mode = Mode::required}; }
  [[nodiscard]] static ToolChoice named(std::string tool) { return {.mode = Mode::named, .name = std::move(tool)}; }
};

/// The settings of a model request. A setting that is unset is left out of the request.
struct ModelSettings {
  std::optional<std::string> model{};  ///< The model's name, in place of the client's default.
  std::optional<double> temperature{};
  std::optional<double> top_p{};
  std::optional<std::int64_t> max_output_tokens{};
  std::optional<ReasoningEffort> reasoning_effort{};
  std::optional<ReasoningSummary> reasoning_summary{};
  std::optional<Verbosity> verbosity{};
  std::optional<ToolChoice> tool_choice{};
  std::optional<bool> parallel_tool_calls{};
  std::optional<bool> store{};
  std::optional<std::string> prompt_cache_key{};    ///< A run has a key of its own by default. "" sends none.
  std::optional<std::int64_t> compact_threshold{};  ///< Asks the server to compact past this many tokens.
  std::map<std::string, std::string> metadata{};
  std::map<std::string, Json> extra_body{};  ///< Top-level request fields; each replaces paddock's of that name.
  std::map<std::string, std::string> extra_headers{};

  /// Takes every value that `other` sets. Maps are merged by key.
  PADDOCK_INLINE void override_with(const ModelSettings& other);
};

/// A prompt template that is stored on the server.
struct Prompt {
  std::string id{};
  std::optional<std::string> version{};
  std::map<std::string, std::string> variables{};
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/agent/model_settings.ipp>
#endif
