#pragma once

#include <algorithm>
#include <deque>
#include <mutex>
#include <string>
#include <utility>

#include <paddock/durable/limits.hpp>

namespace paddock::detail {

/// Remembers the approvals that a client decided most recently, because a run still looks paused until a worker has
/// applied the decision. It is thread-safe.
class RecentDecisions {
 public:
  void add(std::string question) {
    const std::scoped_lock lock(mutex_);
    questions_.push_back(std::move(question));
    if (questions_.size() > limits::client_remembered_decisions) questions_.pop_front();
  }

  [[nodiscard]] bool contains(const std::string& question) const {
    const std::scoped_lock lock(mutex_);
    return std::ranges::count(questions_, question) != 0;
  }

 private:
  mutable std::mutex mutex_;
  std::deque<std::string> questions_;
};

}  // namespace paddock::detail
