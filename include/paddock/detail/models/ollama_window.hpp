#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/core/json.hpp>
#include <paddock/detail/models/request_body.hpp>
#include <paddock/detail/models/server_options.hpp>
#include <paddock/net/http.hpp>

namespace paddock::detail {

/// Finds the context window with which Ollama has loaded a model. It depends on the server's settings and memory, and
/// only Ollama's own API tells it.
class OllamaWindow {
 public:
  explicit OllamaWindow(const ModelOptions& options) : options_(options) {}

  /// Call it after a reply, while the model is loaded. Returns nothing if the server does not say, or if the request is
  /// far from filling any window.
  [[nodiscard]] std::optional<std::int64_t> find(const WireRequest& wire, const Usage& usage) {
    constexpr std::int64_t few_tokens = 1024;
    constexpr std::size_t few_bytes = 4096;
    const bool is_small = usage.input_tokens < few_tokens && wire.request.input.wire().size() < few_bytes;
    if (is_small || is_unavailable_) return std::nullopt;
    try {
      HttpHeaders headers;
      add_server_headers(headers, options_, current_key(options_));
      const HttpResponse response =
          client().send({.method = "GET", .path = "/api/ps", .headers = headers, .stop = wire.request.stop});
      const Json list = response.ok() ? parse_json(response.body) : Json();
      is_unavailable_ = !member(list, "models").is_array();
      return window_in(member(list, "models"), wire.model);
    } catch (const HttpError&) {
      is_unavailable_ = true;
    } catch (const JsonError&) {
      is_unavailable_ = true;
    }
    return std::nullopt;
  }

 private:
  [[nodiscard]] HttpClient client() const {
    Url root = Url::parse(options_.base_url);
    root.path = root.path.substr(0, root.path.rfind("/v1"));
    HttpOptions http = options_.http;
    http.timeout = std::chrono::seconds(10);
    return HttpClient(std::move(root), std::move(http));
  }

  static std::optional<std::int64_t> window_in(const Json& models, std::string_view model) {
    for (const Json& loaded : models) {
      const std::string_view name = string_member(loaded, loaded.contains("name") ? "name" : "model");
      if (!ascii::same_ignoring_case(name, model) && !ascii::same_ignoring_case(name, concat({model, ":latest"})))
        continue;
      const Json& window = member(loaded, "context_length");
      if (window.is_number_integer() && window.get<std::int64_t>() > 0) return window.get<std::int64_t>();
    }
    return std::nullopt;
  }

  const ModelOptions& options_;
  std::atomic<bool> is_unavailable_ = false;
};

}  // namespace paddock::detail
