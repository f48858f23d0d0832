#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include <paddock/detail/core/ascii.hpp>

// What each Claude model accepts. A model newer than those known here is taken to be like the newest of its family.

namespace paddock::detail::anthropic {

enum class Thinking : std::uint8_t { never, by_budget, adaptive };

/// How a request asks a model not to think.
enum class ThinkingOff : std::uint8_t { by_default, disabled, between_tools, impossible };

/// The defaults are for a name that is not Claude's, as on a local server.
struct ModelFacts {
  std::optional<std::int64_t> max_output_tokens{};
  Thinking thinking = Thinking::by_budget;
  ThinkingOff thinking_off = ThinkingOff::by_default;
  int sampling_settings = 2;  ///< How many of `temperature` and `top_p` it takes at once.
  bool xhigh_effort = false;
  bool strict_schemas = true;
  bool forced_tool_choice = true;
  bool tool_search = true;
  bool binds_thinking = false;
};

/// Returns 46 for `claude-opus-4-6`, 35 for `claude-3-5-haiku-20241022`, and 0 if the name has no version.
inline int version_in(std::string_view name) {
  int version = 0;
  while (!name.empty()) {
    const std::string_view word = ascii::take_until(name, "-.@:[");
    const bool is_digit = word.size() == 1 && ascii::is_digit(word.front());
    if (version != 0) return is_digit ? version + (word.front() - '0') : version;
    if (is_digit) version = (word.front() - '0') * 10;
  }
  return version;
}

inline std::int64_t output_limit_of(int version, bool opus) {
  if (version >= 46) return 128'000;
  if (version >= 37) return opus && version < 45 ? 32'000 : 64'000;
  return version >= 35 ? 8192 : 4096;
}

/// Gateways put a prefix before the name, as in `anthropic/claude-sonnet-4.5`.
inline ModelFacts facts_of(std::string_view model) {
  const auto at = model.find("claude-");
  if (at == std::string_view::npos) return {};
  const auto is = [&](std::string_view family) { return ascii::contains(model, family); };
  const bool always_thinks = is("fable") || is("mythos");
  const int version = is("mythos-preview") ? 50 : version_in(model.substr(at));
  if (version == 0) return {};

  ModelFacts facts{.max_output_tokens = output_limit_of(version, is("opus")),
                   .xhigh_effort = version >= 47,
                   .strict_schemas = version >= 41,
                   .forced_tool_choice = is("haiku") || version < (always_thinks ? 51 : 55),
                   .tool_search = version >= 45,
                   .binds_thinking = !is("mythos") && version >= (always_thinks ? 51 : 55)};
  if (version < 37) facts.thinking = Thinking::never;
  if (version >= 46) facts.thinking = Thinking::adaptive;
  if (version >= 41) facts.sampling_settings = version >= 47 ? 0 : 1;
  if (version >= 50) {
    const bool can_disable = !always_thinks && version < (is("haiku") ? 56 : 55);
    facts.thinking_off = can_disable ? ThinkingOff::disabled : ThinkingOff::impossible;
    if (is("sonnet") && version == 55) facts.thinking_off = ThinkingOff::between_tools;
  }
  return facts;
}

}  // namespace paddock::detail::anthropic
