#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include <paddock/detail/core/ascii.hpp>

// Reads the sizes that servers state when they refuse a request as too long.

namespace paddock::detail {

/// Returns the number that follows `phrase` in `text`, as in "limit 30000", "limit: 30,000" or "allowed (30000)".
inline std::optional<std::int64_t> number_after(std::string_view text, std::string_view phrase) {
  for (auto at = text.find(phrase); at != std::string_view::npos; at = text.find(phrase, at + 1)) {
    const std::string_view rest = ascii::trim(text.substr(at + phrase.size(), 32), " (:=");
    std::string digits(rest.substr(0, rest.find_first_not_of("0123456789,")));
    std::erase(digits, ',');
    std::int64_t number = 0;
    const auto read = std::from_chars(digits.data(), digits.data() + digits.size(), number);
    if (read.ec == std::errc() && number > 0) return number;
  }
  return std::nullopt;
}

/// Whether a rate limit's message says that this one request is above a limit on tokens, so that no wait will help.
inline bool exceeds_token_rate_alone(std::string_view message) {
  const std::string text = ascii::lower(message);
  if (!ascii::contains(text, "token") || ascii::contains(text, "on output tokens")) return false;
  const auto limit = number_after(text, "limit");
  const auto requested = number_after(text, "requested");
  const bool is_rate = ascii::contains(text, "per min") || ascii::contains(text, "tpm");
  if (is_rate && limit && requested && *requested > *limit) return true;
  return ascii::contains(text, "request too large") && !number_after(text, "used");
}

/// Returns the limit in a message such as Anthropic's "would exceed the rate limit of 30,000 input tokens per minute".
inline std::optional<std::int64_t> input_token_rate_in(std::string_view message) {
  const std::string text = ascii::lower(message);
  const auto unit = text.find(" input tokens per minute");
  if (unit == std::string::npos) return std::nullopt;
  const std::string_view before = std::string_view(text).substr(0, unit);
  const auto lead = before.rfind(" of ");
  return lead == std::string_view::npos ? std::nullopt : number_after(before.substr(lead), " of");
}

/// Returns the limit in a message about a request that is too long.
inline std::optional<std::int64_t> token_limit_in(std::string_view message) {
  const std::string text = ascii::lower(message);
  for (const std::string_view phrase :
       {"context length is", "context length is only", "context length of", "context length", "context window of",
        "context size", "model length of", "max_model_len", "tokens allowed", ">", "limit of", "limit is", "limit",
        "for model with"}) {
    if (const auto limit = number_after(text, phrase)) return limit;
  }
  return std::nullopt;
}

}  // namespace paddock::detail
