#include <random>

#include <catch2/generators/catch_generators.hpp>

#include <paddock/detail/platform/this_process.hpp>
#include <paddock/detail/workspace/locked_workspace.hpp>
#include <paddock/detail/workspace/tracking/mapping_report.hpp>

#include "checkpoint_checks.hpp"

namespace checkpoints_test {

using namespace checkpoint_checks;

pd::AnySandboxClient local_client(bool isolated, const fs::path& folder = {}) {
  return isolated ? pd::AnySandboxClient(pd::Isolated(pd::IsolatedOptions{.folder = folder}))
                  : pd::AnySandboxClient(pd::UnixLocal({.folder = folder}));
}

/// A place for sandboxes on tmpfs.
struct MemoryFolder {
  MemoryFolder() {
    if (!fs::is_directory("/dev/shm")) support::missing("a tmpfs at /dev/shm");
  }
  MemoryFolder(const MemoryFolder&) = delete;
  MemoryFolder& operator=(const MemoryFolder&) = delete;
  ~MemoryFolder() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }

  fs::path path = "/dev/shm/paddock-test-" + pd::detail::random_hex(12);
};

TEST_CASE("Writes through a memory mapping reach snapshots, diffs and the host", "[any-user]") {
  const MemoryFolder memory;
  const bool isolated = GENERATE(false, true);
  const bool in_memory = GENERATE(false, true);
  check_mapped_writes(local_client(isolated, in_memory ? memory.path : fs::path()));
}

TEST_CASE("What a command has shut to its owner is not lost", "[any-user]") {
  check_shut_paths(local_client(GENERATE(false, true)));
}

TEST_CASE("A file that is too deep stays skipped where any command may have changed it unseen") {
  const MemoryFolder memory;
  const CopiedProject project(local_client(false, memory.path), "echo 1 > top");
  run(*project.session, "deep=$(yes d | head -" + std::to_string(pd::limits::path_depth) +
                            " | tr '\\n' /); mkdir -p $deep; echo 1 > ${deep}file");
  outlast_a_tick();
  const std::string before = project.take();
  run(*project.session, "true");
  CHECK(project.take() == before);
}

TEST_CASE("Holes are not data") { check_holes(local_client(true), 100 * gib); }

TEST_CASE("What a snapshot cannot hold is never taken for removed") { check_what_cannot_be_held(local_client(true)); }

TEST_CASE("Only shared and writable mappings count, however the report is split") {
  const std::string text =
      "process\n10-20 rw-s 00000000 fe:00 11   /w/a b\n20-30 r--s 00000000 fe:00 12 /w/b\n"
      "30-40 rw-p 00000000 fe:00 13 /w/c\n40-50 rwxs 0 00:01 14 /" +
      std::string(5000, 'x') + "\n";
  const auto report_of = [&](std::size_t step, const std::string& last) {
    pd::detail::MappingReport report;
    const std::string whole = text + last;
    for (std::size_t at = 0; at < whole.size(); at += step) report.feed(std::string_view(whole).substr(at, step));
    return report;
  };
  for (const std::size_t step : {1U, 7U, 10'000U}) {
    const pd::UntimedWrites writes = report_of(step, "end\n").untimed_writes(false, 3);
    CHECK(writes.inodes == std::set<std::uint64_t>{11, 14});
    CHECK_FALSE(writes.any_file);
    CHECK(report_of(step, "end\n").untimed_writes(true, 3).any_file);
    CHECK(report_of(step, "refused\nend\n").untimed_writes(false, 3).any_file);
    CHECK(report_of(step, "").untimed_writes(false, 3).any_file);
  }
}

TEST_CASE("A flood of entries costs a snapshot only the new ones of their folder") {
  const CopiedProject project(pd::UnixLocal(),
                              "mkdir -p src out; echo 1 > src/a; echo 1 > src/b; echo 1 > out/old; echo 1 > out/gone");
  const pd::Session& session = *project.session;
  pd::detail::LockedWorkspace(session).tracker().capacity.entries = 50;
  const std::string flooded = GENERATE("out", ".");
  run(session, "echo 2 | tee src/a out/old; rm out/gone; cd " + flooded + "; touch $(seq 100)");
  const pd::Snapshot snapshot = project.snapshots.take(session);
  CHECK(snapshot.skipped == std::vector<pd::Skipped>{{flooded, "it holds too many entries, so some are left out"}});
  CHECK(summary(project.snapshots.changes(project.first, snapshot.id)) == "M out/old, M src/a");
  CHECK(summary(pd::changes(project.restored(snapshot.id))) == "M out/old, M src/a");

  run(session, "rm src/b; cd " + flooded + "; rm $(seq 100)");
  CHECK(summary(pd::changes(session)) == "D out/gone, M out/old, M src/a, D src/b");
}

TEST_CASE("Past the limit on content, the largest files are left out") {
  const CopiedProject project(pd::UnixLocal(), "echo 1 > a");
  pd::detail::LockedWorkspace(*project.session).tracker().capacity.bytes = 10'000;
  run(*project.session, "echo 2 > a; yes | head -c 6000 > b; yes | head -c 7000 > c; truncate -s 1G holes");
  const pd::Snapshot snapshot = project.snapshots.take(*project.session);
  CHECK(snapshot.skipped == std::vector<pd::Skipped>{{"c", "it is too large for a snapshot"}});
  CHECK(summary(project.snapshots.changes(project.first, snapshot.id)) == "M a, A b, A holes");
}

/// Reads a folder without any of paddock's code, whatever its modes.
void describe_folder(const fs::path& folder, const std::string& name, std::map<std::string, std::string>& state) {
  for (const auto& entry : fs::directory_iterator(folder)) {
    const std::string path = name + "/" + entry.path().filename().native();
    const fs::file_status status = fs::symlink_status(entry.path());
    if (fs::is_fifo(status) || path == "/mapper") continue;
    const fs::perms needed =
        fs::perms::owner_read | (fs::is_directory(status) ? fs::perms::owner_exec : fs::perms::none);
    const bool is_shut = (status.permissions() & needed) != needed;
    if (is_shut) fs::permissions(entry.path(), status.permissions() | needed);
    state[path] = std::to_string(static_cast<int>(status.permissions()));
    if (fs::is_directory(status)) {
      describe_folder(entry.path(), path, state);
    } else {
      std::string bytes(fs::file_size(entry.path()), '\0');
      std::ifstream(entry.path()).read(bytes.data(), std::ssize(bytes));
      state[path] += " " + std::to_string(bytes.size()) + " " + std::to_string(std::hash<std::string>()(bytes));
    }
    if (is_shut) fs::permissions(entry.path(), status.permissions());
  }
}

std::string random_operation(std::mt19937& random) {
  const auto pick = [&](std::initializer_list<std::string> choices) {
    return choices.begin()[random() % choices.size()];
  };
  const std::string folder = pick({"d", "d/e", "f"});
  const std::string file = folder + pick({"/a", "/b"});
  const std::string other = pick({"d/a", "f/b", "d/e/c"});
  const char letter = static_cast<char>('a' + random() % 20);
  const std::string offset = pick({"0", "4095", "262143", "262144", "700000"});
  const std::string mode = pick({"0", "644", "300", "755"});
  const std::string if_file = "[ -f " + file + " ] && ";
  return pick({"mkdir -p " + folder + "; rm -f " + file + "; echo " + letter + " > " + file,
               if_file + "printf " + letter + " | dd conv=notrunc bs=1 seek=" + offset + " of=" + file,
               if_file + "printf " + letter + " | dd conv=notrunc of=" + file + " && touch -d @1 " + file,
               if_file + "truncate -s " + pick({"1", "524288", "1000001"}) + " " + file,
               if_file + "./mapper " + file + " " + letter, poke("held", letter), poke("held", letter),
               "chmod " + mode + " " + pick({file, folder}), "chmod -R u+rwx d f", "mv " + file + " " + other,
               if_file + "ln -f " + file + " " + other, "rm -f " + file + "; mkfifo " + file});
}

TEST_CASE("After any operations, a snapshot has what the workspace has", "[any-user]") {
  const MemoryFolder memory;
  const unsigned seed = GENERATE(1U, 2U, 3U);
  std::mt19937 random(seed);
  const CopiedProject project(local_client(false, seed == 3 ? memory.path : fs::path()),
                              "mkdir -p d/e f; for f in held d/a d/b d/e/a d/e/b f/a f/b; do echo 0 > $f; done");
  const pd::Session& session = *project.session;
  session.write("mapper", mapper_program(), 0755);
  run(session, start_mapper("held"));
  const pd::Session follower = project.restored(project.first);
  const auto state_of = [](const pd::Session& sandbox) {
    std::map<std::string, std::string> state;
    describe_folder(sandbox.root(), "", state);
    return state;
  };
  std::string history;
  for (int round = 0; round < 25; ++round) {
    for (auto count = 1 + random() % 3; count > 0; --count) {
      const std::string operation = random_operation(random);
      history += operation + "\n";
      (void)session.exec(operation);  // modes forbid some
    }
    if (random() % 2 == 0) outlast_a_tick();
    CAPTURE(seed, history);
    const auto before = state_of(session);
    project.snapshots.roll_back(follower, project.take());
    REQUIRE(state_of(session) == before);
    REQUIRE(state_of(follower) == before);
  }
}

}  // namespace checkpoints_test
