#include "support/loopback_server.hpp"
#include "user.hpp"

namespace program_test {

/// Tells who has the token, and echoes what it was given.
struct TokenSite {
  static constexpr const char* token = "tok_3Jd8-canary-Qp52xRt7";

  support::LoopbackServer server{[](support::Peer& peer) {
    const auto request = peer.read_request();
    if (!request) return;
    const std::string& given = request->headers.at("x-key");
    peer.respond(200, (given == token ? "ada has " : "nobody has ") + given);
  }};
  std::string address = server.url().substr(7);
  std::string fetch = "curl -sS -H \"X-Key: $API_TOKEN\" " + server.url();
};

TEST_CASE_METHOD(TokenSite, "a --secret works in a run and its resume, and is stored nowhere") {
  const ModelServer model{exec(fetch + "/v1/user; env"), script::say("First."),
                          exec(fetch + "/v1/user; " + fetch + "/admin; " + fetch + "/v1 -X DELETE"),
                          script::say("Second.")};
  User user(model);
  user.env["API_TOKEN"] = std::string(token) + "\r\n";
  user(0, {"run", "--secret", "API_TOKEN=get, HEAD " + address + "/v1", "Go."});
  CHECK_THAT(last_request(model), contains("ada has ****") && contains("API_TOKEN=paddock-placeholder-") &&
                                      !contains("Commands have no network"));

  user.env.erase("API_TOKEN");
  CHECK_THAT(user(2, {"resume", "last", "Again."}).err, contains("API_TOKEN") && contains("never stored"));
  user(0, {"show", "last"});
  user.env["API_TOKEN"] = token;
  CHECK_THAT(user(0, {"resume", "last", "Again."}).out, contains("ada has ****"));
  CHECK_THAT(last_request(model), contains("may be sent only to " + address + " (only GET, HEAD; only under /v1)"));
  CHECK(server.connections() == 2);

  for (const auto& request : model.requests()) CHECK_THAT(request.body, !contains(token));
  const auto stored = [&](const std::string& text) {
    return std::ranges::any_of(fs::recursive_directory_iterator(user.state), [&](const fs::directory_entry& entry) {
      return entry.is_regular_file() && read_file(entry).find(text) != std::string::npos;
    });
  };
  CHECK(stored("ada has"));
  CHECK(!stored(token));
}

TEST_CASE_METHOD(TokenSite, "a bad --secret is wrong usage, and is not quoted") {
  const ModelServer model{script::say("Never.")};
  User user(model);
  user.env["API_TOKEN"] = token;
  const auto refusal = [&](Words words) {
    words.insert(words.begin(), {"run", "Go.", "--secret"});
    const std::string said = user(2, words).err;
    CHECK_THAT(said, !contains(token));
    return said;
  };
  CHECK_THAT(refusal({token}), contains("the name of a variable and a host"));
  CHECK_THAT(refusal({std::string("API_TOKEN=") + token}), contains("write the host after"));
  CHECK_THAT(refusal({std::string("UNSET=") + token}), contains("no such variable"));
  CHECK_THAT(refusal({"API_TOKEN=https://a.invalid"}), contains("without https://"));
  CHECK_THAT(refusal({"API_TOKEN=a.invalid:0"}), contains("bad host"));
  CHECK_THAT(refusal({"API_TOKEN=a.invalid/v1/../v2"}), contains("has the path"));
  CHECK_THAT(refusal({"API_TOKEN=a.invalid", "--env", "API_TOKEN"}), contains("ordinary variable"));
  CHECK_THAT(refusal({"API_TOKEN=a.invalid", "--backend", "local"}), contains("isolated or docker"));
  CHECK(model.requests().empty());
}

TEST_CASE("commands go through the user's proxy, which is given names only when the user says so") {
  const support::LoopbackServer upstream([](support::Peer& peer) {
    if (const auto request = peer.read_request()) peer.respond(200, "fetched " + request->target);
  });
  // A label of this length cannot be put in a DNS query, so looking it up fails at once and asks nobody.
  const std::string host = std::string(64, 'a') + ".invalid";
  const ModelServer model{exec("curl -sS http://" + host), script::say("One."), exec("curl -sS http://" + host),
                          script::say("Two.")};
  User user(model);
  user.env["http_proxy"] = upstream.url();
  user.env["no_proxy"] = "127.0.0.1";
  user(0, {"run", "--allow-host", host, "Go."});
  CHECK_THAT(last_request(model), contains("--upstream-resolves-names"));
  CHECK(upstream.connections() == 0);
  user(0, {"run", "--allow-host", host, "--upstream-resolves-names", "Go."});
  CHECK_THAT(last_request(model), contains("fetched http://" + host));
}

TEST_CASE_METHOD(TokenSite, "the secrets example uses a token that the model never sees") {
  const ModelServer model{exec(fetch + "/user"), script::say("It is Ada's.")};
  User user(model);
  user.env["API_TOKEN"] = token;
  CHECK(user.shell("'" PADDOCK_BINARY_DIR "/bin/secrets' " + server.url()).out == "It is Ada's.\n");
  CHECK_THAT(last_request(model), contains("ada has ****") && !contains(token));
}

}  // namespace program_test
