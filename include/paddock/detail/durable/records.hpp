#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/durable/run_blobs.hpp>
#include <paddock/durable/cursor.hpp>
#include <paddock/run/state.hpp>

// The records of a durable run in the store, other than its journal. See docs/formats.md.
namespace paddock::detail {

/// The progress of an unfinished step. It is overwritten as the step goes on, so that the next attempt can resume it.
struct StepMark {
  durable::Cursor from{};
  std::string entry{};    ///< The journal's newest entry.
  std::string changes{};  ///< The changes since that entry, if there are any.
  int failures = 0;
  std::int64_t first_failure_unix_ms = 0;
};

/// The result of a finished step. It is stored separately, so that a late write of the StepMark cannot overwrite it.
struct StepResult {
  durable::Cursor from{};
  durable::Cursor result{};
};

inline std::string mark_name(std::int64_t step) { return "step-" + std::to_string(step); }
inline std::string result_name(std::int64_t step) { return "result-" + std::to_string(step); }

inline std::optional<StepResult> parse_result(const std::optional<std::string>& text) {
  if (!text) return std::nullopt;
  auto finished = from_versioned<StepResult>(*text, "the result of a step");
  if (finished.result.step <= finished.from.step || finished.result.run != finished.from.run) {
    throw UnreadableRunError("the result of a step has parts that do not agree");
  }
  return finished;
}

/// Returns the result of the newest finished step, searching from `step` with a logarithmic number of reads.
inline std::optional<durable::Cursor> newest_result(RunBlobs& blobs, std::int64_t step) {
  std::optional<durable::Cursor> newest;
  const auto is_finished = [&](std::int64_t probe) {
    auto finished = parse_result(blobs.read(result_name(probe)));
    if (!finished) return false;
    newest = std::move(finished->result);
    step = probe + 1;
    return true;
  };
  std::int64_t stride = 1;
  while (is_finished(step + stride - 1)) stride *= 2;
  while ((stride /= 2) > 0) is_finished(step + stride - 1);
  return newest;
}

/// Identifies an approval request as a person saw it. The id is not enough, since a call may later ask about hosts too.
inline std::string digest_of(const PendingApproval& call) {
  std::vector<std::string> parts{call.id, call.tool, call.arguments};
  parts.insert(parts.end(), call.hosts.begin(), call.hosts.end());
  return sha256(paddock::encode(parts)).hex();
}

/// A person's decision to approve or reject a call.
struct SentDecision {
  std::string question{};  ///< The `digest_of` the approval request.
  bool approved = false;
  std::optional<std::string> arguments{};
  bool always = false;
  std::string by{};
  std::string message{};
};

inline constexpr std::string_view decision_kind = "decision-";

/// Does nothing unless the same approval request is still pending.
inline void apply_decision(RunState& state, const SentDecision& decision) {
  for (const PendingApproval& call : state.pending()) {
    if (digest_of(call) != decision.question) continue;
    if (decision.approved) return state.approve(call.id, {decision.arguments, decision.always, decision.by});
    return state.reject(call.id, {decision.message, decision.always, decision.by});
  }
}

}  // namespace paddock::detail
