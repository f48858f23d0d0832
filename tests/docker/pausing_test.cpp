#include <future>

#include <paddock/detail/backends/docker/container.hpp>

#include "harness.hpp"
#include "tap.hpp"

using harness::run;

namespace {

/// Pauses or resumes the one container of commands, unknown to its sandbox. The engine then refuses the sandbox just
/// as it does when a late report has misled it.
void meddle(const std::string& action) {
  const auto& engine = support::docker_engine();
  for (const pd::Json& container : engine.get("/containers/json")) {
    if (!container["Labels"]["paddock.role"].get<std::string>().starts_with("commands")) continue;
    const std::string path = "/containers/" + container["Id"].get<std::string>() + "/" + action;
    pd::detail::docker::despite_late_pause_reports([&] {
      const pd::detail::docker::Engine client(pd::detail::docker::Address::of(engine.options()));
      client.expect(client.send("POST", path), action);
    });
  }
}

int paused_containers() { return support::docker_engine().get("/info")["ContainersPaused"].get<int>(); }

std::future<void> meddle_soon(const std::string& action) {
  return std::async(std::launch::async, [action] {
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
    meddle(action);
  });
}

}  // namespace

TEST_CASE("A Docker sandbox waits while the engine disagrees on whether it is paused", "[docker]") {
  const auto session = harness::docker_session();
  run(session, "echo text > file");

  meddle("pause");
  auto correction = meddle_soon("unpause");
  CHECK(session.read("file") == "text\n");
  correction.get();

  meddle("pause");
  correction = meddle_soon("unpause");
  CHECK(run(session, "echo more >> file; cat file") == "text\nmore\n");
  correction.get();

  const std::string file = "file";
  session.driver().read({&file, 1}, [&](auto&&...) {
    meddle("unpause");
    correction = meddle_soon("pause");
  });
  correction.get();
  support::wait_until([] { return paused_containers() == 0; });
}

TEST_CASE("A Docker container that someone else resumed is paused again for the next file call", "[docker]") {
  const auto session = harness::docker_session();
  run(session, "echo text > file");
  const std::string file = "file";
  session.driver().read({&file, 1}, [](auto&&...) { meddle("unpause"); });
  session.driver().read({&file, 1}, [](auto&&...) { support::wait_until([] { return paused_containers() == 1; }); });
  CHECK(run(session, "cat file") == "text\n");
}

TEST_CASE("A command that Docker refuses in its output, as paused, is started again", "[docker]") {
  harness::Tap tap;
  const auto session = pd::Session::create(pd::Docker(tap.options()));
  run(session, "true");
  tap.refuse_next_start();
  CHECK(run(session, "echo once >> file; cat file") == "once\n");
  CHECK(tap.has_refused());

  // A command's own words are only output.
  const std::string words = "Container 0a is paused, unpause the container before exec";
  CHECK(run(session, "echo twice >> file; echo " + words) == words + "\n");
  CHECK(session.read("file") == "once\ntwice\n");
}

TEST_CASE("A Docker container that stays paused is named as the cause", "[docker]") {
  const auto session = harness::docker_session();
  run(session, "true");
  meddle("pause");
  CHECK_ERROR(session.exec("true"), pd::SandboxUnavailableError, "is paused");
}

// A busy machine delays the engine's reports, so that about one pause in three hundred meets a late one.
TEST_CASE("Docker's file calls and commands can follow each other at any pace", "[docker][long]") {
  const auto session = harness::docker_session();
  std::vector<std::jthread> load(std::size_t{2} * std::thread::hardware_concurrency());
  for (std::jthread& thread : load) {
    thread = std::jthread([](const std::stop_token& stop) {
      while (!stop.stop_requested()) continue;
    });
  }
  for (int round = 0; round < 100; ++round) {
    REQUIRE(run(session, "echo ran") == "ran\n");
    // With no path to read, each call only pauses and resumes.
    for (int call = 0; call < 20; ++call) session.driver().read({}, [](auto&&...) {});
  }
}
