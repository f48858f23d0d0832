#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/agent/context.hpp>
#include <paddock/agent/guardrail.hpp>
#include <paddock/agent/turn.hpp>
#include <paddock/detail/capabilities/compaction_prompts.hpp>
#include <paddock/detail/capabilities/text.hpp>
#include <paddock/detail/capabilities/transcript.hpp>

namespace paddock::detail {

inline bool is_compaction_item(const Item& item) {
  const auto* opaque = item.as<Opaque>();
  return opaque != nullptr && opaque->type == "compaction";
}

/// Bytes of text that cost about as much as `items`. An image costs far less than its encoding suggests.
inline std::size_t weight_of(std::span<const Item> items) {
  constexpr std::size_t attachment_weight = 1'500 * bytes_per_token;
  const auto weigh = [](const auto* body) {
    return body == nullptr || body->attachments.empty()
               ? 0
               : body->text.size() + body->attachments.size() * attachment_weight;
  };
  std::size_t total = 0;
  for (const Item& item : items) {
    const std::size_t with_attachments = weigh(item.as<Message>()) + weigh(item.as<ToolResult>());
    total += with_attachments > 0 ? with_attachments : item.json().size();
  }
  return total;
}

/// The weight of what every request repeats.
inline std::size_t preamble_weight(const Turn& turn) {
  std::size_t total = turn.instructions.size();
  for (const ToolDefinition* tool : turn.tools) {
    const auto* function = std::get_if<FunctionInput>(&tool->input);
    total += tool->name.size() + tool->description.size() + (function != nullptr ? function->schema.size() : 0);
  }
  return total;
}

/// The size of the request that `turn` would make: what the server last counted, and an estimate of the rest.
inline std::size_t request_tokens(const Turn& turn) {
  const auto items = turn.history.items();
  if (turn.reported.tokens <= 0) return tokens_in(preamble_weight(turn) + weight_of(items));
  return static_cast<std::size_t>(turn.reported.tokens) +
         tokens_in(weight_of(items.subspan(std::min(turn.reported.items, items.size()))));
}

/// Rewrites one history so that it has room to grow. Sizes are weights, as `weight_of` gives them.
class Compactor {
 public:
  Compactor(RunContext& run, const Turn& turn, std::string_view extra_prompt)
      : run_(run),
        turn_(turn),
        items_(turn.history.items()),
        extra_prompt_(extra_prompt),
        task_(task_messages()),
        briefs_(earlier_briefs()) {}

  /// A history of about half of `tokens`, or nothing if it cannot be made smaller.
  std::optional<std::vector<Item>> fit(std::size_t tokens) {
    // Servers count code, logs and other scripts very differently, so their count sets the rate of exchange.
    const std::size_t weight = preamble_weight(turn_) + weight_of(items_);
    const double per_token = static_cast<double>(weight) / static_cast<double>(request_tokens(turn_) + 1);
    auto budget = static_cast<std::size_t>(per_token * static_cast<double>(tokens));
    // Where the task and the instructions fill the budget, the agent still needs room to work.
    budget = std::max(budget, fixed_weight() + budget / 4);
    return weight > budget ? shrink(budget, turn_start(items_.size())) : std::nullopt;
  }

  /// The same, after the server refused the request. The window is unknown, but what came before the last turn fitted.
  std::optional<std::vector<Item>> fit_after_overflow() {
    constexpr std::size_t likely_to_fit = 16'000 * bytes_per_token;
    const std::size_t last = turn_start(items_.size());
    const std::size_t fitted = preamble_weight(turn_) + weight_of(items_.first(last));
    const std::size_t refused = fitted + weight_of(items_.subspan(last));
    const std::size_t budget = std::min(refused * 3 / 4, std::max(fitted, std::min(refused / 4, likely_to_fit)));
    const bool last_can_fit = weight_of(with_results_cut(items_.subspan(last), old_result_bytes)) <= budget;
    auto smaller = last_can_fit ? shrink(budget, last) : std::nullopt;
    // Arguments cannot be cut, so a last turn that is too large by itself can only be summarised.
    if (!smaller) smaller = shrink(budget, items_.size());
    if (smaller || briefs_.empty()) return smaller;
    briefs_.clear();
    return shrink(budget, last);
  }

 private:
  using Items = std::span<const Item>;

  static constexpr std::size_t least_room = 1024;
  static constexpr std::size_t old_result_bytes = 320;

  static bool is_given(const Item& item) {
    const auto* message = item.as<Message>();
    return message != nullptr && message->role != Role::assistant && message->text != compaction_prompts::carry_on &&
           !message->text.starts_with(rejection_heading);
  }

  static bool is_own_note(const Item& item) {
    const auto* message = item.as<Message>();
    return message != nullptr && (message->text == compaction_prompts::carry_on ||
                                  message->text.starts_with(compaction_prompts::summary_heading));
  }

  /// The caller may pass a whole conversation. Its last stretch of messages is the task.
  [[nodiscard]] Items task_messages() const {
    const auto end = std::find_if(turn_.task.rbegin(), turn_.task.rend(), is_given);
    return {std::find_if_not(end, turn_.task.rend(), is_given).base(), end.base()};
  }

  /// The task may be no more than "go on". What it refers to is the user's first message, or the last long one.
  [[nodiscard]] std::set<std::size_t> earlier_briefs() const {
    constexpr std::size_t long_message = 400;
    std::vector<std::size_t> found;
    for (std::size_t i = 0; i < items_.size(); ++i) {
      if (!is_given(items_[i]) || items_[i].as<Message>()->role != Role::user) continue;
      if (std::ranges::count(task_, items_[i].json(), &Item::json) > 0) continue;
      if (found.empty() || items_[i].json().size() >= long_message) found.push_back(i);
    }
    return found.empty() ? std::set<std::size_t>() : std::set{found.front(), found.back()};
  }

  /// Where the turn that ends at `end` begins. A turn is one reply with its results, or one message from outside.
  [[nodiscard]] std::size_t turn_start(std::size_t end) const {
    const auto is_reply = [&](const Item& item) {
      const auto* message = item.as<Message>();
      return message != nullptr ? message->role == Role::assistant : item.as<ToolResult>() == nullptr;
    };
    std::size_t start = end;
    while (start > 0 && items_[start - 1].as<ToolResult>() != nullptr) --start;
    while (start > 0 && is_reply(items_[start - 1])) --start;
    return start == end && end > 0 ? end - 1 : start;
  }

  [[nodiscard]] std::size_t fixed_weight() const {
    std::size_t total = preamble_weight(turn_) + weight_of(task_);
    for (const std::size_t i : briefs_) total += weight_of(items_.subspan(i, 1));
    return total;
  }

  /// What follows `split` is kept, with as many turns before it as there is room for.
  std::optional<std::vector<Item>> shrink(std::size_t budget, std::size_t split) {
    const std::size_t room = std::max(budget, fixed_weight() + least_room) - fixed_weight();
    if (split < items_.size() && is_own_note(items_[split])) split = items_.size();
    for (std::size_t kept = weight_of(items_.subspan(split)); split > 0 && split < items_.size();) {
      const std::size_t start = turn_start(split);
      kept += weight_of(items_.subspan(start, split - start));
      if (kept > room / 4 || is_own_note(items_[start])) break;
      split = start;
    }
    const Items old = items_.first(split);
    const auto latest = with_results_within(items_.subspan(split), room * 3 / 5);
    auto history = with_results_cut(old, old_result_bytes);
    if (preamble_weight(turn_) + weight_of(history) > fixed_weight() + room / 4) {
      if (auto summarised = summarise(old, room)) history = std::move(*summarised);
    }
    history.insert(history.end(), latest.begin(), latest.end());
    if (weight_of(history) >= weight_of(items_)) return std::nullopt;
    return history;
  }

  static std::vector<Item> with_results_cut(Items items, std::size_t cap) {
    std::vector<Item> cut;
    for (const Item& item : items) {
      cut.push_back(item);
      const auto* result = item.as<ToolResult>();
      if (result == nullptr || (result->attachments.empty() ? result->text.size() : weight_of({&item, 1})) <= cap)
        continue;
      const std::string_view note = result->attachments.empty() ? "" : "\n[attachments left out]";
      cut.back() = ToolResult{result->call_id, abridge(concat({result->text, note}), cap), {}, result->form};
    }
    return cut;
  }

  static std::vector<Item> with_results_within(Items items, std::size_t total) {
    std::vector<std::size_t> sizes;
    for (const Item& item : items) {
      if (item.as<ToolResult>() != nullptr) sizes.push_back(weight_of({&item, 1}));
    }
    return with_results_cut(items, std::max(fair_cap(std::move(sizes), total), old_result_bytes));
  }

  /// Which of `old` stay word for word: the task, the briefs and standing instructions, then as many of the user's
  /// other messages as fit in `room`, newest first.
  [[nodiscard]] std::vector<bool> pinned(Items old, std::size_t room) const {
    std::vector<bool> pins(old.size());
    std::vector<std::size_t> others;
    auto task = task_.rbegin();
    for (std::size_t i = items_.size(); i-- > 0;) {
      const bool in_task = task != task_.rend() && items_[i].json() == task->json();
      if (in_task) ++task;
      if (i >= old.size()) continue;
      pins[i] = in_task || briefs_.contains(i) || is_compaction_item(old[i]) ||
                (is_given(old[i]) && old[i].as<Message>()->role != Role::user);
      if (!pins[i] && is_given(old[i])) others.push_back(i);
    }
    for (const std::size_t i : others) {
      const std::size_t weight = weight_of(old.subspan(i, 1));
      pins[i] = weight <= room;
      if (pins[i]) room -= weight;
    }
    return pins;
  }

  /// What stands for `old`, or nothing if a summary would save no room.
  std::optional<std::vector<Item>> summarise(Items old, std::size_t room) {
    constexpr std::size_t longest_summary = 6'000 * bytes_per_token;
    const auto pins = pinned(old, room / 8);
    std::vector<Item> kept;
    std::string earlier;
    std::vector<std::string> entries;
    std::size_t saved = 0;
    for (std::size_t i = 0; i < old.size(); ++i) {
      if (is_own_note(old[i])) {
        if (old[i].as<Message>()->role == Role::assistant) earlier = old[i].as<Message>()->text;
        continue;
      }
      if (auto entry = transcript_entry(old[i]); !entry.empty()) entries.push_back(std::move(entry));
      if (pins[i]) kept.push_back(old[i]);
      if (!pins[i]) saved += weight_of(old.subspan(i, 1));
    }
    const std::size_t length = std::clamp(room / 6, least_room / 2, longest_summary);
    if (saved < compaction_prompts::carry_on.size() * 2 && earlier.size() < length * 2) return std::nullopt;

    std::string summary = ask_for_summary(earlier, entries, room * 3 / 4, length);
    if (lines::trim(summary).empty()) {
      run_.warn("the model gave no summary, so compaction kept extracts of the older turns instead");
      summary = concat({abridge(earlier, length / 2), "\n", join_within(entries, length / 2)});
    }
    kept.emplace_back(
        Message{Role::assistant, concat({compaction_prompts::summary_heading, abridge(summary, length)})});
    kept.emplace_back(Message{Role::user, std::string(compaction_prompts::carry_on)});
    return kept;
  }

  /// The turns go as plain text, so that the request declares no tools and can be cut to any size.
  std::string ask_for_summary(std::string_view earlier, std::span<const std::string> entries, std::size_t bytes,
                              std::size_t length) {
    constexpr std::size_t bytes_per_word = 8;
    const ModelSettings settings = without_tool_settings(turn_.settings);
    const std::string instructions = concat({compaction_prompts::summarise, " Use at most ",
                                             std::to_string(length / bytes_per_word), " words.\n", extra_prompt_});
    std::string task;
    for (const Item& message : task_) task.append(message.as<Message>()->text).push_back('\n');
    for (;; bytes /= 2) {
      History input;
      input.push_back(
          Message{.text = concat({"<task>\n", task, "</task>\n<transcript>\n", abridge(earlier, bytes), "\n",
                                  join_within(entries, bytes), "</transcript>\nWrite the summary."})});
      try {
        const ModelResponse response = run_.ask({.input = input, .settings = settings, .instructions = instructions});
        // A summary that was cut short lacks the latest work.
        return response.stop_reason == StopReason::complete ? text_of(response) : std::string();
      } catch (const NoAnswerError&) {
        return {};
      } catch (const ContextLengthError&) {
        if (bytes < least_room) return {};
      }
    }
  }

  RunContext& run_;
  const Turn& turn_;
  Items items_;
  std::string_view extra_prompt_;
  Items task_;
  std::set<std::size_t> briefs_;
};

}  // namespace paddock::detail
