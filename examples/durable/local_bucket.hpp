#pragma once

#include <string>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/stores/s3_bucket.hpp>

#include "service.hpp"

namespace fleet {

/// A bucket on loopback, served by `rclone`.
class LocalBucket {
 public:
  static constexpr const char* url = "s3://runs";

  LocalBucket() : server_(command(), {}, folder_.path() / "log") {
    server_.await_start([&] { return request("GET", local_url(port_)).status != 0; });
  }

  [[nodiscard]] pd::S3Bucket bucket() const {
    return {.name = "runs", .endpoint = local_url(port_), .credentials = {access_key, secret_}};
  }

  /// With these, `S3Bucket::from_env(url)` gives the same.
  [[nodiscard]] Variables variables() const {
    return {{"AWS_ACCESS_KEY_ID", access_key},
            {"AWS_SECRET_ACCESS_KEY", secret_},
            {"AWS_SESSION_TOKEN", ""},
            {"AWS_ENDPOINT_URL_S3", local_url(port_)}};
  }

 private:
  static constexpr const char* access_key = "LOCALBUCKETACCESSKEY";

  [[nodiscard]] std::vector<std::string> command() const {
    const fs::path data = folder_.path() / "data";
    fs::create_directories(data / "runs");
    return {
        "rclone",    "serve",        "s3",          data, "--auth-key", access_key + ("," + secret_),        "--config",
        "/dev/null", "--no-cleanup", "--etag-hash", "",   "--addr",     "127.0.0.1:" + std::to_string(port_)};
  }

  Scratch folder_;
  std::uint16_t port_ = free_port();
  std::string secret_ = pd::detail::random_hex(32);
  Service server_;
};

}  // namespace fleet
