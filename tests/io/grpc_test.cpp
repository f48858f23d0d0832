#include "support/support.hpp"

#ifdef PADDOCK_HAS_GRPC

#include <array>
#include <csignal>
#include <future>
#include <set>

#include <catch2/generators/catch_generators.hpp>

#include <paddock/core/text.hpp>
#include <paddock/detail/io/grpc/grpc.hpp>
#include <paddock/detail/platform/launch.hpp>
#include <paddock/net/http.hpp>

#include "support/certificates.hpp"
#include "support/local_service.hpp"
#include "support/loopback_server.hpp"

namespace {

using namespace std::chrono_literals;
using pd::detail::GrpcChannel;
using pd::detail::GrpcError;
using pd::detail::GrpcRequest;
using pd::detail::GrpcTls;
using pd::detail::Url;
using Code = GrpcError::Code;

bool is_listening(int port) {
  try {
    pd::detail::HttpClient("http://127.0.0.1:" + std::to_string(port), {.timeout = 1s, .proxy = ""}).send({});
  } catch (const pd::HttpError& error) {
    return error.kind() != pd::HttpError::Kind::unreachable;
  }
  return true;
}

class TestServer {
 public:
  /// `tls` holds the certificate, its key and perhaps the one client certificate that is let in.
  explicit TestServer(std::vector<std::string> tls = {}) : tls_(std::move(tls)) { start(); }

  void start() {
    std::vector<std::string> command{"node", PADDOCK_SOURCE_DIR "/tests/io/server.cjs",
                                     support::node_package("@grpc/grpc-js"), std::to_string(port_)};
    command.insert(command.end(), tls_.begin(), tls_.end());
    service_.emplace(command, [&] { return is_listening(port_); });
  }
  void stop() { service_.reset(); }

  [[nodiscard]] Url url() const { return {.tls = !tls_.empty(), .host = "127.0.0.1", .port = port_}; }

  void await(const std::string& text) const {
    support::wait_until([&] { return service_->output().find(text) != std::string::npos; });
  }

 private:
  std::vector<std::string> tls_;
  std::uint16_t port_ = static_cast<std::uint16_t>(support::free_port());
  std::optional<support::LocalService> service_;
};

GrpcError failure_of(const GrpcChannel& channel, const GrpcRequest& request) {
  try {
    channel.call(request);
  } catch (const GrpcError& error) {
    return error;
  }
  throw std::logic_error("the call succeeded");
}

GrpcRequest echo(std::string_view message = "hello") { return {.method = "/test.Test/Echo", .message = message}; }

}  // namespace

TEST_CASE("calls from many threads carry any bytes over one connection") {
  const TestServer server;
  const GrpcChannel channel(server.url());
  std::string large;
  while (large.size() < 5 * pd::limits::mib) large += std::to_string(large.size()) + std::string("\0\xff", 2);
  CHECK((channel.call(echo(large)) == large));
  CHECK(channel.call(echo("")).empty());
  CHECK(channel.call({.method = "/test.Test/Header", .message = "x-a", .metadata = {{"x-a", "b c"}}}) == "b c");

  std::array<std::future<std::string>, 16> peers;
  for (auto& peer : peers) {
    peer = std::async(std::launch::async, [channel] { return channel.call({.method = "/test.Test/Peer"}); });
  }
  std::set<std::string> seen;
  for (auto& peer : peers) seen.insert(peer.get());
  CHECK(seen.size() == 1);
}

TEST_CASE("a status becomes a typed error, with no key and no endless text") {
  const TestServer server;
  const GrpcChannel channel(server.url());
  const auto fail = [&](const std::string& text) {
    return failure_of(channel, {.method = "/test.Test/Fail", .message = text});
  };
  for (int code = 1; code <= 16; ++code) CHECK(static_cast<int>(fail(std::to_string(code) + " no").code()) == code);
  CHECK(fail("77 no").code() == Code::unknown);

  const pd::Secret key = "a-key-of-more-than-twenty-characters";
  const auto refusal = fail("16 wrong key " + key.reveal());
  CHECK(refusal.what() == "Fail at " + server.url().endpoint() + " failed (unauthenticated): wrong key [redacted]");
  CHECK(refusal.details() == std::string("\0\xff\7", 3));
  CHECK_FALSE(refusal.transient());
  CHECK(std::string(fail("3 " + std::string(2 * pd::limits::grpc_error_bytes, 'x')).what()).size() <
        pd::limits::grpc_error_bytes + 200);
  CHECK(failure_of(channel, {.method = "/test.Test/Absent"}).code() == Code::unimplemented);

  CHECK_ERROR(channel.call({.method = "/test.Test/Echo", .metadata = {{"x-key", "one\r\ntwo"}}}), pd::UserError,
              "the header x-key cannot be sent");
}

TEST_CASE("a message past the size limit is refused in either direction") {
  const TestServer server;
  const GrpcChannel channel(server.url(), {.max_message_bytes = 1000});
  CHECK(channel.call(echo(std::string(1000, 'x'))).size() == 1000);
  CHECK_ERROR(channel.call(echo(std::string(1001, 'x'))), GrpcError, "larger than 1000 bytes");
  CHECK(failure_of(channel, {.method = "/test.Test/Grow", .message = "1001"}).code() == Code::resource_exhausted);
  CHECK_ERROR(GrpcChannel(server.url()).call(echo(std::string(pd::limits::grpc_message_bytes + 1, 'x'))), GrpcError,
              "larger than");
}

TEST_CASE("a deadline or a stop ends a call, for the server too") {
  const TestServer server;
  const GrpcChannel channel(server.url());
  std::stop_source source;
  const GrpcRequest hang{.method = "/test.Test/Hang", .timeout = std::nullopt, .stop = source.get_token()};
  auto call = std::async(std::launch::async, [&] { channel.call(hang); });
  server.await("hanging");
  source.request_stop();
  CHECK_THROWS_AS(call.get(), pd::CancelledError);
  server.await("cancelled");
  CHECK_THROWS_AS(channel.call(hang), pd::CancelledError);
  CHECK(failure_of(channel, {.method = "/test.Test/Hang", .timeout = 50ms}).code() == Code::deadline_exceeded);
  CHECK(channel.call(echo()) == "hello");
}

TEST_CASE("a stream gives its messages in order, and may be left or fail midway") {
  const TestServer server;
  const GrpcChannel channel(server.url());
  std::vector<std::string> words;
  const auto listen = [&](std::string_view text) {
    words.clear();
    channel.stream({.method = "/test.Test/Words", .message = text}, [&](std::string_view word) {
      if (word == "throw") throw std::range_error("from the callback");
      words.emplace_back(word);
      return word != "enough";
    });
  };
  listen("a enough b hang");
  CHECK(words == std::vector<std::string>{"a", "enough"});
  server.await("cancelled");
  listen("a  c");
  CHECK(words == std::vector<std::string>{"a", "", "c"});
  CHECK_ERROR(listen("a b fail"), GrpcError, "(data loss): cut short");
  CHECK(words == std::vector<std::string>{"a", "b"});
  CHECK_THROWS_AS(listen("throw hang"), std::range_error);
}

TEST_CASE("a server that was down is reached by the first call after its return") {
  TestServer server;
  const GrpcChannel channel(server.url());
  auto cut = std::async(std::launch::async, [&] { return failure_of(channel, {.method = "/test.Test/Hang"}); });
  server.await("hanging");
  server.stop();
  CHECK(cut.get().transient());
  for (int round = 0; round < 5; ++round) CHECK(failure_of(channel, echo()).code() == Code::unavailable);
  server.start();
  CHECK(channel.call(echo()) == "hello");
}

TEST_CASE("TLS checks the server's certificate and name, and presents the client's", "[no-tsan]") {
  const support::Certificate site("DNS:engine.test");
  const support::Certificate client;
  const TestServer server({site.file(), site.key(), client.file()});
  const GrpcTls good{site.file(), client.file(), client.key(), "engine.test"};
  CHECK(GrpcChannel(server.url(), {.tls = good}).call(echo()) == "hello");

  const std::array<GrpcTls, 4> refused{{{client.file(), client.file(), client.key(), "engine.test"},
                                        {site.file(), client.file(), client.key(), ""},
                                        {site.file(), site.file(), site.key(), "engine.test"},
                                        {site.file(), "", "", "engine.test"}}};
  for (const auto& tls : refused) {
    CHECK(failure_of(GrpcChannel(server.url(), {.tls = tls}), echo()).code() == Code::unavailable);
  }
  CHECK_ERROR(GrpcChannel(server.url(), {.tls = {.ca_file = site.key()}}), pd::UserError, "holds no PEM certificate");
  CHECK_ERROR(GrpcChannel(server.url(), {.tls = {.key_file = site.key()}}), pd::UserError, "needs both");

  const support::ScopedVariable authorities("SSL_CERT_FILE", site.file().string());
  CHECK(GrpcChannel(server.url(), {.tls = {"", client.file(), client.key(), "engine.test"}}).call(echo()) == "hello");
}

TEST_CASE("the usual variables send gRPC through a proxy, or past it") {
  const TestServer server;
  std::promise<std::string> asked;
  std::once_flag once;
  const support::LoopbackServer proxy([&](support::Peer& peer) {
    if (peer.receive()) std::call_once(once, [&] { asked.set_value(std::string(peer.unread())); });
    peer.send("HTTP/1.1 403 Forbidden\r\n\r\n");
  });
  const support::ScopedVariable lower("http_proxy", nullptr);
  const support::ScopedVariable upper("HTTP_PROXY", "me:p%2F%23%25%40@127.0.0.1:" + std::to_string(proxy.port()));
  const support::ScopedVariable lower_exceptions("no_proxy", nullptr);
  const support::ScopedVariable upper_exceptions("NO_PROXY", nullptr);
  REQUIRE(failure_of(GrpcChannel(server.url()), echo()).code() == Code::unavailable);
  CHECK_THAT(asked.get_future().get(), support::contains("CONNECT " + server.url().endpoint()) &&
                                           support::contains("Basic " + pd::detail::to_base64("me:p/#%@")));

  CHECK(GrpcChannel(server.url(), {.proxy = ""}).call(echo()) == "hello");
  const support::ScopedVariable exception("NO_PROXY", "127.0.0.0/8");
  CHECK(GrpcChannel(server.url()).call(echo()) == "hello");
}

TEST_CASE("a command inherits none of gRPC's descriptors, and its first threads take no signal") {
  const TestServer server;
  const GrpcChannel channel(server.url());
  int quiet = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    const std::string status = support::read_file(task.path() / "status");
    const auto blocked = std::stoull(status.substr(status.find("SigBlk:") + 7, 20), nullptr, 16);
    if ((blocked >> (SIGTERM - 1) & 1U) == 1) ++quiet;
  }
  CHECK(quiet > 0);

  CHECK(channel.call(echo()) == "hello");
  auto pipe = pd::detail::make_pipe();
  const int out = pipe.writer.get();
  auto child = pd::detail::launch({.argv = {"/bin/ls", "/proc/self/fd"}, .descriptors = {out, out, out}});
  pipe.writer = {};
  CHECK(pd::detail::read_all(pipe.reader) == "0\n1\n2\n3\n");
  CHECK(channel.call(echo()) == "hello");
}

#else

TEST_CASE("gRPC") { support::missing("the gRPC library"); }

#endif
