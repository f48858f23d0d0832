// The program and the demo on Anthropic's and Gemini's APIs, and how they choose an API.

#include <catch2/generators/catch_generators.hpp>

#include "program/user.hpp"

namespace program_test::vendors {
namespace {

struct Vendor {
  std::string api;
  std::string key_variable;
  std::string url_variable;
  std::string key;
  std::string header;
  std::string scheme;
  std::string path;  ///< How the targets of its requests begin.

  /// Sets the base URL as the vendor's SDK takes it, which is without a version.
  void point(User& user, const ModelServer& server) const {
    const std::string url = server.url();
    user.env[url_variable] = url_variable == "OPENAI_BASE_URL" ? url : url.substr(0, url.rfind('/'));
  }

  void set_up(User& user, const ModelServer& server) const {
    point(user, server);
    user.env[key_variable] = key;
  }
};

// These keys do not look like keys, so only the names of their variables get them masked.
Vendor openai() {
  return {"responses", "OPENAI_API_KEY", "OPENAI_BASE_URL", User::key, "authorization", "Bearer ", "/v1/responses"};
}
Vendor claude() {
  return {"anthropic", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "first0secret0of0this0user", "x-api-key",
          "",          "/v1/messages"};
}
Vendor claude_by_token() {
  return {"anthropic", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL", "second0secret0of0this0user", "authorization",
          "Bearer ",   "/v1/messages"};
}
Vendor gemini() {
  return {"gemini", "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL", "third0secret0of0this0user", "x-goog-api-key",
          "",       "/v1beta/models/"};
}

void check_no_key_in(const std::string& text) {
  for (const Vendor& vendor : {openai(), claude(), claude_by_token(), gemini()})
    CHECK_THAT(text, !contains(vendor.key));
}

/// Each request is in the vendor's API, and has its key in the right header, and no key anywhere else.
void check_requests(const ModelServer& server, const Vendor& vendor, std::size_t count) {
  CHECK(server.requests().size() == count);
  for (support::ReceivedRequest request : server.requests()) {
    CHECK(request.target.starts_with(vendor.path));
    CHECK(std::exchange(request.headers[vendor.header], "") == vendor.scheme + vendor.key);
    check_no_key_in(request.target + Json(request.headers).dump() + request.body);
    CHECK(request.json().contains("store") == (vendor.api == "responses"));
  }
}

std::vector<support::ServerStep> demo_script() {
  return {script::think("The code comes first.") + exec("cat ordinal.sh"),
          script::custom_call("apply_patch",
                              "*** Begin Patch\n*** Update File: ordinal.sh\n@@\n case \"$1\" in\n"
                              "+  *11 | *12 | *13) suffix=th ;;\n   *1) suffix=st ;;\n*** End Patch\n"),
          exec("sh tests/run.sh"), script::say("The teens take th.")};
}

/// The model that `doctor` settles on. It contacts no server.
std::string model_of(const User& user, Words flags = {}) {
  flags.insert(flags.begin(), {"doctor", "--json"});
  const Json findings = user(flags).json().at("findings");
  const auto found =
      std::find_if(findings.begin(), findings.end(), [](const Json& one) { return one["subject"] == "model"; });
  REQUIRE(found != findings.end());
  return found->dump();
}

}  // namespace

TEST_CASE("with one vendor's key, the program and the demo fix the demo's project on its API", "[acceptance]") {
  const Vendor vendor = GENERATE(claude(), gemini());
  CAPTURE(vendor.api);
  User user;
  user.env.erase("OPENAI_API_KEY");

  const ModelServer for_demo(demo_script());
  vendor.set_up(user, for_demo);
  const Ended demo = Running({.argv = {PADDOCK_BINARY_DIR "/bin/demo"}, .env = user.env}, Attached::files).wait();
  INFO(demo.out << demo.err);
  CHECK(demo.status == 0);
  CHECK_THAT(demo.out, contains("at " + vendor.url_variable) && contains("== After\n$ sh tests/run.sh\n    PASS"));
  check_requests(for_demo, vendor, 4);

  const ModelServer server(demo_script());
  vendor.set_up(user, server);
  fs::copy(PADDOCK_SOURCE_DIR "/examples/demo/project", user.project, fs::copy_options::recursive);
  CHECK_THAT(user(0, {"run", "--workspace", user.project, "Fix the test."}).out, contains("final The teens take th."));
  check_requests(server, vendor, 4);
  user(0, {"apply", "last"});
  user.cwd = user.project;
  CHECK(user.shell("sh tests/run.sh").status == 0);
}

TEST_CASE("a run keeps its API through a resume and a follow-up, and no key leaves the program") {
  const Vendor vendor = GENERATE(claude(), claude_by_token(), gemini());
  CAPTURE(vendor.key_variable);
  const ModelServer server{script::think("Look around.") + exec("env > seen.txt; env; cat leak.txt"),
                           script::say("Seen."), script::say("Again.")};
  const ModelServer other{script::say("Never asked.")};
  User user;
  for (const Vendor& one : {openai(), claude_by_token(), gemini()}) one.set_up(user, other);
  vendor.set_up(user, server);
  const support::TempDir host;
  write_file(host / "leak.txt", "It is " + vendor.key + ".\n");
  fs::create_symlink(host / "leak.txt", user.project / "leak.txt");

  std::string shown;
  const auto say = [&](int status, const Words& words) {
    const Ended ended = user(status, words);
    shown += ended.out + ended.err;
  };
  say(3, {"run", "--api", vendor.api, "--workspace", user.project, "--read", host.path(), "--ask", "shell", "Go."});
  user.env.erase(vendor.url_variable);
  user.env.erase(vendor.key_variable);
  user.env.erase("ANTHROPIC_AUTH_TOKEN");
  CHECK_THAT(user(2, {"resume", "last", "--approve"}).err, contains("began with " + vendor.url_variable));
  vendor.set_up(user, server);
  say(0, {"resume", "last", "--approve"});
  say(0, {"resume", "last", "Once more."});
  say(0, {"show", "last", "--json"});
  say(0, {"diff", "last"});

  CHECK(other.requests().empty());
  check_requests(server, vendor, 3);
  CHECK_THAT(last_request(server),
             contains("It is [redacted].") && contains("PATH=") && !contains(vendor.key_variable));
  CHECK_THAT(shown, contains("final Again.") && contains("+PATH="));
  check_no_key_in(shown);
  for (const auto& entry : fs::recursive_directory_iterator(user.state)) {
    CAPTURE(entry.path());
    if (!entry.is_symlink() && entry.is_regular_file()) check_no_key_in(read_file(entry.path()));
  }
  CHECK_THAT(user(2, {"run", "--env", vendor.key_variable, "Go."}).err, contains("never enters the sandbox"));
}

TEST_CASE("the keys that are set choose the API, and the program does not guess between two") {
  const ModelServer anthropic_server{script::say("One.")};
  const ModelServer gemini_server{script::say("Two."), script::say("Three.")};
  User user;
  claude().set_up(user, anthropic_server);
  gemini().set_up(user, gemini_server);
  CHECK_THAT(model_of(user), contains("gpt-"));
  user(0, {"run", "--model", "claude-opus-5", "Go."});
  check_requests(anthropic_server, claude(), 1);

  user.env.erase("OPENAI_API_KEY");
  CHECK_THAT(user(2, {"run", "Go."}).err, contains("--api anthropic or --api gemini"));
  CHECK_THAT(model_of(user, {"--api", "gemini"}), contains("gemini-"));
  CHECK_THAT(model_of(user, {"--api", "chat"}), contains("set OPENAI_API_KEY"));
  const Ended demo = Running({.argv = {PADDOCK_BINARY_DIR "/bin/demo"}, .env = user.env}, Attached::files).wait();
  CHECK_THAT(demo.out, contains("Both Anthropic's and Gemini's") && contains("bundled script"));

  user.env.erase("ANTHROPIC_API_KEY");
  user(0, {"run", "Go."});
  check_requests(gemini_server, gemini(), 1);

  user.env.erase("ANTHROPIC_BASE_URL");
  user.env.erase("GEMINI_API_KEY");
  user(0, {"run", "Go."});
  CHECK_FALSE(gemini_server.requests().at(1).headers.contains("x-goog-api-key"));

  user.env.erase("GOOGLE_GEMINI_BASE_URL");
  CHECK_THAT(user(2, {"run", "Go."}).err, contains("set OPENAI_API_KEY, ANTHROPIC_API_KEY or GEMINI_API_KEY"));
  CHECK_THAT(user(2, {"run", "--api", "anthropic", "Go."}).err, contains("set ANTHROPIC_API_KEY"));
}

TEST_CASE("a keyless server at OPENAI_BASE_URL is used, and gets no other vendor's key") {
  const ModelServer server{script::say("Done.")};
  const ModelServer other{script::say("Never asked.")};
  User user(server);
  user.env.erase("OPENAI_API_KEY");
  claude().set_up(user, other);
  user(0, {"run", "--model", "claude-opus-5", "Go."});
  CHECK(other.requests().empty());
  check_no_key_in(Json(server.requests().at(0).headers).dump());
}

}  // namespace program_test::vendors
