#pragma once

#include <memory>

#include <paddock/run/data.hpp>

namespace paddock::detail {

/// A run's sole use of its sandbox while it is driven. Copies of a state share one sandbox, and a run ends all of its
/// processes when it stops, so only one copy can go on in it.
class SandboxClaim {
 public:
  SandboxClaim() = default;
  SandboxClaim(const SandboxClaim&) = delete;
  SandboxClaim& operator=(const SandboxClaim&) = delete;
  PADDOCK_INLINE ~SandboxClaim();

  /// Throws RunBusyError while another run has `session`. Throws StaleStateError if another copy of `run` has made
  /// calls in it since, unless the run is `journalled`: then its store decides that.
  PADDOCK_INLINE void take(const Session& session, const RunData& run, bool journalled);

  /// Lets the sandbox go, with a note of how far `run` has come in it.
  PADDOCK_INLINE void release(const RunData& run);

 private:
  struct Record;
  std::shared_ptr<Record> record_;
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/engine/sandbox_claim.ipp>
#endif
