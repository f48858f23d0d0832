#pragma once

#include <algorithm>
#include <cstddef>
#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/core/fatal_error.hpp>
#include <paddock/detail/engine/model_caller.hpp>
#include <paddock/detail/engine/resume_options.hpp>
#include <paddock/detail/engine/run_scope.hpp>
#include <paddock/detail/engine/tool_executor.hpp>
#include <paddock/detail/engine/turn_closer.hpp>
#include <paddock/detail/sandbox/maskers.hpp>
#include <paddock/run/error.hpp>

namespace paddock::detail {

/// Whether `path` begins like one in a server's API, such as `/v1/responses` or `/v1beta/models`.
inline bool is_api_path(std::string_view path) {
  return path.size() > 2 && path.starts_with("/v") && ascii::is_digit(path[2]);
}

/// Cuts each absolute path on the host to its last part. One in quotes may hold spaces.
inline std::string without_host_paths(std::string_view text) {
  std::string out;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char before = i == 0 ? ' ' : text[i - 1];
    if (text[i] == '/' && !is_api_path(text.substr(i)) &&
        std::string_view(" \n'\"([=").find(before) != std::string_view::npos) {
      const auto end = before == '\'' || before == '"' ? text.find(before, i) : text.find_first_of(" \n)]", i);
      if (const auto last = text.substr(0, end).rfind('/'); last != i) {
        out += "...";
        i = last;
      }
    }
    out += text[i];
  }
  return out;
}

/// Records the exception that is being handled as the run's failure, and returns it as an Error.
inline std::exception_ptr record_failure(RunScope& scope) {
  const auto record = [&](Failure kind, const Error& error, std::exception_ptr thrown = std::current_exception()) {
    const auto& session = scope.run.session;
    const Masker masker = strict_masker(session ? sandbox_support().manifest(*session) : given_manifest(scope.setup));
    scope.machine.apply(fail_run, kind, without_host_paths(masker(error.what())));
    return thrown;
  };
  const auto replace = [&](Failure kind, const auto& error) {
    return record(kind, error, std::make_exception_ptr(error));
  };
  try {
    throw;
  } catch (const CancelledError& error) {
    if (!scope.stop.expired()) return record(Failure::cancelled, error);
    const auto limit = std::to_string(scope.options.timeout->count());
    return replace(Failure::timeout, RunTimeoutError("the run timed out after " + limit + " ms"));
  } catch (const MaxTurnsError& error) {
    return record(Failure::max_turns, error);
  } catch (const BudgetError& error) {
    return record(Failure::budget, error);
  } catch (const TripwireError& error) {
    return record(Failure::guardrail, error);
  } catch (const Error& error) {
    return record(Failure::error, error);
  } catch (const std::exception& error) {
    return replace(Failure::error, CallbackError(scope.mask(error.what())));
  } catch (...) {
    return replace(Failure::error, CallbackError("a callback threw an object that is not a std::exception"));
  }
}

inline std::string message_of(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const std::exception& error) {
    return error.what();
  }
}

/// Stores may reorder an item's keys.
inline bool ends_with_items(std::span<const Item> items, std::span<const Item> tail) {
  const auto parsed = [](const Item& item) { return parse_json(item.json()); };
  return items.size() >= tail.size() && std::ranges::equal(items.last(tail.size()), tail, {}, parsed, parsed);
}

/// Does what the state machine asks, in this process, until the run completes, pauses or fails.
class Driver {
 public:
  Driver(const RunSetup& setup, RunData run, RunJournal* journal, LiveModel* live = nullptr, Nesting nesting = {})
      : scope_(setup, std::move(run), journal, nesting), model_(scope_, live) {}

  /// Returns nothing if the journal ends a step before the run stops. The next call goes on from there.
  [[nodiscard]] std::optional<RunState> advance() {
    std::exception_ptr failure;
    try {
      if (!begun_) begin();
      scope_.machine.apply(set_status, loop());
      if (run().at.status == RunStatus::running) return std::nullopt;
    } catch (...) {
      if (owns_journal() && scope_.journal->retries(std::current_exception())) throw;
      failure = record_failure(scope_);
    }
    if (begun_) failure = conclude(failure);  // otherwise the store and the workspace stay as they were
    if (!failure) return leave();
    scope_.run_span.error = run().at.error;
    try {
      std::rethrow_exception(failure);
    } catch (Error& error) {
      error.set_state(std::make_shared<const RunState>(leave()));
      throw;
    }
  }

  /// Releases the run between steps, without changing it.
  [[nodiscard]] RunState leave() { return scope_.release(); }
  [[nodiscard]] const RunData& run() const { return scope_.run; }

 private:
  [[nodiscard]] bool owns_journal() const { return scope_.outer == nullptr && scope_.journal != nullptr; }

  void begin() {
    if (!scope_.nesting.shares_sandbox) scope_.recorder.mask_with(scope_.mask.fixed());
    scope_.machine.apply(mask_input, scope_.mask);
    scope_.run_span = scope_.recorder.begin(scope_.outer != nullptr ? scope_.nesting.call->span : 0, RunSpan{});

    const bool crashed = run().at.status == RunStatus::running;
    // The conversation may have taken these just before a crash or a lost connection.
    if (run().at.input_checked && !run().outbox.empty() &&
        ends_with_items(scope_.options.conversation->items(), run().outbox)) {
      scope_.machine.apply(clear_outbox);
    }
    scope_.machine.apply(clear_failure);
    scope_.enter_agent();
    if (const auto option = unused_sandbox_option(scope_.options.sandbox, run()); !option.empty()) {
      scope_.warn(concat(
          {"the run goes on with its own files, so sandbox.", option, " is not used. Only a new run starts from it"}));
    }
    if (run().at.sandbox) with_sandbox_recovery([&] { (void)scope_.sandbox(); });
    scope_.machine.apply(set_status, RunStatus::running);
    // There may be nothing left to do but what capabilities do after a run.
    if (crashed && run().at.final_output) scope_.start_agent(scope_.run_context);
    save_and_release();
    begun_ = true;
    tools_.settle_interrupted_calls();
  }

  /// Returns `running` only where the journal ends a step.
  RunStatus loop() {
    const auto* asked = scope_.root().setup.halt;
    const auto is_done = [](const Call& call) { return call.progress.stage == Stage::done; };
    for (;;) {
      if (std::ranges::any_of(run().calls, is_done)) scope_.machine.apply(queue_for_conversation);
      scope_.store_conversation();

      const Step next = next_step(run());
      if (std::holds_alternative<step::Finish>(next)) return RunStatus::completed;
      if (std::holds_alternative<step::AwaitApproval>(next) && !model_.await_decision()) return RunStatus::paused;
      const bool is_work =
          std::holds_alternative<step::CallModel>(next) || std::holds_alternative<step::RunTools>(next);
      if (is_work && owns_journal() && scope_.journal->ends_step(run())) return RunStatus::running;

      const Halt halt = asked != nullptr ? asked->load() : Halt::none;
      const bool between_turns = run().reply.empty();
      if (halt == Halt::pause) return RunStatus::paused;
      if (halt == Halt::cancel_after_turn && scope_.outer == nullptr && between_turns) throw CancelledError();
      throw_if_stopped(scope_.run_context.stop());

      if (between_turns) scope_.give_sandbox_notice();
      perform(next);
    }
  }

  void perform(const Step& next) {
    const Overloaded work{[&](step::TakeInput) { scope_.machine.apply(take_input); },
                          [&](step::CallModel) { model_.call(); },
                          [&](step::ScreenCalls) { tools_.screen_calls(); },
                          [&](const step::RunTools& batch) { tools_.run_calls(batch.calls); },
                          [&](step::HandOff) { tools_.hand_off(); },
                          [&](step::EndTurn) { TurnCloser(scope_, model_.is_live()).close(); },
                          [](step::AwaitApproval) {},
                          [](step::Finish) {}};
    with_sandbox_recovery([&] { std::visit(work, next); });
  }

  /// Saves as much as possible. Each part is tried even if an earlier one fails. Returns the run's failure, if any.
  std::exception_ptr conclude(std::exception_ptr failure) {
    const auto attempt = [&](const auto& work) {
      try {
        work();
        return true;
      } catch (const std::exception& error) {
        if (!failure) {
          failure = record_failure(scope_);
        } else if (error.what() != message_of(failure)) {
          scope_.warn_quietly(error.what());
        }
        return false;
      }
    };
    if (failure && !run().calls.empty()) scope_.machine.apply(queue_for_conversation);
    attempt([&] { scope_.store_conversation(); });

    std::optional<RunState> so_far;
    for (const AgentSpec* agent : scope_.started_agents) {
      for (const auto& capability : agent->capabilities) {
        if (!capability.after_run) continue;
        if (!so_far) so_far.emplace(run());
        attempt([&] {
          try {
            capability.after_run(scope_.run_context, *so_far);
          } catch (const FatalError&) {
            throw;
          } catch (const std::exception& error) {
            scope_.warn(concat({capability.name, ": ", error.what()}));
          }
        });
      }
    }
    SandboxLease& lease = *scope_.lease;
    const bool is_checkpointed = attempt([&] {
      failure ? lease.checkpoint() : with_sandbox_recovery([&] { lease.checkpoint(); });
      lease.save_outside_files();
    });
    attempt([&] { lease.stop(is_checkpointed); });
    if (run().at.status != RunStatus::completed) attempt([&] { lease.keep_workspace_for_resume(); });
    attempt([&] { save_and_release(); });
    return failure;
  }

  /// Saves the run, and only then releases a workspace that it no longer needs. That is the case if the run is
  /// complete, or if it is still running and a checkpoint has all of the files.
  void save_and_release() {
    const Position& at = run().at;
    const bool releases = at.sandbox && at.sandbox->is_own() &&
                          (at.status == RunStatus::completed ||
                           (at.status == RunStatus::running && scope_.journal != nullptr && !at.sandbox->behind));
    if (releases) scope_.machine.apply(set_keeper, KeptFor::nobody);
    scope_.save();
    scope_.lease->release_after_save(releases);
  }

  /// If the sandbox expires during `work`, this leaves `work` unfinished and makes a new sandbox from the last
  /// checkpoint.
  template <class Work>
  void with_sandbox_recovery(const Work& work) {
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
