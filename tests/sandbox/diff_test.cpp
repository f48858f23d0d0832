#include <array>
#include <clocale>
#include <numeric>
#include <set>

#include <catch2/generators/catch_generators_range.hpp>

#include <paddock/detail/workspace/merge/line_diff.hpp>

#include "support/trees.hpp"

namespace diff_test {

using support::shell;
using support::shell_in;
using support::summary;

pd::Session copy_of(const support::TempDir& host) {
  return pd::open_sandbox(pd::UnixLocal{}, pd::Manifest{pd::local_dir(".", host.path())});
}

void git_apply(const std::filesystem::path& folder, const std::string& patch) {
  const support::TempDir elsewhere;
  support::write_file(elsewhere / "patch", patch);
  shell_in(folder, "git apply --allow-empty --whitespace=nowarn '" + (elsewhere / "patch").native() + "'");
}

TEST_CASE("a diff reads as git's does") {
  const auto session = pd::open_sandbox(pd::UnixLocal{}, pd::Manifest{pd::file("r/a.txt", "1\n2\n3\n4\n5\n6\n"),
                                                                      pd::file("r/gone", "x"), pd::file("r/run", "")});
  shell(session,
        "cd r; sed -i s/5/five/ a.txt; rm gone; chmod +x run; ln -s \"$PWD/a.txt\" 'é l'; printf '\\0' > z; mkdir e");
  CHECK(summary(pd::changes(session)) == "M r/a.txt, A r/e/, D r/gone, M r/run, A r/z, A r/é l");
  CHECK(pd::diff(session, {.folder = "r/", .binary = false}) == R"(diff --git a/a.txt b/a.txt
--- a/a.txt
+++ b/a.txt
@@ -2,5 +2,5 @@
 2
 3
 4
-5
+five
 6
diff --git a/gone b/gone
deleted file mode 100644
--- a/gone
+++ /dev/null
@@ -1 +0,0 @@
-x
\ No newline at end of file
diff --git a/run b/run
old mode 100644
new mode 100755
diff --git a/z b/z
new file mode 100644
Binary files /dev/null and b/z differ
diff --git "a/é l" "b/é l"
new file mode 120000
--- /dev/null
+++ "b/é l"
@@ -0,0 +1 @@
+a.txt
\ No newline at end of file
)");
}

TEST_CASE("git applies the diff of random changes") {
  std::mt19937 random(GENERATE(range(0U, 25U)));
  const support::TempDir host;
  support::scramble(host.path(), random, 25);
  const auto session = copy_of(host);
  shell_in(host.path(), "find . -type f -links +1 -exec sh -c 'cp -p \"$0\" .t && mv .t \"$0\"' {} ';'");
  support::scramble(session.root(), random, 20);
  shell_in(host.path(), "find . -mindepth 1 -type d -empty -delete");
  git_apply(host.path(), pd::diff(session));
  CHECK(folder_state(host.path(), support::Detail::as_git) == folder_state(session.root(), support::Detail::as_git));
}

TEST_CASE("a diff of long texts stays right, and short where it can") {
  std::mt19937 random(1);
  const unsigned kinds_of_line = GENERATE(3U, 1'000'000'000U);
  std::string before;
  std::string after;
  int edits = 0;
  for (int i = 0; i < 20'000; ++i) {
    const std::string line = std::to_string(random() % kinds_of_line) + '\n';
    const auto fate = random() % 40;
    before += fate == 0 ? "" : line;
    after += fate == 1 ? "" : line;
    edits += fate < 2 ? 1 : 0;
  }
  const support::TempDir host;
  support::write_file(host / "f", before);
  const std::string hunks = pd::detail::unified_hunks(before, after);
  git_apply(host.path(), "--- a/f\n+++ b/f\n" + hunks);
  CHECK(support::read_file(host / "f") == after);
  if (kinds_of_line > 3) CHECK(std::ranges::count(hunks, '+') - std::ranges::count(hunks, '@') / 4 < edits);
}

TEST_CASE("a diff needs neither the host folder nor the process that made the copy") {
  const support::TempDir host;
  const support::TempDir sandboxes;
  support::write_file(host / "p/a", "old\n");
  const pd::UnixLocal client({.folder = sandboxes.path()});
  const pd::Manifest manifest{pd::local_dir("r", host / "p")};
  auto session = pd::open_sandbox(client, manifest);
  pd::reserve_path(session, "own");
  shell(session, "echo new > r/a; touch own");
  const auto state = session.persist();
  session.close();

  std::filesystem::remove_all(host / "p");
  session = pd::Session::attach(client, state, manifest);
  CHECK(pd::diff(session) == "diff --git a/r/a b/r/a\n--- a/r/a\n+++ b/r/a\n@@ -1 +1 @@\n-old\n+new\n");
}

TEST_CASE("a baseline that an earlier version stored still opens") {
  const auto session = pd::open_sandbox(pd::UnixLocal{});
  std::filesystem::copy(PADDOCK_SOURCE_DIR "/tests/sandbox/golden/baseline-1",
                        session.driver().identity().private_folder / "baseline");
  shell(session, "echo new > a; touch own");
  CHECK(pd::diff(session) == "diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -1 +1 @@\n-old\n+new\n");
}

TEST_CASE("what git would ignore is no change, unless it is tracked or asked for") {
  const support::TempDir host;
  const std::string index = GENERATE("--object-format=sha1", "--object-format=sha256");
  const std::string version = GENERATE("2", "4");
  shell_in(host.path(), "git init -q " + index +
                            "; printf '\\357\\273\\277build/\\r\\n*.log \\r\\n!keep.log' > .gitignore;" +
                            "mkdir build; touch a build/old.o build/tracked; git add -f a build/tracked; " +
                            "git update-index --index-version " + version + "; echo local >> .git/info/exclude");
  const auto session = copy_of(host);
  shell(session,
        "mkdir -p sub/__pycache__ cache; echo '*' > cache/.gitignore; echo a > sub/.gitignore; echo >> .gitignore; "
        "echo a >> .gitignore; git tag x || true; git config a.b c;"
        "for f in a build/old.o build/new.o build/tracked x.log keep.log local sub/__pycache__/m.pyc; do echo x > $f; "
        "done");
  CHECK(summary(pd::changes(session)) == "M .gitignore, M a, M build/tracked, A keep.log, A sub/.gitignore");
  CHECK(pd::changes(session, {.include_ignored = true}).size() == 11);
  CHECK(pd::apply(session).ignored ==
        std::vector<std::string>{"build", "cache/.gitignore", "local", "sub/__pycache__", "x.log"});
  CHECK(shell_in(host.path(), "ls . build; cat build/old.o") ==
        ".:\na\nbuild\nkeep.log\nsub\n\nbuild:\nold.o\ntracked\n");
}

TEST_CASE("ignore patterns mean what they mean to git") {
  std::mt19937 random(GENERATE(range(0U, 20U)));
  const std::vector<std::string> pieces{"a", "b", "*", "**", "a*", "?", "[ab]", "[!a]*", "\\#", "ab"};
  const auto patterns = [&] {
    std::string text;
    for (int line = 0; line < 3; ++line) {
      text += std::array{"", "", "!", "/"}[random() % 4];
      for (auto names = random() % 3; names > 0; --names) text += pieces[random() % pieces.size()] + '/';
      text += pieces[random() % pieces.size()];
      text += std::array{"\n", "\n", "/\n"}[random() % 3];
    }
    return text;
  };
  const auto session = pd::open_sandbox(pd::UnixLocal{});
  session.write(".gitignore", patterns());
  session.write("a/.gitignore", patterns());
  std::string expected = shell(session,
                               "git init -q; cat .gitignore a/.gitignore >&2; for d in . a b a/a a/b b/a a/b/a; do "
                               "mkdir -p $d; touch $d/ab $d/c $d/#; done; git ls-files -o --exclude-standard");
  std::set<std::string> lines;
  for (const auto& change : pd::changes(session)) lines.insert(change.path + '\n');
  INFO(session.read(".gitignore") << "--\n" << session.read("a/.gitignore"));
  CHECK(std::accumulate(lines.begin(), lines.end(), std::string()) == expected);
}

TEST_CASE("odd ignore patterns mean what they mean to git, in any locale") {
  const std::string pattern = GENERATE("./a", "d//a", "d/./a", "a//", "//a", "***/a", "d/***", "d/***/a", "a[", "[]a]",
                                       "[!]", "a\\[", "a\\ ", "a\\  ", "a\\\\ ", "a\\", "a  ", "?", "??");
  CAPTURE(pattern);
  const auto session = pd::open_sandbox(pd::UnixLocal{});
  session.write(".gitignore", pattern + '\n');
  for (const char* path : {"a", "a ", "a[", "a\\", "[!]", "d/a", "d/ee/a", "é"}) session.write(path, "");
  const std::string expected = shell(session, "git init -q; git ls-files -zo --exclude-standard | tr '\\0' '|'");

  const std::string own_locale = std::setlocale(LC_ALL, nullptr);
  (void)std::setlocale(LC_ALL, "C.UTF-8");
  std::set<std::string> paths;
  for (const auto& change : pd::changes(session)) paths.insert(change.path);
  (void)std::setlocale(LC_ALL, own_locale.c_str());
  std::string listed;
  for (const auto& path : paths) listed += path + '|';
  CHECK(listed == expected);
}

TEST_CASE("git undoes a binary patch") {
  const support::TempDir host;
  shell_in(host.path(), "printf 'a\\0' > changed; printf 'b\\0' > removed");
  const auto session = copy_of(host);
  shell(session, "printf 'c\\0' >> changed; rm removed; printf 'd\\0' > added");
  auto undo = pd::Command::shell("git apply --reverse");
  undo.input = pd::diff(session);
  CHECK(session.exec(undo).ok());
  CHECK(pd::changes(session).empty());
}

TEST_CASE("a diff reads only what may have changed, and never what is ignored") {
  const support::Remote remote;
  const auto session = pd::open_sandbox(remote, pd::Manifest{pd::file(".gitignore", "deps/\n")});
  shell(session, "mkdir deps; for i in $(seq 50); do echo $i > deps/$i; done; echo a > a");
  CHECK(summary(pd::changes(session)) == "A a");
  CHECK(remote.traffic->files_read <= 2);
}

TEST_CASE("a diff has limits, and says how to go on") {
  const auto session = pd::open_sandbox(pd::UnixLocal{});
  shell(session, "truncate -s " + std::to_string(pd::limits::diff_file_bytes + 1) + " big");
  CHECK_ERROR(pd::diff(session), pd::SandboxError, "too large at 'big'");
  CHECK(pd::diff(session, {.binary = false}).ends_with("Binary files /dev/null and b/big differ\n"));

  session.write(".gitignore", "big" + std::string(pd::limits::ignore_file_bytes - 3, '\n'));
  CHECK(summary(pd::changes(session)) == "A .gitignore");
  shell(session, "echo >> .gitignore");
  CHECK(summary(pd::changes(session)) == "A .gitignore, A big");
}

TEST_CASE("a whole diff has a limit", "[long]") {
  const auto session = pd::open_sandbox(pd::UnixLocal{});
  shell(session, "for f in a b c d; do yes \"$(seq -s '' 500)\" | head -c 67108864 > $f; done; echo > e");
  CHECK_ERROR(pd::diff(session), pd::SandboxError, "too large at 'e'");
}

}  // namespace diff_test
