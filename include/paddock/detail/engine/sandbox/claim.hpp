#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/run/data.hpp>
#include <paddock/run/error.hpp>
#include <paddock/sandbox/session.hpp>

namespace paddock::detail {

/// How many calls the run, and each run that is nested in it, has begun. Decisions and new input do not change that.
inline std::vector<std::ptrdiff_t> calls_begun(const RunData& run) {
  const auto is_result = [](const Item& item) { return item.as<ToolResult>() != nullptr; };
  const auto has_begun = [](const Call& call) { return call.progress.stage >= Stage::started; };
  std::vector<std::ptrdiff_t> counts;
  for_each_run(run, [&](const RunData& each) {
    counts.push_back(std::ranges::count_if(each.items, is_result) + std::ranges::count_if(each.calls, has_begun));
  });
  return counts;
}

/// Locks a run's sandbox while the run is driven. Copies of a state share one sandbox, and a run ends all of its
/// processes when it stops, so only one copy can go on in it.
class SandboxClaim {
 public:
  SandboxClaim() = default;
  SandboxClaim(const SandboxClaim&) = delete;
  SandboxClaim& operator=(const SandboxClaim&) = delete;
  ~SandboxClaim() {
    if (record_) record_->taken = false;
  }

  /// Throws RunBusyError while another run has `session`. Throws StaleStateError if another copy of `run` has made
  /// calls in it since, unless the run is `journalled`: then its store decides that.
  void take(const Session& session, const RunData& run, bool journalled) {
    auto record = session.local<Record>();
    if (record == record_) return;
    if (record->taken.exchange(true)) {
      throw RunBusyError(concat({"the sandbox of the run ", run.at.id,
                                 " is in use by another run, or by another copy of this one. Wait for that to stop"}));
    }
    if (!journalled && record->trace_id == run.at.trace_id && record->calls != calls_begun(run)) {
      record->taken = false;
      throw StaleStateError(concat({"another copy of the run ", run.at.id,
                                    " has worked in its sandbox since this state was taken. Go on from that copy's "
                                    "result, or from its error's state()"}));
    }
    if (const auto expired = std::exchange(record_, std::move(record))) expired->taken = false;
  }

  /// Unlocks the sandbox, and records how many calls `run` has made in it.
  void release(const RunData& run) {
    if (!record_) return;
    record_->trace_id = run.at.trace_id;
    record_->calls = calls_begun(run);
    std::exchange(record_, nullptr)->taken = false;
  }

 private:
  struct Record {
    static constexpr bool outlives_stop = true;

    std::atomic<bool> taken{false};
    // Only the holder of the claim touches these.
    std::string trace_id;
    std::vector<std::ptrdiff_t> calls;
  };

  std::shared_ptr<Record> record_;
};

}  // namespace paddock::detail
