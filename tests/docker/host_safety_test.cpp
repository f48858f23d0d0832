#include <sys/mount.h>

#include <catch2/generators/catch_generators.hpp>

#include <paddock/net/http.hpp>

#include "../backends/endpoint_checks.hpp"
#include "harness.hpp"
#include "tap.hpp"

namespace docker_host_safety_test {

namespace fs = std::filesystem;
using harness::run;
using support::DockerEngine;

/// With an image that has Perl.
endpoint_checks::Open opener(const DockerEngine& engine) {
  auto options = engine.options();
  options.image = harness::gnu_image("dash", engine);
  return [options](const pd::ManifestSpec& manifest) { return pd::Session::create(pd::Docker(options), manifest); };
}

void check_set_id_files(const endpoint_checks::Open& open) {
  const support::TempDir host;
  const pd::Session session = open(pd::Manifest{pd::mount("m", host.path(), {.writable = true})}.spec());
  REQUIRE(run(session, "id -u") == "0\n");
  CHECK(run(session, R"(cd m; : > plain; : > ../outside
    for mode in 4755 2755 6755 755; do chmod $mode plain 2>/dev/null && echo $mode; done
    chmod 4755 ../outside 2>/dev/null; cp -p ../outside copied
    perl -e 'for $mode (04755, 02755, 0755) {
      sysopen(F, "opened-$mode", 65, $mode) and printf "%o\n", $mode;
      open(G, ">", "changed-$mode"); chmod $mode, \*G and printf "%o\n", $mode;
    }')") == "755\n755\n755\n");
  const pd::NewEntry written{.path = "m/written", .mode = 06755};
  session.driver().write({&written, 1});

  CHECK(harness::count_entries(host.path()) == 7);
  for (const auto& entry : fs::directory_iterator(host.path())) {
    CAPTURE(entry.path());
    CHECK((entry.status().permissions() & (fs::perms::set_uid | fs::perms::set_gid)) == fs::perms::none);
  }
}

void check_crash_is_swept(const DockerEngine& engine) {
  const pd::Docker backend(engine.options());
  harness::OtherHarness other([&](const harness::OtherHarness::Report& report) {
    const auto session = pd::Session::create(backend);
    session.exec("true");
    report("open");
  });
  REQUIRE(other.report() == "open");
  const pd::Json volumes = engine.get("/volumes").at("Volumes");
  CHECK(volumes.size() == 2);
  for (const pd::Json& volume : volumes) CHECK(volume.at("Labels").contains("paddock.sandbox"));
  other.kill();
  support::wait_until([&] { return engine.get("/containers/json?all=true").empty(); });
  CHECK(backend.sweep() == 1);
  CHECK(engine.objects() == 0);
}

TEST_CASE("Only a granted socket or FIFO of the host can be reached", "[docker]") {
  endpoint_checks::check_those_at_the_start(opener(support::docker_engine()));
}

TEST_CASE("A socket or FIFO that the host makes later cannot be reached", "[docker]") {
  endpoint_checks::check_those_that_come_later(opener(support::docker_engine()));
}

TEST_CASE("A sandbox's own sockets and FIFOs work in a mount", "[docker]") {
  endpoint_checks::check_the_sandboxs_own(opener(support::docker_engine()));
}

TEST_CASE("A socket that goes while a container starts stops no command, and leaves no file", "[docker]") {
  (void)support::docker_engine();
  const endpoint_checks::Folders host;
  const fs::path socket = (GENERATE(false, true) ? host.writable : host.granted) / "s";
  const pd::detail::Fd server = endpoint_checks::serve(socket);
  harness::Tap tap;
  const auto session = pd::Session::create(pd::Docker(tap.options()), host.manifest());
  tap.before_next_container([&] { fs::remove(socket); });
  run(session, "true");
  CHECK(!fs::exists(socket));
}

TEST_CASE("Commands leave no set-user-id or set-group-id file in root's mount", "[docker]") {
  check_set_id_files(opener(support::docker_engine()));
}

TEST_CASE("Commands that can write to the host make no user namespace", "[docker]") {
  const support::TempDir host;
  const auto session = harness::docker_session({.grants = {{host.path(), true}}});
  run(session, "unshare true");
  CHECK(harness::fails(session, "unshare -U true"));
}

TEST_CASE("A sweep finds a volume without labels by its name, and leaves others alone", "[docker]") {
  const auto& engine = support::docker_engine();
  const std::string prefix = "paddock-" + std::string(24, 'a');
  const pd::detail::HttpClient client("http://docker", {.unix_socket = engine.socket()});
  for (const std::string& name : {prefix + "-workspace", prefix + "-notes"}) {
    const std::string body = pd::Json{{"Name", name}}.dump();
    REQUIRE(client.send({.path = "/volumes/create", .headers = {{"Content-Type", "application/json"}}, .body = {body}})
                .ok());
  }
  CHECK(harness::docker().sweep() == 1);
  CHECK(engine.objects() == 1);
  engine.request("DELETE", "/volumes/" + prefix + "-notes");
}

TEST_CASE("On Podman, the volumes of a crashed run are swept", "[podman][long]") {
  check_crash_is_swept(DockerEngine(DockerEngine::Podman{}));
}

TEST_CASE("On Podman, the host's sockets are covered, and no set-user-id file is left", "[podman][long]") {
  const DockerEngine podman(DockerEngine::Podman{});
  const auto open = opener(podman);
  endpoint_checks::check_those_at_the_start(open);
  endpoint_checks::check_those_that_come_later(open);
  endpoint_checks::check_the_sandboxs_own(open);
  check_set_id_files(open);
}

TEST_CASE("On Podman, what is mounted beneath a grant stays out, and odd names are refused", "[podman][long]") {
  if (::geteuid() != 0) support::missing("root, to mount a folder");
  const support::TempDir host;
  const fs::path inner = host / "inner";
  support::write_file(inner / "beneath", "");
  REQUIRE(::mount("tmpfs", inner.c_str(), "tmpfs", 0, nullptr) == 0);
  const auto unmount = [](const fs::path* path) { ::umount2(path->c_str(), MNT_DETACH); };
  const std::unique_ptr<const fs::path, decltype(unmount)> mounted(&inner, unmount);
  const pd::detail::Fd server = endpoint_checks::serve(inner / "s");

  const DockerEngine podman(DockerEngine::Podman{});
  const auto session = pd::Session::create(pd::Docker(podman.options()), {.grants = {{host.path()}}});
  CHECK(run(session, "ls " + inner.native()) == "beneath\n");
  endpoint_checks::make_fifo(host / "a,b");
  CHECK_ERROR(session.exec("true"), pd::UserError, "has a comma");
  fs::remove(host / "a,b");
  run(session, "true");
}

}  // namespace docker_host_safety_test
