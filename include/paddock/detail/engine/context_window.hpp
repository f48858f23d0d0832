#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include <paddock/agent/model.hpp>
#include <paddock/core/text.hpp>
#include <paddock/run/data.hpp>

// What a run learns about the size of request that its model takes, from refusals and from token counts.

namespace paddock::detail {

inline std::optional<std::int64_t> token_limit_of(const RunData& run, std::string_view model) {
  if (!run.at.token_limits) return std::nullopt;
  const auto found = std::ranges::find(*run.at.token_limits, model, &TokenLimit::model);
  return found != run.at.token_limits->end() ? std::optional(found->tokens) : std::nullopt;
}

/// A transition of the machine. Without `tokens`, it forgets the model's limit.
inline void set_token_limit(RunData& run, const std::string& model, std::optional<std::int64_t> tokens) {
  auto& known = run.at.token_limits ? *run.at.token_limits : run.at.token_limits.emplace();
  std::erase_if(known, [&](const TokenLimit& limit) { return limit.model == model; });
  if (tokens && *tokens > 0) known.push_back({model, *tokens});
}

/// A transition of the machine.
inline void record_measured_request(RunData& run, MeasuredRequest request) { run.at.measured = std::move(request); }

/// Returns `error`, with what the caller can do about it.
inline ContextLengthError with_overflow_advice(const ContextLengthError& error, bool can_compact) {
  const std::string_view advice =
      can_compact ? ". The history could not be made short enough. Resume the run on a model that takes more, or give "
                    "it shorter input, shorter instructions or fewer tools"
                  : ". To go on, resume the run with the Compaction capability, with `.hooks = "
                    "paddock::Compaction{}.hooks()` in its options, or on a model that takes more";
  std::string_view message = error.what();
  if (message.ends_with('.')) message.remove_suffix(1);
  return {concat({message, advice}), error.status(), error.code(), error.token_limit()};
}

inline constexpr std::string_view dropped_input_code = "input_dropped";

/// Judges from a reply's token count whether the server dropped part of the request in silence, as Ollama does.
/// Gateways and test servers report all sorts of counts, so without a known window the evidence must be strong.
class DroppedInputCheck {
 public:
  /// `last` is the run's previous request. The history has only grown since, if `rewrites` is the same.
  DroppedInputCheck(const ModelRequest& request, const ModelResponse& response,
                    const std::optional<MeasuredRequest>& last = {}, std::int64_t rewrites = 0)
      : response_(response),
        now_{.model = response.model,
             .tokens = response.usage.input_tokens,
             .preamble_bytes = preamble_bytes(request),
             .items = request.input.size(),
             .rewrites = rewrites} {
    const auto items = request.input.items();
    const bool same_model = last && last->model == now_.model;
    const bool extends = same_model && last->rewrites == rewrites && last->items <= items.size();
    const auto added = items.subspan(extends ? last->items : 0);
    for (const Item& item : added) {
      const std::string_view text = text_of(item);
      added_bytes_ += text.size() + bytes_per_item;
      varied_bytes_ += varied_bytes(text);
    }
    now_.history_bytes = (extends ? last->history_bytes : 0) + added_bytes_;
    now_.counts_follow_size = same_model && last->counts_follow_size;
    if (!extends || last->preamble_bytes != now_.preamble_bytes || !has_plain_count()) return;
    if (added.empty() || may_have_shed_items(items, last->items)) return;
    last_ = &*last;
    const double growth = tokens(now_) - tokens(*last_);
    const auto bytes = static_cast<double>(added_bytes_);
    now_.counts_follow_size |= is_plausible(*last_) && growth >= bytes / most_bytes_per_token && growth <= bytes;
  }

  /// Whether there is anything to check. Requests that the server adds to, or whose history it keeps, cannot be sized.
  [[nodiscard]] static bool applies(const ModelRequest& request, const ModelResponse& response) {
    const auto hosted = [](const ToolDefinition* tool) { return std::holds_alternative<HostedInput>(tool->input); };
    return response.may_drop_input && request.previous_response_id.empty() && request.conversation_id.empty() &&
           request.prompt == nullptr && std::ranges::none_of(request.tools, hosted);
  }

  /// What to compare the next request with, if this one can serve.
  [[nodiscard]] std::optional<MeasuredRequest> measured() const {
    return has_plain_count() ? std::optional(now_) : std::nullopt;
  }

  /// Returns the error to treat the reply as, if input was dropped. `known_limit` is what the run went by so far.
  [[nodiscard]] std::optional<ContextLengthError> error(std::optional<std::int64_t> known_limit = {}) const {
    const auto& window = response_.context_window;
    if (!(window ? overflows(*window) : is_cut_to_a_window() || has_stopped_growing())) return std::nullopt;
    std::int64_t limit = window.value_or(0);
    if (!window) {
      // Windows are nearly always powers of two. If that guess has failed before, only what has fitted is safe.
      const std::int64_t fitted = std::max({now_.tokens, last_ != nullptr ? last_->tokens : 0, smallest_window});
      limit = known_limit && *known_limit <= window_above(fitted) ? fitted : window_above(fitted);
    }
    constexpr int accepted = 200;
    return ContextLengthError(
        concat({"the model's server dropped part of a request that did not fit its context window of ",
                window ? "" : "about ", std::to_string(limit),
                " tokens, so its reply was not used (on Ollama, raise OLLAMA_CONTEXT_LENGTH)"}),
        accepted, std::string(dropped_input_code), limit);
  }

 private:
  static constexpr std::size_t bytes_per_item = 16;  // for the marks that a chat template puts around it
  static constexpr double usual_bytes_per_token = 4;
  static constexpr double most_bytes_per_token = 8;
  static constexpr std::int64_t smallest_window = 2048;
  static constexpr std::int64_t window_slack = 8;  // A prompt that is cut to fit leaves this much unused at most.

  static double tokens(const MeasuredRequest& request) { return static_cast<double>(request.tokens); }
  static double bytes(const MeasuredRequest& request) {
    return static_cast<double>(request.preamble_bytes) + static_cast<double>(request.history_bytes);
  }

  static bool is_plausible(const MeasuredRequest& request) {
    return tokens(request) <= bytes(request) && tokens(request) * most_bytes_per_token >= bytes(request);
  }

  static std::int64_t window_above(std::int64_t count) {
    constexpr std::int64_t largest = std::int64_t{1} << 40;
    return static_cast<std::int64_t>(
        std::bit_ceil(static_cast<std::uint64_t>(std::clamp(count, smallest_window, largest))));
  }

  static std::size_t preamble_bytes(const ModelRequest& request) {
    std::size_t total = request.instructions.size();
    for (const ToolDefinition* tool : request.tools) {
      if (tool->deferred) continue;
      const auto* function = std::get_if<FunctionInput>(&tool->input);
      total += tool->name.size() + tool->description.size() + (function != nullptr ? function->schema.size() : 0);
    }
    return total;
  }

  /// Reasoning and attachments are left out, since what they cost differs between servers.
  static std::string_view text_of(const Item& item) {
    if (const auto* message = item.as<Message>()) return message->text;
    if (const auto* call = item.as<ToolCall>()) return call->arguments;
    if (const auto* result = item.as<ToolResult>()) return result->text;
    return {};
  }

  /// A tokenizer makes very few tokens of a run of one character.
  static std::size_t varied_bytes(std::string_view text) {
    std::size_t count = 0;
    for (std::size_t i = 1; i < text.size(); ++i) count += text[i] != text[i - 1] ? 1U : 0U;
    return count;
  }

  /// Servers rightly leave out what precedes a compaction, and the reasoning before the user's latest message.
  static bool may_have_shed_items(std::span<const Item> items, std::size_t first_new) {
    const auto from_user = [](const Item& item) { return item.as<Message>() != nullptr && !is_model_output(item); };
    const auto added = items.subspan(first_new);
    if (std::ranges::any_of(added, [](const Item& item) { return item.as<Opaque>() != nullptr; })) return true;
    if (std::ranges::none_of(added, from_user)) return false;
    for (std::size_t i = first_new; i > 0 && !from_user(items[i - 1]); --i) {
      if (items[i - 1].as<Reasoning>() != nullptr) return true;
    }
    return false;
  }

  /// Whether the count is that of this one request, as the run wrote it.
  [[nodiscard]] bool has_plain_count() const {
    const Usage& usage = response_.usage;
    return usage.requests == 1 && usage.input_tokens > 0 && usage.cached_tokens <= usage.input_tokens &&
           response_.repairs.empty() &&
           std::ranges::none_of(response_.items, [](const Item& item) { return item.as<Opaque>() != nullptr; });
  }

  [[nodiscard]] double expected_tokens() const {
    if (last_ == nullptr || !is_plausible(*last_)) return bytes(now_) / usual_bytes_per_token;
    const double per_token = std::clamp(bytes(*last_) / tokens(*last_), 3.0, usual_bytes_per_token);
    return tokens(*last_) + static_cast<double>(added_bytes_) / per_token;
  }

  [[nodiscard]] bool overflows(std::int64_t window) const {
    return expected_tokens() > static_cast<double>(window) ||
           (has_plain_count() && now_.tokens >= window - window_slack) || has_stopped_growing();
  }

  /// Whether the count is exactly that of a usual window, though the request is clearly larger.
  [[nodiscard]] bool is_cut_to_a_window() const {
    const std::int64_t window = window_above(now_.tokens);
    if (!has_plain_count() || now_.tokens < window - window_slack || now_.tokens > window) return false;
    if (last_ != nullptr && now_.counts_follow_size) return expected_tokens() > tokens(now_) + window_slack;
    return response_.usage.cached_tokens == 0 && expected_tokens() > tokens(now_) * 1.5;
  }

  /// Whether counts that followed the size of requests no longer do.
  [[nodiscard]] bool has_stopped_growing() const {
    if (last_ == nullptr || !last_->counts_follow_size || expected_tokens() < smallest_window) return false;
    if (now_.tokens <= last_->tokens) return true;
    const std::int64_t window = window_above(now_.tokens);
    return now_.tokens > window - window / 4 && expected_tokens() > static_cast<double>(window) &&
           tokens(now_) - tokens(*last_) < static_cast<double>(varied_bytes_) / (2 * most_bytes_per_token);
  }

  const ModelResponse& response_;
  MeasuredRequest now_;
  const MeasuredRequest* last_ = nullptr;  // Set only if the two counts can be compared.
  std::size_t added_bytes_ = 0;
  std::size_t varied_bytes_ = 0;
};

}  // namespace paddock::detail
