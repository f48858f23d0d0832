#pragma once

#include <array>
#include <ctime>
#include <map>
#include <string>
#include <string_view>

#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/io/crypto.hpp>
#include <paddock/detail/io/http/url.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/stores/s3_bucket.hpp>

// AWS Signature Version 4, as S3 uses it.
namespace paddock::detail::s3 {

using Fields = std::map<std::string, std::string>;

inline std::string query_text(const Fields& query) {
  std::string text;
  for (const auto& [name, value] : query)
    text += concat({text.empty() ? "" : "&", percent_encode(name), "=", percent_encode(value)});
  return text;
}

struct Message {
  std::string_view method{};
  std::string path{};  ///< Escaped.
  Fields query{};
  Fields headers{};  ///< By lower-case name, with `host`.
  std::string_view body{};
};

/// Returns the message's headers together with those that sign it.
inline Fields signed_headers(const Message& message, const S3Credentials& credentials, std::string_view region,
                             std::time_t now) {
  const std::tm parts = os::utc_date(now);
  std::array<char, 32> buffer{};
  const std::string time(buffer.data(), std::strftime(buffer.data(), buffer.size(), "%Y%m%dT%H%M%SZ", &parts));
  const std::string body_hash = sha256(message.body).hex();
  Fields headers = message.headers;
  headers["x-amz-date"] = time;
  headers["x-amz-content-sha256"] = body_hash;
  if (!credentials.session_token.empty()) headers["x-amz-security-token"] = credentials.session_token.reveal();

  std::string lines;
  std::string names;
  for (const auto& [name, value] : headers) {
    lines += concat({name, ":", ascii::trim(value), "\n"});
    names += concat({names.empty() ? "" : ";", name});
  }
  const Digest request = sha256(concat({message.method, "\n", message.path, "\n", query_text(message.query), "\n",
                                        lines, "\n", names, "\n", body_hash}));

  const std::string scope = concat({time.substr(0, time.find('T')), "/", region, "/s3/aws4_request"});
  std::string key = "AWS4" + credentials.secret_access_key.reveal();
  for (std::string_view rest = scope; !rest.empty();) key = hmac_sha256(key, ascii::take_until(rest, "/")).view();
  const Digest signature = hmac_sha256(key, concat({"AWS4-HMAC-SHA256\n", time, "\n", scope, "\n", request.hex()}));
  headers["authorization"] = concat({"AWS4-HMAC-SHA256 Credential=", credentials.access_key_id.reveal(), "/", scope,
                                     ", SignedHeaders=", names, ", Signature=", signature.hex()});
  return headers;
}

}  // namespace paddock::detail::s3
