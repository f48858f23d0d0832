// Against the protocol's own servers, conformance suite and schemas.
#include <fcntl.h>

#include <catch2/interfaces/catch_interfaces_capture.hpp>

#include <paddock/detail/mcp/jwt.hpp>
#include <paddock/detail/platform/launch.hpp>

#include "servers.hpp"
#include "support/bwrap.hpp"

namespace mcp_test {
namespace {

namespace fs = std::filesystem;

const std::string scripts = PADDOCK_SOURCE_DIR "/tests/mcp/";

struct Finished {
  int status;
  std::string output;
};

Finished run_program(Words command) {
  pd::detail::Launch plan{.argv = std::move(command), .cwd = fs::current_path()};
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const std::string_view pair = *variable;
    plan.env.emplace(pair.substr(0, pair.find('=')), pair.substr(pair.find('=') + 1));
  }
  pd::detail::Pipe pipe = pd::detail::make_pipe();
  const pd::detail::Fd nothing(::open("/dev/null", O_RDONLY | O_CLOEXEC));
  plan.descriptors = {nothing.get(), pipe.writer.get(), pipe.writer.get()};
  try {
    pd::detail::Child child = pd::detail::launch(plan);
    pipe.writer = {};
    std::string output = pd::detail::read_all(pipe.reader);
    return {child.wait().value(), std::move(output)};
  } catch (const pd::detail::LaunchError&) {
    support::missing(plan.argv[0] + " on PATH");
  }
}

/// For servers that listen on every interface. Outside a network of its own, this runs the test case again inside one,
/// and returns false.
bool in_private_network() {
  if (const char* outer = std::getenv("PADDOCK_OUTER_NETWORK")) {
    REQUIRE(fs::read_symlink("/proc/self/ns/net") != outer);
    return true;
  }
  const support::ScopedVariable outer("PADDOCK_OUTER_NETWORK", fs::read_symlink("/proc/self/ns/net").string());
  const auto inner = run_program({support::bwrap, "--unshare-user", "--unshare-net", "--unshare-pid",
                                  "--die-with-parent", "--dev-bind", "/", "/", "--proc", "/proc",
                                  fs::read_symlink("/proc/self/exe"), Catch::getResultCapture().getCurrentTestName()});
  INFO(inner.output);
  CHECK(inner.status == 0);
  CHECK_THAT(inner.output, contains("All tests passed"));
  return false;
}

void need_node(int major) {
  const auto node = run_program({"node", "-p", "parseInt(process.versions.node)"});
  if (std::stoi(node.output) < major) support::missing("Node " + std::to_string(major) + " or later");
}

pd::McpFormAnswer say_ann(const pd::McpForm& /*form*/, std::stop_token /*stop*/) {
  return {pd::McpAction::accept, {{"name", "Ann"}}};
}

/// A server whose input is copied to `log`.
pd::McpStdio logged(const fs::path& log, const Words& command) {
  pd::McpStdio stdio{{"sh", "-c", R"(tee -a "$0" | "$@")", log}};
  stdio.command.insert(stdio.command.end(), command.begin(), command.end());
  return stdio;
}

Finished validate(const std::string& revision, const fs::path& log) {
  return run_program({"node", scripts + "validate.cjs", support::node_package("ajv"),
                      support::shared_file("data/mcp/schema-" + revision + ".json"), log});
}

std::vector<double> progress_of(const pd::McpServer& server, const std::string& tool, const Json& arguments = {}) {
  std::vector<double> steps;
  server.call(tool, arguments, {.on_progress = [&](const pd::McpProgress& step) { steps.push_back(step.done); }});
  return steps;
}

void cancel_at_first_progress(const pd::McpServer& server, const std::string& tool, const Json& arguments = {}) {
  std::stop_source stop;
  const pd::McpCallOptions options{.on_progress = [&](const pd::McpProgress&) { stop.request_stop(); },
                                   .stop = stop.get_token()};
  CHECK_THROWS_AS(server.call(tool, arguments, options), pd::CancelledError);
}

void exercise_everything(const pd::McpServer& server) {
  CHECK(server.info().revision == "2025-11-25");
  // The server adds this one after the handshake, and says so.
  support::wait_until([&] { return has_tool(server, "trigger-elicitation-request"); });
  CHECK(text_of(server.call("echo", {{"message", "héllo\n世界"}})) == "Echo: héllo\n世界");
  CHECK(server.call("get-sum", {{"a", "one"}}).is_error);
  CHECK(std::get<pd::McpMedia>(server.call("get-tiny-image").content.at(1)).bytes.starts_with("\x89PNG"));
  CHECK(server.call("get-structured-content", {{"location", "Chicago"}}).structured.value().contains("temperature"));
  CHECK(std::holds_alternative<pd::McpResource>(server.call("get-resource-links").content.back()));
  CHECK(progress_of(server, "trigger-long-running-operation", {{"duration", 0.03}, {"steps", 3}}) ==
        std::vector<double>{1, 2, 3});
  cancel_at_first_progress(server, "trigger-long-running-operation", {{"duration", 600}, {"steps", 6000}});
  CHECK_THAT(std::get<pd::McpText>(server.call("trigger-elicitation-request").content.at(1)).text, contains("Ann"));

  CHECK(server.prompts().at(1).arguments.at(0).required);
  CHECK_THAT(pd::to_items(server.prompt("args-prompt", {{"city", "Oslo"}})).at(0).as<pd::Message>()->text,
             contains("Oslo"));
  check_fails([&] { (void)server.prompt("none"); }, Kind::refused, "-32602");
  const std::string uri = server.resources().at(0).uri;
  CHECK_FALSE(server.read(uri).at(0).bytes.empty());
  CHECK_THAT(server.resource_templates().at(0).uri, contains("{resourceId}"));
  CHECK(server.read("demo://resource/dynamic/blob/1").at(0).binary);
  server.subscribe(uri);
  CHECK_FALSE(server.next_update(0s).has_value());
  server.call("toggle-subscriber-updates");
  CHECK(server.next_update(2min) == uri);
  server.unsubscribe(uri);
}

/// The checks that did not pass, in each scenario's record.
std::map<std::string, Words> judge(const fs::path& results) {
  std::map<std::string, Words> faults;
  for (const auto& file : fs::recursive_directory_iterator(results)) {
    if (file.path().filename() != "checks.json") continue;
    const std::string folder = file.path().parent_path().lexically_relative(results);
    const std::string scenario = folder.substr(0, folder.size() - std::string_view("-2026-01-01T00-00-00-000Z").size());
    Words& found = faults[scenario];
    std::size_t passed = 0;
    for (const Json& check : Json::parse(support::read_file(file.path()))) {
      passed += check["status"] == "SUCCESS" ? 1U : 0U;
      if (check["status"] != "SUCCESS" && check["status"] != "INFO") found.push_back(check["id"]);
    }
    if (passed == 0) found.emplace_back("no check passed");
    // In these two, the client is meant to give up.
    const std::string complaint = support::read_file(file.path().parent_path() / "stderr.txt");
    const bool gives_up = scenario == "auth/scope-retry-limit" || scenario == "auth/resource-mismatch";
    if (complaint.empty() == gives_up) found.push_back("the client said: " + complaint);
  }
  return faults;
}

}  // namespace

TEST_CASE("the everything server works over stdio in messages that fit the schema", "[mcp]") {
  const fs::path script = support::node_package("@modelcontextprotocol/server-everything") / "dist/index.js";
  need_node(20);
  const support::TempDir folder;
  exercise_everything({"everything",
                       logged(folder / "log", {"node", script, "stdio"}),
                       {.connect_timeout = 10min, .on_form = say_ann}});
  const std::string log = support::read_file(folder / "log");
  support::write_file(folder / "log", log.substr(log.find('\n')));  // the first is the question of 2026-07-28
  const auto checked = validate("2025-11-25", folder / "log");
  INFO(checked.output);
  CHECK(checked.status == 0);
  CHECK_THAT(checked.output,
             contains("notifications/cancelled") && contains("response") && contains("resources/unsubscribe"));
}

TEST_CASE("the everything server works over both HTTP transports and across a restart", "[mcp]") {
  const fs::path script = support::node_package("@modelcontextprotocol/server-everything") / "dist/index.js";
  need_node(20);
  if (!in_private_network()) return;
  for (const auto& [transport, path] : {std::pair("streamableHttp", "/mcp"), std::pair("sse", "/sse")}) {
    INFO(transport);
    const std::string port = std::to_string(support::free_port());
    const std::string origin = "http://127.0.0.1:" + port;
    const Words command{"env", "PORT=" + port, "node", script, transport};
    const auto ready = [&] { return support::answers(origin); };
    std::optional<support::LocalService> service(std::in_place, command, ready);
    const pd::McpServer server("everything", {.url = origin + path, .http = {.proxy = ""}}, {.on_form = say_ann});
    exercise_everything(server);

    const std::string uri = server.resources().at(0).uri;
    server.subscribe(uri);
    service.reset();
    CHECK_THROWS_AS(server.read(uri), pd::McpError);
    service.emplace(command, ready);
    CHECK(text_of(server.call("echo", {{"message", "again"}})) == "Echo: again");
    CHECK(server.next_update(0s) == uri);
    server.call("toggle-subscriber-updates");
    CHECK(server.next_update(2min) == uri);
  }
}

TEST_CASE("an assertion signed with an RSA key is good by Node's reckoning", "[mcp]") {
  const auto key = run_program({"node", "-p", R"(crypto.generateKeyPairSync('rsa', {modulusLength: 2048})
                                                   .privateKey.export({type: 'pkcs8', format: 'pem'}))"});
  const std::string token = pd::detail::mcp::JwtSigner(key.output).sign({{"iss", "me"}});
  const char* verify = R"(const [head, claims, signature] = process.argv[1].split('.');
    JSON.parse(Buffer.from(head, 'base64url')).alg + ' ' +
      crypto.verify('sha256', Buffer.from(`${head}.${claims}`), process.argv[2], Buffer.from(signature, 'base64url')))";
  CHECK(run_program({"node", "-p", verify, token, key.output}).output == "RS256 true\n");
}

TEST_CASE("the conformance suite's client scenarios pass by their recorded checks", "[mcp]") {
  const fs::path suite = support::node_package("@modelcontextprotocol/conformance") / "dist/index.js";
  need_node(22);
  if (!in_private_network()) return;
  const std::string client = "'" PADDOCK_BINARY_DIR "/bin/mcp_conformance_client'";
  const auto run = [&](const char* flag, const char* which) {
    const support::TempDir results;
    const auto runner = run_program(
        {"node", suite, "client", "--command", client, flag, which, "--timeout", "300000", "-o", results.path()});
    auto faults = judge(results.path());
    if (faults.empty()) FAIL(runner.output);
    return faults;
  };
  auto faults = run("--suite", "all");
  // One check gives a reconnection 200 ms of leeway, which a busy machine can take.
  for (int again = 0; again < 10 && faults["sse-retry"] == Words{"client-sse-retry-timing"}; ++again) {
    faults["sse-retry"] = run("--scenario", "sse-retry").at("sse-retry");
  }
  CHECK(faults.size() == 26);
  for (const auto& [scenario, failed] : faults) {
    CAPTURE(scenario, failed);
    CHECK(failed.empty());
  }
}

TEST_CASE("a stateless server that starts too slowly for the first question is still found out", "[mcp]") {
  const fs::path sdk = support::node_package("@modelcontextprotocol/server");
  need_node(20);
  const char* late = R"(read -r first; read -r second; { printf '%s\n' "$first" "$second"; cat; } | node "$0" "$1")";
  const pd::McpServer server("sdk", pd::McpStdio{{"sh", "-c", late, scripts + "sdk_server.cjs", sdk}});
  CHECK(server.info().revision == "2026-07-28");
  CHECK(has_tool(server, "locate"));
}

TEST_CASE("the official SDK's stateless server works in messages that fit the schema of 2026-07-28", "[mcp]") {
  const bool over_http = GENERATE(false, true);
  const support::TempDir folder;
  Words command{"node", scripts + "sdk_server.cjs", support::node_package("@modelcontextprotocol/server")};
  need_node(20);
  const pd::McpOptions options{.connect_timeout = 10min, .on_form = say_ann};
  const std::string port = std::to_string(support::free_port());
  const std::string url = "http://127.0.0.1:" + port + "/mcp";
  std::optional<support::LocalService> service;
  if (over_http) {
    command.insert(command.end(), {port, folder / "log"});
    service.emplace(command, [&] { return support::answers(url); });
  }
  const auto server = over_http ? pd::McpServer("sdk", {.url = url, .http = {.proxy = ""}}, options)
                                : pd::McpServer("sdk", logged(folder / "log", command), options);
  CHECK(server.info().revision == "2026-07-28");
  CHECK(server.info().name == "sdk");
  CHECK(server.info().instructions == "Be brief.");
  const Json place{{"region", " Zürich\n"}, {"floor", -7}};
  CHECK(server.call("locate", place).structured.value() == place);
  CHECK(progress_of(server, "steps") == std::vector<double>{1, 2, 3});
  CHECK(text_of(server.call("greet")) == "Hello Ann");
  cancel_at_first_progress(server, "wait");
  support::wait_until([&] { return text_of(server.call("waits")) == "cancelled"; });
  CHECK(server.prompt(server.prompts().at(0).name).messages.size() == 1);
  CHECK(server.read(server.resources().at(0).uri).at(0).bytes == "first");
  CHECK(server.resource_templates().empty());

  server.subscribe("note://one");
  CHECK_FALSE(has_tool(server, "grown"));
  server.call("change");
  CHECK(server.next_update(2min) == "note://one");
  support::wait_until([&] { return has_tool(server, "grown"); });
  server.close();

  const auto checked = validate("2026-07-28", folder / "log");
  INFO(checked.output);
  CHECK(checked.status == 0);
  for (const char* method : {"server/discover", "subscriptions/listen", "tools/list", "tools/call", "prompts/list",
                             "prompts/get", "resources/list", "resources/templates/list", "resources/read"}) {
    CHECK_THAT(checked.output, contains(method));
  }
  CHECK((checked.output.find("notifications/cancelled") == std::string::npos) == over_http);
  support::write_file(folder / "log", R"({"jsonrpc":"2.0","id":1,"method":"tools/list","params":{}})");
  CHECK(validate("2026-07-28", folder / "log").status != 0);
}

}  // namespace mcp_test
