#include <paddock/paddock.hpp>

#include "support/agents.hpp"

namespace mixed_team_test {

struct Refund {
  std::string order;
  std::optional<int> cents;
};

TEST_CASE("a team of a sandbox agent and a plain one hands the run round a cycle") {
  auto refund = pd::tool<"refund">("Refund an order", [](const Refund& r) { return "refunded " + r.order; });
  auto billing = pd::agent<"billing">({.instructions = "Settle refunds."}, refund, pd::handoff<"coder">);
  auto coder = pd::sandbox_agent<"coder">({.instructions = "Fix bugs."}, pd::Filesystem{}, pd::Shell{}, pd::Memory{},
                                          pd::handoff<"billing">);
  const pd::Team team{coder, billing};
  const pd::ScriptedModel model{script::call("transfer_to_billing"), script::call("refund", R"({"order":"12"})"),
                                script::call("transfer_to_coder"), script::say("Refunded."),
                                script::fail(pd::ModelTimeoutError("no time to learn"))};
  const pd::Runner<pd::Isolated> runner{model, pd::Manifest{pd::file("notes/task.md", "...")}};
  const auto result = runner.run(team, "Order 12 was charged twice.");

  CHECK(result.final_output == "Refunded.");
  CHECK(result.agent() == "coder");
  CHECK(model.requests()[2].tool_results().back() == "refunded 12");
  CHECK_THAT(result.warnings().at(0), support::contains("no time to learn"));
}

}  // namespace mixed_team_test
