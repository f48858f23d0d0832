#pragma once

#include <cstdint>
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

  /// A `brief` model stops as soon as it may, after a call if one is forced, with no `logit_bias` to make it.
  enum class Habit : std::uint8_t { rambling, brief };

  /// Calls `missing` unless llama-server is on PATH.
  explicit LlamaServer(Habit habit = Habit::rambling);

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
