#pragma once

#include <algorithm>
#include <deque>
#include <fstream>
#include <iostream>
#include <memory>
#include <string>
#include <vector>

#include <catch2/generators/catch_generators.hpp>

#include <paddock/detail/io/timer.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/durable/client.hpp>
#include <paddock/schema/codec.hpp>
#include <paddock/stores/s3_store.hpp>

#include "../../examples/durable/engines.hpp"
#include "../../examples/durable/obedient_model.hpp"
#include "support/s3_server.hpp"
#include "worker/settings.hpp"

/// Defines a test for each engine. Its body has the engine's name in `engine`.
#define ENGINE_TEST_CASE(function, title, tags)                 \
  void function(const std::string& engine);                     \
  TEST_CASE("restate: " title, tags) { function("restate"); }   \
  TEST_CASE("temporal: " title, tags) { function("temporal"); } \
  void function(const std::string& engine)

namespace durable_test {

using fleet::shell;
using support::contains;
using support::wait_until;

inline std::unique_ptr<fleet::LocalEngine> local_engine(const std::string& name, std::int64_t inactivity_ms) {
  try {
    return fleet::start_local_engine(name, inactivity_ms);
  } catch (const fleet::MissingProgram& error) {
    support::missing(error.what());
  }
}

inline std::size_t count_of(std::string_view text, std::string_view part) {
  std::size_t count = 0;
  for (auto at = text.find(part); at != std::string_view::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

/// A worker's process, with a folder that is its alone.
struct WorkerProcess {
  WorkerProcess(const WorkerSettings& settings, fleet::Variables variables)
      : process({PADDOCK_BINARY_DIR "/bin/durable_test_worker", pd::encode(settings)}, in_folder(std::move(variables)),
                folder.path() / "log") {
    process.await([&] { return says("serving"); });
  }

  [[nodiscard]] bool says(std::string_view text) const { return count_of(process.output(), text) != 0; }

  /// How many workspaces it has on disk.
  [[nodiscard]] std::size_t workspaces() const {
    std::error_code error;
    std::size_t count = 0;
    for (std::filesystem::recursive_directory_iterator entry(folder.path(), error), end; entry != end;
         entry.increment(error)) {
      count += entry.depth() > 0 && entry->path().filename() == "log" ? 1U : 0U;
    }
    return count;
  }

  fleet::Scratch folder;
  fleet::Service process;

 private:
  [[nodiscard]] fleet::Variables in_folder(fleet::Variables variables) const {
    variables["TMPDIR"] = variables["HOME"] = folder.path();
    return variables;
  }
};

/// A real engine, a real S3 server, a client, and the workers that a test adds.
struct Fleet {
  explicit Fleet(const std::string& name, std::int64_t inactivity_ms = 5000)
      : engine(local_engine(name, inactivity_ms)) {}
  Fleet(const Fleet&) = delete;
  Fleet& operator=(const Fleet&) = delete;
  ~Fleet() {
    if (std::uncaught_exceptions() > 0) std::cerr << "The workers said:\n" << output();
  }

  WorkerProcess& add_worker(WorkerSettings settings = {}) {
    settings.connection = engine->connection();
    settings.store = support::S3Server::url();
    return workers.emplace_back(settings, s3.variables());
  }

  [[nodiscard]] std::string output() const {
    std::string text;
    for (const auto& worker : workers) text += worker.process.output();
    return text;
  }

  /// How often the model was asked for a turn, by all workers that there have been.
  [[nodiscard]] std::size_t asked(const std::string& run, int turn) const {
    return count_of(output(), "ask " + run + " " + std::to_string(turn) + "\n");
  }

  [[nodiscard]] pd::RunState wait(const std::string& run) const { return client.wait(run, patience.token()); }
  [[nodiscard]] pd::RunState finish(const std::string& run) const { return client.watch(run, {}, patience.token()); }

  [[nodiscard]] std::string file(const pd::RunState& run, const std::string& name) const {
    const support::TempDir folder;
    client.snapshots(run.id()).export_to(run.snapshot_id(), folder / "files");
    return support::read_file(folder / "files" / name);
  }

  pd::detail::StopScope patience{{}, std::chrono::minutes(5)};
  std::unique_ptr<fleet::LocalEngine> engine;
  support::S3Server s3;
  std::shared_ptr<pd::durable::Engine> adapter = fleet::connect(engine->connection());
  pd::durable::Store store{pd::s3_store(s3.bucket())};
  pd::durable::Client client{adapter, store};
  std::deque<WorkerProcess> workers;
};

/// A `sleep` that can be told from all others on the machine.
struct Sleeper {
  Sleeper() {
    for (const char digit : pd::detail::random_hex(12)) time += static_cast<char>('0' + digit % 10);
  }

  [[nodiscard]] std::string command() const { return "sleep " + time; }

  /// Its process, or 0.
  [[nodiscard]] int pid() const {
    const std::string wanted = pd::detail::concat({std::string_view("sleep\0", 6), time});
    for (const auto& process : std::filesystem::directory_iterator("/proc")) {
      std::string arguments;
      std::getline(std::ifstream(process.path() / "cmdline"), arguments);
      if (arguments.starts_with(wanted)) return std::stoi(process.path().filename());
    }
    return 0;
  }

  [[nodiscard]] bool running() const { return pid() != 0; }

  /// Lets its command go on, if it is running.
  void release() const {
    if (const int found = pid(); found != 0) ::kill(found, SIGKILL);
  }

  void await(bool alive) const {
    wait_until([&] { return running() == alive; });
  }

  std::string time = "3600.0";
};

}  // namespace durable_test
