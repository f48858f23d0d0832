// What must survive a stop, a restart, a redirect or a gap in a stream.
#include <future>
#include <thread>

#include <paddock/detail/io/timer.hpp>
#include <paddock/sandbox/error.hpp>

#include "servers.hpp"
#include "support/certificates.hpp"

namespace mcp_test {
namespace {

std::string event_of(Json message) {
  message["jsonrpc"] = "2.0";
  return "data: " + message.dump() + "\n\n";
}

std::string update_of(const std::string& uri) {
  return event_of({{"method", "notifications/resources/updated"}, {"params", {{"uri", uri}}}});
}

const std::string acknowledgement = event_of({{"method", "notifications/subscriptions/acknowledged"}});

bool offer_subscriptions(const Exchange& exchange, bool stateless) {
  const Json capabilities{{"resources", {{"subscribe", true}}}};
  if (stateless && exchange.method == "server/discover") {
    return exchange.answer({{"supportedVersions", {"2026-07-28"}}, {"capabilities", capabilities}});
  }
  if (exchange.method == "resources/subscribe") return exchange.answer(Json::object());
  return exchange.method == "initialize" &&
         exchange.answer({{"protocolVersion", "2025-11-25"}, {"capabilities", capabilities}});
}

Words updates_of(const pd::McpServer& server) {
  Words uris;
  while (const auto uri = server.next_update(0s)) uris.push_back(*uri);
  return uris;
}

}  // namespace

TEST_CASE("to stop a request while a busy program is pinged does not end the program", "[mcp]") {
  const TestProgram program;
  const auto server = program.server("test", {.connect_timeout = 600s});
  check_fails([&] { server.call("hang", {}, {.timeout = 50ms}); }, Kind::timeout, "within 50 ms");
  for (int round = 0; round < 2; ++round) {
    const pd::detail::StopScope soon({}, 200ms);
    CHECK_THROWS_AS(server.call("read", {}, {.stop = soon.token()}), pd::CancelledError);
  }
  REQUIRE(program.got("start").size() == 1);
  CHECK(is_running(program.got("start")[0]["pid"]));
}

TEST_CASE("closing ends a handshake", "[mcp]") {
  const TestProgram program({"mute"});
  const auto server = program.server("test", {.connect_timeout = 1h});
  auto call = std::async(std::launch::async, [&] { server.call("read"); });
  support::wait_until([&] { return !program.got("start").empty(); });
  server.close();
  check_fails([&] { call.get(); }, Kind::unreachable, "was closed");
  CHECK_FALSE(is_running(program.got("start")[0]["pid"]));
}

TEST_CASE("a resource that the server refuses costs no other subscription", "[mcp]") {
  const bool stateless = GENERATE(false, true);
  std::atomic<bool> gone = false;
  const WebServer web([&](const Exchange& exchange) {
    const auto names = [&](const char* uri) { return exchange.request.body.find(uri) != std::string::npos; };
    if (names("r://bad") || (gone && names("r://a"))) return exchange.refuse(200, -32602);
    if (exchange.method != "subscriptions/listen") return offer_subscriptions(exchange, stateless);
    exchange.peer.begin_chunks(stream_type);
    exchange.peer.send_chunk(acknowledgement);
    exchange.peer.stall();
    exchange.hang_up();
  });
  const auto last_asked = [&] {
    return web.got(stateless ? "subscriptions/listen" : "resources/subscribe").back().body;
  };
  const auto server = web.server({.connect_timeout = 600s});
  server.subscribe("r://a");
  server.subscribe("r://b");
  CHECK(updates_of(server).empty());
  check_fails([&] { server.subscribe("r://bad"); }, Kind::refused, "-32602");

  gone = true;
  server.close();
  (void)server.info();
  CHECK_THAT(last_asked(), contains("r://b\"") && !contains("r://a"));
  server.subscribe("r://c");
  CHECK_THAT(last_asked(), contains("r://c") && !contains("r://a"));
  CHECK(updates_of(server).front() == "r://a");
}

TEST_CASE("a resource that an acknowledgement leaves out is refused", "[mcp]") {
  const WebServer web([&](const Exchange& exchange) {
    if (exchange.method != "subscriptions/listen") return offer_subscriptions(exchange, true);
    const Json filter{{"resourceSubscriptions", Json::array({"r://a"})}};
    exchange.peer.begin_chunks(stream_type);
    exchange.peer.send_chunk(
        event_of({{"method", "notifications/subscriptions/acknowledged"}, {"params", {{"notifications", filter}}}}));
    exchange.peer.stall();
    exchange.hang_up();
  });
  const auto server = web.server({.connect_timeout = 600s});
  server.subscribe("r://a");
  check_fails([&] { server.subscribe("r://b"); }, Kind::refused, "did not agree to report on 'r://b'");
}

TEST_CASE("a stream that reopens tells what may have changed and gives up a stale event id", "[mcp]") {
  std::atomic<int> step = 0;
  std::atomic<int> streams = 0;
  const auto reach = [&](int wanted) { support::wait_until([&] { return step >= wanted; }); };
  const WebServer web([&](const Exchange& exchange) {
    if (exchange.request.method != "GET") return offer_subscriptions(exchange, false);
    if (!exchange.header("last-event-id").empty()) return exchange.respond(400);
    const bool first = ++streams == 1;
    if (!first) reach(3);
    exchange.peer.begin_chunks(stream_type);
    if (first) {
      reach(1);
      exchange.peer.send_chunk("id: e1\n" + update_of("file:///do") + update_of("file:///dir/a.txt"));
      reach(2);
    } else {
      exchange.peer.stall();
    }
    exchange.hang_up();
  });
  const auto server = web.server();
  server.subscribe("file:///d");
  server.subscribe("file:///dir");
  step = 1;
  CHECK(server.next_update(60s) == "file:///dir");
  CHECK(updates_of(server).empty());
  step = 2;
  support::wait_until([&] { return streams == 2; });
  CHECK(updates_of(server) == Words{"file:///d", "file:///dir"});
  step = 3;
  CHECK(server.next_update(60s) == "file:///d");
}

TEST_CASE("the time on a form that names no request counts against none", "[mcp]") {
  const TestProgram program;
  const auto slowly = [](const pd::McpForm&, std::stop_token) {
    std::this_thread::sleep_for(3s);
    return pd::McpFormAnswer{pd::McpAction::decline};
  };
  const auto server = program.server("test", {.on_form = slowly});
  // The form goes to the older call.
  const std::jthread older([&](const std::stop_token& stop) {
    pd::detail::ignoring_errors([&] { server.call("stall", {}, {.stop = stop}); });
  });
  support::wait_until([&] { return program.calls().size() == 1; });
  const Json form = Json::parse(R"({"method":"elicitation/create","params":{"requestedSchema":{"properties":{}}}})");
  CHECK(text_of(server.call("ask", form, {.timeout = 2500ms})) == R"({"action":"decline"})");
}

TEST_CASE("only a permanent redirect of a message that succeeds moves the server", "[mcp]") {
  std::atomic<int> status = 0;
  const WebServer web([&](const Exchange& exchange) {
    if (exchange.request.target == "/docs") return exchange.respond(405);
    if (exchange.request.method == "GET") return exchange.respond(308, "", "Location: /docs\r\n");
    const int once = status.exchange(0);
    return once != 0 && exchange.respond(once, "", once == 307 ? "Location: /mcp/aside\r\n" : "Location: /docs\r\n");
  });
  const pd::McpServer server("web", {.url = web.origin() + "/mcp?key=1", .http = {.proxy = ""}});
  CHECK(text_of(server.call("act")) == "done");
  status = 307;
  CHECK(text_of(server.call("act")) == "done");
  status = 308;
  check_fails([&] { server.call("act"); }, Kind::refused, "405");
  CHECK(text_of(server.call("act")) == "done");
  CHECK(web.got("/mcp/aside").size() == 1);
  CHECK(web.got("tools/call").back().target == "/mcp?key=1");
}

TEST_CASE("a server is reached over TLS and only with a certificate that is trusted", "[mcp]") {
  const WebServer web([](const Exchange& exchange) {
    return exchange.method == "tools/call" &&
           exchange.respond(200, "data: " + exchange.response(done) + "\n\n", stream_type);
  });
  const support::Certificate certificate;
  const support::TempDir folder;
  const std::string script = PADDOCK_SOURCE_DIR "/tests/mcp/tls_front.cjs";
  const support::LocalService front(
      {"node", script, certificate.key(), certificate.file(), web.origin(), folder / "port"},
      [&] { return std::filesystem::exists(folder / "port"); });
  pd::McpHttp http{.url = "https://127.0.0.1:" + support::read_file(folder / "port") + "/mcp",
                   .bearer_token = "token-one",
                   .http = {.proxy = ""}};
  check_fails([&] { (void)pd::McpServer("web", http).info(); }, Kind::unreachable, "not trusted");
  CHECK(web.connections() == 0);

  http.http.ca_file = certificate.file();
  CHECK(text_of(pd::McpServer("web", http).call("act")) == "done");
  CHECK(web.got("tools/call").at(0).headers.at("authorization") == "Bearer token-one");
  CHECK(web.got("DELETE").size() == 1);
}

}  // namespace mcp_test
