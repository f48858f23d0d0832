#pragma once

#include <algorithm>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/detail/models/model_call.hpp>
#include <paddock/detail/models/server_options.hpp>

namespace paddock::detail {

/// A model server, and what has been learnt about each of its models.
class ModelClient {
 public:
  ModelClient(const WireFormat& format, ModelOptions options)
      : model_is_named_(!options.model.empty()),
        endpoint_(make_endpoint(format, std::move(options))),
        first_quirks_(endpoint_.assuming(endpoint_.options.server, format.quirks)) {}

  ModelResponse respond(const ModelRequest& request) {
    const std::string& name = request.settings.model ? *request.settings.model : endpoint_.options.model;
    // A stored prompt names its own model, which the built-in default must not override.
    const bool leaves_choice = request.prompt != nullptr && !request.settings.model && !model_is_named_;
    Question question{request, leaves_choice ? std::string_view() : name, quirks_of(name)};
    ModelResponse response = ask(question, name);
    if (!question.defers_schema()) return response;

    if (!is_draft_answer(response)) {
      for (const Item& item : response.items) {
        if (request.stream && request.on_event && item.as<Message>() != nullptr) replay_deltas(item, request.on_event);
      }
      return response;
    }
    ModelRequest without_tools = request;
    without_tools.tools = {};
    Question last{without_tools, question.model, question.quirks};
    ModelResponse answer = ask(last, name);
    answer.usage += response.usage;
    return answer;
  }

  [[nodiscard]] ModelTraits traits() const {
    const std::string& name = endpoint_.options.model;
    return {.name = name, .server_compaction = !quirks_of(name).no_compaction};
  }

 private:
  static ModelEndpoint make_endpoint(const WireFormat& format, ModelOptions options) {
    options = with_server_settled(std::move(options));
    if (options.model.empty()) options.model = "gpt-5.6-luna";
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

  ModelResponse ask(Question& question, const std::string& name) {
    const Quirks before = question.quirks;
    ModelResponse response = ModelCall(endpoint_, question).run();
    // Only a guess that led to an answer is remembered.
    if (question.quirks != before) {
      const std::scoped_lock lock(mutex_);
      learnt_[name] = question.quirks;
    }
    const auto& limit = question.request.settings.max_output_tokens;
    if (question.quirks.hides_token_limit && limit && response.usage.output_tokens >= *limit) {
      response.stop_reason = StopReason::token_limit;
    }
    if (response.model.empty()) response.model = name;
    return response;
  }

  [[nodiscard]] Quirks quirks_of(const std::string& name) const {
    const std::scoped_lock lock(mutex_);
    const auto found = learnt_.find(name);
    return found != learnt_.end() ? found->second : first_quirks_;
  }

  const bool model_is_named_;
  const ModelEndpoint endpoint_;
  const Quirks first_quirks_;
  mutable std::mutex mutex_;
  std::map<std::string, Quirks> learnt_;
};

}  // namespace paddock::detail
