#include <paddock/compose/agent_tool.hpp>
#include <paddock/compose/sandbox_agent.hpp>

#include "../backends/harness.hpp"
#include "../backends/package_site.hpp"
#include "support/agents.hpp"
#include "support/loopback_server.hpp"
#include "support/trees.hpp"

namespace isolated_network_test {

using harness::fails;
using harness::need_programs;
using harness::run;
using support::contains;

struct Site {
  explicit Site(const std::string& text)
      : server([text](support::Peer& peer) {
          if (peer.read_request()) peer.respond(200, text);
        }) {}

  support::LoopbackServer server;
  std::string address = "127.0.0.1:" + std::to_string(server.port());
  std::string fetch = "curl -fsS http://" + address;
};

struct Sites {
  Sites() { need_programs(pd::open_sandbox(pd::Isolated()), {"curl"}); }

  Site first{"one"};
  Site second{"two"};
};

script::Reply shell(const std::string& command) {
  return script::call("exec_command", pd::Json{{"cmd", command}, {"yield_time_ms", 120'000}}.dump());
}

TEST_CASE_METHOD(Sites, "Of two servers, the allowed one answers, and the other cannot be reached", "[any-user]") {
  const auto session = pd::open_sandbox(pd::Isolated({.network = pd::Network::allow({first.address})}));
  CHECK(!session.contained());
  CHECK(run(session, first.fetch + "; " + first.fetch + " --proxytunnel") == "oneone");
  for (const char* way : {"", " --proxytunnel", " --noproxy '*'"}) CHECK(fails(session, second.fetch + way));
  CHECK(fails(session, first.fetch + " --noproxy '*'"));
  CHECK_THAT(run(session, "curl -s http://" + first.address + " http://" + second.address),
             contains("oneThe sandbox's network policy refused " + second.address));
  CHECK(second.server.connections() == 0);
  CHECK(session.take_refusals().size() == 1);
}

TEST_CASE_METHOD(Sites, "Full network access is the host's own, and the default is none", "[any-user]") {
  const auto open = pd::open_sandbox(pd::Isolated({.network = pd::Network::full()}));
  CHECK(!open.contained());
  CHECK(run(open, first.fetch + "; env | grep -i proxy; grep -c dns /etc/nsswitch.conf") == "one1\n");

  const auto shut = pd::open_sandbox(pd::Isolated());
  CHECK(shut.contained());
  CHECK(fails(shut, second.fetch));
  CHECK_ERROR(shut.allow_host(pd::HostPort::parse(second.address).value()), pd::UserError, "no allowlist");
  CHECK(second.server.connections() == 0);
}

TEST_CASE_METHOD(Sites, "A server in the sandbox is reached from inside, and from outside only by an exposed port",
                 "[any-user]") {
  const auto port = static_cast<std::uint16_t>(support::free_port());
  const std::string number = std::to_string(port);
  const auto session =
      pd::open_sandbox(pd::Isolated({.network = pd::Network::allow({first.address})}),
                       pd::Manifest{pd::file("index.html", "mine"), pd::expose(port), pd::user("web")});
  need_programs(session, {"python3"});
  const std::string url = session.port(port).url();
  CHECK(!support::answers(url));
  const auto web = session.as("web");
  const auto server = web.spawn(pd::Command::shell("python3 -m http.server -b 127.0.0.1 " + number));
  support::wait_until([&] { return support::answers(url, 200); });
  CHECK(run(web, "curl -fsS http://localhost:" + number + " http://127.0.0.1:" + number) == "minemine");
  CHECK(session.take_refusals().empty());
  CHECK(session.port(port).url() == url);
  CHECK_ERROR(session.port(1), pd::UserError, "does not expose the port 1");
  session.close();
  CHECK(!support::answers(url));
}

TEST_CASE("A port that cannot be exposed is refused") {
  CHECK_ERROR(pd::Manifest{pd::expose(0)}, pd::UserError, "from 1 to 65535");
  pd::ManifestSpec many;
  for (std::uint16_t port = 1; port <= pd::limits::exposed_ports + 1; ++port) many.ports.push_back(port);
  CHECK_ERROR(many.checked(), pd::UserError, "more than");
  CHECK_ERROR(pd::open_sandbox(pd::Isolated({.network = pd::Network::ask()}), pd::Manifest{pd::expose(61080)}),
              pd::UserError, "proxy");
}

TEST_CASE("curl, git, pip and npm work unchanged through the proxy") {
  const harness::PackageSite site(GENERATE("http", "https"));
  const std::string& port = site.port;
  pd::ManifestSpec manifest = pd::Manifest{pd::local_file("ca.pem", site.certificate()), pd::env("URL", site.url)};
  for (const char* name : {"CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "npm_config_cafile"}) {
    manifest.environment[name] = "/workspace/ca.pem";
  }
  const auto session = pd::open_sandbox(
      pd::Isolated({.network = pd::Network::allow({"localhost:" + port, "127.0.0.1:" + port})}), manifest);
  CHECK(run(session, "curl -fsS $URL/page") == "page\n");
  CHECK(run(session, "git clone -q $URL/repo.git && cat repo/note") == "commit\n");
  CHECK(run(session, "pip install -q --disable-pip-version-check -i $URL/simple -t lib pony && python3 lib/pony.py") ==
        "wheel\n");
  CHECK(run(session,
            "npm install --no-audit --fetch-retries 0 --no-update-notifier --registry $URL pony >&2 && cat "
            "node_modules/pony/note") == "tarball\n");
  CHECK(session.take_refusals().empty());
}

TEST_CASE_METHOD(Sites, "A refused host reaches the model and the trace") {
  const pd::ScriptedModel model{shell(second.fetch + " 2>/dev/null"), script::say("done")};
  const pd::Runner runner{model, pd::Isolated({.network = pd::Network::allow({first.address})})};
  const auto result = runner.run(pd::sandbox_agent<"a">(), "go");
  CHECK(result.final_output == "done");
  CHECK_THAT(model.requests()[0].instructions, contains("HTTP proxy") && contains("It allows " + first.address + "."));
  CHECK_THAT(model.requests()[1].tool_results().at(0), contains("refused " + second.address));
  CHECK(std::ranges::count_if(result.trace().spans, [&](const pd::Span& span) {
          const auto* sandbox = std::get_if<pd::SandboxSpan>(&span.data);
          return sandbox != nullptr && sandbox->operation == "refuse " + second.address && span.error;
        }) == 1);
}

TEST_CASE("The model is told of no proxy where a backend has none") {
  const pd::ScriptedModel model{script::say("done")};
  const pd::Runner runner{model, support::Remote{.network = pd::Network::allow({"a.invalid"})}};
  runner.run(pd::sandbox_agent<"a">({}, pd::Filesystem{}), "go");
  CHECK_THAT(model.requests().at(0).instructions, contains("It allows a.invalid.") && !contains("proxy"));
}

TEST_CASE_METHOD(Sites, "A refused host becomes an approval, which holds after the run is loaded again") {
  const pd::ScriptedModel model{shell("echo ran >> log; " + first.fetch), shell(first.fetch + "; " + second.fetch),
                                shell(first.fetch + "; cat log"), script::say("done")};
  const pd::Runner runner{model, pd::Isolated({.network = pd::Network::ask()})};
  const auto agent = pd::sandbox_agent<"a">();
  pd::RunState state = pd::RunState::from_json(runner.run(agent, "go").to_json());
  REQUIRE(state.pending().size() == 1);
  CHECK(state.pending()[0].hosts == std::vector{first.address});
  CHECK_ERROR(state.approve(state.pending()[0].id, {.arguments = "{}"}), pd::UserError, "cannot be edited");
  state.approve(state.pending()[0].id, {.by = "me"});

  state = pd::RunState::from_json(runner.resume(agent, pd::RunState::from_json(state.to_json())).to_json());
  REQUIRE(state.pending().size() == 1);
  CHECK(state.pending()[0].hosts == std::vector{second.address});
  state.reject(state.pending()[0].id, {.message = "Not that."});

  const auto result = runner.resume(agent, state);
  const auto told = model.requests().back().tool_results();
  CHECK_THAT(told.at(0), contains("has now allowed " + first.address));
  CHECK_THAT(told.at(1), contains("one") && contains("did not allow " + second.address + ". Not that."));
  CHECK(told.at(2).ends_with("\noneran\n"));
  CHECK(second.server.connections() == 0);
  CHECK(std::ranges::count_if(result.audit().entries, [&](const pd::audit::Entry& entry) {
          const auto* decision = std::get_if<pd::audit::Decision>(&entry.what);
          return decision != nullptr && decision->by == "me" && decision->hosts == std::vector{first.address};
        }) == 1);
}

TEST_CASE_METHOD(Sites, "Saved state adds single hosts, and only where the backend asks") {
  const auto agent = pd::sandbox_agent<"a">();
  const pd::ScriptedModel model{shell(first.fetch), shell(second.fetch), script::say("done")};
  pd::RunState state = pd::RunState::from_json(
      pd::Runner{model, pd::Isolated({.network = pd::Network::ask()})}.run(agent, "go").to_json());
  state.reject(state.pending().at(0).id, {.always = true});

  const bool asks = GENERATE(true, false);
  state.data().at.sandbox->hosts = std::vector<std::string>{asks ? "127.0.0.1" : second.address};
  const pd::Network network = asks ? pd::Network::ask() : pd::Network::allow({first.address});
  CHECK(pd::Runner{model, pd::Isolated({.network = network})}.resume(agent, state).final_output == "done");
  CHECK(second.server.connections() == 0);
}

TEST_CASE_METHOD(Sites, "Allowing every host covers names but no address, also in an agent that is a tool") {
  const auto outer = pd::sandbox_agent<"outer">({}, pd::as_tool<"helper">(pd::sandbox_agent<"inner">(), "Helps."));
  const pd::ScriptedModel model{script::call("helper", R"({"input":"go"})"),
                                shell(first.fetch),
                                shell("curl http://a.invalid"),
                                shell(second.fetch),
                                script::say("helped"),
                                shell(first.fetch),
                                script::say("done")};
  const pd::Runner runner{model, pd::Isolated({.network = pd::Network::ask()})};
  pd::RunState state = runner.run(outer, "go");
  state.approve(state.pending().at(0).id, {.always = true});
  state = pd::RunState::from_json(runner.resume(outer, std::exchange(state, {})).to_json());
  REQUIRE(state.pending().at(0).hosts == std::vector{second.address});
  state.reject(state.pending()[0].id);
  CHECK(runner.resume(outer, state).final_output == "done");
  CHECK(model.requests().back().tool_results().back().ends_with("one"));
  CHECK(second.server.connections() == 0);
}

TEST_CASE_METHOD(Sites, "A guardrail that withholds a call's output withholds its refused hosts too") {
  const pd::ToolGuardrail guardrail{.name = "tokens", .after = [](auto&, const auto& output) {
                                      return std::string_view(output).find("token") == std::string_view::npos
                                                 ? pd::Verdict::allow()
                                                 : pd::Verdict::reject("Withheld.");
                                    }};
  const pd::ScriptedModel model{shell("curl -fs http://token.invalid"), script::say("done")};
  const pd::Runner runner{model, pd::Isolated({.network = pd::Network::ask()})};
  CHECK(runner.run(pd::sandbox_agent<"a">({}, guardrail), "go").final_output == "done");
  CHECK(model.requests().back().tool_results().at(0) == "Withheld.");
}

TEST_CASE("An open sandbox is not handed to a backend with another network or other limits") {
  const pd::Isolated online({.network = pd::Network::full()});
  const auto session = pd::open_sandbox(online);
  const auto state = session.persist();
  CHECK(pd::Session::attach(online, state) == session);
  CHECK_ERROR(pd::Session::attach(pd::Isolated(), state), pd::SandboxBusyError, "another network policy");
  CHECK_THROWS_AS(
      pd::Session::attach(pd::Isolated({.network = pd::Network::full(), .limits = {.file_bytes = 1}}), state),
      pd::SandboxBusyError);
  session.discard();
}

}  // namespace isolated_network_test
