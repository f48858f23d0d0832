#pragma once

#include <algorithm>
#include <climits>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include <paddock/detail/engine/drive.hpp>
#include <paddock/detail/engine/live.hpp>
#include <paddock/detail/realtime/connect.hpp>
#include <paddock/detail/realtime/conversation_state.hpp>
#include <paddock/detail/realtime/final_state.hpp>
#include <paddock/detail/realtime/speech_checker.hpp>
#include <paddock/detail/realtime/wire.hpp>
#include <paddock/run/error.hpp>

namespace paddock::detail::realtime {

/// Implements RealtimeSession: it connects a ConversationState to the socket, the agents and the application.
///
/// Four threads share one mutex, and none holds it while it waits for the network or calls the application. One
/// receives, one sends, one runs the output guardrails, and one drives an ordinary run with this object as its model.
/// The driver therefore handles tools, approvals and handoffs, and audio never waits for them.
class SessionCore final : public LiveModel {
 public:
  SessionCore(ModelOptions server, AnyModel text_model, std::vector<AgentSpec> team, RealtimeOptions options,
              ContextRef context)
      : server_(std::move(server)),
        key_(current_key(server_)),
        quote_(Url::parse(server_.base_url), socket_headers(server_, key_)),
        options_(std::move(options)),
        team_(std::move(team)),
        host_{std::move(text_model)},
        run_options_{.max_turns = INT_MAX,
                     .budget = options_.budget,
                     .stop = stop_work_.get_token(),
                     .on_event = [this](const Event& event) { take_event(event); },
                     .hooks = options_.hooks,
                     .tool_guardrails = options_.tool_guardrails,
                     .tracing = options_.tracing},
        setup_{team_, host_, run_options_, context},
        first_(new_live_run(setup_)),
        recorder_(options_.tracing, first_.at.trace_id, team_.front().name),
        conversation_(options_, quote_) {
    for (AgentSpec& agent : team_) {
      auto& all = guardrails_[agent.name] = options_.output_guardrails;
      for (auto& own : std::exchange(agent.output_guardrails, {})) all.push_back(std::move(own));
    }
  }
  SessionCore(const SessionCore&) = delete;
  SessionCore& operator=(const SessionCore&) = delete;
  ~SessionCore() override { end(nullptr); }

  /// Blocks until the server has accepted the first agent's settings.
  void connect() {
    socket_ = open_socket(server_, key_, quote_, options_.stop);
    driver_ = std::jthread([this] { drive_loop(); });
    on_stop_.emplace(options_.stop, [this] { end(std::make_exception_ptr(CancelledError())); });
    Lock lock(mutex_);
    changed_.wait(lock, [&] { return ended_ || conversation_.has_agent(); });
    changed_.wait_for(lock, std::min(server_.http.connect_timeout, longest_wait),
                      [&] { return ended_ || conversation_.ready(); });
    if (conversation_.ready()) return;
    lock.unlock();
    end(std::make_exception_ptr(
        ModelTimeoutError("the realtime server did not accept the session's settings in time")));
    while (next()) continue;
  }

  bool change(const std::function<void(ConversationState&)>& work) {
    Lock lock(mutex_);
    return apply(lock, work);
  }

  bool change_when_writable(const std::function<void(ConversationState&)>& work) {
    Lock lock(mutex_);
    changed_.wait(lock, [&] { return ended_ || conversation_.unsent().bytes() < limits::realtime_unsent_bytes; });
    return apply(lock, work);
  }

  /// The decision is first applied to a copy of the run, so that an invalid one throws even while the driver is busy.
  bool decide(const std::function<void(RunState&)>& decision) {
    return change([&](ConversationState&) {
      decision(undecided_);
      decisions_.push_back(decision);
    });
  }

  void close() {
    end(nullptr);
    const Lock lock(mutex_);
    conversation_.drop_unread_audio();
  }

  std::optional<RealtimeEvent> next() {
    Lock lock(mutex_);
    changed_.wait(lock, [&] { return result_ || !conversation_.unread().empty(); });
    if (conversation_.unread().empty()) {
      if (failure_) std::rethrow_exception(failure_);
      return std::nullopt;
    }
    changed_.notify_all();
    return conversation_.take_unread(Clock::now());
  }

  RunState result() const {
    return locked([&] { return *result_; });
  }
  std::vector<Item> history() const {
    return locked([&] { return conversation_.history(); });
  }
  std::string agent() const {
    return locked([&] { return conversation_.agent(); });
  }
  std::vector<PendingApproval> pending() const {
    return locked([&] { return ended_ ? std::vector<PendingApproval>() : undecided_.pending(); });
  }
  Usage usage() const {
    return locked([&] {
      Usage total = charged_;
      for (const auto& [model, usage] : uncharged_) total += usage;
      return total;
    });
  }

 private:
  using Lock = std::unique_lock<std::mutex>;

  template <class Read>
  std::invoke_result_t<const Read&> locked(const Read& read) const {
    const Lock lock(mutex_);
    return read();
  }

  /// Changes the conversation, unless the session has ended. It may release the lock.
  bool apply(Lock& lock, const std::function<void(ConversationState&)>& work) {
    if (ended_) return false;
    work(conversation_);
    conversation_.advance();
    changed_.notify_all();
    if (!conversation_.finished()) return true;
    lock.unlock();
    end(nullptr);
    return true;
  }

  /// The first call decides how the session ends. A driver that is idle is not cancelled, so its run completes.
  void end(std::exception_ptr failure) {
    Lock lock(mutex_);
    if (std::exchange(ended_, true)) return;
    failure_ = std::move(failure);
    const bool working = !driver_waits_;
    changed_.notify_all();
    lock.unlock();
    stop_helpers_.request_stop();
    if (working) stop_work_.request_stop();
  }

  /// Ends the session with any exception from `work`. One that is not an Error is converted to `Else`.
  template <class Else, class Work>
  void guarded(const Work& work) {
    try {
      work();
    } catch (const Error&) {
      end(std::current_exception());
    } catch (const std::exception& error) {
      end(std::make_exception_ptr(Else(redact_secrets(error.what()))));
    } catch (...) {
      end(std::make_exception_ptr(Else("a callback threw an object that is not a std::exception")));
    }
  }

  void wait_for_reader(Lock& lock) {
    changed_.wait(lock, [&] { return ended_ || conversation_.unread().bytes() < limits::realtime_unread_bytes; });
  }

  void emit(RealtimeEvent event) {
    Lock lock(mutex_);
    wait_for_reader(lock);
    if (conversation_.unread().bytes() < limits::realtime_unread_bytes) conversation_.emit(std::move(event));
    changed_.notify_all();
  }

  // The socket.

  Json receive_event() {
    try {
      if (const auto message = socket_->receive(stop_helpers_.get_token())) return parse_json(message->data);
    } catch (const HttpError& error) {
      std::rethrow_exception(as_model_error(error));
    } catch (const JsonError& error) {
      throw MalformedReplyError("the realtime server sent a malformed event: " + quote_(error.what()));
    }
    const WebSocketClose why = socket_->closure().value_or(WebSocketClose());
    const std::string said = locked([&] { return conversation_.last_error(); });
    throw ModelConnectionError(concat({"the realtime server closed the session with the code ",
                                       std::to_string(why.code), why.reason.empty() ? "" : ": ", quote_(why.reason),
                                       said.empty() ? "" : ". Its last error was: ", said}));
  }

  void receive_loop() {
    guarded<MalformedReplyError>([&] {
      while (true) {
        const Json event = receive_event();
        std::optional<Span> span;
        Lock lock(mutex_);
        wait_for_reader(lock);
        apply(lock, [&](ConversationState& conversation) {
          if (auto reply = conversation.handle_event(event, Clock::now())) span = take_reply(std::move(*reply));
        });
        lock = {};
        if (span) recorder_.end(std::move(*span));
      }
    });
    Lock lock(mutex_);
    changed_.wait_for(lock, WebSocketOptions().close_timeout, [&] { return sent_all_; });
    lock.unlock();
    socket_->close();
  }

  Span take_reply(Reply reply) {
    uncharged_[server_.model] += reply.usage;
    if (!reply.calls.empty()) calls_.push_back({std::move(reply.calls), reply.usage, reply.id, server_.model});
    ModelSpan data{server_.model, std::move(reply.id), reply.usage};
    if (recorder_.keeps_content()) {
      data.input = std::move(reply.input);
      data.output = std::move(reply.output);
    }
    Span span = recorder_.begin(agent_spans_[reply.agent], std::move(data));
    span.start -= std::chrono::duration_cast<Span::Time::duration>(Clock::now() - reply.began);
    span.error = std::move(reply.failure);
    return span;
  }

  void send_loop() {
    for (Lock lock(mutex_); !sent_all_; changed_.notify_all()) {
      changed_.wait(lock, [&] { return ended_ || !conversation_.unsent().empty(); });
      sent_all_ = conversation_.unsent().empty();
      if (sent_all_) continue;
      const std::string event = conversation_.take_unsent();
      lock.unlock();
      guarded<ModelConnectionError>([&] {
        try {
          socket_->send_text(event);
        } catch (const HttpError&) {
          return;  // The receiving thread reports the error, after the events that came before it.
        }
      });
      lock.lock();
    }
  }

  // Output guardrails.

  void check_loop() {
    const SpeechChecker::Session session{
        setup_,
        recorder_,
        first_.at.id,
        [this] { return usage(); },
        [this](const Usage& used, const std::string& model) { locked([&] { uncharged_[model] += used; }); },
        [this](std::string message) { emit(Warning{std::move(message)}); }};
    while (true) {
      Lock lock(mutex_);
      changed_.wait(lock, [&] { return ended_ || (conversation_.has_agent() && conversation_.has_check()); });
      if (ended_) return;
      const std::optional<GuardrailCheck> check = conversation_.take_check();
      const std::uint64_t span = check ? agent_spans_[check->agent] : 0;
      lock.unlock();
      std::optional<GuardrailTripped> trip;
      if (const AgentSpec* agent = check ? find_agent(team_, check->agent) : nullptr) {
        trip = SpeechChecker(session, *agent, span, stop_helpers_.get_token())
                   .first_trip(guardrails_.at(agent->name), *check);
      }
      change([&](ConversationState& conversation) { conversation.end_check(std::move(trip), Clock::now()); });
    }
  }

  // The run.

  void take_event(const Event& event) {
    if (const auto* added = std::get_if<ItemAdded>(&event)) {
      if (added->item.as<Message>() != nullptr) return;  // This message exists only to end the run.
      // A result is added even after the session ends, so that the history shows what the tool did.
      if (added->item.as<ToolResult>() != nullptr) locked([&] { conversation_.add(added->item); });
    }
    std::visit(
        [this](const auto& held) {
          if constexpr (std::is_constructible_v<RealtimeEvent, decltype(held)>) emit(held);
        },
        event);
  }

  /// Waits for `awaited`, and enforces the budget meanwhile. Returns false if the session ends, or throws its failure.
  bool idle_until(const LiveRun& run, Lock& lock, const std::function<bool()>& awaited) {
    while (true) {
      for (auto& [model, usage] : uncharged_) {
        // A reply that was cancelled at once has no tokens, and the budget would conclude that the server reports no
        // usage.
        if (usage.total_tokens() == 0) continue;
        charged_ += usage;
        run.budget.charge(std::exchange(usage, {}), model);
        run.budget.check();
      }
      charged_ = run.machine.run().at.usage;
      if (failure_) std::rethrow_exception(failure_);
      if (ended_ || awaited()) return !ended_;
      driver_waits_ = true;
      changed_.wait(lock);
      driver_waits_ = false;
    }
  }

  ModelResponse await_calls(const LiveRun& run, const ModelRequest& request) override {
    Json fields = agent_fields(request);
    Lock lock(mutex_);
    agent_spans_[run.machine.run().at.agent] = run.agent_span;
    // Check the budget before requesting the reply that follows the tool results.
    idle_until(run, lock, [] { return true; });
    driver_waits_ = true;
    apply(lock, [&](ConversationState& conversation) {
      conversation.set_agent(run.machine.run().at.agent, std::move(fields));
    });
    if (!lock.owns_lock()) lock.lock();
    driver_waits_ = false;
    if (!idle_until(run, lock, [&] { return !calls_.empty(); })) return {.usage = {}, .model = server_.model};
    ModelResponse response = std::move(calls_.front());
    calls_.pop_front();
    return response;
  }

  bool await_decision(const LiveRun& run) override {
    Lock lock(mutex_);
    RunState state(run.machine.run());
    if (decisions_.empty()) {
      const std::vector<PendingApproval> known = std::exchange(undecided_, state).pending();
      for (PendingApproval& call : state.pending()) {
        if (std::ranges::count(known, call.id, &PendingApproval::id) == 0)
          conversation_.emit(ApprovalNeeded{std::move(call)});
      }
      changed_.notify_all();
    }
    if (!idle_until(run, lock, [&] { return !decisions_.empty(); })) return false;
    state = RunState(run.machine.run());
    for (const auto& decision : std::exchange(decisions_, {})) decision(state);
    run.machine.apply(take_decisions, std::move(state.data()));
    return true;
  }

  void drive_loop() {
    RunState state(first_);
    {
      std::vector<std::jthread> helpers;
      guarded<CallbackError>([&] {
        helpers.emplace_back([this] { receive_loop(); });
        helpers.emplace_back([this] { send_loop(); });
        helpers.emplace_back([this] { guarded<CallbackError>([&] { check_loop(); }); });
        try {
          state = drive_live(setup_, first_, *this);
        } catch (const Error& error) {
          if (error.state() != nullptr) state = *error.state();
          throw;
        }
      });
      end(nullptr);
    }
    const Lock lock(mutex_);
    for (const auto& [model, usage] : std::exchange(uncharged_, {})) state.data().at.usage += usage;
    charged_ = state.usage();
    result_ = final_state(state, conversation_.history(), recorder_.take(), failure_);
    changed_.notify_all();
  }

  const ModelOptions server_;
  const Secret key_;
  const ErrorTextSanitizer quote_;
  const RealtimeOptions options_;
  std::vector<AgentSpec> team_;
  std::map<std::string, std::vector<OutputGuardrail<>>> guardrails_;  // The key is the agent's name.
  std::stop_source stop_work_;
  std::stop_source stop_helpers_;
  const Host host_;
  const RunOptions run_options_;
  const RunSetup setup_;
  const RunData first_;
  Recorder recorder_;  // Records replies and output guardrails. The driver has its own.
  std::unique_ptr<WebSocket> socket_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  ConversationState conversation_;
  std::deque<ModelResponse> calls_;
  RunState undecided_;
  std::vector<std::function<void(RunState&)>> decisions_;
  std::map<std::string, std::uint64_t> agent_spans_;
  Usage charged_;
  std::map<std::string, Usage> uncharged_;  // The key is the model's name.
  bool driver_waits_ = false;
  bool sent_all_ = false;
  bool ended_ = false;
  std::exception_ptr failure_;
  std::optional<RunState> result_;

  std::jthread driver_;
  std::optional<std::stop_callback<std::function<void()>>> on_stop_;
};

}  // namespace paddock::detail::realtime
