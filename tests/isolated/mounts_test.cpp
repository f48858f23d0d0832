#include <sys/stat.h>

#include "../backends/harness.hpp"

namespace fs = std::filesystem;
using harness::fails;
using harness::run;

namespace {

pd::Entry mount_entry(std::string path, const fs::path& host, bool writable) {
  return {std::move(path), pd::source::Mount{host, writable}};
}

void put_files(const pd::Session& session, std::initializer_list<const char*> paths) {
  for (const char* path : paths) support::write_file(*session.host_path() / path, "old");
  session.stop();  // under root, a start hands new files over where owners cannot be mapped
}

}  // namespace

TEST_CASE("The path policy holds for commands", "[any-user]") {
  const auto session = pd::Session::create(
      pd::Isolated{}, {.policy = {.read_only = {"src/vendor", "LICENSE"}, .denied = {".env", "keys", "keys/inner"}}});
  put_files(session, {"src/vendor/lib", "src/main", "LICENSE", ".env", "keys/inner/k"});
  for (int start = 0; start < 2; ++start) {
    CHECK(run(session, "cat src/vendor/lib LICENSE && echo new > src/main && touch src/more") == "oldold");
    for (const char* script : {"echo x > src/vendor/lib", "touch src/vendor/new", "rm -r src/vendor", "rm LICENSE",
                               "mv src elsewhere -T --no-clobber && test ! -e src/vendor", "ln LICENSE twin",
                               "cat .env", "chmod 644 .env", "rm .env", "ls keys", "cat keys/inner/k", "umount keys"}) {
      CHECK(fails(session, script));
    }
    run(session, "rm -rf elsewhere; chmod 000 src");
    session.stop();
    CHECK(fails(session, "chmod 755 src; echo x > src/vendor/lib"));
  }
  CHECK(session.read("src/vendor/lib") == "old");
}

TEST_CASE("A protected path that is a link protects its target, and breaks no command", "[any-user]") {
  const auto session = pd::Session::create(
      pd::Isolated{}, {.policy = {.read_only = {".profile", "via/file", "loop", "out", "self"}, .denied = {"hidden"}}});
  const fs::path root = *session.host_path();
  fs::create_symlink("dotfiles/profile", root / ".profile");
  fs::create_symlink("/workspace/real", root / "via");
  fs::create_symlink("loop", root / "loop");
  fs::create_symlink("/usr/bin", root / "out");
  fs::create_symlink(".", root / "self");
  fs::create_symlink("secret", root / "hidden");
  put_files(session, {"dotfiles/profile", "real/file", "secret"});

  run(session, "true");
  run(session, "touch new real/other dotfiles/other");
  for (const char* script : {"echo x > .profile", "echo x > dotfiles/profile", "rm .profile", "ln -sfn new via",
                             "echo x > real/file", "cat hidden", "cat secret", "rm loop"}) {
    CHECK(fails(session, script));
  }
  CHECK(run(session, "cat .profile via/file") == "oldold");
}

TEST_CASE("A protected path that does not exist cannot be made, and leaves no trace", "[any-user]") {
  const support::TempDir host;
  const auto session = pd::Session::create(pd::Isolated{}, {.entries = {mount_entry(".", host.path(), true)},
                                                            .policy = {.read_only = {"hooks"}, .denied = {".env"}}});
  CHECK(fails(session, "echo x > .env"));
  CHECK(fails(session, "mkdir -p hooks && echo x > hooks/a"));
  CHECK(session.list().empty());
  CHECK_FALSE(session.stat("hooks"));

  const pd::NewEntry restored{.path = "hooks"};
  session.driver().write({&restored, 1});
  CHECK(fails(session, "echo x > hooks"));
  session.close();
  CHECK(harness::count_entries(host.path()) == 1);
}

TEST_CASE("A protected file stays protected after an editor replaces it", "[any-user]") {
  const auto session = pd::Session::create(pd::Isolated{}, {.policy = {.denied = {".env"}}});
  put_files(session, {".env", "draft"});
  CHECK(fails(session, "cat .env"));
  fs::rename(*session.host_path() / "draft", *session.host_path() / ".env");
  CHECK(fails(session, "cat .env"));

  const auto mounts = run(session, "wc -l < /proc/mounts");
  CHECK(run(session, "wc -l < /proc/mounts") == mounts);
}

TEST_CASE("A host folder can be the workspace, with mounts inside it", "[any-user]") {
  const support::TempDir project;
  const support::TempDir data;
  support::write_file(project / "a", "1");
  support::write_file(data / "b", "2");
  const auto session = pd::Session::create(
      pd::Isolated{}, {.entries = {mount_entry(".", project.path(), true), mount_entry("data", data.path(), false)}});
  CHECK_FALSE(session.contained());
  CHECK(session.host_path() == fs::canonical(project.path()));
  CHECK(run(session, "cat a data/b | tee made") == "12");

  std::vector<std::string> walked;
  session.driver().walk(".", [&](const pd::FileInfo& info) { return walked.push_back(info.path), true; });
  std::ranges::sort(walked);
  CHECK(walked == std::vector<std::string>{"a", "data", "data/b", "made"});
  CHECK_ERROR(session.driver().remove("data/b", false), pd::SandboxError, "Read-only");

  session.close();
  struct stat made{};
  REQUIRE(::stat((project / "made").c_str(), &made) == 0);
  CHECK(made.st_uid == ::geteuid());
}

TEST_CASE("Root's sandbox works in another user's folder as that user") {
  if (::geteuid() != 0) SKIP("only root can use another user's folder");
  const support::TempDir project;
  REQUIRE(::chown(project.path().c_str(), 4321, 4321) == 0);
  const auto session = pd::Session::create(pd::Isolated{}, {.entries = {mount_entry(".", project.path(), true)}});
  session.write("folder/by-call", "");
  run(session, "echo x >> folder/by-call && touch folder/by-command");
  for (const char* name : {"folder", "folder/by-call", "folder/by-command"}) {
    struct stat made{};
    REQUIRE(::stat((project / name).c_str(), &made) == 0);
    CHECK(made.st_uid == 4321);
  }
}

TEST_CASE("A read-only subtree takes in a writable mount beneath it", "[any-user]") {
  const support::TempDir outer;
  const support::TempDir inner;
  fs::create_directory(outer / "in");
  const auto session = pd::Session::create(
      pd::Isolated{}, {.entries = {mount_entry("m", outer.path(), false), mount_entry("m/in", inner.path(), true)},
                       .policy = {.read_only = {"m"}}});
  CHECK(fails(session, "touch m/in/x"));
}

TEST_CASE("A single file can be granted", "[any-user]") {
  const support::TempDir host;
  support::write_file(host / "granted", "1");
  support::write_file(host / "beside", "");
  const std::string file = host / "granted";
  const auto session = pd::Session::create(pd::Isolated{}, {.grants = {{file, true}}});
  CHECK(session.read(file) == "1");
  session.write(file, "longer");
  session.write(file, "2");
  const pd::NewEntry failing{.path = file, .content = [](const pd::ByteSink& sink) {
                               sink("half");
                               throw pd::CancelledError();
                             }};
  CHECK_THROWS_AS(session.driver().write({&failing, 1}), pd::CancelledError);
  CHECK(run(session, "cat " + file + "; ls " + host.path().native()) == "2granted\n");
  CHECK_THROWS_AS(session.read((host / "beside").native()), pd::PathError);
  CHECK_THROWS_AS(session.read(file + "/../beside"), pd::PathError);
  CHECK_THROWS_AS(session.remove(file), pd::PathError);
}

TEST_CASE("Mounts and grants that cannot be honoured are named") {
  const support::TempDir host;
  const auto create = [](const pd::ManifestSpec& manifest) { return pd::Session::create(pd::Isolated{}, manifest); };
  CHECK_ERROR(create({.entries = {mount_entry("m", host / "absent", false)}}), pd::UserError, "absent");
  CHECK_ERROR(create({.grants = {{host / "absent"}}}), pd::UserError, "absent");
  CHECK_ERROR(create({.grants = {{"/proc/self"}}}), pd::UserError, "its own /proc");
  CHECK_ERROR(create({.grants = {{"/home"}}}), pd::UserError, "its own /home/agent");

  // As an earlier command could have left them.
  const support::TempDir elsewhere;
  fs::create_directory_symlink(elsewhere.path(), host / "link");
  const auto root = mount_entry(".", host.path(), true);
  CHECK_ERROR(create({.entries = {root}, .grants = {{host / "link"}}}), pd::UserError, "commands can change");
  CHECK_ERROR(create({.entries = {root, mount_entry("link", elsewhere.path(), false)}}), pd::SandboxUnavailableError,
              "cannot mount at 'link'");
}

TEST_CASE("Isolated says which host paths commands would see, and keeps no sandbox there") {
  const support::TempDir host;
  fs::create_directories(host / "project");
  fs::create_directory_symlink(host / "project", host / "alias");
  const pd::ManifestSpec manifest{.entries = {mount_entry(".", host / "project", false)}};
  CHECK(pd::Isolated::exposes("/usr/local/state"));
  CHECK(pd::Isolated::exposes(host / "project/not/yet", manifest));
  CHECK(pd::Isolated::exposes(host / "alias/state", manifest));
  CHECK(pd::Isolated::exposes(host / "project/x", {.grants = {{host / "alias"}}}));
  CHECK_FALSE(pd::Isolated::exposes(host / "project-state", manifest));
  CHECK_FALSE(pd::Isolated::exposes("/etc/shadow"));
  CHECK_ERROR(pd::Session::create(pd::Isolated({.folder = host / "project/sandboxes"}), manifest), pd::UserError,
              "commands could see it");
}
