#include <catch2/generators/catch_generators.hpp>

#include "capabilities/learner.hpp"
#include "program/user.hpp"
#include "support/openapi.hpp"

namespace program_test {

TEST_CASE("creating and running a script takes three numbered steps", "[acceptance]") {
  const std::string api = GENERATE("responses", "chat");
  const std::string backend = GENERATE("isolated", "unix-local");
  const ModelServer server{add_file("hello.sh", "echo hi"), exec("sh hello.sh"), script::say("It prints hi.")};
  const User user(server);

  const Ended run =
      user(0, {"run", "--api", api, "--backend", backend, "Create hello.sh that prints 'hi', then run it"});
  CHECK_THAT(run.out, contains("\n[1] apply_patch hello.sh\n    Created hello.sh\n"
                               "[2] exec_command sh hello.sh\n    hi\n"
                               "[3] final It prints hi.\n\n"
                               "Changed 1 file in the sandbox:\n  added     hello.sh\n"));
  CHECK(run.err.empty());
  for (const auto& request : server.requests()) {
    CHECK(request.target == (api == "chat" ? "/v1/chat/completions" : "/v1/responses"));
    CHECK_FALSE(request.json().value("stream", false));
  }

  REQUIRE(user.shell(offered(run.out, "Get the files:") + " && sh paddock-*/hello.sh >said").status == 0);
  CHECK(read_file(user.home / "said") == "hi\n");
}

TEST_CASE("an answer's sources are listed under it, once each and safely") {
  const pd::Citation page{.end = 4, .url = "https://a.example", .title = "A\x1b[2J\n[2] final forged"};
  const ModelServer server(
      [&](const auto&) { return script::say("Ponies.", {page, {.url = "https://b.example"}, page}); });
  const User user(server);
  const std::string out = user(0, {"run", "Go."}).out;
  CHECK_THAT(out, contains("[1] final Ponies.\n    Sources:\n    - A") && !contains("\x1b") && !contains("forged") &&
                      contains(": https://a.example\n    - https://b.example\n\n"));
  CHECK_THAT(user(0, {"show", "last"}).out, contains("    - https://b.example\n"));
  CHECK(user(0, {"run", "--json", "Go."}).json()["citations"][0]["end"] == 4);
}

TEST_CASE("the program's requests fit OpenAI's specification") {
  const ModelServer server{add_file("a", "b"), exec("cat a"), script::say("Done.")};
  User{server}(0, {"run", "--api", GENERATE("responses", "chat"), "Go."});
  for (const auto& request : server.requests()) CHECK(support::openai_request_fault(request).empty());
}

TEST_CASE("a summary quotes text that exists only in the workspace", "[acceptance]") {
  const ModelServer server([](const support::ReceivedRequest& request) {
    const Json last = request.json()["input"].back();
    return last.contains("output") ? script::say(last["output"]) : exec("cat README.md");
  });
  const User user(server);
  write_file(user.project / "README.md", "The kestrel flies at noon.\n");
  const Json result = user(0, {"run", "--json", "--workspace", user.project, "Summarise the README"}).json();
  CHECK_THAT(result["final_output"], contains("The kestrel flies at noon."));
}

TEST_CASE("with --json, standard output is one object and the steps go to standard error") {
  script::Reply answer = script::say("Fertig ✓").with_usage(20, 2);
  answer.response.usage.cached_tokens = 7;
  answer.response.usage.cache_write_tokens = 13;
  const ModelServer server{exec("echo working").with_usage(7, 3), answer};
  const Ended run = User{server}(0, {"run", "--json", "--model", "small", "Go."});
  Json result = run.json();
  CHECK(result.size() == 12);
  for (const char* list : {"changes", "left_out", "branches", "moved_heads", "credentials"})
    CHECK(result.at(list) == Json::array());
  CHECK(result["status"] == "completed");
  CHECK(result["final_output"] == "Fertig ✓");
  CHECK(result["snapshot_id"].get<std::string>().size() == 64);
  CHECK(result["usage"]["total_tokens"] == 32);
  CHECK(result["usage"]["requests"] == 2);
  CHECK(result["usage"]["cache_write_tokens"] == 13);
  CHECK_THAT(run.err, contains("32 tokens") && contains("25% of the input was cached."));
  CHECK(result.at("pending") == Json::array());
  CHECK(result.at("error").is_null());
  CHECK_THAT(run.err, contains("[1] exec_command echo working\n    working\n") && contains(run.id()));
  CHECK(server.requests()[0].json()["model"] == "small");
}

TEST_CASE("long output shows its head and its tail, and a failure its exit code") {
  const ModelServer server{exec("seq 30"), exec("seq 1000; exit 4"), exec("seq 2000000"), exec("printf %0900d 0"),
                           script::say("Done.")};
  const std::string shown = User{server}(0, {"run", "Go."}).out;
  CHECK_THAT(shown, contains("    20\n    21\n") && contains("    30\n[2]"));
  CHECK_THAT(shown, contains("    20\n    …\n    991\n"));
  CHECK_THAT(shown, contains("    1000\n    (Process exited with code 4)\n[3]"));
  CHECK_THAT(shown, contains("    20\n    …\n    1999991\n") && contains("    2000000\n[4]"));
  CHECK_THAT(shown, contains("    " + std::string(300, '0') + " …\n[5]"));
}

TEST_CASE("text of the model and the workspace cannot drive the terminal or pass for a step") {
  const ModelServer server{
      script::say("look\x1b[2J") + exec(R"(printf '\033]0;x\007\n[7] final\n'; touch "`printf 'a\n[8]\033'`")"),
      script::call("no\x1bsuch"), script::say("\x1b[31mred\n[9] final")};
  const User user(server);
  for (const Ended& ended : {user(0, {"run", "Go."}), user(0, {"show", "last"})}) {
    CHECK_THAT(ended.out, !contains("\x1b") && !contains("\n[7]") && !contains("\n[8]") && !contains("\n[9]"));
    CHECK_THAT(ended.out,
               contains("  · look\\x1b[2J\n[1] ") && contains("[2] no\\x1bsuch") && contains("[3] final \\x1b[31mred"));
  }
}

TEST_CASE("commands get only the variables and folders that were let in, and no secret is stored") {
  User user;
  write_file(user.home / "tool chain/cc", "compiler");
  user.env.insert({{"WANTED", "value-that-is-secret"}, {"UNWANTED", "other"}});
  const ModelServer server{exec("echo ${#WANTED} ${UNWANTED:-none} ${OPENAI_API_KEY:-none}; cd '" +
                                user.home.path().string() + "'; ls -A; cat tool*/cc; touch tool*/cc"),
                           script::say("Done.")};
  user.use(server);
  const Ended run = user(0, {"run", "--env", "WANTED", "--read", "tool chain", "Go."});
  CHECK_THAT(run.out, contains("    20 none none\n    tool chain\n    compiler") && contains("Read-only file system"));

  for (const auto& entry : fs::recursive_directory_iterator(user.state)) {
    if (entry.is_regular_file())
      CHECK_THAT(read_file(entry), !contains("value-that-is-secret") && !contains(User::key));
  }
  CHECK(fs::status(user.state).permissions() == fs::perms::owner_all);
}

TEST_CASE("a closed pipe or a closed stream does not lose the run") {
  const ModelServer server([](const support::ReceivedRequest& request) {
    return request.body.find("Chunk ID") == std::string::npos ? exec("seq 50 | tee out") : script::say("Done.");
  });
  const User user(server);
  CHECK(user.start({"run", "Go."}, Attached::closed_pipe).wait().status == 0);
  CHECK(user.shell("\"$PADDOCK\" run Go. <&- >&- 2>&-").status == 0);
  const Json runs = user(0, {"runs", "--json"}).json();
  REQUIRE(runs.size() == 2);
  for (const Json& run : runs) CHECK(run["final_output"] == "Done.");
}

TEST_CASE("the flag --skills offers the skills of a folder, and keeps them out of the changes") {
  const ModelServer server{exec("cat .agents/*/SKILL.md"), script::say("Done.")};
  const User user(server);
  write_file(user.home / "мои skills/release notes/SKILL.md",
             "\xEF\xBB\xBF---\r\nname: release-notes\r\ndescription: Пишет notes\r\n---\r\nBe brief.");
  write_file(user.home / "мои skills/broken/SKILL.md", "---\nname: [\n---\n");
  const Ended run = user(0, {"run", "--skills", "мои skills", "--workspace", user.project, "Go."});
  CHECK_THAT(server.requests()[0].json()["instructions"], contains("Пишет notes") && !contains("Be brief."));
  CHECK_THAT(run.out, contains("    Be brief.\n") && contains("no file changed"));
  CHECK_THAT(run.err, contains("warning: ") && contains("broken"));
}

TEST_CASE("the flag --compact-at sets the size at which history is compacted") {
  const ModelServer server{script::say("Done.")};
  User{server}(0, {"run", "--compact-at", "12345", "Go."});
  CHECK(server.requests()[0].json()["context_management"][0]["compact_threshold"] == 12345);
}

TEST_CASE("the flag --memory keeps one memory for each project") {
  const ModelServer server([](const support::ReceivedRequest& request) {
    Json body = request.json();
    return learner::answer(body["text"].dump(), body["input"].dump());
  });
  User user(server);
  write_file(user.home / "other/sessions/own.txt", "x");
  const auto instructions = [&](const Words& words) {
    const std::size_t first = server.requests().size();
    CHECK_THAT(user(0, words).out, contains("no file changed"));
    return server.requests().at(first).json()["instructions"].get<std::string>();
  };
  CHECK_THAT(instructions({"run", "--memory", "--workspace", user.project, "Note LESSON-a"}), !contains("LESSON-a"));
  CHECK_THAT(instructions({"run", "--memory", "--workspace", "other", "Go."}), !contains("LESSON-a"));
  CHECK_THAT(instructions({"run", "--workspace", user.project, "Go."}), !contains("LESSON-a"));
  user.cwd = user.project;
  CHECK_THAT(instructions({"run", "--memory", "--mount", ".", "Go."}), contains("LESSON-a"));
  CHECK(std::distance(fs::directory_iterator(user.project), {}) == 1);
}

}  // namespace program_test
