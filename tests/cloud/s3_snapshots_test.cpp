#include <atomic>
#include <future>
#include <thread>

#include <catch2/generators/catch_generators.hpp>

#include <paddock/backends/isolated.hpp>
#include <paddock/detail/io/timer.hpp>
#include <paddock/sandbox/limits.hpp>
#include <paddock/stores/limits.hpp>
#include <paddock/stores/s3_snapshots.hpp>

#include "cloud/relay.hpp"
#include "support/trees.hpp"

namespace {

namespace fs = std::filesystem;
using Sharing = pd::SnapshotStore::Sharing;

const pd::S3StoreOptions hasty{.attempts = 2, .first_backoff_time = pd::Duration(1)};

std::string noise_of(unsigned seed, std::size_t size) {
  std::mt19937 random(seed);
  return support::noise(random, size);
}

std::set<std::string> keep_nothing() { return {}; }

pd::BucketError::Kind refusal_of(const pd::S3Bucket& bucket) {
  try {
    pd::s3_snapshots(bucket);
  } catch (const pd::BucketError& error) {
    CHECK_THAT(error.what(), !support::contains(bucket.credentials.secret_access_key.reveal()));
    return error.kind();
  }
  throw std::runtime_error("the bucket was accepted");
}

}  // namespace

TEST_CASE("Another machine restores a snapshot from S3, unchanged", "[acceptance]") {
  const support::S3Server s3;
  const pd::SnapshotOptions options{.key = GENERATE("", "0123456789abcdef0123456789abcdef")};
  const pd::S3Bucket bucket = s3.bucket("team a/é&+%20");
  const pd::Session first = pd::open_sandbox(pd::UnixLocal{});
  std::seed_seq seed{7};
  std::mt19937 random(seed);
  support::scramble(*first.host_path(), random, 120);
  const std::string id = pd::s3_snapshots(bucket, options).take(first).id;
  CHECK(fs::exists(s3.file("team a/é&+%20/snapshot-" + id)));

  const pd::Snapshots elsewhere = pd::s3_snapshots(bucket, options, {.read_only = true});
  const pd::Session second = elsewhere.open(pd::Isolated{}, id.substr(0, 8));
  CHECK(support::folder_state(*second.host_path()) == support::folder_state(*first.host_path()));
  CHECK(elsewhere.list().size() == 1);
  CHECK_ERROR(elsewhere.put_blob("x"), pd::StoreError, "read-only");
  CHECK_THROWS_AS(elsewhere.verify(std::string(64, '0')), pd::SnapshotNotFoundError);
}

TEST_CASE("Only what is new is uploaded, in few requests") {
  const support::S3Server s3;
  cloud_test::Relay relay(s3);
  const pd::Snapshots snapshots = pd::s3_snapshots(relay.bucket());
  const pd::Session session = pd::open_sandbox(pd::UnixLocal{});
  for (unsigned i = 0; i < 1000; ++i) {
    support::write_file(*session.host_path() / std::to_string(i % 50) / std::to_string(i), noise_of(i, 100));
  }
  support::write_file(*session.host_path() / "large", noise_of(1, 9 * pd::limits::mib));
  relay.take_requests();
  CHECK(snapshots.take(session).new_bytes > 9 * pd::limits::mib);
  CHECK(relay.take_requests().size() <= 6);

  CHECK(snapshots.take(session).new_bytes == 0);
  CHECK(relay.take_requests().empty());

  support::write_file(*session.host_path() / "1/1", "changed");
  const pd::Snapshot changed = snapshots.take(session);
  CHECK(changed.new_bytes < 8 * pd::limits::kib);
  CHECK(relay.take_requests().size() == 2);

  const pd::Snapshots elsewhere = pd::s3_snapshots(relay.bucket());
  const pd::Session restored = elsewhere.open(pd::UnixLocal{}, changed.id);
  CHECK(relay.take_requests().size() <= 20);
  CHECK(support::folder_state(*restored.host_path()) == support::folder_state(*session.host_path()));
  CHECK(elsewhere.take(restored).new_bytes == 0);
}

TEST_CASE("Blobs are found by their content, and collected like snapshots") {
  const support::S3Server s3;
  const pd::SnapshotOptions options{.key = GENERATE("", "0123456789abcdef0123456789abcdef")};
  const pd::Snapshots snapshots = pd::s3_snapshots(s3.bucket(), options);
  const std::string bytes = noise_of(2, 1000) + std::string(pd::limits::stored_object_bytes, 'x');
  const pd::Snapshot pinned = snapshots.put_blob(bytes);
  const std::string named = snapshots.put_blob("").id;
  const std::string dropped = snapshots.put_blob("plain words").id;
  CHECK(snapshots.put_blob("plain words").id == dropped);
  CHECK(pinned.new_bytes < pd::limits::mib);
  CHECK((support::read_file(s3.file("blob-" + dropped)).find("plain words") == std::string::npos) !=
        options.key.empty());

  snapshots.collect_garbage([&] { return std::set{named}; });
  const pd::Snapshots elsewhere = pd::s3_snapshots(s3.bucket(), options);
  CHECK((elsewhere.get_blob(pinned.id) == bytes));
  CHECK(elsewhere.get_blob(named).empty());
  CHECK_THROWS_AS(elsewhere.get_blob(dropped), pd::SnapshotNotFoundError);
  CHECK_THROWS_AS(elsewhere.get_blob("../format"), pd::SnapshotNotFoundError);

  pd::s3_store(s3.bucket())->put("blob-" + dropped, support::read_file(s3.file("blob-" + named)));
  CHECK_THROWS_AS(elsewhere.get_blob(dropped), pd::DamagedStoreError);
}

TEST_CASE("A blob past the limit is refused") {
  const support::S3Server s3;
  CHECK_ERROR(pd::s3_snapshots(s3.bucket()).put_blob(std::string(pd::limits::stored_blob_bytes + 1, 'x')),
              pd::StoreError, "limit");
}

TEST_CASE("Wrong credentials, a missing bucket and an unreachable one are told apart") {
  support::S3Server s3;
  pd::S3Bucket bucket = s3.bucket();
  bucket.credentials.secret_access_key = "not-the-secret-access-key";
  CHECK(refusal_of(bucket) == pd::BucketError::Kind::credentials);
  bucket.credentials.access_key_id = "nobody";
  CHECK(refusal_of(bucket) == pd::BucketError::Kind::credentials);
  bucket = s3.bucket();
  bucket.name = "no-such-bucket";
  CHECK(refusal_of(bucket) == pd::BucketError::Kind::missing);

  const pd::Snapshots snapshots = pd::s3_snapshots(s3.bucket(), {}, hasty);
  const pd::Session session = pd::open_sandbox(pd::UnixLocal{}, pd::Manifest{pd::file("a", "one")});
  snapshots.take(session);
  s3.stop();
  session.write("a", "two");
  CHECK_ERROR(snapshots.take(session), pd::StoreUnavailableError, "cannot connect to 127.0.0.1");
  CHECK_THROWS_AS(snapshots.list(), pd::StoreUnavailableError);
  s3.start();
  const std::string id = snapshots.take(session).id;
  CHECK(pd::s3_snapshots(s3.bucket()).open(pd::UnixLocal{}, id).read("a") == "two");
}

TEST_CASE("An altered pack in the bucket is found out") {
  support::S3Server s3;
  const pd::Session session = pd::open_sandbox(pd::UnixLocal{}, pd::Manifest{pd::file("a", noise_of(3, 100'000))});
  const pd::Snapshots snapshots = pd::s3_snapshots(s3.bucket());
  const std::string id = snapshots.take(session).id;
  snapshots.verify(id);
  const auto store = pd::s3_store(s3.bucket());
  const std::string name = store->list("pack-").at(0).name;
  std::string pack = *store->get(name, 0, pd::SnapshotStore::to_the_end);
  ++pack.at(500);
  store->put(name, pack);
  CHECK_ERROR(snapshots.verify(id), pd::DamagedStoreError, name);
  snapshots.verify(snapshots.take(session).id);
}

TEST_CASE("A collector on another machine waits for writers, and respects their pins") {
  const support::S3Server s3;
  const pd::Snapshots writer = pd::s3_snapshots(s3.bucket());
  const pd::Snapshots collector = pd::s3_snapshots(s3.bucket());
  const pd::Session session = pd::open_sandbox(pd::UnixLocal{}, pd::Manifest{pd::file("a", "one")});
  const std::string old = writer.take(session).id;
  session.write("a", "two");
  const pd::Snapshot latest = writer.take(session);

  const auto store = pd::s3_store(s3.bucket());
  auto reading = store->lock(Sharing::shared, {});
  auto collected = std::async(std::launch::async, [&] { return collector.collect_garbage(keep_nothing); });
  CHECK(collected.wait_for(std::chrono::seconds(3)) == std::future_status::timeout);
  reading.reset();
  CHECK(collected.get().removed == std::vector{old});
  collector.verify(latest.id);

  // The writer knew a pack that held this content.
  session.write("a", "one");
  collector.verify(writer.take(session).id);
}

TEST_CASE("The lock and pins of a machine that is cut off lapse, and it notices") {
  const support::S3Server s3;
  cloud_test::Relay relay(s3);
  pd::S3StoreOptions brief = hasty;
  brief.lease_time = std::chrono::seconds(1);
  const auto cut_off = pd::s3_store(relay.bucket(), brief);
  const std::string id(64, 'a');
  const auto pin = cut_off->pin(id);
  auto hold = cut_off->lock(Sharing::shared, {});
  relay.meddle([](const support::ReceivedRequest&, support::Peer& peer) {
    peer.respond(503, "");
    return true;
  });
  {
    const auto other = pd::s3_store(s3.bucket());
    support::wait_until([&] { return !other->pinned(id); });
    const auto exclusive = other->lock(Sharing::exclusive, {});
    other->remove_drafts();
    CHECK(std::distance(fs::directory_iterator(s3.file("")), {}) == 1);
  }
  relay.meddle({});
  CHECK_ERROR(cut_off->put("format", ""), pd::StoreUnavailableError, "could not be renewed");
  CHECK(!fs::exists(s3.file("format")));
  support::wait_until([&] { return pd::s3_store(s3.bucket())->pinned(id); });
}

TEST_CASE("Waiting for the lock can be cancelled") {
  const support::S3Server s3;
  const auto exclusive = pd::s3_store(s3.bucket())->lock(Sharing::exclusive, {});
  const auto other = pd::s3_store(s3.bucket());
  const pd::detail::StopScope soon({}, pd::Duration(50));
  CHECK_THROWS_AS(other->lock(GENERATE(Sharing::shared, Sharing::exclusive), soon.token()), pd::CancelledError);
  CHECK(std::distance(fs::directory_iterator(s3.file("")), {}) == 1);
}

TEST_CASE("Machines that start, write and collect at once lose nothing") {
  const support::S3Server s3;
  const auto machine = [&](unsigned number) {
    const pd::Snapshots snapshots = pd::s3_snapshots(s3.bucket("fleet"));
    const pd::Session session = pd::open_sandbox(pd::UnixLocal{});
    for (unsigned step = 0; step < 8; ++step) {
      session.write("shared", noise_of(step % 3, 50'000));
      session.write("own", noise_of(100 * number + step, 100));
      const pd::Snapshot taken = snapshots.take(session);
      if (step == 2 * number + 1) snapshots.collect_garbage(keep_nothing);
      snapshots.verify(taken.id);
    }
  };
  std::vector<std::future<void>> machines(3);
  for (unsigned number = 0; number < machines.size(); ++number) {
    machines[number] = std::async(std::launch::async, machine, number);
  }
  for (auto& done : machines) CHECK_NOTHROW(done.get());
  CHECK(pd::s3_snapshots(s3.bucket("fleet")).collect_garbage(keep_nothing).kept == 0);
  CHECK(std::distance(fs::directory_iterator(s3.file("fleet")), {}) == 1);
}

TEST_CASE("A blob and leases of version 1 are understood") {
  const std::string id = "b242b51bf03d0e1205c22701262660d8551a426d53fe5b42cf73cfafa20cdf8d";
  const support::S3Server s3;
  fs::copy(PADDOCK_SOURCE_DIR "/tests/cloud/golden/blobs-1", s3.file("golden"));
  const pd::Snapshots snapshots = pd::s3_snapshots(s3.bucket("golden"));
  snapshots.collect_garbage(keep_nothing);
  CHECK(snapshots.get_blob(id) == "golden");
}
