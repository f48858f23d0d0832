#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <paddock/agent/model.hpp>
#include <paddock/detail/engine/machine.hpp>
#include <paddock/run/limits.hpp>

// What a run remembers of the repairs that its model requests needed.

namespace paddock::detail {

/// What a model call had used before it failed, such as on the probes that the server accepted.
struct SpentUsage {
  Usage usage;
};

template <class E>
struct ErrorWithUsage : E, SpentUsage {
  ErrorWithUsage(const E& error, const Usage& spent) : E(error), SpentUsage{spent} {}
};

inline bool is_same_repair(const Repair& a, const Repair& b) {
  return a.kind == b.kind && a.subject == b.subject && a.model == b.model && a.server == b.server;
}

/// A transition. Returns whether the repair is news. One past the limit is not kept, and so is found again.
inline bool remember_repair(RunData& run, Repair repair) {
  std::vector<Repair>& known = run.at.repairs ? *run.at.repairs : run.at.repairs.emplace();
  if (std::ranges::any_of(known, [&](const Repair& old) { return is_same_repair(old, repair); })) return false;
  if (known.size() < limits::repairs) known.push_back(std::move(repair));
  return true;
}

/// Gives each request a list that stays as it is while nested runs, on other threads, add to the run's.
class RepairList {
 public:
  explicit RepairList(const Machine& machine) : machine_(machine) {}

  /// Null if the run has no repairs. The list only grows, so it is copied only when its size has changed.
  [[nodiscard]] std::shared_ptr<const std::vector<Repair>> current() {
    return machine_.read([this](const RunData& run) {  // the machine's lock guards `copy_` too
      if (run.at.repairs && (!copy_ || copy_->size() != run.at.repairs->size())) {
        copy_ = std::make_shared<const std::vector<Repair>>(*run.at.repairs);
      }
      return copy_;
    });
  }

 private:
  const Machine& machine_;
  std::shared_ptr<const std::vector<Repair>> copy_;
};

}  // namespace paddock::detail
