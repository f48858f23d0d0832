#include "snapshots/fixture.hpp"

namespace snapshot_test {

TEST_CASE("Once damage is reported, every user of the store stores that part afresh") {
  const pd::SnapshotOptions options{.key = GENERATE("", key)};
  const bool in_index = GENERATE(false, true);
  const Fixture first(options);
  std::mt19937 random(5);
  const std::string data = support::noise(random, 600'000);
  first.session.write("data", data);
  const std::string id = first.take();
  const fs::path pack = first.blobs("pack-").at(0);
  std::string bytes = support::read_file(pack);
  bytes[in_index ? bytes.size() - 10 : 300'000] ^= 1;
  support::write_file(pack, bytes);

  // Each Snapshots has its own knowledge of the store, as a process has.
  const auto another = [&] { return pd::local_snapshots(first.store, options); };
  CHECK_THROWS_AS(another().verify(id), pd::DamagedStoreError);
  const pd::Session second = pd::open_sandbox(pd::UnixLocal{});
  second.write("data", data);
  const bool was_open = GENERATE(false, true);
  const pd::Snapshot fresh = (was_open ? first.snapshots : another()).take(second);
  CHECK_NOTHROW(another().verify(fresh.id));
  CHECK(fresh.new_bytes > 250'000);
  if (!in_index) {
    CHECK(fresh.new_bytes < 300'000);
    CHECK_NOTHROW(another().verify(id));
  }
  CHECK(another().take(pd::open_sandbox(pd::UnixLocal{})).new_bytes < 1000);

  if (in_index) return;
  another().collect_garbage(keeping({id, fresh.id}));
  CHECK_NOTHROW(another().verify(id));
  for (const fs::path& blob : first.blobs("pack-")) CHECK_THAT(blob.native(), !support::contains("damaged"));
}

TEST_CASE("A pack that is stored again under its own name is no longer taken for damaged") {
  const Fixture first;
  first.session.write("a", "first");
  (void)first.take();
  const auto before = first.blobs("pack-");
  first.session.make_dir("a-folder");
  const std::string id = first.take();
  // The new pack has nothing but the root's listing.
  auto packs = first.blobs("pack-");
  std::erase(packs, before.at(0));
  std::string bytes = support::read_file(packs.at(0));
  bytes[1] ^= 1;
  support::write_file(packs.at(0), bytes);
  CHECK_THROWS_AS(pd::local_snapshots(first.store).verify(id), pd::DamagedStoreError);
  CHECK(first.blobs("pack-").size() == 3);

  CHECK(pd::local_snapshots(first.store).take(first.session).id == id);
  CHECK(first.blobs("pack-").size() == 2);
  CHECK(pd::local_snapshots(first.store).take(first.session).new_bytes == 0);
  CHECK_NOTHROW(pd::local_snapshots(first.store).verify(id));
}

}  // namespace snapshot_test
