#pragma once

#include <optional>
#include <ranges>
#include <span>
#include <stop_token>
#include <string>
#include <utility>

#include <paddock/detail/durable/step_journal.hpp>
#include <paddock/detail/engine/drive.hpp>
#include <paddock/detail/engine/driver.hpp>
#include <paddock/durable/worker_options.hpp>

namespace paddock::detail {

/// A durable run that is loaded in one worker. Consecutive steps on this worker share a Driver, so they cost no more
/// than the steps of a local run. The object must not be used again after a step has thrown.
class ActiveRun {
 public:
  ActiveRun(const durable::Store& store, const std::string& run_id, const durable::WorkerOptions& options)
      : journal_(store, run_id, stop_.get_token(), options) {}
  ActiveRun(const ActiveRun&) = delete;
  ActiveRun& operator=(const ActiveRun&) = delete;
  ~ActiveRun() {
    ignoring_errors([&] { release_driver(); });
  }

  /// Any thread may call these.
  void stop() { stop_.request_stop(); }
  [[nodiscard]] bool stopped() const { return stop_.stop_requested(); }

  durable::Cursor step(const durable::Task& task, std::span<const RegisteredTeam> teams) {
    if (task.ending != durable::Ending::none) return end_early(task.from, task.ending);
    if (auto result = journal_.open(task.from)) return *result;
    if (task.from.next == durable::Next::decision) return decide(task.decision);
    if (driver_ && journal_.is_current()) return work(nullptr);
    catch_up();
    return work(&find_team(teams));
  }

 private:
  void release_driver() {
    if (!driver_) return;
    run_ = std::move(driver_->leave().data());
    driver_.reset();
  }

  void close_sandboxes() {
    for_each_run(run_, [](RunData& run) { run.session.reset(); });
  }

  /// Updates `run_` to the state from which the step continues. The sandbox is kept, along with the id of its snapshot.
  void catch_up() {
    release_driver();
    if (run_.session) kept_ = KeptSandbox{*run_.session, run_.at.sandbox->snapshot, run_.at.sandbox->outside};
    close_sandboxes();
    journal_.catch_up(run_);
  }

  [[nodiscard]] bool is_new() const { return run_.at.trace_id.empty(); }

  [[nodiscard]] const RegisteredTeam& find_team(std::span<const RegisteredTeam> teams) const {
    const std::string& lead = journal_.ticket().agent;
    std::string offered;
    for (const RegisteredTeam& registered : std::views::reverse(teams)) {
      const auto names = names_of(registered.team);
      if (registered.team.front().name == lead && (is_new() || names == run_.at.team)) return registered;
      offered +=
          concat({offered.empty() ? "" : " and ", paddock::encode(names), " led by ", registered.team.front().name});
    }
    throw durable::StepError(
        concat({"the run needs the agents ", paddock::encode(run_.at.team), " led by ", lead, ", and this worker has ",
                offered.empty() ? "none" : offered, ". It waits for a worker that has them"}));
  }

  /// `registered` is null if the driver is ready.
  durable::Cursor work(const RegisteredTeam* registered) {
    try {
      if (registered != nullptr) start_driver(*registered);
      if (auto stopped = driver_->advance()) {
        run_ = std::move(stopped->data());
        driver_.reset();
      }
    } catch (const std::exception& error) {
      if (journal_.broken()) throw;
      using RetryKind = StepJournal::RetryKind;
      // Without a driver, the set-up failed, either through a user's mistake or because `prepare` could not reach a
      // service.
      const RetryKind setup_kind =
          dynamic_cast<const UserError*>(&error) != nullptr ? RetryKind::few_times : RetryKind::during_outage;
      if (journal_.record_failure(driver_ ? StepJournal::retry_kind_of(std::current_exception()) : setup_kind)) throw;
      if (driver_) {
        const auto* run_error = dynamic_cast<const Error*>(&error);
        if (run_error == nullptr || run_error->state() == nullptr) throw;
        run_ = run_error->state()->data();
        driver_.reset();
      } else {
        fail_run(run_, Failure::error, redact_secrets(error.what()));
      }
    }
    if (journal_.broken()) throw durable::StepError("the step was stopped, or the store failed during it");
    if (driver_) return journal_.commit(driver_->run());
    durable::Cursor result = journal_.commit(run_);
    close_sandboxes();  // A run that waits for a person holds no sandbox.
    return result;
  }

  void start_driver(const RegisteredTeam& registered) {
    options_ = registered.prepare ? registered.prepare(journal_.ticket()) : RunOptions();
    const SandboxOptions& sandbox = options_.sandbox;
    if (options_.store || !options_.run_id.empty() || options_.timeout || options_.stop.stop_possible() ||
        sandbox.session || sandbox.session_state || !sandbox.snapshot.empty()) {
      throw UserError("a durable run's options cannot set store, run_id, timeout, stop, or a session or snapshot");
    }
    options_.run_id = run_.at.id;
    if (!is_new() || !run_.at.task_id.empty()) options_.task_id = run_.at.task_id;
    options_.stop = stop_.get_token();
    const RunSetup& setup = setup_.emplace(RunSetup{registered.team, registered.host, options_, registered.context});
    check_setup(setup);
    // The driver gets a copy, so that a run whose set-up fails can still be stored as failed.
    RunData run = is_new() ? new_run(setup, run_.staged) : resumed_run(setup, run_);
    if (auto kept = std::exchange(kept_, {})) reuse(*kept, run, *registered.host.backend);
    driver_.emplace(setup, std::move(run), &journal_);
    run_ = {};
  }

  /// A sandbox that this worker has, and the checkpoint that it matches.
  struct KeptSandbox {
    Session session;
    std::string snapshot;
    std::optional<OutsideState> outside;
  };

  /// Gives the kept sandbox to `run` if that is safe. Otherwise the driver restores a new sandbox, which crash recovery
  /// requires after an interrupted call.
  void reuse(const KeptSandbox& kept, RunData& run, const AnySandboxClient& backend) {
    if (!run.at.sandbox || has_started_call(run) || kept.session.closed()) return;
    SandboxPosition& position = *run.at.sandbox;
    if (kept.outside != position.outside) return;
    const auto update = [&] {
      kept.session.stop();
      journal_.snapshots().roll_back(kept.session, position.snapshot, {.stop = stop_.get_token()});
    };
    if (kept.snapshot != position.snapshot && !ignoring_errors(update)) return;
    position.id = backend.can_attach() ? kept.session.id() : "";
    run.session = kept.session;
  }

  /// Applies a decision. This needs neither the agents nor the sandbox.
  durable::Cursor decide(const std::string& name) {
    catch_up();
    if (const auto text = journal_.blobs().find(decision_kind, name)) {
      RunState state(std::move(run_));
      apply_decision(state, from_versioned<SentDecision>(*text, "a decision"));
      run_ = std::move(state.data());
    }
    if (!std::holds_alternative<step::AwaitApproval>(next_step(run_))) set_status(run_, RunStatus::running);
    return journal_.commit(run_);
  }

  durable::Cursor end_early(durable::Cursor from, durable::Ending ending) {
    const bool late = ending == durable::Ending::timeout;
    const Failure failure = late ? Failure::timeout : Failure::cancelled;
    try {
      // The store may have finished steps that the engine does not know about.
      while (from.next != durable::Next::nothing) {
        auto result = journal_.open(from);
        if (!result) break;
        from = std::move(*result);
      }
      if (from.next == durable::Next::nothing) return from;
      catch_up();
    } catch (const DamagedStoreError&) {
      // A run that no worker can read can still be ended.
      from.failure = failure;
      return StepJournal::after(from);
    }
    answer_started_calls();
    fail_run(run_, failure, late ? "the run passed its deadline" : "cancelled");
    return journal_.commit(run_);
  }

  /// Fails the calls that were started. Without the agents, a command cannot be told from a host tool that may have
  /// used the sandbox, so both are recorded in the audit log.
  void answer_started_calls() {
    for_each_run(run_, [&](RunData& run) {
      for (Call& call : run.calls) {
        if (call.progress.stage != Stage::started) continue;
        const ToolCall& made = run.call(call);
        if (run.at.sandbox && call.progress.repeat != Repeat::always) {
          record_audit(run_, audit::Command{made.id, made.name, made.arguments, true});
        }
        const std::string text = "The run was ended during this call, so its outcome is unknown.";
        finish_call(run, call, {.text = with_output_so_far(text, call.progress.output.value_or("")), .failed = true});
      }
    });
  }

  std::stop_source stop_;
  StepJournal journal_;
  RunData run_;  // Empty while the driver has the run.
  std::optional<KeptSandbox> kept_;
  RunOptions options_;
  std::optional<RunSetup> setup_;
  std::optional<Driver> driver_;
};

}  // namespace paddock::detail
