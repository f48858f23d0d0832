#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include <paddock/core/config.hpp>
#include <paddock/core/error.hpp>
#include <paddock/core/secret.hpp>

namespace paddock {

struct S3Credentials {
  Secret access_key_id{};
  Secret secret_access_key{};
  Secret session_token{};  ///< For temporary credentials.
};

/// A place in Amazon S3, or in a service with its interface, such as R2 or Google Cloud Storage.
struct S3Bucket {
  enum class Addressing : std::uint8_t {
    automatic,    ///< In the host name on Amazon S3, if the name allows it, and otherwise in the path.
    path,         ///< https://host/bucket/key
    virtual_host  ///< https://bucket.host/key
  };

  std::string name{};
  std::string prefix{};  ///< A folder in the bucket.
  std::string region = "us-east-1";
  std::string endpoint{};  ///< An http or https URL. By default, Amazon's for the region.
  S3Credentials credentials{};
  Addressing addressing = Addressing::automatic;
  std::filesystem::path ca_file{};  ///< PEM certificates to trust in place of the system's.

  /// `url` is `s3://bucket/prefix`. The rest comes from AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_SESSION_TOKEN,
  /// AWS_REGION or AWS_DEFAULT_REGION, AWS_ENDPOINT_URL_S3 or AWS_ENDPOINT_URL, and AWS_CA_BUNDLE. It reads no file and
  /// contacts no metadata service. Throws UserError if a key is missing.
  [[nodiscard]] static PADDOCK_INLINE S3Bucket from_env(std::string_view url);
};

/// Returns the settings for a Cloudflare R2 bucket in the given account.
[[nodiscard]] PADDOCK_INLINE S3Bucket r2_bucket(std::string_view account_id, std::string name,
                                                S3Credentials credentials, std::string prefix = {});

/// The service refused a request, and would refuse it again. Transient failures throw StoreUnavailableError instead.
class BucketError : public StoreError {
 public:
  enum class Kind : std::uint8_t {
    credentials,   ///< The keys are wrong or have expired.
    denied,        ///< They do not allow the request.
    missing,       ///< There is no such bucket.
    wrong_region,  ///< The bucket is in another region, or behind another endpoint.
    clock_skew,    ///< This machine's clock is too far from the service's.
    untrusted,     ///< TLS failed.
    other          ///< Any other refusal, or a response that is not from S3.
  };

  BucketError(Kind kind, const std::string& message) : StoreError(message), kind_(kind) {}

  [[nodiscard]] Kind kind() const noexcept { return kind_; }

 private:
  Kind kind_;
};

namespace detail {

/// Validates `bucket`, trims the slashes from its prefix, and fills in its endpoint and addressing. Throws UserError.
PADDOCK_INLINE S3Bucket checked_bucket(S3Bucket bucket);

/// Throws UserError unless `name` is one word of letters, digits, `.`, `_` and `-`.
PADDOCK_INLINE void check_cloud_name(std::string_view name, std::string_view what);

/// Returns `prefix` without slashes at its ends. Throws UserError if a service or a tool could misread it.
PADDOCK_INLINE std::string checked_cloud_prefix(std::string_view prefix);

/// Throws UserError unless `endpoint` is a URL without a password or a query.
PADDOCK_INLINE void check_cloud_endpoint(std::string_view endpoint);

}  // namespace detail
}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/stores/s3/s3_bucket.ipp>
#endif
