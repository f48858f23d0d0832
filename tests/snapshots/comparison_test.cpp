#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/detail/store/partial_tree.hpp>

#include "snapshots/fixture.hpp"
#include "workspace/project.hpp"

namespace snapshot_test {
namespace {

std::string described(const std::vector<pd::LeftOut>& left_out, const std::vector<pd::Branch>& branches) {
  std::string text;
  for (const auto& one : left_out) text += one.path + ": " + one.explanation + " " + std::to_string(one.changes) + "\n";
  for (const auto& one : branches) text += one.repository + ": " + one.name + " " + one.commit + "\n";
  return text;
}

std::string described(const pd::ChangeSummary& all) {
  return summary(all.changes) + "\n" + described(all.left_out, all.branches) + std::to_string(all.moved_heads.size());
}

std::string described(const pd::ApplyReport& report) {
  std::string text = summary(report.written) + "\n" + summary(report.already_there) + "\n" + summary(report.unplaced);
  for (const auto& conflict : report.conflicts) text += "\n" + conflict.path + ": " + conflict.reason;
  return text + "\n" + described(report.left_out, report.branches);
}

/// A script of one file operation, which may fail.
std::string random_operation(std::mt19937& random) {
  const auto one_of = [&](const std::vector<std::string>& choices) { return choices[random() % choices.size()]; };
  const auto path = [&] {
    const std::string folder = one_of({".", "wide", "wide", "src", "src/deep", "build", "inner", "new/folder"});
    return folder + "/" + one_of({"1", "2", "150", "299", "a.log", "kept.log", "deep", "x"});
  };
  const std::string a = path();
  const std::string b = path();
  const std::string name = std::to_string(random());
  return one_of({"echo " + name + " >> " + a, "mkdir -p " + a, "rm -r " + a, "mv " + a + " " + b, "ln " + a + " " + b,
                 "ln -s " + name + " " + a, "chmod 700 " + a, "touch " + a, "rm -r " + a + "; echo " + name + " > " + a,
                 "rm " + a + "; mkdir " + a + "; echo " + name + " > " + a + "/in", "git checkout -q -- " + a,
                 "echo x >> $(dirname " + a + ")/.gitignore", "git add -f " + a,
                 "git -C " + one_of({".", "inner"}) + " -c user.name=a -c user.email=a@b commit -q --allow-empty -m " +
                     name}) +
         "\n";
}

/// Counts the objects that are read.
class CountingStore : public pd::SnapshotStore {
 public:
  explicit CountingStore(const fs::path& folder) : inner_(folder) {}

  std::atomic<std::size_t> reads = 0;

  [[nodiscard]] std::string location() const override { return inner_.location(); }
  void put(const std::string& name, std::string_view bytes) override { inner_.put(name, bytes); }
  std::optional<std::string> get(const std::string& name, std::uint64_t offset, std::uint64_t size) override {
    if (name.starts_with("pack-")) ++reads;
    return inner_.get(name, offset, size);
  }
  std::vector<Blob> list(std::string_view prefix) override { return inner_.list(prefix); }
  void remove(std::span<const std::string> names) override { inner_.remove(names); }
  Hold lock(Sharing sharing, const std::stop_token& stop) override { return inner_.lock(sharing, stop); }
  Hold pin(std::string_view id) override { return inner_.pin(id); }
  bool pinned(std::string_view id) override { return inner_.pinned(id); }

 private:
  pd::LocalSnapshotStore inner_;
};

/// Pages in memory, which need not make a valid tree.
struct LoosePages {
  pd::detail::Digest add(const pd::detail::Tree& entries) {
    pd::detail::protobuf::Writer page;
    for (const auto& entry : entries) page.message(1, pd::detail::encode_entry(entry, entry.path));
    return pages.emplace(pd::detail::sha256(page.str()), page.str()).first->first;
  }

  void compare(const pd::detail::Listing& before, const pd::detail::Listing& after) const {
    pd::detail::load_differences(before, after, [this](const pd::detail::Digest& page) { return pages.at(page); });
  }

  std::map<pd::detail::Digest, std::string> pages;
};

}  // namespace

// A live session compares whole trees, so it is the reference.
TEST_CASE("comparing only the pages that differ gives what whole trees give") {
  const unsigned seed = GENERATE(1U, 2U);
  const workspace_test::Host host;
  host(
      "git init -qb main p; cd p; mkdir -p wide src/deep build; for n in $(seq 300); do echo $n > wide/$n; done;"
      "for d in src src/deep build; do seq 9 > $d/1; echo $d > $d/kept.log; done; printf 'build/\\n*.log\\n' > "
      ".gitignore;"
      "echo 2 > src/.gitignore; git add .; git add -f src/kept.log; git commit -qm first;"
      "git init -qb main inner; cd inner; echo a > 1; git add .; git commit -qm first");
  const pd::ManifestSpec manifest{.entries = {pd::local_dir(".", host.top / "p")}};
  const auto session = workspace_test::copy_of(host.top / "p");
  const auto snapshots = pd::local_snapshots(host.top / "store");
  const std::string first = snapshots.take(session).id;

  std::mt19937 random(seed);
  std::string history;
  for (int round = 0; round < 8; ++round) {
    std::string script;
    for (int count = 0; count < 12; ++count) script += random_operation(random);
    shell(session, "set +e; (" + script + ") > /dev/null 2>&1; true");
    history += script;
    CAPTURE(seed, round, history);
    const std::string now = snapshots.take(session).id;

    const pd::DiffOptions diff{.folder = round % 3 == 2 ? "src" : ".", .include_ignored = round % 4 == 3};
    REQUIRE(summary(snapshots.changes(first, now, diff)) == summary(pd::changes(session, diff)));
    REQUIRE(snapshots.diff(first, now, diff) == pd::diff(session, diff));
    pd::ApplyOptions options{
        .folder = diff.folder, .skip_conflicts = true, .name = "run", .record = host.top / "record"};
    REQUIRE(described(snapshots.summarize(first, now, manifest, options)) ==
            described(pd::summarize(session, options)));
    if (round % 2 == 0) continue;
    options.dry_run = true;
    const std::string expected = described(pd::apply(session, options));
    options.dry_run = false;
    REQUIRE(described(snapshots.apply(first, now, manifest, options)) == expected);
  }
}

TEST_CASE("a change that was applied and then taken back is found in a folder that no longer differs") {
  const workspace_test::Host host;
  host("mkdir -p p/d; echo old > p/d/a");
  const pd::ManifestSpec manifest{.entries = {pd::local_dir(".", host.top / "p")}};
  const auto session = workspace_test::copy_of(host.top / "p");
  const auto snapshots = pd::local_snapshots(host.top / "store");
  const std::string first = snapshots.take(session).id;
  session.write("d/a", "new\n");
  const pd::ApplyOptions options{.record = host.top / "record"};
  snapshots.apply(first, snapshots.take(session).id, manifest, options);

  CHECK(snapshots.summarize(first, first, manifest, options).changes == std::vector<pd::Change>{{.path = "d/a"}});
  snapshots.apply(first, first, manifest, options);
  CHECK(host("cat p/d/a") == "old\n");
}

TEST_CASE("the commits of a project and its submodules are found in git folders that both snapshots share") {
  const workspace_test::Host host;
  host(
      "git init -qb main s; git -C s commit -q --allow-empty -m first; git init -qb main p; cd p;"
      "git -c protocol.file.allow=always submodule -q add ../s lib/s; git commit -qm first");
  const auto session = workspace_test::copy_of(host.top / "p");
  shell(session,
        "for r in lib/s .; do git -C $r -c user.name=a -c user.email=a@b commit -q --allow-empty -m more; done");
  const auto snapshots = pd::local_snapshots(host.top / "store");
  const std::string id = snapshots.take(session).id;
  const auto branches = snapshots.summarize(id, id, {.entries = {pd::local_dir(".", host.top / "p")}}).branches;
  REQUIRE(branches.size() == 2);
  CHECK(branches[1].repository == "lib/s");
}

TEST_CASE("a summary reads the pages around a change, and not the project") {
  const workspace_test::Host host;
  host(
      "git init -qb main p; cd p; echo node_modules > .gitignore; mkdir wide; (cd wide; seq 2000 | xargs touch);"
      "for n in $(seq 200); do echo d$n node_modules/m$n; done | xargs mkdir -p;"
      "for n in $(seq 200); do echo $n > d$n/a; echo $n > node_modules/m$n/a; done; git add .; git commit -qm first");
  const auto store = std::make_shared<CountingStore>(host.top / "store");
  const pd::Snapshots snapshots(store);
  const auto session = workspace_test::copy_of(host.top / "p");
  const std::string first = snapshots.take(session).id;
  shell(session, "echo more >> d7/a; echo more >> wide/1000; echo more >> node_modules/m7/a");
  const std::string last = snapshots.take(session).id;

  store->reads = 0;
  const auto found = snapshots.summarize(first, last, {.entries = {pd::local_dir(".", host.top / "p")}});
  CHECK(found.changes == std::vector<pd::Change>{{.path = "d7/a"}, {.path = "wide/1000"}});
  CHECK(workspace_test::reasons(found.left_out) == "node_modules: git ignores it\n");
  CHECK(store->reads < 70);  // each tree has over 400 pages
}

TEST_CASE("a comparison checks the pages that differ against those that it skips") {
  LoosePages loose;
  const auto a = loose.add({{.path = "a"}, {.path = "b"}});
  const auto m = loose.add({{.path = "m"}});
  const auto s = loose.add({{.path = "s"}});
  const auto refuses = [&](const pd::detail::Listing& after, const std::string& reason) {
    CHECK_ERROR(loose.compare({a, m, s}, after), pd::DamagedStoreError, reason);
    CHECK_ERROR(loose.compare(after, {a, m, s}), pd::DamagedStoreError, reason);
  };
  refuses({a, m, s, loose.add({{.path = "b", .kind = pd::FileKind::directory}})}, "out of order");
  refuses({a, s, m}, "out of order");
  refuses({a, m, s, s}, "repeated");
  refuses({a, m, s, loose.add({{.path = "z/../.."}})}, "no valid path");
  refuses({a, m, s, loose.add({{.path = "z", .target = "c"}})}, "malformed");
  refuses({a, m, s, loose.add({{.path = "z", .target = "./a"}})}, "malformed");
  refuses({a, m, s, loose.add({{.path = "y", .target = "z"}, {.path = "z"}})}, "malformed");
  CHECK_NOTHROW(loose.compare({a, m, s}, {a, m, s, loose.add({{.path = "z", .target = "a"}})}));
}

TEST_CASE("the catalogue of many small packs does not copy the index of a large one") {
  const Fixture f;
  shell(f.session, "mkdir large; cd large; head -c 2000000 /dev/urandom | split -b 2000 -a 3");
  const std::string first = f.take();
  for (int n = 0; n < 130; ++n) {
    f.session.write("small", std::to_string(n));
    (void)f.take();
  }
  const auto reopened = pd::local_snapshots(f.store);
  (void)reopened.take(f.session);
  CHECK(fs::file_size(f.store / "catalogue") < 30'000);  // the large pack's index has 36,000 bytes
  CHECK_NOTHROW(pd::local_snapshots(f.store).verify(first));
}

}  // namespace snapshot_test
