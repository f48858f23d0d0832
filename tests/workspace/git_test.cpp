#include <paddock/detail/workspace/git/git_subfolder.hpp>
#include <paddock/stores/local_snapshots.hpp>

#include "workspace/project.hpp"

namespace workspace_test {

TEST_CASE("git works in a copy of any shape, and the agent's commits and stashes arrive as branches") {
  const auto& [shape, script] = GENERATE(from_range(shapes));
  CAPTURE(shape);
  const Host host;
  host(script);
  host("cd -P p; echo staged > b.txt; git add b.txt; git branch gone; echo unstaged >> a.txt");
  const std::string refs = "cd -P p; git rev-parse HEAD main; git symbolic-ref HEAD; git ls-files --stage";
  const std::string before = host(refs);

  // The snapshot must not need the host's repository.
  const auto snapshots = pd::local_snapshots(host.top / "store");
  const pd::Manifest manifest{pd::local_dir(".", host.top / "p")};
  const std::string first = snapshots.take(pd::open_sandbox(pd::UnixLocal{}, manifest)).id;
  host("mkdir away; mv p away/; for f in r s; do if [ -e $f ]; then mv $f away/; fi; done");
  const auto session = snapshots.open(pd::Isolated{}, first, manifest);
  CHECK(shell(session, "git fsck --no-dangling; git status -sb | cut -d. -f1; git log --format=%s") ==
        "## main\n M a\nA  b\nfirst\n");
  host("mv away/* .; cd -P p; git branch -qD gone");

  shell(session,
        "git switch -qc fix; git commit -qam one; echo 2 > c.txt; git add .; git commit -qm two; git switch -q main;"
        "echo stashed > s.txt; git stash -qu; git switch -q --detach; git commit -q --allow-empty -m lost");
  CHECK(pd::summarize(session, {.name = "run"}).branches.size() == 3);
  CHECK(host("cd -P p; git branch --list 'paddock/*'").empty());
  const auto report = pd::apply(session, {.name = "run"});
  REQUIRE(report.branches.size() == 3);
  CHECK(report.branches[0].name == "paddock/run/fix");
  CHECK(report.branches[0].subjects == std::vector<std::string>{"two", "one"});
  CHECK(report.branches[2].name == "paddock/run/detached");
  CHECK(host(refs) == before);
  CHECK(host("cd -P p; git fsck --no-dangling; git diff --name-only --relative main paddock/run/fix;"
             "git diff --name-only main paddock/run/fix | wc -l; git rev-list --count main..paddock/run/fix") ==
        "a.txt\nb.txt\nc.txt\n3\n2\n");
  CHECK(host("cd -P p; git stash apply -q " + report.branches[1].name + " >&2; cat s.txt; rm s.txt") == "stashed\n");
  CHECK(std::ranges::all_of(pd::apply(session, {.name = "run"}).branches, &pd::Branch::already_there));
  CHECK(pd::undo(session).branches.size() == 3);
  CHECK(host("cd -P p; git branch --list 'paddock/*'").empty());
}

TEST_CASE("a run's branch only moves forward, and not while it is checked out") {
  const Host host;
  host(shapes.at("repository"));
  const auto session = copy_of(host.top / "p");
  const auto commit = [&](const std::string& options) {
    shell(session, "git commit -q --allow-empty " + options);
    return pd::apply(session, {.name = "run"}).branches.at(0).name;
  };
  CHECK(commit("-m one") == "paddock/run/main");
  CHECK(commit("-m two") == "paddock/run/main");
  pd::undo(session);
  CHECK(host("cd p; git log -1 --format=%s paddock/run/main") == "one\n");
  pd::apply(session, {.name = "run"});
  CHECK(commit("--amend -m other") == "paddock/run/main-2");
  host("cd p; git switch -q paddock/run/main");
  shell(session, "git reset -q HEAD@{1}");
  CHECK(commit("-m three") == "paddock/run/main-3");
  CHECK(host("cd p; git log -1 --format=%s; git branch -q -m paddock/run/main-2 x; git switch -q main;"
             "git branch -qD paddock/run/main paddock/run/main-3; git branch paddock") == "two\n");
  CHECK(commit("-m four") == "paddock-run-main");
  CHECK(pd::apply(session, {.name = "run"}).branches.at(0).already_there);
}

TEST_CASE("a subfolder keeps the root's rules and guides, and shows nothing of its siblings") {
  const Host host;
  host(shapes.at("subfolder"));
  host(
      "cd r; printf '*.o\\r\\n/x/p/out/\\n/other/s1bling\\n/a.txt\\n**/gen/*\\n!**/gen/keep' > .gitignore;"
      "echo 'x/p/*.dat binary' > .gitattributes; echo 'p/tmp' > x/.gitignore; echo Root > AGENTS.md;"
      "echo 21 >> x/p/a.txt; echo more >> other/s; git add .; git commit -qm second -m s1bling;"
      "echo again >> other/s; git commit -qam 'about s1bling'");
  const auto session = copy_of(host.top / "p");
  shell(session, "mkdir out gen; touch a.o out/a gen/a gen/keep tmp new");
  CHECK(shell(session, "git status -su; git log --format=%B; git check-attr diff a.dat; cat .git/paddock/guides/*") ==
        "?? gen/keep\n?? new\nsecond\n\nfirst\n\na.dat: diff: unset\nRoot\n");
  CHECK(summary(pd::changes(session)) == "A gen/keep, A new");
  CHECK_THAT(shell(session, "git cat-file --batch-all-objects --batch; grep -r . .git"), !contains("s1bling"));
  CHECK(session.exec("git cat-file -e " + host("cd r; git rev-parse HEAD~2:other/s")).exit_code == 1);

  shell(session, "git add .; git commit -qm mine");
  pd::apply(session, {.name = "run"});
  CHECK(host("cd r; git log --format=%s paddock/run/main; git diff --name-only main paddock/run/main") ==
        "mine\nabout s1bling\nsecond\nfirst\nx/p/gen/keep\nx/p/new\n");
}

TEST_CASE("rules carried into a subfolder ignore just what git does there") {
  const Host host;
  std::mt19937 random(GENERATE(range(0U, 4U)));
  const auto pick = [&](std::initializer_list<const char*> words) {
    return std::string(std::data(words)[random() % words.size()]);
  };
  std::string script =
      "git init -q r; git init -q q; mkdir -p r/a/b; for d in r/a/b q; do"
      "  (cd $d; mkdir -p a/a b/c c/b; touch f a/f a/a/f b/c/f c/b/f); done\n";
  for (int round = 0; round < 40; ++round) {
    std::string rule = pick({"", "/"}) + pick({"a", "*", "**", "c"});
    for (auto names = random() % 5; names > 0; --names) rule += "/" + pick({"a", "b", "b", "c", "*", "**", "f"});
    rule += pick({"", "", "/"});
    write_file(host.top / "rules" / std::to_string(round), rule);
    write_file(host.top / "within" / std::to_string(round), pd::detail::rules_within(rule, "a/b", false));
  }
  // A rule that ignores the subfolder itself leaves it without a repository.
  CHECK(host(script + "for n in $(ls rules); do cp rules/$n r/.gitignore; cp within/$n q/.git/info/exclude;"
                      "git -C r check-ignore -q a/b || [ \"$(git -C r/a/b ls-files -o --exclude-standard)\" = "
                      "\"$(git -C q ls-files -o --exclude-standard)\" ] || cat rules/$n; done")
            .empty());
}

TEST_CASE("git has the user's settings, less credentials and programs") {
  const Host host;
  host(shapes.at("worktree"));
  write_file(host.top / "home/.gitconfig",
             "\xEF\xBB\xBF[User]\r\n name = Zoë \\\"Z\\\" Ng\r\n[includeIf \"gitdir:" + host.top.native() +
                 "/\"]\n path = work\n[alias]\n st = status -s\n run = !echo t0ken\n[commit]\n gpgsign\n"
                 "[credential]\n helper = t0ken\n[url \"https://t0ken@example.org/\"]\n insteadOf = x:\n[core]\n pager "
                 "= t0ken");
  write_file(host.top / "home/work", "[user]\nemail = zoe@example.org\n");
  write_file(host.top / "home/.config/git/ignore", ".idea/\n");
  host(
      "cd p; git remote add origin 'https://me:t0ken@example.org/a?t0ken'; git config core.fsmonitor 'touch ../t0ken';"
      "echo 'exit 1 # t0ken' > ../r/.git/hooks/pre-commit; chmod +x ../r/.git/hooks/*; echo t0ken > ../r/.git/key;"
      "echo t0ken >> ../r/.git/logs/HEAD");
  const auto session = copy_of(host.top / "p");
  CHECK(session.exec("grep -r t0ken .").exit_code == 1);
  CHECK_FALSE(exists(host.top / "t0ken"));
  CHECK(session.exec("mkdir .idea; touch .idea/x y; git st; git add .; git commit -qm m; git log -1 --format='%an %ae'")
            .out.text() == "?? y\nZoë \"Z\" Ng zoe@example.org\n");
}

TEST_CASE("a tracked file that matches .gitignore arrives, however git keeps its index") {
  const Host host;
  const std::string how = GENERATE("git update-index --split-index", "git update-index --index-version 4", "true");
  const bool in_submodule = how == "true";
  host(shapes.at(in_submodule ? "submodule" : "worktree"));
  host("cd -P p; echo '*.txt' > .gitignore; " + how);
  const auto session = copy_of(host.top / (in_submodule ? "r" : "p"));
  shell(session,
        in_submodule ? "git submodule -q status; cd s; echo new >> a.txt; git commit -qam inner" : "echo new >> a.txt");
  CHECK(pd::apply(session, {.name = "run"}).branches.size() == (in_submodule ? 1 : 0));
  CHECK(host("tail -1 p/a.txt") == "new\n");
}

TEST_CASE("shallow, borrowing, SHA-256 and empty repositories work") {
  const Host host;
  host("git init -qb main r; cd r; for n in 1 2; do echo $n > a; git add .; git commit -qm $n; done");
  host(GENERATE("git clone -q --depth 1 file://$PWD/r p", "git clone -q --shared r p", "git init -qb main p",
                "git init -qb main --object-format=sha256 p; cd p; touch a; git add .; git commit -qm 1",
                "mkdir r/new; ln -s r/new p"));
  const auto session = pd::open_sandbox(pd::Isolated{}, pd::Manifest{pd::local_dir(".", host.top / "p")});
  shell(session, "git fsck --no-dangling; echo new > b; git add .; git commit -qm new; git gc -q");
  CHECK(warnings_of(session).empty());
  CHECK(reasons(pd::apply(session, {.name = "run"}).left_out).empty());
  CHECK(host("cd -P p; git fsck --no-dangling; git show paddock/run/main:./b") == "new\n");
}

TEST_CASE("files that the copy lacks, or that a filter would change, are not changes to git") {
  const Host host;
  host(shapes.at("repository"));
  host(
      "cd p; git config filter.up.clean 'tr a-z A-Z'; echo '*.f filter=up' > .gitattributes; mkdir data;"
      "echo text | tee x.f data/big; git add .; git commit -qm more");
  const auto session = copy_of(host.top / "p", {.exclude = {"data/"}});
  CHECK_THAT(warnings_of(session), contains("git tracks 'data/big'"));
  CHECK(shell(session, "echo 1 > a.txt; git stash -q; git stash pop -q; git status -s") == " M a.txt\n");
  shell(session, "git reset -q --hard; git checkout -- .");
  CHECK(pd::changes(session).empty());
}

TEST_CASE("a subfolder's commits hold neither a sparse checkout's gaps nor the user's hidden edits") {
  const Host host;
  host(shapes.at("subfolder"));
  host(
      "cd -P p; mkdir gap; echo 1 | tee gap/f own; git add .; git commit -qm more; git update-index --skip-worktree "
      "gap/f;"
      "git update-index --assume-unchanged own; rm -r gap; echo private > own");
  CHECK(shell(copy_of(host.top / "p"), "echo 1 > a.txt; git commit -qam mine; git show --name-only --format=") ==
        "a.txt\n");
}

TEST_CASE("history from outside the folder does not bring in a denied path") {
  const Host host;
  host(shapes.at(GENERATE("worktree", "subfolder")));
  const auto session =
      pd::open_sandbox(pd::Isolated{}, pd::Manifest{pd::local_dir(".", host.top / "p"), pd::denied<"a.txt">});
  CHECK_FALSE(session.exec("git show HEAD:a.txt").ok());
  CHECK_THAT(warnings_of(session), contains("its history holds a denied path"));
}

TEST_CASE("a .git that came with the project does not lead to another of the user's repositories") {
  const Host host;
  host(shapes.at("repository"));
  host("mkdir -p q/nested; echo 'gitdir: ../../p/.git' > q/nested/.git");
  CHECK(shell(copy_of(host.top / "q"), "find . -type f") == "./nested/.git\n");
}

TEST_CASE("a damaged repository or a missing git gives a warning, and the files still arrive") {
  const Host host;
  const auto [shape, damage, cause] = GENERATE(table<std::string, std::string, std::string>({
      {"repository", "echo '[broken' >> p/.git/config", "bad config"},
      {"repository", "echo junk > p/.git/HEAD", "not a git repository"},
      {"worktree", "rm -r r", "damaged or points to a missing folder"},
      {"subfolder", "echo junk > r/.git/index", "index"},
      {"worktree", "", "cannot run git"},
      {"subfolder", "", "cannot run git"},
  }));
  host(shapes.at(shape));
  host(damage + "\n");
  const support::ScopedVariable path("PATH", damage.empty() ? "/nowhere" : std::getenv("PATH"));
  const auto session = copy_of(host.top / "p");
  CHECK_THAT(warnings_of(session), contains("git may not work") && contains(cause));
  session.write("new", "new");
  CHECK(summary(pd::apply(session).written) == "A new");
}

TEST_CASE("hostile objects and ref names from the sandbox harm nothing, and the good commits still arrive") {
  const Host host;
  host(shapes.at(GENERATE("repository", "subfolder")));
  const auto session = copy_of(host.top / "p");
  shell(session, R"sh(
    git commit -q --allow-empty -m good; good=$(git rev-parse HEAD); blob=$(echo x | git hash-object -w --stdin)
    hooks=$(printf '100755 blob %s\tconfig\n' $blob | git mktree)
    git branch dot-git $(git commit-tree -p HEAD -m bad $(printf '040000 tree %s\t.GIT\n' $hooks | git mktree))
    git branch lacking $(git commit-tree -m bad $(printf '100644 blob %040d\tf\n' 1 | git mktree --missing))
    forged=$(printf 'f%039d' 2); mkdir -p .git/objects/f0; cp .git/objects/$(echo $good | sed 's|..|&/|') .git/objects/f0/${forged#f0}
    echo $forged > .git/refs/heads/forged; echo $blob > .git/refs/heads/blob
    printf '%s refs/heads/../../../HEAD\n%s refs/heads/-x $(touch y)\033[2J.lock\n' $good $good >> .git/packed-refs
    printf '[core]\nfsmonitor = touch "%s"\n' "$PWD/ran" >> .git/config; echo /etc > .git/objects/info/alternates)sh");
  const std::string before = host("cd -P p; git rev-parse HEAD");
  const auto report = pd::apply(session, {.name = "run"});
  CHECK_THAT(reasons(report.left_out), contains("'dot-git' cannot be taken") && contains("hasDotgit") &&
                                           contains("'lacking'") && contains("'forged'") && contains("'blob'"));
  CHECK(host("cd -P p; git fsck --strict; git rev-parse HEAD") == before);
  CHECK(host("cd -P p; git log --format=%s --branches=paddock/run") == "good\nfirst\n");
  CHECK(host("cd -P p; git branch --list 'paddock/*' | tr -d 'A-Za-z0-9_/. \\n-'").empty());
  CHECK_FALSE(session.stat("ran"));
}

TEST_CASE("any bytes make a branch name that git takes") {
  const Host host;
  std::mt19937 random(1);
  std::string names;
  for (int round = 0; round < 150; ++round) {
    std::string name = support::noise(random, random() % 3);
    for (auto parts = random() % 6; parts > 0; --parts) {
      name += std::array{"/", ".", "..", ".lock", "@{", "-", "é", "a", " ", "\\"}.at(random() % 10);
    }
    names += pd::detail::safe_branch_name(name) + "\n";
  }
  write_file(host.top / "names", names);
  CHECK(host("while read -r n; do git check-ref-format \"refs/heads/p/$n\" || echo \"$n\"; done < names").empty());
  CHECK(pd::detail::safe_branch_name("fix/größe-1.2") == "fix/größe-1.2");
}

}  // namespace workspace_test
