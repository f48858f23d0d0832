#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

namespace paddock {

struct RunState;

/// The base class of every exception that paddock throws. No message holds a secret.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message) : std::runtime_error(message) {}

  /// The run so far, ready for `Runner::resume`. Null for an error raised outside a run.
  [[nodiscard]] const RunState* state() const noexcept { return state_.get(); }
  void set_state(std::shared_ptr<const RunState> state) noexcept { state_ = std::move(state); }

 private:
  std::shared_ptr<const RunState> state_;
};

/// The program's set-up is wrong: a missing key, a bad option, two tools of one name.
struct UserError : Error {
  using Error::Error;
};

/// Text is not the JSON that was expected, or is nested too deeply.
struct JsonError : Error {
  using Error::Error;
};

/// The caller's stop token was triggered.
struct CancelledError : Error {
  explicit CancelledError(const std::string& message = "cancelled") : Error(message) {}
};

/// A store of conversations, runs or snapshots failed, or holds data that cannot be read.
struct StoreError : Error {
  using Error::Error;
};

/// The disk that holds a store has no room left, or its owner's quota is used up.
struct StoreFullError : StoreError {
  using StoreError::StoreError;
};

}  // namespace paddock
