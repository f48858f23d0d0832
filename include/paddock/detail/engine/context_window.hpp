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
inline void set_measured_request(RunData& run, std::optional<MeasuredRequest> request) {
  run.at.measured = std::move(request);
}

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
        items_(request.input.items()),
        now_{.model = response.model,
             .tokens = response.usage.input_tokens,
             .preamble_bytes = preamble_bytes(request),
             .items = request.input.size(),
             .rewrites = rewrites} {
    const bool same_model = last && last->model == now_.model;
    const bool extends = same_model && last->rewrites == rewrites && last->items <= items_.size();
    const auto added = items_.subspan(extends ? last->items : 0);
    for (const Item& item : added) added_bytes_ += text_of(item).size() + bytes_per_item;
    now_.history_bytes = (extends ? last->history_bytes : 0) + added_bytes_;
    now_.counts_follow_size = same_model && last->counts_follow_size;
    repeats_count_ = same_model && last->tokens == now_.tokens;
    if (!extends || last->preamble_bytes != now_.preamble_bytes || !has_plain_count(response)) return;
    if (added.empty() || may_have_shed_items(items_, last->items)) return;
    last_ = &*last;
    if (!now_.counts_follow_size) {
      const auto most = static_cast<double>(added_bytes_);
      now_.counts_follow_size = is_plausible(*last_) && growth() >= most / most_bytes_per_token && growth() <= most;
    } else if (growth() < 0 && is_too_low_for_a_cut()) {
      now_.counts_follow_size = false;
    }
  }

  /// Whether there is anything to check. Requests that the server adds to, or whose history it keeps, cannot be sized.
  [[nodiscard]] static bool applies(const ModelRequest& request, const ModelResponse& response) {
    const auto hosted = [](const ToolDefinition* tool) { return std::holds_alternative<HostedInput>(tool->input); };
    return response.may_drop_input && (response.context_window || has_plain_count(response)) &&
           request.previous_response_id.empty() && request.conversation_id.empty() && request.prompt == nullptr &&
           std::ranges::none_of(request.tools, hosted);
  }

  /// What to compare the next request with, if this one can serve.
  [[nodiscard]] std::optional<MeasuredRequest> measured() const {
    return has_plain_count(response_) ? std::optional(now_) : std::nullopt;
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
  static constexpr double least_usual_bytes_per_token = 3;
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
  static double varied_bytes(std::span<const Item> items) {
    std::size_t count = 0;
    for (const Item& item : items) {
      const std::string_view text = text_of(item);
      for (std::size_t i = 1; i < text.size(); ++i) count += text[i] != text[i - 1] ? 1U : 0U;
    }
    return static_cast<double>(count);
  }

  static bool has_attachments(const Item& item) {
    const auto has_some = [](const auto* body) { return body != nullptr && !body->attachments.empty(); };
    return has_some(item.as<Message>()) || has_some(item.as<ToolResult>());
  }

  /// Servers rightly leave out what precedes a compaction, the reasoning before the user's latest message, and older
  /// images.
  static bool may_have_shed_items(std::span<const Item> items, std::size_t first_new) {
    const auto from_user = [](const Item& item) { return item.as<Message>() != nullptr && !is_model_output(item); };
    const auto added = items.subspan(first_new);
    if (std::ranges::any_of(added, [](const Item& item) { return item.as<Opaque>() != nullptr; })) return true;
    if (std::ranges::any_of(added, has_attachments)) return true;
    if (std::ranges::none_of(added, from_user)) return false;
    for (std::size_t i = first_new; i > 0 && !from_user(items[i - 1]); --i) {
      if (items[i - 1].as<Reasoning>() != nullptr) return true;
    }
    return false;
  }

  /// Whether the count is that of this one request, as the run wrote it.
  static bool has_plain_count(const ModelResponse& response) {
    const Usage& usage = response.usage;
    return usage.requests == 1 && usage.input_tokens > 0 && usage.cached_tokens <= usage.input_tokens &&
           response.repairs.empty() &&
           std::ranges::none_of(response.items, [](const Item& item) { return item.as<Opaque>() != nullptr; });
  }

  [[nodiscard]] double growth() const { return tokens(now_) - tokens(*last_); }

  [[nodiscard]] double expected_tokens() const {
    if (last_ == nullptr || !is_plausible(*last_)) return bytes(now_) / usual_bytes_per_token;
    const double per_token =
        std::clamp(bytes(*last_) / tokens(*last_), least_usual_bytes_per_token, usual_bytes_per_token);
    return tokens(*last_) + static_cast<double>(added_bytes_) / per_token;
  }

  /// A server that cuts keeps the instructions and the last item, and drops little more than it must. A lower count
  /// is made up, or is only that of the tokens that were not cached.
  [[nodiscard]] bool is_too_low_for_a_cut() const {
    const double per_byte = tokens(*last_) / std::max(bytes(*last_), 1.0);
    const double kept = per_byte * (static_cast<double>(now_.preamble_bytes) + varied_bytes(items_.last(1)));
    if (tokens(now_) < 0.75 * std::min(kept, tokens(*last_))) return true;
    const auto size_of = [](const Item& item) { return static_cast<double>(item.json().size()); };
    const double largest = per_byte * size_of(*std::ranges::max_element(items_, {}, size_of));
    const auto window = static_cast<double>(std::max(last_->tokens, smallest_window));
    return tokens(now_) < std::min(window / 2, window - (1.5 * largest));
  }

  /// Returns the most tokens that the last request's latest reasoning took. Some servers keep only the latest.
  [[nodiscard]] double latest_reasoning_tokens() const {
    std::size_t end = last_->items;
    while (end > 0 && !is_model_output(items_[end - 1])) --end;
    std::size_t total = 0;
    for (; end > 0 && is_model_output(items_[end - 1]); --end) {
      if (items_[end - 1].as<Reasoning>() != nullptr) total += items_[end - 1].json().size();
    }
    return static_cast<double>(total) / least_usual_bytes_per_token;
  }

  [[nodiscard]] bool overflows(std::int64_t window) const {
    return expected_tokens() > static_cast<double>(window) ||
           (has_plain_count(response_) && now_.tokens >= window - window_slack) ||
           (expected_tokens() * 2 > static_cast<double>(window) && has_stopped_growing());
  }

  /// Whether the count is that of a usual window, though the request is larger. A whole request may come that close
  /// to a power of two by chance, so the count must also have grown too little.
  [[nodiscard]] bool is_cut_to_a_window() const {
    const std::int64_t window = window_above(now_.tokens);
    if (now_.tokens < window - window_slack || now_.tokens > window) return false;
    if (last_ != nullptr && (now_.counts_follow_size || (is_plausible(*last_) && growth() > 0))) {
      if (now_.tokens == window) return expected_tokens() > tokens(now_) + window_slack;
      return growth() + latest_reasoning_tokens() < varied_bytes(items_.subspan(last_->items)) / most_bytes_per_token;
    }
    return !repeats_count_ && response_.usage.cached_tokens == 0 && expected_tokens() > tokens(now_) * 1.5;
  }

  /// Whether counts that followed the size of requests no longer do.
  [[nodiscard]] bool has_stopped_growing() const {
    if (last_ == nullptr || !last_->counts_follow_size || !now_.counts_follow_size) return false;
    const bool kept_prefix = static_cast<double>(response_.usage.cached_tokens) > 0.75 * tokens(*last_);
    if (kept_prefix || expected_tokens() < smallest_window) return false;
    if (growth() <= 0 && growth() + latest_reasoning_tokens() <= 0) return true;
    const std::int64_t window = window_above(now_.tokens);
    return now_.tokens > window - window / 4 && expected_tokens() > static_cast<double>(window) &&
           growth() + latest_reasoning_tokens() <
               varied_bytes(items_.subspan(last_->items)) / (2 * most_bytes_per_token);
  }

  const ModelResponse& response_;
  std::span<const Item> items_;
  MeasuredRequest now_;
  const MeasuredRequest* last_ = nullptr;  // Set only if the two counts can be compared.
  std::size_t added_bytes_ = 0;
  bool repeats_count_ = false;
};

}  // namespace paddock::detail
