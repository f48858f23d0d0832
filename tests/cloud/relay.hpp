#pragma once

#include <algorithm>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include <paddock/net/http.hpp>

#include "support/loopback_server.hpp"
#include "support/s3_server.hpp"

namespace cloud_test {

/// Stands before an S3 server, notes each request, and may answer in its place.
class Relay {
 public:
  /// Returns whether it has answered.
  using Meddler = std::function<bool(const support::ReceivedRequest&, support::Peer&)>;

  explicit Relay(const support::S3Server& s3)
      : s3_(s3), upstream_(s3.endpoint(), {.proxy = ""}), server_([this](support::Peer& peer) { serve(peer); }) {}

  [[nodiscard]] pd::S3Bucket bucket(const std::string& prefix = "") const {
    pd::S3Bucket bucket = s3_.bucket(prefix);
    bucket.endpoint = server_.url();
    return bucket;
  }

  void meddle(Meddler meddler) {
    const std::lock_guard lock(mutex_);
    meddler_ = std::move(meddler);
  }

  /// Forgets the requests so far, and gives them as "METHOD target". Those for leases go by the clock, and are left
  /// out.
  std::vector<std::string> take_requests() {
    const std::lock_guard lock(mutex_);
    std::erase_if(requests_, [](const std::string& line) { return line.find("lease-") != std::string::npos; });
    return std::exchange(requests_, {});
  }

 private:
  void serve(support::Peer& peer) {
    while (const auto request = peer.read_request()) {
      std::unique_lock lock(mutex_);
      requests_.push_back(request->method + " " + request->target);
      const Meddler meddler = meddler_;
      lock.unlock();
      if (meddler && meddler(*request, peer)) continue;
      pd::detail::HttpHeaders headers(request->headers.begin(), request->headers.end());
      std::erase_if(headers, [](const auto& header) { return header.first == "expect"; });
      const auto reply = upstream_.send({.method = request->method,
                                         .path = request->target,
                                         .headers = headers,
                                         .body = {request->body},
                                         .repeatable = true});
      std::string kept;
      for (const char* name : {"Date", "Last-Modified", "Content-Range"}) {
        if (!reply.header(name).empty()) kept.append(name).append(": ").append(reply.header(name)).append("\r\n");
      }
      if (request->method == "HEAD") {
        const std::string length(reply.header("content-length"));
        peer.send("HTTP/1.1 " + std::to_string(reply.status) +
                  " Head\r\nContent-Length: " + (length.empty() ? "0" : length) + "\r\n" + kept + "\r\n");
      } else {
        peer.respond(reply.status == 204 ? 200 : reply.status, reply.body, kept);
      }
    }
  }

  const support::S3Server& s3_;
  pd::detail::HttpClient upstream_;
  std::mutex mutex_;
  std::vector<std::string> requests_;
  Meddler meddler_;
  support::LoopbackServer server_;
};

inline std::string s3_error(const std::string& code, const std::string& more = "") {
  return "<?xml version=\"1.0\"?><Error><Code>" + code + "</Code><Message>No.</Message>" + more + "</Error>";
}

}  // namespace cloud_test
