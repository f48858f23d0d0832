// The allowlist and the proxy's parsers, as pure functions. Nothing here opens a socket.

#include <random>

#include <catch2/generators/catch_generators.hpp>

#include <paddock/backends/limits.hpp>
#include <paddock/detail/backends/egress/proxy_messages.hpp>
#include <paddock/detail/backends/egress/public_address.hpp>
#include <paddock/sandbox/limits.hpp>

#include "support/support.hpp"

namespace egress_rules_test {

using pd::detail::parse_proxy_request;
using pd::detail::ProxyRequestError;

bool allows(const char* rule, const char* target) {
  return pd::HostRule::parse(rule).matches(pd::HostPort::parse(target).value());
}

TEST_CASE("A rule matches its host, the names beneath a wildcard, and its port") {
  CHECK(allows("a.example", "a.example:443"));
  CHECK(allows(" A.Example.\r\n", "a.EXAMPLE.:22"));
  CHECK(!allows("a.example", "b.a.example:443"));
  CHECK(allows("a.example:443", "a.example:443"));
  CHECK(!allows("a.example:443", "a.example:80"));
  CHECK(allows("*.a.example", "c.b.a.example:443"));
  CHECK(!allows("*.a.example", "a.example:443"));
  CHECK(!allows("*.a.example", "ba.example:443"));
  CHECK(!allows("*.a.example", "b.a.example.test:443"));
  CHECK(allows("0:0::1", "[::1]:80"));
  CHECK(allows("[::1]:80", "[0::0:1]:80"));
  CHECK(!allows("127.0.0.1", "[::ffff:127.0.0.1]:80"));
  for (const char* text : {"a.example", "*.a.example:8", "[::1]:80", "[::1]", "127.0.0.1:65535"}) {
    CHECK(pd::HostRule::parse(text).text() == text);
  }
}

TEST_CASE("A bad rule is refused with the cause") {
  const auto [rule, cause] = GENERATE(table<std::string, const char*>({
      {"", "write a name"},
      {"*", "full network access"},
      {"https://me:secret@a.example/", "only the host"},
      {"10.0.0.0/8", "range"},
      {"bücher.example", "xn--"},
      {"a.example:0", "port"},
      {"a.example:65536", "port"},
      {"a.example:", "port"},
      {"a..example", "write a name"},
      {"a.*.example", "write a name"},
      {"*.0.0.1", "write a name"},
      {"*.127.0.0.1", "write a name"},
      {"127.1", "write a name"},
      {"2130706433", "write a name"},
      {"0x7f000001", "write a name"},
      {std::string("127.0.0.1\0a", 11), "write a name"},
      {std::string(pd::limits::host_name_bytes + 1, 'a'), "write a name"},
  }));
  CAPTURE(rule);
  CHECK_THROWS_MATCHES(pd::Network::allow({rule}), pd::UserError,
                       Catch::Matchers::MessageMatches(support::contains(cause) && !support::contains("secret")));
}

TEST_CASE("An allowlist has a limit, and an empty one opens nothing") {
  CHECK(pd::Network::allow({}) == pd::Network());
  CHECK(pd::Network::ask().mode() == pd::Network::Mode::allowlist);
  CHECK_ERROR(pd::Network::allow(std::vector<std::string>(pd::limits::allowed_hosts + 1, "a.example")), pd::UserError,
              "at most");
}

TEST_CASE("Only addresses of the internet at large count as public") {
  for (const char* address : {"0.0.0.0",
                              "0.255.255.255",
                              "10.0.0.0",
                              "10.255.255.255",
                              "100.64.0.0",
                              "100.127.255.255",
                              "127.0.0.1",
                              "127.255.255.255",
                              "168.63.129.16",
                              "169.254.0.0",
                              "169.254.255.255",
                              "172.16.0.0",
                              "172.31.255.255",
                              "192.0.0.192",
                              "192.0.2.1",
                              "192.168.0.0",
                              "192.168.255.255",
                              "198.18.0.0",
                              "198.19.255.255",
                              "224.0.0.1",
                              "240.0.0.1",
                              "255.255.255.255",
                              "::",
                              "::1",
                              "::ffff:127.0.0.1",
                              "::ffff:11.0.0.1",
                              "::10.0.0.1",
                              "64:ff9b::10.0.0.1",
                              "64:ff9b:1::1",
                              "2001::1",
                              "2001:db8::1",
                              "2002:7f00:1::",
                              "100::1",
                              "3fff:fff::1",
                              "5f00::1",
                              "192.88.99.2",
                              "198.51.100.1",
                              "203.0.113.1",
                              "fc00::1",
                              "fdff::1",
                              "fe80::1",
                              "fe80::1%lo",
                              "fec0::1",
                              "ff02::1",
                              "",
                              "a.example"}) {
    CAPTURE(address);
    CHECK(!pd::detail::is_public_address(address));
  }
  for (const char* address :
       {"1.0.0.0", "9.255.255.255", "11.0.0.0", "100.63.255.255", "100.128.0.0", "126.255.255.255", "128.0.0.0",
        "169.253.255.255", "169.255.0.0", "172.15.255.255", "172.32.0.0", "192.167.255.255", "192.169.0.0",
        "198.20.0.0", "223.255.255.255", "2001:200::1", "2600::1", "64:ff9b::11.0.0.1"}) {
    CAPTURE(address);
    CHECK(pd::detail::is_public_address(address));
  }
}

TEST_CASE("A plain request is forwarded to the host of its URL, for that one request") {
  const auto request = parse_proxy_request(
      "POST HTTP://a.example?q=1#f HTTP/1.1\nhost: b.example\r\nProxy-Authorization: x\r\nConnection: "
      "keep-alive\r\nAccept: */*\n\n");
  CHECK(request.target == pd::HostPort{"a.example", 80});
  CHECK(request.forwarded == "POST /?q=1 HTTP/1.1\r\nHost: a.example\r\nAccept: */*\r\nConnection: close\r\n\r\n");
  CHECK(parse_proxy_request("GET http://[::1]/ HTTP/1.0\r\n\r\n").target == pd::HostPort{"::1", 80});
  CHECK(parse_proxy_request("GET http://a.example/ HTTP/1.1\r\nUpgrade: websocket\r\n\r\n")
            .forwarded.ends_with("Connection: Upgrade\r\n\r\n"));
  const auto tunnel = parse_proxy_request("CONNECT a.example:443 HTTP/1.1\r\nHost: b.example\r\n\r\n");
  CHECK(tunnel.target == pd::HostPort{"a.example", 443});
  CHECK(tunnel.forwarded.empty());
}

TEST_CASE("Headers that Connection names stop at the proxy, unless they frame the body") {
  CHECK(parse_proxy_request("PUT http://a.example/ HTTP/1.1\r\nTE: trailers\r\nX-Hop: 1\r\nContent-Length: 2\r\n"
                            "Connection: te ,x-HOP\r\nconnection: content-length\r\nX-Kept: 1\r\n\r\n")
            .forwarded ==
        "PUT / HTTP/1.1\r\nHost: a.example\r\nContent-Length: 2\r\nX-Kept: 1\r\nConnection: close\r\n\r\n");
  CHECK(parse_proxy_request("GET http://a.example/ HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
            .forwarded.ends_with("Upgrade: websocket\r\nConnection: Upgrade\r\n\r\n"));
  CHECK(pd::detail::ClosingResponse().pass("HTTP/1.1 200 OK\r\nA: 1\r\nConnection: a\r\nB: 2\r\n\r\n") ==
        "HTTP/1.1 200 OK\r\nB: 2\r\nConnection: close\r\n\r\n");
}

TEST_CASE("OPTIONS with no path asks about the whole server") {
  CHECK(parse_proxy_request("OPTIONS http://a.example HTTP/1.1\r\n\r\n").forwarded.starts_with("OPTIONS * HTTP"));
  CHECK(parse_proxy_request("OPTIONS http://a.example/ HTTP/1.1\r\n\r\n").forwarded.starts_with("OPTIONS / HTTP"));
}

TEST_CASE("A request that could be read in two ways is refused") {
  for (const std::string head :
       {"", "GET / HTTP/1.1", "GET https://a.example/ HTTP/1.1", "GET http://a.example@b.example/ HTTP/1.1",
        "GET http://a.example\\.b.example/ HTTP/1.1", "GET http://*.example/ HTTP/1.1", "GET http:/// HTTP/1.1",
        "GET http://a.example/ x HTTP/1.1", "GET http://a.example/ HTTP/2", "CONNECT a.example HTTP/1.1",
        "CONNECT ::1:80 HTTP/1.1", "GET http://a.example/ HTTP/1.1\r\nHost : b.example",
        "GET http://a.example/ HTTP/1.1\r\nA: b\r\n c", "GET http://a.example/ HTTP/1.1\r\nA: b\rHost: b.example"}) {
    CAPTURE(head);
    CHECK_THROWS_AS(parse_proxy_request(head + "\r\n\r\n"), ProxyRequestError);
  }
}

TEST_CASE("Whatever request is taken, it goes to one host and says so") {
  std::mt19937 random(6);
  const std::vector<std::string> pieces{"\r", "\n", "\r\n", " ", "\t", ":", "@",    "/",    "#",
                                        "?",  "[",  "]",    ".", "*",  "0", "\xff", {'\0'}, "Host: b.example\r\n"};
  int taken = 0;
  for (int round = 0; round < 10'000; ++round) {
    std::string bytes =
        round % 4 == 0 ? "CONNECT a.example:443 HTTP/1.1\r\n" : "GET http://a.example:81/x HTTP/1.1\r\nA: b\r\n";
    for (auto edits = random() % 4; edits > 0; --edits)
      bytes.replace(random() % bytes.size(), random() % 2, pieces[random() % pieces.size()]);
    bytes += "\r\n\r\n";
    const std::size_t size = pd::detail::http_head_size(bytes).value();
    CAPTURE(bytes);
    REQUIRE(pd::detail::http_head_size(bytes, random() % size) == size);
    pd::detail::ProxyRequest request;
    try {
      request = parse_proxy_request(bytes.substr(0, size));
    } catch (const ProxyRequestError&) {
      continue;
    }
    ++taken;
    REQUIRE(pd::HostPort::parse(request.target.text()) == request.target);
    const std::string& sent = request.forwarded;
    if (sent.empty()) continue;
    REQUIRE(pd::detail::http_head_size(sent) == sent.size());
    REQUIRE(std::ranges::count(sent, '\r') == std::ranges::count(sent, '\n'));
    const auto host = sent.find("\r\nHost: ");
    REQUIRE(host == sent.rfind("\r\nHost:"));
    const std::string named = sent.substr(host + 8, sent.find('\r', host + 1) - host - 8);
    REQUIRE(pd::HostRule::parse(named).matches(request.target));
  }
  CHECK(taken > 2000);
}

TEST_CASE("A response says that it closes, however it is cut into pieces") {
  const auto [given, wanted] = GENERATE(table<std::string, std::string>({
      {"HTTP/1.1 200 OK\r\nconnection: keep-alive\r\nA: b\r\n\r\nConnection: x\r\n\r\n",
       "HTTP/1.1 200 OK\r\nA: b\r\nConnection: close\r\n\r\nConnection: x\r\n\r\n"},
      {"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 204 OK\r\n\r\n",
       "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 204 OK\r\nConnection: close\r\n\r\n"},
      {"HTTP/1.1 101 Go\r\nConnection: Upgrade\r\n\r\na\n\nb", "HTTP/1.1 101 Go\r\nConnection: Upgrade\r\n\r\na\n\nb"},
      {"cut short", "cut short"},
  }));
  for (std::size_t size = 1; size <= given.size(); ++size) {
    pd::detail::ClosingResponse response;
    std::string passed;
    for (std::size_t at = 0; at < given.size(); at += size) passed += response.pass(given.substr(at, size));
    REQUIRE(passed + response.pass({}) == wanted);
  }
  const std::string endless(pd::limits::proxy_head_bytes + 1, 'x');
  CHECK(pd::detail::ClosingResponse().pass(endless) == endless);
}

}  // namespace egress_rules_test
