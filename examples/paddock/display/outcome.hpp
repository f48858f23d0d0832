#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <paddock/core/json.hpp>
#include <paddock/run/store.hpp>

#include "text.hpp"

namespace program {

enum class Exit : std::uint8_t { completed = 0, failed = 1, wrong_usage = 2, paused = 3 };

/// The object that `--json` prints, for a command that concerns no run.
pd::Json blank_object();

/// How a command ended, for another program to read.
struct Outcome {
  Exit exit = Exit::completed;
  pd::Json json = blank_object();
  bool ran_out_of_space = false;  ///< Whether a run failed because the store's disk was full.

  void fail(std::string_view error, Exit how = Exit::failed);
};

/// The run as this process holds it, which is more than the store knows if the store has failed.
pd::RunSummary summarise(const pd::RunState& run);

/// One word for a person.
std::string_view condition_of(const pd::RunSummary& run);
/// Empty unless it has failed or crashed.
std::string error_of(const pd::RunSummary& run);
Outcome outcome_of(const pd::RunSummary& run);

}  // namespace program
