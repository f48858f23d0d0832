#include "program/user.hpp"
#include "support/bwrap.hpp"

namespace program_test::doctor {

void write_program(const fs::path& file, const std::string& script) {
  write_file(file, "#!/bin/sh\n" + script + "\n");
  fs::permissions(file, fs::perms::owner_all);
}

/// The last one on the subject.
Json finding(const Ended& ended, const std::string& subject) {
  const Json findings = ended.json().at("findings");
  const auto found =
      std::find_if(findings.rbegin(), findings.rend(), [&](const Json& one) { return one["subject"] == subject; });
  REQUIRE(found != findings.rend());
  return *found;
}

TEST_CASE("doctor says that a run can work, asks no server and shows no secret") {
  const ModelServer server{script::say("Never asked.")};
  const User user(server);
  const Ended ended = user(0, {"doctor", "--json", "--model", "small"});
  for (const char* subject : {"user_namespaces", "apparmor", "bubblewrap", "sandbox", "git", "model"}) {
    CHECK(finding(ended, subject)["status"] == "ok");
  }
  CHECK(finding(ended, "cgroups")["status"] != "failed");
  CHECK_THAT(finding(ended, "bounds")["detail"], contains("MiB of memory, held by a watchdog"));
  CHECK_THAT(ended.err, contains("small") && contains("A run can work."));
  CHECK_THAT(ended.out + ended.err, !contains(User::key));
  CHECK(server.requests().empty());
  CHECK(fs::is_empty(user.state / "sandboxes"));
}

TEST_CASE("doctor warns of a low limit on inotify's watches") {
  support::require_program("unshare");
  // The limit is that of a user namespace which this test makes. No sandbox can start there, which must not hang.
  const Ended ended = User().shell(
      "unshare --user --map-root-user sh -c 'echo 77 > /proc/sys/user/max_inotify_watches && $PADDOCK doctor --json'");
  INFO(ended.err);
  const Json inotify = finding(ended, "inotify");
  CHECK(inotify["status"] == "warning");
  CHECK_THAT(inotify["detail"], contains(" 77 folders"));
  CHECK_THAT(inotify["remedy"], contains("max_user_watches"));
}

TEST_CASE("doctor gives the remedy for each fault") {
  User user;
  write_program(user.home / "bin/git", "echo git version 2.9.5");
  write_program(user.home / "bin/node", "");
  user.env["PATH"].insert(0, (user.home / "bin:").native());
  const Ended warned = user(0, {"doctor", "--json"});
  CHECK_THAT(finding(warned, "git")["remedy"], contains("2.31"));
  CHECK_THAT(warned.err, contains("do not get your node"));

  CHECK_THAT(user(1, {"doctor", "--state", user.project / "notes.txt"}).out, contains("choose another with --state"));
  user.env["OPENAI_BASE_URL"] = "http://me:hunter2@bad host/v1?key=hunter2";
  const Ended bad_url = user(1, {"doctor", "--json"});
  CHECK_THAT(bad_url.out + bad_url.err, contains("OPENAI_BASE_URL") && !contains("hunter2"));
  user.env.erase("OPENAI_BASE_URL");
  user.env.erase("OPENAI_API_KEY");
  const Ended no_key = user(1, {"doctor", "--json"});
  CHECK(no_key.json()["status"] == "failed");
  CHECK_THAT(finding(no_key, "model")["remedy"], contains("set OPENAI_API_KEY"));
}

TEST_CASE("a bubblewrap that fails gives way to the next, and the last resort is an AppArmor profile") {
#ifdef PADDOCK_BWRAP_PATH
  SKIP("this build has the path of its own bubblewrap");
#endif
  User user;
  const std::string real = "PATH='" + user.env["PATH"] + "' exec " + support::bwrap;
  write_program(user.home / "early/bwrap", "echo 'bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted' >&2");
  write_program(user.home / "late/bwrap", real + " --ro-bind /absent /absent \"$@\"");
  write_program(user.home / "good/bwrap", real + " \"$@\"");
  user.env["PATH"] = (user.home / "early:").native() + (user.home / "late").native();
  const Ended blocked = user(1, {"doctor", "--json"});
  CHECK_THAT(finding(blocked, "apparmor")["remedy"], contains("early/bwrap\" flags=(unconfined) {\n  userns,") &&
                                                         contains("/bin/paddock\" flags=") &&
                                                         contains("apparmor_parser") && !contains("sysctl"));

  user.env["PATH"] += ":" + (user.home / "good").native();
  CHECK(finding(user(0, {"doctor", "--json"}), "sandbox")["status"] == "ok");
  user.env["PATH"] = user.project;
  CHECK_THAT(finding(user(1, {"doctor", "--json"}), "bubblewrap")["remedy"], contains("install bubblewrap"));
}

}  // namespace program_test::doctor
