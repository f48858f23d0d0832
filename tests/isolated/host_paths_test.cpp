#include "../backends/host_paths_checks.hpp"

namespace isolated_host_paths_test {

using namespace host_path_checks;

pd::Session open(const pd::ManifestSpec& manifest, pd::HostPaths mode = pd::HostPaths::shown) {
  return pd::Session::create(pd::Isolated({.host_paths = mode}), manifest);
}

TEST_CASE("Commands see a copy at its host path, and may start there", "[any-user]") { check_modes(open); }
TEST_CASE("File calls take host paths, and never reach the original", "[any-user]") { check_file_calls(open); }
TEST_CASE("A writable grant around a host path does not reach the original", "[any-user]") {
  check_writable_grant(open);
}
TEST_CASE("Mounts, the policy and users' rights hold under a host path", "[any-user]") { check_policy(open); }
TEST_CASE("A host path follows a folder that is made, removed and replaced", "[any-user]") { check_following(open); }
TEST_CASE("A host path may lie in /tmp, /usr or the home folder", "[any-user]") { check_places(open); }

TEST_CASE("A link in the home folder does not divert a host path", "[any-user]") {
  check_planted_link(open, [](const pd::SessionState& state, const pd::ManifestSpec& manifest) {
    return pd::Session::attach(pd::Isolated{}, state, manifest);
  });
}

TEST_CASE("A background process under a host path stays bound by the policy", "[any-user]") {
  const Project project;
  const auto session = open({.entries = {copy_of("repo", project.host)}, .policy = {.denied = {"repo/secret"}}},
                            pd::HostPaths::preferred);
  const fs::path repo = *session.host_path() / "repo";
  support::write_file(repo / "secret", "old");
  session.stop();
  auto waiting = session.in("repo").spawn(pd::Command::shell("until [ -e go ]; do sleep 0.02; done; pwd; cat secret"));
  support::write_file(repo / "draft", "new");
  fs::rename(repo / "draft", repo / "secret");
  const auto mounts = run(session, "wc -l < /proc/mounts");
  CHECK(run(session, "wc -l < /proc/mounts; touch repo/go") == mounts);
  CHECK(waiting.wait().out.head == project.host + "\n");
}

TEST_CASE("A missing host folder in /usr hides nothing beside it", "[any-user]") {
  const std::string list = "cd /usr/share/zoneinfo; ls -L | grep -v paddock-test; cksum UTC; :";
  const auto session = open({.entries = {copy_of(".", "/usr/share/zoneinfo/paddock-test")}});
  CHECK(run(session, "cd /usr/share/zoneinfo/paddock-test; touch made; ls /workspace") == "made\n");
  if (fs::exists("/usr/share/zoneinfo")) CHECK(run(session, list) == run(open({}), list));
  CHECK(fails(session, "touch /usr/share/zoneinfo/new"));
}

TEST_CASE("A read-only workspace is read-only under a host path", "[any-user]") {
  const Project project;
  const auto session = open({.entries = {copy_of("repo", project.host)}, .policy = {.read_only = {"."}}});
  const pd::NewEntry file{.path = "repo/a"};
  session.driver().write({&file, 1});
  CHECK(run(session, "ls " + project.host) == "a\n");
  CHECK(fails(session, "touch " + project.host + "/b"));
}

TEST_CASE("A folder that gets no host path is named in a warning, with the cause") {
  using Catch::Matchers::ContainsSubstring;
  const Project project;
  const auto check = [](const pd::ManifestSpec& manifest, std::size_t shown, const std::string& cause) {
    const auto session = open(manifest, pd::HostPaths::preferred);
    CHECK(session.driver().identity().host_paths.size() == shown);
    CHECK(warnings_of(session).empty() == cause.empty());
    CHECK_THAT(warnings_of(session), ContainsSubstring(cause));
    run(session, "true");
    return session;
  };
  check({.entries = {copy_of("a", project.host), copy_of("b", project.host)}}, 0, "also in the workspace as 'b'");
  check({.entries = {copy_of("a", project.top), copy_of("b", project.host)}}, 1, "lies within the folder");
  check({.entries = {copy_of("a", project.top), copy_of("a/deep/project", project.host)}}, 1, "");
  check({.entries = {copy_of("a", "/workspace/a")}}, 0, "");
  check({.entries = {copy_of("a", project.top)}, .grants = {{project.host}}}, 0, "takes precedence");
  check({.entries = {copy_of("a", project.top + "/gone")}, .grants = {{project.top}}}, 0, "no longer exists");
  const auto granted = check({.entries = {copy_of(".", project.host)}, .grants = {{project.host}}}, 0, "the grant of");
  CHECK(run(granted, "cat " + project.host + "/original") == "original");
  for (const char* needed : {"/", "/tmp", "/usr", "/etc", "/home", "/home/agent", "/home/helper", "/proc/x",
                             "/dev/shm/x", "/workspace/other", "/var"}) {
    CAPTURE(needed);
    check({.entries = {copy_of("a", needed)}, .users = {"helper"}}, 0, "the sandbox needs its own");
  }
  check({.entries = {{"a", pd::source::Mount{.host = project.host, .from_cloud = true}}}}, 0, "");
}

}  // namespace isolated_host_paths_test
