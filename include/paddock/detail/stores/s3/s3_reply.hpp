#pragma once

#include <algorithm>
#include <array>
#include <ctime>
#include <iomanip>
#include <locale>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>

#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/net/http.hpp>
#include <paddock/stores/s3_bucket.hpp>

// Parses S3 responses. Their XML is flat and untrusted, so it is searched rather than built into a tree.
namespace paddock::detail::s3 {

/// Returns the content of the next element called `name`, and advances `xml` past it.
inline std::optional<std::string_view> take_element(std::string_view& xml, std::string_view name) {
  const auto start = xml.find(concat({"<", name, ">"}));
  const auto end = xml.find(concat({"</", name, ">"}), start);
  if (end == std::string_view::npos) return std::nullopt;
  const auto content = xml.substr(start, end - start).substr(name.size() + 2);
  xml.remove_prefix(end);
  return content;
}

/// Returns the text of the first element called `name`, or an empty string.
inline std::string text_of(std::string_view xml, std::string_view name) {
  constexpr auto entities = std::to_array<std::pair<std::string_view, char>>({{"&amp;", '&'},
                                                                              {"&lt;", '<'},
                                                                              {"&gt;", '>'},
                                                                              {"&quot;", '"'},
                                                                              {"&#34;", '"'},
                                                                              {"&apos;", '\''},
                                                                              {"&#39;", '\''}});
  std::string text;
  for (std::string_view rest = take_element(xml, name).value_or(""); !rest.empty();) {
    const auto* entity = std::ranges::find_if(entities, [&](const auto& row) { return rest.starts_with(row.first); });
    text += entity == entities.end() ? rest.front() : entity->second;
    rest.remove_prefix(entity == entities.end() ? 1 : entity->first.size());
  }
  return text;
}

inline std::optional<std::time_t> time_in(std::string_view text, const char* format) {
  std::istringstream stream{std::string(text)};
  stream.imbue(std::locale::classic());
  std::tm parts{};
  if (text.empty() || !(stream >> std::get_time(&parts, format))) return std::nullopt;
  return os::time_of_utc_date(parts);
}

/// Returns the time on the service's clock.
inline std::optional<std::time_t> date_of(const HttpResponse& response) {
  return time_in(response.header("date"), "%a, %d %b %Y %H:%M:%S");
}

inline bool is_transient(const HttpResponse& response) {
  const std::string code = text_of(response.body, "Code");
  return response.status == 408 || response.status == 429 || (response.status >= 500 && response.status != 501) ||
         code == "RequestTimeout" || code == "OperationAborted" || code == "IncompleteBody" ||
         code == "XAmzContentSHA256Mismatch";
}

struct Refusal {
  BucketError::Kind kind;
  std::string cause;
};

inline Refusal refusal_in(const HttpResponse& response) {
  using Kind = BucketError::Kind;
  const std::string code = text_of(response.body, "Code");
  const auto is = [&](std::initializer_list<std::string_view> codes) { return std::ranges::count(codes, code) > 0; };
  if (is({"RequestTimeTooSkewed"})) {
    const auto date = date_of(response);
    const std::string by = date ? concat({" by ", std::to_string(std::abs(std::time(nullptr) - *date)), " s"}) : "";
    return {Kind::clock_skew, "this machine's clock differs from the service's" + by};
  }
  if (is({"NoSuchBucket"})) return {Kind::missing, "there is no such bucket"};
  if (is({"ExpiredToken", "TokenRefreshRequired"})) return {Kind::credentials, "the credentials have expired"};
  if (response.status == 401 ||
      is({"InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken", "InvalidSecurity"})) {
    return {Kind::credentials, "the credentials are wrong"};
  }
  std::string region(response.header("x-amz-bucket-region"));
  if (region.empty()) region = text_of(response.body, "Region");
  if (response.status / 100 == 3 || is({"AuthorizationHeaderMalformed", "IllegalLocationConstraintException"})) {
    return {Kind::wrong_region, "the bucket is in " + (region.empty() ? "another region" : "the region " + region)};
  }
  if (response.status == 403) return {Kind::denied, "the credentials do not allow it"};
  return {Kind::other, "the service refused"};
}

}  // namespace paddock::detail::s3
