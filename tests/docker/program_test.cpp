#include "../program/user.hpp"
#include "harness.hpp"
#include "support/loopback_server.hpp"

namespace {

using program_test::exec;
using program_test::User;
using support::contains;
using support::DockerEngine;
using support::ModelServer;

struct DockerUser : User {
  DockerUser(const ModelServer& server, const DockerEngine& engine) : User(server) {
    env["DOCKER_HOST"] = engine.options().host;
  }

  program_test::Ended run(int status, program_test::Words flags = {}) const {
    flags.insert(flags.begin(), {"run", "--json", "--backend", "docker", "--image", DockerEngine::image, "Do it."});
    return (*this)(status, flags);
  }
};

}  // namespace

TEST_CASE("The program works in Docker, and resumes on the engine that it began with", "[docker]") {
  const auto& engine = support::docker_engine();
  const ModelServer server{exec("cat notes.txt; readlink /bin/sh || ls /bin/busybox; echo two >> notes.txt"),
                           pd::script::say("done")};
  DockerUser user(server, engine);
  const auto paused = user.run(3, {"--workspace", user.project, "--ask", "shell"});
  CHECK(engine.get("/containers/json?all=true").empty());

  user.env["DOCKER_HOST"] = "unix://" + (user.home / "no-engine").native();
  user(0, {"resume", paused.id(), "--approve"});
  CHECK_THAT(program_test::last_request(server), contains("one") && contains("busybox"));
  user(0, {"apply", paused.id()});
  CHECK(support::read_file(user.project / "notes.txt") == "one\ntwo\n");
  CHECK(engine.objects() == 0);
}

TEST_CASE("The program lets Docker reach an allowed host", "[docker]") {
  const support::LoopbackServer site([](support::Peer& peer) {
    if (peer.read_request()) peer.respond(200, "welcome");
  });
  const ModelServer server{exec("wget -qO- " + site.url()), pd::script::say("done")};
  DockerUser(server, support::docker_engine()).run(0, {"--allow-host", "127.0.0.1:" + std::to_string(site.port())});
  CHECK_THAT(program_test::last_request(server), contains("welcome"));
}

TEST_CASE("gc removes what a killed or forgotten run left in Docker", "[docker]") {
  const auto& engine = support::docker_engine();
  const std::string nap = harness::long_nap();
  const ModelServer server{exec("sleep " + nap), exec("true")};
  const DockerUser user(server, engine);
  auto running = user.start({"run", "--backend", "docker", "--image", DockerEngine::image, "Wait."});
  support::wait_until([&] { return harness::count_processes(nap) == 1; });
  running.signal(SIGKILL);
  running.wait();
  support::wait_until([&] { return engine.get("/containers/json?all=true").empty(); });
  CHECK(engine.objects() != 0);
  user(0, {"gc", "--forget", "last"});
  CHECK(engine.objects() == 0);

  const auto paused = user.run(3, {"--ask", "shell"});
  user(0, {"gc"});
  CHECK(engine.objects() != 0);
  user(0, {"gc", "--forget", paused.id()});
  CHECK(engine.objects() == 0);
  CHECK(std::filesystem::is_empty(user.state / "sandboxes"));
}

TEST_CASE("gc contacts no engine that no run used, and goes on without one that has gone") {
  const ModelServer server{pd::script::say("done")};
  User user(server);
  user.env["DOCKER_HOST"] = "unix://" + (user.home / "s").native();
  user(0, {"run", "Say so."});
  {
    std::atomic<int> visits = 0;
    const support::LoopbackServer engine([&](support::Peer&) { ++visits; }, user.home / "s");
    CHECK(user(0, {"gc"}).err.empty());
    CHECK(visits == 0);
  }
  CHECK_THAT(user(1, {"run", "--backend", "docker", "Say so."}).err, contains("does not answer"));
  CHECK_THAT(user(0, {"gc", "--forget", "last"}).err, contains("does not answer"));
  CHECK(user(0, {"gc"}).err.empty());

  CHECK_THAT(user(2, {"run", "--image", "a", "Say so."}).err, contains("--image needs --backend docker"));
  CHECK_THAT(user(2, {"run", "--backend", "docker", "--image", "a b", "Say so."}).err, contains("not the name"));
}

TEST_CASE("The example of backends runs in Docker", "[docker]") {
  const ModelServer server([](const support::ReceivedRequest& request) -> support::ServerStep {
    const pd::Json last = request.json()["input"].back();
    return last.contains("output") ? pd::script::say(last["output"].get<std::string>()) : exec("cat notes.md");
  });
  const DockerUser user(server, support::docker_engine());
  const auto ended = user.shell(std::string(PADDOCK_BINARY_DIR "/bin/backends ") + DockerEngine::image);
  CAPTURE(ended.err);
  REQUIRE(ended.status == 0);
  CHECK_THAT(ended.out.substr(ended.out.find("docker: ")), contains("Feed the pony."));
}
