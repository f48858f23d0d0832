#include <optional>
#include <random>
#include <string>
#include <vector>

#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include <paddock/detail/platform/file_systems.hpp>
#include <paddock/detail/workspace/locked_workspace.hpp>

#include "checkpoint_checks.hpp"
#include "overlay_checks.hpp"

namespace incremental_test {

using namespace checkpoint_checks;
using namespace overlay_checks;

enum class Way : std::uint8_t {
  sealed,        ///< Folders are watched, and files too once that is needed.
  folders_only,  ///< There are too few watches for the files.
  unconfined,    ///< Files are watched from the start.
  mounted,
  no_watches,
  overlay,          ///< A fork, whose upper layer says what has changed.
  watched_overlay,  ///< A fork that soon has too many changes for that.
};

/// A sandbox whose changes are watched, however few files it has.
struct WatchedProject {
  explicit WatchedProject(Way way) {
    if (!pd::detail::is_on_local_disk(temp.path())) support::missing("a temporary folder on a local disk");
    support::shell_in(host,
                      "mkdir -p d/e f many; for f in held d/a d/b d/e/a d/e/b f/a f/b; do echo 0 > $f; done;"
                      "for n in $(seq 300); do echo $n > many/$n; done");
    const bool is_fork = way == Way::overlay || way == Way::watched_overlay;
    if (is_fork) {
      require_overlays(temp / "trial");
      support::shell_in(host, "ln d/a f/c; ln d/e/b many/0; ln held d/c; mkdir more; cd more; seq 200 | xargs touch");
    }
    const pd::AnySandboxClient client =
        way == Way::unconfined ? pd::AnySandboxClient(pd::UnixLocal()) : pd::AnySandboxClient(pd::Isolated());
    const pd::Entry entry =
        way == Way::mounted ? pd::Entry(pd::mount(".", host, {.writable = true})) : pd::Entry(pd::local_dir(".", host));
    session = snapshots.start(client, pd::ManifestSpec{.entries = {entry}});
    if (is_fork) session = snapshots.fork(*session, client);
    REQUIRE(is_on_overlay(*session) == is_fork);
    {
      const pd::detail::LockedWorkspace workspace(*session);
      workspace.tracker().capacity.least_watched_entries = 0;
      if (way == Way::folders_only) workspace.tracker().capacity.watches = 100;
      if (way == Way::no_watches) workspace.tracker().capacity.watches = 2;
      if (way == Way::watched_overlay) workspace.tracker().capacity.overlay_changes = 6;
    }
    session->write("mapper", mapper_program(), 0755);
    settle();
  }

  /// Until a file's times have settled, it is examined whether or not an event names it.
  void settle() const {
    (void)snapshots.take(*session);
    outlast_a_tick();
    (void)snapshots.take(*session);
  }

  [[nodiscard]] std::uint64_t walks() const {
    return pd::detail::LockedWorkspace(*session).tracker().scanner().walks();
  }

  /// Takes a snapshot, and compares it with what a new tracker finds.
  void check_snapshot() const {
    const pd::Snapshot snapshot = snapshots.take(*session);
    snapshots.verify(snapshot.id);
    const pd::detail::LockedWorkspace workspace(*session);
    pd::detail::PathUnlocker unlocker;
    pd::detail::ChangeTracker fresh;
    fresh.refresh(session->driver(), workspace.left_out(), unlocker, {});
    fresh.read(session->driver(), [](const auto&) { return true; }, {}, unlocker, {});
    const pd::detail::Tree tree = fresh.tree();
    std::vector<std::string> differing;
    pd::detail::zip_trees(workspace.tracker().tree(), tree, [&](const auto* ours, const auto* right) {
      if (!ours || !right || *ours != *right) differing.push_back((ours ? ours : right)->path);
    });
    CAPTURE(differing);
    REQUIRE(differing.empty());
    REQUIRE(snapshot.skipped == fresh.skipped());
    REQUIRE((workspace.latest_snapshot().root == pd::detail::store_tree(tree, [](const auto&, auto) {})));
  }

  support::TempDir temp;
  fs::path host = temp / "host";
  pd::Snapshots snapshots{
      std::make_shared<pd::detail::FolderStore>(temp / "store", pd::detail::FolderStore::Sync::never)};
  std::optional<pd::Session> session;
};

/// A name after which a page of a listing ends.
std::string last_on_a_page(std::string prefix, std::size_t nth) {
  for (int number = 1;; ++number) {
    if (pd::detail::listing::ends_page(std::to_string(number)) && nth-- == 0) return prefix += std::to_string(number);
  }
}

std::string random_operation(std::mt19937& random) {
  const auto pick = [&](std::initializer_list<std::string> choices) {
    return choices.begin()[random() % choices.size()];
  };
  const auto any_folder = [&] { return pick({"d", "d/e", "f", "f/g"}); };
  const auto any_file = [&] {
    return pick({any_folder() + "/a", any_folder() + "/b", any_folder() + "/c", last_on_a_page("many/", random() % 4),
                 "many/" + std::to_string(1 + random() % 320)});
  };
  const std::string folder = any_folder();
  const std::string file = any_file();
  const std::string other = any_file();
  const char letter = static_cast<char>('a' + random() % 20);
  const std::string if_file = "[ -f " + file + " ] && ";
  const std::string append = std::string("echo ") + letter + " >> ";
  return pick({"mkdir -p " + folder + "; rm -f " + file + "; " + append + file, if_file + append + file,
               if_file + "touch -r " + file + " times && printf " + letter + " | dd conv=notrunc of=" + file +
                   " && touch -r times " + file,
               if_file + "sed -i s/^/" + letter + "/ " + file, if_file + "./mapper " + file + " " + letter,
               if_file + ": <> " + file, poke("held", letter),
               "chmod " + pick({"0", "644", "300", "755"}) + " " + pick({file, folder}), "chmod -R u+rwx d f",
               "mv " + file + " " + other, "mv -T " + folder + " " + any_folder(),
               "mv " + folder + " away && " + append + "away/new; mv -T away " + folder,
               "rm -rf " + pick({file, other, "d/e", "f/g"}), if_file + "ln -f " + file + " " + other,
               if_file + "ln " + file + " brief && " + append + "brief; rm -f brief",
               if_file + "mkdir new && ln " + file + " new/link && " + append + "new/link; rm -rf new",
               if_file + "ln " + file + " ~/link && " + append + "~/link; rm -f ~/link",
               "rm -f " + file + "; ln -s " + other + " " + file, "rm -f " + file + "; mkfifo " + file});
}

void check_random_operations(unsigned seed) {
  const Way way = GENERATE(Way::sealed, Way::folders_only, Way::unconfined, Way::mounted, Way::no_watches, Way::overlay,
                           Way::watched_overlay);
  const WatchedProject project(way);
  run(*project.session, start_mapper("held"));
  std::mt19937 random(10 * seed + static_cast<unsigned>(way));
  std::string history;
  for (int round = 0; round < 30; ++round) {
    if (random() % 4 != 0) project.settle();
    for (auto count = 1 + random() % 3; count > 0; --count) {
      std::string operation = random_operation(random);
      // A folder that is shut to its owner ends the use of the upper layer, which `watched_overlay` covers.
      if (way == Way::overlay && operation.starts_with("chmod ")) operation += "; chmod -R u+rx d f";
      history += operation + "\n";
      (void)project.session->exec(operation);  // modes forbid some
    }
    history += "# snapshot\n";
    CAPTURE(way, seed, history);
    project.check_snapshot();
  }
  if (way == Way::overlay) CHECK(project.walks() == 0);
}

TEST_CASE("Each incremental snapshot equals a full scan", "[any-user]") { check_random_operations(1); }

TEST_CASE("Each incremental snapshot equals a full scan, on many seeds", "[long]") {
  check_random_operations(GENERATE(range(2U, 22U)));
}

TEST_CASE("A step walks nothing, and still finds what has no event of its own", "[any-user]") {
  const Way way = GENERATE(Way::sealed, Way::unconfined, Way::mounted, Way::overlay);
  const WatchedProject project(way);
  const auto step = [&](const std::string& script) {
    CAPTURE(way, script);
    project.settle();
    run(*project.session, script);
    project.check_snapshot();
  };
  const std::uint64_t at_first = project.walks();
  step("echo 1 >> d/a; echo 1 > d/new; sed -i s/0/2/ d/b; rm f/b");
  step("mv d moved; echo 2 >> moved/e/a");
  step("ln moved/a f/link; echo 3 >> f/link");
  step("echo 4 >> moved/a");
  step("./mapper f/a m");
  step(start_mapper("held"));
  step("printf x > held.in; while [ -e held.in ]; do sleep 0.01; done");
  CHECK(project.walks() == at_first + (way == Way::sealed ? 1 : 0));  // `held.in` might have been a link

  const std::uint64_t with_files_watched = project.walks();
  step(poke("held", 'y'));
  step("ln many/7 brief; echo 5 >> brief; rm brief");
  step("mkdir -p new/in; ln many/8 new/in/link; echo 6 >> new/in/link; rm -r new");
  step("(exec 3>>many/9; until [ -e go ]; do sleep 0.01; done; echo 7 >&3; rm go; sleep 600) >/dev/null 2>&1 &");
  step("touch go; while [ -e go ]; do sleep 0.01; done");
  CHECK(project.walks() == with_files_watched);
  if (way == Way::overlay) CHECK(project.walks() == 0);
}

TEST_CASE("A tree that a command has made is watched from its first snapshot on") {
  WatchedProject project(Way::no_watches);
  project.session = pd::open_sandbox(pd::Isolated({.folder = project.temp / "sandboxes"}));
  run(*project.session, "mkdir d; cd d; touch $(seq 500)");
  project.check_snapshot();
  const std::uint64_t at_first = project.walks();
  run(*project.session, "echo 1 >> d/7");
  project.check_snapshot();
  CHECK(project.walks() == at_first);
}

TEST_CASE("Lost events cost a walk, and nothing else") {
  const WatchedProject project(Way::unconfined);
  const std::uint64_t before = project.walks();
  const std::string most = pd::detail::os::read_file("/proc/sys/fs/inotify/max_queued_events");
  if (std::stoul(most) > 100'000) SKIP("the kernel's queue of events is too long to fill");
  run(*project.session, "exec 3>>d/a 4>>d/b; i=0; while [ $((i += 1)) -le $((" + most +
                            ")) ]; do echo >&3; echo >&4; done; echo last > f/a; mv f g");
  project.check_snapshot();
  CHECK(project.walks() == before + 1);
  run(*project.session, "echo again >> g/b");
  project.check_snapshot();
  CHECK(project.walks() == before + 1);
}

}  // namespace incremental_test
