#include <regex>

#include <yaml-cpp/yaml.h>

#include <paddock/detail/core/ascii.hpp>
#include <paddock/sandbox/workspace.hpp>

#include "harness.hpp"
#include "support/openapi.hpp"
#include "tap.hpp"

namespace {

namespace ascii = pd::detail::ascii;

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
  harness::Tap tap;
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
  harness::Tap tap;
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
