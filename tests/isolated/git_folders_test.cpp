#include "../backends/git_folders_checks.hpp"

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
  const auto session = WithGitFolders(pd::Isolated{}, Project::git_folders()).open(mounting(project.path()));
  for (const auto& path : Project::git_folders()) {
    fill(session, path + "/HEAD", "ref: refs/heads/main\n");
    for (const char* folder : {"/objects/info/none", "/refs/none/.keep"}) fill(session, path + folder, "");
    CHECK(run(session, "cd $(dirname " + path + ") && touch a && git add a && " +
                           "git -c user.name=n -c user.email=n@example.test commit -qm one && git ls-files") == "a\n");
    CHECK(session.stat(path + "/refs/heads/main"));
  }
}

TEST_CASE("Users' rights and inner mounts hold in git folders", "[any-user]") {
  check_users_and_mounts(pd::Isolated{});
}

TEST_CASE("Mount points that a crash left in the user's folder are removed", "[any-user]") {
  const support::TempDir project;
  const support::TempDir sandboxes;
  const auto backend = [&] { return WithGitFolders(pd::Isolated({.folder = sandboxes.path()}), {".git"}); };
  const auto manifest = mounting(project.path(), true, {.read_only = {"tools/hooks"}});
  harness::OtherHarness other([&](const auto& report) {
    const auto session = backend().open(manifest);
    report(session.exec("echo ran").out.head);
  });
  REQUIRE(other.report() == "ran\n");
  other.kill();
  REQUIRE(harness::count_entries(project.path()) == 2);

  SECTION("by a sweep") {
    CHECK(backend().backend.sweep() == 1);
    CHECK(fs::is_empty(project.path()));
  }
  SECTION("by a later sandbox that knows nothing of the first") {
    const auto session = WithGitFolders(pd::Isolated{}, {".git"}).open(manifest);
    run(session, "touch .git/own");
    session.close();
    CHECK_FALSE(fs::exists(project / ".git"));
    CHECK_FALSE(fs::exists(project / "tools/hooks"));
  }
}

TEST_CASE("A sandbox can have hundreds of git folders, and one that is a link", "[any-user]") {
  const support::TempDir project;
  std::vector<std::string> paths{".git"};
  support::write_file(project / "real/host", "host");
  fs::create_directory_symlink("real", project / ".git");
  while (paths.size() < 256) {
    paths.push_back("libs/" + std::to_string(paths.size()) + "/.git");
    support::write_file(project / paths.back(), "host");
  }
  const auto session = WithGitFolders(pd::Isolated{}, paths).open(mounting(project.path()));
  CHECK(run(session, "cat .git libs/*/.git | sort -u | grep -c ^gitdir:") == "256\n");
  CHECK(fails(session, "rm .git"));
}

TEST_CASE("A git folder outside the mounts is refused") {
  CHECK_ERROR(pd::Isolated{}.create({.git_folders = {".git"}}), pd::UserError, "not a .git inside a mount");
}

}  // namespace isolated_git_folders_test
