#include <fcntl.h>
#include <sys/mman.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <future>
#include <random>
#include <string>
#include <vector>

#include <catch2/generators/catch_generators.hpp>

#include <paddock/detail/platform/file_systems.hpp>
#include <paddock/detail/workspace/tracking/tracker_record.hpp>
#include <paddock/sandbox/workspace.hpp>

#include "checkpoint_checks.hpp"

namespace cache_test {

using namespace checkpoint_checks;

struct CachedProject {
  explicit CachedProject(bool isolated = true) {
    if (!pd::detail::is_on_local_disk(temp.path())) support::missing("a temporary folder on a local disk");
    if (!isolated) client = pd::UnixLocal({.folder = temp / "sandboxes"});
    support::shell_in(host,
                      "mkdir -p src/in lib; for f in src/a src/b src/in/c lib/d top; do echo $f > $f; done;"
                      "ln -s top link; touch empty");
    outlast_a_tick();
  }

  [[nodiscard]] pd::Session start() const { return snapshots.start(client, manifest, {.cache = cache}); }

  /// Starts a sandbox, and checks that it has what one without a cache has.
  [[nodiscard]] pd::Session checked_start() const {
    pd::Session session = start();
    const pd::Session plain = pd::open_sandbox(client, manifest);
    REQUIRE(support::folder_state(*session.host_path()) == support::folder_state(*plain.host_path()));
    CHECK(snapshots.changes(snapshots.take(plain).id, snapshots.take(session).id, {.include_ignored = true}).empty());
    CHECK(pd::changes(session).empty());
    return session;
  }

  [[nodiscard]] std::vector<fs::path> trees() const {
    std::vector<fs::path> found;
    if (!fs::exists(cache.folder)) return found;
    for (const auto& item : fs::directory_iterator(cache.folder)) {
      if (item.path().filename().native().starts_with("item-")) found.push_back(item.path());
    }
    return found;
  }

  [[nodiscard]] std::string cached_names() const {
    REQUIRE(trees().size() == 1);
    return support::shell_in(trees().front() / "files", "find . -mindepth 1 | LC_ALL=C sort | cut -c3- | xargs");
  }

  support::TempDir temp;
  fs::path host = temp / "host";
  pd::ManifestSpec manifest = pd::Manifest{pd::local_dir(".", host)};
  pd::Snapshots snapshots{
      std::make_shared<pd::detail::FolderStore>(temp / "store", pd::detail::FolderStore::Sync::never)};
  pd::AnySandboxClient client = pd::Isolated({.folder = temp / "sandboxes"});
  pd::WorkspaceCache cache{temp / "cache"};
};

/// It differs for a file that has been written again, even if that has the same inode number.
std::int64_t ctime_of(const pd::Session& session, const std::string& path) { return session.stat(path)->ctime_ns; }

TEST_CASE("A later start writes only what has changed", "[any-user]") {
  const CachedProject project(GENERATE(false, true));
  const pd::Session first = project.start();
  const auto untouched = ctime_of(first, "src/in/c");
  run(first, "echo agent >> src/a; rm lib/d; mkdir -p made/in; echo x > made/in/x; chmod 500 src/in; chmod 700 .");
  first.close();
  CHECK(project.cached_names() == "empty lib link src src/b src/in src/in/c top\n");
  CHECK(fs::is_empty(project.temp / "sandboxes"));

  support::shell_in(project.host, "echo user >> src/b; rm top; mkdir top; echo new > top/new");
  const pd::Session second = project.checked_start();
  CHECK(ctime_of(second, "src/in/c") == untouched);
  CHECK(run(second, "stat -c %a .") == "755\n");
  CHECK(project.trees().empty());
  run(second, "echo again >> src/in/c");
  CHECK_THAT(pd::diff(second), support::contains(" src/in/c\n+again\n"));
}

TEST_CASE("A folder that is copied to a deep path is kept from the first run") {
  CachedProject project;
  project.manifest = pd::Manifest{pd::local_dir("repos/app", project.host / "lib")};
  project.start().close();
  CHECK(project.cached_names() == "repos repos/app repos/app/d\n");
}

TEST_CASE("A kept tree that the agent has emptied stays empty in later snapshots") {
  const CachedProject project(false);
  support::shell_in(project.host, "seq 400 | xargs touch");  // enough to be watched
  outlast_a_tick();
  project.start().close();
  const pd::Session session = project.start();
  run(session, "rm -r ./*");
  const std::string emptied = project.snapshots.take(session).id;
  CHECK(project.snapshots.take(session).id == emptied);
}

TEST_CASE("A host file that shrinks during a later start leaves the folders above it as they are") {
  const CachedProject project(false);
  support::shell_in(project.host, "seq 400 | xargs touch; chmod 700 src");
  project.start().close();
  support::shell_in(project.host, "echo longer >> src/in/c");
  const auto shrink = [&](const pd::Progress& progress) {
    if (progress.step == pd::Progress::Step::copying && progress.bytes == 0)
      fs::resize_file(project.host / "src/in/c", 3);
  };
  const pd::Session session =
      project.snapshots.start(project.client, project.manifest, {.cache = project.cache, .progress = shrink});
  const pd::Session restored = project.snapshots.open(project.client, project.snapshots.take(session).id);
  CHECK(run(restored, "stat -c %a src; cat src/in/c") == "700\nsrc");
}

TEST_CASE("After any changes on either side, a start from the cache equals a fresh copy", "[any-user]") {
  const CachedProject project(false);
  std::mt19937 random(GENERATE(1U, 2U));
  for (int round = 0; round < 12; ++round) {
    CAPTURE(round);
    const pd::Session session = project.checked_start();
    support::scramble(*session.host_path(), random, 6);
    if (round % 3 == 2) {
      const std::string id = project.snapshots.take(session).id;
      const auto wanted = support::folder_state(*session.host_path());
      session.close();
      const pd::Session restored =
          project.snapshots.open(project.client, id, project.manifest, {.cache = project.cache});
      CHECK(support::folder_state(*restored.host_path()) == wanted);
    }
    session.close();
    support::scramble(project.host, random, 6);
    if (round % 2 == 0) outlast_a_tick();
  }
}

TEST_CASE("An edit that keeps a file's size and time is never taken for the old file") {
  const CachedProject project;
  const std::string edit = "touch -r top /tmp/times.$$; echo pot > top; touch -r /tmp/times.$$ top; rm /tmp/times.$$";
  const pd::Session first = project.start();
  SECTION("by the agent") { run(first, edit); }
  SECTION("on the host") { support::shell_in(project.host, edit); }
  SECTION("in the cache") {
    first.close();
    support::shell_in(project.trees().at(0) / "files", edit);
  }
  first.close();
  CHECK(project.checked_start().read("top") == support::read_file(project.host / "top"));
}

TEST_CASE("A host file that a program has mapped is compared by its content") {
  const CachedProject project;
  const pd::detail::Fd file(::open((project.host / "top").c_str(), O_RDWR | O_CLOEXEC));
  auto* page = static_cast<char*>(::mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0));
  REQUIRE(page != MAP_FAILED);
  *page = 'a';
  outlast_a_tick();
  project.start().close();
  *page = 'b';  // the page is dirty already, so the file's times stay
  ::munmap(page, 1);
  CHECK(project.start().read("top") == "bop\n");
}

TEST_CASE("A damaged cache is noticed and rebuilt", "[any-user]") {
  const CachedProject project;
  project.start().close();
  const std::string damage =
      GENERATE("rm entries", ": > entries", "truncate -s -1 entries", "rm entries; mkfifo entries", "rm -r files",
               "rm -r files; ln -s / files", "rm -r files/src", "echo junk > files/src/in/junk", "chmod 0 files/src",
               "chmod 0 files", "chmod 0 .", "rm -r files/lib; ln -s ../../../host/lib files/lib",
               "ln files/top files/again", ": > files/src/a");
  CAPTURE(damage);
  support::shell_in(project.trees().at(0), damage);
  project.checked_start().close();
  CHECK_THAT(project.cached_names(), support::contains("lib/d link src src/a src/b src/in src/in/c top"));
  CHECK(support::read_file(project.host / "lib/d") == "lib/d\n");
}

TEST_CASE("A record of version 1 is read, and proves nothing of a file after a restart of the machine") {
  pd::detail::ChangeTracker tracker;
  pd::detail::tracker_record::recall(support::read_file(PADDOCK_SOURCE_DIR "/tests/backends/golden/entries-1"), 7,
                                     tracker);
  REQUIRE(tracker.entries().size() == 2);
  const pd::detail::TrackedEntry& file = *tracker.entries().find("src/a");
  CHECK((file.entry.parts == std::vector{pd::detail::sha256("a\n")}));
  CHECK((file.stamp == pd::detail::FileStamp{2002, 7, 12}));
  CHECK((file.source == pd::detail::FileStamp{1500, 8, 99}));
  CHECK(file.pristine);
  CHECK_FALSE(file.settled);
}

TEST_CASE("No attribute that a command gave to a folder reaches the next run") {
  const CachedProject project;
  const std::string folder = GENERATE("src", ".");
  const pd::Session first = project.start();
  if (::setxattr((*first.host_path() / folder).c_str(), "user.note", "x", 1, 0) != 0)
    support::missing("extended attributes in the temporary folder");
  first.close();
  const pd::Session second = project.checked_start();
  CHECK(::getxattr((*second.host_path() / folder).c_str(), "user.note", nullptr, 0) < 0);
}

TEST_CASE("A cache follows what the manifest excludes, denies and withholds") {
  CachedProject project;
  support::write_file(project.host / ".env", "TOKEN=secret-value\n");
  support::write_file(project.temp / "note", "secret-note");
  outlast_a_tick();
  project.manifest.revealed = {".env"};
  project.manifest.entries.push_back(pd::local_file("src/note", project.temp / "note", {.ephemeral = true}));
  project.manifest.entries.push_back(pd::file("task", "secret-task"));
  const pd::Session first = project.start();
  run(first, "cp .env copy; cat src/note >> top; grep -q secret copy top");
  first.close();
  CHECK(project.cached_names() == "empty lib lib/d link src src/a src/b src/in src/in/c\n");

  project.manifest = pd::Manifest{pd::local_dir(".", project.host, {.exclude = {"in/"}}), pd::denied<"lib">};
  const pd::Session second = project.start();
  CHECK(support::shell_in(*second.host_path(), "cat .env; find . -type f | LC_ALL=C sort | xargs") ==
        "./.env ./empty ./src/a ./src/b ./top\n");
  second.close();

  // A file that was in the cache has since become a credential file.
  project.manifest = pd::Manifest{pd::local_dir(".", project.host)};
  support::shell_in(project.host, "git init -q; git add -f .env");
  outlast_a_tick();
  CHECK(project.start().read(".env") == "TOKEN=secret-value\n");
  support::shell_in(project.host, "git rm -q --cached .env");
  CHECK(project.start().read(".env").empty());
}

TEST_CASE("A cache holds a revealed file under none of its names") {
  CachedProject project;
  support::shell_in(project.host, "echo TOKEN=secret-value > lib/values; ln lib/values again; ln -s lib/values .env");
  project.manifest.revealed = {".env"};
  project.checked_start().close();
  CHECK(project.cached_names() == "empty lib lib/d link src src/a src/b src/in src/in/c top\n");
}

TEST_CASE("Sandboxes that start at once never share a tree") {
  const CachedProject project(false);
  project.start().close();
  std::vector<std::future<std::string>> seen;
  for (const char* name : {"one", "two", "three", "four"}) {
    seen.push_back(std::async(std::launch::async, [&, name] {
      std::string text;
      for (int round = 0; round < 5; ++round) {
        const pd::Session session = project.start();
        text += session.exec(std::string("cat top; echo ") + name + " >> top").out.text();
      }
      return text;
    }));
  }
  for (auto& text : seen) CHECK(text.get() == "top\ntop\ntop\ntop\ntop\n");
}

TEST_CASE("A cache stays within its bounds, and can be cleared") {
  CachedProject project;
  project.cache.max_trees = 2;
  {
    const std::vector<pd::Session> live{project.start(), project.start(), project.start()};
  }
  CHECK(project.trees().size() == 2);
  support::write_file(project.cache.folder / "mine", "");
  CHECK(pd::clear_cache(project.cache) > 0);
  CHECK(support::shell_in(project.cache.folder, "ls") == "mine\n");

  project.cache.max_bytes = 8192;
  project.start().close();
  CHECK(project.trees().empty());
}

TEST_CASE("Nothing is cached unless it is asked for, or beside an encrypted store") {
  CachedProject project;
  project.snapshots.start(project.client, project.manifest).close();
  project.snapshots = pd::Snapshots(
      std::make_shared<pd::detail::FolderStore>(project.temp / "sealed", pd::detail::FolderStore::Sync::never),
      {.key = pd::Secret(std::string(32, 'k'))});
  project.start().close();
  CHECK_FALSE(fs::exists(project.cache.folder));
  CHECK(fs::is_empty(project.temp / "sandboxes"));
}

TEST_CASE("A cache that the sandbox or another user could reach is refused") {
  CachedProject project;
  fs::create_directory(project.cache.folder);
  fs::permissions(project.cache.folder, fs::perms::all);
  CHECK_ERROR(project.start(), pd::UserError, "other users can change it");
  project.cache.folder = project.host / "cache";
  CHECK_ERROR(project.start(), pd::UserError, "the sandbox could see it");
}

TEST_CASE("The baseline is the first snapshot, until the caller persists the sandbox") {
  const CachedProject project;
  pd::SessionState saved;
  {
    const pd::Session session = project.start();
    const auto own = session.driver().identity().private_folder / "baseline";
    CHECK(support::shell_in(own, "ls") == "notes\n");
    run(session, "echo more >> top");
    (void)project.snapshots.take(session);
    CHECK(project.snapshots.collect_garbage([] { return std::set<std::string>(); }).kept == 2);
    CHECK_THAT(pd::diff(session), support::contains(" top\n+more\n"));
    saved = session.persist();
  }
  fs::remove_all(project.temp / "store");
  const pd::Session again = pd::Session::attach(project.client, saved, project.manifest);
  run(again, "echo later >> src/a");
  CHECK(summary(pd::changes(again)) == "M src/a, M top");
  CHECK_THAT(pd::diff(again), support::contains(" top\n+more\n"));
  again.discard();
}

}  // namespace cache_test
