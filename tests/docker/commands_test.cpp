#include <paddock/compose/agent_tool.hpp>
#include <paddock/compose/sandbox_agent.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/models/openai.hpp>

#include "harness.hpp"
#include "support/agents.hpp"
#include "support/model_server.hpp"

using harness::docker_session;
using harness::fails;
using harness::run;

namespace {

/// A model that runs one command, and then repeats what it saw.
support::ModelServer repeating(const std::string& command) {
  return support::ModelServer([command](const support::ReceivedRequest& request) -> support::ServerStep {
    const pd::Json last = request.json()["input"].back();
    if (last.contains("output")) return script::say(last["output"].get<std::string>());
    return script::call("exec_command", pd::Json{{"cmd", command}}.dump());
  });
}

}  // namespace

TEST_CASE("A Docker command has no network, privileges or host variables", "[docker]") {
  const support::ScopedVariable secret("HOST_ONLY", "1");
  const auto session = docker_session();
  const std::string status = run(session, "cat /proc/self/status");
  CHECK_THAT(status, support::contains("CapBnd:\t0000000000000000"));
  CHECK_THAT(status, support::contains("NoNewPrivs:\t1"));
  CHECK(run(session, "id -u; echo ${HOST_ONLY-unset}; ip -o link show up | cut -d' ' -f2") == "1000\nunset\nlo:\n");
  CHECK(fails(session, "touch /bin/x"));
  CHECK(session.contained());
}

TEST_CASE("Bytes that are not UTF-8 reach a Docker command", "[docker]") {
  const auto session = docker_session();
  const std::string odd = "\xff\\n\\0101%s\n\n";
  session.make_dir(odd);
  const pd::Command command{
      .argv = {"sh", "-c", R"(printf '%s|' "$0" "$V" "$PWD")", odd}, .cwd = odd, .env = {{"V", odd}}};
  CHECK(session.exec(command).out.head == odd + "|" + odd + "|/workspace/" + odd + "|");
}

TEST_CASE("A Docker command that signals everything harms only commands", "[docker]") {
  const auto session = docker_session();
  CHECK(session.exec("trap 'exit 7' TERM; kill 0; sleep 60").exit_code == 7);
  CHECK(session.exec("kill -9 -1; kill -9 $$").exit_code == 137);
  session.write("file", "still here");
  CHECK(run(session, "cat file") == "still here");
}

TEST_CASE("A descendant that sheds its mark is still killed with its Docker command", "[docker][long]") {
  const auto session = docker_session();
  auto process =
      session.spawn(pd::Command::shell("(ulimit -x 5; echo kept > file; echo ready; sleep 600) & sleep 600"));
  CHECK(process.read().out.head == "ready\n");
  process.kill();  // takes limits::docker_kill_time
  CHECK(process.exit_code() == 137);
  CHECK(fails(session, "pidof sleep"));
  CHECK(run(session, "cat file") == "kept\n");
}

TEST_CASE("A Docker terminal passes on the keys that would detach", "[docker]") {
  pd::Command command = pd::Command::shell("stty raw -echo; echo ready; head -c 3 | xxd -p");
  command.terminal = pd::Terminal{};
  const auto session = docker_session();
  auto process = session.spawn(command);
  pd::detail::conformance::read_until(process, "ready\n");
  process.write("\x10\x11x");
  CHECK(process.wait().out.head == "101178\n");
}

TEST_CASE("A container of commands that is removed from outside comes back", "[docker]") {
  const auto& engine = support::docker_engine();
  const auto session = docker_session();
  for (const bool file_call_first : {true, false}) {
    auto running = session.spawn(pd::Command::shell("sleep 600"));
    for (const auto& container : engine.get("/containers/json")) {
      CHECK(container["Labels"]["paddock.sandbox"] == session.id());
      if (container["Labels"]["paddock.role"] == "files") continue;
      engine.request("DELETE", "/containers/" + container["Id"].get<std::string>() + "?force=true");
    }
    CHECK(running.wait().exit_code == 137);
    if (file_call_first) session.write("file", "x");
    CHECK(run(session, "cat file") == "x");
  }
}

TEST_CASE("On Docker, a summary of a README quotes text that exists only in the workspace", "[docker][acceptance]") {
  const support::TempDir project;
  const std::string motto = "motto-" + pd::detail::random_hex(16);
  support::write_file(project / "README.md", "# Kites\n" + motto + "\n");
  support::write_file(project / "AGENTS.md", "Be brief.\n" + std::string(pd::limits::mib, 'x'));
  const auto server = repeating("cat repo/README.md && echo Read. >> repo/README.md");
  const pd::Runner<pd::Docker> runner{pd::OpenAI(server.options()), pd::Manifest{pd::local_dir("repo", project.path())},
                                      harness::docker()};
  {
    const auto result = runner.run(pd::sandbox_agent<"reader">(), "Summarise the README.");
    CHECK_THAT(result.final_output, support::contains(motto));
    CHECK_THAT(server.requests()[0].json().dump(), !support::contains(motto));
    CHECK_THAT(server.requests()[0].json().dump(),
               support::contains("Be brief.") && support::contains("Not on the PATH"));
    CHECK_THAT(result.diff(), support::contains("+Read.\n"));
    result.apply();
  }
  CHECK(support::read_file(project / "README.md").ends_with("Read.\n"));
  CHECK(support::docker_engine().objects() == 0);
}

TEST_CASE("Two agents as tools, each with its own Docker, do not see each other's changes", "[docker][acceptance]") {
  const auto server = repeating(
      R"sh(echo "saw [$(cat note /tmp/note ~/note 2>/dev/null)]"; echo "by $(id -u)" | tee note /tmp/note ~/note)sh");
  const auto runner_as = [&](std::uint32_t user) {
    auto options = support::docker_engine().options();
    options.user = user;
    return pd::Runner<pd::Docker>{pd::OpenAI(server.options()), pd::Manifest{pd::file("note", "fresh")},
                                  pd::Docker(options)};
  };
  const auto worker = pd::sandbox_agent<"worker">();
  const auto lead = pd::agent<"lead">({}, pd::as_tool<"first">(worker, "One.", runner_as(2001)),
                                      pd::as_tool<"second">(worker, "Another.", runner_as(2002)));
  const pd::ScriptedModel model{script::call("first", R"({"input":"go"})"), script::call("second", R"({"input":"go"})"),
                                script::say("done")};
  pd::Runner<>{model}.run(lead, "Ask both.");

  const auto seen = support::outline(model.requests().back().input);
  CHECK_THAT(seen.at(2), support::contains("saw [fresh]\nby 2001"));
  CHECK_THAT(seen.at(4), support::contains("saw [fresh]\nby 2002"));
}
