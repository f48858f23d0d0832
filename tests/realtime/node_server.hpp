#pragma once

#include <filesystem>
#include <string>

#include <paddock/net/http.hpp>

#include "support/local_service.hpp"

/// One of this folder's Node scripts, serving `wss` with a certificate of its own.
class NodeServer {
 public:
  explicit NodeServer(const std::string& name)
      : service_({"node", script(name), folder_.path()}, [&] { return std::filesystem::exists(folder_ / "port"); }) {}

  static std::string script(const std::string& name) {
    (void)support::node_package("ws");
    return PADDOCK_SOURCE_DIR "/tests/realtime/" + name;
  }

  [[nodiscard]] std::string url(const std::string& path = "") const {
    return "wss://127.0.0.1:" + support::read_file(folder_ / "port") + path;
  }
  [[nodiscard]] pd::HttpOptions http() const { return {.ca_file = folder_ / "ca.pem", .proxy = ""}; }
  [[nodiscard]] const support::TempDir& folder() const { return folder_; }

  void wait_for_output(const std::string& text) const {
    support::wait_until([&] { return service_.output().find(text) != std::string::npos; });
  }

 private:
  support::TempDir folder_;
  support::LocalService service_;
};
