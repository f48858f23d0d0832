#include "outcome.hpp"

#include <paddock/schema/codec.hpp>

namespace program {
namespace {

pd::Json usage_json(const pd::Usage& usage) {
  pd::Json json = pd::Json::parse(pd::encode(usage));
  json["total_tokens"] = usage.total_tokens();
  return json;
}

}  // namespace

pd::Json blank_object() {
  return {{"run_id", nullptr},      {"status", "completed"},   {"final_output", nullptr},
          {"snapshot_id", nullptr}, {"usage", usage_json({})}, {"pending", pd::Json::array()},
          {"error", nullptr}};
}

void Outcome::fail(std::string_view error, Exit how) {
  exit = how;
  json["status"] = "failed";
  json["error"] = error;
}

pd::RunSummary summarise(const pd::RunState& run) {
  return {.id = run.id(),
          .status = run.status(),
          .failure = run.failure(),
          .error = run.error(),
          .turns = run.turns(),
          .usage = run.usage(),
          .final_output = run.output_text(),
          .first_snapshot_id = run.first_snapshot_id(),
          .snapshot_id = run.snapshot_id(),
          .pending = run.pending(),
          .parent = run.parent(),
          .rewinds = run.rewinds()};
}

std::string_view condition_of(const pd::RunSummary& run) {
  if (run.status == pd::RunStatus::running) return run.live ? "running" : "crashed";
  if (run.status == pd::RunStatus::failed) return run.failure == pd::Failure::cancelled ? "stopped" : "failed";
  return run.status == pd::RunStatus::paused ? "paused" : "completed";
}

std::string error_of(const pd::RunSummary& run) {
  if (run.crashed()) return "the run's process ended before the run did";
  return run.failure == pd::Failure::cancelled ? "the run was interrupted" : run.error;
}

Outcome outcome_of(const pd::RunSummary& run) {
  Outcome outcome{.exit = run.status == pd::RunStatus::paused ? Exit::paused : Exit::completed};
  pd::Json& json = outcome.json;
  json["run_id"] = run.id;
  json["status"] = condition_of(run);
  json["usage"] = usage_json(run.usage);
  json["pending"] = pd::Json::parse(pd::encode(run.pending));
  if (run.parent) json["parent"] = {{"run_id", run.parent->run_id}, {"step", run.parent->step}};
  if (run.rewinds > 0) json["rewinds"] = run.rewinds;
  if (!run.snapshot_id.empty()) json["snapshot_id"] = run.snapshot_id;
  if (run.status == pd::RunStatus::completed) json["final_output"] = run.final_output.value_or("");
  if (run.status == pd::RunStatus::failed || run.crashed()) outcome.fail(error_of(run));
  return outcome;
}

}  // namespace program
