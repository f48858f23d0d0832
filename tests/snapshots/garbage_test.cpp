#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <fstream>
#include <future>

#include <paddock/detail/io/timer.hpp>
#include "snapshots/fixture.hpp"
#include "support/local_service.hpp"

namespace snapshot_test {

TEST_CASE("garbage collection keeps what is named or pinned, and nothing else") {
  const Fixture f;
  std::mt19937 random(1);
  std::vector<std::string> ids;
  f.session.write("shared", support::noise(random, 200'000));
  pd::Snapshot held;
  for (int i = 0; i < 5; ++i) {
    f.session.write("own", "<" + std::to_string(i) + ">" + support::noise(random, 50'000));
    if (i == 2) held = f.snapshots.take(f.session);
    ids.push_back(f.take());
  }
  support::write_file(f.store / "pack-of-my-own", "not paddock's");
  support::write_file(f.store / ("draft-" + std::string(32, '0')), "left by a crash");

  const auto collector = pd::local_snapshots(f.store);
  const auto report = collector.collect_garbage(keeping({ids[1].substr(0, 12), "no such snapshot"}));
  CHECK(std::set(report.removed.begin(), report.removed.end()) == std::set{ids[0], ids[3]});
  CHECK(report.kept == 3);
  CHECK(report.freed_bytes > 100'000);
  for (const auto& id : {ids[1], ids[2], ids[4]}) CHECK_NOTHROW(f.snapshots.verify(id));
  CHECK_THROWS_AS(f.snapshots.verify(ids[0]), pd::SnapshotNotFoundError);
  CHECK(f.blobs("pack-").size() == 2);
  CHECK(f.blobs("draft-").empty());
  CHECK(collector.collect_garbage(keeping({ids[1]})).freed_bytes == 0);
  CHECK_NOTHROW(f.snapshots.verify(ids[1]));

  held = {};
  f.session.close();
  CHECK(collector.collect_garbage(keeping({})).kept == 0);
  CHECK(shell_in(f.store, "ls") == "format\nlock\npack-of-my-own\n");
}

TEST_CASE("a writer stores again what was collected behind its back") {
  const Fixture f;
  for (const char* text : {"first", "second", "first"}) {
    f.session.write("a", text);
    const auto id = f.take();
    CHECK_NOTHROW(pd::local_snapshots(f.store).verify(id));
    pd::local_snapshots(f.store).collect_garbage(keeping({}));
  }
}

TEST_CASE("garbage collection removes nothing if a kept snapshot is incomplete") {
  const Fixture f;
  f.session.write("a", "first");
  const auto first = f.take();
  const fs::path pack = f.blobs("pack-").at(0);
  f.session.write("a", "second");
  (void)f.take();
  fs::remove(pack);
  auto stored = folder_state(f.store);
  CHECK(stored.erase("generation") == 1);  // it goes, so that other processes notice the damage
  CHECK_ERROR(f.snapshots.collect_garbage(keeping({first})), pd::DamagedStoreError, first);
  CHECK(folder_state(f.store) == stored);
  CHECK(f.snapshots.collect_garbage(keeping({})).removed == std::vector{first});
}

TEST_CASE("a snapshot that waits for garbage collection can be stopped") {
  const Fixture f;
  f.snapshots.collect_garbage([&] {
    const pd::detail::StopScope soon({}, pd::Duration(20));
    CHECK_THROWS_AS(f.snapshots.take(f.session, {.stop = soon.token()}), pd::CancelledError);
    return std::set<std::string>{};
  });
}

TEST_CASE("a store with many packs opens with few reads") {
  struct Counting : pd::detail::FolderStore {
    explicit Counting(const fs::path& folder) : FolderStore(folder, Sync::never) {}
    std::optional<std::string> get(const std::string& name, std::uint64_t offset, std::uint64_t size) override {
      ++reads;
      return FolderStore::get(name, offset, size);
    }
    std::atomic<int> reads = 0;
  };
  const Fixture f;
  const auto store = std::make_shared<Counting>(f.store);
  const pd::Snapshots writer(store);
  std::string first;
  for (int i = 0; i < 200; ++i) {
    f.session.write("a", std::to_string(i));
    store->reads = 0;
    const auto id = writer.take(f.session).id;
    REQUIRE(store->reads.load() == 1);
    if (i == 0) first = id;
  }
  (void)pd::Snapshots(store).take(f.session);
  store->reads = 0;
  pd::Snapshots(store).verify(first);
  CHECK(store->reads.load() < 10);
  support::write_file(f.store / "catalogue", "damaged");
  CHECK_NOTHROW(pd::Snapshots(store).verify(first));
}

/// The files of a step. Content recurs, so writers lean on data that is about to be garbage.
void write_step(const fs::path& folder, unsigned step) {
  for (unsigned file = 0; file < 6; ++file) {
    std::mt19937 random(step / (file + 1) % 5 * 10 + file);
    support::write_file(folder / std::to_string(file % 2) / std::to_string(file), support::noise(random, 3000));
  }
  support::write_file(folder / "step", std::to_string(step));
}

bool holds_step(const pd::Snapshots& snapshots, const std::string& id, unsigned step) {
  const support::TempDir expected;
  write_step(expected.path(), step);
  return exported(snapshots, id, support::Detail::as_git) == folder_state(expected.path(), support::Detail::as_git);
}

TEST_CASE("garbage collection beside running writers loses nothing") {
  const Fixture f;
  std::atomic<bool> done{false};
  auto collector = std::async(std::launch::async, [&] {
    std::size_t removed = 0;
    const auto snapshots = pd::local_snapshots(f.store);
    do {
      removed += snapshots.collect_garbage(keeping({})).removed.size();
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    } while (!done || removed == 0);
  });
  const auto write = [&](const pd::Snapshots& snapshots) {
    const auto session = pd::open_sandbox(pd::UnixLocal{});
    bool intact = true;
    for (unsigned step = 0; step < 20; ++step) {
      write_step(session.root(), step);
      intact = holds_step(snapshots, snapshots.take(session).id, step) && intact;
    }
    return intact;
  };
  std::vector<std::future<bool>> writers;
  for (const auto& snapshots : {f.snapshots, f.snapshots, pd::local_snapshots(f.store)}) {
    writers.push_back(std::async(std::launch::async, write, snapshots));
  }
  for (auto& writer : writers) CHECK(writer.get());
  done = true;
  CHECK_NOTHROW(collector.get());
}

/// The last three whole lines of a journal: a step and its snapshot.
std::map<unsigned, std::string> last_entries(const fs::path& journal) {
  std::map<unsigned, std::string> entries;
  std::ifstream lines(journal);
  unsigned step = 0;
  for (std::string id; lines >> step >> id;) {
    if (id.size() == 64) entries[step] = id;
  }
  while (entries.size() > 3) entries.erase(entries.begin());
  return entries;
}

/// A process that repeats `work` until it is killed.
class Victim {
 public:
  explicit Victim(const std::function<void()>& work) : pid_(::fork()) {
    if (pid_ != 0) return;
    pd::detail::ignoring_errors(work);
    ::_exit(1);
  }
  Victim(const Victim&) = delete;
  Victim& operator=(const Victim&) = delete;
  ~Victim() {
    int status = 0;
    ::kill(pid_, SIGKILL);
    ::waitpid(pid_, &status, 0);
    CHECK(WIFSIGNALED(status));
  }

 private:
  pid_t pid_;
};

void survive_kills(unsigned rounds) {
  const support::TempDir temp;
  const fs::path journal = temp / "journal";
  const auto open_store = [&] { return pd::local_snapshots(temp / "store", {.key = rounds % 2 == 0 ? key : ""}); };
  const auto keep = [&] {
    std::set<std::string> ids;
    for (const auto& [step, id] : last_entries(journal)) ids.insert(id);
    return ids;
  };
  const auto next_step = [&] {
    const auto entries = last_entries(journal);
    return entries.empty() ? 0 : entries.rbegin()->first + 1;
  };
  const auto write = [&] {
    const auto snapshots = open_store();
    const auto session = pd::open_sandbox(pd::UnixLocal({.folder = temp / "sandboxes"}));
    for (unsigned step = next_step();; ++step) {
      write_step(session.root(), step);
      const std::string line = std::to_string(step) + ' ' + snapshots.take(session).id + '\n';
      std::ofstream(journal, std::ios::app) << line;
    }
  };
  const auto collect = [&] {
    for (const auto snapshots = open_store();; ::usleep(3000)) snapshots.collect_garbage(keep);
  };

  std::mt19937 random(rounds);
  for (unsigned round = 0; round < rounds; ++round) {
    const unsigned start = next_step();
    {
      const Victim writer(write);
      {
        const Victim collector(collect);
        support::wait_until([&] { return next_step() > start; });
        ::usleep(static_cast<useconds_t>(random() % 40'000));
      }
      ::usleep(static_cast<useconds_t>(random() % 10'000));
    }
    const auto snapshots = open_store();
    for (const auto& [step, id] : last_entries(journal)) REQUIRE(holds_step(snapshots, id, step));
    for (const auto& info : snapshots.list()) REQUIRE_NOTHROW(snapshots.verify(info.id));
  }
  CHECK(open_store().collect_garbage(keep).kept == 3);
  CHECK(shell_in(temp / "store", "ls | grep -c -v ^snapshot-") == "3\n");
}

TEST_CASE("kill -9 of a writer and of a collector loses nothing", "[no-sanitizer]") { survive_kills(15); }

TEST_CASE("200 kills of a writer and of a collector lose nothing", "[long][no-sanitizer]") { survive_kills(200); }

}  // namespace snapshot_test
