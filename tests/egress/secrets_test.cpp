// What the proxy does to the HTTP of a secret's host, byte by byte. Plain HTTP to a listed loopback address takes the
// same path as TLS does.

#include <future>
#include <mutex>
#include <random>
#include <sstream>

#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/io/http/url.hpp>
#include <paddock/net/limits.hpp>

#include "../backends/harness.hpp"
#include "../backends/proxy_client.hpp"
#include "support/loopback_server.hpp"

namespace egress_secrets_test {

using pd::detail::concat;
using pd::detail::EgressPlan;
using pd::detail::EgressProxy;
using pd::detail::to_base64;
using proxy_client::ask;
using support::contains;
using support::Peer;
using support::ReceivedRequest;
using Reason = pd::Refusal::Reason;

const std::string canary = "tok/7Hq+canary=Vb30sKe5";
const std::string stars(canary.size(), '*');
const std::string placeholder = pd::secret("TOKEN", "", {}).placeholder();
const std::string bearer = "Authorization: Bearer " + placeholder + "\r\n";

/// A label of this length cannot be put in a DNS query, so looking it up fails at once and asks nobody.
const std::string unresolvable = std::string(64, 'a') + ".invalid";

/// Keeps the requests that it gets.
class Recorder {
 public:
  using Answer = std::function<void(Peer&, const ReceivedRequest&)>;

  explicit Recorder(Answer answer = [](Peer& peer, const ReceivedRequest&) { peer.respond(200, "fine"); })
      : answer_(std::move(answer)) {}

  [[nodiscard]] std::vector<ReceivedRequest> requests() const {
    const std::lock_guard lock(mutex_);
    return requests_;
  }
  [[nodiscard]] std::string address() const { return server_.url().substr(7); }
  [[nodiscard]] std::size_t connections() const { return server_.connections(); }

 private:
  void serve(Peer& peer) {
    while (const auto request = peer.read_request()) {
      std::unique_lock lock(mutex_);
      requests_.push_back(*request);
      lock.unlock();
      answer_(peer, *request);
    }
  }

  const Answer answer_;
  mutable std::mutex mutex_;
  std::vector<ReceivedRequest> requests_;
  support::LoopbackServer server_{[this](Peer& peer) { serve(peer); }};
};

/// A proxy with one secret, for the server at `address`.
struct Gate {
  explicit Gate(const std::string& address, pd::SecretScope scope = {}, const std::string& value = canary)
      : connect("CONNECT " + address + " HTTP/1.1\r\n\r\n"),
        proxy(EgressPlan({}, {}, std::vector{pd::secret("TOKEN", value, {address}, std::move(scope))})) {}

  /// What comes back through a tunnel.
  std::string operator()(const std::string& requests) {
    const std::string answer = ask(proxy, connect + requests);
    return answer.substr(answer.find("\r\n\r\n") + 4);
  }

  std::string get(const std::string& path, const std::string& headers = bearer) {
    return (*this)("GET " + path + " HTTP/1.1\r\n" + headers + "\r\n");
  }

  Reason reason() { return proxy.take_refusals().at(0).reason; }

  std::string connect;
  EgressProxy proxy;
};

/// What the client gets from a server that sends these bytes and closes.
std::string relayed(const std::string& response, const std::string& request = "GET / HTTP/1.1\r\n\r\n") {
  const support::LoopbackServer server([&](Peer& peer) {
    if (peer.read_request()) peer.send(response);
  });
  return Gate(server.url().substr(7))(request);
}

std::string dechunked(std::string_view response) {
  std::string body;
  response.remove_prefix(response.find("\r\n\r\n") + 4);
  while (const std::size_t size = std::stoul(std::string(response.substr(0, 8)), nullptr, 16)) {
    response.remove_prefix(response.find("\r\n") + 2);
    body += response.substr(0, size);
    response.remove_prefix(size + 2);
  }
  return body;
}

void receive_until(const pd::detail::Fd& client, const std::string& text) {
  std::string got;
  for (char byte = 0; !got.ends_with(text); got += byte) REQUIRE(::recv(client.get(), &byte, 1, 0) == 1);
}

TEST_CASE("A secret goes into headers, Basic ones too, and into no URL or body") {
  const Recorder server;
  Gate gate(server.address());
  const std::string headers =
      bearer + "X-Pair: " + placeholder + "," + placeholder + "\r\nX-Login: basic " + to_base64("me:" + placeholder) +
      "\r\nX-Other: Basic bWU6eW91\r\nContent-Length: " + std::to_string(placeholder.size()) + "\r\n\r\n" + placeholder;
  CHECK(gate("POST /" + placeholder + "?key=" + placeholder + " HTTP/1.1\r\n" + headers).ends_with("fine"));
  CHECK(ask(gate.proxy,
            "POST http://" + server.address() + "/" + placeholder + "?key=" + placeholder + " HTTP/1.1\r\n" + headers)
            .ends_with("Connection: close\r\n\r\nfine"));
  REQUIRE(server.requests().size() == 2);
  for (const ReceivedRequest& got : server.requests()) {
    CHECK(got.headers.at("host") == server.address());
    CHECK(got.headers.at("authorization") == "Bearer " + canary);
    CHECK(got.headers.at("x-pair") == concat({canary, ",", canary}));
    CHECK(got.headers.at("x-login") == "Basic " + to_base64("me:" + canary));
    CHECK(got.headers.at("x-other") == "Basic bWU6eW91");
    CHECK(got.target == concat({"/", placeholder, "?key=", placeholder}));
    CHECK(got.body == placeholder);
  }
}

TEST_CASE("Each secret goes only to its own hosts, methods and paths") {
  const Recorder server;
  const Recorder other;
  EgressProxy proxy(EgressPlan(
      {}, {},
      std::vector{pd::secret("TOKEN", canary, {server.address()}, {.methods = {"GET"}, .paths = {"/repos/me", "/v1/"}}),
                  pd::secret("TOKEN", canary, {server.address()}, {.methods = {"POST"}, .paths = {"/notes"}}),
                  pd::secret("OTHER", "another-value", {other.address()})}));
  const auto passes = [&](const std::string& line, const std::string& headers = bearer) {
    const std::string answer =
        ask(proxy, "CONNECT " + server.address() + " HTTP/1.1\r\n\r\n" + line + " HTTP/1.1\r\n" + headers + "\r\n");
    CAPTURE(line, answer);
    const bool passed = answer.ends_with("fine");
    if (!passed) CHECK(proxy.take_refusals().at(0).reason == Reason::secret_out_of_scope);
    return passed;
  };
  for (const std::string path : {"/repos/me", "/repos/me/a.b/.git?up=/../x", "/repos/me?a", "/v1/@scope%2fname"}) {
    CHECK(passes("GET " + path));
  }
  CHECK(passes("POST /notes"));
  CHECK(passes("DELETE /other", ""));
  const std::size_t sent = server.requests().size();
  for (const std::string path : {"/",
                                 "/v1",
                                 "/notes",
                                 "/repos/meow",
                                 "/repos/me%2f..",
                                 "//repos/me",
                                 "/repos/me/..",
                                 "/repos/me/../you",
                                 "/repos/me/%2e%2E/you",
                                 "/repos/me/..%2fyou",
                                 "/repos/me/%252e%252e/you",
                                 "/repos/me/%25zz/%252e%252e/%252e%252e",
                                 "/repos/me/..;a/you",
                                 "/repos/me/..\\you",
                                 "/repos/me/..%5cyou",
                                 "/repos/me/..%20/you",
                                 "/repos/me/..%00/you",
                                 "/repos/me/%c0%ae%c0%ae/you",
                                 "/repos/me/%u002e%u002e/you",
                                 "/repos/me/%252525252e%252525252e/you"}) {
    CHECK(!passes("GET " + path));
  }
  CHECK(!passes("POST /repos/me"));
  CHECK(!passes("GET /", "Authorization: Basic " + to_base64(placeholder + ":") + "\r\n"));
  for (const char* header : {"X-HTTP-Method-Override: DELETE\r\n", "X_Original_URL: /admin\r\n"}) {
    CHECK(!passes("GET /repos/me", bearer + header));
  }
  CHECK(server.requests().size() == sent);

  CHECK_THAT(ask(proxy, "GET http://" + other.address() + "/repos/me HTTP/1.1\r\n" + bearer + "\r\n"),
             contains("403") && contains("$TOKEN may be sent only to " + server.address()));
  CHECK(other.connections() == 0);
}

TEST_CASE("No path that carries a secret leaves its prefix, however a server reads it") {
  const Recorder server;
  Gate gate(server.address(), {.paths = {"/in"}});
  const std::vector<std::string> parts{"/",   "/",      "/",   "a",   "in", ".",   "..",
                                       "%2e", "%2E%2e", "%2f", "%5c", "\\", "%25", "2e"};
  std::mt19937 random(7);
  for (int round = 0; round < 400; ++round) {
    std::string path = "/in";
    for (auto count = random() % 6; count > 0; --count) path += parts[random() % parts.size()];
    gate.get(path);
  }
  CHECK(server.requests().size() > 40);
  CHECK(server.requests().size() < 360);
  for (const ReceivedRequest& got : server.requests()) {
    CAPTURE(got.target);
    for (std::optional path = got.target; path;) {
      std::string slashed = *path;
      std::ranges::replace(slashed, '\\', '/');
      CHECK((std::filesystem::path(slashed).lexically_normal().native() + "/").starts_with("/in/"));
      path = path->find('%') == std::string::npos ? std::nullopt : pd::detail::percent_decode(*path);
    }
  }
}

TEST_CASE("A request for another site of the same server is refused") {
  const Recorder server;
  Gate gate(server.address());
  for (const std::string& hosts : std::vector<std::string>{"other.invalid", "127.0.0.1:1", "", placeholder,
                                                           server.address() + "\r\nHost: other.invalid"}) {
    CHECK_THAT(gate.get("/", concat({bearer, "Host: ", hosts, "\r\n"})), contains("421") && contains("another host"));
  }
  CHECK_THAT(gate.get("http://other.invalid/"), contains("400") && contains("must name a path"));
  CHECK_THAT(gate("CONNECT other.invalid:443 HTTP/1.1\r\n\r\n"), contains("400"));
  CHECK_THAT(gate("SSH-2.0-client\r\n\r\n"), contains("400") && contains("only HTTP/1.1"));
  CHECK(server.connections() == 0);
  CHECK(gate.get("/", "Host: 127.0.0.1\r\nX-Forwarded-Host: other.invalid\r\n").ends_with("fine"));
  CHECK(!server.requests().at(0).headers.contains("x-forwarded-host"));
}

TEST_CASE("An echo is masked in a response's head and body, in each of its forms") {
  const std::string value = GENERATE(canary, std::string("shortone"));
  const Recorder server([&](Peer& peer, const ReceivedRequest& got) {
    const std::string body = got.headers.at("authorization") + " " + pd::detail::percent_encode(value) + " end";
    peer.send("HTTP/1.1 103 Hints\r\nLink: " + value + "\r\n\r\nHTTP/1.1 401 Bad " + value + "\r\nX-Echo: " + value +
              "\r\nX-Lower: " + pd::detail::ascii::lower(value) + "\r\nContent-Length: " + std::to_string(body.size()) +
              "\r\n\r\n" + body);
  });
  Gate gate(server.address(), {}, value);
  const std::string mask(value.size(), '*');
  const std::string encoded(pd::detail::percent_encode(value).size(), '*');
  const std::string body = "Bearer " + mask + " " + encoded + " end";
  CHECK(gate.get("/") == "HTTP/1.1 401 Unauthorized\r\nX-Echo: " + mask + "\r\nX-Lower: " + mask +
                             "\r\nContent-Length: " + std::to_string(body.size()) + "\r\n\r\n" + body);
  for (const std::string user : {":", "a:", "ab:"}) {
    const std::string answer = gate.get("/", "Authorization: Basic " + to_base64(user + placeholder) + "\r\n");
    CHECK_THAT(answer, contains("Basic ") && !contains(to_base64(user + value).substr(4, 6)));
  }
}

TEST_CASE("An echo is masked without its scheme, and with its signs written as codes") {
  const std::string echo =
      GENERATE(canary, std::string("tok/7Hq\\u002Bcanary=Vb30sKe5"), std::string("tok/7Hq+canary\\u003dVb30sKe5"));
  const Recorder server([&](Peer& peer, const ReceivedRequest&) { peer.respond(401, "bad: " + echo); });
  CHECK_THAT(Gate(server.address(), {}, "Bearer " + canary).get("/", "Authorization: " + placeholder + "\r\n"),
             Catch::Matchers::EndsWith("bad: " + std::string(echo.size(), '*')));
}

TEST_CASE("Once the authority has expired, the command and the model are told the remedy") {
  const Recorder server;
  EgressProxy proxy(
      EgressPlan({}, {}, std::vector{pd::secret("TOKEN", canary, {server.address()})}, -std::chrono::minutes(1)));
  CHECK_THAT(ask(proxy, "CONNECT " + server.address() + " HTTP/1.1\r\n\r\n"),
             contains("503") && contains("has expired"));
  CHECK_THAT(proxy.take_refusals().at(0).message(), contains("has expired") && contains("closes it"));
  CHECK(server.connections() == 0);
}

TEST_CASE("An echo is masked wherever chunks divide it, and trailers are dropped") {
  std::mt19937 random(3);
  const std::string body = "tok" + canary + canary + "-tok/7";
  for (int round = 0; round < 20; ++round) {
    std::string response = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
    for (std::size_t at = 0, size = 0; at < body.size(); at += size) {
      size = std::min<std::size_t>(1 + random() % 9, body.size() - at);
      response += std::to_string(size) + ";note=canary\r\n" + body.substr(at, size) + "\r\n";
    }
    const std::string answer = relayed(concat({response, "0\r\nX-Late: ", canary, "\r\n\r\n"}));
    CHECK(dechunked(answer) == concat({"tok", stars, stars, "-tok/7"}));
    CHECK_THAT(answer, !contains("canary"));
  }
}

TEST_CASE("How a response is divided does not tell whether a guess begins the secret") {
  const auto shape = [](const std::string& before, const std::string& guess, const std::string& end) {
    const std::string chunk = before + guess;
    std::ostringstream size;
    size << std::hex << chunk.size();
    std::string answer =
        relayed("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + size.str() + "\r\n" + chunk + "\r\n" + end);
    if (const auto at = answer.find(guess); at != std::string::npos) answer.replace(at, guess.size(), "guess!");
    return answer;
  };
  for (const std::string& before : {std::string("line\n"), std::string(200, '-')}) {
    for (const char* end : {"0\r\n\r\n", "1\r\n.\r\n0\r\n\r\n", ""}) {
      CHECK(shape(before, canary.substr(0, 6), end) == shape(before, "wrong!", end));
    }
  }
  CHECK(dechunked(shape("line\n", canary.substr(0, 6), "0\r\n\r\n")) == "line\nguess!");
}

TEST_CASE("Each way of ending a response is kept, and one that is cut short stays so") {
  CHECK(dechunked(relayed("HTTP/1.0 200 OK\r\n\r\n" + canary)) == stars);
  CHECK(relayed("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n",
                "GET / HTTP/1.0\r\n\r\n") == "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nhi");
  const std::string head = "HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n";
  CHECK(relayed(head, "HEAD / HTTP/1.1\r\n\r\n") == head);
  CHECK(relayed("HTTP/1.1 204 No Content\r\n\r\n") == "HTTP/1.1 204 No Content\r\n\r\n");
  CHECK(relayed(head + "-\n" + canary.substr(0, canary.size() - 1)) == head + "-\n");
  CHECK(relayed("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\na\n\r\n").ends_with("2\r\na\n\r\n"));
  for (const std::string& broken : {std::string(), canary + " is not HTTP\r\n\r\n"}) {
    CHECK_THAT(relayed(broken), contains("502") && !contains("canary"));
  }
}

TEST_CASE("Compression, ranges and upgrades cannot slip an echo past the mask") {
  const Recorder server;
  Gate gate(server.address());
  CHECK(gate.get("/", bearer + "Accept-Encoding: gzip\r\nRange: bytes=0-3\r\nIf-Range: x\r\nTE: gzip\r\n"
                               "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAM\r\n")
            .ends_with("fine"));
  CHECK(server.requests().at(0).headers == std::map<std::string, std::string>{{"accept-encoding", "identity"},
                                                                              {"authorization", "Bearer " + canary},
                                                                              {"host", server.address()}});
  CHECK_THAT(gate.get("/", "Connection: Upgrade\r\nUpgrade: websocket\r\n"), contains("501") && contains("WebSocket"));
  CHECK(gate.reason() == Reason::unmaskable);

  for (const std::string head :
       {"200 OK\r\nContent-Encoding: gzip", "200 OK\r\nTransfer-Encoding: gzip",
        "200 OK\r\nContent-Encoding: identity\r\nContent-Encoding: br", "206 Partial", "101 Switching Protocols"}) {
    CHECK_THAT(relayed("HTTP/1.1 " + head + "\r\n\r\nhidden"),
               contains("502") && contains("could not be masked") && !contains("hidden"));
  }
  CHECK_THAT(relayed("HTTP/1.1 200 OK\r\nAccept-Ranges: bytes\r\nContent-Encoding: identity\r\n\r\nshown"),
             contains("shown") && !contains("Accept-Ranges"));
}

TEST_CASE("No request can hide in another") {
  const Recorder server;
  Gate gate(server.address());
  for (const std::string headers :
       {"Content-Length: 3\r\nTransfer-Encoding: chunked", "Transfer-Encoding: chunked\r\nContent-Length: 3",
        "Content-Length: 3\r\nContent-Length: 4", "Content-Length: +3", "Transfer-Encoding: xchunked",
        "Transfer-Encoding: gzip, chunked", "Transfer-Encoding : chunked", "A: b\nContent-Length: 3",
        "A: b\rContent-Length: 3"}) {
    CAPTURE(headers);
    CHECK(gate("POST / HTTP/1.1\r\n" + headers + "\r\n\r\n0\r\n\r\n").starts_with("HTTP/1.1 400"));
  }
  CHECK_THAT(gate.get("/", "A: " + std::string(2 * pd::limits::http_head_bytes, 'a') + "\r\n"), contains("too large"));
  CHECK(server.connections() == 0);

  // A server that ignores the body of a GET must not get the next request on the same connection.
  const std::string inner = "POST /note HTTP/1.1\r\nContent-Length: 200\r\n\r\n";
  gate("GET /first HTTP/1.1\r\nTransfer_Encoding: chunked\r\nContent-Length: " + std::to_string(inner.size()) +
       "\r\n\r\n" + inner + "GET /second HTTP/1.1\r\n" + bearer + "\r\n");
  REQUIRE(server.requests().size() == 2);
  CHECK(server.requests()[0].headers.at("connection") == "close");
  CHECK(!server.requests()[0].headers.contains("transfer_encoding"));
  CHECK(server.connections() == 2);
}

TEST_CASE("A kept connection checks each request, and outlives the server's") {
  const Recorder server;
  Gate gate(server.address(), {.paths = {"/in"}});
  const std::string good = "GET /in HTTP/1.1\r\n" + bearer + "\r\n";
  CHECK_THAT(gate(good + good + "GET /out HTTP/1.1\r\n" + bearer + "\r\n" + good), contains("fineHTTP/1.1 403"));
  CHECK(server.requests().size() == 2);
  CHECK(server.connections() == 1);

  const support::LoopbackServer hasty([](Peer& peer) {
    if (peer.read_request()) peer.respond(200, "once");
    peer.read_request();
  });
  const std::string answers = Gate(hasty.url().substr(7))(good + good);
  CHECK_THAT(answers, contains("onceHTTP/1.1 200") && Catch::Matchers::EndsWith("once"));
}

TEST_CASE("An upload is sent on when the client expects to be told, and is framed afresh") {
  std::promise<std::string> received;
  const support::LoopbackServer server([&](Peer& peer) {
    while (!peer.unread().ends_with("0\r\n\r\n") && peer.receive()) continue;
    received.set_value(std::string(peer.unread()));
    peer.respond(200, "stored");
  });
  Gate gate(server.url().substr(7));
  const auto client = proxy_client::open(
      gate.proxy, gate.connect + "PUT / HTTP/1.1\r\nExpect: 100-continue\r\nTransfer-Encoding: Chunked\r\n\r\n");
  receive_until(client, "HTTP/1.1 100 Continue\r\n\r\n");
  write_all(client, "002;a=b\r\nhi\r\n0\r\nX-Late: 1\r\n\r\n");
  receive_until(client, "stored");
  CHECK_THAT(received.get_future().get(),
             Catch::Matchers::EndsWith("Transfer-Encoding: chunked\r\nConnection: close\r\n\r\n2\r\nhi\r\n0\r\n\r\n") &&
                 !contains("Expect"));
}

TEST_CASE("A server that refuses an upload early is heard, and a broken upload is refused") {
  const support::LoopbackServer server([](Peer& peer) {
    peer.receive();
    if (peer.unread().starts_with("PUT /large")) peer.respond(413, "too large");
    peer.stall();
  });
  Gate gate(server.url().substr(7));
  CHECK(gate("PUT /large HTTP/1.1\r\nContent-Length: 8000000\r\n\r\n" + std::string(8'000'000, 'x'))
            .ends_with("too large"));
  for (const std::string body : {"zz\r\n", "5\r\nhi"}) {
    CHECK_THAT(gate("PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n" + body),
               contains("400") && contains("body"));
  }
}

TEST_CASE("Events pass as they come, and closing the proxy ends a stream") {
  const support::LoopbackServer server([](Peer& peer) {
    peer.read_request();
    peer.begin_chunks();
    peer.send_chunk("data: " + canary + "\n\n");
    peer.stall();
  });
  Gate gate(server.url().substr(7));
  const auto client = proxy_client::open(gate.proxy, gate.connect + "GET / HTTP/1.1\r\n\r\n");
  receive_until(client, "data: " + stars + "\n\n\r\n");
  gate.proxy.close();
  CHECK(read_all(client).empty());
}

TEST_CASE("A secret is never sent over plain HTTP, but straight to a listed loopback address") {
  const Recorder upstream;
  const Recorder server;
  const std::string port = server.address().substr(9);
  EgressProxy proxy(EgressPlan({}, {.upstream = upstream.address(), .upstream_resolves_names = true},
                               std::vector{pd::secret("TOKEN", canary, {unresolvable, "localhost" + port})}));
  const std::string rest = "/ HTTP/1.1\r\n" + bearer + "\r\n";
  for (const std::string& start :
       {"GET http://" + unresolvable, "CONNECT " + unresolvable + ":443 HTTP/1.1\r\n\r\nGET "}) {
    CHECK_THAT(ask(proxy, start + rest), contains("403") && contains("never sent over plain HTTP"));
    CHECK(proxy.take_refusals().at(0).reason == Reason::secret_without_tls);
  }
  CHECK_THAT(ask(proxy, "GET http://localhost" + port + rest), contains("403") && contains("private address"));
  proxy.allow(pd::HostPort::parse(server.address()).value());
  CHECK(ask(proxy, "GET http://localhost" + port + rest).ends_with("fine"));
  CHECK(server.requests().at(0).headers.at("authorization") == "Bearer " + canary);
  CHECK(upstream.connections() == 0);
}

TEST_CASE("An upstream proxy is given a checked address, and a name only by the user's choice") {
  const Recorder upstream([](Peer& peer, const ReceivedRequest&) { peer.send("HTTP/1.1 200 OK\r\n\r\nbanner"); });
  const bool resolves = GENERATE(false, true);
  const support::ScopedVariable variable("https_proxy", "me:hunter2@" + upstream.address());
  const support::ScopedVariable lower("no_proxy", nullptr);
  const support::ScopedVariable upper("NO_PROXY", nullptr);
  const std::string port = ":" + std::to_string(support::free_port());
  const auto network = pd::Network::allow({unresolvable, "localhost"});
  EgressProxy proxy(EgressPlan(network, {.upstream_resolves_names = resolves}));
  const auto tunnel = [&](const std::string& host) {
    return ask(proxy, "CONNECT " + host + port + " HTTP/1.1\r\n\r\n");
  };

  CHECK_THAT(tunnel("localhost"), contains("403") && contains("private address"));
  CHECK_THAT(tunnel("b" + unresolvable), contains("403") && contains("not on the allowlist"));
  CHECK(upstream.connections() == 0);
  if (resolves) {
    CHECK(tunnel(unresolvable).ends_with("established\r\n\r\nbanner"));
    CHECK(upstream.requests().at(0).target == unresolvable + port);
    CHECK(upstream.requests().at(0).headers.at("proxy-authorization") == "Basic " + to_base64("me:hunter2"));
  } else {
    CHECK_THAT(tunnel(unresolvable), contains("502") && contains("upstream_resolves_names"));
    proxy.allow(pd::HostPort::parse("127.0.0.1" + port).value());
    CHECK(tunnel("localhost").ends_with("banner"));
    CHECK(upstream.requests().at(0).target == "127.0.0.1" + port);
  }
  EgressProxy direct(EgressPlan(network, {.upstream = "", .upstream_resolves_names = true}));
  CHECK_THAT(ask(direct, "CONNECT " + unresolvable + port + " HTTP/1.1\r\n\r\n"), contains("502"));
  CHECK(upstream.connections() == 1);
}

TEST_CASE("An upstream proxy gets one plain request, and cannot show a command its password") {
  const Recorder upstream(
      [](Peer& peer, const ReceivedRequest& got) { peer.respond(200, got.headers.at("proxy-authorization")); });
  EgressProxy proxy(EgressPlan(pd::Network::allow({unresolvable}),
                               {.upstream = "me:hunter2@" + upstream.address(), .upstream_resolves_names = true}));
  const std::string first = "POST http://" + unresolvable + "/a HTTP/1.1\r\n";
  const std::string second = "GET http://b" + unresolvable + "/ HTTP/1.1\r\n\r\n";
  CHECK_THAT(ask(proxy, first + "Content-Length: 2\r\n\r\nhi" + second),
             contains("\r\n\r\n******") && !contains(to_base64("me:hunter2")));
  CHECK_THAT(ask(proxy, first + "Transfer-Encoding: x\r\n\r\n" + second), contains("400"));
  REQUIRE(upstream.requests().size() == 1);
  CHECK(upstream.requests()[0].target == "http://" + unresolvable + "/a");
  CHECK(upstream.requests()[0].body == "hi");
}

}  // namespace egress_secrets_test
