#include <sys/resource.h>

#include <cstddef>
#include <future>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include <catch2/generators/catch_generators.hpp>

#include <paddock/detail/workspace/locked_workspace.hpp>
#include <paddock/detail/workspace/overlay/file_cloner.hpp>
#include <paddock/sandbox/workspace.hpp>

#include "checkpoint_checks.hpp"
#include "overlay_checks.hpp"

namespace overlay_test {

using namespace checkpoint_checks;
using namespace overlay_checks;

/// All that commands can tell of the workspace, apart from inode numbers and ctimes.
std::string state_of(const pd::Session& session) {
  return run(session,
             "(find . -mindepth 1 -type d -printf '%p %m %T@ %U\\n' -o ! -name . -printf '%p %y %m %T@ %U %n %l\\n';"
             "find . -type f -size -9k -exec cksum {} +) | sed \"s|$(pwd)|ROOT|\" | LC_ALL=C sort");
}

bool can_hide_mounts() {
  const std::string release = pd::detail::os::read_file("/proc/sys/kernel/osrelease");
  return std::pair(std::stoi(release), std::stoi(release.substr(release.find('.') + 1))) >= std::pair(6, 15);
}

struct ForkedProject {
  explicit ForkedProject(bool isolated = true) {
    require_overlays(temp / "trial");
    if (!isolated) client = pd::UnixLocal({.folder = temp / "sandboxes"});
    support::shell_in(host,
                      "mkdir -p src/in lib; for f in src/a src/b src/in/c lib/d top; do echo $f > $f; done;"
                      "ln -s top link; truncate -s 9M large");
  }

  [[nodiscard]] pd::Session start(bool cached = false) const {
    return snapshots.start(client, manifest, {.cache = cached ? std::optional(cache) : std::nullopt});
  }

  [[nodiscard]] pd::Session fork(const pd::Session& parent) const { return on_overlay(snapshots.fork(parent, client)); }

  [[nodiscard]] pd::Session open(const std::string& id, const std::string& baseline = {}) const {
    return on_overlay(snapshots.open(client, id, manifest, {.baseline = baseline, .cache = cache}));
  }

  static pd::Session on_overlay(const pd::Session& session) {
    REQUIRE(is_on_overlay(session));
    return session;
  }

  [[nodiscard]] std::vector<fs::path> bases() const {
    std::vector<fs::path> found;
    for (const fs::path& folder : {cache.folder, temp / "sandboxes"}) {
      if (!fs::exists(folder)) continue;
      for (const auto& item : fs::directory_iterator(folder)) {
        if (fs::exists(item.path() / "users")) found.push_back(item.path());
      }
    }
    return found;
  }

  [[nodiscard]] bool has_visible_mount() const {
    return pd::detail::os::read_file("/proc/self/mountinfo").find(temp.path().native()) != std::string::npos;
  }

  support::TempDir temp;
  fs::path host = temp / "host";
  pd::ManifestSpec manifest = pd::Manifest{pd::local_dir(".", host)};
  pd::Snapshots snapshots{
      std::make_shared<pd::detail::FolderStore>(temp / "store", pd::detail::FolderStore::Sync::never)};
  pd::AnySandboxClient client = pd::Isolated({.folder = temp / "sandboxes"});
  pd::WorkspaceCache cache{temp / "cache"};
};

TEST_CASE("Forks share one base, which goes with the last of them") {
  const bool isolated = GENERATE(true, false);
  const ForkedProject project(isolated);
  const pd::Session parent =
      GENERATE(true, false) ? project.start() : pd::open_sandbox(project.client, project.manifest);
  run(parent, "echo parent >> top; ln src/a lib/same");
  std::vector<std::future<pd::Session>> started(3);
  for (auto& next : started)
    next = std::async(std::launch::async, [&] { return project.snapshots.fork(parent, project.client); });
  std::vector<pd::Session> forks;
  forks.reserve(started.size() + 1);
  for (auto& next : started) forks.push_back(ForkedProject::on_overlay(next.get()));
  const std::string at_first = state_of(parent);

  CHECK(run(forks[0], "echo one >> lib/same; mv src lib/moved; cat lib/moved/a") == "src/a\none\n");
  run(forks[1], "rm -r src top");
  CHECK(state_of(forks[2]) == at_first);
  CHECK(state_of(parent) == at_first);
  CHECK(pd::diff(forks[2]) == pd::diff(parent));
  CHECK(project.has_visible_mount() == (!isolated || !can_hide_mounts()));
  CHECK(pd::detail::LockedWorkspace(forks[1]).tracker().entries().size() == 0);

  parent.close();
  forks.push_back(project.fork(forks[0]));
  CHECK(state_of(forks[3]) == state_of(forks[0]));
  CHECK_THAT(pd::diff(forks[3]), support::contains(" top\n+parent\n"));
  for (const pd::Session& fork : forks) {
    CHECK(project.bases().size() == 1);
    fork.close();
  }
  CHECK(fs::is_empty(project.temp / "sandboxes"));
  CHECK_FALSE(project.has_visible_mount());
}

std::string random_operation(std::mt19937& random, int round) {
  const auto pick = [&](std::initializer_list<std::string> choices) {
    return choices.begin()[random() % choices.size()];
  };
  const auto any = [&] { return pick({"src", "src/in", "lib", "new"}) + pick({"/a", "/a", "/b", "/c", "/in"}); };
  const std::string path = any();
  return pick({"echo x >> " + path, "touch -h -d @" + std::to_string(round) + " " + path, "rm -rf " + path,
               "mkdir -p " + path, "ln -f " + any() + " " + path, "mv -T " + any() + " " + path, "mv -T src new",
               "sed -i s/^/y/ " + path, "[ -L " + path + " ] || chmod 750 " + path, "ln -sfn ../top " + path});
}

TEST_CASE("After any changes, a fork on an older base equals a copy") {
  const unsigned seed = GENERATE(1U, 2U);
  ForkedProject project(seed % 2 == 1);
  project.manifest.entries.push_back(pd::file("lib/scratch/note", "brief", {.ephemeral = true}));
  const pd::Session parent = project.start();
  run(parent, "ln src/a src/in/a; ln src/a lib/a; ln -s \"$(pwd)/top\" lib/b");
  std::mt19937 random(seed);
  std::string history;
  for (int round = 0; round < 8; ++round) {
    CAPTURE(history);
    const pd::Session fork = project.fork(parent);
    const std::string id = project.snapshots.take(parent).id;
    // The note is written anew, and so is its time.
    const auto without_note = [](const pd::Session& session) {
      run(session, "touch -d @1 lib/scratch/note");
      return state_of(session);
    };
    REQUIRE(without_note(fork) == without_note(project.snapshots.open(project.client, id, project.manifest)));
    REQUIRE(project.snapshots.take(fork).id == id);
    CHECK(pd::detail::LockedWorkspace(fork).tracker().scanner().walks() == 0);
    for (int count = 0; count < 4; ++count) {
      const std::string operation = random_operation(random, round);
      history += operation + "\n";
      (void)parent.exec(operation);
    }
  }
  CHECK(project.bases().size() == 1);
}

TEST_CASE("A fork can rename a folder whose path is too long for an overlay to note") {
  const ForkedProject project;
  const std::string deep = std::string(200, 'a') + "/" + std::string(200, 'b');
  support::shell_in(project.host, "mkdir -p " + deep + "; echo deep > " + deep + "/file");
  const pd::Session fork = project.fork(project.start());
  fork.rename(deep, "lib/short");
  CHECK(fork.read("lib/short/file") == "deep\n");
}

TEST_CASE("A snapshot that is far from the base gets a new one") {
  const ForkedProject project;
  const pd::Session parent = project.start();
  const pd::Session early = project.fork(parent);
  run(parent, "mkdir more; cd more; seq 300 | xargs touch");
  const pd::Session late = project.fork(parent);
  CHECK(state_of(late) == state_of(parent));
  CHECK(project.bases().size() == 2);
  early.close();
  CHECK(project.bases().size() == 1);
}

TEST_CASE("A cached base holds only the project, and lasts until it is cleared") {
  ForkedProject project;
  project.manifest.entries.push_back(pd::file("lib/token", "brief", {.ephemeral = true}));
  const pd::Session parent = project.start();
  const std::string first = project.snapshots.take(parent).id;
  run(parent, "echo agent > made");
  const std::string id = project.snapshots.take(parent).id;
  const pd::Session opened = project.open(id, first);
  CHECK(opened.read("lib/token") == "brief");
  CHECK_THAT(pd::diff(opened), support::contains("+agent\n"));
  REQUIRE(project.bases().size() == 1);
  const fs::path base = project.bases().front();
  CHECK(support::shell_in(base, "grep -rlE 'agent|brief|made|token' . || true").empty());

  CHECK(pd::clear_cache(project.cache) == 0);
  opened.close();
  CHECK_FALSE(project.open(first).stat("made"));
  CHECK(project.bases() == std::vector{base});
  CHECK(pd::clear_cache(project.cache) > 0);
  CHECK(fs::is_empty(project.cache.folder));
}

TEST_CASE("No base in a cache has a revealed file, or lies beside an encrypted store") {
  ForkedProject project;
  support::shell_in(project.host, "echo KEY=hidden > .env");
  const bool is_encrypted = GENERATE(false, true);
  if (is_encrypted) {
    project.snapshots = pd::Snapshots(
        std::make_shared<pd::detail::FolderStore>(project.temp / "sealed", pd::detail::FolderStore::Sync::never),
        {.key = pd::Secret(std::string(64, 'a'))});
  } else {
    project.manifest.revealed = {".env"};
  }
  const pd::Session parent = project.start(true);
  run(parent, "cp .env lib/copy; ln .env same");
  const pd::Session fork = project.fork(parent);
  const std::string id = project.snapshots.take(parent).id;
  CHECK_FALSE(is_on_overlay(project.snapshots.open(project.client, id, project.manifest, {.cache = project.cache})));
  REQUIRE(project.bases().size() == 1);
  CHECK(project.bases().front().parent_path().filename() == "sandboxes");
  if (is_encrypted) return;

  project.manifest.revealed.clear();
  CHECK(state_of(project.open(id)) == state_of(parent));
  CHECK(support::shell_in(project.cache.folder, "grep -rl hidden . || true").empty());
}

TEST_CASE("No base in a cache has a copy of an ephemeral file") {
  ForkedProject project;
  project.manifest.entries.push_back(pd::file("token", "brief", {.ephemeral = true}));
  const pd::Session parent = project.start(true);
  run(parent, "sed s/^/token=/ token > copy; mkdir more; cd more; seq 300 | xargs touch");
  const std::string id = project.snapshots.take(parent).id;
  CHECK(project.fork(parent).read("copy") == "token=brief");
  CHECK(project.snapshots.open(project.client, id, project.manifest, {.cache = project.cache}).stat("copy"));
  CHECK(support::shell_in(project.cache.folder, "grep -rl brief . || true").empty());
}

TEST_CASE("A fork has nothing of its base on the way to a denied path") {
  ForkedProject project;
  const pd::Session parent = project.start();
  run(parent, "echo other > notes");
  const std::string other = project.snapshots.take(parent).id;
  run(parent, "rm -r notes lib");
  const std::string id = project.snapshots.take(parent).id;
  project.manifest.policy.denied = {"notes/secret", "lib/secret"};
  project.open(other).close();
  const pd::Session fork = project.open(id);
  CHECK(project.bases().size() == 1);
  CHECK_FALSE(fork.stat("notes"));
  CHECK_FALSE(fork.stat("lib"));
  CHECK(harness::fails(fork, "mkdir -p lib; echo x > lib/secret"));
}

TEST_CASE("A damaged base is noticed and written again") {
  const ForkedProject project;
  const pd::Session parent = project.start();
  const std::string id = project.snapshots.take(parent).id;
  project.open(id).close();
  for (const char* damage :
       {"cd files; touch -r top ../times; echo pot > top; touch -r ../times top", "rm files/src/in/c", "rm -r files",
        "touch files/lib/stray", "rm listing/*", "echo >> entries", "rm base", "echo >> base", "rm users"}) {
    CAPTURE(damage);
    const fs::path base = project.bases().at(0);
    support::shell_in(base, damage);
    CHECK(state_of(project.open(id)) == state_of(parent));
    CHECK_FALSE(fs::exists(base));
  }
}

TEST_CASE("A kept fork holds its base, and can be attached") {
  const ForkedProject project(GENERATE(true, false));
  const bool cached = GENERATE(false, true);
  const pd::Session parent = project.start(cached);
  run(parent, "ln src/a lib/same");
  const pd::Session fork = project.fork(parent);
  run(fork, "echo kept >> src/a; mv src moved; rm top");
  const std::string state = state_of(fork);
  const std::string id = project.snapshots.take(fork).id;
  const pd::SessionState saved = fork.persist();
  fork.close();
  parent.close();
  (void)pd::clear_cache(project.cache);
  project.client.sweep();

  const pd::Session again = pd::Session::attach(project.client, saved, project.manifest);
  CHECK(state_of(again) == state);
  CHECK(project.snapshots.take(again).id == id);
  if (GENERATE(false, true)) {
    again.discard();
  } else {
    again.close();
    fs::remove(project.bases().at(0) / "files/lib/d");
    CHECK_ERROR(pd::Session::attach(project.client, saved, project.manifest), pd::SandboxGoneError, "shares");
  }
  project.client.sweep();
  (void)pd::clear_cache(project.cache);
  CHECK(project.bases().empty());
  CHECK(fs::is_empty(project.temp / "sandboxes"));
  CHECK_FALSE(project.has_visible_mount());
}

TEST_CASE("A kept fork outlasts a shortage of descriptors", "[no-sanitizer]") {
  const ForkedProject project(false);
  const pd::SessionState saved = [&] {
    const pd::Session fork = project.fork(project.start());
    fork.write("top", "work");
    return fork.persist();
  }();
  rlimit usual{};
  REQUIRE(::getrlimit(RLIMIT_NOFILE, &usual) == 0);
  for (rlimit few{0, usual.rlim_max}; few.rlim_cur < 64; ++few.rlim_cur) {
    ::setrlimit(RLIMIT_NOFILE, &few);
    pd::detail::ignoring_errors([&] { (void)pd::Session::attach(project.client, saved, project.manifest); });
    ::setrlimit(RLIMIT_NOFILE, &usual);
  }
  const pd::Session again = pd::Session::attach(project.client, saved, project.manifest);
  CHECK(again.read("top") == "work");
  again.discard();
}

TEST_CASE("A person can edit a fork at its host path") {
  const ForkedProject project;
  const pd::Session fork = project.fork(project.start());
  const fs::path path = *fork.host_path();
  support::shell_in(path, "echo person >> top; mkdir new; echo person > new/file");
  CHECK(run(fork, "echo agent >> new/file; touch new/other; cat top") == "top\nperson\n");
  const pd::SessionState saved = fork.persist();
  fork.close();
  support::shell_in(path, "echo later >> new/file");
  const pd::Session again = pd::Session::attach(project.client, saved, project.manifest);
  CHECK_THAT(pd::diff(again), support::contains("+person\n+agent\n+later\n"));
  again.discard();
  CHECK(fs::is_empty(project.temp / "sandboxes"));
}

TEST_CASE("A sweep removes the mount and the base of a fork whose process has died") {
  const ForkedProject project(false);
  const pd::Session fork = project.fork(project.start());
  const fs::path folder = fork.host_path()->parent_path();
  (void)fork.persist();
  fork.close();
  fs::remove(folder / "kept");
  REQUIRE(project.has_visible_mount());
  CHECK(project.client.sweep() == 1);
  CHECK(fs::is_empty(project.temp / "sandboxes"));
}

TEST_CASE("A fork's limit on disk counts what its commands add") {
  ForkedProject project;
  const pd::Session parent = project.start();
  project.client = pd::Isolated({.folder = project.temp / "sandboxes", .limits = {.disk_bytes = 4 << 20}});
  const pd::Session fork = project.fork(parent);
  CHECK_FALSE(fork.exec("head -c 3M /dev/urandom >> top; exec 3>> top; (sleep 600 &) >/dev/null 2>&1").limit);
  CHECK(fork.exec("exec 3> gone; rm gone; head -c 2M /dev/urandom >&3; sleep 600").limit == pd::Limit::disk_bytes);
  CHECK(fork.exec("head -c 2M /dev/urandom > new").limit == pd::Limit::disk_bytes);
}

TEST_CASE("Where there are reflinks, a copied fork shares the blocks of its parent's unchanged files") {
  const support::TempDir temp;
  const std::string mount = "truncate -s 320M image; mkfs.xfs -q image; mkdir disk; mount -o loop image disk";
  if (support::shell_in(temp.path(), "(" + mount + ") 2>/dev/null && echo mounted || true").empty())
    SKIP("it needs root, XFS and a loop device");
  const std::shared_ptr<void> unmount(nullptr, [&](void*) { pd::detail::unmount((temp / "disk").c_str()); });
  const pd::Snapshots snapshots(
      std::make_shared<pd::detail::FolderStore>(temp / "store", pd::detail::FolderStore::Sync::never));
  const pd::Isolated client({.folder = temp / "disk/sandboxes"});
  const pd::Session parent = pd::open_sandbox(client, pd::ManifestSpec());
  run(parent, "mkdir in; head -c 6M /dev/urandom > in/big; ln in/big same; echo 1 > small; chmod 500 in in/big");
  outlast_a_tick();
  const auto free_bytes = [&] {
    support::shell_in(temp / "disk", "sync -f .");
    return fs::space(temp / "disk").free;
  };
  const auto before = free_bytes();
  const pd::Session fork = snapshots.fork(parent, client);
  CHECK(free_bytes() + (1U << 20U) > before);
  CHECK(state_of(fork) == state_of(parent));
  CHECK(fork.read("same", 8U << 20U) == parent.read("same", 8U << 20U));

  const auto cloner = pd::detail::FileCloner::from(parent);
  REQUIRE(cloner);
  const pd::detail::Tree tree = pd::detail::LockedWorkspace(parent).tracker().tree();
  run(parent, "touch -r small times; echo 2 > small; touch -r times small");
  const pd::detail::Tree rest = cloner->clone_into(pd::Session::create(client), tree, {});
  CHECK(pd::detail::find_entry(rest, "small") != nullptr);
  CHECK(pd::detail::find_entry(rest, "in/big") == nullptr);
}

TEST_CASE("The record of a base keeps its format") {
  const pd::detail::overlays::BaseRecord record{
      "base00", "boot\n", 0x0102030405060708, {pd::detail::sha256("page")}, 9};
  const std::string golden = support::read_file(PADDOCK_SOURCE_DIR "/tests/backends/golden/base-1");
  CHECK(record.encode() == golden);
  CHECK(pd::detail::overlays::BaseRecord::decode(golden) == record);
}

}  // namespace overlay_test
