#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/models/anthropic/messages.hpp>
#include <paddock/detail/models/anthropic/model_facts.hpp>
#include <paddock/detail/models/anthropic/tools.hpp>
#include <paddock/detail/models/request_body.hpp>

namespace paddock::detail::anthropic {

/// Whether a time such as `2026-04-24T11:13:36Z` is less than a minute away, or past. False if it cannot be read.
inline bool has_expired(std::string_view time) {
  std::array<int, 5> fields{};
  for (int& field : fields) {
    const std::optional<std::uint16_t> value = ascii::number<std::uint16_t>(ascii::take_until(time, "-T:"));
    if (!value) return false;
    field = *value;
  }
  namespace chrono = std::chrono;
  const chrono::sys_days day = chrono::year(fields[0]) / fields[1] / fields[2];
  return day + chrono::hours(fields[3]) + chrono::minutes(fields[4] - 1) <=
         chrono::floor<chrono::minutes>(chrono::system_clock::now());
}

/// Writes one request. Its four cache breakpoints follow the tools, the instructions, what the previous request held,
/// and the whole. The third is needed because the server looks back only 20 blocks from a breakpoint.
class RequestWriter {
 public:
  explicit RequestWriter(const WireRequest& wire)
      : wire_(wire),
        settings_(wire.request.settings),
        model_(facts_of(wire.model)),
        declared_(declarations_for(wire, model_)),
        transcript_(std::make_unique<Transcript>(wire.request, wire.quirks, MessageWriter::make, is_same_exchange)),
        history_(static_cast<const MessageWriter&>(transcript_->writer()).state()),
        body_(settings_) {}

  RequestBody write() && {
    body_.add_text("model", wire_.model);
    body_.add_json("max_tokens", std::to_string(max_tokens()));
    if (wire_.streams()) body_.add_json("stream", "true");
    add_generation_settings();
    if (const auto user = settings_.metadata.find("user_id"); user != settings_.metadata.end()) {
      body_.add_json("metadata", concat({R"({"user_id":)", json_string(user->second), "}"}));
    }
    add_tools();
    add_system();
    add_messages();
    return std::move(body_);
  }

 private:
  [[nodiscard]] std::int64_t max_tokens() const {
    const std::optional<std::int64_t>& wanted = settings_.max_output_tokens;
    if (!model_.max_output_tokens) return wanted.value_or(limits::anthropic_default_output_tokens);
    return wanted ? std::min(*wanted, *model_.max_output_tokens) : *model_.max_output_tokens;
  }

  [[nodiscard]] bool wants_call() const {
    const ToolChoice::Mode mode = wire_.choice();
    return !declared_.tools.empty() && (mode == ToolChoice::Mode::required || mode == ToolChoice::Mode::named);
  }

  [[nodiscard]] bool forces_call() const {
    return wants_call() && !wire_.quirks.no_tool_choice && (model_.forced_tool_choice || !wire_.quirks.is_anthropic);
  }

  /// A `cache_control` field in `extra_body` lends its lifetime to every breakpoint, since a longer lifetime may not
  /// follow a shorter one.
  [[nodiscard]] std::string_view breakpoint() const {
    if (wire_.quirks.no_cache_control) return {};
    if (const auto own = settings_.extra_body.find("cache_control"); own != settings_.extra_body.end()) {
      if (own->second.is_null()) return {};
      if (string_member(own->second, "ttl") == "1h") return R"(,"cache_control":{"type":"ephemeral","ttl":"1h"})";
    }
    return R"(,"cache_control":{"type":"ephemeral"})";
  }

  /// Returns nothing where the server would refuse thinking: with a forced call, with too few tokens, or in a loop of
  /// tool calls that began without it.
  [[nodiscard]] std::optional<std::int64_t> thinking_budget(ReasoningEffort effort) const {
    constexpr std::array<std::int64_t, 7> budgets{0, 1024, 4096, 8192, 16'384, 24'576, 32'768};
    constexpr std::int64_t least = budgets[1];
    if (effort == ReasoningEffort::none || forces_call() || max_tokens() <= least ||
        (history_.in_tool_loop && !history_.loop_began_with_thinking && !wire_.quirks.translates_to_chat)) {
      return std::nullopt;
    }
    return std::max(least, std::min(budgets.at(static_cast<std::size_t>(effort)), max_tokens() / 4 * 3));
  }

  /// The value of `thinking`, or an empty string to leave it to the model.
  [[nodiscard]] std::string thinking() const {
    const std::optional<ReasoningEffort>& effort = settings_.reasoning_effort;
    if (model_.thinking == Thinking::by_budget && effort) {
      const auto budget = thinking_budget(*effort);
      return budget ? concat({R"({"type":"enabled","budget_tokens":)", std::to_string(*budget), "}"}) : std::string();
    }
    if (model_.thinking != Thinking::adaptive) return {};
    if (effort == ReasoningEffort::none) {
      if (model_.thinking_off == ThinkingOff::between_tools) return R"({"type":"between_tools"})";
      return model_.thinking_off == ThinkingOff::disabled ? R"({"type":"disabled"})" : "";
    }
    if (!settings_.reasoning_summary) return effort ? R"({"type":"adaptive"})" : "";
    const bool thinks = effort || model_.thinking_off != ThinkingOff::by_default;
    return thinks ? R"({"type":"adaptive","display":"summarized"})" : "";
  }

  [[nodiscard]] std::string_view effort_level() const {
    if (model_.thinking != Thinking::adaptive || !settings_.reasoning_effort) return {};
    const ReasoningEffort effort = *settings_.reasoning_effort;
    if (effort == ReasoningEffort::none && model_.thinking_off != ThinkingOff::impossible) return {};
    if (effort == ReasoningEffort::xhigh && !model_.xhigh_effort) return "high";
    return wire_name(std::max(effort, ReasoningEffort::low));
  }

  void add_generation_settings() {
    const std::string thinks = thinking();
    body_.add_json("thinking", thinks);
    // A model that thinks takes no sampling settings.
    if (thinks.empty() && model_.sampling_settings > 0) {
      body_.add("temperature", settings_.temperature);
      if (!settings_.temperature || model_.sampling_settings > 1) body_.add("top_p", settings_.top_p);
    }
    std::string output = enclosed(R"("effort":")", effort_level(), "\"");
    if (!declared_.output_format.empty()) next_element(output).append(R"("format":)").append(declared_.output_format);
    body_.add_json("output_config", enclosed("{", output, "}"));
  }

  [[nodiscard]] std::string chosen_name() const {
    return declared_name(*find_tool_definition(wire_.request, settings_.tool_choice->name));
  }

  [[nodiscard]] std::string tool_choice() const {
    if (wire_.choice() == ToolChoice::Mode::none) return R"({"type":"none"})";
    const std::string_view end = settings_.parallel_tool_calls == false ? R"(,"disable_parallel_tool_use":true})" : "}";
    if (!forces_call()) return settings_.tool_choice || end != "}" ? concat({R"({"type":"auto")", end}) : std::string();
    if (wire_.choice() == ToolChoice::Mode::required) return concat({R"({"type":"any")", end});
    return concat({R"({"type":"tool","name":)", json_string(chosen_name()), end});
  }

  void add_tools() {
    if (declared_.tools.empty()) return;
    const std::string_view tools = declared_.tools;
    const std::size_t end = declared_.last_loaded_end;
    body_.add_json("tools", concat({tools.substr(0, end), breakpoint(), tools.substr(end)}));
    if (!wire_.quirks.no_tool_choice) body_.add_json("tool_choice", tool_choice());
    if (!declared_.container.empty()) {
      body_.add_text("container", declared_.container);
    } else if (declared_.runs_code && !has_expired(history_.container_expiry)) {
      body_.add_text("container", history_.container);
    }
  }

  void add_system() {
    const ModelRequest& request = wire_.request;
    std::string blocks;
    const auto add = [&](std::string_view text) {
      if (is_blank(text)) return;
      // A server that translates joins the blocks with nothing between them.
      if (!wire_.quirks.translates_to_chat || blocks.empty()) return append_text_block(next_element(blocks), text);
      append_text_block(next_element(blocks), concat({"\n\n", text}));
    };
    add(request.instructions);
    for (const Item& item : leading_instructions(request.input.items())) add(item.as<Message>()->text);
    if (!request.output_schema.empty() && declared_.output_format.empty()) {
      add(schema_instruction(request.output_schema));
    }
    if (!blocks.empty()) blocks.insert(blocks.size() - 1, breakpoint());
    if (wants_call() && !forces_call()) {
      const bool named = wire_.choice() == ToolChoice::Mode::named;
      add(named ? concat({"In this reply you must call the tool ", chosen_name(), "."})
                : "In this reply you must call a tool.");
    }
    body_.add_json("system", enclosed("[", blocks, "]"));
  }

  void add_messages() {
    if (history_.side == MessageWriter::Side::none) {
      return body_.finish("messages", R"({"role":"user","content":[{"type":"text","text":"Continue."}]})", "");
    }
    const std::string_view text = transcript_->text();
    body_.finish("messages", {}, std::move(transcript_));
    if (settings_.extra_body.contains("messages")) return;
    body_.close_with("]}]}");
    const auto mark = [&](const std::optional<std::size_t>& end) {
      if (end && !breakpoint().empty()) body_.insert_before(text.substr(*end), breakpoint());
    };
    mark(history_.previous_user_end);
    // With a `cache_control` field, the server sets the last breakpoint itself.
    if (history_.side == MessageWriter::Side::user && !settings_.extra_body.contains("cache_control")) {
      mark(history_.last_user_end);
    }
  }

  const WireRequest& wire_;
  const ModelSettings& settings_;
  ModelFacts model_;
  const Declarations& declared_;
  std::unique_ptr<Transcript> transcript_;
  const MessageWriter::State& history_;
  RequestBody body_;
};

inline RequestBody write_request(const WireRequest& wire) {
  refuse_stored_state(wire.request);
  if (!wire.request.tools.empty()) check_named_tool_is_offered(wire);
  return RequestWriter(wire).write();
}

}  // namespace paddock::detail::anthropic
