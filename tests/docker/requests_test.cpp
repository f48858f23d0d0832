#include <sys/socket.h>
#include <sys/un.h>

#include <list>
#include <regex>

#include <yaml-cpp/yaml.h>

#include <paddock/net/ascii.hpp>
#include <paddock/sandbox/workspace.hpp>

#include "harness.hpp"
#include "support/openapi.hpp"

namespace {

namespace ascii = pd::detail::ascii;
using pd::detail::Fd;

/// Passes connections on to the engine, and keeps what the client sends.
class Tap {
 public:
  Tap() : listener_(unix_socket(folder_ / "s", ::bind)) {
    ::listen(listener_.get(), SOMAXCONN);
    acceptor_ = std::jthread([this] {
      while (Fd client{::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
        Link& link = links_.emplace_back(std::move(client), unix_socket(support::docker_engine().socket(), ::connect));
        link.up = std::jthread([&link] { link.sent = forward(link.client, link.engine); });
        link.down = std::jthread([&link] { forward(link.engine, link.client); });
      }
    });
  }
  Tap(const Tap&) = delete;
  Tap& operator=(const Tap&) = delete;
  ~Tap() { finish(); }

  [[nodiscard]] pd::DockerOptions options() const {
    auto options = support::docker_engine().options();
    options.host = "unix://" + (folder_ / "s").native();
    return options;
  }

  /// All requests so far. A chunked body is left out. It ends the tap.
  std::vector<support::ReceivedRequest> requests() {
    finish();
    std::vector<support::ReceivedRequest> all;
    for (const Link& link : links_) {
      for (std::string_view rest = link.sent; !rest.empty();) {
        if (all.emplace_back(take_request(rest)).headers.contains("upgrade")) break;
      }
    }
    return all;
  }

 private:
  struct Link {
    Link(Fd from, Fd to) : client(std::move(from)), engine(std::move(to)) {}
    Fd client;
    Fd engine;
    std::string sent;
    std::jthread up;
    std::jthread down;
  };

  static Fd unix_socket(const std::string& path, int (*join)(int, const sockaddr*, socklen_t)) {
    Fd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
    path.copy(address.sun_path, sizeof address.sun_path - 1);
    pd::detail::os_check(join(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), path);
    return socket;
  }

  static std::string forward(const Fd& from, const Fd& to) {
    std::string all;
    std::array<char, 65536> buffer{};
    for (ssize_t count = 0; (count = ::read(from.get(), buffer.data(), buffer.size())) > 0;) {
      all.append(buffer.data(), static_cast<std::size_t>(count));
      ::send(to.get(), buffer.data(), static_cast<std::size_t>(count), MSG_NOSIGNAL);
    }
    ::shutdown(to.get(), SHUT_WR);
    return all;
  }

  static support::ReceivedRequest take_request(std::string_view& rest) {
    const auto line = [&] { return ascii::trim(ascii::take_until(rest, "\n")); };
    support::ReceivedRequest request;
    std::string_view first = line();
    request.method = ascii::take_until(first, " ");
    request.target = ascii::take_until(first, " ");
    for (auto header = line(); !header.empty(); header = line()) {
      const std::string name = ascii::lower(ascii::take_until(header, ":"));
      request.headers[name] = ascii::trim(header);
    }
    if (!request.headers.contains("transfer-encoding")) {
      request.body = rest.substr(0, ascii::number<std::size_t>(request.headers["content-length"]).value_or(0));
      rest.remove_prefix(request.body.size());
      return request;
    }
    for (std::size_t size = 1; size > 0; rest.remove_prefix(size + 2))
      size = std::stoul(std::string(line()), nullptr, 16);
    return request;
  }

  void finish() {
    ::shutdown(listener_.get(), SHUT_RDWR);
    acceptor_ = {};
    for (Link& link : links_) {
      for (const Fd* socket : {&link.client, &link.engine}) ::shutdown(socket->get(), SHUT_RDWR);
      link.up = {};
      link.down = {};
    }
  }

  support::TempDir folder_;
  Fd listener_;
  std::list<Link> links_;
  std::jthread acceptor_;
};

pd::Json json_of(const YAML::Node& node) {
  pd::Json json = node.IsMap() ? pd::Json::object() : pd::Json::array();
  for (const auto& item : node) {
    if (node.IsMap()) json[item.first.Scalar()] = json_of(item.second);
    if (node.IsSequence()) json.push_back(json_of(item));
  }
  if (!node.IsScalar()) return json;
  const bool quoted = node.Tag() == "!";
  return !quoted && pd::Json::accept(node.Scalar()) ? pd::Json::parse(node.Scalar()) : pd::Json(node.Scalar());
}

/// How a request departs from the published description of the API. Empty if it does not.
std::string engine_request_fault(const pd::Json& spec, const support::ReceivedRequest& request) {
  std::string_view query = request.target;
  const std::string path = std::regex_replace(std::string(ascii::take_until(query, "?")), std::regex("^/v1\\.41"), "");
  const std::string method = ascii::lower(request.method);
  const pd::Json* operation = nullptr;
  for (const auto& [pattern, methods] : spec["paths"].items()) {
    const std::regex matcher(std::regex_replace(pattern, std::regex("\\{\\w+\\}"), "[^/]+"));
    if (methods.contains(method) && std::regex_match(path, matcher)) operation = &methods[method];
  }
  if (operation == nullptr) return "no such operation";

  std::set<std::string> given;
  while (!query.empty()) {
    std::string_view pair = ascii::take_until(query, "&");
    given.emplace(ascii::take_until(pair, "="));
  }
  pd::Json schema = false;
  for (const auto& parameter : operation->value("parameters", pd::Json::array())) {
    const std::string name = parameter["name"];
    if (parameter["in"] == "body") schema = parameter["schema"];
    if (parameter["in"] == "query" && given.erase(name) == 0 && parameter.value("required", false))
      return "lacks " + name;
  }
  if (!given.empty()) return "has the unknown parameter " + *given.begin();
  if (request.body.empty()) return support::no_fault;
  const support::OpenApi checker(
      {{"definitions", spec["definitions"]}, {"components", {{"schemas", {{"body", schema}}}}}});
  return checker.fault("body", request.json());
}

}  // namespace

TEST_CASE("Requests to Docker fit its published API", "[docker]") {
  const pd::Json spec = json_of(YAML::LoadFile(support::shared_file("data/docker/swagger.yaml")));
  (void)support::docker_engine();
  const support::TempDir host;
  Tap tap;
  auto options = tap.options();
  options.limits = {.memory_bytes = 64 * pd::limits::mib, .processes = 64, .cpu_time = std::chrono::seconds(60)};
  options.network = pd::Network::allow({"a.test"});
  const pd::Docker backend(options);
  const pd::ManifestSpec manifest{.grants = {{host.path()}}, .policy = {.read_only = {"a/b"}, .denied = {"c"}}};
  auto session = pd::Session::create(backend, manifest);
  session.exec(pd::Command{.argv = {"true"}, .terminal = pd::Terminal{}});
  session.exec("kill -9 -1");
  session.write("file", "x");
  const auto state = session.persist();
  session.close();
  pd::Session::attach(backend, state, manifest).discard();
  const auto requests = tap.requests();

  CHECK(requests.size() > 30);
  for (const auto& request : requests) {
    CAPTURE(request.method, request.target, request.body);
    CHECK(engine_request_fault(spec, request) == support::no_fault);
  }
  CHECK_THAT(engine_request_fault(spec, {"POST", "/containers/create", {}, R"({"HostConfig":{"Autoremove":true}})"}),
             support::contains("not in the schema"));
  CHECK(engine_request_fault(spec, {"DELETE", "/containers/x?forced=true"}) == "has the unknown parameter forced");
}

TEST_CASE("Ten thousand files go into Docker and out in a few requests", "[docker][long]") {
  (void)support::docker_engine();
  Tap tap;
  const support::TempDir copy;
  std::vector<std::string> paths(10'000);
  std::vector<pd::NewEntry> entries;
  for (std::size_t i = 0; i < paths.size(); ++i) {
    paths[i] = "d" + std::to_string(i % 2 == 0 ? 0 : i % 200) + "/" + std::to_string(i);
    entries.push_back({.path = paths[i], .size = paths[i].size(), .content = [&paths, i](const pd::ByteSink& sink) {
                         sink(paths[i]);
                       }});
  }
  const auto session = pd::Session::create(pd::Docker(tap.options()));
  session.driver().write(entries);
  session.copy_out(".", copy.path());
  session.close();

  CHECK(std::ranges::all_of(paths, [&](const std::string& path) { return support::read_file(copy / path) == path; }));
  CHECK(tap.requests().size() <= 20);
}
