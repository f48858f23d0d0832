#pragma once

#include <string>
#include <utility>

#include <paddock/backends/unix_local.hpp>
#include <paddock/compose/sandbox_agent.hpp>
#include <paddock/models/scripted.hpp>
#include <paddock/run/runner.hpp>

#include "support/agents.hpp"

namespace exporters {

/// The trace of a run that passes a guardrail, hands off, runs commands, patches a file and ends with `answer`.
/// Only the model is scripted. It reads 4,200 tokens in all.
inline pd::Trace real_run(pd::TraceOptions tracing, const std::string& answer) {
  const pd::ScriptedModel model{
      script::call("transfer_to_coder").with_usage(310, 14),
      script::call("exec_command", R"json({"cmd": "sh refund.sh 1999 15"})json").with_usage(820, 31),
      script::custom_call("apply_patch",
                          "*** Begin Patch\n*** Update File: refund.sh\n@@\n cents=$1 percent=$2\n"
                          "-echo $((cents * percent / 100))\n+echo $(((cents * percent + 50) / 100))\n*** End Patch\n")
          .with_usage(905, 88),
      script::call("exec_command", R"json({"cmd": "sh refund.sh 1999 15"})json").with_usage(1040, 29),
      script::say(answer).with_usage(1125, 42)};
  const pd::InputGuardrail on_topic{"on_topic",
                                    [](pd::RunContext&, std::span<const pd::Item>) { return pd::Verdict::allow(); }};
  const pd::Team team{pd::agent<"triage">({}, on_topic, pd::handoff<"coder">), pd::sandbox_agent<"coder">({})};
  const pd::Runner<pd::UnixLocal> runner{
      model, pd::Manifest{pd::file("refund.sh", "cents=$1 percent=$2\necho $((cents * percent / 100))\n")}};
  return runner.run(team, "Refunds are a cent short.", {.tracing = std::move(tracing)}).trace();
}

}  // namespace exporters
