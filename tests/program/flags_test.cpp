#include "program/user.hpp"

namespace program_test::flags {

void install_editable(const fs::path& venv, const fs::path& sources) {
  write_file(venv / "pyvenv.cfg", "home = /usr/bin\n");
  write_file(venv / "lib/python3.11/site-packages/__editable__.app-1.0.pth", sources.string() + "\r\n");
}

TEST_CASE("the flag --exclude leaves paths out, on a follow-up too, and the model is told") {
  const ModelServer server{exec("echo files: $(find . -type f | sort)"), script::say("Done."), script::say("Again.")};
  const User user(server);
  for (const char* name : {"data/big", "a.log", "keep.log", "sub/top", "top", "whole", "x"}) {
    write_file(user.project / name, "text\n");
  }
  const Ended run =
      user(0, {"run", "--workspace", user.project, "--exclude", "data/", "--exclude=*.log", "--exclude", "!keep.log",
               "--exclude", "./top", "--exclude", user.project / "whole", "--exclude", "[x,y]", "Go."});
  CHECK_THAT(run.out, contains("files: ./keep.log ./notes.txt ./sub/top\n"));
  user(0, {"resume", "last", "More."});
  CHECK_THAT(last_request(server), contains("data/ '*.log'") && contains("--read PATH") && contains("--env NAME") &&
                                       contains("--allow-host HOST") && contains("Commit only when"));
  user(0, {"apply", "last"});
  CHECK(fs::exists(user.project / "data/big"));
}

TEST_CASE("a tilde is the home folder in every path, and --env takes a list") {
  const ModelServer server{exec("echo $A $B $C; cat $TOOL"), script::say("Done."), script::say("Done.")};
  User user(server);
  write_file(user.home / "tool", "a tool\n");
  fs::create_directories(user.home / "skills");
  user.cwd = user.project;
  user.env.insert({{"A", "1"}, {"B", "2"}, {"C", "3"}, {"TOOL", user.home / "tool"}});
  const Ended run = user(0, {"run", "--workspace=~/my проект", "--state=~/s", "--read=~/tool", "--skills=~/skills",
                             "--env", "A,B, C", "--env=TOOL", "Go."});
  CHECK_THAT(run.out, contains("1 2 3\n") && contains("a tool\n"));
  user(0, {"run", "--mount=~/my проект", "--state=~/s", "Go."});
  user(0, {"--state=~/s", "export", "last", "~/out"});
  CHECK(read_file(user.home / "out/notes.txt") == "one\n");
  CHECK_FALSE(fs::exists(user.project / "~"));
}

TEST_CASE("`last` is the newest run of the current folder") {
  const ModelServer server{add_file("a.txt", "a"), script::say("A."), add_file("b.txt", "b"), script::say("B."),
                           script::say("C.")};
  User user(server);
  const auto last_in = [&](const fs::path& folder) {
    fs::create_directories(user.cwd = user.home / folder.native());
    return user(0, {"show", "last", "--json"}).id();
  };
  for (const char* folder : {"repo/a/src", "repo/a2", "c"}) fs::create_directories(user.home / folder);
  const std::string a = user(0, {"run", "--json", "--workspace", "repo/a", "Go."}).id();
  const std::string b = user(0, {"run", "--json", "--workspace", "repo/a2", "Go."}).id();
  user.cwd = user.home / "c";
  const std::string c = user(0, {"run", "--json", "Go."}).id();

  CHECK(last_in(".") == b);
  CHECK(last_in("c") == c);
  CHECK(last_in("elsewhere") == c);
  CHECK(last_in("repo") == b);
  CHECK(last_in("repo/a2") == b);
  CHECK(last_in("repo/a") == a);
  CHECK(last_in("repo/a/src") == a);
  user(0, {"apply", "last"});
  CHECK(fs::exists(user.home / "repo/a/a.txt"));
  CHECK(fs::is_empty(user.home / "repo/a2"));
}

TEST_CASE("a copy whose tests would run the original is refused") {
  const ModelServer server{script::say("Done."), script::say("Done.")};
  User user(server);
  const Words local{"run", "--backend", "local", "--workspace", user.project, "Go."};
  const auto names_isolated = contains("would run the original, not the agent's edits. Use --backend isolated");

  SECTION("an editable install in the project") {
    install_editable(user.project / ".venv", user.project / "src");
    CHECK_THAT(user(2, local).err, names_isolated && contains("an editable install"));
    const std::string first = user(0, {"run", "--json", "--workspace", user.project, "Go."}).id();
    CHECK_THAT(user(2, {"run", "--backend", "local", "--from", first, "Go."}).err, contains("run the original"));
    CHECK_THAT(user(0, {"run", "--no-host-path", "--workspace", user.project, "Go."}).err, contains("cannot reach"));
  }
  SECTION("one in the active environment, by a finder") {
    write_file(user.home / "env/lib/python3.12/site-packages/__editable___app_finder.py",
               "MAPPING = {'app': '" + (user.project / "app").string() + "'}\n");
    user.env["VIRTUAL_ENV"] = user.home / "env";
    CHECK_THAT(user(2, local).err, names_isolated);
  }
  SECTION("a build folder, unless it is excluded") {
    write_file(user.project / "out/debug/CMakeCache.txt", "CMAKE_HOME_DIRECTORY:INTERNAL=" + user.project.string());
    CHECK_THAT(user(2, local).err, names_isolated && contains("build folder"));
    user(0, {"run", "--backend", "local", "--workspace", user.project, "--exclude", "out/", "Go."});
  }
  SECTION("an absolute link to a package") {
    fs::create_directories(user.project / "node_modules/@me");
    fs::create_directory_symlink(user.project, user.project / "node_modules/@me/app");
    CHECK_THAT(user(2, local).err, names_isolated);
  }
  SECTION("but not an install of another project") {
    install_editable(user.project / ".venv", user.project.string() + "-other");
    write_file(user.project / ".venv/lib/python3.11/site-packages/eggs.pth", "# note\n\n./a.egg\nimport sys\n");
    user(0, local);
  }
}

TEST_CASE("the flag --read of the project shows the original, unless tests would then run it") {
  User user;
  const std::string command = "echo two > /workspace/notes.txt; cat '" + (user.project / "notes.txt").string() + "'";
  const ModelServer server{exec(command), script::say("Done."), exec(command), script::say("Done.")};
  user.use(server);
  const Words words{"run", "--workspace", user.project, "--read", user.project, "Go."};
  const Ended plain = user(0, words);
  CHECK_THAT(plain.err, contains("commands see the original there"));
  CHECK_THAT(plain.out, contains("    one\n"));

  install_editable(user.project / ".venv", user.project);
  const Ended editable = user(0, words);
  CHECK_THAT(editable.err, contains("is left out: the project has an editable install"));
  CHECK_THAT(editable.out, contains("    two\n"));
}

TEST_CASE("a run has the user's toolchains, and keeps them when another shell resumes it") {
  const std::string command = "tool || echo absent";
  const ModelServer server{exec(command), script::say("Done."), exec(command), script::say("Done."),
                           exec(command), script::say("Done."), exec(command), script::say("Done.")};
  User user(server);
  write_file(user.home / "rust/bin/tool", "#!/bin/sh\necho present\n");
  fs::permissions(user.home / "rust/bin/tool", fs::perms::owner_all);
  User with_rust(server);
  with_rust.env = user.env;
  with_rust.env["CARGO_HOME"] = user.home / "rust";
  with_rust.env["PATH"] += ":" + (user.home / "rust/bin").native();

  const Ended run = with_rust(0, {"run", "--json", "Go."});
  CHECK_THAT(run.err, contains("Your toolchains, read-only: ") && contains("    present\n"));
  CHECK_THAT(user(0, {"resume", "last", "More."}).out, contains("    present\n"));

  const fs::path record = user.state / "runs" / run.id() / "launch.json";
  Json first_version = Json::parse(read_file(PADDOCK_SOURCE_DIR "/tests/program/golden/launch-1.json"));
  first_version["flags"]["env"] = first_version["flags"]["ask"] = Json::array();
  write_file(record, first_version.dump());
  CHECK_THAT(with_rust(0, {"resume", "last", "More."}).out, contains("    absent\n"));
  CHECK_THAT(with_rust(0, {"run", "--no-toolchains", "Go."}).out,
             contains("    absent\n") && !contains("Your toolchains"));
}

TEST_CASE("the launch record is written as version 2") {
  const ModelServer server{exec("echo $WORD"), script::say("Done.")};
  User user(server);
  user.env["WORD"] = "golden";
  const Ended run =
      user(3, {"run", "--json", "--model", "small", "--ask", "shell", "--env", "WORD", "--max-turns", "9", "Go."});
  const fs::path record = user.state / "runs" / run.id() / "launch.json";
  const std::string golden = read_file(PADDOCK_SOURCE_DIR "/tests/program/golden/launch-2.json");
  Json expected = Json::parse(golden);
  const Json written = Json::parse(read_file(record));
  expected["flags"]["began_in"] = fs::canonical(user.cwd);
  expected["flags"]["toolchains"] = written["flags"]["toolchains"];
  // Optional members that came after the golden file are null unless their flag is given.
  for (const auto& member : written["flags"].items()) expected["flags"].emplace(member.key(), nullptr);
  CHECK(written == expected);

  write_file(record, golden);
  CHECK_THAT(user(0, {"resume", "last", "--approve"}).out, contains("    golden\n"));
}

}  // namespace program_test::flags
