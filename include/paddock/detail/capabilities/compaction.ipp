#pragma once

#include <paddock/capabilities/compaction.hpp>

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include <paddock/detail/capabilities/compactor.hpp>

namespace paddock {
namespace detail {

constexpr std::int64_t default_compact_threshold(std::string_view model) {
  // The first matching prefix is used, so longer names come first.
  constexpr auto windows = std::to_array<std::pair<std::string_view, std::int64_t>>({
      {"gpt-5.4-mini", 400'000},
      {"gpt-5.4-nano", 400'000},
      {"gpt-5.4", 1'047'576},
      {"gpt-5.5", 1'047'576},
      {"gpt-5.6", 1'047'576},
      {"gpt-5", 400'000},
      {"gpt-4.1", 1'047'576},
      {"gpt-4o", 128'000},
      {"o1", 200'000},
      {"o3", 200'000},
      {"o4-mini", 200'000},
      {"codex-mini", 200'000},
  });
  if (model.ends_with("-chat-latest")) model = "gpt-4o";
  for (const auto& [prefix, window] : windows) {
    if (model.starts_with(prefix)) return window * 9 / 10;
  }
  return 240'000;
}

}  // namespace detail

PADDOCK_INLINE void Compaction::before_model(RunContext& run, Turn& turn) const {
  constexpr std::int64_t min_server_threshold = 1000;  // The Responses API rejects a lower threshold.
  const std::int64_t tokens =
      threshold ? *threshold
                : detail::default_compact_threshold(turn.settings.model ? *turn.settings.model : turn.model.name);
  if (tokens <= 0) throw UserError("Compaction's threshold must be a positive number of tokens");
  const bool by_server = on_server && turn.model.server_compaction && tokens >= min_server_threshold;
  if (by_server && !turn.settings.compact_threshold) turn.settings.compact_threshold = tokens;
  if (turn.server_keeps_history) return;

  const auto items = turn.history.items();
  const auto compacted = std::find_if(items.rbegin(), items.rend(), detail::is_compaction_item).base();
  if (compacted - items.begin() > 1) {
    turn.new_history.emplace(compacted - 1, items.end());
    return;
  }
  // Many servers accept the setting but ignore it, so paddock compacts by itself once a request is 25% too large.
  const auto limit = static_cast<std::size_t>(by_server ? *turn.settings.compact_threshold : tokens);
  if (detail::estimate_request_tokens(turn) <= limit + (by_server ? limit / 4 : 0)) return;
  if (auto history = detail::Compactor(run, turn, extra_prompt).fit(limit)) turn.new_history = std::move(history);
}

PADDOCK_INLINE void Compaction::on_overflow(RunContext& run, Turn& turn) const {
  if (turn.server_keeps_history) return;
  if (auto history = detail::Compactor(run, turn, extra_prompt).fit_after_overflow()) {
    turn.new_history = std::move(history);
  }
}

}  // namespace paddock
