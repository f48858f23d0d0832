#include <paddock/detail/io/http/websocket.hpp>

#include <future>
#include <thread>
#include <vector>

#include <openssl/sha.h>

#include <paddock/core/json.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/io/timer.hpp>

#include "realtime/node_server.hpp"
#include "support/loopback_server.hpp"

using pd::detail::WebSocket;
using namespace std::chrono_literals;

namespace {

/// A server's head, without its last line.
std::string acceptance_of(const support::ReceivedRequest& request) {
  const std::string key = request.headers.at("sec-websocket-key") + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
  std::string digest(SHA_DIGEST_LENGTH, '\0');
  ::SHA1(reinterpret_cast<const unsigned char*>(key.data()), key.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return "HTTP/1.1 101 OK\r\nConnection: keep-alive\r\nConnection: Upgrade\r\nUpgrade: "
         "websocket\r\nSec-WebSocket-Accept: " +
         pd::detail::to_base64(digest) + "\r\n";
}

}  // namespace

TEST_CASE("a WebSocket carries its query, headers, text, bytes and pings", "[realtime]") {
  const NodeServer server("echo.cjs");
  WebSocket socket(server.url("/a%20b?model=m&x=1"),
                   {.http = server.http(), .headers = {{"X-Key", "k"}}, .ping_time = 20ms});
  socket.send_text("request");
  const auto request = pd::Json::parse(socket.receive()->data);
  CHECK(request["url"] == "/a%20b?model=m&x=1");
  CHECK(request["headers"]["x-key"] == "k");

  for (const std::size_t size : {0U, 125U, 126U, 65'535U, 65'536U}) {
    socket.send_binary(std::string(size, '\xff'));
    socket.send_text(std::string(size, 'a'));
    const auto bytes = socket.receive();
    const auto text = socket.receive();
    CHECK((bytes->binary && bytes->data == std::string(size, '\xff')));
    CHECK((!text->binary && text->data == std::string(size, 'a')));
  }
  CHECK_ERROR(socket.send_text(std::string(pd::limits::websocket_message_bytes + 1, 'x')), pd::UserError, "limit of");
  socket.send_text("pieces");
  CHECK(socket.receive()->data == "one pong p");
  socket.send_text("pings");
  CHECK(socket.receive()->data == "pinged");
}

TEST_CASE("a WebSocket tells closing from failure, after the messages that came first", "[realtime]") {
  const NodeServer server("echo.cjs");
  const auto told = [&](const char* order, pd::Duration idle = 10min) {
    pd::detail::WebSocketOptions options{.http = server.http(), .max_message_bytes = 1000};
    options.http.idle_timeout = idle;
    auto socket = std::make_unique<WebSocket>(server.url(), options);
    socket->send_text(order);
    return socket;
  };

  const auto closed = told("close");
  CHECK(closed->receive()->data == "bye");
  CHECK_FALSE(closed->receive());
  CHECK(closed->closure()->code == 4001);
  CHECK(closed->closure()->reason == "déjà vu");
  CHECK_ERROR(closed->send_text("more"), pd::HttpError, "is closed");

  const auto dropped = told("drop");
  CHECK(dropped->receive()->data == "bye");
  CHECK_ERROR(dropped->receive(), pd::HttpError, "the WebSocket to 127.0.0.1:");
  CHECK_FALSE(dropped->closure());

  CHECK_ERROR(told("large")->receive(), pd::HttpError, "limit of 1000 bytes");
  server.wait_for_output("closed 1009");
  CHECK_ERROR(told("garble")->receive(), pd::HttpError, "payload");
  CHECK_ERROR(told("stall", 1s)->receive(), pd::HttpError, "silence");

  const auto ours = told("hello");
  CHECK_ERROR(ours->send_text(std::string(1001, 'x')), pd::UserError, "limit of 1000 bytes");
  ours->close({4002, std::string(122, 'r') + "é"});
  server.wait_for_output("closed 4002 " + std::string(122, 'r') + ".");
}

TEST_CASE("a WebSocket's handshake is checked", "[realtime]") {
  const NodeServer server("echo.cjs");
  try {
    const WebSocket socket(server.url("/private"), {.http = server.http()});
    FAIL("it connected");
  } catch (const pd::detail::WebSocketRefusedError& refusal) {
    CHECK(refusal.response().status == 403);
    CHECK(refusal.response().body == "members only");
  }
  CHECK_ERROR(WebSocket(server.url(), {.http = {.proxy = ""}}), pd::HttpError, "not trusted");
  CHECK_ERROR(WebSocket(server.url(), {.http = server.http(), .headers = {{"A", "b\r\nC: d"}}}), pd::UserError,
              "line break");
  CHECK_ERROR(WebSocket("ftp://127.0.0.1"), pd::UserError, "ws:// or wss://");

  const support::LoopbackServer impostor([](support::Peer& peer) {
    peer.read_request();
    peer.send("HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: no\r\n\r\n");
    peer.stall();
  });
  CHECK_ERROR(WebSocket("ws://127.0.0.1:" + std::to_string(impostor.port()), {.http = {.proxy = ""}}), pd::HttpError,
              "Sec-WebSocket-Accept");

  for (const std::string header : {"Sec-WebSocket-Extensions", "Sec-WebSocket-Protocol"}) {
    const support::LoopbackServer stubborn([&](support::Peer& peer) {
      peer.read_request();
      peer.send("HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\n" + header + ": mine\r\n\r\n");
      peer.stall();
    });
    CHECK_ERROR(WebSocket(stubborn.url(), {.http = {.proxy = ""}}), pd::HttpError, header + " names what was not");
  }
}

TEST_CASE("a WebSocket takes an offered protocol and a split header, but no text that is cut short") {
  const support::LoopbackServer server([](support::Peer& peer) {
    peer.send(acceptance_of(peer.read_request().value()) + "Sec-WebSocket-Protocol: second\r\n\r\n");
    peer.send(std::string("\x81\2ok\1\1\xC3\x80\0", 9));
    peer.stall();
  });
  WebSocket socket(server.url(), {.http = {.proxy = ""}, .headers = {{"Sec-WebSocket-Protocol", "first, second"}}});
  CHECK(socket.receive()->data == "ok");
  CHECK_ERROR(socket.receive(), pd::HttpError, "payload");
}

TEST_CASE("a WebSocket without TLS asks a proxy for a tunnel") {
  std::vector<support::ReceivedRequest> requests;
  {
    const support::LoopbackServer proxy([&](support::Peer& peer) {
      requests.push_back(peer.read_request().value());
      peer.send("HTTP/1.1 200 OK\r\n\r\n");
      requests.push_back(peer.read_request().value());
      peer.send(acceptance_of(requests.back()) + "\r\n");
      peer.stall();
    });
    const WebSocket socket("ws://voice.test/path",
                           {.http = {.proxy = "a:b@127.0.0.1:" + std::to_string(proxy.port())}});
  }
  REQUIRE(requests.size() == 2);
  CHECK(requests[0].method + " " + requests[0].target == "CONNECT voice.test:80");
  CHECK(requests[0].headers.contains("proxy-authorization"));
  CHECK(requests[1].target == "/path");
  CHECK_FALSE(requests[1].headers.contains("proxy-authorization"));
}

TEST_CASE("a WebSocket goes through a real proxy", "[realtime]") {
  const NodeServer server("echo.cjs");
  const std::string port = std::to_string(support::free_port());
  support::write_file(server.folder() / "proxy.conf", "Listen 127.0.0.1\nTimeout 100\nPort " + port + "\n");
  const support::LocalService proxy({"tinyproxy", "-d", "-c", server.folder() / "proxy.conf"},
                                    [&] { return support::answers("http://127.0.0.1:" + port); });
  WebSocket socket(server.url(), {.http = {.ca_file = server.http().ca_file, .proxy = "127.0.0.1:" + port}});
  socket.send_text("hello");
  CHECK(socket.receive()->data == "hello");
  support::wait_until([&] { return support::contains("CONNECT 127.0.0.1").match(proxy.output()); });
}

TEST_CASE("threads send on a WebSocket while one reads, and each one's order is kept", "[realtime]") {
  const NodeServer server("echo.cjs");
  WebSocket socket(server.url(), {.http = server.http(), .ping_time = 5ms});
  constexpr std::size_t size = 300'000;
  constexpr std::size_t count = 12;
  std::vector<std::jthread> senders;
  for (const char sender : {'\0', '\1', '\2'}) {
    senders.emplace_back([&, sender] {
      for (std::size_t i = 0; i < count; ++i) socket.send_binary(std::string(size + i, sender));
    });
  }
  std::vector<std::size_t> seen(senders.size());
  for (std::size_t i = 0; i < senders.size() * count; ++i) {
    const std::string data = socket.receive()->data;
    CHECK((data == std::string(size + seen.at(static_cast<std::size_t>(data[0]))++, data[0])));
  }
}

TEST_CASE("a stop token ends one call on a WebSocket, and closing ends all", "[realtime]") {
  const NodeServer server("echo.cjs");
  WebSocket socket(server.url(), {.http = server.http(), .close_timeout = 50ms});
  CHECK_FALSE(socket.wait(10ms));
  CHECK_THROWS_AS(socket.receive(pd::detail::StopScope({}, 10ms).token()), pd::CancelledError);
  socket.send_text("alive");
  CHECK(socket.receive()->data == "alive");

  socket.send_text("stall");
  const auto flood = [&](const std::stop_token& stop) {
    while (true) socket.send_binary(std::string(pd::limits::mib, 'x'), stop);
  };
  CHECK_THROWS_AS(flood(pd::detail::StopScope({}, 200ms).token()), pd::CancelledError);
  auto sender = std::async(std::launch::async, flood, std::stop_token());
  auto reader = std::async(std::launch::async, [&] { return socket.receive(); });
  socket.close();
  CHECK_ERROR(sender.get(), pd::HttpError, "is closed");
  CHECK_FALSE(reader.get());
}
