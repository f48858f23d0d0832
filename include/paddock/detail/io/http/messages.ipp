#pragma once

#include <paddock/detail/io/http/messages.hpp>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <ctime>

#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/net/error.hpp>

namespace paddock::detail {

PADDOCK_INLINE Duration wait_of_milliseconds(double milliseconds) {
  constexpr double year = 365.0 * 24 * 3600 * 1000;
  return std::chrono::ceil<Duration>(std::chrono::duration<double, std::milli>(std::clamp(milliseconds, 0.0, year)));
}

PADDOCK_INLINE void check_response_size(std::size_t bytes, std::size_t limit) {
  if (bytes <= limit) return;
  throw HttpError(HttpError::Kind::malformed,
                  concat({"the response is larger than the limit of ", std::to_string(limit), " bytes"}));
}

PADDOCK_INLINE std::string_view HttpResponse::header(std::string_view name) const {
  for (const auto& [key, value] : headers) {
    if (ascii::same_ignoring_case(key, name)) return value;
  }
  return {};
}

PADDOCK_INLINE std::optional<Duration> HttpResponse::retry_after() const {
  for (const auto& [name, unit] : {std::pair{"retry-after-ms", 1.0}, std::pair{"retry-after", 1000.0}}) {
    const std::string_view text = header(name);
    double count = 0;
    const auto parsed = std::from_chars(text.data(), text.data() + text.size(), count);
    if (parsed.ec == std::errc{} && count >= 0) return wait_of_milliseconds(count * unit);
  }
  const std::string text(header("retry-after"));
  for (const char* form : {"%a, %d %b %Y %T GMT", "%A, %d-%b-%y %T GMT", "%a %b %d %T %Y"}) {
    const auto date = os::parse_utc_date(text, form);
    if (!date) continue;
    return wait_of_milliseconds(std::difftime(*date, std::time(nullptr)) * 1000);
  }
  return std::nullopt;
}

PADDOCK_INLINE std::string basic_authorization(const Secret& credentials) {
  const std::string& pair = credentials.reveal();
  return "Basic " + to_base64(ascii::contains(pair, ":") ? pair : pair + ":");
}

}  // namespace paddock::detail
