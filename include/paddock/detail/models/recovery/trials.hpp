#pragma once

#include <algorithm>
#include <cstdint>
#include <exception>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <paddock/detail/models/recovery/sender.hpp>
#include <paddock/run/limits.hpp>

namespace paddock::detail::recovery {

/// Groq's code for a reply whose call did not fit the tool's schema. The request itself was accepted.
inline bool is_failed_call(const ServerFault& fault) { return fault.code == "tool_use_failed"; }

/// The requests that follow one refusal. It counts them, and what the accepted ones cost.
class Trials {
 public:
  Trials(Sender& sender, const ModelRequest& request, const Changes& refused, Refusal refusal)
      : sender_(sender), request_(request), original_(std::move(refusal)), latest_(original_.fault), refused_{refused} {
    may_have_deltas_ = latest_.after_acceptance;
  }

  [[nodiscard]] const Refusal& original() const { return original_; }
  [[nodiscard]] const ServerFault& latest_fault() const { return latest_; }
  [[nodiscard]] bool was_refused(const Changes& changes) const { return refused_.contains(changes); }
  [[nodiscard]] const Changes& accepted_changes() const { return accepted_changes_; }
  [[nodiscard]] const Usage& spent() const { return spent_; }

  /// A probe must leave no trace. A stored prompt, or the caller's own list of tools, may hold a hosted tool.
  [[nodiscard]] bool may_probe() const {
    return is_repeatable(request_) && request_.prompt == nullptr && !request_.settings.extra_body.contains("tools");
  }

  /// Sends the real request with `changes`, unless that was refused before. Returns whether it is accepted.
  bool ask(const Changes& changes) { return !was_refused(changes) && ask_again(changes); }

  bool ask_again(Changes changes) {
    for (int failed_calls = 0;; ++failed_calls) {
      if (is_failed_call(latest_)) changes.insert({Kind::setting, "optional_fields"});
      if (latest_.after_acceptance && !is_repeatable(request_)) give_up();
      if (may_have_deltas_ && request_.on_event) {
        request_.on_event(Retrying{.attempt = ++announced_, .reason = original_.error.what()});
      }
      answer_ = send(request_, changes);
      if (answer_) {
        accepted_changes_ = std::move(changes);
        return true;
      }
      may_have_deltas_ = latest_.after_acceptance;
      refused_.insert(changes);
      if (!is_failed_call(latest_)) return false;
      if (failed_calls + 1 == limits::reply_retries) give_up();
    }
  }

  /// Returns whether the server accepts the request with `changes`. Nobody sees the reply.
  bool probe(const Changes& changes) {
    ModelSettings settings = request_.settings;
    const bool has_limit = settings.max_output_tokens && !changes.contains(limit_rule().change(settings));
    const bool caps = may_cap_ && !has_limit;
    // A server may want room for the least amount of thinking.
    if (caps) settings.max_output_tokens = settings.reasoning_effort ? thinking_probe_tokens : probe_tokens;
    const std::string instructions = concat({request_.instructions, "\n\n", probe_instruction});
    const std::vector<const ToolDefinition*> tools = probe_tools(changes);
    ModelRequest trial = rebound(request_, request_.input, settings);
    trial.instructions = instructions;
    trial.tools = tools;
    trial.on_event = nullptr;
    if (settings.tool_choice && find_tool_definition(trial, settings.tool_choice->name) == nullptr &&
        settings.tool_choice->mode == ToolChoice::Mode::named) {
      settings.tool_choice.reset();
    }
    if (accepts(trial, changes)) return true;
    return caps && holds_any(text_of(latest_), limit_rule().words) && stop_capping() && probe(changes);
  }

  /// Makes later probes go without a token limit, since the server may refuse that too. False if they did already.
  bool stop_capping() { return std::exchange(may_cap_, false); }

  /// Whether the server refuses even a small, valid image. False if that cannot be tested.
  bool refuses_all_images(Changes changes) {
    if (request_.settings.extra_body.contains("tools")) return false;
    std::erase_if(changes, [](const Change& change) { return change.kind != Kind::setting; });
    const auto [entry, is_new] = refuses_images_.try_emplace(changes);
    if (!is_new) return entry->second;
    History input;
    input.push_back(Message{.text = std::string(probe_instruction), .attachments = {{.url = std::string(grey_image)}}});
    const ModelRequest trial{
        .input = input, .settings = request_.settings, .stream = request_.stream, .stop = request_.stop};
    return entry->second = !accepts(trial, changes);
  }

  /// The reply to the request that was accepted, with the probes' usage.
  [[nodiscard]] Accepted take_answer() {
    answer_->response.usage += spent_;
    return std::move(*answer_);
  }

  [[noreturn]] void give_up() const { std::rethrow_exception(original_.thrown); }

 private:
  static constexpr std::int64_t probe_tokens = 16;  // the least that the Responses API takes
  static constexpr std::int64_t thinking_probe_tokens = 2048;
  static constexpr std::string_view probe_instruction = "This request only tests the connection. Reply with just: OK";
  static constexpr std::string_view grey_image =  // 64 by 64 pixels, since some models refuse a smaller one
      "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAEAAAABACAIAAAAlC+aJAAAAS0lEQVR42u3PMQ0AAAwDoEqv9ErYvQQckD4XAQEB"
      "AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAYHLAB8+AWnmfUycAAAAAElFTkSuQmCC";

  static const SettingRule& limit_rule() { return *find_setting_rule("max_output_tokens"); }

  /// The server would run a hosted tool. If no tool is left, a faultless one is added: a server that takes no tools at
  /// all then refuses every probe, and the agent does not go on without them.
  [[nodiscard]] std::vector<const ToolDefinition*> probe_tools(const Changes& changes) const {
    static const ToolDefinition faultless{
        .name = "connection_test",
        .description = "Does nothing.",
        .input = FunctionInput{
            R"({"type":"object","properties":{"text":{"type":"string"}},"required":["text"],"additionalProperties":false})"}};
    std::vector<const ToolDefinition*> tools;
    for (const ToolDefinition* tool : request_.tools) {
      if (!std::holds_alternative<HostedInput>(tool->input)) tools.push_back(tool);
    }
    const auto is_left_out = [&](const ToolDefinition* tool) { return leaves_out(changes, *tool); };
    if (!tools.empty() && std::ranges::all_of(tools, is_left_out)) tools.push_back(&faultless);
    return tools;
  }

  bool accepts(const ModelRequest& trial, const Changes& changes) {
    try {
      const std::optional<Accepted> accepted = send(trial, changes);
      if (!accepted) return is_failed_call(latest_);
      spent_ += accepted->response.usage;
      if (accepted->response.usage.requests == 0) ++spent_.requests;
    } catch (const MalformedReplyError&) {
      ++spent_.requests;  // the token limit may cut a reply anywhere
    }
    return true;
  }

  std::optional<Accepted> send(const ModelRequest& request, const Changes& changes) {
    if (++requests_ > limits::recovery_requests) give_up();
    Outcome outcome = sender_.send(request, changes, original_.fault.status);
    if (auto* accepted = std::get_if<Accepted>(&outcome)) return std::move(*accepted);
    latest_ = std::move(std::get<Refusal>(outcome).fault);
    return std::nullopt;
  }

  Sender& sender_;
  const ModelRequest& request_;
  const Refusal original_;
  ServerFault latest_;
  std::set<Changes> refused_;
  std::map<Changes, bool> refuses_images_;  // by the settings' changes, since a setting may be what it refuses
  std::optional<Accepted> answer_;
  Changes accepted_changes_;
  Usage spent_;
  int requests_ = 0;
  int announced_ = 0;
  bool may_cap_ = true;
  bool may_have_deltas_ = false;
};

}  // namespace paddock::detail::recovery
