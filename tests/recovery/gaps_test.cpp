#include <paddock/stores/local_snapshots.hpp>

#include "fixtures.hpp"
#include "support/trees.hpp"

namespace recovery::gaps {

/// A store on a small disk of its own.
struct SmallDisk : pd::LocalSnapshotStore {
  SmallDisk(const fs::path& folder, std::uint64_t bytes) : LocalSnapshotStore(folder), place(folder), size(bytes) {}

  [[nodiscard]] std::optional<std::uint64_t> free_bytes() const override {
    std::uint64_t used = 0;
    for (const auto& file : fs::directory_iterator(place)) used += file.file_size();
    return size - std::min(size, used);
  }

  fs::path place;
  std::uint64_t size;
};

TEST_CASE("what a disk filler has left does not fill the store, at any checkpoint") {
  const TempDir temp;
  const auto disk = std::make_shared<SmallDisk>(temp / "store", 8'000'000);
  const pd::Snapshots snapshots(disk);
  const pd::Session session = pd::open_sandbox(pd::UnixLocal{});
  support::shell(session, "head -c 2500000 /dev/urandom > kept; echo 1 > edited");
  const pd::Snapshot first = snapshots.take(session);
  CHECK(first.skipped.empty());

  support::shell(session,
                 "mkdir fill; head -c 9000000 /dev/urandom | split -b 100000 - fill/; yes | head -c 9000000 > "
                 "same; echo 2 > edited; mv kept moved");
  const pd::Snapshot second = snapshots.take(session);
  CHECK(second.skipped.back() == pd::Skipped{"same", "there is no room to store it"});
  CHECK(*disk->free_bytes() > 4'000'000);
  support::shell(session, "echo 3 > edited");
  const pd::Snapshot third = snapshots.take(session);
  CHECK(third.skipped == second.skipped);
  CHECK(third.new_bytes < 10'000);
  CHECK(support::shell(snapshots.open(pd::UnixLocal{}, third.id), "cat edited; wc -c < moved") == "3\n2500000\n");

  disk->size = 100'000'000;
  CHECK(snapshots.take(session).skipped.empty());
}

TEST_CASE("the model and the user are told what a checkpoint cannot hold, and the run goes on") {
  const TempDir temp;
  shell_in(temp / "host", "echo 1 > vast; echo 1 > a");
  const auto model = playing(
      {shell("truncate -s 1T vast; truncate -s 1G holes; mkfifo pipe"), shell("echo 2 > a"), script::say("ok")});
  pd::Runner<pd::Isolated> runner{model, pd::Manifest{pd::local_dir(".", temp / "host")}};
  pd::RunOptions options;
  options.store = pd::local_run_store(temp / "state");
  auto result = runner.run(pd::sandbox_agent<"worker">({}), "go", options);

  const std::string news = "'pipe' (it is a FIFO, a socket or a device), 'vast' (it is too large for a snapshot)";
  CHECK(result.warnings() == Lines{"snapshots leave out " + news});
  Lines outputs;
  for (const pd::Item& item : result.history()) {
    if (const auto* answer = item.as<pd::ToolResult>()) outputs.push_back(answer->text);
  }
  REQUIRE(outputs.size() == 2);
  CHECK_THAT(outputs[0], contains("checkpoint leaves out " + news));
  CHECK_THAT(outputs[1], !contains("checkpoint"));
  CHECK(summary(result.apply().written) == "M a, A holes");
  CHECK(shell_in(temp / "host", "cat vast") == "1\n");
}

}  // namespace recovery::gaps
