// Durable runs on Restate or Temporal.
//
//   durable demo [--engine NAME]        starts a local engine, a local bucket and two workers, and shows a run that
//                                       outlives one of them; it needs `rclone`, and `restate-server` or `temporal`
//   durable worker                      takes steps until SIGTERM
//   durable start RUN TASK              starts a run
//   durable watch|approve|reject|cancel RUN
//
// All but the first take the engine's address and --store s3://BUCKET/PREFIX, with credentials from AWS_* variables.

#include <CLI/CLI.hpp>

#include <array>
#include <iostream>
#include <string>

#include <paddock/durable/client.hpp>
#include <paddock/durable/worker.hpp>
#include <paddock/paddock.hpp>
#include <paddock/stores/s3_store.hpp>
#include <paddock/stores/zstd.hpp>

#include "engines.hpp"
#include "local_bucket.hpp"
#include "obedient_model.hpp"

namespace pd = paddock;

namespace {

pd::durable::Store store_in(const pd::S3Bucket& bucket) {
  return pd::durable::Store(pd::s3_store(bucket), {.compression = pd::zstd});
}

void work(pd::durable::Engine& engine, const pd::durable::Store& store, const pd::AnyModel& model) {
  const auto removes = [](const pd::Shell::Exec& exec) { return exec.cmd.find("rm ") != std::string::npos; };
  const auto coder =
      pd::sandbox_agent<"coder">({}, pd::Filesystem{}, pd::Shell{.exec_command = {.needs_approval = removes}});

  pd::durable::Worker worker(store);
  worker.add(pd::Runner<pd::Isolated>(model), coder);
  engine.serve(worker, pd::durable::stop_on_signals());
}

void show(const pd::RunState& run) {
  constexpr std::array words{"running", "paused", "completed", "failed"};
  std::cout << run.id() << ", turn " << run.turns() << ": " << words.at(static_cast<std::size_t>(run.status())) << ' '
            << pd::printable(run.output_text().value_or(run.error())) << '\n';
  for (const auto& call : run.pending())
    std::cout << "  waits for " << pd::printable(call.tool + " " + call.arguments) << '\n';
  std::cout.flush();
}

void decide(const pd::durable::Client& client, const std::string& id, bool approved) {
  for (const auto& call : client.status(id).pending()) {
    approved ? client.approve(id, call.id, {.by = "the terminal"}) : client.reject(id, call.id, {.by = "the terminal"});
  }
}

int demo(const std::string& engine_name) {
  const std::stop_token interrupted = pd::durable::stop_on_signals();
  const auto engine = fleet::start_local_engine(engine_name, 5000);
  const fleet::Connection at = engine->connection();
  const fleet::LocalBucket bucket;
  const std::array<fleet::Scratch, 2> folders;
  const auto start_worker = [&](const fleet::Scratch& folder) {
    fleet::Variables variables = bucket.variables();
    variables["TMPDIR"] = folder.path();
    return fleet::Service(
        {std::filesystem::read_symlink("/proc/self/exe"), "worker", "--scripted", "--engine", at.engine, "--server",
         at.server, "--admin", at.admin, "--identity-key", at.identity_key, "--port", std::to_string(at.port),
         "--inactivity-ms", std::to_string(at.inactivity_ms), "--store", fleet::LocalBucket::url},
        variables, folder.path() / "log");
  };
  std::array workers{start_worker(folders[0]), start_worker(folders[1])};
  std::cout << engine_name << " is at " << at.server << ", with two workers\n";

  const pd::durable::Client client(fleet::connect(at), store_in(bucket.bucket()));
  client.start("tidy-up", "coder",
               fleet::shell("echo oats > feed.txt; touch draft.txt") + fleet::shell("rm draft.txt") +
                   fleet::shell("echo hay >> feed.txt"),
               {.stop = interrupted});
  show(client.wait("tidy-up", interrupted));

  // A worker makes its folder for sandboxes, beside its log, when it first needs one.
  const auto entries = std::distance(std::filesystem::directory_iterator(folders[0].path()), {});
  const std::size_t busy = entries > 1 ? 0 : 1;
  std::cout << "Killing the worker that began the run, then approving\n";
  workers.at(busy).kill();
  decide(client, "tidy-up", true);
  const pd::RunState run = client.wait("tidy-up", interrupted);
  show(run);
  if (run.status() != pd::RunStatus::completed) return 1;
  std::cout << pd::printable(client.snapshots("tidy-up").diff(run.first_snapshot_id(), run.snapshot_id()));
  workers.at(1 - busy).signal(SIGTERM);
  return workers.at(1 - busy).wait();
}

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app("Durable runs on Restate or Temporal");
  fleet::Connection at{.engine = "restate"};
  std::string store_url;
  std::string id;
  std::string task;
  bool scripted = false;
  app.require_subcommand(1)->fallthrough();
  app.add_option("--engine", at.engine, "restate or temporal")->capture_default_str();
  app.add_option("--server", at.server, "Restate's ingress, or Temporal's frontend");
  app.add_option("--store", store_url, "s3://BUCKET/PREFIX");
  app.add_subcommand("demo", "Show a run on a local engine with two workers");
  auto* worker = app.add_subcommand("worker", "Take steps until SIGTERM");
  worker->add_flag("--scripted", scripted, "Use a stand-in for the model whose key is set");
  worker->add_option("--inactivity-ms", at.inactivity_ms, "When the engine gives up on a silent worker");
  worker->add_option("--port", at.port, "Restate: where to listen");
  worker->add_option("--admin", at.admin, "Restate: the admin API to register with");
  worker->add_option("--identity-key", at.identity_key, "Restate: the public key of its signatures");
  for (const char* name : {"start", "watch", "approve", "reject", "cancel"}) {
    app.add_subcommand(name)->add_option("run", id, "The run's id")->required();
  }
  app.get_subcommand("start")->add_option("task", task)->required();
  CLI11_PARSE(app, argc, argv);

  const std::string command = app.get_subcommands().front()->get_name();
  if (command == "demo") return demo(at.engine);
  if (store_url.empty()) throw pd::UserError("give --store s3://BUCKET/PREFIX");
  const auto engine = fleet::connect(at);
  const pd::durable::Store store = store_in(pd::S3Bucket::from_env(store_url));
  const pd::durable::Client client(engine, store);
  if (command == "worker") work(*engine, store, scripted ? pd::AnyModel(fleet::ObedientModel()) : pd::model_from_env());
  if (command == "start") std::cout << (client.start(id, "coder", task) ? "Started\n" : "That run exists already\n");
  if (command == "approve" || command == "reject") decide(client, id, command == "approve");
  if (command == "cancel") client.cancel(id);
  if (command == "watch") return client.watch(id, show).status() == pd::RunStatus::completed ? 0 : 1;
} catch (const fleet::MissingProgram& error) {
  std::cerr << "This needs " << error.what() << '\n';
  return 1;
} catch (const std::exception& error) {
  std::cerr << pd::printable(error.what()) << '\n';
  return 1;
}
