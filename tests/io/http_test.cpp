#include <paddock/net/http.hpp>

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <future>
#include <latch>
#include <thread>

#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_predicate.hpp>

#include "support/local_service.hpp"
#include "support/loopback_server.hpp"
#include "support/support.hpp"

using namespace std::chrono_literals;
using pd::detail::HttpClient;
using pd::detail::HttpResponse;
using support::LoopbackServer;
using support::Peer;
using Kind = pd::HttpError::Kind;

namespace {

void echo_requests(Peer& peer) {
  while (const auto request = peer.read_request()) {
    const nlohmann::json seen{{"target", request->target}, {"headers", request->headers}, {"body", request->body}};
    peer.respond(200, seen.dump());
  }
}

auto send_then_close(std::string bytes) {
  return [bytes = std::move(bytes)](Peer& peer) {
    if (peer.read_request()) peer.send(bytes);
  };
}

auto of_kind(Kind kind, const std::string& text) {
  return Catch::Matchers::Predicate<pd::HttpError>(
      [=](const pd::HttpError& error) { return error.kind() == kind && support::contains(text).match(error.what()); },
      "has the right kind and says " + text);
}

/// A port whose queue of connections is full, so that connecting to it never ends.
class FullListener {
 public:
  FullListener() {
    sockaddr_in address{.sin_family = AF_INET, .sin_port = 0, .sin_addr = {htonl(INADDR_LOOPBACK)}, .sin_zero = {}};
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    REQUIRE(::bind(listener_, generic, size) == 0);
    REQUIRE(::listen(listener_, 0) == 0);
    REQUIRE(::getsockname(listener_, generic, &size) == 0);
    REQUIRE(::connect(queued_, generic, size) == 0);
    url = "http://127.0.0.1:" + std::to_string(ntohs(address.sin_port));
  }
  ~FullListener() {
    ::close(queued_);
    ::close(listener_);
  }
  std::string url;

 private:
  int listener_ = ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  int queued_ = ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
};

std::vector<int> open_sockets() {
  std::vector<int> sockets;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code gone;
    if (entry.is_socket(gone)) sockets.push_back(std::stoi(entry.path().filename()));
  }
  return sockets;
}

/// No time-out is near, so only the stop can end the request.
void check_cancels(const std::string& url, std::string_view body, const std::function<bool()>& reached_stage) {
  std::stop_source source;
  auto sending = std::async(std::launch::async, [&] {
    return HttpClient(url, {.connect_timeout = 1h, .idle_timeout = 1h})
        .send({.body = {body}, .stop = source.get_token()});
  });
  support::wait_until(reached_stage);
  source.request_stop();
  CHECK(sending.wait_for(30s) == std::future_status::ready);
  CHECK_THROWS_AS(sending.get(), pd::CancelledError);
}

}  // namespace

TEST_CASE("a request goes out as given, and its connection is used again") {
  const LoopbackServer server(echo_requests);
  const HttpClient client("http://me:pw@localhost:" + std::to_string(server.port()) + "/v1/?version=2");
  const std::string large(3 * pd::limits::mib, 'x');
  const auto seen = nlohmann::json::parse(
      client.send({.path = "/a%20b?q=1", .headers = {{"X-A", "1"}, {"x-a", " 2 "}}, .body = {"[", large, "", "]"}})
          .body);
  CHECK(seen["target"] == "/v1/a%20b?q=1&version=2");
  CHECK((seen["body"] == "[" + large + "]"));
  CHECK(seen["headers"]["x-a"] == "2");
  CHECK(seen["headers"]["authorization"] == "Basic bWU6cHc=");
  CHECK_FALSE(seen["headers"].contains("expect"));
  CHECK(HttpClient(client).send({.method = "GET"}).ok());
  CHECK(server.connections() == 1);
}

TEST_CASE("a Unix socket can stand in for the host") {
  const support::TempDir folder;
  const LoopbackServer server(echo_requests, folder / "s");
  const HttpClient client("http://engine", {.unix_socket = folder / "s"});
  CHECK(nlohmann::json::parse(client.send({.path = "/ping"}).body)["headers"]["host"] == "engine");
  CHECK_ERROR(HttpClient("http://engine", {.unix_socket = folder / "none"}).send({}), pd::HttpError, "none: No such");
}

TEST_CASE("a connection that the server closed, or said it would, is not used again") {
  const LoopbackServer closing(send_then_close("HTTP/1.1 204 No Content\r\nX-Id: 7\r\n\r\n"));
  const HttpClient client(closing.url());
  CHECK(client.send({}).header("x-id") == "7");
  support::wait_until([&] { return closing.open_connections() == 0; });
  CHECK(client.send({}).status == 204);

  const LoopbackServer warning([](Peer& peer) {
    while (peer.read_request()) peer.respond(200, "", "Connection: Close\r\n");
  });
  const HttpClient warned(warning.url());
  warned.send({});
  warned.send({});
  CHECK(warning.connections() == 2);
}

TEST_CASE("a connection that has been idle for too long is not used again", "[long]") {
  const LoopbackServer server(echo_requests);
  const HttpClient client(server.url());
  client.send({});
  std::this_thread::sleep_for(pd::limits::http_idle_time + 10ms);
  client.send({});
  CHECK(server.connections() == 2);
}

TEST_CASE("a request that meets a closing connection goes again only if it is repeatable") {
  const LoopbackServer server([](Peer& peer) {
    peer.read_request();
    peer.respond(200, "first");
    const auto second = peer.read_request();
    if (second && second->body == "begun") peer.send("HTTP/1.1 200 OK\r\n");
  });
  const HttpClient client(server.url());
  client.send({});
  CHECK(client.send({.repeatable = true}).body == "first");
  CHECK_THROWS_AS(client.send({}), pd::HttpError);
  client.send({});
  CHECK_THROWS_AS(client.send({.body = {"begun"}, .repeatable = true}), pd::HttpError);
  CHECK(server.connections() == 3);
}

TEST_CASE("threads share a client, which keeps a bounded number of connections") {
  constexpr std::size_t count = pd::limits::http_idle_connections + 1;
  std::latch all_arrived(count);
  const LoopbackServer server([&](Peer& peer) {
    while (const auto request = peer.read_request()) {
      all_arrived.arrive_and_wait();
      peer.respond(200, request->body);
    }
  });
  const HttpClient client(server.url());
  std::vector<std::future<std::string>> replies;
  replies.reserve(count);
  for (std::size_t i = 0; i < count; ++i) {
    replies.push_back(
        std::async(std::launch::async, [&, i] { return client.send({.body = {std::to_string(i)}}).body; }));
  }
  for (std::size_t i = 0; i < count; ++i) REQUIRE(replies[i].get() == std::to_string(i));
  support::wait_until([&] { return server.open_connections() == pd::limits::http_idle_connections; });
}

TEST_CASE("text cannot break out of a header or a path") {
  const LoopbackServer server(echo_requests);
  const HttpClient client(server.url());
  CHECK_THROWS_WITH(client.send({.headers = {{"X-Key", "hunter2\r\nX-Evil: 1"}}}),
                    support::contains("X-Key holds a line break") && !support::contains("hunter2"));
  CHECK_THROWS_AS(client.send({.headers = {{"X: 1\r\nY", "2"}}}), pd::UserError);
  CHECK_THROWS_AS(client.send({.headers = {{"Transfer-Encoding", "chunked"}}}), pd::UserError);
  CHECK_THROWS_AS(client.send({.path = "/ HTTP/1.1\r\nX: 1"}), pd::UserError);
  CHECK(server.connections() == 0);
}

TEST_CASE("a streamed body arrives piece by piece, and an error's body is collected") {
  std::latch first_seen(1);
  const LoopbackServer server([&](Peer& peer) {
    peer.read_request();
    peer.respond(500, "why");
    peer.read_request();
    peer.begin_chunks();
    peer.send_chunk("a");
    first_seen.wait();
    peer.send_chunk("b");
    peer.stall();
  });
  std::string seen;
  const pd::detail::HttpRequest request{.on_body = [&](const HttpResponse&, std::string_view bytes) {
    seen += bytes;
    if (seen == "a") first_seen.count_down();
    return seen != "ab";
  }};
  const HttpClient client(server.url());
  CHECK(client.send(request).body == "why");
  CHECK(client.send(request).ok());
  CHECK(seen == "ab");
}

TEST_CASE("a response is the same however it is framed, and wherever its bytes are cut") {
  const std::string head = "HTTP/1.1 103 Early Hints\r\nLink: a\r\n\r\nHTTP/1.1 200\r\nX-Id: a%41 \r\n";
  const std::string bytes =
      head + GENERATE("Content-Length: 11\r\n\r\nhello world", "\r\nhello world",
                      "Transfer-Encoding: chunked\r\n\r\n5;a=b\r\nhello\r\n6\r\n world\r\n0\r\nLink: b\r\n\r\n");
  const std::size_t piece = GENERATE(1U, 2U, 3U, 7U, 19U, 1000U);
  const LoopbackServer server([&](Peer& peer) {
    peer.read_request();
    for (std::size_t sent = 0; sent < bytes.size(); sent += piece) {
      peer.send(bytes.substr(sent, piece));
      std::this_thread::sleep_for(200us);  // so that most pieces are read alone
    }
  });
  const HttpResponse response = HttpClient(server.url()).send({});
  CHECK(response.status == 200);
  CHECK(response.header("x-id") == "a%41");
  CHECK(response.header("link").empty());
  CHECK(response.body == "hello world");
}

TEST_CASE("the answer to HEAD has no body, whatever its length says") {
  const LoopbackServer server([](Peer& peer) {
    while (peer.read_request()) peer.send("HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n");
  });
  const HttpClient client(server.url());
  CHECK(client.send({.method = "HEAD"}).header("content-length") == "99999999999");
  CHECK(client.send({.method = "HEAD"}).body.empty());
  CHECK(server.connections() == 1);
}

TEST_CASE("each way that a response can go wrong has its kind") {
  const std::string ok = "HTTP/1.1 200 OK\r\n";
  const auto check = [](const std::string& bytes, Kind kind, const std::string& text) {
    const LoopbackServer server(send_then_close(bytes));
    CHECK_THROWS_MATCHES(HttpClient(server.url()).send({}), pd::HttpError, of_kind(kind, text));
  };
  check("", Kind::broken, "closed before");
  check(ok + "Content-Length: 9\r\n\r\nhalf", Kind::broken, "closed before");
  check(ok + "Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n", Kind::broken, "closed before");
  check(ok + "Transfer-Encoding: chunked\r\n\r\nzz\r\n", Kind::malformed, "not valid HTTP");
  check("HTTP/1.1 200 OK\n\n", Kind::malformed, "not valid HTTP");
  check("SSH-2.0-server\r\n", Kind::malformed, "not valid HTTP");
  const std::string too_long(pd::limits::http_head_bytes, 'x');
  check("HTTP/1.1 200 " + too_long + "\r\n\r\n", Kind::malformed, "too large");
  check(ok + "X: " + too_long + "\r\n\r\n", Kind::malformed, "too large");
  check(ok + "Transfer-Encoding: chunked\r\n\r\n1;" + too_long, Kind::malformed, "the response");
  check(ok + "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", Kind::malformed, "not valid HTTP");
  check("HTTP/1.1 101 Switching Protocols\r\n\r\n", Kind::malformed, "without an upgrade request");
  std::string hints;
  for (std::size_t i = 0; i <= pd::limits::http_interim_responses; ++i) hints += "HTTP/1.1 103 Early Hints\r\n\r\n";
  check(hints + ok + "\r\n", Kind::malformed, "too many interim");
  check(ok + "Content-Length: " + std::to_string(pd::limits::http_response_bytes + 1) + "\r\n\r\n", Kind::malformed,
        "larger than the limit");
  const std::string nobody = "127.0.0.1:" + std::to_string(support::free_port());
  CHECK_THROWS_MATCHES(HttpClient("http://" + nobody).send({}), pd::HttpError,
                       of_kind(Kind::unreachable, nobody + ": Connection refused"));
}

TEST_CASE("a body without end meets the size limit or the deadline") {
  const LoopbackServer server([](Peer& peer) {
    peer.read_request();
    peer.begin_chunks();
    while (peer.send_chunk(std::string(60000, 'x'))) continue;
  });
  const pd::detail::HttpRequest streamed{.on_body = [](const HttpResponse&, std::string_view) { return true; }};
  CHECK_ERROR(HttpClient(server.url(), {.max_response_bytes = 99}).send({}), pd::HttpError, "limit of 99 bytes");
  CHECK_ERROR(HttpClient(server.url()).send(streamed), pd::HttpError, std::to_string(pd::limits::http_stream_bytes));
  CHECK_ERROR(HttpClient(server.url(), {.timeout = 50ms, .max_stream_bytes = SIZE_MAX}).send(streamed), pd::HttpError,
              "timed out");
}

TEST_CASE("a silent server meets a time-out") {
  const LoopbackServer server([](Peer& peer) { peer.stall(); });
  CHECK_THROWS_MATCHES(HttpClient(server.url(), {.idle_timeout = 100ms, .timeout = pd::Duration::max()}).send({}),
                       pd::HttpError, of_kind(Kind::timeout, "100 ms of silence"));
  const FullListener full;
  CHECK_THROWS_MATCHES(HttpClient(full.url, {.connect_timeout = 20ms}).send({}), pd::HttpError,
                       of_kind(Kind::unreachable, "timed out"));
}

TEST_CASE("a request can be cancelled at every stage") {
  std::atomic<bool> heard = false;
  const LoopbackServer server([&](Peer& peer) {
    heard = peer.receive();
    peer.stall();
  });
  const auto server_heard = [&] { return heard.load(); };
  SECTION("before it starts") {
    std::stop_source source;
    source.request_stop();
    CHECK_THROWS_AS(HttpClient(server.url()).send({.stop = source.get_token()}), pd::CancelledError);
    CHECK(server.connections() == 0);
  }
  SECTION("connecting") {
    const FullListener full;
    const std::size_t before = open_sockets().size();
    check_cancels(full.url, "", [&] { return open_sockets().size() > before; });
  }
  SECTION("shaking hands") { check_cancels("https://127.0.0.1:" + std::to_string(server.port()), "", server_heard); }
  SECTION("sending") { check_cancels(server.url(), std::string(64 * pd::limits::mib, 'x'), server_heard); }
  SECTION("waiting") { check_cancels(server.url(), "", server_heard); }
}

TEST_CASE("a server that refuses mid-upload is heard, and SIGPIPE is left alone") {
  const auto before = std::signal(SIGPIPE, SIG_DFL);
  const LoopbackServer server([](Peer& peer) {
    peer.receive();
    peer.respond(413, "too much");
  });
  CHECK(HttpClient(server.url()).send({.body = {std::string(64 * pd::limits::mib, 'x')}}).body == "too much");
  CHECK(std::signal(SIGPIPE, before) == SIG_DFL);
}

TEST_CASE("sockets close on exec, and may have numbers above 1024") {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  if (limit.rlim_max < 1200 || ::setrlimit(RLIMIT_NOFILE, &limit) != 0) support::missing("1,200 file descriptors");
  std::vector<int> fillers;
  while (fillers.empty() || fillers.back() < 1100) fillers.push_back(::open("/dev/null", O_RDONLY | O_CLOEXEC));

  const LoopbackServer server(echo_requests);
  const HttpClient client(server.url());
  CHECK(client.send({}).ok());
  CHECK(std::ranges::count_if(open_sockets(), [](int fd) { return fd > 1100 && ::fcntl(fd, F_GETFD) == FD_CLOEXEC; }) ==
        3);  // the listener and both ends
  for (const int fd : fillers) ::close(fd);
}

TEST_CASE("Retry-After is read in each of its forms") {
  const auto wait = [](pd::detail::HttpHeaders headers) {
    return HttpResponse{.headers = std::move(headers)}.retry_after();
  };
  CHECK(wait({{"Retry-After", "2"}}) == 2s);
  CHECK(wait({{"Retry-After", "0.25"}}) == 250ms);
  CHECK(wait({{"Retry-After", "2"}, {"retry-after-ms", "30"}}) == 30ms);
  CHECK(wait({{"Retry-After", "Sun, 06 Nov 1994 08:49:37 GMT"}}) == 0s);
  CHECK(wait({{"Retry-After", "Fri, 01 Jan 2100 00:00:00 GMT"}}) > 24h);
  CHECK(wait({{"Retry-After", "1e300"}}) > 24h);
  for (const char* text : {"", "soon", "-1", "nan"}) CHECK_FALSE(wait({{"Retry-After", text}}));
}
