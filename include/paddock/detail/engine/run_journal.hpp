#pragma once

#include <exception>

#include <paddock/run/data.hpp>
#include <paddock/sandbox/snapshots.hpp>

namespace paddock::detail {

/// Where a driver saves a run. The defaults suit a run that stays in one process.
class RunJournal {
 public:
  virtual ~RunJournal() = default;

  virtual void save(RunData& run) = 0;
  [[nodiscard]] virtual const Snapshots& snapshots() const = 0;

  /// Whether a run that stops leaves its workspace on the backend, for the next process to attach to.
  [[nodiscard]] virtual bool keeps_workspaces() const { return true; }

  /// Whether `Driver::advance` is to return, rather than call the model or the tools that come next.
  [[nodiscard]] virtual bool ends_step(const RunData& /*run*/) const { return false; }

  /// Whether `failure` leaves the run as last saved, to be tried again, rather than ending it.
  [[nodiscard]] virtual bool retries(const std::exception_ptr& /*failure*/) const { return false; }
};

}  // namespace paddock::detail
