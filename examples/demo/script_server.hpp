#pragma once

#include <string>
#include <thread>

namespace demo {

/// Stands in for a model: a Responses server on loopback that gives fixed replies, one for each request.
class ScriptServer {
 public:
  ScriptServer();
  ~ScriptServer();
  ScriptServer(const ScriptServer&) = delete;
  ScriptServer& operator=(const ScriptServer&) = delete;

  [[nodiscard]] const std::string& url() const { return url_; }

 private:
  int listener_;
  std::string url_;
  std::jthread thread_;
};

}  // namespace demo
