#include "user.hpp"

namespace program_test {

TEST_CASE("an ignored .env reaches neither the model nor the state folder, on a follow-up too") {
  const std::string search = "grep -r DATABASE_URL .; . ./.env && echo start$((1))ed";
  const ModelServer server{exec(search), script::say("Done."), exec(search + "; cat late/.env && git status -s"),
                           script::say("Done.")};
  User user(server);
  user.cwd = user.project;
  write_file(user.project / ".env", "DATABASE_URL=postgres://me:pa55w0rd@db/app\n");
  write_file(user.project / ".env.example", "DATABASE_URL=an-example\n");
  write_file(user.project / ".gitignore", "/.env\n");
  const std::string commit = "git -c user.name=a -c user.email=a@example.com commit -qam ";
  REQUIRE(user.shell("git init -q && git add . && " + commit + "first").status == 0);
  const std::string flag = GENERATE("--workspace", "--mount");
  CAPTURE(flag);

  const Ended run = user(0, {"run", flag, ".", "Go."});
  CHECK_THAT(run.out + run.err, contains("'.env' is withheld") && contains("--reveal") && !contains("pa55w0rd"));
  CHECK_THAT(last_request(server), contains("an-example") && contains("start1ed") && contains("withheld: '.env'"));

  write_file(user.project / "late/.env", "DATABASE_URL=pa55w0rd-2\n");
  write_file(user.project / ".env", "DATABASE_URL=pa55w0rd-3\n");
  REQUIRE(user.shell("git add -f .env late && git reset -q && " + commit + "second --allow-empty").status == 0);
  const Ended again = user(0, {"resume", "last", "More."});
  CHECK_THAT(again.out + again.err, contains("'late/.env'") && !contains("No such file") && !contains("??"));
  CHECK_THAT(last_request(server), contains("'late/.env'") && !contains("pa55w0rd"));

  user(0, {"export", "last", user.home / "out"});
  user.cwd = user.home.path();
  CHECK_THAT(user.shell("grep -rah -e pa55w0rd -e an-example .local out | tr -d '\\0'; git -C out cat-file "
                        "--batch-all-objects --batch")
                 .out,
             contains("an-example") && !contains("pa55w0rd"));
  user(0, {"apply", "last"});
  CHECK(read_file(user.project / ".env") == "DATABASE_URL=pa55w0rd-3\n");
}

TEST_CASE("the flag --reveal lets files in, also after a resume") {
  const std::string show = "echo files: $(cat .env a/.env b/.env c/.env)";
  const ModelServer server{script::say("Done."), exec(show), script::say("Done.")};
  User user(server);
  write_file(user.project / ".env", "top");
  write_file(user.project / "a/.env", "A");
  write_file(user.project / "b/.env", "B");
  write_file(user.project / "c/.env", "C");
  const std::string flag = GENERATE("--workspace", "--mount");
  user(0, {"run", flag, user.project, "--reveal", ".env", "--reveal=my проект/a/.env", "--reveal", user.project / "b/",
           "Go."});
  CHECK_THAT(user(0, {"resume", "last", "More."}).out, contains("files: topAB\n"));

  write_file(user.home / "outside", "x");
  for (const char* path : {"absent", "../outside", "outside"}) {
    CHECK_THAT(user({"run", flag, user.project, "--reveal", path, "Go."}).err, contains("no such file or folder in"));
  }
  CHECK_THAT(user({"run", "--reveal", ".env", "Go."}).err, contains("needs --workspace or --mount"));
}

}  // namespace program_test
