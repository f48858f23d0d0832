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

/// How far a step has come. It is replaced as the step goes on, so that the next attempt can take the work up.
struct StepMark {
  durable::Cursor from{};
  std::string entry{};    ///< The journal's newest entry,
  std::string changes{};  ///< and the changes since, if there are any.
  int failures = 0;
  std::int64_t first_failure_unix_ms = 0;
};

/// A step that is over. It is apart from the mark, so that a late write of that cannot hide it.
struct StepResult {
  durable::Cursor from{};
  durable::Cursor result{};
};

inline std::string mark_name(std::int64_t step) { return "step-" + std::to_string(step); }
inline std::string result_name(std::int64_t step) { return "result-" + std::to_string(step); }

inline std::optional<StepResult> parse_result(const std::optional<std::string>& text) {
  if (!text) return std::nullopt;
  auto over = from_versioned<StepResult>(*text, "the result of a step");
  if (over.result.step <= over.from.step || over.result.run != over.from.run) {
    throw UnreadableRunError("the result of a step has parts that do not agree");
  }
  return over;
}

/// The result of the newest step that is over, looking from `step` on. It takes a logarithmic number of reads.
inline std::optional<durable::Cursor> newest_result(RunBlobs& blobs, std::int64_t step) {
  std::optional<durable::Cursor> newest;
  const auto is_over = [&](std::int64_t probe) {
    auto over = parse_result(blobs.read(result_name(probe)));
    if (!over) return false;
    newest = std::move(over->result);
    step = probe + 1;
    return true;
  };
  std::int64_t stride = 1;
  while (is_over(step + stride - 1)) stride *= 2;
  while ((stride /= 2) > 0) is_over(step + stride - 1);
  return newest;
}

/// Stands for a question as a person saw it. An id is not enough: a call may go on to ask about hosts.
inline std::string digest_of(const PendingApproval& call) {
  std::vector<std::string> parts{call.id, call.tool, call.arguments};
  parts.insert(parts.end(), call.hosts.begin(), call.hosts.end());
  return sha256(paddock::encode(parts)).hex();
}

/// A person's word on a call.
struct SentDecision {
  std::string question{};  ///< Its digest.
  bool approved = false;
  std::optional<std::string> arguments{};
  bool always = false;
  std::string by{};
  std::string message{};
};

inline constexpr std::string_view decision_kind = "decision-";

/// Does nothing unless that very question is still pending.
inline void apply_decision(RunState& state, const SentDecision& decision) {
  for (const PendingApproval& call : state.pending()) {
    if (digest_of(call) != decision.question) continue;
    if (decision.approved) return state.approve(call.id, {decision.arguments, decision.always, decision.by});
    return state.reject(call.id, {decision.message, decision.always, decision.by});
  }
}

}  // namespace paddock::detail
