#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include <paddock/stores/s3_bucket.hpp>

#include "support/local_service.hpp"

namespace support {

/// A real S3 server on loopback, `rclone serve s3`, with one bucket. It checks signatures.
/// Like any LocalService, it dies with the thread that started it.
class S3Server {
 public:
  static constexpr const char* bucket_name = "test-bucket";
  static constexpr const char* access_key_id = "PADDOCKTESTACCESSKEYID";
  static constexpr const char* secret_access_key = "paddock-test-secret-access-key";

  S3Server();

  /// Kills it.
  void stop() { service_.reset(); }
  /// Starts it again, with the same port and objects.
  void start();

  [[nodiscard]] std::string endpoint() const { return "http://127.0.0.1:" + std::to_string(port_); }
  [[nodiscard]] pd::S3Bucket bucket(const std::string& prefix = "") const;

  /// With these, `S3Bucket::from_env(url(prefix))` gives the same in another process.
  [[nodiscard]] std::map<std::string, std::string> variables() const;
  [[nodiscard]] static std::string url(const std::string& prefix = "");

  /// The file that holds an object. The server sees what a test writes there only after `start`.
  [[nodiscard]] std::filesystem::path file(const std::string& key) const { return folder_ / bucket_name / key; }

 private:
  TempDir folder_;
  int port_ = free_port();
  std::optional<LocalService> service_;
};

}  // namespace support
