#include "support/support.hpp"

#ifdef PADDOCK_HAS_GRPC

#include <random>

#include <paddock/detail/durable/temporal/workflow.hpp>

namespace {

namespace api = pd::detail::temporal::api;
namespace proto = pd::detail::proto;
using pd::detail::temporal::ReplayError;
using pd::detail::temporal::with_worker_queue;
using pd::detail::temporal::Workflow;
using pd::durable::Cursor;
using pd::durable::Ending;
using pd::durable::Next;
using pd::durable::Task;
using Type = api::Command::Type;

constexpr std::int64_t start_ms = 1'700'000'000'000;

Cursor cursor_at(Next next, std::int64_t step = 0, const std::string& name = "turn 1: model") {
  return {.run = "r", .step = step, .next = next, .name = name, .entry = std::string(32, 'e')};
}

api::Event started_with(api::Payloads input, const std::string& type = "PaddockRun") {
  return {.workflow_execution_started = api::WorkflowStarted{{type}, {.name = "shared"}, std::move(input)}};
}

api::Event started_with(const Cursor& cursor) { return started_with(api::Payloads::json(cursor.to_json())); }

api::Event signal_of(const std::string& json, const std::string& name = "decision") {
  return {.workflow_execution_signaled = api::Signalled{name, api::Payloads::json(json)}};
}

api::Event scheduled_as(const Task& task) {
  return {.activity_task_scheduled = api::Activity{.input = api::Payloads::json(task.to_json())}};
}

api::Event task_started(bool advice = false) { return {.workflow_task_started = api::WorkflowTaskStarted{advice}}; }

/// A history, and a workflow that has followed it event by event.
struct Followed {
  std::vector<api::Event> events{};
  Workflow workflow{};
  std::int64_t now = start_ms;

  Followed& add(api::Event event) {
    event.event_id = static_cast<std::int64_t>(events.size()) + 1;
    event.event_time = api::Time::of(pd::Duration(now));
    events.push_back(event);
    workflow.apply(event);
    return *this;
  }

  [[nodiscard]] api::Command only_command() const {
    const auto commands = workflow.commands({});
    REQUIRE(commands.size() == 1);
    return commands.front();
  }
};

std::string encoded(const std::vector<api::Command>& commands) {
  std::string bytes;
  for (const auto& command : commands) bytes += proto::encode(command);
  return bytes;
}

/// Temporal's rules for one run, with its workers and its user acting at random.
class Simulation {
 public:
  explicit Simulation(unsigned seed) : random_(seed), may_cancel_(one_in(4)) {
    options_.max_history_events = 1 + static_cast<std::int64_t>(random_() % 40);
    cursor_.deadline_unix_ms = one_in(3) ? start_ms + 1 + static_cast<std::int64_t>(random_() % 20'000) : 0;
    history_.add(started_with(cursor_));
  }

  void run() {
    for (int round = 0; !closed_; ++round) {
      REQUIRE(round < 10'000);
      workflow_task();
      if (!closed_) act();
    }
    CHECK(cursor_.next == Next::nothing);
    REQUIRE(taken_.size() <= sent_.size());
    CHECK(std::equal(taken_.begin(), taken_.end(), sent_.begin()));
    CHECK((cursor_.failure != pd::Failure::none || cursor_.step == steps));
  }

  int continuations = 0;
  [[nodiscard]] pd::Failure failure() const { return cursor_.failure; }

 private:
  static constexpr std::int64_t steps = 20;

  bool one_in(unsigned odds) { return random_() % odds == 0; }
  [[nodiscard]] bool late() const { return cursor_.deadline_unix_ms != 0 && history_.now >= cursor_.deadline_unix_ms; }

  void workflow_task() {
    history_.add({}).add(task_started(one_in(30)));
    const auto commands = history_.workflow.commands(options_);
    if (one_in(4)) {
      Workflow replayed;
      for (const auto& event : history_.events) replayed.apply(event);
      REQUIRE(encoded(replayed.commands(options_)) == encoded(commands));
    }
    // The task fails, or a signal comes during it, after which the server takes no closing command.
    const bool closes = !commands.empty() && commands.front().command_type >= Type::complete_workflow;
    const bool interrupted = one_in(5);
    history_.add({});
    const bool refused = one_in(10) || (interrupted && closes);
    if (!refused) {
      for (const auto& command : commands) obey(command);
      if (!closes) check_nothing_is_left_undone();
    }
    if (interrupted) send_decision();
  }

  void check_nothing_is_left_undone() const {
    if (cancelled_ || late()) {
      REQUIRE(step_);
      REQUIRE((stopping_ || step_->ending != Ending::none));
      return;
    }
    REQUIRE((step_ || (cursor_.next == Next::decision && taken_.size() == sent_.size())));
    if (cursor_.deadline_unix_ms == 0) return;
    REQUIRE(std::ranges::any_of(timers_, [&](const auto& timer) { return timer.second <= cursor_.deadline_unix_ms; }));
  }

  void obey(const api::Command& command) {
    if (const auto& activity = command.schedule_activity) {
      REQUIRE_FALSE(step_);
      step_ = Task::from_json(activity->input.first());
      REQUIRE(step_->from == cursor_);
      REQUIRE(step_->ending == (cancelled_ ? Ending::cancelled : late() ? Ending::timeout : Ending::none));
      const char* shared = step_->ending == Ending::none ? "shared" : "shared:end";
      REQUIRE(activity->task_queue.name == (home_.empty() ? shared : home_));
      history_.add(scheduled_as(*step_));
      step_event_ = history_.events.back().event_id;
    } else if (command.request_cancel_activity) {
      REQUIRE((step_ && !stopping_ && command.request_cancel_activity->scheduled_event_id == step_event_));
      stopping_ = true;
      history_.add({.activity_task_cancel_requested = proto::Empty{}});
    } else if (const auto& timer = command.start_timer) {
      REQUIRE(timers_.emplace(timer->timer_id, history_.now + timer->start_to_fire_timeout.milliseconds()).second);
      history_.add({.timer_started = api::Timer{timer->timer_id}});
    } else if (command.continue_as_new) {
      REQUIRE_FALSE((step_ || cancelled_));
      history_ = Followed{.now = history_.now};
      history_.add(started_with(command.continue_as_new->input));
      timers_.clear();
      ++continuations;
    } else {
      REQUIRE_FALSE(step_);
      const bool cancelled = cursor_.failure == pd::Failure::cancelled;
      const bool failed = cursor_.failure != pd::Failure::none;
      CHECK(command.command_type == (cancelled ? Type::cancel_workflow
                                     : failed  ? Type::fail_workflow
                                               : Type::complete_workflow));
      closed_ = true;
    }
  }

  void act() {
    history_.now += static_cast<std::int64_t>(random_() % 500);
    std::erase_if(timers_, [&](const auto& timer) {
      if (timer.second <= history_.now) history_.add({.timer_fired = api::Timer{timer.first}});
      return timer.second <= history_.now;
    });
    if (one_in(6)) send_decision();
    if (one_in(10)) history_.add(signal_of(one_in(2) ? "{" : "7"));
    if (may_cancel_ && !cancelled_ && one_in(30)) {
      cancelled_ = true;
      history_.add({.workflow_execution_cancel_requested = proto::Empty{}});
    }
    if (step_ && !one_in(4)) end_step();
  }

  void send_decision() {
    const bool repeat = !sent_.empty() && one_in(3);
    if (!repeat) sent_.push_back("d" + std::to_string(sent_.size()));
    history_.add(signal_of('"' + sent_[repeat ? random_() % sent_.size() : sent_.size() - 1] + '"'));
  }

  void end_step() {
    home_ = one_in(3) ? "" : "worker " + std::to_string(random_() % 3);
    if (stopping_ && !one_in(3)) {
      history_.add({.activity_task_canceled = api::Details{with_worker_queue("null", home_)}});
    } else if (one_in(5)) {
      home_.clear();
      history_.add(one_in(2) ? api::Event{.activity_task_failed = proto::Empty{}}
                             : api::Event{.activity_task_timed_out = proto::Empty{}});
    } else {
      take(*step_);
      history_.add({.activity_task_completed = api::Result{with_worker_queue(cursor_.to_json(), home_)}});
    }
    step_.reset();
    stopping_ = false;
  }

  void take(const Task& task) {
    REQUIRE(task.decision.empty() != (task.from.next == Next::decision && task.ending == Ending::none));
    if (!task.decision.empty()) taken_.push_back(task.decision);
    cursor_.next = ++cursor_.step == steps ? Next::nothing : one_in(4) ? Next::decision : Next::step;
    if (cursor_.deadline_unix_ms != 0 && one_in(5)) cursor_.deadline_unix_ms += one_in(2) ? 700 : -700;
    if (task.ending == Ending::none) return;
    cursor_.next = Next::nothing;
    cursor_.failure = task.ending == Ending::cancelled ? pd::Failure::cancelled : pd::Failure::timeout;
  }

  std::mt19937 random_;
  bool may_cancel_;
  pd::durable::TemporalOptions options_;
  Followed history_;
  Cursor cursor_ = cursor_at(Next::step);
  std::optional<Task> step_;
  std::int64_t step_event_ = 0;
  std::string home_;
  std::map<std::string, std::int64_t> timers_;
  std::vector<std::string> sent_;
  std::vector<std::string> taken_;
  bool stopping_ = false;
  bool cancelled_ = false;
  bool closed_ = false;
};

/// The decisions that a waiting run takes, in order, if each step asks for another.
std::vector<std::string> decisions_taken(Followed& history, const Cursor& waiting) {
  std::vector<std::string> taken;
  while (!history.workflow.waiting()) {
    const Task task = Task::from_json(history.only_command().schedule_activity.value().input.first());
    taken.push_back(task.decision);
    history.add(scheduled_as(task))
        .add({.activity_task_completed = api::Result{api::Payloads::json(waiting.to_json())}});
  }
  return taken;
}

}  // namespace

TEST_CASE("whatever fails or interrupts, a workflow takes each step and decision once, and replays alike",
          "[durable]") {
  std::map<pd::Failure, int> ends;
  int continuations = 0;
  for (unsigned seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    Simulation simulation(seed);
    simulation.run();
    ++ends[simulation.failure()];
    continuations += simulation.continuations;
  }
  CHECK(ends[pd::Failure::none] > 10);
  CHECK(ends[pd::Failure::cancelled] > 10);
  CHECK(ends[pd::Failure::timeout] > 10);
  CHECK(continuations > 150);
}

TEST_CASE("replay refuses a history that the workflow could not have made", "[durable]") {
  const Cursor first = cursor_at(Next::step);
  const Cursor waiting = cursor_at(Next::decision);
  const auto from = [](const Cursor& cursor) { return Followed().add(started_with(cursor)); };
  constexpr const char* stray = "does not follow from the one before";
  CHECK_ERROR(from(first).add(scheduled_as({cursor_at(Next::step, 1)})), ReplayError, stray);
  CHECK_ERROR(from(first).add(scheduled_as({first})).add(scheduled_as({first})), ReplayError, stray);
  CHECK_ERROR(from(first).add(scheduled_as({first, "", Ending::cancelled})), ReplayError, stray);
  CHECK_ERROR(from(waiting).add(scheduled_as({waiting})), ReplayError, stray);
  CHECK_ERROR(from(waiting).add(signal_of("\"a\"")).add(scheduled_as({waiting, "b"})), ReplayError, stray);
  CHECK_ERROR(from(first).add({.activity_task_failed = proto::Empty{}}), ReplayError, "not open");
  CHECK_ERROR(from(first).add({.timer_started = api::Timer{"nap"}}), ReplayError, "not a deadline");
  CHECK_ERROR(from(first).workflow.apply({.event_id = 3}), ReplayError, "out of place");
  CHECK_ERROR(Followed().add(task_started()), ReplayError, "out of place");
  CHECK_ERROR(Followed().add(started_with({}, "Payroll")), pd::durable::EngineError, "a workflow of type Payroll");
}

TEST_CASE("what a workflow carries into its next execution has a version", "[durable]") {
  const Cursor waiting = cursor_at(Next::decision);
  const std::string golden = support::read_file(PADDOCK_SOURCE_DIR "/tests/temporal/golden/carried-1.json");
  const auto continued = [&](const std::string& carried) {
    return Followed().add(started_with({{api::Payload::json(waiting.to_json()), api::Payload::json(carried)}}));
  };
  Followed history = continued(golden);
  history.add(task_started(true));
  CHECK(history.only_command().schedule_activity);
  history.add(task_started(true));
  CHECK(history.only_command().continue_as_new.value().input.payloads.at(1).data + "\n" == golden);

  history = continued(golden).add(signal_of("\"first\"")).add(signal_of("\"fourth\""));
  CHECK(decisions_taken(history, waiting) == std::vector<std::string>{"second", "third", "fourth"});
  CHECK_ERROR(continued(R"({"version":2})"), pd::durable::EngineError, "newer version");
  CHECK_ERROR(continued(R"({"version":1,"queued":[1]})"), pd::durable::EngineError, "cannot be read");
}

TEST_CASE("a workflow bounds its decisions, its history and its names", "[durable]") {
  namespace limits = pd::limits;
  const Cursor waiting = cursor_at(Next::decision);
  const auto quoted = [](std::size_t number) { return '"' + std::to_string(number) + '"'; };
  Followed history;
  history.add(started_with(waiting)).add(signal_of("\"a\"", "other"));
  history.add(signal_of('"' + std::string(limits::temporal_decision_bytes + 1, 'x') + '"'));
  CHECK(history.workflow.waiting());

  for (std::size_t number = 0; number <= limits::temporal_queued_decisions; ++number)
    history.add(signal_of(quoted(number)));
  CHECK(decisions_taken(history, waiting).size() == limits::temporal_queued_decisions);
  const std::size_t oldest = limits::temporal_queued_decisions - limits::temporal_remembered_decisions;
  CHECK(history.add(signal_of(quoted(oldest))).workflow.waiting());
  CHECK_FALSE(history.add(signal_of(quoted(oldest - 1))).workflow.waiting());

  history = Followed().add(started_with(cursor_at(Next::step, 0, "turn 12: " + std::string(500, 'x'))));
  while (history.workflow.last_event() < limits::temporal_history_events - 1) history.add(task_started());
  const auto step = history.only_command().schedule_activity.value();
  CHECK(step.activity_id.size() == limits::temporal_step_name_bytes);
  CHECK("turn 12: " + step.activity_type.name == step.activity_id);
  CHECK(history.add(task_started()).only_command().continue_as_new);
}

#endif
