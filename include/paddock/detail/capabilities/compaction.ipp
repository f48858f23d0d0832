#pragma once

#include <paddock/capabilities/compaction.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include <paddock/detail/capabilities/compactor.hpp>
#include <paddock/detail/capabilities/model_limits.hpp>

namespace paddock {
namespace detail {

struct CompactionSizes {
  std::int64_t threshold = 0;
  std::int64_t ceiling = 0;  ///< What no request should exceed, even if it is the server that compacts.
};

inline CompactionSizes compaction_sizes(std::optional<std::int64_t> chosen, const Turn& turn) {
  constexpr std::int64_t default_threshold = 240'000;
  constexpr std::int64_t largest = std::int64_t{1} << 40;
  const auto known =
      chosen ? std::nullopt : base_price_input_limit(turn.settings.model ? *turn.settings.model : turn.model.name);
  const std::int64_t threshold = known ? *known * 9 / 10 : chosen.value_or(default_threshold);
  if (threshold <= 0) throw UserError("Compaction's threshold must be a positive number of tokens");
  // The size of the last turn is only an estimate, and a server may count the reply against its limit too.
  if (const auto room = input_room(turn); room && *room - *room / 5 < threshold) {
    return {*room - *room / 5, *room - *room / 5};
  }
  // Many servers accept a threshold but ignore it, so paddock compacts by itself once a request is 25% too large.
  const std::int64_t ceiling = known ? *known - *known / 50 : std::min(threshold, largest) / 4 * 5;
  return {threshold, std::min(ceiling, input_room(turn).value_or(ceiling))};
}

}  // namespace detail

PADDOCK_INLINE void Compaction::before_model(RunContext& run, Turn& turn) const {
  constexpr std::int64_t min_server_threshold = 1000;  // The Responses API rejects a lower threshold.
  const auto [tokens, ceiling] = detail::compaction_sizes(threshold, turn);
  const bool by_server = on_server && turn.model.server_compaction && tokens >= min_server_threshold;
  if (by_server && !turn.settings.compact_threshold) turn.settings.compact_threshold = tokens;
  if (turn.server_keeps_history) return;

  const auto items = turn.history.items();
  const auto compacted = std::find_if(items.rbegin(), items.rend(), detail::is_compaction_item).base();
  if (compacted - items.begin() > 1) {
    turn.new_history.emplace(compacted - 1, items.end());
    return;
  }
  const auto limit = static_cast<std::size_t>(by_server ? *turn.settings.compact_threshold : tokens);
  const bool has_own_threshold = by_server && turn.settings.compact_threshold != tokens && !turn.token_limit;
  const std::size_t most =
      has_own_threshold ? limit + limit / 4 : static_cast<std::size_t>(by_server ? ceiling : tokens);
  if (detail::estimate_request_tokens(turn) <= most) return;
  if (auto history = detail::Compactor(run, turn, extra_prompt).fit(std::min(limit, most)))
    turn.new_history = std::move(history);
}

PADDOCK_INLINE void Compaction::on_overflow(RunContext& run, Turn& turn) const {
  if (turn.server_keeps_history) return;
  if (auto history = detail::Compactor(run, turn, extra_prompt).fit_after_overflow()) {
    turn.new_history = std::move(history);
  }
}

PADDOCK_INLINE Hooks Compaction::hooks() const {
  return {.on_model_start = [*this](RunContext& run, Turn& turn) { before_model(run, turn); },
          .on_overflow = [*this](RunContext& run, Turn& turn) { on_overflow(run, turn); }};
}

}  // namespace paddock
