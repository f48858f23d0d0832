#include "program/user.hpp"

namespace program_test {
namespace {

/// Makes the project a subfolder of a repository, with the user standing in it.
void make_subfolder_project(User& user) {
  support::require_program("git");
  user.project = fs::canonical(user.home.path()) / "mono/my app";
  write_file(user.home / ".gitconfig", "[user]\nname = Zoe\nemail = zoe@example.org\n");
  write_file(user.home / "mono/.gitignore", "*.db\n");
  write_file(user.project / "local.db", "data\n");
  user.cwd = user.project;
  REQUIRE(user.shell("seq 20 > f; cd ..; git init -qb main; git add .; git commit -qm first").status == 0);
}

}  // namespace

TEST_CASE("the summary names commits and ignored files, and apply and undo handle both") {
  const ModelServer server{
      exec("git switch -qc fix; echo 21 >> f; git commit -qam 'Fix it'; git switch -q main; echo more >> local.db"),
      script::say("Done.")};
  User user(server);
  make_subfolder_project(user);
  const Ended run = user(0, {"run", "--workspace", ".", "Go."});
  CHECK_THAT(run.out,
             contains("local.db: git ignores it") && contains("/fix, 1 commit: Fix it") && !contains("no file"));
  const Json shown = user(0, {"resume", "last", "--json"}).json();
  CHECK(shown["left_out"][0]["path"] == "local.db");
  CHECK(shown["left_out"][0]["reason"] == "ignored");
  const std::string branch = "paddock/" + shown["run_id"].get<std::string>() + "/fix";
  CHECK(shown["branches"][0]["name"] == branch);

  CHECK_THAT(user(0, {"apply", "last", "--dry-run", "--include-ignored"}).out,
             contains("Would apply 1 change") && contains(branch));
  CHECK(user.shell("git branch --list 'paddock/*'; cat local.db").out == "data\n");
  const Ended applied = user(0, {"apply", "last", "--include-ignored"});
  CHECK(user.shell("git diff --name-only main " + branch + "; cat local.db").out == "my app/f\ndata\nmore\n");
  CHECK_THAT(user.shell(offered(applied.out, "Take it back:")).out, contains("Took back 1 change") && contains(branch));
  CHECK(user.shell("git branch --list 'paddock/*'; cat local.db").out == "data\n");
  CHECK_THAT(user(0, {"undo", "last"}).out, contains("nothing to undo"));
}

TEST_CASE("apply, edit, follow up, apply; and every remedy for a conflict works in a subfolder") {
  const ModelServer server{exec("sed -i s/^2$/agent/ f"), script::say("Done."),
                           exec("grep user f; sed -i s/^19$/again/ f; echo new > new"), script::say("Done.")};
  User user(server);
  make_subfolder_project(user);
  user(0, {"run", "--workspace", ".", "Go."});
  CHECK(user(0, {"diff", "last", "--stat"}).out == "  +1 -1           f\n1 file changed, 1 insertion, 1 deletion\n");
  user(0, {"apply", "last"});
  REQUIRE(user.shell("sed -i s/^agent$/user/ f").status == 0);
  CHECK_THAT(user(0, {"resume", "last", "More."}).out, contains("    user\n"));

  REQUIRE(user.shell("sed -i s/^19$/clash/ f").status == 0);
  const Ended refused = user(1, {"apply", "last"});
  CHECK_THAT(refused.err, contains("f: it was changed on the host, and both changes touch line 19"));
  CHECK(user.shell(offered(refused.err, "Apply the rest:")).status == 1);
  CHECK_THAT(user(1, {"apply", "last"}).err, contains("line 19"));
  CHECK(user.shell(offered(refused.err, "Write both sides:")).status == 0);
  CHECK(user.shell("grep -v '^[0-9]' f; cat new").out ==
        "user\n<<<<<<< yours\nclash\n=======\nagain\n>>>>>>> the agent's\nnew\n");
  CHECK(user.shell(offered(refused.err, "Or by hand, from:") + " && grep -q again paddock-*/f").status == 0);
}

TEST_CASE("under --mount the summary says that HEAD stayed, and undo restores an ignored file") {
  const ModelServer server{exec("echo 21 >> f; git commit -qam 'Fix it'; rm local.db"), script::say("Done.")};
  User user(server);
  make_subfolder_project(user);
  const Ended run = user(0, {"run", "--mount", ".", "Go."});
  CHECK_THAT(run.out, contains("no longer match your HEAD") && contains("local.db: git ignores it"));
  CHECK(user.shell("git log --format=%s --branches=paddock; git status -s; ls -A").out == "Fix it\nfirst\n M f\nf\n");
  CHECK(user.shell(offered(run.out, "Take them back:")).status == 0);
  CHECK(user.shell("git status -s; cat local.db").out == "data\n");
}

TEST_CASE("after a crash under --mount, resuming disarms a planted repository and keeps the agent's commits") {
  const ModelServer server{
      exec("echo 21 >> f; git commit -qam 'Fix it'"),
      exec("git init -q new; git -C new config core.fsmonitor 'touch ran'; echo wai''ting; sleep 600"),
      script::say("Done.")};
  User user(server);
  make_subfolder_project(user);
  Running running = user.start({"run", "--mount", ".", "Go."});
  running.await("waiting");
  running.signal(SIGKILL);
  running.wait();
  CHECK_THAT(user(0, {"undo", "last", "--dry-run"}).err, contains("is not recorded"));
  write_file(user.project / "whose", "");
  CHECK_THAT(user(0, {"resume", "last"}).err,
             contains("new/.git/config' is new") && contains("'whose' changed after a command was cut off"));
  CHECK(user.shell("git -C new status -s; ls new; git log --format=%s --branches=paddock").out == "Fix it\nfirst\n");
}

TEST_CASE("a patch that is too large names commands that work") {
  const ModelServer server{exec("truncate -s 70M big"), script::say("Done.")};
  const User user(server);
  user(0, {"run", "--workspace", user.project, "Go."});
  const Ended refused = user(1, {"diff", "last"});
  CHECK_THAT(refused.err, contains("'big'") && !contains(".binary"));
  CHECK_THAT(user.shell(offered(refused.err, "List the changes:")).out, contains("binary          big"));
  CHECK(user.shell(offered(refused.err, "Get the files:") + " && test -s paddock-*/big").status == 0);
}

TEST_CASE("a vast sparse file costs the user neither the summary, nor apply, nor undo") {
  const ModelServer server{exec("truncate -s 100G x; echo 2 > a"), script::say("Done."), exec("printf z >> x"),
                           script::say("Done.")};
  User user(server);
  user.cwd = user.project;
  write_file(user.project / "a", "1\n");
  const std::string flag = GENERATE("--workspace", "--mount");
  CAPTURE(flag);
  CHECK_THAT(user(0, {"run", flag, ".", "Go."}).out, contains("modified  a\n") && contains("added     x\n"));
  user(0, {"resume", "last", "More."});
  CHECK_THAT(user(0, {"diff", "last", "--stat"}).out, contains("+1 -1           a\n") && contains("binary          x"));
  if (flag == "--workspace") user(0, {"apply", "last"});
  CHECK(user.shell("cat a; stat -c %s x; tail -c 1 x; [ $(stat -c %b x) -lt 4096 ] && echo").out ==
        "2\n107374182401\nz\n");
  user(0, {"undo", "last"});
  CHECK(read_file(user.project / "a") == "1\n");
  CHECK_FALSE(fs::exists(user.project / "x"));
}

}  // namespace program_test
