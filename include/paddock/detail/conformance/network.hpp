#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>
#include <thread>

#include <paddock/detail/conformance/assertions.hpp>
#include <paddock/detail/platform/fd.hpp>
#include <paddock/detail/platform/sockets.hpp>
#include <paddock/net/http.hpp>

namespace paddock::detail::conformance {

/// A server on this machine's loopback address that answers every request with "host".
class HostServer {
 public:
  HostServer() {
    thread_ = std::jthread([this] {
      while (const Fd client = os::accept(listener_)) answer(client);
    });
  }
  HostServer(const HostServer&) = delete;
  HostServer& operator=(const HostServer&) = delete;
  ~HostServer() { os::shut_down(listener_.get()); }

  [[nodiscard]] HostPort address() const { return {"127.0.0.1", port_}; }
  [[nodiscard]] bool was_reached() const { return reached_; }

 private:
  void answer(const Fd& client) {
    reached_ = true;
    constexpr std::string_view response = "HTTP/1.0 200 OK\r\nContent-Length: 4\r\n\r\nhost";
    std::array<char, 4096> request{};
    os::receive(client.get(), request);
    os::send(client.get(), response);
  }

  Fd listener_ = os::listen_on_loopback(0);
  std::uint16_t port_ = os::port_of(listener_);
  std::atomic<bool> reached_ = false;
  std::jthread thread_;
};

/// Returns the first of `commands` whose program exists in the sandbox.
inline std::string first_available(const Session& session, std::initializer_list<std::string> commands) {
  for (const std::string& command : commands) {
    if (session.exec("command -v " + command.substr(0, command.find(' '))).ok()) return command;
  }
  throw NotApplicable("the sandbox lacks the programs for it, such as `" + *commands.begin() + "`");
}

inline ExecResult fetch(const Session& session, const HostServer& server, bool direct) {
  return session.exec(concat({direct ? "unset http_proxy HTTP_PROXY; " : "",
                              first_available(session, {"curl -fsS", "wget -qO-", "busybox wget -qO-"}), " http://",
                              server.address().text(), "/"}));
}

inline void no_egress(const AnySandboxClient& client) {
  const auto session = Session::create(client);
  if (session.network().mode() == Network::Mode::full) {
    expect(!session.contained(), "a sandbox with a network not to count as contained");
    return;
  }
  const HostServer server;
  for (const bool direct : {false, true}) expect(!fetch(session, server, direct).ok(), "no answer from this machine");
  expect(!server.was_reached(), "no connection to this machine");
}

inline void allowlist(const AnySandboxClient& client) {
  const auto session = Session::create(client);
  if (!session.network().asks()) throw NotApplicable("the backend was not given Network::ask");
  expect(!session.contained(), "a sandbox with an allowlist not to count as contained");
  const HostServer allowed;
  const HostServer other;
  session.allow_host(allowed.address());
  for (int round = 0; round < 2; ++round) {
    expect_same(fetch(session, allowed, false).out.head, "host");
    for (const bool direct : {false, true})
      expect(!fetch(session, other, direct).ok(), "no answer from the other server");
    expect(session.take_refusals() == std::vector<Refusal>{{other.address()}}, "the refusal to be reported, once");
    session.stop();
  }
  expect(!other.was_reached(), "no connection to the other server");
  expect(!fetch(Session::create(client), allowed, false).ok(), "a host to be added for one sandbox alone");
}

inline void exposed_ports(const AnySandboxClient& client) {
  const std::uint16_t port = HostServer().address().port;  // free, in case the sandbox shares the host's ports
  const auto session = Session::create(client, {.ports = {port}});
  expect(!session.contained(), "a sandbox with an exposed port not to count as contained");
  const PortAddress address = session.port(port);
  const HttpClient outside(Url{.tls = address.tls, .host = address.host, .port = address.port}, {.proxy = ""});
  const HttpRequest request{
      .method = "GET", .path = address.path, .headers = {address.headers.begin(), address.headers.end()}};

  const std::string interface = address.host == "127.0.0.1" ? address.host : "0.0.0.0";
  const std::string flags = concat({" -f -p ", interface, ":", std::to_string(port)});
  const std::string serve = first_available(
      session, {"busybox httpd" + flags, concat({"python3 -m http.server -b ", interface, " ", std::to_string(port)})});
  for (const std::string page : {"first", "after a stop"}) {
    session.write("index.html", page);
    const Process server = session.spawn(Command::shell(serve));
    expect_soon(
        [&] {
          std::string body;
          return ignoring_errors([&] { body = outside.send(request).body; }) && body == page;
        },
        "the page from the exposed port");
    session.stop();
  }
}

inline constexpr std::array network_checks{
    Check{"no network unless it is opened", no_egress, Feature::isolation},
    Check{"an allowlist opens one server and reports the other", allowlist, Feature::isolation},
    Check{"an exposed port leads to the server", exposed_ports, Feature::ports},
};

}  // namespace paddock::detail::conformance
