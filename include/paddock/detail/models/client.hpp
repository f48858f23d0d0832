#pragma once

#include <algorithm>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/models/ollama_window.hpp>
#include <paddock/detail/models/recovery/run_memory.hpp>
#include <paddock/detail/models/server_options.hpp>
#include <paddock/detail/models/spent_usage.hpp>

namespace paddock::detail {

/// A model server, and what has been learned about each of its models.
class ModelClient {
 public:
  ModelClient(const WireFormat& format, ModelOptions options)
      : model_is_named_(!options.model.empty()),
        endpoint_(make_endpoint(format, std::move(options))),
        first_quirks_(endpoint_.quirks_for(endpoint_.options.server, format.quirks)) {}

  ModelResponse respond(const ModelRequest& request) {
    recovery::Accepted first = ask(request);
    ModelResponse& response = first.response;
    if (!first.deferred_schema) return std::move(response);

    if (!is_draft_answer(response)) {
      for (const Item& item : response.items) {
        if (request.stream && request.on_event && item.as<Message>() != nullptr) replay_deltas(item, request.on_event);
      }
      return std::move(response);
    }
    std::vector<Repair> repairs(request.repairs.begin(), request.repairs.end());
    repairs.insert(repairs.end(), response.repairs.begin(), response.repairs.end());
    ModelRequest without_tools = request;
    without_tools.tools = {};
    without_tools.repairs = repairs;
    ModelResponse answer;
    try {
      answer = ask(without_tools).response;
    } catch (Error& error) {
      rethrow_with_usage(error, response.usage);
    }
    answer.usage += response.usage;
    answer.repairs.insert(answer.repairs.begin(), response.repairs.begin(), response.repairs.end());
    return answer;
  }

  [[nodiscard]] ModelTraits traits() const {
    const std::string& name = endpoint_.options.model;
    const Learned known = learned_about(name);
    const Quirks quirks = recovery::with_quirks_in(known.changes, known.quirks);
    return {.name = name, .server_compaction = !quirks.no_compaction, .server_tool_search = quirks.searches_tools()};
  }

 private:
  /// What holds for a model whichever run asks it.
  struct Learned {
    Quirks quirks;
    recovery::Changes changes{};
  };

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

  /// A shorter history helps with too many bytes as it does with too many tokens.
  static void throw_as_too_long_if_too_large(const ModelServerError& error) {
    constexpr int too_many_bytes = 413;
    if (error.status() != too_many_bytes || dynamic_cast<const ContextLengthError*>(&error) != nullptr) return;
    const auto too_long = [&] { return ContextLengthError(error.what(), error.status(), error.code()); };
    if (const auto* spent = dynamic_cast<const SpentUsage*>(&error)) {
      throw ErrorWithUsage<ContextLengthError>(too_long(), spent->usage);
    }
    throw too_long();
  }

  recovery::Accepted ask(const ModelRequest& request) {
    const std::string& name = request.settings.model ? *request.settings.model : endpoint_.options.model;
    // A stored prompt names its own model, which the built-in default must not override.
    const bool omits_model = request.prompt != nullptr && !request.settings.model && !model_is_named_;
    const std::string_view model = omits_model ? std::string_view() : name;
    const Learned known = learned_about(name);
    const recovery::RunMemory memory(request, name, server_);

    // A reply that may be long is streamed, which says nothing of the next. A time-out does, even if the call fails.
    Quirks quirks = known.quirks;
    const bool streams_once = !request.stream && !quirks.needs_stream &&
                              expects_long_reply(request.settings, name, endpoint_.options.http.idle_timeout);
    quirks.needs_stream |= streams_once;
    recovery::Sender sender(endpoint_, model, quirks);
    recovery::Recovered reply;
    try {
      reply = recovery::send_and_recover(sender, request, memory.changes_with(known.changes));
    } catch (const ModelTimeoutError&) {
      learn(name, sender.quirks(), {});
      throw;
    } catch (const ModelServerError& error) {
      throw_as_too_long_if_too_large(error);
      throw;
    }
    quirks = sender.quirks();
    if (streams_once) quirks.needs_stream = false;
    if (quirks != known.quirks || !reply.findings.empty()) learn(name, quirks, reply.findings);

    ModelResponse& response = reply.accepted.response;
    response.repairs = memory.news(reply, known.changes);
    if (response.model.empty()) response.model = name;
    response.may_drop_input = quirks.may_drop_input;
    if (quirks.lists_windows) response.context_window = ollama_window_.find({request, model, quirks}, response.usage);
    return std::move(reply.accepted);
  }

  /// A run's saved repairs are untrusted, so only what this client has found itself is kept for other runs.
  void learn(const std::string& name, const Quirks& quirks, std::span<const recovery::Finding> findings) {
    const std::scoped_lock lock(mutex_);
    Learned& known = learned_[name];
    known.quirks = quirks;
    for (const recovery::Finding& finding : findings) {
      if (recovery::is_about_server(finding.change)) known.changes.insert(finding.change);
    }
  }

  [[nodiscard]] Learned learned_about(const std::string& name) const {
    const std::scoped_lock lock(mutex_);
    const auto found = learned_.find(name);
    return found != learned_.end() ? found->second : Learned{endpoint_.quirks_for(name, first_quirks_)};
  }

  const bool model_is_named_;
  const ModelEndpoint endpoint_;
  const Quirks first_quirks_;
  const std::string server_ = concat({endpoint_.format.name, " at ", endpoint_.http.url().endpoint()});
  OllamaWindow ollama_window_{endpoint_.options};
  mutable std::mutex mutex_;
  std::map<std::string, Learned> learned_;
};

}  // namespace paddock::detail
