#include <mutex>

#include <paddock/detail/platform/process_ids.hpp>
#include <paddock/detail/platform/small_files.hpp>

#include "support/loopback_server.hpp"
#include "workspace/project.hpp"

namespace workspace_test {

TEST_CASE("the login in a repository's URL reaches its server, and no process list") {
  const Host host;
  const support::ScopedVariable direct("no_proxy", "127.0.0.1");
  write_file(host.top / "home/.gitconfig",
             "[credential]\nhelper = \"!f() { echo username=a; echo password=b; }; f\"\n");
  std::mutex mutex;
  std::string authorization;
  std::string arguments;
  const support::LoopbackServer server([&](support::Peer& peer) {
    while (auto request = peer.read_request()) {
      if (!request->headers.contains("authorization")) {
        peer.respond(401, "", "WWW-Authenticate: Basic realm=\"git\"\r\n");
        continue;
      }
      const std::lock_guard lock(mutex);
      authorization = request->headers.at("authorization");
      pd::detail::for_each_process_id(pd::detail::open_proc(), [&](int pid) {
        const std::string line = pd::detail::read_small_file("/proc/" + std::to_string(pid) + "/cmdline");
        if (line.find("/login-test.git") != std::string::npos) arguments += line;
      });
      peer.respond(404, "");
    }
  });
  const std::string url = "http://robot:hunter%402@127.0.0.1:" + std::to_string(server.port()) + "/login-test.git";
  CHECK_THROWS_WITH(pd::open_sandbox(pd::UnixLocal{}, pd::Manifest{pd::git_repo("r", url)}),
                    contains("not found") && !contains("hunter"));
  const std::lock_guard lock(mutex);
  CHECK(authorization == "Basic cm9ib3Q6aHVudGVyQDI=");
  CHECK_THAT(arguments, contains("remote-http") && !contains("hunter"));
}

TEST_CASE("a repository's URL with a token in its query never reaches git") {
  const Host host;
  const std::string query = GENERATE("token=swordfish", "a=b&private_token=swordfish", "api_key=swordfish");
  const support::ScopedVariable without_git("PATH", host.top.native());
  CHECK_THROWS_WITH(
      pd::open_sandbox(pd::UnixLocal{}, pd::Manifest{pd::git_repo("r", "https://git.invalid/r?" + query)}),
      contains("its query holds a credential") && !contains("swordfish"));
}

}  // namespace workspace_test
