#include "git_folders_checks.hpp"

namespace isolated_git_folders_test {

using namespace git_folder_checks;

TEST_CASE("A git folder takes the place of a directory, a file or nothing", "[any-user]") {
  check_three_kinds(pd::Isolated{});
}

TEST_CASE("A git folder is back after the user replaces the host's entry", "[any-user]") {
  check_replaced_from_outside(pd::Isolated{});
}

TEST_CASE("Read-only mounts and the path policy hold in git folders", "[any-user]") { check_policy(pd::Isolated{}); }

TEST_CASE("Two sandboxes on one folder keep each other's mount points", "[any-user]") {
  check_two_sandboxes(pd::Isolated{});
}

TEST_CASE("Git works in each kind of git folder", "[any-user]") {
  const Project project;
  const auto session =
      pd::Session::create(WithGitFolders(pd::Isolated{}, Project::git_folders()), mounting(project.path()));
  for (const auto& path : Project::git_folders()) {
    fill(session, path + "/HEAD", "ref: refs/heads/main\n");
    for (const char* folder : {"/objects/info/none", "/refs/none/.keep"}) fill(session, path + folder, "");
    CHECK(run(session, "cd $(dirname " + path + ") && touch a && git add a && " +
                           "git -c user.name=n -c user.email=n@example.test commit -qm one && git ls-files") == "a\n");
    CHECK(session.stat(path + "/refs/heads/main"));
  }
}

TEST_CASE("Users' rights and inner mounts hold in git folders", "[any-user]") {
  const Project project;
  const support::TempDir hooks;
  support::write_file(hooks / "hook", "hook");
  auto manifest = mounting(project.path());
  manifest.entries.push_back({".git/hooks", pd::source::Mount{hooks.path(), false}});
  manifest.users = {"reader"};
  const auto session = pd::Session::create(WithGitFolders(pd::Isolated{}, Project::git_folders()), manifest);
  CHECK(run(session, "cat .git/hooks/hook; touch .git/own $(cut -c9- libs/file/.git)/own") == "hook");
  CHECK(fails(session, "touch .git/hooks/new"));
  run(session.as("reader"), "cat .git/own $(cut -c9- libs/file/.git)/own");
  CHECK(fails(session.as("reader"), "touch .git/new"));
  CHECK(fails(session.as("reader"), "touch $(cut -c9- libs/file/.git)/new"));
  CHECK(harness::count_entries(project / ".git") == 1);
}

TEST_CASE("Mount points that a crash left in the user's folder are removed", "[any-user]") {
  const support::TempDir project;
  const support::TempDir sandboxes;
  const auto backend = [&] { return WithGitFolders(pd::Isolated({.folder = sandboxes.path()}), {".git"}); };
  const auto manifest = mounting(project.path(), true, {.read_only = {"tools/hooks"}});
  harness::OtherHarness other([&](const auto& report) {
    const auto session = pd::Session::create(backend(), manifest);
    report(session.exec("echo ran").out.head);
  });
  REQUIRE(other.report() == "ran\n");
  other.kill();
  REQUIRE(harness::count_entries(project.path()) == 2);

  SECTION("by a sweep") {
    CHECK(backend().sweep() == 1);
    CHECK(fs::is_empty(project.path()));
  }
  SECTION("by a later sandbox that knows nothing of the first") {
    const auto session = pd::Session::create(WithGitFolders(pd::Isolated{}, {".git"}), manifest);
    run(session, "touch .git/own");
    session.close();
    CHECK_FALSE(fs::exists(project / ".git"));
    CHECK_FALSE(fs::exists(project / "tools/hooks"));
  }
}

TEST_CASE("A git folder outside the mounts is refused") {
  CHECK_ERROR(pd::Isolated{}.create({.git_folders = {".git"}}), pd::UserError, "not a .git inside a mount");
}

}  // namespace isolated_git_folders_test
