#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "../launch.hpp"

// What a command line asks for. A run or a snapshot is named as the user typed it.
namespace program {

struct Run {
  std::string task{};
  Launch flags{};
  bool no_toolchains = false;
  bool no_host_path = false;
};

struct Resume {
  std::string run{};
  bool approve = false;
  bool reject = false;
  std::vector<std::string> calls{};  ///< Those to decide on; all that wait, if it is empty.
  std::string message{};
};

/// A step of a run, and what to tell the agent there.
struct AtStep {
  std::string run{};
  std::optional<int> step{};
  std::optional<int> before_rewind{};
  std::string message{};
};

struct Fork : AtStep {};
struct Rewind : AtStep {};

struct Runs {};

struct Show {
  std::string run{};
  bool html = false;
};

struct Apply {
  std::string run{};
  bool skip_conflicts = false;
  bool include_ignored = false;
  bool mark_conflicts = false;
  bool dry_run = false;
};

struct Undo {
  std::string run{};
  bool skip_conflicts = false;
  bool dry_run = false;
};

struct Diff {
  std::string from{};
  std::optional<std::string> to{};  ///< Without it, `from` is a run.
  bool include_ignored = false;
  bool stat = false;
};

struct Export {
  std::string snapshot{};
  std::string folder{};
};

struct Gc {
  std::vector<std::string> runs{};
  std::optional<int> older_than_days{};
  bool forget_lost = false;
};

struct Doctor {
  Launch flags{};  ///< Those that choose the model.
};

struct Help {
  std::string text{};
};

using Command = std::variant<Help, Run, Resume, Fork, Rewind, Runs, Show, Apply, Undo, Diff, Export, Gc, Doctor>;

}  // namespace program
