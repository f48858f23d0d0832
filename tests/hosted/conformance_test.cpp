#include <paddock/sandbox/conformance.hpp>

#include <cstring>
#include <random>

#include <paddock/detail/core/ascii.hpp>
#include <paddock/stores/local_snapshots.hpp>

#include "stand_in.hpp"
#include "support/bwrap.hpp"

namespace hosted_test {
namespace {

static_assert(pd::AttachableSandboxClient<pd::E2B> && pd::AttachableSandboxClient<pd::Daytona> &&
              pd::AttachableSandboxClient<pd::Runloop> && pd::AttachableSandboxClient<pd::Vercel> &&
              pd::AttachableSandboxClient<pd::Cloudflare>);

void check_conformance(const pd::AnySandboxClient& client) {
  int passed = 0;
  for (const auto& check : pd::conformance_checks()) {
    const auto result = check.run(client);
    CAPTURE(client.name(), check.name(), result.reason);
    CHECK(result.outcome != pd::ConformanceResult::Outcome::failed);
    passed += result.outcome == pd::ConformanceResult::Outcome::passed ? 1 : 0;
  }
  CHECK(passed >= 20);
}

std::string noise(std::size_t size) {
  std::string bytes(size, '\0');
  std::mt19937_64 random;
  for (std::size_t at = 0; at + 8 <= size; at += 8) {
    const std::uint64_t eight = random();
    std::memcpy(&bytes[at], &eight, 8);
  }
  return bytes;
}

}  // namespace

TEST_CASE("A hosted backend passes the conformance suite, and leaves nothing", "[hosted]") {
  const Provider provider = GENERATE(providers());
  const StandIn service(provider, StandIn::Checks::specification);
  check_conformance(service.client());
  CHECK(service["sandboxes"] == 0);
  CHECK(std::filesystem::is_empty(service.local.path()));
}

TEST_CASE("A live service passes the conformance suite", "[hosted][live]") {
  const Provider provider = GENERATE(providers());
  if (pd::detail::ascii::variable(provider.key_variable).empty()) SKIP(provider.key_variable << " is not set");
  check_conformance(provider.live());
}

TEST_CASE("A file above a provider's upload limit goes in parts", "[hosted]") {
  static const std::string bytes = noise(33 * pd::limits::mib);
  const Provider provider = GENERATE(providers());
  CAPTURE(provider.name);
  const StandIn service(provider);
  const auto session = pd::Session::create(service.client());
  session.write("big", bytes);
  CHECK(service["uploaded"] > 33 << 20);
  CHECK((session.read("big") == bytes));

  const auto downloaded = service["downloaded"];
  CHECK_ERROR(session.read("big", 1000), pd::SandboxError, "more than the limit");
  CHECK(service["downloaded"] - downloaded < 10'000);
  CHECK(session.exec("find /var/tmp /workspace -name '.paddock-*'").out.text().empty());
}

TEST_CASE("Materialising 10,000 files takes fewer than 20 requests", "[hosted]") {
  pd::ManifestSpec manifest;
  for (int i = 0; i < 10'000; ++i) {
    const std::string path = "d" + std::to_string(i % 100) + "/file" + std::to_string(i);
    manifest.entries.push_back({path, pd::source::File{path}});
  }
  const Provider provider = GENERATE(providers());
  CAPTURE(provider.name);
  const StandIn service(provider);
  const auto session = pd::open_sandbox(service.client(), manifest);
  CHECK(service["requests"] < 20);
  CHECK(session.exec("find . -type f | wc -l; cat d99/file9999").out.text() == "10000\nd99/file9999");
}

TEST_CASE("A snapshot of a hosted sandbox moves only changed files", "[hosted]") {
  const Provider provider = GENERATE(providers());
  CAPTURE(provider.name);
  const StandIn service(provider);
  const support::TempDir store;
  const pd::Snapshots snapshots = pd::local_snapshots(store.path());
  const auto session = pd::Session::create(service.client());
  // The newer file shows that the sandbox's clock has moved on from the large one's time.
  REQUIRE(session.exec("head -c 2000000 /dev/urandom > same; sleep 0.1; head -c 200000 /dev/urandom > new").ok());
  const auto first = snapshots.take(session);
  const std::string before = session.exec("cksum *").out.text();
  const auto downloaded = service["downloaded"];
  CHECK(downloaded > 2'000'000);

  REQUIRE(session.exec("head -c 200000 /dev/urandom > new").ok());
  CHECK(snapshots.changes(first.id, snapshots.take(session).id).size() == 1);
  CHECK(service["downloaded"] - downloaded < 300'000);

  const auto uploaded = service["uploaded"];
  snapshots.roll_back(session, first.id);
  CHECK(service["uploaded"] - uploaded < 300'000);
  CHECK(session.exec("cksum *").out.text() == before);
}

TEST_CASE("A port of a hosted sandbox can be reached, also after a pause", "[hosted]") {
  const Provider provider = GENERATE(providers());
  CAPTURE(provider.name);
  const StandIn service(provider, StandIn::Checks::specification);
  const pd::ManifestSpec manifest{.entries = {{"page", pd::source::File{"served"}}}, .ports = {8080}};
  auto session = pd::open_sandbox(service.client(), manifest);
  for (int round = 0; round < 2; ++round) {
    if (!session.exec("busybox httpd -p 8080").ok()) support::missing("busybox");
    const pd::PortAddress address = session.port(8080);
    const pd::detail::HttpClient browser(address.url(), {.proxy = ""});
    const std::string path = browser.url().path.ends_with('/') ? "page" : "/page";
    CHECK(browser.send({.method = "GET", .path = path, .headers = {address.headers.begin(), address.headers.end()}})
              .body == "served");
    if (!address.headers.empty()) CHECK(!browser.send({.method = "GET", .path = path}).ok());

    const auto state = session.persist();
    session.close();
    CHECK(service["running"] == (provider.pauses ? 0 : 1));
    session = pd::Session::attach(service.client(), state, manifest);
  }
  session.discard();
  CHECK(service["sandboxes"] == 0);
}

TEST_CASE("Traffic is held to the provider's published specification", "[hosted]") {
  const Provider provider = GENERATE(providers([](const Provider& p) { return p.has_spec; }));
  support::shared_file("data/" + provider.name + "/LICENSE");
  StandIn service(provider, StandIn::Checks::specification);
  service.settings.network = pd::Network::allow({"example.com"});
  pd::Session::create(service.client()).exec("true");
  CHECK(service["checked"] == service["requests"]);
}

TEST_CASE("The provider's own SDK can use the stand-in", "[hosted]") {
  const Provider provider = GENERATE(providers([](const Provider& p) { return p.has_sdk; }));
  const auto modules = support::node_package("ws").parent_path();
  support::node_package(provider.package);
  const std::string specs = provider.grpc ? support::shared_file("data") : "";
  const support::TempDir folder;
  // In a network of its own, and with none of this user's variables, so that it can reach nothing else.
  const char* script = R"("$0" --unshare-net --die-with-parent --dev-bind / / env -i PATH="$PATH" DO_NOT_TRACK=1 \
                            PADDOCK_NODE_MODULES="$1" node "$2" "$3" "$4" "$5"; echo ended; : > "$4/ended"; exec sleep 600)";
  const support::LocalService sdk(
      {"sh", "-c", script, support::bwrap, modules, scripts + "sdk.mjs", provider.name, folder.path(), specs},
      [&] { return std::filesystem::exists(folder / "ended"); });
  CHECK_THAT(sdk.output(), support::contains("created, ran, wrote, read and deleted"));
}

}  // namespace hosted_test
