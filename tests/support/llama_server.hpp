#pragma once

#include <optional>
#include <string>

#include <paddock/agent/model_settings.hpp>
#include <paddock/models/options.hpp>

#include "support/local_service.hpp"

namespace support {

/// A real llama.cpp server with a tiny model of random weights, in which a byte is about a token. It tests the wire
/// format; what the model says is noise.
class LlamaServer {
 public:
  static constexpr int context_tokens = 8192;
  static constexpr const char* key = "llama-test-key";

  /// Calls `missing` unless llama-server is on PATH.
  LlamaServer();

  [[nodiscard]] std::string url() const { return origin_ + "/v1"; }
  [[nodiscard]] paddock::ModelOptions options() const {
    return {.base_url = url(), .api_key = key, .http = {.proxy = ""}};
  }
  [[nodiscard]] std::string log() const { return service_->output(); }

  /// Settings under which the model stops as soon as it may, after calling a tool if `calls_tool`.
  [[nodiscard]] static paddock::ModelSettings brief(bool calls_tool);
  /// Settings under which it answers "Done.", where it would say nothing.
  [[nodiscard]] static paddock::ModelSettings answering() {
    return {.tool_choice = paddock::ToolChoice{.mode = paddock::ToolChoice::Mode::none},
            .extra_body = {{"grammar", R"(root ::= "Done.")"}}};
  }

 private:
  TempDir folder_;
  std::string origin_;
  std::optional<LocalService> service_;
};

}  // namespace support
