#pragma once

#include <paddock/stores/s3_bucket.hpp>

#include <algorithm>

#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/io/http/url.hpp>
#include <paddock/stores/limits.hpp>

namespace paddock {
namespace detail {

inline constexpr std::string_view host_label_characters = "abcdefghijklmnopqrstuvwxyz0123456789-";

PADDOCK_INLINE void check_cloud_name(std::string_view name, std::string_view what) {
  if (name.empty()) throw UserError(concat({what, " is empty"}));
  const std::string allowed = concat({host_label_characters, "._"});
  if (name.size() <= limits::bucket_name_bytes && ascii::lower(name).find_first_not_of(allowed) == std::string::npos &&
      !name.starts_with('.') && !name.starts_with('-')) {
    return;
  }
  throw UserError(concat({what, " '", printable(abridge(name, 100)), "' must be at most ",
                          std::to_string(limits::bucket_name_bytes),
                          " letters, digits, '.', '_' and '-', and not begin with '.' or '-'"}));
}

PADDOCK_INLINE std::string checked_cloud_prefix(std::string_view prefix) {
  const auto refuse = [given = prefix](std::string_view fault) {
    return UserError(concat({"the prefix '", printable(abridge(given, 100)), "' ", fault}));
  };
  if (prefix.starts_with('/')) prefix.remove_prefix(1);
  if (prefix.ends_with('/')) prefix.remove_suffix(1);
  if (prefix.size() > limits::bucket_prefix_bytes) {
    throw refuse(concat({"is longer than ", std::to_string(limits::bucket_prefix_bytes), " bytes"}));
  }
  if (to_utf8(prefix) != prefix || std::ranges::any_of(prefix, [](unsigned char c) { return c < ' ' || c == 0x7f; })) {
    throw refuse("holds a control character, or is not UTF-8");
  }
  const std::string framed = concat({"/", prefix, "/"});
  for (const std::string_view odd : {"//", "/./", "/../"}) {
    if (!prefix.empty() && ascii::contains(framed, odd)) throw refuse("has a part that is empty, '.' or '..'");
  }
  return std::string(prefix);
}

PADDOCK_INLINE void check_cloud_endpoint(std::string_view endpoint) {
  const Url url = Url::parse(endpoint, "the endpoint");
  if (!url.credentials.empty() || !url.query.empty())
    throw UserError("the endpoint may not hold a password or a query");
}

PADDOCK_INLINE S3Bucket checked_bucket(S3Bucket bucket) {
  using Addressing = S3Bucket::Addressing;
  check_cloud_name(bucket.name, "the bucket's name");
  check_cloud_name(bucket.region, "the region");
  bucket.prefix = checked_cloud_prefix(bucket.prefix);
  if (bucket.credentials.access_key_id.empty() != bucket.credentials.secret_access_key.empty()) {
    throw UserError("a bucket's credentials need both an access key id and a secret access key");
  }
  if (bucket.addressing == Addressing::automatic) {
    // A certificate's wildcard covers one label.
    const bool is_label = bucket.name.find_first_not_of(host_label_characters) == std::string::npos;
    bucket.addressing = bucket.endpoint.empty() && is_label ? Addressing::virtual_host : Addressing::path;
  }
  if (bucket.endpoint.empty()) {
    const std::string_view country = bucket.region.starts_with("cn-") ? ".cn" : "";
    bucket.endpoint = concat({"https://s3.", bucket.region, ".amazonaws.com", country});
  }
  check_cloud_endpoint(bucket.endpoint);
  return bucket;
}

inline std::string first_variable_of(const char* preferred, const char* other) {
  const std::string value = ascii::variable(preferred);
  return value.empty() ? ascii::variable(other) : value;
}

}  // namespace detail

PADDOCK_INLINE S3Bucket S3Bucket::from_env(std::string_view url) {
  namespace ascii = detail::ascii;
  constexpr std::string_view scheme = "s3://";
  if (!url.starts_with(scheme)) throw UserError("a bucket's URL has the form s3://bucket or s3://bucket/prefix");
  url.remove_prefix(scheme.size());
  const auto required = [](const char* variable) {
    Secret value = ascii::variable(variable);
    if (value.empty()) throw UserError(detail::concat({"set ", variable, " to reach the bucket"}));
    return value;
  };
  S3Bucket bucket{.name = std::string(ascii::take_until(url, "/"))};
  bucket.prefix = url;
  if (auto region = detail::first_variable_of("AWS_REGION", "AWS_DEFAULT_REGION"); !region.empty()) {
    bucket.region = std::move(region);
  }
  bucket.endpoint = detail::first_variable_of("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL");
  bucket.credentials = {required("AWS_ACCESS_KEY_ID"), required("AWS_SECRET_ACCESS_KEY"),
                        ascii::variable("AWS_SESSION_TOKEN")};
  bucket.ca_file = ascii::variable("AWS_CA_BUNDLE");
  return bucket;
}

PADDOCK_INLINE S3Bucket r2_bucket(std::string_view account_id, std::string name, S3Credentials credentials,
                                  std::string prefix) {
  detail::check_cloud_name(account_id, "the account's id");
  return {std::move(name), std::move(prefix), "auto",
          detail::concat({"https://", account_id, ".r2.cloudflarestorage.com"}), std::move(credentials)};
}

}  // namespace paddock
