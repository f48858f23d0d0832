#include "program/user.hpp"

namespace program_test {

/// It is refused in the same words with and without --json.
void check_refused(const User& user, Words words, const std::string& complaint) {
  CAPTURE(words);
  const Ended plain = user(2, words);
  CHECK(plain.out.empty());
  CHECK_THAT(plain.err, contains(complaint));
  words.insert(words.begin() + (words.empty() ? 0 : 1), "--json");
  const Json json = user(2, words).json();
  CHECK(json.size() == 7);
  CHECK(json["status"] == "failed");
  CHECK_THAT(json["error"], contains(complaint));
}

TEST_CASE("a wrong command line names its fault, and starts nothing") {
  const ModelServer server{script::say("Never asked.")};
  const User user(server);
  check_refused(user, {}, "give a command");
  check_refused(user, {"walk"}, "there is no command 'walk'");
  check_refused(user, {"run"}, "TASK is required");
  check_refused(user, {"run", " \n"}, "the task is empty");
  check_refused(user, {"run", "fix", "it"}, "Put the whole text in quotes");
  check_refused(user, {"run", "--wrokspace", ".", "Go."}, "there is no flag '--wrokspace'");
  check_refused(user, {"run", "--workspace", "absent", "Go."}, "--workspace 'absent': No such file");
  check_refused(user, {"run", "--workspace", "", "Go."}, "--workspace ''");
  check_refused(user, {"run", "--mount", user.project / "notes.txt", "Go."}, "it is not a folder");
  check_refused(user, {"run", "--skills", "absent", "Go."}, "--skills 'absent'");
  check_refused(user, {"run", "--read", "absent", "Go."}, "--read 'absent'");
  check_refused(user, {"run", "--workspace", user.project, "--mount", user.project, "Go."}, "excludes");
  check_refused(user, {"run", "--from", "abcdef", "--mount", user.project, "Go."}, "excludes");
  check_refused(user, {"run", "--backend", "local", "--mount", user.project, "Go."}, "--mount does not go with");
  check_refused(user, {"run", "--backend", "cloud", "Go."}, "the backends are isolated (the default), ");
  check_refused(user, {"run", "--api", "grpc", "Go."}, "--api");
  check_refused(user, {"run", "--ask", "all", "Go."}, "--ask");
  check_refused(user, {"run", "--max-turns", "0", "Go."}, "--max-turns");
  check_refused(user, {"run", "--compact-at", "20k", "Go."}, "--compact-at");
  check_refused(user, {"run", "--env", "ABSENT", "Go."}, "--env 'ABSENT'");
  check_refused(user, {"run", "--env", "OPENAI_API_KEY", "Go."}, "never enters the sandbox");
  check_refused(user, {"run", "--env", "TOKEN=hunter2", "Go."}, "only a name");
  check_refused(user, {"run", "--env", "HOME,ABSENT", "Go."}, "--env 'ABSENT'");
  check_refused(user, {"run", "--env", "HOME,OPENAI_API_KEY", "Go."}, "never enters the sandbox");
  check_refused(user, {"run", "--allow-host", "https://pkg.test", "Go."}, "give only the host, as in pkg.test");
  check_refused(user, {"run", "--allow-host", "http://pkg.test:81/a", "Go."}, "as in pkg.test:81");
  check_refused(user, {"run", "--allow-host", "https://me:12/3@pkg.test", "Go."}, "as in example.org");
  check_refused(user, {"run", "--exclude", "build", "Go."}, "--exclude requires --workspace");
  check_refused(user, {"run", "--workspace", user.project, "--exclude", "", "Go."}, "it is empty");
  check_refused(user, {"run", "--workspace", user.project, "--exclude", "a\nb", "Go."}, "one pattern a flag");
  check_refused(user, {"run", "--state", "", "Go."}, "--state");
  check_refused(user, {"resume", "abc", "--approve", "--reject"}, "excludes");
  check_refused(user, {"resume", "abc", "--call", "x"}, "--call needs");
  CHECK_THAT(user(2, {"run", "--env", "TOKEN=hunter2", "Go."}).err, !contains("hunter2"));

  fs::create_directory(user.home / "caf\xE9");
  check_refused(user, {"run", "--workspace", "caf\xE9", "Go."}, "not UTF-8");
  CHECK(server.requests().empty());
  CHECK_FALSE(fs::exists(user.state));
}

TEST_CASE("a missing key, run or snapshot is named") {
  User user;
  for (const char* command : {"resume", "show", "apply", "diff"}) check_refused(user, {command, "abc"}, "no run 'abc'");
  check_refused(user, {"show", "last"}, "no run 'last'");
  check_refused(user, {"show", "../store"}, "no run '../store'");
  check_refused(user, {"export", "0123456789", "out"}, "no snapshot or run '0123456789'");
  check_refused(user, {"diff", "012345", "abcdef"}, "no snapshot or run '012345'");
  CHECK(user(0, {"runs", "--json"}).json() == Json::array());

  user.env["OPENAI_BASE_URL"] = "127.0.0.1 8080";
  check_refused(user, {"run", "Go."}, "OPENAI_BASE_URL");
  user.env.erase("OPENAI_BASE_URL");
  user.env.erase("OPENAI_API_KEY");
  check_refused(user, {"run", "Go."}, "set OPENAI_API_KEY");
}

TEST_CASE("a missing bubblewrap is named, and the run goes on once it is there") {
#ifdef PADDOCK_BWRAP_PATH
  SKIP("this build has the path of its own bubblewrap");
#endif
  const ModelServer server{script::say("Done.")};
  User user(server);
  const std::string path = std::exchange(user.env["PATH"], user.project);
  CHECK_THAT(user(1, {"run", "--json", "Go."}).json()["error"], contains("Install the package bubblewrap"));
  user.env["PATH"] = path;
  CHECK_THAT(user(0, {"resume", "last"}).out, contains("[1] final Done."));
}

TEST_CASE("a state folder that the sandbox could see is refused") {
  const ModelServer server{script::say("Done.")};
  const User user(server);
  const std::string complaint = "could see the state folder";
  for (const char* flag : {"--workspace", "--mount", "--read"}) {
    check_refused(user, {"run", flag, user.project, "--state", user.project / "new/state", "Go."}, complaint);
    check_refused(user, {"run", flag, ".", "Go."}, complaint);
  }
  CHECK_FALSE(fs::exists(user.project / "new"));

  fs::create_directories(user.home / "elsewhere/runs");
  fs::create_directory_symlink(user.project, user.home / "alias");
  fs::create_directory_symlink(user.home / "elsewhere", user.project / "link");
  check_refused(user, {"run", "--mount", user.project, "--state", "alias/state", "Go."}, complaint);
  check_refused(user, {"run", "--mount", user.project, "--state", user.project / "link", "Go."}, complaint);
  check_refused(user, {"run", "--read", "elsewhere/runs", "--state", "elsewhere", "Go."}, complaint);

  user(0, {"run", "--mount", user.project, "--state", user.project.string() + "-state", "Go."});
}

TEST_CASE("the state folder is under XDG_STATE_HOME, and --state may come before the command") {
  const ModelServer server{script::say("Done.")};
  User user(server);
  user.env["XDG_STATE_HOME"] = user.home / "xdg";
  user(0, {"run", "--backend", "unix_local", "--", "--json"});
  user.env.erase("XDG_STATE_HOME");
  CHECK_THAT(user(0, {"runs"}).out, contains("no runs"));
  CHECK_THAT(user(0, {"--state", "xdg/paddock", "runs"}).out, contains("completed  --json\n"));
  CHECK_THAT(user(1, {"runs", "--state", user.project / "notes.txt"}).err, contains("notes.txt': Not a directory"));
}

TEST_CASE("every command and flag that the help gives is in the manual") {
  const User user;
  const std::string manual = read_file(PADDOCK_SOURCE_DIR "/docs/program.md");
  const std::string overview = user(0, {"--help"}).out;
  for (const std::string command : {"run", "resume", "runs", "show", "apply", "diff", "export", "gc", "doctor"}) {
    CHECK_THAT(overview, contains("\n  " + command + " "));
    const std::string help = user(0, {command, "--help"}).out;
    CHECK_THAT(help, contains("--state DIR") && contains("--json"));
    for (auto at = help.find(" --"); at != std::string::npos; at = help.find(" --", at + 1)) {
      CHECK_THAT(manual, contains(help.substr(at + 1, help.find_first_of(", \n", at + 1) - at - 1)));
    }
  }
  CHECK(user(0, {"run", "--help", "--json"}).json()["status"] == "completed");
}

}  // namespace program_test
