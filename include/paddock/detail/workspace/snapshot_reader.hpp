#pragma once

#include <set>
#include <stop_token>
#include <string_view>
#include <utility>

#include <paddock/detail/store/repository.hpp>
#include <paddock/detail/workspace/merge/comparison.hpp>

namespace paddock::detail {

/// Returns the paths that were omitted on purpose. For a snapshot that records no gaps, this includes unreadable paths.
inline Subtrees left_out_of(const SnapshotRecord& record) {
  std::set<std::string_view> gaps;
  for (const Gap& gap : record.gaps) {
    if (gap.kind == Gap::Kind::whole) gaps.insert(gap.path);
  }
  Subtrees paths;
  for (const std::string& path : record.absent) {
    if (!gaps.contains(path)) paths.add(path);
  }
  return paths;
}

struct LoadedSnapshot {
  SnapshotRecord record;
  Tree tree;

  [[nodiscard]] Subtrees left_out() const { return left_out_of(record); }
};

/// Stores the listings of a tree whose content `writer` has been given, and returns the record to save.
inline SnapshotRecord store_snapshot(const Tree& tree, Subtrees reserved, Subtrees absent, ObjectWriter& writer,
                                     std::vector<Gap> gaps = {}) {
  SnapshotRecord record{store_tree(tree, writer.sink()), std::move(reserved), std::move(absent)};
  record.gaps = std::move(gaps);
  for (const auto& entry : tree) {
    record.files += entry.is_file() ? 1U : 0U;
    record.bytes += entry.size;
  }
  writer.flush();
  return record;
}

/// Reads snapshots from a repository, and blocks garbage collection while it lives.
class SnapshotReader {
 public:
  SnapshotReader(Repository& repository, const std::stop_token& stop)
      : contents(repository.objects().contents()),
        repository_(repository),
        use_(repository.use(Repository::Purpose::read, stop)) {}

  [[nodiscard]] LoadedSnapshot load(std::string_view id) const {
    SnapshotRecord record = repository_.load(id);
    Tree tree = load_tree(record.root, contents);
    return {std::move(record), std::move(tree)};
  }

  /// Reads the pages that differ. The result reads others as it needs them, so it must not outlive this reader.
  [[nodiscard]] Comparison compare(std::string_view from, std::string_view to, ChangeFilter filter) const {
    const SnapshotRecord before = repository_.load(from);
    const SnapshotRecord after = repository_.load(to);
    auto trees = load_differences(before.root, after.root, contents);
    filter.gaps_before = before.gaps;
    filter.gaps_after = after.gaps;
    for (const auto& path : left_out_of(after)) {
      if (!filter.hidden.hold(path) && TreeView(trees.first).find(path) != nullptr) filter.unstored.add(path);
    }
    for (const SnapshotRecord* record : {&before, &after})
      filter.hidden.add(left_out_of(*record)).add(record->reserved);
    filter.withheld = after.withheld;
    return {std::move(trees), contents, std::move(filter)};
  }

  Contents contents;

 private:
  Repository& repository_;
  Repository::Use use_;
};

}  // namespace paddock::detail
