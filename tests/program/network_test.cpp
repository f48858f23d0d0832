#include "support/loopback_server.hpp"
#include "user.hpp"

namespace program_test {

struct Website {
  support::LoopbackServer server{[](support::Peer& peer) {
    if (peer.read_request()) peer.respond(200, "the page");
  }};
  std::string address = "127.0.0.1:" + std::to_string(server.port());
  std::string fetch = "curl -fsS http://" + address;
};

TEST_CASE("a host from --allow-host and an approved one both hold in later processes") {
  const Website listed;
  const Website asked;
  const ModelServer server{exec(asked.fetch), script::say("First."), exec(listed.fetch + "; " + asked.fetch),
                           script::say("Second.")};
  const User user(server);
  const Ended first = user(3, {"run", "--json", "--allow-host", listed.address, "--ask", "network", "Go."});
  CHECK(first.json()["pending"][0]["hosts"] == Json::array({asked.address}));
  CHECK_THAT(first.err, contains("Connecting to " + asked.address + " needs approval"));
  CHECK(asked.server.connections() == 0);

  user(0, {"resume", "last", "--approve"});
  CHECK_THAT(last_request(server), contains("has now allowed " + asked.address));
  CHECK_THAT(user(0, {"resume", "last", "Again."}).out, contains("the pagethe page"));
  CHECK_THAT(user(0, {"show", "last"}).out, contains("approved " + asked.address + " for exec_command"));
}

TEST_CASE("a bad --allow-host is wrong usage") {
  const ModelServer server{script::say("Never.")};
  const User user(server);
  CHECK_THAT(user(2, {"run", "--allow-host", "https://a.invalid/", "Go."}).err,
             contains("--allow-host: ") && contains("only the host"));
  CHECK_THAT(user(2, {"run", "--backend", "unix-local", "--ask", "network", "Go."}).err,
             contains("can reach every host"));
}

TEST_CASE("the web preview example serves the agent's page until Enter is pressed") {
  const ModelServer server{exec("cd site; echo pony > index.html; python3 -m http.server 8000 > /dev/null 2>&1 &"),
                           script::say("Up.")};
  const User user(server);
  const Ended ended = user.shell(R"(mkfifo enter; exec 3<> enter
    ")" PADDOCK_BINARY_DIR R"(/bin/web_preview" <&3 | while read -r word url rest; do
      [ "$word" = Open ] || continue
      curl -fs --retry 60 --retry-delay 1 --retry-all-errors "$url"; echo >&3
    done)");
  INFO(ended.err);
  CHECK(ended.out == "pony\n");
}

}  // namespace program_test
