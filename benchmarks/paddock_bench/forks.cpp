// The time and the disk that live forks of one sandbox take.

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include <paddock/stores/local_snapshots.hpp>

#include "measure.hpp"

namespace bench {
namespace forking {

/// The free bytes of a folder's file system, once all writes to it are on the disk. Unlike a sum of files' sizes, this
/// counts a shared block once.
double settled_free_bytes(const std::filesystem::path& folder) {
  spawn({"sync", "--file-system", folder}, false);
  return static_cast<double>(std::filesystem::space(folder).free);
}

std::string output_of(const pd::Session& session, const std::string& script) {
  const pd::ExecResult result = session.exec(script);
  expect(result.ok(), "`" + script + "` succeeds");
  return result.out.head;
}

void check(const pd::Session& parent, const std::vector<pd::Session>& children) {
  expect(parent.read("lineage") == "parent\n", "no fork has changed its parent");
  for (std::size_t i = 0; i < children.size(); ++i) {
    expect(children[i].read("lineage") == "parent\n" + std::to_string(i) + "\n", "each fork has only its own change");
  }
  const std::string listing = "find . -type f ! -name lineage -printf '%p %s\\n' | sort | cksum";
  expect(output_of(children.back(), listing) == output_of(parent, listing), "a fork holds the tree");
}

}  // namespace forking

Figures forks(int most, std::filesystem::path project) {
  const Scratch scratch;
  if (project.empty()) trees::write_tree(100, project = scratch / "tree");
  const pd::Snapshots snapshots = pd::local_snapshots(scratch / "store");
  const pd::Isolated client(pd::IsolatedOptions{.folder = scratch / "sandboxes"});
  const pd::Session parent = snapshots.start(client, pd::Manifest{pd::local_dir(".", project)},
                                             {.cache = pd::WorkspaceCache{.folder = scratch / "cache"}});
  forking::output_of(parent, "echo parent > lineage");

  const double copy_bytes = std::stod(spawn({"du", "--summarize", "--block-size=1", "--", project}, true));
  const double free_at_first = forking::settled_free_bytes(scratch / ".");
  double free_now = free_at_first;
  std::vector<pd::Session> children;
  std::vector<double> times;
  while (std::cmp_less(children.size(), most)) {
    const std::string change = "echo " + std::to_string(children.size()) + " >> lineage";
    const double began = wall_ms();
    forking::output_of(children.emplace_back(snapshots.fork(parent, client)), change);
    times.push_back(wall_ms() - began);

    // The first fork may make a base that the others share. If a later one is a copy too, more could fill the disk.
    const double free_before = std::exchange(free_now, forking::settled_free_bytes(scratch / "."));
    if (children.size() > 1 && free_before - free_now > copy_bytes / 2) break;
  }
  forking::check(parent, children);

  const double first = times.front();
  if (times.size() > 1) times.erase(times.begin());
  std::ranges::sort(times);
  return {{"forks", children.size()},           {"first_ms", first},
          {"wall_ms", times[times.size() / 2]}, {"disk_bytes", free_at_first - free_now},
          {"copy_bytes", copy_bytes},           {"peak_rss_mib", peak_rss_mib()}};
}

}  // namespace bench
