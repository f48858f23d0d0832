#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/detail/core/ascii.hpp>

namespace paddock::detail {

/// Returns a model's name without what gateways put before it, as in "openai/gpt-5.6" or "us.anthropic.claude-opus-5".
/// Dots become hyphens, since Claude's versions are written in both ways.
inline std::string plain_model_name(std::string_view model) {
  std::string name = ascii::lower(model.substr(model.rfind('/') + 1));
  std::ranges::replace(name, '.', '-');
  for (const std::string_view family : {"gpt-", "claude-", "gemini-"}) {
    if (const auto at = name.find(family); at != std::string::npos) return name.substr(at);
  }
  return name;
}

/// Returns the most input tokens that a model takes at its base price: its input limit, or the size above which the
/// whole request costs more. Returns nothing for a model that paddock does not know.
inline std::optional<std::int64_t> base_price_input_limit(std::string_view model) {
  constexpr std::int64_t large_claude = 872'000;  // a window of a million, less the longest reply
  // The first matching prefix is used, so longer names come first.
  static constexpr auto known = std::to_array<std::pair<std::string_view, std::int64_t>>({
      {"gpt-5-3-codex-spark", 128'000},
      {"gpt-5", 272'000},  // This is the input limit of some, and the price step of those that take 922,000.
      {"gpt-6", 272'000},
      {"gpt-4-1106", 128'000},
      {"gpt-4-1", 1'047'576},
      {"gpt-4o", 128'000},
      {"gpt-oss", 131'072},
      {"o1-mini", 128'000},
      {"o1", 200'000},
      {"o3", 200'000},
      {"o4-mini", 200'000},
      {"codex-mini", 200'000},
      {"claude-haiku-5", 100'000},  // the price step
      {"claude-opus-4-6", large_claude},
      {"claude-opus-4-7", large_claude},
      {"claude-opus-4-8", large_claude},
      {"claude-opus-5", large_claude},
      {"claude-sonnet-4-6", large_claude},
      {"claude-sonnet-5", large_claude},
      {"claude-fable-5", large_claude},
      {"claude-mythos-5", large_claude},
      {"claude-", 200'000},
      {"gemini-", 200'000},  // the price step of the Pro models
  });
  const std::string name = plain_model_name(model);
  if (name.starts_with("gpt-") && ascii::contains(name, "-chat")) return 128'000;
  if (name.starts_with("gemini-") && ascii::contains(name, "-flash")) return 1'048'576;
  const auto found = std::ranges::find_if(known, [&](const auto& entry) { return name.starts_with(entry.first); });
  return found != known.end() ? std::optional(found->second) : std::nullopt;
}

}  // namespace paddock::detail
