#include <catch2/generators/catch_generators.hpp>

#include <paddock/detail/core/ascii.hpp>

#include "program/user.hpp"

// Small projects in the shapes of real ones, each set up on the host with the user's own tools.
namespace program_test {
namespace {

struct SampleProject {
  std::string tool{};
  std::string set_up{};  ///< It leaves a 41 in `source`, where the test wants 42.
  std::string source{};
  std::string test{};
  std::string folder = ".";
};

const std::vector<SampleProject> sample_projects{
    {.tool = "python3",
     .set_up = R"(mkdir src; echo 'VALUE = 41' > src/answer.py; echo .venv > .gitignore
       python3 -m venv --without-pip .venv; echo "$PWD/src" > "$(echo .venv/lib/*/site-packages)/answer.pth"
       printf '#!%s/.venv/bin/python\nimport answer\nassert answer.VALUE == 42\n' "$PWD" > .venv/bin/check
       chmod +x .venv/bin/check; python3 -V > version)",
     .source = "src/answer.py",
     .test = R"sh(PYTHONDONTWRITEBYTECODE=1 .venv/bin/check && test "$(python3 -V)" = "$(cat version)")sh"},
    {.tool = "npm",
     .set_up = R"(mkdir -p node_modules/.bin node_modules/check; echo node_modules > .gitignore
       echo 'module.exports = 41' > index.js; echo '{"scripts": {"test": "check"}}' > package.json
       printf '#!/usr/bin/env node\nprocess.exit(require("../..") - 42)\n' > node_modules/check/cli.js
       chmod +x node_modules/check/cli.js; ln -s ../check/cli.js node_modules/.bin/check)",
     .source = "index.js",
     .test = "npm test --no-update-notifier"},
    {.tool = "cargo",
     .set_up =
         R"(mkdir src; echo target > .gitignore; printf '[package]\nname = "answer"\nversion = "0.1.0"\n' > Cargo.toml
       echo '#[test] fn answers() { assert_eq!(41, 6 * 7); }' > src/lib.rs; cargo build -q --offline; rustc -V > version)",
     .source = "src/lib.rs",
     .test = R"sh(cargo test -q --offline --lib && test "$(rustc -V)" = "$(cat version)")sh"},
    {.tool = "cmake",
     .set_up =
         R"(echo build > .gitignore; echo 'int main() { return 41 - 6 * 7; }' > main.c; echo 'int other;' > other.c
       printf 'cmake_minimum_required(VERSION 3.20)\nproject(p C)\nadd_executable(p main.c other.c)\n' > CMakeLists.txt
       cmake -B build; cmake --build build)",
     .source = "main.c",
     .test = "cmake --build build > build/log && build/p && ! grep other.c build/log"},
    {.tool = "git",
     .set_up =
         R"(mkdir -p app/tool; echo '*.log' > .gitignore; echo 41 > app/tool/value; git add .; git commit -qm first
       git worktree add -q ../linked)",
     .source = "value",
     .test = R"sh(grep 42 value > test.log && test "$(git status -s)" = " M value")sh",
     .folder = "../linked/app/tool"}};

}  // namespace

TEST_CASE("a project of each common shape is fixed, tested and applied with no flag but --workspace") {
  const SampleProject& sample = sample_projects.at(GENERATE(0U, 1U, 2U, 3U, 4U));
  CAPTURE(sample.tool);
  support::require_program("git");
  support::require_program(sample.tool);
  const ModelServer server{exec("(" + sample.test + ") || echo fails-first"),
                           exec("sed -i s/41/42/ " + sample.source + "; " + sample.test + " && echo passes-then"),
                           script::say("Done.")};
  User user(server);
  // The tools are those of whoever runs the tests.
  for (const auto& [name, folder] :
       {std::pair{"PYENV_ROOT", ".pyenv"}, {"RUSTUP_HOME", ".rustup"}, {"CARGO_HOME", ".cargo"}}) {
    const std::string given = pd::detail::ascii::variable(name);
    const fs::path root = given.empty() ? fs::path(pd::detail::ascii::variable("HOME")) / folder : fs::path(given);
    if (fs::exists(root)) user.env[name] = root;
  }
  write_file(user.home / ".gitconfig", "[user]\nname = Zoe\nemail = zoe@example.org\n");
  fs::create_directory(user.cwd = user.home / "project");
  const Ended made =
      user.shell("set -e; git init -q; " + sample.set_up + "; git add .; git commit -qm all --allow-empty");
  INFO(made.err);
  REQUIRE(made.status == 0);
  user.cwd /= sample.folder;

  const Ended run = user(0, {"run", "--workspace", ".", "Fix the failing test."});
  CHECK_THAT(run.out, contains("    fails-first\n") && contains("    passes-then\n") && contains("Changed 1 file"));
  CHECK(user.shell(sample.test).status != 0);
  user(0, {"apply", "last"});
  CHECK(user.shell(sample.test).status == 0);
}

}  // namespace program_test
