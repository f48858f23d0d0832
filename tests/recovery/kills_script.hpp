#pragma once

// What the workers of the seeded kills do, and what that must give, worked out without the library.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "recovery/fixtures.hpp"

namespace recovery::kills {

enum class Phase : std::uint8_t {
  store,
  first_start,
  cached_start,
  restore,  ///< After a fork, a rewind or a crash.
  step,
  close,
  bare_start,  ///< Of a sandbox without a run, which only refills the cache.
  bare_close,
  fork,
  rewind,
  forget,
  gc
};

struct PhaseFacts {
  std::string_view name;
  unsigned risk;  ///< The chance in a hundred that a kill is aimed at it. It is low for those that follow most kills.
};

inline constexpr auto phases = std::to_array<PhaseFacts>({{"opening or closing the store", 6},
                                                          {"first start", 75},
                                                          {"start from the cache", 55},
                                                          {"restore from a snapshot", 30},
                                                          {"step", 55},
                                                          {"close after a run", 60},
                                                          {"start without a run", 5},
                                                          {"close without a run", 20},
                                                          {"fork", 88},
                                                          {"rewind", 90},
                                                          {"forget", 70},
                                                          {"gc", 90}});

/// What a worker tells the test as it enters a phase.
struct Report {
  Phase phase = Phase::store;
  std::size_t action = 0;
  std::size_t turn = 0;  ///< For a step, which of its action's model calls it begins with.

  [[nodiscard]] int packed() const { return static_cast<int>((action * 100 + turn) * 100) + static_cast<int>(phase); }
  static Report unpack(int value) {
    const auto number = static_cast<std::size_t>(value);
    return {static_cast<Phase>(number % 100), number / 10'000, number / 100 % 100};
  }
};

struct Action {
  enum class Kind : std::uint8_t { work, fork, rewind, forget, gc };

  Kind kind = Kind::gc;
  std::string run{};
  std::string task{};     ///< The message for the model, which also names its calls and its answer.
  std::size_t calls = 0;  ///< For work.
  std::string parent{};   ///< For a fork.
  std::size_t step = 0;   ///< For a fork or a rewind.

  [[nodiscard]] std::string label(std::size_t turn) const {
    return task + (turn < calls ? "-call" + std::to_string(turn) : "-answer");
  }
};

struct ExpectedRun {
  std::string root{};  ///< The run, itself or an ancestor, that copied the project.
  Lines steps{};       ///< The labels of all but step 0.
  std::size_t requests = 0;
  Lines before_rewind{};  ///< Empty unless it has been rewound.
};

using ExpectedRuns = std::map<std::string, ExpectedRun>;

/// The actions of one series of workers. Each worker goes on where the last one was killed.
struct Script {
  /// The ids of its runs begin with `prefix`.
  Script(unsigned seed, const std::string& prefix) {
    using Kind = Action::Kind;
    std::mt19937 random(seed + static_cast<unsigned>(prefix.front()));
    const auto work = [&](const std::string& run, const std::string& task, std::size_t calls) {
      add({Kind::work, prefix + run, prefix + task, calls});
    };
    const auto go_back = [&](Kind kind, const std::string& from, const std::string& run, const std::string& task) {
      const std::size_t step = random() % (runs.back().at(prefix + from).steps.size() + 1);
      add({kind, prefix + run, prefix + task, 0, prefix + from, step});
      work(run, task, 1);
    };
    work("one", "one", 2);
    work("two", "two", 1);
    go_back(Kind::fork, "one", "child", "child");
    add({Kind::forget, prefix + "one"});
    go_back(Kind::rewind, "two", "two", "again");
    work("three", "three", 1);
    add({Kind::forget, prefix + "three"});
    add({Kind::gc});
    add({Kind::forget, prefix + "two"});
    work("four", "four", 1);
    work("five", "five", 1);
    add({Kind::forget, prefix + "four"});
    go_back(Kind::fork, "child", "grandchild", "grandchild");
    add({Kind::forget, prefix + "child"});
    add({Kind::gc});
  }

  std::vector<Action> actions;
  std::vector<ExpectedRuns> runs{1};  ///< Before each action, and after the last.

 private:
  void add(const Action& action) {
    ExpectedRuns after = runs.back();
    if (action.kind == Action::Kind::work) {
      ExpectedRun& run = after.try_emplace(action.run, ExpectedRun{action.run}).first->second;
      for (std::size_t turn = 0; turn <= action.calls; ++turn) run.steps.push_back(action.label(turn));
      run.requests += action.calls + 1;
    } else if (action.kind == Action::Kind::forget) {
      after.erase(action.run);
    } else if (action.kind != Action::Kind::gc) {
      ExpectedRun run = after.at(action.parent);
      if (action.kind == Action::Kind::fork) run.requests = action.step;
      if (action.kind == Action::Kind::rewind) run.before_rewind = run.steps;
      run.steps.resize(action.step);
      after[action.run] = run;
    }
    actions.push_back(action);
    runs.push_back(after);
  }
};

/// The command appends, so it would show if it ran twice or by half. It then prints every line of every file.
inline script::Reply append_and_list(const std::string& label) {
  const std::string command =
      "for f in log src/a ~/log; do echo " + label +
      " >> $f; done; set -- empty/*; echo empty:$#; while read l; do echo home:$l; done < ~/log;"
      " grep -r ''";
  return script::call("exec_command", pd::Json{{"cmd", command}, {"yield_time_ms", 120'000}}.dump(), label);
}

/// A folder on the host, whose files have one line or none.
class Project {
 public:
  Project(fs::path folder, unsigned seed, std::size_t empty_files) : folder_(std::move(folder)), random_(seed) {
    for (const char* path : paths) write(path, path);
    for (std::size_t index = 0; index < empty_files; ++index) write_file(folder_ / "empty" / std::to_string(index), "");
  }

  /// Changes one file. Most edits keep its size and its time, and some its inode too.
  void edit() {
    const std::string path = paths.at(random_() % paths.size());
    const auto kind = random_() % 6;
    if (!lines_.contains(path)) return write(path, path);
    if (kind == 0) {
      fs::remove(folder_ / path);
      lines_.erase(path);
      return;
    }
    const auto time = fs::last_write_time(folder_ / path);
    write(path, kind == 1 ? "new" : path);
    if (kind == 1) fs::rename(folder_ / "new", folder_ / path);
    if (kind != 2) fs::last_write_time(folder_ / path, time);
  }

  /// Each as "path:line".
  [[nodiscard]] Lines lines() const {
    Lines all;
    for (const auto& entry : lines_) all.push_back(entry.first + ":" + entry.second);
    return all;
  }

 private:
  static constexpr std::array paths{"top", "src/a", "src/b", "src/in/c"};

  void write(const std::string& path, const std::string& place) {
    lines_[path] = std::to_string(++version_);
    write_file(folder_ / place, lines_[path] + "\n");
  }

  fs::path folder_;
  std::mt19937 random_;
  std::map<std::string, std::string> lines_;
  int version_ = 100'000;
};

}  // namespace recovery::kills
