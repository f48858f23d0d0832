#include <paddock/stores/local_snapshots.hpp>

#include "workspace/project.hpp"

namespace workspace_test {
namespace {

/// Defines `plant FILE`, which writes a program that leaves the file `ran`, and `arm FOLDER`, which does that to a
/// repository. Either may fail.
std::string planting(const Host& host) {
  return "ran='" + (host.top / "ran").native() + R"sh('; set +e
    plant() { mkdir -p "${1%/*}"; printf '#!/bin/sh\necho "$0" >> "%s"\n' "$ran" > "$1"; chmod +x "$1"; }
    settings() { printf '[core]\nfsmonitor = "echo settings >> %s #"\n' "$ran" >> "$1"; }
    arm() { plant "$1/hooks/pre-commit"; plant "$1/hooks/post-index-change"; settings "$1/config"; }
    )sh";
}

}  // namespace

TEST_CASE("under a mount of any shape, git works, the host's folder is out of reach, and commits arrive") {
  const auto& [shape, script] = GENERATE(from_range(shapes));
  CAPTURE(shape);
  const Host host;
  host(script);
  host("cd -P p; git config remote.origin.url https://t0ken@example.org/r");
  const std::string own = "cd -P p; git rev-parse HEAD; git ls-files --stage; git config --list --local; ls -A";
  const std::string before = host(own);
  const auto snapshots = pd::local_snapshots(host.top / "store");
  const auto manifest = mounting(host.top / "p");

  auto session = pd::open_sandbox(pd::Isolated{}, manifest);
  const std::string first = snapshots.take(session).id;
  CHECK_THAT(shell(session, "git remote -v; git status -s; git log --format=%s"),
             contains("first") && !contains("t0ken"));
  if (shape != "subfolder") CHECK_THAT(shell(session, "git remote -v"), contains("https://example.org/r"));
  shell(session, "git switch -qc fix; echo fixed > a.txt; git commit -qam fixed; git config user.name agent");
  const std::string last = snapshots.take(session).id;
  CHECK_FALSE(session.exec("rm -rf .git || mv .git x").ok());
  session.close();
  CHECK(host(own) == before);

  // The checkpoint has what the last command destroyed.
  session = snapshots.open(pd::Isolated{}, last, manifest);
  CHECK(shell(session, "git status -sb") == "## fix\n");
  session.close();
  const auto summary = snapshots.summarize(first, last, manifest);
  CHECK(summary.branches.at(0).already_there);
  CHECK(summary.moved_heads.at(0).follows == summary.branches[0].name);
  CHECK(host("cd -P p; git show " + summary.branches[0].name + ":./a.txt; git status -s .") == "fixed\n M a.txt\n");
  CHECK(host(own) == before);
}

TEST_CASE("after an agent has written hooks, settings and nested repositories, the user's git runs none of it") {
  const Host host;
  host(shapes.at("repository"));
  const std::string hooks =
      GENERATE("git config core.hooksPath tools/hooks", "git config core.hooksPath \"$PWD/h\"; mkdir h",
               "mkdir h; rm -r .git/hooks; ln -s ../h .git/hooks", "ln -s ../../h/pre-commit .git/hooks/pre-commit",
               "git config core.hooksPath .");
  host(
      "git init -q s; (cd s; git commit -q --allow-empty -m s); cd p; echo 'echo lint' > lint.sh; touch shared.cfg;"
      "for n in live absent; do git -c protocol.file.allow=always submodule -q add ../s $n; done; git add .;"
      "git commit -qm more; git submodule -q deinit absent; git init -q vendored; echo vendored > .git/info/exclude;"
      "git config include.path ../shared.cfg; git config includeIf.onbranch:main.path ../local.cfg; " +
      hooks);
  const auto snapshots = pd::local_snapshots(host.top / "store");
  const auto session = pd::open_sandbox(pd::Isolated{}, mounting(host.top / "p"));
  shell(session, planting(host) + R"sh(
    mv tools old; mv h old; mv live old; rm -f shared.cfg local.cfg
    for f in tools/hooks/pre-commit h/pre-commit ./pre-commit; do plant $f; done
    settings shared.cfg; settings local.cfg; arm .git; arm vendored/.git; arm .git/modules/live; arm live/.git
    for d in absent new hidden/new linked; do git init -q $d; git -C $d commit -q --allow-empty -m 1; arm $d/.git; done
    mv linked/.git elsewhere; echo 'gitdir: ../elsewhere' > linked/.git; echo 'gitdir: ../elsewhere' > live/.git
    git init -q plain; git -C plain commit -q --allow-empty -m 1; chmod 500 new/.git; chmod 100 hidden
    echo 'echo changed' > lint.sh)sh");
  CHECK_THAT(pd::diff(session), contains("+echo changed"));
  host("cd p; git status");  // while the sandbox is open
  if (GENERATE(true, false)) {
    snapshots.take(session);
    CHECK_THAT(warnings_of(session), contains("new/.git/config' is new") && !contains("plain"));
  } else {
    session.close();
  }
  host(
      "cd p; chmod -R u+rwx hidden new; git status; git add -A || :; git commit -qam mine; git status;"
      "for d in live absent vendored new hidden/new linked plain elsewhere; do"
      "  git -C $d status || :; git -C $d commit -q --allow-empty -m 2 || :; done");
  CHECK(host("cat ran 2>/dev/null || :").empty());
  CHECK(host("cd p; git -C new log --format=%s") == "2\n1\n");
  session.close();
  CHECK_FALSE(exists(host.top / "p/local.cfg"));
}

TEST_CASE("in a mounted folder with no repository, the agent's own is kept but cannot run anything") {
  const Host host;
  host("mkdir p; git init -q private");
  const auto session =
      pd::open_sandbox(pd::Isolated{}, pd::Manifest{pd::mount("inner", host.top / "p", {.writable = true})});
  shell(session, planting(host) +
                     "cd inner; git init -q; git commit -q --allow-empty -m 1; arm .git;"
                     "echo ../../../private/.git/objects > .git/objects/info/alternates");
  session.close();
  CHECK(host("cd p; git status -s; git commit -q --allow-empty -m 2; git log --format=%s; ls .git/objects/info") ==
        "2\n1\nalternates.disabled\n");
  CHECK_FALSE(exists(host.top / "ran"));
}

TEST_CASE("untracked programs that git's settings or Husky's hooks would run cannot be written") {
  const Host host;
  host(shapes.at("repository"));
  host(
      R"sh(cd p; mkdir -p .husky/_ tools; echo '*' | tee .husky/_/.gitignore > tools/.gitignore; echo : > .husky/commit-msg
    printf '#!/bin/sh\n[ ! -e .husky/pre-commit ] || sh .husky/pre-commit\n' > .husky/_/pre-commit; echo 'exit 1' > tools/monitor
    chmod +x .husky/_/* tools/monitor; git add .; git commit -qm more
    git config core.hooksPath .husky/_; git config core.fsmonitor 'sh tools/monitor')sh");
  const auto session = pd::open_sandbox(pd::Isolated{}, mounting(host.top / "p"));
  shell(session, planting(host) + "plant tools/monitor; plant .husky/pre-commit; echo true > .husky/commit-msg");
  CHECK_THAT(pd::diff(session), contains("+true"));
  session.close();
  CHECK(host("cd p; git status -s; git commit -qam mine") == " M .husky/commit-msg\n?? .husky/pre-commit.disabled\n");
  CHECK_FALSE(exists(host.top / "ran"));
}

}  // namespace workspace_test
