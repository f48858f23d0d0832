// Kills real processes in starts, steps, closes, forks, rewinds and collections, and checks all that they leave.
//
// A seed gives one round: a project, a script, the edits on the host, and the kill points. A point is a phase and a
// count of system calls in it, so the speed of the machine does not move it.

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <future>
#include <iostream>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>
#include <random>
#include <set>
#include <span>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include <paddock/detail/platform/file_systems.hpp>

#include "recovery/kills_script.hpp"
#include "recovery/worker.hpp"
#include "support/local_service.hpp"

namespace recovery::kills {
namespace {

using Kind = Action::Kind;
using PerPhase = std::array<std::size_t, phases.size()>;

std::size_t index_of(Phase phase) { return static_cast<std::size_t>(phase); }

/// What the processes of one round share.
struct Place {
  fs::path folder;
  pd::Isolated backend{{.folder = folder / "sandboxes", .deletes_in_background = true}};
  pd::WorkspaceCache cache{.folder = folder / "cache", .max_trees = 2};

  [[nodiscard]] auto store() const { return pd::local_run_store(folder / "runs"); }

  [[nodiscard]] bool has_cached_tree() const {
    std::error_code absent;
    return std::any_of(fs::directory_iterator(cache.folder, absent), fs::directory_iterator(),
                       [](const fs::path& path) {
                         const std::string name = path.filename();
                         return name.starts_with("item-") && !name.starts_with("item-base");
                       });
  }

  void clear_up() const {
    backend.sweep();
    pd::clear_cache(cache);
  }
};

std::optional<pd::RunSummary> find_run(pd::RunStore& store, const std::string& id) {
  return store.entries(id, 1).empty() ? std::nullopt : std::optional(store.summary(id));
}

/// Runs in a worker. Like an application after a crash, it learns from the store what is left of its first action.
class Performer {
 public:
  Performer(const Place& place, std::size_t first_action) : place_(place), number_(first_action) {
    enter(Phase::store);
    store_ = place.store();
  }

  void perform(const Script& script) {
    for (; number_ < script.actions.size(); ++number_) perform(script.actions[number_]);
    --number_;
    enter(Phase::store);
  }

 private:
  void enter(Phase phase, std::size_t turn = 0) const { WorkerProcess::report(Report{phase, number_, turn}.packed()); }

  void perform(const Action& action) {
    const auto stored = action.kind == Kind::gc ? std::nullopt : find_run(*store_, action.run);
    const int step = static_cast<int>(action.step);
    if (action.kind == Kind::work) {
      const bool is_done =
          stored && stored->status == pd::RunStatus::completed && stored->final_output == action.label(action.calls);
      if (!is_done) work(action, stored);
    } else if (action.kind == Kind::fork && !stored) {
      enter(Phase::fork);
      (void)store_->fork(action.parent, {.step = step, .run_id = action.run, .input = action.task});
    } else if (action.kind == Kind::rewind && stored.value().rewinds == 0) {
      enter(Phase::rewind);
      store_->rewind(action.run, step, {.input = action.task});
    } else if (action.kind == Kind::forget && stored) {
      enter(Phase::forget);
      REQUIRE(store_->remove(action.run, {place_.backend}).empty());
    } else if (action.kind == Kind::gc) {
      enter(Phase::gc);
      store_->collect_garbage();
      place_.clear_up();
    }
  }

  void work(const Action& action, const std::optional<pd::RunSummary>& stored) {
    const auto respond = [&](const pd::ModelRequest& request) {
      const auto turn = static_cast<std::size_t>(std::ranges::count_if(request.input, [&](const pd::Item& item) {
        const auto* result = item.as<pd::ToolResult>();
        return result != nullptr && result->call_id.starts_with(action.task + "-");
      }));
      enter(Phase::step, turn);
      return turn < action.calls ? append_and_list(action.label(turn)) : script::say(action.label(turn));
    };
    const auto agent = pd::sandbox_agent<"coder">({.bearings = false}, pd::Shell{});
    const pd::Manifest manifest{pd::local_dir(".", place_.folder / "project")};
    const pd::Runner runner{pd::ScriptedModel(respond), manifest, place_.backend};
    const pd::RunOptions options{.sandbox = {.cache = place_.cache}, .store = store_, .run_id = action.run};

    // A kill usually costs the cache its tree, so few sandboxes would otherwise begin with one.
    const bool restores = stored && !stored->first_snapshot_id.empty();
    if ((restores ? number_ % 2 == 1 : number_ > 0) && !place_.has_cached_tree()) {
      enter(Phase::bare_start);
      const pd::Session session = store_->snapshots().start(place_.backend, manifest, {.cache = place_.cache});
      enter(Phase::bare_close);
      session.close();
    }
    enter(restores ? Phase::restore : place_.has_cached_tree() ? Phase::cached_start : Phase::first_start);
    const pd::RunState result =
        stored ? runner.resume(agent, action.run, options) : runner.run(agent, action.task, options);
    CAPTURE(result.warnings());
    REQUIRE(result.warnings().empty());
    enter(Phase::close);
  }

  const Place& place_;
  std::size_t number_;
  std::shared_ptr<pd::RunStore> store_;
};

/// Adopts every process that a worker leaves behind, so that none can go unnoticed.
class Orphanage {
 public:
  Orphanage() { REQUIRE(::prctl(PR_SET_CHILD_SUBREAPER, 1) == 0); }
  Orphanage(const Orphanage&) = delete;
  Orphanage& operator=(const Orphanage&) = delete;
  ~Orphanage() { ::prctl(PR_SET_CHILD_SUBREAPER, 0); }

  /// Reaps those that have ended, and returns whether that was all of them. No worker may be running.
  static bool reap() {
    int reaped = 0;
    while ((reaped = ::waitpid(-1, nullptr, WNOHANG | __WALL)) > 0) continue;
    return reaped < 0;
  }
};

struct Tally {
  PerPhase kills{};
  std::size_t rounds = 0;
  std::size_t beside_another = 0;
  std::size_t in_large_projects = 0;
  std::size_t ended_first = 0;

  [[nodiscard]] std::size_t total() const { return std::accumulate(kills.begin(), kills.end(), std::size_t{0}); }
};

/// One script, and how far its workers have come.
struct Lane {
  Lane(unsigned seed, std::string name)
      : prefix(std::move(name)), script(seed, prefix), random(seed * 256 + static_cast<unsigned>(prefix.front())) {}

  std::string prefix;
  Script script;
  std::mt19937 random;
  Report at{};
  bool is_starting = false;  ///< Whether its worker may be reading the project.
  bool is_finished = false;
  std::vector<Report> model_calls{};  ///< Those of its last worker.
  std::size_t journalled = 0;         ///< How many model calls of the action `at` the journal had after the last kill.
};

Lines sorted(Lines lines) {
  std::ranges::sort(lines);
  return lines;
}

bool begins_with(const Lines& whole, const Lines& start) {
  return start.size() <= whole.size() && std::equal(start.begin(), start.end(), whole.begin());
}

/// Turns a patch that adds files into the lines that `append_and_list` would print for them.
Lines lines_in_patch(const std::string& patch) {
  Lines lines;
  std::string path;
  std::size_t empty_files = 0;
  std::istringstream text(patch);
  for (std::string line; std::getline(text, line);) {
    if (line.starts_with("diff --git a/empty/")) ++empty_files;
    if (line.starts_with("+++ b/")) {
      path = line.substr(6) + ":";
    } else if (line.starts_with("+")) {
      lines.push_back(path + line.substr(1));
    }
  }
  lines.push_back("empty:" + std::to_string(empty_files));
  return sorted(lines);
}

Lines lines_in_output(const std::string& result) {
  const std::string heading = "Process exited with code 0\nOutput:\n";
  REQUIRE_THAT(result, contains(heading));
  Lines lines;
  std::istringstream text(result.substr(result.find(heading) + heading.size()));
  for (std::string line; std::getline(text, line);) lines.push_back(line);
  return sorted(lines);
}

/// Reads a real store and drops all that is written, so that a trial fork leaves the store as the kill left it.
class TrialStore final : public pd::RunStore {
 public:
  explicit TrialStore(pd::RunStore& real) : RunStore(real.snapshots()), real_(real) {}

  std::unique_ptr<pd::Journal> own(std::string_view) override { return std::make_unique<Dropped>(); }
  bool owned(std::string_view id) override { return real_.owned(id); }
  Lines entries(std::string_view id, std::size_t limit) override { return real_.entries(id, limit); }
  Lines run_ids(std::size_t limit) override { return real_.run_ids(limit); }

 private:
  struct Dropped final : pd::Journal {
    void append(std::string_view) override {}
    void erase() override {}
  };

  pd::RunStore& real_;
};

/// Compares a store with the scripts.
class Inspector {
 public:
  explicit Inspector(const Place& place) : place_(place) {}

  /// Notes what the host has as the run `id` starts.
  void expect_start(const std::string& id, Lines project) { projects_[id] = std::move(project); }

  void inspect(std::span<Lane> lanes) {
    store_ = place_.store();
    verified_.clear();
    const Lines ids = store_->run_ids(pd::RunStore::all);
    for (const std::string& id : ids) wait_until([&] { return !store_->owned(id); });  // a child may be starting
    std::size_t expected = 0;
    for (Lane& lane : lanes) expected += inspect(lane);
    REQUIRE(ids.size() == expected);
    REQUIRE(store_->lost_runs().empty());
    store_.reset();
  }

  void release_snapshot() { nothing_.reset(); }

 private:
  struct StoredRun {
    Lines journal{};
    pd::RunState state{};
    std::vector<pd::RunStep> steps{};
    std::vector<pd::RunStep> steps_before_rewind{};
  };

  /// Loads a run and forks each of its steps. Both read only the journal, so they are repeated only if that differs.
  const StoredRun& read(const std::string& id, Lines journal) {
    StoredRun& run = runs_[id];
    if (run.journal == journal) return run;
    run = {std::move(journal), store_->load(id)};
    if (!run.state.first_snapshot_id().empty()) run.steps = fork_each_step(id, std::nullopt);
    if (run.state.rewinds() > 0) run.steps_before_rewind = fork_each_step(id, 1);
    return run;
  }

  std::vector<pd::RunStep> fork_each_step(const std::string& id, std::optional<int> before_rewind) {
    std::vector<pd::RunStep> steps = store_->steps(id, before_rewind);
    for (const pd::RunStep& step : steps) {
      const pd::RunState fork = TrialStore(*store_).fork(id, {.step = step.number, .before_rewind = before_rewind});
      REQUIRE(fork.snapshot_id() == step.snapshot_id);
    }
    return steps;
  }

  /// Returns how many runs the lane has.
  std::size_t inspect(Lane& lane) {
    const Action& action = lane.script.actions[lane.at.action];
    const ExpectedRuns& after = lane.script.runs[lane.at.action + 1];
    const bool is_done = lane.is_finished || lane.at.phase == Phase::close;
    const ExpectedRuns& before = is_done ? after : lane.script.runs[lane.at.action];
    INFO("after a worker ended in the phase '" << phases.at(index_of(lane.at.phase)).name << "' of the action "
                                               << lane.at.action << " of " << lane.prefix);
    if (action.kind == Kind::work) check_model_calls(lane);

    ExpectedRuns either = before;
    either.insert(after.begin(), after.end());
    std::size_t found = 0;
    for (const auto& entry : either) {
      const std::string& id = entry.first;
      CAPTURE(id);
      Lines journal = store_->entries(id, pd::RunStore::all);
      if (journal.empty()) {
        REQUIRE((!before.contains(id) || !after.contains(id)));
        continue;
      }
      const StoredRun& stored = read(id, std::move(journal));
      const pd::RunState& run = stored.state;
      const bool is_changed = after.contains(id) && (action.kind != Kind::rewind || run.rewinds() == 1);
      const ExpectedRun& most = is_changed ? after.at(id) : entry.second;
      const Lines least = action.kind != Kind::work ? most.steps : before.contains(id) ? before.at(id).steps : Lines{};
      REQUIRE(run.rewinds() == (most.before_rewind.empty() ? 0 : 1));
      const Lines steps = check_steps(stored.steps, most.root);
      CAPTURE(least, steps, most.steps);
      REQUIRE((begins_with(steps, least) && begins_with(most.steps, steps)));
      if (run.rewinds() == 1) REQUIRE(check_steps(stored.steps_before_rewind, most.root) == most.before_rewind);
      if (is_done || id != action.run) REQUIRE(static_cast<std::size_t>(run.usage().requests) == most.requests);
      check_history(run, most.root, steps);
      ++found;
    }
    return found;
  }

  /// The worker began where the journal ended, and the journal lacks at most the call that was in flight.
  void check_model_calls(Lane& lane) {
    const Action& action = lane.script.actions[lane.at.action];
    const ExpectedRuns& before = lane.script.runs[lane.at.action];
    const auto run = find_run(*store_, action.run);
    const std::size_t earlier = before.contains(action.run) ? before.at(action.run).requests : 0;
    const std::size_t now = run ? static_cast<std::size_t>(run->usage.requests) - earlier : 0;
    REQUIRE(now >= lane.journalled);
    if (lane.at.phase == Phase::step) REQUIRE(now >= lane.at.turn);
    lane.journalled = now;
  }

  /// What the workspace must hold after these steps.
  [[nodiscard]] Lines files_after(const std::string& root, std::span<const std::string> steps, bool with_home) const {
    Lines lines = projects_.at(root);
    for (const std::string& label : steps) {
      if (label.ends_with("-answer")) continue;
      lines.insert(lines.end(), {"log:" + label, "src/a:" + label});
      if (with_home) lines.push_back("home:" + label);
    }
    return sorted(lines);
  }

  /// Checks the files of each step. Returns their labels.
  Lines check_steps(const std::vector<pd::RunStep>& steps, const std::string& root) {
    Lines labels;
    for (const pd::RunStep& step : steps) {
      CAPTURE(step.number);
      if (step.number > 0) labels.push_back(step.kind == pd::RunStep::Kind::call ? step.call_id : step.text);
      REQUIRE(files_in(step.snapshot_id) == files_after(root, labels, false));
    }
    return labels;
  }

  /// An id names its content, so a snapshot that has been read before needs only to be verified.
  const Lines& files_in(const std::string& snapshot) {
    const pd::Snapshots& snapshots = store_->snapshots();
    if (verified_.insert(snapshot).second) snapshots.verify(snapshot);
    if (!nothing_) nothing_ = snapshots.take(pd::open_sandbox(pd::UnixLocal({.folder = place_.folder / "scratch"})));
    Lines& files = files_[snapshot];
    if (files.empty()) files = lines_in_patch(snapshots.diff(nothing_->id, snapshot));
    return files;
  }

  /// Each command saw the right files, each message is there once, and no result has been replaced by another.
  void check_history(const pd::RunState& run, const std::string& root, const Lines& steps) {
    const Lines now = outline(run.items());
    Lines& earlier = histories_[{run.id(), run.rewinds()}];
    if (now == earlier) return;
    CAPTURE(earlier, now);
    REQUIRE(begins_with(now, earlier));
    earlier = now;
    for (const std::string& label : steps)
      REQUIRE(std::ranges::count(now, "user " + label.substr(0, label.find('-'))) == 1);
    for (const pd::Item& item : run.items()) {
      const auto* result = item.as<pd::ToolResult>();
      if (result == nullptr) continue;
      const auto step = std::ranges::find(steps, result->call_id);
      REQUIRE(step != steps.end());
      REQUIRE(lines_in_output(result->text) == files_after(root, {steps.begin(), step + 1}, true));
    }
  }

  const Place& place_;
  std::shared_ptr<pd::RunStore> store_;  // a new one for each inspection
  std::optional<pd::Snapshot> nothing_;
  std::set<std::string> verified_;
  std::map<std::string, StoredRun> runs_;
  std::map<std::string, Lines> projects_;                   // by run
  std::map<std::string, Lines> files_;                      // by snapshot
  std::map<std::pair<std::string, int>, Lines> histories_;  // by run and number of rewinds
};

class Round {
 public:
  /// Above 400 entries a workspace is watched, and above 500 it is deleted in the background, and root restores it as
  /// an overlay.
  static std::size_t empty_files_for(unsigned seed) { return seed % 16 == 15 ? 510 : seed % 16 == 7 ? 410 : 2; }
  static bool is_large(unsigned seed) { return empty_files_for(seed) > 2; }

  explicit Round(unsigned seed) : seed_(seed), random_(seed) {
    lanes_.emplace_back(seed, "a");
    if (seed % 5 == 0) lanes_.emplace_back(seed, "b");
  }

  /// Plays it without a kill, and returns the most kill points that each phase had.
  PerPhase count_points() {
    Tally unused;
    play(std::nullopt, unused);
    return most_points_;
  }

  /// Kills workers until the scripts are finished. `points` is about how many kill points each phase has.
  void play(const std::optional<PerPhase>& points, Tally& tally) {
    CAPTURE(seed_);
    points_ = points;
    while (!std::ranges::all_of(lanes_, &Lane::is_finished)) {
      run_workers(tally);
      // As when a container is stopped, the processes that delete files sometimes die too.
      if (random_() % 4 == 0) pd::detail::kill_marked(mark_, mark_);
      Orphanage::reap();
      inspector_.inspect(lanes_);
      project_.edit();
      // Most workers must meet what the last one left.
      if (random_() % 8 == 0) check_clearing_up();
    }
    check_clearing_up();
    check_forgetting_all();
    ++tally.rounds;
  }

 private:
  void run_workers(Tally& tally) {
    std::vector<std::future<std::unique_ptr<WorkerProcess>>> followed;
    std::vector<std::pair<Lane*, Report>> firsts;  // each lane, and the model call that is due in it
    for (Lane& lane : lanes_) {
      if (lane.is_finished) continue;
      firsts.emplace_back(&lane, Report{Phase::step, lane.at.action, lane.journalled});
      followed.push_back(std::async(std::launch::async, [this, own = &lane] { return follow_worker(*own); }));
    }
    for (const auto& worker : followed) worker.wait();
    for (std::size_t index = 0; index < followed.size(); ++index) {
      auto [lane, due] = firsts[index];
      lane->is_finished = followed[index].get()->wait() == 0;
      for (const Report& call : std::exchange(lane->model_calls, {})) {
        REQUIRE(call.turn == (call.action == due.action ? due.turn : 0));
        due = {Phase::step, call.action, call.turn + 1};
      }
      ++(lane->is_finished ? tally.ended_first : tally.kills.at(index_of(lane->at.phase)));
      if (!lane->is_finished && followed.size() > 1) ++tally.beside_another;
      if (!lane->is_finished && is_large(seed_)) ++tally.in_large_projects;
    }
  }

  /// It runs on a thread of its own, so it makes no assertion.
  std::unique_ptr<WorkerProcess> follow_worker(Lane& lane) {
    const Lines job{place_.folder, std::to_string(seed_), lane.prefix, std::to_string(lane.at.action)};
    auto worker = std::make_unique<WorkerProcess>("worker to be killed", job, folder_ / (lane.prefix + ".out"), mark_);
    std::optional<std::size_t> target;
    std::size_t passed = 0;
    const auto on_report = [&](int value) {
      note(lane, Report::unpack(value));
      passed = 0;
      target = points_ ? choose_point(lane) : std::nullopt;
      return target || !points_;
    };
    worker->follow(on_report, [&] {
      if (points_) return passed++ == target;
      std::size_t& most = most_points_.at(index_of(lane.at.phase));
      most = std::max(most, ++passed);
      return false;
    });
    return worker;
  }

  /// The host changes before each start, unless the other worker may be copying it.
  void note(Lane& lane, const Report& report) {
    const std::scoped_lock lock(mutex_);
    if (report.action != lane.at.action) lane.journalled = 0;
    if (report.phase == Phase::step) lane.model_calls.push_back(report);
    lane.at = report;
    lane.is_starting = report.phase == Phase::bare_start;
    if (report.phase != Phase::first_start && report.phase != Phase::cached_start) return;
    if (std::ranges::none_of(lanes_, &Lane::is_starting)) project_.edit();
    lane.is_starting = true;
    Lines lines = project_.lines();
    lines.push_back("empty:" + std::to_string(empty_files_for(seed_)));
    inspector_.expect_start(lane.script.actions.at(report.action).run, std::move(lines));
  }

  /// A phase can be longer after a crash, so the point may lie a little past its usual end. It is the first draw that
  /// is low enough, which seldom changes if the count of points is a little different.
  std::optional<std::size_t> choose_point(Lane& lane) const {
    constexpr std::size_t most = 16'384;
    const std::size_t phase = index_of(lane.at.phase);
    std::minstd_rand draws(lane.random());
    if (lane.random() % 100 >= phases.at(phase).risk) return std::nullopt;
    for (;;) {
      if (const std::size_t point = draws() % most; point <= points_->at(phase) * 9 / 8) return point;
    }
  }

  void check_clearing_up() const {
    INFO("no process may live on, and no file may be left");
    wait_until([&] { return place_.clear_up(), Orphanage::reap(); });
    place_.clear_up();  // a process that was still ending may have held a lock
    REQUIRE(entries_of(folder_ / "sandboxes") == 0);
    REQUIRE(entries_of(folder_ / "cache") == 0);
  }

  void check_forgetting_all() {
    inspector_.release_snapshot();
    const auto store = place_.store();
    for (const std::string& id : store->run_ids(pd::RunStore::all)) store->remove(id);
    REQUIRE(store->collect_garbage().kept == 0);
    Lines left;
    for (const auto& entry : fs::recursive_directory_iterator(folder_ / "runs")) {
      const fs::path path = entry.path().lexically_relative(folder_ / "runs");
      if (!entry.is_directory() && path.has_parent_path()) left.push_back(path);
    }
    REQUIRE(sorted(left) == Lines{"snapshots/format", "snapshots/lock"});
  }

  const unsigned seed_;
  const std::uint64_t mark_ = INT64_MAX - static_cast<std::uint64_t>(::getpid());
  std::mt19937 random_;
  const TempDir folder_;
  const Place place_{folder_.path()};
  std::optional<PerPhase> points_;
  PerPhase most_points_{};

  std::mutex mutex_;  // guards the members below while workers run
  std::vector<Lane> lanes_;
  Project project_{folder_ / "project", seed_, empty_files_for(seed_)};
  Inspector inspector_{place_};
};

/// That of this process, and of all that it has reaped.
long cpu_milliseconds() {
  long total = 0;
  for (const auto whose : {RUSAGE_SELF, RUSAGE_CHILDREN}) {
    rusage used{};
    ::getrusage(whose, &used);
    for (const timeval& time : {used.ru_utime, used.ru_stime}) total += time.tv_sec * 1000 + time.tv_usec / 1000;
  }
  return total;
}

struct SeededKills {
  SeededKills() {
    if (!pd::detail::is_on_local_disk(TempDir().path())) missing("a temporary folder on a local disk");
    WorkerProcess::require_right_to_follow();
    small_points = Round(1).count_points();
    large_points = Round(31).count_points();
    cpu_at_start = cpu_milliseconds();
  }

  void play(unsigned seed) { Round(seed).play(Round::is_large(seed) ? large_points : small_points, tally); }

  [[nodiscard]] bool has_missed_a_phase() const {
    return std::ranges::any_of(std::array{Phase::first_start, Phase::cached_start, Phase::restore, Phase::step,
                                          Phase::close, Phase::fork, Phase::rewind, Phase::forget, Phase::gc},
                               [&](Phase phase) { return tally.kills.at(index_of(phase)) == 0; });
  }

  void print() const {
    std::cout << tally.total() << " kills in " << tally.rounds << " rounds, with " << cpu_milliseconds() - cpu_at_start
              << " ms of CPU time. Of these, " << tally.beside_another << " were beside another worker, and "
              << tally.in_large_projects << " in a large project. " << tally.ended_first
              << " more workers ended before their kill.\n";
    for (std::size_t phase = 0; phase < phases.size(); ++phase) {
      std::cout << "  " << phases.at(phase).name << ": " << tally.kills.at(phase) << " kills, over "
                << small_points.at(phase) << " points (" << large_points.at(phase) << " in a large project)\n";
    }
  }

  Orphanage orphanage;
  PerPhase small_points{};
  PerPhase large_points{};
  long cpu_at_start = 0;
  Tally tally;
};

unsigned setting(const char* variable, unsigned usual) {
  const char* text = std::getenv(variable);
  return text == nullptr ? usual : static_cast<unsigned>(std::stoul(text));
}

}  // namespace

TEST_CASE("worker to be killed", "[.]") {
  const Lines job = WorkerProcess::job();
  const Place place{job.at(0)};
  const Script script(static_cast<unsigned>(std::stoul(job.at(1))), job.at(2));
  WorkerProcess::be_followed();
  Performer(place, std::stoul(job.at(3))).perform(script);
  WorkerProcess::stop_being_followed();
}

TEST_CASE_METHOD(SeededKills, "seeded kills in starts, steps, forks and gc lose nothing and repeat nothing") {
  for (const unsigned seed : {5U, 31U}) play(seed);  // two workers at once, and a large project
  for (unsigned seed = 100; seed < 150 && has_missed_a_phase(); ++seed) play(seed);
  print();
  CHECK(!has_missed_a_phase());
}

TEST_CASE_METHOD(SeededKills, "10000 seeded kills lose nothing and repeat nothing", "[long]") {
  const unsigned first = setting("PADDOCK_FIRST_SEED", 1000);
  const unsigned kills = setting("PADDOCK_KILLS", 10'000);
  unsigned seed = first;
  while (tally.total() < kills) play(seed++);
  std::cout << "Seeds " << first << " to " << seed - 1 << ": ";
  print();
}

}  // namespace recovery::kills
