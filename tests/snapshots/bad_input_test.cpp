#include <sys/resource.h>

#include <atomic>
#include <csignal>

#include <paddock/detail/store/record_format.hpp>
#include <paddock/detail/store/repository.hpp>
#include <paddock/detail/workspace/locked_workspace.hpp>

#include "snapshots/fixture.hpp"

namespace snapshot_test {

TEST_CASE("any altered or missing byte of a snapshot is noticed, and changes nothing") {
  const pd::SnapshotOptions options{.key = GENERATE("", key)};
  const Fixture f(options);
  shell(f.session, "mkdir d; echo first > d/a; seq 50 > b");
  const auto id = f.take();
  const auto good = folder_state(f.session.root());
  shell(f.session, "echo later > d/a; echo later > b; touch c");
  const auto workspace = folder_state(f.session.root());

  const fs::path blob = f.blobs(GENERATE("pack-", "snapshot-")).at(0);
  const std::string bytes = support::read_file(blob);
  for (std::size_t at = 0; at < bytes.size(); at += 7) {
    std::string altered = bytes;
    altered[at] = static_cast<char>(~altered[at]);
    for (const auto& damaged : {altered, bytes.substr(0, at)}) {
      support::write_file(blob, damaged);
      const auto reopened = pd::local_snapshots(f.store, options);
      CHECK_ERROR(reopened.roll_back(f.session, id), pd::DamagedStoreError, "cut short or altered");
      CHECK_THROWS_AS(reopened.export_to(id, f.temp / "out"), pd::DamagedStoreError);
      CHECK(support::read_file(blob) == damaged);
    }
  }
  CHECK(folder_state(f.session.root()) == workspace);
  CHECK_FALSE(fs::exists(f.temp / "out"));
  support::write_file(blob, bytes);
  CHECK(exported(f.snapshots, id) == good);
}

TEST_CASE("damage to one snapshot spares the others, and taking it again mends it") {
  const Fixture f;
  f.session.write("a", "first");
  const auto first = f.take();
  const fs::path pack = f.blobs("pack-").at(0);
  const auto twin = f.snapshots.open(pd::UnixLocal{}, first);
  f.session.write("a", "second");
  const auto second = f.take();

  support::write_file(pack, "F" + support::read_file(pack).substr(1));
  CHECK_ERROR(f.snapshots.verify(first), pd::DamagedStoreError, pack.filename().native());
  CHECK_NOTHROW(f.snapshots.verify(second));
  CHECK(f.snapshots.take(twin).id == first);
  CHECK_NOTHROW(pd::local_snapshots(f.store).verify(first));
  f.snapshots.collect_garbage(keeping({first}));
  CHECK_NOTHROW(pd::local_snapshots(f.store).verify(first));

  fs::copy_file(f.store / ("snapshot-" + second), f.store / ("snapshot-" + first),
                fs::copy_options::overwrite_existing);
  CHECK_ERROR(f.snapshots.verify(first), pd::DamagedStoreError, "holds another snapshot");
  CHECK_THAT(f.snapshots.list().back().error, support::contains("altered"));
}

TEST_CASE("an encrypted store shows nothing, and opens only with its key") {
  const Fixture f({.key = key});
  f.session.write("secret-name", "secret-text");
  const auto id = f.take();
  CHECK(shell_in(f.store, std::string("grep -rl -e secret- -e ") + key + " . || true").empty());
  const auto stored = folder_state(f.store);
  CHECK_ERROR(pd::local_snapshots(f.store, {.key = "another key that is quite long enough"}), pd::StoreError,
              "wrong key");
  CHECK_ERROR(pd::local_snapshots(f.store), pd::StoreError, "no key was given");
  CHECK(folder_state(f.store) == stored);

  const Fixture plain;
  CHECK_ERROR(pd::local_snapshots(plain.store, {.key = key}), pd::StoreError, "is not encrypted");
  CHECK_ERROR(pd::local_snapshots(f.temp / "new", {.key = std::string(31, 'k')}), pd::UserError, "fewer than 32");
  CHECK(plain.snapshots.take(f.session).id != id);
}

TEST_CASE("a newer format, an unknown id and a missing decompressor are each named") {
  const Fixture f;
  f.session.write("a", std::string(1000, 'a'));
  const auto id = f.take();
  CHECK_ERROR(f.snapshots.verify("../../etc"), pd::SnapshotNotFoundError, "is not a snapshot id");
  CHECK_ERROR(f.snapshots.verify(std::string(64, '0')), pd::SnapshotNotFoundError, "there is no snapshot");
  CHECK_ERROR(pd::Snapshots(std::make_shared<pd::LocalSnapshotStore>(f.store)).verify(id), pd::StoreError, "zstd");
  CHECK_FALSE(pd::zstd.decompress(pd::zstd.compress(std::string(pd::limits::stored_object_bytes + 1, 'a')),
                                  pd::limits::stored_object_bytes));

  const std::string newer = "PDKSNAP\2 whatever follows";
  support::write_file(f.store / ("snapshot-" + id), newer + std::string(pd::detail::sha256(newer).view()));
  CHECK_ERROR(f.snapshots.verify(id), pd::StoreError, "format version 2");
  support::write_file(f.store / ("snapshot-" + id.substr(0, 8) + std::string(56, '0')), "");
  CHECK_ERROR(f.snapshots.verify(id.substr(0, 8)), pd::SnapshotNotFoundError, "several snapshots");

  support::write_file(f.store / "format", R"({"format":"paddock-snapshots","version":2})");
  CHECK_ERROR(pd::local_snapshots(f.store), pd::StoreError, "use a newer paddock");
  support::write_file(f.store / "format", R"({"format":"padd)");
  CHECK_ERROR(pd::local_snapshots(f.store), pd::DamagedStoreError, "cut short");
  fs::remove(f.store / "format");
  CHECK_ERROR(pd::local_snapshots(f.store), pd::DamagedStoreError, "lacks its 'format'");
}

TEST_CASE("stores that an earlier version wrote still open") {
  const bool encrypted = GENERATE(false, true);
  const support::TempDir temp;
  fs::copy(fs::path(PADDOCK_SOURCE_DIR "/tests/snapshots/golden") / (encrypted ? "encrypted-1" : "plain-1"),
           temp.path());
  const auto snapshots = pd::local_snapshots(temp.path(), {.key = encrypted ? key : ""});
  const auto id = snapshots.list().at(0).id;
  const auto session = snapshots.open(pd::UnixLocal{}, id);
  CHECK(shell(session, "cat link; stat -c '%a %h %Y' d/a; wc -c < text; ls empty") ==
        "hello\n750 2 1000000000\n300000\n");
  CHECK(snapshots.take(session).id == id);
}

TEST_CASE("a blob and a catalogue of version 1 still open") {
  const support::TempDir temp;
  fs::copy(PADDOCK_SOURCE_DIR "/tests/snapshots/golden/plain-1", temp.path());
  // Only a store of many packs reads its catalogue, and nothing else can tell what a pack without its end holds.
  const fs::path pack = temp / "pack-10d32ac07ebb7d7df22cd06fefcb4539b07eab720d749988f3580d8dff706e82";
  std::string bytes = support::read_file(pack);
  support::write_file(pack, bytes.replace(bytes.size() - 4, 4, 4, '\0'));
  for (int i = 0; i < 128; ++i) support::write_file(temp / ("pack-" + pd::detail::sha256(std::to_string(i)).hex()), "");

  const auto snapshots = pd::local_snapshots(temp.path());
  CHECK_NOTHROW(snapshots.verify(snapshots.list().at(0).id));
  CHECK(snapshots.get_blob("f5998406b64088fc96650c05bbade7c6d52379fc9785d76497c2b8eabd30577e") == "a blob\n");
}

TEST_CASE("only what looks like noise is not offered to the compressor") {
  static std::atomic<int> offers = 0;
  const Fixture f({.compression = {[](std::string_view bytes) {
                                     ++offers;
                                     return pd::zstd.compress(bytes);
                                   },
                                   pd::zstd.decompress}});
  const auto is_offered = [&](const std::string& bytes) {
    offers = 0;
    CHECK(f.snapshots.get_blob(f.snapshots.put_blob(bytes).id) == bytes);
    return offers > 0;
  };
  std::mt19937 random(1);
  std::string small_numbers = support::noise(random, pd::detail::part_bytes);
  for (std::size_t high = 3; high < small_numbers.size(); high += 4) small_numbers[high] = 0;
  CHECK_FALSE(is_offered(support::noise(random, 100'000)));
  CHECK(is_offered(support::noise(random, 90'000) + std::string(10'000, ' ')));
  CHECK(is_offered(small_numbers));
}

TEST_CASE("a full disk fails the snapshot and keeps the earlier ones") {
  const Fixture f;
  std::mt19937 random(1);
  f.session.write("a", "small");
  const auto first = f.take();
  f.session.write("b", support::noise(random, 100'000));

  rlimit limit{};
  ::getrlimit(RLIMIT_FSIZE, &limit);
  const rlimit tight{50'000, limit.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  ::setrlimit(RLIMIT_FSIZE, &tight);
  const bool taken = pd::detail::ignoring_errors([&] { (void)f.take(); });
  ::setrlimit(RLIMIT_FSIZE, &limit);
  (void)std::signal(SIGXFSZ, handler);

  CHECK_FALSE(taken);
  CHECK(f.blobs("draft-").empty());
  CHECK(f.snapshots.list().size() == 1);
  CHECK(exported(f.snapshots, first).size() == 1);
  CHECK(exported(f.snapshots, f.take()) == folder_state(f.session.root()));
}

/// Writes snapshots whose checksums are right and whose listings are not.
class Forger {
 public:
  explicit Forger(const fs::path& store) : repository_(std::make_shared<pd::LocalSnapshotStore>(store), {}) {}

  pd::detail::Listing page(const pd::detail::Tree& entries) {
    pd::detail::protobuf::Writer message;
    for (const auto& entry : entries) message.message(1, pd::detail::encode_entry(entry, entry.path));
    return object(message.str());
  }

  pd::detail::Listing object(const std::string& bytes) {
    writer_.add(pd::detail::sha256(bytes), bytes);
    return {pd::detail::sha256(bytes)};
  }

  std::string snapshot(const pd::detail::Listing& root) {
    writer_.flush();
    const pd::detail::SnapshotRecord record{root, {}, {}};
    repository_.save(record);
    return repository_.id_of(record);
  }

 private:
  pd::detail::Repository repository_;
  pd::detail::ObjectWriter writer_{repository_.objects()};
};

TEST_CASE("a malformed snapshot writes nothing outside its target or through a link") {
  const Fixture f;
  Forger forger(f.store);
  const std::string outside = f.temp / "outside";
  support::write_file(f.temp / "outside/file", "mine");
  const auto before = folder_state(outside);
  const auto inner = forger.page({{.path = "file"}});
  const pd::detail::TreeEntry link{.path = "l", .kind = pd::FileKind::symlink, .target = outside};
  const std::vector<pd::detail::Tree> listings{
      {{.path = "..", .kind = pd::FileKind::directory, .parts = inner}},
      {{.path = "../outside/file"}},
      {{.path = outside + "/file"}},
      {{.path = "."}},
      {{.path = std::string("a\0b", 3)}},
      {link, {.path = "l", .kind = pd::FileKind::directory, .parts = inner}},
      {link, {.path = "l/file"}},
      {link, {.path = "m", .target = "l/file"}},
      {{.path = "hard", .target = "../outside/file"}},
      {{.path = "setuid", .mode = 04755}},
      {{.path = "device", .kind = pd::FileKind::other}},
      {{.path = "lies", .size = 1, .parts = forger.object("more than one byte")}},
      {{.path = "unread", .size = 1}},
      {},
  };
  for (const auto& listing : listings) {
    const auto id = forger.snapshot(listing.empty() ? forger.object("\xFF") : forger.page(listing));
    CHECK_THROWS_AS(f.snapshots.export_to(id, f.temp / "out"), pd::DamagedStoreError);
    CHECK_THROWS_AS(f.snapshots.roll_back(f.session, id), pd::DamagedStoreError);
  }
  CHECK(folder_state(outside) == before);
  CHECK(fs::is_empty(f.session.root()));
}

TEST_CASE("rolling back replaces a link that has taken a folder's place") {
  const Fixture f;
  f.session.write("d/f", "mine");
  const auto id = f.take();
  fs::create_directory(f.temp / "outside");
  shell(f.session, "rm -r d; ln -s '" + (f.temp / "outside").native() + "' d");
  f.snapshots.roll_back(f.session, id);
  CHECK(f.session.read("d/f") == "mine");
  CHECK(fs::is_empty(f.temp / "outside"));
}

TEST_CASE("trees have limits on bytes, entries and paths") {
  const Fixture f;
  Forger forger(f.store);
  const auto huge = forger.snapshot(forger.page({{.path = "huge", .size = pd::limits::tree_bytes + 1}}));
  CHECK_ERROR(f.snapshots.export_to(huge, f.temp / "out"), pd::DamagedStoreError, "exceeds a limit");
  shell(f.session, "truncate -s 121G sparse; for f in a b c d; do truncate -s 103G $f; done; truncate -s 104G e");
  pd::detail::LockedWorkspace locked(f.session);
  locked.walk({});
  CHECK(locked.tracker().oversized() == pd::detail::Subtrees().add("e").add("sparse"));

  const auto fill = [](const pd::detail::TreeEntry& entry, std::uint64_t count) {
    pd::detail::TreeBudget budget;
    while (count-- > 0) budget.add(entry);
    return budget;
  };
  auto by_count = fill({}, pd::limits::tree_entries);
  CHECK_ERROR(by_count.add({}), pd::SandboxError, "2000000 entries");
  auto by_paths = fill({.path = std::string(4096, 'a')}, pd::limits::tree_path_bytes / 4096);
  CHECK_ERROR(by_paths.add({.path = "a"}), pd::SandboxError, "bytes of paths");
}

TEST_CASE("a few shared listings cannot describe an endless tree", "[long][no-sanitizer]") {
  const Fixture f;
  Forger forger(f.store);
  const std::size_t padding = GENERATE(0U, 8U << 20U);
  pd::detail::protobuf::Writer leaf;
  leaf.message(1, pd::detail::encode_entry({}, "f")).bytes(2, std::string(padding, ' '));
  auto listing = forger.object(leaf.str());
  for (int depth = 0; depth < 40; ++depth) {
    listing = forger.page({{.path = "a", .kind = pd::FileKind::directory, .parts = listing},
                           {.path = "b", .kind = pd::FileKind::directory, .parts = listing}});
  }
  CHECK_ERROR(f.snapshots.export_to(forger.snapshot(listing), f.temp / "out"), pd::DamagedStoreError, " limit ");
}

}  // namespace snapshot_test
