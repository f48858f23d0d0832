#include <catch2/generators/catch_generators.hpp>

#include <paddock/detail/backends/docker/frames.hpp>
#include <paddock/detail/backends/docker/image.hpp>
#include <paddock/detail/io/crypto.hpp>

#include "harness.hpp"
#include "support/loopback_server.hpp"

using harness::run;
using support::ScopedVariable;

namespace {

/// A registry that has one image, `tools:latest`, for one user.
void serve_registry(support::Peer& peer, const std::string& layer) {
  const auto digest = [](const std::string& bytes) { return "sha256:" + pd::detail::sha256(bytes).hex(); };
  const std::string kind = "application/vnd.docker.distribution.manifest.v2+json";
  const pd::Json layers = pd::Json::array({digest(layer)});
  const std::string config = pd::Json{{"os", "linux"},
                                      {"config", {{"Env", pd::Json::array({"FROM_IMAGE=yes"})}}},
                                      {"rootfs", {{"type", "layers"}, {"diff_ids", layers}}}}
                                 .dump();
  const auto blob = [&](const char* type, const std::string& bytes) {
    return pd::Json{{"mediaType", type}, {"size", bytes.size()}, {"digest", digest(bytes)}};
  };
  const std::string manifest =
      pd::Json{{"schemaVersion", 2},
               {"mediaType", kind},
               {"config", blob("application/vnd.docker.container.image.v1+json", config)},
               {"layers", pd::Json::array({blob("application/vnd.docker.image.rootfs.diff.tar.gzip", layer)})}}
          .dump();
  const std::map<std::string, std::string> bodies{{"/v2/", "{}"},
                                                  {"/v2/tools/manifests/latest", manifest},
                                                  {"/v2/tools/manifests/" + digest(manifest), manifest},
                                                  {"/v2/tools/blobs/" + digest(config), config},
                                                  {"/v2/tools/blobs/" + digest(layer), layer}};

  // The engine tries TLS first.
  if (!peer.receive() || peer.unread().starts_with('\x16')) return;
  auto request = peer.read_request();
  if (!request) return;
  const std::string headers = "Connection: close\r\nDocker-Distribution-Api-Version: registry/2.0\r\n";
  if (request->headers["authorization"] != "Basic " + pd::detail::to_base64("ada:right~~~~~~")) {
    return peer.respond(401, "wrong login", headers + "WWW-Authenticate: Basic realm=\"tests\"\r\n");
  }
  const auto body = bodies.find(request->target);
  if (body == bodies.end())
    return peer.respond(404, R"({"errors":[{"code":"MANIFEST_UNKNOWN","message":"manifest unknown"}]})", headers);
  peer.respond(200, body->second, headers + "Content-Type: " + kind + "\r\n");
}

/// Makes an authority, a certificate for 127.0.0.1 and one for a client.
void make_certificates(const std::filesystem::path& folder) {
  const auto session = pd::Session::create(pd::UnixLocal({.folder = folder / "scratch"}));
  const auto result = session.exec(pd::Command{.argv = {"sh", "-ec", R"(cd "$0"
    make() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 "$@"; }
    make -subj /CN=authority -keyout ca.key -out ca.pem
    make -subj /CN=engine -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1
    make -subj /CN=client -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key)",
                                                        folder}});
  if (result.exit_code == 127) support::missing("openssl on PATH");
  REQUIRE(result.ok());
}

}  // namespace

TEST_CASE("The Docker engine's address comes from the options or the usual variables") {
  const support::TempDir folder;
  const auto address = [](const pd::DockerOptions& options = {}) { return pd::detail::docker::Address::of(options); };
  const ScopedVariable no_host("DOCKER_HOST", nullptr);
  const ScopedVariable no_tls("DOCKER_TLS", nullptr);
  const ScopedVariable no_verify("DOCKER_TLS_VERIFY", "");
  CHECK(address().http.unix_socket == "/var/run/docker.sock");  // nothing is contacted

  const ScopedVariable host("DOCKER_HOST", "tcp://engine.test\r\n");
  CHECK(address().url == "http://engine.test:2375");
  const ScopedVariable verify("DOCKER_TLS_VERIFY", "1");
  const ScopedVariable certificates("DOCKER_CERT_PATH", folder.path());
  CHECK(address().url == "https://engine.test:2376");
  CHECK(address().http.ca_file == folder / "ca.pem");
  CHECK(address({.host = "tcp://[::1]:80"}).url == "http://[::1]:80");
  CHECK(address({.host = "tcp://[2001:db8::8012]"}).url == "http://[2001:db8::8012]:2375");
  CHECK(address({.host = "unix:///a b/s"}).http.unix_socket == "/a b/s");

  for (const char* bad : {"ssh://me@engine.test", "/run/s", "unix://"})
    CHECK_ERROR(address({.host = bad}), pd::UserError, "must be unix://PATH");
  for (const char* bad : {"", "a b", "a?x=1", "../containers", "a/../b", "-a"}) {
    CHECK_ERROR(pd::Docker({.image = bad}), pd::UserError, "not the name of a Docker image");
  }
}

TEST_CASE("A frame of Docker's input stream counts as output") {
  for (const char stream : {'\0', '\1', '\2'}) {
    const std::string frame = stream + std::string("\0\0\0\0\0\0\1x", 8);
    std::string_view bytes = frame;
    CHECK(pd::detail::docker::FrameReader(false).take(bytes).value().is_error == (stream == '\2'));
  }
}

TEST_CASE("A line of a pull's progress that is too long is skipped") {
  std::vector<std::size_t> sizes;
  const pd::DockerOptions options{
      .on_pull = [&](const pd::PullProgress& pull) { sizes.push_back(pull.status.size()); }};
  pd::detail::docker::PullWatcher watcher("image", options);
  const std::size_t most = pd::limits::docker_progress_line_bytes - std::string(R"({"status":""})").size();
  for (const std::size_t size : {most + 1, most}) watcher.feed(R"({"status":")" + std::string(size, 'x') + "\"}\n");
  CHECK(sizes == std::vector{most});
}

TEST_CASE("A kept Docker sandbox is laid out as its golden file says, and a newer one is left alone", "[docker]") {
  const auto& engine = support::docker_engine();
  const std::string id = "0123456789abcdef01234567";
  const auto golden = pd::Json::parse(support::read_file(PADDOCK_SOURCE_DIR "/tests/docker/golden/volumes-1.json"));
  const pd::detail::docker::Engine client(pd::detail::docker::Address::of(engine.options()));
  const auto make = [&](const pd::Json& volume) { REQUIRE(client.send("POST", "/volumes/create", volume).ok()); };
  const auto attach = [&] { return pd::Session::attach(harness::docker(), {.backend = "docker", .id = id}); };

  for (pd::Json volume : golden) {
    volume["Labels"]["paddock.format"] = "2";
    make(volume);
  }
  CHECK_ERROR(attach(), pd::SandboxUnavailableError, "format '2', which needs a newer paddock");
  CHECK(harness::docker().sweep() == 0);
  CHECK(engine.objects() == golden.size());
  for (const pd::Json& volume : golden) engine.request("DELETE", "/volumes/" + volume["Name"].get<std::string>());

  // The backend makes the volumes that are missing.
  make(golden.front());
  const auto session = attach();
  for (const pd::Json& volume : golden)
    CHECK(engine.get("/volumes/" + volume["Name"].get<std::string>())["Labels"] == volume["Labels"]);
  CHECK(engine.get("/volumes")["Volumes"].size() == golden.size());
  session.discard();
  CHECK(engine.objects() == 0);
}

TEST_CASE("An absent, silent or unsuitable Docker engine is named as the cause") {
  const support::TempDir folder;
  pd::DockerOptions options{.host = "unix://" + (folder / "s").native(), .folder = folder / "sandboxes"};
  const auto create = [&] { return pd::Session::create(pd::Docker(options)); };
  CHECK_ERROR(create(), pd::SandboxUnavailableError, "name another in DOCKER_HOST");

  const auto [answer, cause] = GENERATE(table<std::string, std::string>({
      {R"({"ApiVersion":"1.40","MinAPIVersion":"1.12","Os":"linux"})", "speaks the API versions '1.12' to '1.40'"},
      {R"({"ApiVersion":"1.70","MinAPIVersion":"1.57","Os":"linux"})", "needs one of 1.41 to 1.56"},
      {R"({"ApiVersion":"1.44","Os":"windows"})", "Linux containers"},
      {R"({"ApiVersion":"1.52","MinAPIVersion":"1.44","Os":"linux"})", "refused /v1.44/images/"},
      {"<html>", "not JSON"},
      {"", "of silence"},
  }));
  if (answer.empty()) options.idle_timeout = std::chrono::milliseconds(50);
  const support::LoopbackServer server(
      [&, version = answer](support::Peer& peer) {
        while (const auto request = peer.read_request()) {
          if (version.empty()) return peer.stall();
          request->target == "/version" ? peer.respond(200, version) : peer.respond(500, "refused " + request->target);
        }
      },
      folder / "s");
  CHECK_ERROR(create(), pd::SandboxUnavailableError, cause);
  CHECK((!std::filesystem::exists(options.folder) || std::filesystem::is_empty(options.folder)));
}

TEST_CASE("A missing or unfit image is named as the cause, and leaves nothing", "[docker]") {
  const auto& engine = support::docker_engine();
  auto options = engine.options();
  options.image = "absent:1";
  CHECK_ERROR(pd::Session::create(pd::Docker(options)), pd::DockerImageError, "does not have the image absent:1");

  engine.request("POST", "/images/create?fromSrc=-&repo=empty:1", std::string(1024, '\0'));
  options.image = "empty:1";
  CHECK_ERROR(pd::Session::create(pd::Docker(options)), pd::SandboxUnavailableError, "the image needs /bin/sh");
  CHECK(engine.objects() == 0);
  CHECK(std::filesystem::is_empty(options.folder));
}

TEST_CASE("An image is pulled with a login and with progress", "[docker]") {
  const auto& engine = support::docker_engine();
  const std::string layer = engine.image_archive() + std::string(512, '\0');  // unlike the one that the engine has
  std::optional<support::LoopbackServer> registry;
  engine.in_network([&] { registry.emplace([&](support::Peer& peer) { serve_registry(peer, layer); }); });
  std::vector<pd::PullProgress> reports;
  auto options = engine.options();
  options.image = "127.0.0.1:" + std::to_string(registry.value().port()) + "/tools";
  options.pull = pd::PullPolicy::if_missing;
  options.on_pull = [&](const pd::PullProgress& progress) { reports.push_back(progress); };
  const auto create = [&](const std::stop_token& stop = {}) {
    return pd::Session::create(pd::Docker(options), {}, stop);
  };

  options.login = {"ada", "wrong"};
  CHECK_ERROR(create(), pd::DockerImageError, "unauthorized");
  options.login = {"ada", "right~~~~~~"};
  CHECK(run(create(), "echo $FROM_IMAGE") == "yes\n");
  REQUIRE(!reports.empty());
  CHECK(reports.back().total_bytes == layer.size());
  CHECK(reports.back().bytes == layer.size());

  reports.clear();
  create();
  CHECK(reports.empty());

  std::stop_source stop;
  options.pull = pd::PullPolicy::always;
  options.on_pull = [&](const pd::PullProgress&) {
    stop.request_stop();
    throw pd::CancelledError();
  };
  CHECK_THROWS_AS(create(stop.get_token()), pd::CancelledError);
  options.image += ":absent";
  CHECK_ERROR(create(), pd::DockerImageError, "manifest unknown");
  CHECK(engine.objects() == 0);
}

TEST_CASE("Docker works over TLS with a client certificate, with egress and ports", "[docker]") {
  const support::TempDir folder;
  make_certificates(folder.path());
  const support::DockerEngine engine({"--host", "tcp://127.0.0.1:2376", "--tlsverify", "--tlscacert", folder / "ca.pem",
                                      "--tlscert", folder / "server.pem", "--tlskey", folder / "server.key"});
  const ScopedVariable host("DOCKER_HOST", "tcp://127.0.0.1:2376");
  const ScopedVariable verify("DOCKER_TLS_VERIFY", "1");
  const ScopedVariable certificates("DOCKER_CERT_PATH", folder.path());
  auto options = engine.options();
  options.host.clear();
  options.network = pd::Network::allow({"127.0.0.1"});
  engine.in_network([&] {
    const auto session = pd::Session::create(
        pd::Docker(options), {.entries = {{"repo", pd::source::LocalDir{"/srv/project"}}}, .ports = {8080}});
    session.write("repo/a", "at its host path");
    CHECK(run(session, "cat /srv/project/a") == "at its host path");
    // Out through the proxy, and in again through the exposed port.
    CHECK(run(session, "echo round > page; httpd -p 8080; wget -qO- " + session.port(8080).url() + "page") ==
          "round\n");
    const pd::Command copy{.argv = {"tee", "copy"},
                           .input = pd::detail::random_bytes(3 * pd::limits::mib),
                           .max_output_bytes = 4 * pd::limits::mib};
    CHECK((session.exec(copy).out.head == copy.input));
    session.write("again", session.read("copy"));
    run(session, "cmp copy again");
    CHECK_ERROR(pd::Session::create(pd::Docker(options), {.grants = {{folder.path()}}}), pd::UserError,
                "another machine");

    std::filesystem::remove(folder / "key.pem");
    CHECK_ERROR(pd::Session::create(pd::Docker(options)), pd::UserError, "key.pem");
    std::filesystem::remove(folder / "cert.pem");
    CHECK_THROWS_AS(pd::Session::create(pd::Docker(options)), pd::SandboxUnavailableError);
  });
  CHECK(engine.objects() == 0);
}

TEST_CASE("A Docker engine that dies midway fails every call with a typed error", "[docker]") {
  std::thread([] {}).join();  // ThreadSanitizer starts a thread of its own with the first
  support::DockerEngine engine;
  auto options = engine.options();
  options.network = pd::Network::allow({"a.test"});
  const auto threads_and_files = [] {
    return std::pair(harness::count_entries("/proc/self/task"), harness::count_entries("/proc/self/fd"));
  };
  const auto before = threads_and_files();
  auto session = pd::Session::create(pd::Docker(options), {.ports = {8080}});
  const std::string url = session.port(8080).url();
  const std::string nap = harness::long_nap();
  auto running = session.spawn({.argv = {"sleep", nap}});
  engine.kill();
  support::wait_until([&] { return harness::count_processes(nap) == 0; });
  CHECK(!support::answers(url));
  CHECK_ERROR(running.wait(), pd::SandboxUnavailableError, "the Docker engine at unix://");
  CHECK_THROWS_AS(session.stat("x"), pd::SandboxUnavailableError);
  CHECK_THROWS_AS(session.write("x", ""), pd::SandboxUnavailableError);
  CHECK_THROWS_AS(session.exec("true"), pd::SandboxUnavailableError);
  session.close();
  CHECK(std::filesystem::is_empty(engine.options().folder));
  (void)pd::Process(std::move(running));
  (void)pd::Session(std::move(session));
  support::wait_until([&] {
    const auto [threads, files] = threads_and_files();
    return threads <= before.first && files <= before.second;
  });
}

TEST_CASE("After a crash, Docker's containers end, kept files are found again, and the rest is swept", "[docker]") {
  const auto& engine = support::docker_engine();
  const std::string nap = harness::long_nap();
  const bool while_paused = GENERATE(false, true);
  harness::OtherHarness other([&](const harness::OtherHarness::Report& report) {
    const auto lost = harness::docker_session();
    const auto kept = harness::docker_session();
    for (const auto& session : {lost, kept}) session.exec("echo work > file; sleep " + nap + " &");
    const std::string id = kept.persist().id;
    const std::string file = "file";
    if (while_paused) kept.driver().read({&file, 1}, [&](auto&&...) { report(id); });
    report(id);
  });
  const pd::SessionState state{.backend = "docker", .id = other.report()};
  support::wait_until([&] { return harness::count_processes(nap) == 2; });
  CHECK(harness::docker().sweep() == 0);
  other.kill();
  support::wait_until([&] { return engine.get("/containers/json?all=true").size() == (while_paused ? 1U : 0U); });

  if (!while_paused) CHECK(harness::docker().sweep() == 1);
  const auto session = pd::Session::attach(harness::docker(), state);
  CHECK(harness::count_processes(nap) == 0);
  CHECK(run(session, "cat file") == "work\n");
  session.discard();
  harness::docker().sweep();
  CHECK(engine.objects() == 0);
}

TEST_CASE("Another machine attaches to a Docker sandbox once its owner has let go", "[docker][long]") {
  const support::TempDir folder;
  auto options = support::docker_engine().options();
  options.folder = folder.path();
  options.user = 2000;
  const pd::Docker elsewhere(options);
  const auto first = harness::docker_session();
  run(first, "echo 1 > file; echo 2 > ~/file");
  const auto state = first.persist();
  CHECK_THROWS_AS(elsewhere.attach(state.id, {}), pd::SandboxBusyError);  // takes limits::docker_takeover_time
  CHECK(run(first, "cat file") == "1\n");
  first.close();

  const auto second = pd::Session::attach(elsewhere, state);
  CHECK(run(second, "echo 3 >> file; cat file ~/file") == "1\n3\n2\n");
  second.discard();
  CHECK(support::docker_engine().objects() == 0);
  std::filesystem::remove_all(support::docker_engine().options().folder);
}
