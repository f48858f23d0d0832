#pragma once

#include <algorithm>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/detail/models/model_call.hpp>
#include <paddock/detail/models/ollama_window.hpp>
#include <paddock/detail/models/server_options.hpp>

namespace paddock::detail {

/// A model server, and what has been learned about each of its models.
class ModelClient {
 public:
  ModelClient(const WireFormat& format, ModelOptions options)
      : model_is_named_(!options.model.empty()),
        endpoint_(make_endpoint(format, std::move(options))),
        first_quirks_(endpoint_.quirks_for(endpoint_.options.server, format.quirks)) {}

  ModelResponse respond(const ModelRequest& request) {
    const std::string& name = request.settings.model ? *request.settings.model : endpoint_.options.model;
    // A stored prompt names its own model, which the built-in default must not override.
    const bool omits_model = request.prompt != nullptr && !request.settings.model && !model_is_named_;
    WireRequest wire{request, omits_model ? std::string_view() : name, quirks_of(name)};
    ModelResponse response = ask(wire, name);
    if (!wire.defers_schema()) return response;

    if (!is_draft_answer(response)) {
      for (const Item& item : response.items) {
        if (request.stream && request.on_event && item.as<Message>() != nullptr) replay_deltas(item, request.on_event);
      }
      return response;
    }
    ModelRequest without_tools = request;
    without_tools.tools = {};
    WireRequest last{without_tools, wire.model, wire.quirks};
    ModelResponse answer = ask(last, name);
    answer.usage += response.usage;
    return answer;
  }

  [[nodiscard]] ModelTraits traits() const {
    const std::string& name = endpoint_.options.model;
    const Quirks quirks = quirks_of(name);
    return {.name = name, .server_compaction = !quirks.no_compaction, .server_tool_search = quirks.searches_tools()};
  }

 private:
  static ModelEndpoint make_endpoint(const WireFormat& format, ModelOptions options) {
    options = with_server_resolved(std::move(options), format.vendor);
    if (options.model.empty()) options.model = format.vendor.model;
    HttpClient http(options.base_url, options.http);
    return {format, std::move(options), std::move(http)};
  }

  static bool is_draft_answer(const ModelResponse& response) {
    const auto calls_or_refuses = [](const Item& item) {
      const auto* message = item.as<Message>();
      return item.as<ToolCall>() != nullptr || (message != nullptr && !message->refusal.empty());
    };
    return response.stop_reason == StopReason::complete && std::ranges::none_of(response.items, calls_or_refuses);
  }

  ModelResponse ask(WireRequest& wire, const std::string& name) {
    const Quirks before = wire.quirks;
    ModelResponse response = call(wire, name);
    // Quirks are remembered only once a request with them has succeeded.
    if (wire.quirks != before) {
      const std::scoped_lock lock(mutex_);
      learned_[name] = wire.quirks;
    }
    const auto& limit = wire.request.settings.max_output_tokens;
    if (wire.quirks.hides_token_limit && limit && response.usage.output_tokens >= *limit) {
      response.stop_reason = StopReason::token_limit;
    }
    if (response.model.empty()) response.model = name;
    response.may_drop_input = wire.quirks.may_drop_input;
    if (wire.quirks.lists_windows) response.context_window = ollama_window_.find(wire, response.usage);
    return response;
  }

  /// Streams a reply that may be long, which says nothing of the next. A time-out does, even if the call then fails.
  ModelResponse call(WireRequest& wire, const std::string& name) {
    const bool just_once = !wire.streams() && !wire.quirks.refuses_stream &&
                           expects_long_reply(wire.request.settings, name, endpoint_.options.http.idle_timeout);
    wire.quirks.needs_stream |= just_once;
    try {
      ModelResponse response = ModelCall(endpoint_, wire).run();
      if (just_once) wire.quirks.needs_stream = false;
      return response;
    } catch (const ModelTimeoutError&) {
      Quirks known = quirks_of(name);
      known.needs_stream = wire.quirks.needs_stream;
      const std::scoped_lock lock(mutex_);
      learned_[name] = known;
      throw;
    }
  }

  [[nodiscard]] Quirks quirks_of(const std::string& name) const {
    const std::scoped_lock lock(mutex_);
    const auto found = learned_.find(name);
    return found != learned_.end() ? found->second : endpoint_.quirks_for(name, first_quirks_);
  }

  const bool model_is_named_;
  const ModelEndpoint endpoint_;
  const Quirks first_quirks_;
  OllamaWindow ollama_window_{endpoint_.options};
  mutable std::mutex mutex_;
  std::map<std::string, Quirks> learned_;
};

}  // namespace paddock::detail
