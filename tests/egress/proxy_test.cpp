// The proxy on socket pairs, against servers of the test's own.

#include <paddock/detail/backends/egress/egress_proxy.hpp>

#include "../backends/harness.hpp"
#include "../backends/proxy_client.hpp"
#include "support/loopback_server.hpp"

namespace egress_proxy_test {

using pd::detail::EgressProxy;
using pd::detail::Fd;
using proxy_client::ask;
using proxy_client::open;
using support::contains;

std::string get(const std::string& authority) { return "GET http://" + authority + "/ HTTP/1.1\r\n\r\n"; }

struct Served {
  support::LoopbackServer server{[](support::Peer& peer) {
    while (const auto request = peer.read_request()) peer.respond(200, "got " + request->target + request->body);
  }};
  std::string port = std::to_string(server.port());
  std::string address = "127.0.0.1:" + port;
  std::string connect = "CONNECT " + address + " HTTP/1.1\r\n\r\n";
};

TEST_CASE_METHOD(Served, "The proxy carries a large body, and bytes that come with CONNECT") {
  EgressProxy proxy(pd::Network::allow({address}));
  const std::string body(3'000'000, 'x');
  const std::string answer =
      ask(proxy, "PUT http://" + address + "/a HTTP/1.1\r\nContent-Length: 3000000\r\n\r\n" + body);
  CHECK(answer.ends_with("Connection: close\r\n\r\ngot /a" + body));
  const std::string tunnelled = ask(proxy, connect + "GET /b HTTP/1.1\r\n\r\n");
  CHECK(tunnelled.starts_with("HTTP/1.1 200 Connection established\r\n\r\nHTTP/1.1 200"));
  CHECK(tunnelled.ends_with("got /b"));
  CHECK(proxy.take_refusals().empty());
}

TEST_CASE_METHOD(Served, "An allowed name that leads to loopback is refused until the address is listed too") {
  EgressProxy proxy(pd::Network::allow({"localhost:" + port}));
  CHECK_THAT(ask(proxy, get("localhost:" + port)), contains("403") && contains("private address"));
  CHECK_THAT(ask(proxy, connect), contains("403") && contains(address + ": it is not on the allowlist"));
  CHECK(server.connections() == 0);
  const auto refusals = proxy.take_refusals();
  REQUIRE(refusals.size() == 2);
  CHECK(refusals[0].reason == pd::Refusal::Reason::private_address);

  proxy.allow(refusals[1].target);
  CHECK(ask(proxy, get("localhost:" + port)).ends_with("got /"));
}

TEST_CASE_METHOD(Served, "The proxy says why it cannot serve a request") {
  const std::string closed = "127.0.0.1:" + std::to_string(support::free_port());
  EgressProxy proxy(pd::Network::allow({address, closed}));
  CHECK_THAT(ask(proxy, get(closed)), contains("502") && contains(closed));
  CHECK_THAT(ask(proxy, "GET / HTTP/1.1\r\n\r\n"), contains("400") && contains("whole http:// URL"));
  CHECK_THAT(ask(proxy, "GET"), contains("400") && contains("cut short"));
  std::string head = "GET http://" + address + "/ HTTP/1.1\r\nA: ";
  head.resize(pd::limits::proxy_head_bytes - 4, 'a');
  CHECK(ask(proxy, head + "\r\n\r\n").ends_with("got /"));
  CHECK_THAT(ask(proxy, head + "a\r\n\r\n"), contains("431"));
}

TEST_CASE_METHOD(Served, "The proxy drops a client that says nothing, and a tunnel that is idle") {
  EgressProxy hasty(pd::Network::allow({address}), {}, {.setup = pd::Duration(20)});
  CHECK(read_all(open(hasty, "GET")).empty());
  EgressProxy restless(pd::Network::allow({address}), {}, {.idle = pd::Duration(200)});
  CHECK_THAT(read_all(open(restless, connect)), contains("established"));
}

TEST_CASE_METHOD(Served, "The proxy bounds its connections, and ends them when it closes") {
  EgressProxy proxy(pd::Network::allow({address}), {}, {.setup = std::chrono::minutes(10)});
  std::vector<Fd> clients;
  clients.push_back(open(proxy, connect));
  while (clients.size() < pd::limits::relayed_connections) clients.push_back(open(proxy));
  CHECK_THAT(read_all(open(proxy)), contains("503"));
  clients.pop_back();
  support::wait_until([&] { return ask(proxy, get(address)).ends_with("got /"); });
  proxy.close();
  CHECK(read_all(clients.back()).empty());
  support::wait_until([&] { return server.open_connections() == 0; });
}

TEST_CASE("The proxy bounds its refusals and the hosts that are added") {
  EgressProxy proxy(pd::Network::ask());
  for (std::size_t i = 0; i <= 2 * pd::limits::unreported_refusals; ++i) {
    ask(proxy, get("host" + std::to_string(i / 2) + ".invalid"));
  }
  CHECK(proxy.take_refusals().size() == pd::limits::unreported_refusals);
  CHECK(proxy.take_refusals().empty());
  for (std::uint16_t port = 1; port <= pd::limits::allowed_hosts; ++port) proxy.allow({"host.invalid", port});
  CHECK_ERROR(proxy.allow({"other.invalid", 1}), pd::SandboxError, "at most");
}

}  // namespace egress_proxy_test
