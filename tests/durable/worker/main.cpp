// A worker for the tests of either engine. It prints "ask RUN TURN" before each model call.

#include <iostream>

#include <paddock/durable/worker.hpp>
#include <paddock/paddock.hpp>
#include <paddock/stores/s3_store.hpp>

#include "../../../examples/durable/engines.hpp"
#include "../../../examples/durable/obedient_model.hpp"
#include "settings.hpp"

namespace pd = paddock;

namespace {

/// The line "refuse {}" of a task makes it fail for good.
struct TestModel {
  [[nodiscard]] pd::ModelResponse respond(const pd::ModelRequest& request) const {
    pd::ModelResponse response = fleet::ObedientModel::respond(request);
    const auto* call = response.items.front().as<pd::ToolCall>();
    if (call != nullptr && call->name == "refuse") throw pd::ModelServerError("no such model for " + key.reveal(), 404);
    return response;
  }

  pd::Secret key = durable_test::model_key;
};

}  // namespace

int main(int argc, char** argv) try {
  const auto settings = pd::decode<durable_test::WorkerSettings>(argc == 2 ? argv[1] : "");
  const auto asks = [](const pd::Shell::Exec& exec) { return exec.cmd.ends_with("# ask"); };
  const auto coder = pd::sandbox_agent<"coder">({}, pd::Shell{.exec_command = {.needs_approval = asks}});
  const pd::Team others{pd::sandbox_agent<"coder">({}, pd::Shell{}, pd::handoff<"critic">), pd::agent<"critic">({})};
  pd::ManifestSpec manifest = pd::Manifest{pd::file("log", "start\n")}.spec();
  manifest.environment["DEPLOY_TOKEN"] = durable_test::sandbox_variable;
  const pd::Runner<pd::Isolated> runner(TestModel(), manifest);

  const auto prepare = [](const pd::durable::Ticket&) {
    pd::RunOptions options{.max_turns = 1000};
    options.hooks.on_model_start = [](pd::RunContext& run, pd::Turn& turn) {
      std::cerr << pd::detail::concat({"ask ", run.run_id(), " ", std::to_string(turn.history.size() / 2 + 1), "\n"});
    };
    return options;
  };
  const pd::durable::Store store(pd::s3_store(pd::S3Bucket::from_env(settings.store), {.attempts = 1}), {},
                                 pd::Duration(500));
  pd::durable::Worker worker(store, {.concurrency = 4, .drain_time = pd::Duration(settings.drain_ms)});
  settings.other_agents ? worker.add(runner, others, prepare) : worker.add(runner, coder, prepare);
  const std::stop_token stop = pd::durable::stop_on_signals();
  const std::stop_callback note(stop, [] { std::cerr << "draining\n"; });
  std::cerr << "serving\n";
  fleet::connect(settings.connection)->serve(worker, stop);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
