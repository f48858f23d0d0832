#include <random>

#include <catch2/generators/catch_generators.hpp>

#include <paddock/stores/s3_snapshots.hpp>

#include "support/s3_server.hpp"
#include "support/trees.hpp"

TEST_CASE("Once damage in a bucket is reported, other machines store that part afresh") {
  const support::S3Server s3;
  std::mt19937 random(5);
  const std::string data = support::noise(random, 600'000);
  const auto workspace = [&] {
    pd::Session session = pd::open_sandbox(pd::UnixLocal{});
    session.write("data", data);
    return session;
  };
  const pd::Snapshots first = pd::s3_snapshots(s3.bucket());
  const std::string id = first.take(workspace()).id;
  {
    const auto blobs = pd::s3_store(s3.bucket());
    const auto lock = blobs->lock(pd::SnapshotStore::Sharing::shared, {});
    const std::string pack = blobs->list("pack-").at(0).name;
    std::string bytes = blobs->get(pack, 0, pd::SnapshotStore::to_the_end).value();
    bytes[300'000] ^= 1;
    blobs->put(pack, bytes);
  }
  CHECK_THROWS_AS(pd::s3_snapshots(s3.bucket()).verify(id), pd::DamagedStoreError);

  const bool was_open = GENERATE(false, true);
  const pd::Snapshot fresh = (was_open ? first : pd::s3_snapshots(s3.bucket())).take(workspace());
  CHECK(fresh.new_bytes > 250'000);
  CHECK(fresh.new_bytes < 300'000);
  CHECK_NOTHROW(pd::s3_snapshots(s3.bucket()).verify(fresh.id));
}
