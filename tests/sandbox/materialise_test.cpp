#include <sys/stat.h>

#include <catch2/generators/catch_generators_range.hpp>

#include <paddock/detail/io/timer.hpp>
#include <paddock/detail/workspace/git/git_process.hpp>

#include "support/local_service.hpp"
#include "support/trees.hpp"

namespace materialise_test {

namespace fs = std::filesystem;
using support::shell;
using support::shell_in;

TEST_CASE("a manifest's entries appear in the workspace, inner ones over outer ones") {
  const support::TempDir host;
  shell_in(host.path(), "mkdir p; echo old > p/a; echo b > p/b; echo '#!' > tool; chmod 750 tool; ln -s tool link");
  const auto session = pd::open_sandbox(
      pd::UnixLocal{}, pd::Manifest{pd::file("repo/a", "new\n"), pd::local_dir("repo", host / "p"),
                                    pd::file("x/y/key", std::string("\0k", 2), {.permissions = 0400}),
                                    pd::dir("out", {.permissions = 0500}), pd::file("out/in", ""),
                                    pd::local_file("bin/tool", host / "link"), pd::env("GREETING", "hi")});
  CHECK(shell(session, "cat repo/a repo/b bin/tool; stat -c %a x/y/key out bin/tool; ls out; echo $GREETING") ==
        "new\nb\n#!\n400\n500\n750\nin\nhi\n");
  CHECK(session.read("x/y/key") == std::string("\0k", 2));
  CHECK(pd::changes(session).empty());
}

TEST_CASE("a copied folder keeps names, modes, times and links, and shares no file with the host") {
  std::mt19937 random(GENERATE(range(0U, 6U)));
  const support::TempDir host;
  support::scramble(host.path(), random, 50);
  const pd::Manifest manifest{pd::local_dir(".", host.path())};
  for (const auto& session :
       {pd::open_sandbox(pd::UnixLocal{}, manifest), pd::open_sandbox(support::Remote{}, manifest)}) {
    CHECK(folder_state(session.root(), support::Detail::as_copy) ==
          folder_state(host.path(), support::Detail::as_copy));
    CHECK(shell(session, "find . -type f -links +1").empty());
    CHECK(pd::diff(session).empty());
  }
}

TEST_CASE("a copy leaves out what is excluded, denied or special") {
  const support::TempDir host;
  shell_in(host.path(), "mkdir -p src/cache; touch .env a.log keep.log src/b.log src/cache/x src/c; mkfifo pipe");
  const auto session = pd::open_sandbox(
      pd::UnixLocal{}, pd::Manifest{pd::local_dir("r", host.path(), {.exclude = {"*.log", "!keep.log", "cache/"}}),
                                    pd::denied<"r/.env">});
  CHECK(shell(session, "find r | sort") == "r\nr/keep.log\nr/src\nr/src/c\n");
}

TEST_CASE("a bad source is named, and leaves no sandbox") {
  const support::TempDir host;
  const support::TempDir sandboxes;
  shell_in(host.path(), "mkdir p outside; ln -s ../outside p/link; touch file; mkdir big; truncate -s 121G big/a");
  const auto open = [&](const auto&... parts) {
    return pd::open_sandbox(pd::UnixLocal({.folder = sandboxes.path()}), pd::Manifest{parts...});
  };
  CHECK_ERROR(open(pd::local_dir("repo", host / "nope")), pd::FileNotFoundError, (host / "nope").native());
  CHECK_ERROR(open(pd::local_file("f", host / "nope")), pd::FileNotFoundError, "manifest entry 'f'");
  CHECK_ERROR(open(pd::local_dir("repo", host / "file")), pd::SandboxError, "Not a directory");
  CHECK_ERROR(open(pd::local_file("f", host / "p")), pd::SandboxError, "use local_dir");
  CHECK_ERROR(open(pd::local_dir("r", host / "p"), pd::file("r/link/x", "")), pd::PathError, "under 'r/link'");
  CHECK_ERROR(open(pd::local_dir("r", host / "big")), pd::SandboxError,
              "limit of 128849018880 bytes in one file at 'r/a'");
  CHECK(fs::is_empty(host / "outside"));
  CHECK(shell_in(sandboxes.path(), "find . -name workspace -o -name baseline").empty());
  CHECK_ERROR(pd::open_sandbox(pd::UnixLocal{}, pd::Manifest{pd::mount("m", host.path())}.spec()), pd::UserError,
              "mounts");
}

TEST_CASE("a long copy reports its progress, can be stopped, and is few calls on a remote backend") {
  const support::TempDir host;
  for (int i = 0; i < 300; ++i) support::write_file(host / (std::to_string(i % 7) + "/" + std::to_string(i)), "12345");
  const pd::Manifest manifest{pd::local_dir("r", host.path())};

  std::vector<pd::Progress> seen;
  const auto session =
      pd::open_sandbox(pd::UnixLocal{}, manifest, {.progress = [&](auto now) { seen.push_back(now); }});
  CHECK(support::folder_state(*session.host_path() / "r") == support::folder_state(host.path()));
  REQUIRE(seen.size() >= 2);
  CHECK(seen.front().files == 0);
  CHECK(seen.back().files == 300);
  CHECK(seen.back().bytes == 1500);
  CHECK(std::ranges::is_sorted(seen, {}, &pd::Progress::bytes));

  std::stop_source source;
  const pd::TransferOptions stopping{.stop = source.get_token(), .progress = [&](auto) { source.request_stop(); }};
  CHECK_THROWS_AS(pd::open_sandbox(pd::UnixLocal{}, manifest, stopping), pd::CancelledError);

  const support::Remote remote;
  (void)pd::open_sandbox(remote, manifest);
  CHECK(remote.traffic->calls == 2);
}

TEST_CASE("a call of git that takes too long, or is cancelled, is ended") {
  const support::TempDir folder;
  const std::vector<std::string> endless{"-c", "alias.wait=!sleep 600", "wait"};
  CHECK_ERROR(pd::detail::Git(folder.path(), {}, pd::Duration(100)).run(endless), pd::SandboxError,
              "git did not finish in time");
  const pd::detail::StopScope scope({}, pd::Duration(100));
  CHECK_THROWS_AS(pd::detail::Git(folder.path(), scope.token()).run(endless), pd::CancelledError);
}

TEST_CASE("a repository is checked out at a branch, a tag or a commit") {
  const support::TempDir host;
  const fs::path origin = host / "my repo; $(x)";
  shell_in(
      origin,
      "git init -qb main; mkdir lib; echo 1 > lib/v; ln -s /etc etc; git add .; git commit -qm 1; git tag -am v1 v1;"
      "git branch beefcafe; echo 2 > lib/v; git commit -qam 2; echo 3 > lib/v; git commit -qam 3");
  const std::string second = shell_in(origin, "git rev-parse HEAD~").substr(0, 40);
  const auto open = [&](pd::GitOptions options) {
    return pd::open_sandbox(pd::UnixLocal{}, pd::Manifest{pd::git_repo("r", origin.native(), std::move(options))});
  };
  CHECK(shell(open({}), "cd r; cat lib/v; git status --short; git rev-list --count HEAD") == "3\n1\n");
  CHECK(open({.ref = "v1"}).read("r/lib/v") == "1\n");
  CHECK(open({.ref = "beefcafe"}).read("r/lib/v") == "1\n");
  CHECK(open({.ref = second.substr(0, 8)}).read("r/lib/v") == "2\n");
  const auto part = open({.ref = second, .subpath = "lib"});
  CHECK(shell(part, "ls -A r; cat r/v") == "v\n2\n");
  CHECK(pd::detail::revisions(part) == std::vector<std::pair<std::string, std::string>>{{"r", second}});

  CHECK_ERROR(open({.ref = "nope"}), pd::SandboxError, "nope");
  CHECK_ERROR(open({.subpath = "etc"}), pd::FileNotFoundError, "no folder 'etc'");

  const std::string head = shell_in(origin, "git pack-refs --all; git rev-parse HEAD").substr(0, 40);
  CHECK(
      pd::detail::revisions(pd::open_sandbox(pd::UnixLocal{}, pd::Manifest{pd::local_dir(".", origin)})).at(0).second ==
      head);
  const support::ScopedVariable no_git("PATH", host.path().native());
  CHECK_ERROR(open({}), pd::SandboxError, "cannot run git");
}

TEST_CASE("credentials in a repository's URL reach neither the sandbox nor a message") {
  const support::TempDir host;
  shell_in(host / "r", "git init -q; touch a; git add a; git commit -qm a");
  // The user's git configuration turns the URL into a local path, so no network is used.
  const support::ScopedVariable count("GIT_CONFIG_COUNT", "1");
  const support::ScopedVariable key("GIT_CONFIG_KEY_0", "url." + host.path().native() + "/.insteadOf");
  const support::ScopedVariable value("GIT_CONFIG_VALUE_0", "https://robot:hunter2@git.invalid/");
  const auto open = [](const char* url) {
    return pd::open_sandbox(pd::UnixLocal{}, pd::Manifest{pd::git_repo("r", url)});
  };

  const auto session = open("https://robot:hunter2@git.invalid/r");
  CHECK(shell(session, "git -C r remote get-url origin") == "https://git.invalid/r\n");
  CHECK(shell_in(session.host_path()->parent_path(), "grep -rl hunter2 . || true").empty());
  CHECK_THROWS_WITH(open("https://robot:hunter2@git.invalid/hunter"),
                    support::contains("'https://git.invalid/hunter'") && !support::contains("hunter2"));
  CHECK_THROWS_WITH(open("https://robot:hunter2@git.invalid/x?token=swordfish"), !support::contains("swordfish"));
}

TEST_CASE("entries added to a live sandbox, and reserved paths, are not changes") {
  const support::TempDir host;
  support::write_file(host / "a", "a");
  const auto session = pd::open_sandbox(pd::UnixLocal{}, pd::Manifest{pd::local_dir(".", host.path())});
  session.write("a", "edited");
  for (int time = 0; time < 2; ++time) {
    pd::add_entries(session.in("elsewhere"),
                    {pd::file("docs/guide", "g"), pd::file("tmp/key", "k", {.ephemeral = true})});
    pd::reserve_path(session, ".agent/memory");
  }
  shell(session, "mkdir -p .agent/memory; echo m > .agent/memory/m; echo more >> tmp/key");
  CHECK(support::summary(pd::changes(session)) == "M a");

  session.write("docs/guide", "edited");
  const auto report = pd::apply(session);
  CHECK(support::summary(report.unplaced) == "M docs/guide");
  CHECK(shell_in(host.path(), "ls -A; cat a") == "a\nedited");
  CHECK_ERROR(pd::add_entries(session, {pd::Entry{"m", pd::source::Mount{host.path()}}}), pd::UserError, "mount");
}

}  // namespace materialise_test
