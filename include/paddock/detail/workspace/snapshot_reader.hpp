#pragma once

#include <set>
#include <stop_token>
#include <string_view>
#include <utility>

#include <paddock/detail/store/repository.hpp>
#include <paddock/detail/workspace/merge/comparison.hpp>

namespace paddock::detail {

struct LoadedSnapshot {
  SnapshotRecord record;
  Tree tree;

  /// Returns the paths that were omitted on purpose. For a snapshot that records no gaps, this includes unreadable
  /// paths.
  [[nodiscard]] Subtrees left_out() const {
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

  /// Returns the paths that diffs against this snapshot must omit.
  [[nodiscard]] Subtrees hidden() const { return left_out().add(record.reserved); }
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

  [[nodiscard]] Comparison compare(std::string_view from, std::string_view to, ChangeFilter filter) const {
    LoadedSnapshot before = load(from);
    LoadedSnapshot after = load(to);
    filter.gaps_before = before.record.gaps;
    filter.gaps_after = after.record.gaps;
    for (const auto& path : after.left_out()) {
      if (find_entry(before.tree, path) == nullptr || filter.hidden.hold(path)) continue;
      filter.unstored.add(path);
    }
    filter.hidden.add(before.hidden()).add(after.hidden());
    filter.withheld = after.record.withheld;
    return {std::move(before.tree), std::move(after.tree), contents, std::move(filter)};
  }

  Contents contents;

 private:
  Repository& repository_;
  Repository::Use use_;
};

}  // namespace paddock::detail
