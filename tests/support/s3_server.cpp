#include "support/s3_server.hpp"

namespace support {

S3Server::S3Server() {
  std::filesystem::create_directory(folder_ / bucket_name);
  start();
}

void S3Server::start() {
  stop();
  const std::string keys = std::string(access_key_id) + "," + secret_access_key;
  const std::vector<std::string> command{"rclone",
                                         "serve",
                                         "s3",
                                         folder_.path(),
                                         "--auth-key",
                                         keys,
                                         "--config",
                                         "/dev/null",
                                         "--no-cleanup",
                                         "--etag-hash",
                                         "",
                                         "--addr",
                                         "127.0.0.1:" + std::to_string(port_)};
  service_.emplace(command, [&] { return answers(endpoint()); });
}

pd::S3Bucket S3Server::bucket(const std::string& prefix) const {
  return {
      .name = bucket_name, .prefix = prefix, .endpoint = endpoint(), .credentials = {access_key_id, secret_access_key}};
}

std::map<std::string, std::string> S3Server::variables() const {
  return {{"AWS_ACCESS_KEY_ID", access_key_id},
          {"AWS_SECRET_ACCESS_KEY", secret_access_key},
          {"AWS_SESSION_TOKEN", ""},
          {"AWS_REGION", "us-east-1"},
          {"AWS_ENDPOINT_URL", endpoint()},
          {"AWS_ENDPOINT_URL_S3", endpoint()}};
}

std::string S3Server::url(const std::string& prefix) { return std::string("s3://") + bucket_name + "/" + prefix; }

}  // namespace support
