#include <future>

#include <paddock/compose/sandbox_agent.hpp>
#include <paddock/detail/backends/egress/egress_proxy.hpp>
#include <paddock/detail/io/crypto.hpp>
#include <paddock/net/http.hpp>

#include "harness.hpp"
#include "support/agents.hpp"
#include "support/loopback_server.hpp"

using harness::docker_with;
using harness::fails;
using harness::run;

namespace {

support::LoopbackServer serving(std::string body) {
  return support::LoopbackServer([body = std::move(body)](support::Peer& peer) {
    if (peer.read_request()) peer.respond(200, body);
  });
}

std::string endpoint_of(const support::LoopbackServer& server) { return "127.0.0.1:" + std::to_string(server.port()); }

std::string fetch_page(const pd::PortAddress& address, const std::string& path) {
  return pd::detail::HttpClient(address.url(), {.proxy = ""}).send({.method = "GET", .path = path}).body;
}

/// Those of the relay.
std::size_t relay_processes() {
  const auto& engine = support::docker_engine();
  for (const auto& container : engine.get("/containers/json")) {
    if (container["Labels"]["paddock.role"] != "relay") continue;
    const std::string path = "/containers/" + container["Id"].get<std::string>() + "/stats?stream=false&one-shot=true";
    return engine.get(path)["pids_stats"]["current"];
  }
  return 0;
}

}  // namespace

TEST_CASE("Of two loopback servers, Docker reaches the allowed one, and the other in no way", "[docker]") {
  // On the engine's own loopback address, which a container with the host's network would reach.
  support::docker_engine().in_network([] {
    const auto allowed = serving("welcome");
    const auto other = serving("private");
    const auto session = pd::Session::create(docker_with({.network = pd::Network::allow({endpoint_of(allowed)})}));
    CHECK(!session.contained());
    CHECK(run(session, "wget -qO- " + allowed.url()) == "welcome");
    CHECK(session.take_refusals().empty());

    CHECK(fails(session, "wget -qO- " + other.url()));
    const auto refusals = session.take_refusals();
    REQUIRE(refusals.size() == 1);
    CHECK(refusals[0].target.text() == endpoint_of(other));
    for (const auto* server : {&allowed, &other}) CHECK(fails(session, "wget -Y off -qO- " + server->url()));
    CHECK(run(session, "ip -o link show up | cut -d' ' -f2; ip route") == "lo:\n");
    CHECK(other.connections() == 0);

    session.allow_host(refusals[0].target);
    session.stop();
    CHECK(run(session, "wget -qO- " + other.url()) == "private");
  });
  CHECK(support::docker_engine().objects() == 0);
}

TEST_CASE("Docker's relay carries any bytes, half-closed tunnels and bursts, and keeps no process", "[docker]") {
  const std::string bytes = pd::detail::random_bytes(8 * pd::limits::mib);
  const auto large = serving(bytes);
  const auto small = serving("x");
  const support::LoopbackServer mirror([](support::Peer& peer) {
    while (peer.receive()) continue;
    peer.send(peer.unread());
  });
  const auto session = pd::Session::create(docker_with({.network = pd::Network::allow({"127.0.0.1"})}));
  run(session, "wget -qO big " + large.url());
  CHECK((session.read("big") == bytes));

  run(session, R"({ printf 'CONNECT %s HTTP/1.1\r\n\r\n' )" + endpoint_of(mirror) + "; cat big; } | nc 127.0.0.1 " +
                   std::to_string(pd::detail::egress_port) + " | tail -n +3 | cmp - big");
  CHECK(run(session, "for i in $(seq 12); do wget -qO- " + small.url() + " & done; wait") == std::string(12, 'x'));
  run(session, "wget -qO- " + large.url() + " | head -c 1");
  // The first process and its reader, the listening script, and `nc`.
  support::wait_until([&] { return relay_processes() == 4 && large.open_connections() == 0; });
}

TEST_CASE("The model is told which host Docker refused", "[docker]") {
  const auto server = serving("private");
  const pd::ScriptedModel model{script::call("exec_command", pd::Json{{"cmd", "wget -qO- " + server.url()}}.dump()),
                                script::say("done")};
  const pd::Runner<pd::Docker> runner{model, pd::Manifest{}, docker_with({.network = pd::Network::allow({"a.test"})})};
  runner.run(pd::sandbox_agent<"fetcher">(), "Fetch it.");
  const pd::Refusal refusal{pd::HostPort::parse(endpoint_of(server)).value()};
  CHECK_THAT(support::outline(model.requests().back().input).back(), support::contains(refusal.message()));
}

TEST_CASE("A server in Docker opens on an exposed port, with no way out", "[docker]") {
  const auto session = harness::docker_session({.ports = {8080}});
  const pd::PortAddress address = session.port(8080);
  CHECK(address.host == "127.0.0.1");
  CHECK_THROWS_AS(fetch_page(address, "/page"), pd::HttpError);

  const std::string page = pd::detail::random_bytes(4 * pd::limits::mib);
  session.write("page", page);
  for (const std::string listen : {"127.0.0.1:8080", "8080"}) {
    run(session, "httpd -p " + listen);
    auto second = std::async(std::launch::async, [&] { return fetch_page(address, "/page"); });
    CHECK((fetch_page(address, "/page") == page));
    CHECK((second.get() == page));
    CHECK(run(session, "echo ${http_proxy-none}; ip -o link show up | cut -d' ' -f2; ip route") == "none\nlo:\n");
    session.stop();
  }
  support::wait_until([&] { return relay_processes() == 2; });
  session.close();
  CHECK_THROWS_AS(fetch_page(address, "/page"), pd::HttpError);
  CHECK(support::docker_engine().objects() == 0);
}

TEST_CASE("An exposed port in Docker answers after the application's last byte, but not for ever", "[docker][long]") {
  const auto session = harness::docker_session({.ports = {8080}});
  run(session,
      "nc -ll -p 8080 -e sh -c 'read -r word; sleep 1; echo got $word; sleep 600' &"
      "until netstat -ltn | grep -q 8080; do sleep 0.1; done");
  const pd::detail::Deadline deadline{.idle = 6 * pd::limits::docker_half_close_time};
  auto socket = pd::detail::StreamSocket::connect(pd::detail::Url::parse(session.port(8080).url()), deadline);
  socket.send(std::array{std::string_view("word\n")}, deadline);
  socket.end_sending();
  std::string answer;
  std::array<char, 64> buffer{};
  while (const auto count = socket.receive(buffer, deadline)) answer.append(buffer.data(), count);
  CHECK(answer == "got word\n");
}

TEST_CASE("An image without busybox gets its relay from another", "[docker]") {
  auto options = support::docker_engine().options();
  options.image = harness::gnu_image("bash");
  const auto server = serving("welcome");
  options.network = pd::Network::allow({endpoint_of(server)});
  CHECK_ERROR(pd::Session::create(pd::Docker(options)), pd::DockerImageError, options.relay_image);
  CHECK(support::docker_engine().objects() == 0);

  options.relay_image = support::DockerEngine::image;
  const std::string script = R"(exec 3<>/dev/tcp/127.0.0.1/${http_proxy##*:}; printf 'GET %s/ HTTP/1.1\r\n\r\n' )" +
                             server.url() + " >&3; cat <&3";
  CHECK_THAT(run(pd::Session::create(pd::Docker(options)), script), support::contains("welcome"));
}

TEST_CASE("Only with the full network does Docker reach the engine's bridge", "[docker]") {
  const pd::Docker full = docker_with({.network = pd::Network::full()});
  const auto server = pd::Session::create(full, {.ports = {8080}});
  const std::string address = run(server, "echo hello > page; httpd -p 8080; printf %s $(hostname -i)");
  const std::string fetch = "wget -qO- http://" + address + ":8080/page";
  CHECK(run(pd::Session::create(full), fetch) == "hello\n");
  CHECK(fetch_page(server.port(8080), "/page") == "hello\n");
  CHECK(fails(harness::docker_session(), fetch));
}
