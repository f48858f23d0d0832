#pragma once

#include <exception>
#include <optional>

#include <paddock/detail/engine/model_caller.hpp>
#include <paddock/detail/engine/run_scope.hpp>
#include <paddock/detail/engine/tool_executor.hpp>

namespace paddock::detail {

/// Does what the state machine asks, in this process, until the run completes, pauses or fails.
class Driver {
 public:
  PADDOCK_INLINE Driver(const RunSetup& setup, RunData run, RunJournal* journal, LiveModel* live = nullptr,
                        Nesting nesting = {});
  PADDOCK_INLINE ~Driver();

  /// Returns nothing if the journal ends a step before the run stops. The next call goes on from there.
  [[nodiscard]] PADDOCK_INLINE std::optional<RunState> advance();

  /// Gives the run up between steps, as it is.
  [[nodiscard]] RunState leave() { return scope_.release(); }
  [[nodiscard]] const RunData& run() const { return scope_.run; }

 private:
  PADDOCK_INLINE void begin();
  PADDOCK_INLINE RunStatus loop();
  PADDOCK_INLINE void perform(const Step& next);
  PADDOCK_INLINE std::exception_ptr conclude(std::exception_ptr failure);
  PADDOCK_INLINE void save_and_release();

  /// If the sandbox expires under `work`, which is then left unfinished, a new one is made from the last checkpoint.
  template <class Work>
  void surviving_expiry(const Work& work) {
    try {
      work();
    } catch (const SandboxGoneError& error) {
      if (!scope_.lease->replace_expired(error)) throw;
    }
  }

  RunScope scope_;
  ModelCaller model_;
  ToolExecutor tools_{scope_};
  bool begun_ = false;
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/engine/driver.ipp>
#endif
