#include <paddock/compose/sandbox_agent.hpp>

#include "../backends/secret_checks.hpp"
#include "support/agents.hpp"
#include "support/loopback_server.hpp"

namespace isolated_secrets_test {

using harness::run;
using secret_checks::canary;
using secret_checks::GuardedSite;
using support::contains;
using Reason = pd::Refusal::Reason;

static_assert(decltype(pd::Manifest{pd::secret("A", "", {})})::needs == pd::Feature::secrets);

pd::Session open(const GuardedSite& site) {
  return pd::open_sandbox(pd::Isolated(site.trusting(pd::IsolatedOptions{})), site.manifest());
}

/// A program may end before the proxy has seen it give up.
pd::Refusal next_refusal(const pd::Session& session) {
  std::vector<pd::Refusal> refusals;
  support::wait_until([&] { return !(refusals = session.take_refusals()).empty(); });
  return refusals.front();
}

TEST_CASE_METHOD(GuardedSite, "curl, git, pip and npm authenticate with a secret that Isolated does not hold") {
  secret_checks::check_clients(open(*this));
}

TEST_CASE_METHOD(GuardedSite, "A gigabyte passes each way with a secret, in flat memory", "[long][no-sanitizer]") {
  secret_checks::check_flat_memory(open(*this));
}

TEST_CASE_METHOD(GuardedSite, "Only its own sandbox trusts an authority, and other hosts keep their certificates",
                 "[any-user]") {
  const harness::PackageSite other("https");
  const support::TempDir folder;
  support::write_file(folder / "own.pem", other.files.read("key.pem") + other.files.read("cert.pem"));
  const support::ScopedVariable own("SSL_CERT_FILE", folder / "own.pem");
  auto options = trusting(pd::IsolatedOptions{});
  options.network = pd::Network::allow({address, other.host, other.address});
  const auto session = pd::open_sandbox(pd::Isolated(options), manifest());
  CHECK(!session.contained());

  const std::string issuer = " -u me:$TOKEN -fsS -o /dev/null -w %{certs} | grep -m1 -i ^issuer";
  CHECK_THAT(run(session, "curl $URL/page" + issuer), contains("paddock sandbox authority"));
  CHECK_THAT(run(session, "curl " + other.url + "/page" + issuer), contains("test"));
  CHECK(run(session, "curl -fsS -H \"Authorization: $TOKEN\" " + other.url + "/echo") ==
        manifest().secrets[0].placeholder());
  const std::string bundle = run(session, "cat $SSL_CERT_FILE");
  CHECK(bundle.find("PRIVATE") == std::string::npos);
  const std::string system = run(session, "sed -n 2p /etc/ssl/certs/ca-certificates.crt");
  CHECK((system.size() > 60 && bundle.find(system) != std::string::npos));

  run(session, "openssl x509 -in $NODE_EXTRA_CA_CERTS -checkend 86400");
  CHECK(harness::fails(session, "openssl x509 -in $NODE_EXTRA_CA_CERTS -checkend $((8 * 86400))"));
  session.write("foreign.pem", run(open(*this), "cat $NODE_EXTRA_CA_CERTS"));
  CHECK(session.exec("curl -u me:$TOKEN --cacert foreign.pem $URL/page").exit_code == 60);
  const pd::Refusal refusal = next_refusal(session);
  CHECK(refusal.reason == Reason::untrusted_proxy);
  CHECK_THAT(refusal.message(), contains(host) && contains("pin no certificate"));

  session.write("real.pem", files.read("cert.pem"));
  CHECK(session.exec("openssl x509 -in real.pem -pubkey -noout > pin; curl --pinnedpubkey pin $URL/page").exit_code ==
        90);
  session.stop();
  CHECK(run(session, "curl -fsS --tls-max 1.2 -u me:$TOKEN $URL/page $URL/page") == "page\npage\n");
}

TEST_CASE_METHOD(GuardedSite, "A server with a bad certificate is sent nothing, even for a client that checks none") {
  auto options = trusting(pd::IsolatedOptions{});
  const auto refusal_of = [&](const std::string& place) {
    const auto session = pd::open_sandbox(pd::Isolated(options), pd::Manifest{pd::secret("TOKEN", canary, {place})});
    CHECK_THAT(run(session, "curl -ksS -w %{http_code} -u me:$TOKEN https://" + place + "/unsent"),
               contains("could not be verified") && contains("502"));
    const pd::Refusal refusal = next_refusal(session);
    CHECK(refusal.reason == Reason::untrusted_server);
    return refusal.message();
  };
  CHECK_THAT(refusal_of(address), contains("mismatch"));
  options.proxy.ca_file.clear();
  CHECK_THAT(refusal_of(host), contains("self-signed"));
  run(open(*this), "curl -fsS -u me:$TOKEN $URL/page");
  support::wait_until([&] { return contains("GET /page").match(server->output()); });
  CHECK_THAT(server->output(), !contains("/unsent"));
}

TEST_CASE("A redirect to another host takes only the placeholder along") {
  const support::LoopbackServer elsewhere([](support::Peer& peer) {
    if (const auto request = peer.read_request()) peer.respond(200, request->headers.at("x-key"));
  });
  const support::LoopbackServer bound([&](support::Peer& peer) {
    const auto request = peer.read_request();
    if (!request || request->headers.at("x-key") != canary) return;
    peer.respond(302, "", "Location: " + elsewhere.url() + "/?key=" + canary + "\r\n");
  });
  const auto secret = pd::secret("TOKEN", canary, {bound.url().substr(7)});
  const auto session = pd::open_sandbox(pd::Isolated({.network = pd::Network::allow({elsewhere.url().substr(7)})}),
                                        pd::Manifest{secret});
  CHECK(run(session, "curl -fsSL -w ' %{url_effective}' -H \"X-Key: $TOKEN\" " + bound.url()) ==
        secret.placeholder() + " " + elsewhere.url() + "/?key=" + std::string(canary.size(), '*'));
}

TEST_CASE_METHOD(GuardedSite, "The model is told of a secret and of its refusal, and no record holds the value") {
  const auto shell = [](const std::string& command) {
    return script::call("exec_command", pd::Json{{"cmd", command}, {"yield_time_ms", 120'000}}.dump());
  };
  const pd::ScriptedModel model{shell("curl -fs -u me:$TOKEN $URL/page $URL/echo; env"), script::say("done")};
  const pd::Runner runner{model, manifest({.methods = {"get"}, .paths = {"/page"}}),
                          pd::Isolated(trusting(pd::IsolatedOptions{}))};
  const auto result = runner.run(pd::sandbox_agent<"a">(), "go");
  const std::string binding = host + " (only GET; only under /page)";
  CHECK_THAT(model.requests().at(0).instructions,
             contains("$TOKEN is a credential for " + binding) && contains("placeholder") && !contains(canary));
  CHECK_THAT(model.requests().at(1).tool_results().at(0),
             contains("page\n") && contains("$TOKEN may be sent only to " + binding) && !contains(canary));
  CHECK_THAT(result.to_json(), contains("may be sent only") && !contains(canary));
}

TEST_CASE("A secret allows its hosts, and an open sandbox is handed only to the same secrets") {
  const pd::Manifest manifest{pd::secret("TOKEN", canary + "\r\n", {"API.example.invalid:443"})};
  CHECK(manifest.spec().secrets.at(0).value.reveal() == canary);
  const auto session = pd::open_sandbox(pd::Isolated(), manifest);
  CHECK(session.network() == pd::Network::allow({"api.example.invalid:443"}));
  const std::string placeholder = run(session, "echo $TOKEN");
  const auto state = session.persist();
  CHECK(pd::Session::attach(pd::Isolated(), state, manifest) == session);
  CHECK_THROWS_AS(pd::Session::attach(pd::Isolated(), state), pd::SandboxBusyError);
  const pd::Manifest rotated{pd::secret("TOKEN", "another-value-1", {"api.example.invalid:443"})};
  CHECK(rotated.spec().hash() == manifest.spec().hash());
  CHECK_ERROR(pd::Session::attach(pd::Isolated(), state, rotated), pd::SandboxBusyError, "secrets");
  session.close();
  const auto again = pd::Session::attach(pd::Isolated(), state, rotated);
  CHECK(run(again, "echo $TOKEN") == placeholder);
  again.discard();
}

TEST_CASE("A sandbox without secrets has no authority") {
  const auto session = pd::open_sandbox(pd::Isolated({.network = pd::Network::ask()}));
  CHECK_THAT(run(session, "env; ls /.paddock"), contains("https_proxy") && !contains(".pem") && !contains("\ntls\n"));
}

TEST_CASE("A secret that cannot be kept is refused, and the error does not quote it") {
  const auto refusal = [](const pd::ManifestSpec& manifest, const pd::AnySandboxClient& backend = pd::Isolated()) {
    try {
      (void)pd::Session::create(backend, manifest);
    } catch (const pd::UserError& error) {
      CHECK_THAT(error.what(), !contains(canary));
      return std::string(error.what());
    }
    return std::string();
  };
  const auto of = [&](const pd::BoundSecret& bound) { return refusal({.secrets = {bound}}); };
  const pd::BoundSecret good = pd::secret("TOKEN", canary, {"a.invalid"});
  CHECK(of(good).empty());
  CHECK_THAT(of({"TOKEN=" + canary, canary, {"a.invalid"}}), contains("name must be"));
  CHECK_THAT(of({"https_proxy", canary, {"a.invalid"}}), contains("proxy needs"));
  CHECK_THAT(of({"TOKEN", "", {"a.invalid"}}), contains("is empty"));
  CHECK_THAT(of({"TOKEN", "short", {"a.invalid"}}), contains("shorter than 8"));
  CHECK_THAT(of({"TOKEN", std::string(pd::limits::secret_bytes + 1, 'x'), {"a.invalid"}}), contains("longer than"));
  CHECK_THAT(of({"TOKEN", canary + "\r\nHost: b.invalid", {"a.invalid"}}), contains("line break"));
  CHECK_THAT(of({"TOKEN", canary}), contains("no host"));
  CHECK_THAT(of({"TOKEN", canary, {"*"}}), contains("every host"));
  CHECK_THAT(of({"TOKEN", canary, {canary}}), contains("in place of a host"));
  CHECK_THAT(of({"TOKEN", canary, {"https://a.invalid/"}}), contains("only the host"));
  CHECK_THAT(of({"TOKEN", canary, {"a.invalid"}, {.methods = {"GET POST"}}}), contains("not one word"));
  for (const char* path : {"", "v1", "/v1/*", "/v1/../v2", "/v1?a", "/a b"}) {
    CHECK_THAT(of({"TOKEN", canary, {"a.invalid"}, {.paths = {path}}}), contains("has the path"));
  }
  CHECK_THAT(refusal({.secrets = {good, {"TOKEN", "another-value", {"b.invalid"}}}}), contains("different values"));
  CHECK_THAT(refusal({.environment = {{"TOKEN", "x"}}, .secrets = {good}}), contains("ordinary variable"));
  CHECK_THAT(refusal({.environment = {{"URL", "a:" + canary}}, .secrets = {good}}), contains("in the variable URL"));
  CHECK_THAT(refusal({.secrets = std::vector(pd::limits::manifest_secrets + 1, good)}), contains("more than"));
  CHECK_THAT(refusal({.secrets = {good}}, pd::UnixLocal()), contains("needs secrets, which the backend"));
  CHECK_THAT(refusal({.secrets = {good}}, pd::Isolated({.network = pd::Network::full()})), contains("Network::full"));
  CHECK_THAT(refusal({.secrets = {good}}, pd::Isolated({.proxy = {.ca_file = "/missing.pem"}})), contains("CA file"));
  CHECK_THAT(
      refusal({.secrets = {good}}, pd::Isolated({.proxy = {.upstream = "socks5://me:" + canary + "@a.invalid"}})),
      contains("must begin with http://"));
}

TEST_CASE_METHOD(GuardedSite, "A secret and a tunnel both pass through the user's own proxy") {
  const support::TempDir folder;
  const std::string at = "127.0.0.1:" + std::to_string(support::free_port());
  support::write_file(folder / "proxy.conf", "Listen 127.0.0.1\nBasicAuth me hunter2\nPort " + at.substr(10) + "\n");
  const support::LocalService upstream({"tinyproxy", "-d", "-c", folder / "proxy.conf"},
                                       [&] { return support::answers("http://" + at); });
  const auto await_log = [&](const std::string& text) {
    support::wait_until([&] { return contains(text).match(upstream.output()); });
  };
  const support::LoopbackServer plain([](support::Peer& peer) {
    if (const auto request = peer.read_request()) peer.respond(200, request->body + ".");
  });
  auto options = trusting(pd::IsolatedOptions{});
  options.network = pd::Network::allow({address, plain.url().substr(7)});
  options.proxy.upstream = "http://me:hunter2@" + at;
  const auto session = pd::open_sandbox(pd::Isolated(options), manifest());
  CHECK(run(session, "curl -fsS -u me:$TOKEN $URL/page") == "page\n");
  await_log("CONNECT " + address);
  CHECK(run(session, "curl -fsS -d one " + plain.url() + "/a; curl -fsSp -d two " + plain.url()) == "one.two.");
  await_log("POST " + plain.url() + "/a");
  await_log("CONNECT " + plain.url().substr(7));
  CHECK_THAT(run(session, "env"), !contains("hunter2"));

  options.proxy.upstream = "http://me:wrong@" + at;
  CHECK_THAT(run(pd::open_sandbox(pd::Isolated(options), manifest()), "curl -sS $URL/page"),
             contains("upstream proxy refused the tunnel with status 40") && !contains("wrong"));
}

}  // namespace isolated_secrets_test
