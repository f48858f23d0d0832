#pragma once

#include <paddock/durable/client.hpp>

#include <algorithm>
#include <chrono>
#include <utility>

#include <paddock/detail/durable/active_run.hpp>
#include <paddock/detail/durable/recent_decisions.hpp>
#include <paddock/detail/durable/retries.hpp>

namespace paddock {
namespace detail {

[[noreturn]] inline void throw_unknown_run(const std::string& id) {
  throw RunNotFoundError(concat({"there is no durable run '", id, "'"}));
}

/// Repeats a call to the engine for up to `time` while the engine is unavailable.
auto call_engine(Duration time, const std::stop_token& stop, const auto& call) {
  return retry<durable::EngineUnavailableError>(durable_retries(time), stop, call);
}

}  // namespace detail

namespace durable {

/// Follows a run by reading its new entries from the store. It asks the engine only whether the run is closed.
class Client::Reader {
 public:
  Reader(const Client& client, const std::string& id, const std::stop_token& stop)
      : client_(client), id_(detail::checked_run_id(id)), stop_(stop), blobs_(client.store_, id, stop), chain_(blobs_) {
    state.data().at = {.id = id, .status = RunStatus::running};
    read_store();
    if (!ended()) ask_engine();
  }

  [[nodiscard]] bool ended() const {
    return state.status() == RunStatus::completed || state.status() == RunStatus::failed;
  }

  /// Returns once the state has changed.
  void await_change() {
    for (detail::Backoff backoff(detail::durable_retries(), stop_);; backoff.wait()) {
      if (read_store()) return;
      if (Clock::now() - asked_ > std::chrono::seconds(2) && ask_engine()) return;
    }
  }

  RunState state;
  Cursor cursor;
  detail::RunBlobs& blobs() { return blobs_; }

 private:
  using Clock = std::chrono::steady_clock;

  bool read_store() {
    auto newest = detail::newest_result(blobs_, cursor.step);
    if (newest) move_to(std::move(*newest));
    return newest.has_value();
  }

  void move_to(Cursor next) {
    cursor = std::move(next);
    chain_.move_to(cursor.entry, state.data());
  }

  /// Returns whether the run has ended.
  bool ask_engine() {
    const auto run = client_.find(id_, stop_);
    asked_ = Clock::now();
    if (run && run->open) return false;
    if (run && cursor.step == 0 && blobs_.list("entry-").empty()) detail::throw_unknown_run(id_);  // It was removed.
    if (run && run->last) {
      move_to(*run->last);
    } else if (!read_store() && cursor.step == 0 && !run) {
      detail::throw_unknown_run(id_);
    }
    if (ended()) return true;
    detail::Position& at = state.data().at;
    at.status = RunStatus::failed;
    at.failure = cursor.failure == Failure::none ? Failure::error : cursor.failure;
    at.error = run ? "the engine ended the run: " + run->reason : "the engine no longer has the run";
    return true;
  }

  const Client& client_;
  std::string id_;
  std::stop_token stop_;
  detail::RunBlobs blobs_;
  detail::EntryChain chain_;
  Clock::time_point asked_;
};

PADDOCK_INLINE Client::Client(std::shared_ptr<Engine> engine, Store store, Duration retry_time)
    : engine_(std::move(engine)),
      store_(std::move(store)),
      retry_time_(retry_time),
      decided_(std::make_shared<detail::RecentDecisions>()) {
  if (!engine_) throw UserError("the engine is null");
}

PADDOCK_INLINE std::optional<EngineRun> Client::find(const std::string& id, const std::stop_token& stop) const {
  return detail::call_engine(retry_time_, stop, [&] { return engine_->find(id, stop); });
}

PADDOCK_INLINE bool Client::start(const std::string& id, const std::string& agent, const Input& input,
                                  const StartOptions& options) const {
  detail::RunBlobs blobs(store_, detail::checked_run_id(id), options.stop);
  if (!detail::is_tool_name(agent)) throw UserError("an agent's name must be 1 to 64 letters, digits, '_' or '-'");
  if (input.items().empty()) throw UserError("a run needs at least one item of input");
  if (options.parameters.size() > limits::run_parameters_bytes) {
    throw UserError("a run's parameters are over the limit of " + std::to_string(limits::run_parameters_bytes) +
                    " bytes");
  }
  // Both are checked, because the store and the engine may each remember a run for longer than the other.
  if (blobs.read(detail::result_name(0)) || find(id, options.stop)) return false;

  const std::int64_t now = detail::unix_ms();
  const detail::RunData run{.at = {.id = id,
                                   .task_id = options.task_id,
                                   .started_unix_ms = now,
                                   .status = RunStatus::running,
                                   .team = {agent},
                                   .agent = agent},
                            .staged = {input.items().begin(), input.items().end()}};
  Cursor first{.run = id, .name = detail::step_name(run)};
  first.entry = detail::EntryChain::begin(blobs, {id, agent, options.task_id, options.parameters}, run);
  if (options.timeout) {
    first.deadline_unix_ms = now + std::clamp(*options.timeout, Duration(0), detail::longest_wait).count();
  }
  return detail::call_engine(retry_time_, options.stop, [&] { return engine_->start(first, options.stop); });
}

PADDOCK_INLINE std::optional<Cursor> Client::unfinished(const std::string& id, const std::stop_token& stop) const {
  detail::RunBlobs blobs(store_, detail::checked_run_id(id), stop);
  auto newest = detail::newest_result(blobs, 0);
  return newest && newest->next != Next::nothing ? newest : std::nullopt;
}

PADDOCK_INLINE bool Client::revive(const std::string& id, const std::stop_token& stop) const {
  const auto cursor = unfinished(id, stop);
  return cursor && detail::call_engine(retry_time_, stop, [&] { return engine_->start(*cursor, stop); });
}

PADDOCK_INLINE RunState Client::status(const std::string& id, const std::stop_token& stop) const {
  return std::move(Reader(*this, id, stop).state);
}

PADDOCK_INLINE RunState Client::wait(const std::string& id, const std::stop_token& stop) const {
  Reader reader(*this, id, stop);
  const auto decided = [&](const PendingApproval& call) {
    return decided_->contains(reader.state.data().at.trace_id + detail::digest_of(call));
  };
  while (!reader.ended() && (!reader.state.paused() || std::ranges::any_of(reader.state.pending(), decided))) {
    reader.await_change();
  }
  return std::move(reader.state);
}

PADDOCK_INLINE RunState Client::watch(const std::string& id, const std::function<void(const RunState&)>& on_change,
                                      const std::stop_token& stop) const {
  for (Reader reader(*this, id, stop);; reader.await_change()) {
    if (on_change) on_change(reader.state);
    if (reader.ended()) return std::move(reader.state);
  }
}

PADDOCK_INLINE void Client::decide(const std::string& id, std::string_view approval, detail::SentDecision decision,
                                   const std::stop_token& stop) const {
  Reader reader(*this, id, stop);
  const auto pending = reader.state.pending();
  const auto call = std::ranges::find(pending, approval, &PendingApproval::id);
  if (call == pending.end() || reader.ended()) {
    throw UserError(detail::concat({"no approval '", printable(approval), "' is pending in the run ", id}));
  }
  decision.question = detail::digest_of(*call);
  detail::apply_decision(reader.state, decision);  // Invalid edited arguments then throw here, not in a worker.
  const std::string name = reader.blobs().add(detail::decision_kind, detail::to_versioned(decision));
  detail::call_engine(retry_time_, stop, [&] { engine_->decide(id, name, reader.cursor.decisions, stop); });
  decided_->add(reader.state.data().at.trace_id + decision.question);
}

PADDOCK_INLINE void Client::approve(const std::string& id, std::string_view approval, const ApproveOptions& options,
                                    const std::stop_token& stop) const {
  decide(id, approval, {.approved = true, .arguments = options.arguments, .always = options.always, .by = options.by},
         stop);
}

PADDOCK_INLINE void Client::reject(const std::string& id, std::string_view approval, const RejectOptions& options,
                                   const std::stop_token& stop) const {
  decide(id, approval, {.always = options.always, .by = options.by, .message = options.message}, stop);
}

PADDOCK_INLINE void Client::cancel(const std::string& id, const std::stop_token& stop) const {
  const auto run = find(detail::checked_run_id(id), stop);
  if (run && run->open) return detail::call_engine(retry_time_, stop, [&] { engine_->cancel(id, stop); });
  if (const auto cursor = unfinished(id, stop)) {  // No worker will be asked to record the end.
    detail::ActiveRun active(store_, id, {});
    const std::stop_callback link(stop, [&] { active.stop(); });
    active.step({*cursor, "", Ending::cancelled}, {});
  } else if (!run) {
    (void)status(id, stop);  // This throws unless the store has the run.
  }
}

PADDOCK_INLINE Snapshots Client::snapshots(const std::string& id) const {
  return std::make_shared<detail::RunBlobs>(store_, detail::checked_run_id(id), std::stop_token())->snapshots();
}

PADDOCK_INLINE void Client::remove(const std::string& id, const std::stop_token& stop) const {
  if (const auto run = find(detail::checked_run_id(id), stop); run ? run->open : unfinished(id, stop).has_value()) {
    throw RunBusyError(detail::concat({"the run ", id, " is still open. Cancel it, or wait for its end"}));
  }
  detail::RunBlobs(store_, id, stop).erase();
}

}  // namespace durable
}  // namespace paddock
