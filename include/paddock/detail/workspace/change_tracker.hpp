#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/detail/store/tree.hpp>
#include <paddock/detail/workspace/path_unlocker.hpp>
#include <paddock/detail/workspace/tracking/listing_cache.hpp>
#include <paddock/detail/workspace/tracking/scanner.hpp>
#include <paddock/detail/workspace/tracking/tracked_entries.hpp>
#include <paddock/sandbox/driver.hpp>
#include <paddock/sandbox/transfer.hpp>

namespace paddock::detail {

/// Knows what a folder of a sandbox holds, and which of its files may have changed, so that no other file is read
/// again. Only `refresh` looks for changes; the queries answer from what it found. Calls must come one at a time.
class ChangeTracker {
 public:
  using Options = Scanner::Options;

  /// Returns whether to read a file. The file's parts may already be known.
  using Selector = std::function<bool(const TreeEntry&)>;

  /// A file keeps its version for as long as its content is certain to be the same. No version is 0 or used twice.
  using Visitor = std::function<void(const TreeEntry&, std::uint64_t version)>;

  /// Receives the content of the files that are read. By default the content is discarded.
  struct Destination {
    ObjectSink keep{};
    /// If these are set, files that would fill the destination are skipped.
    std::function<std::optional<std::uint64_t>()> free_bytes{};
    std::function<bool(const Digest&)> has{};
  };

  enum class Among : std::uint8_t {
    all,
    unstored,  ///< What has changed since the last `store`.
  };

  ChangeTracker() : ChangeTracker(Options{}) {}
  explicit ChangeTracker(Options options) : scanner_(entries_, std::move(options)) {}

  /// The limits on the size of `tree`. Entries that do not fit are skipped.
  Scanner::Capacity capacity;

  /// Brings the tracker up to date with the sandbox.
  void refresh(SessionDriver& driver, const Subtrees& left_out, PathUnlocker& unlocker, const std::stop_token& stop) {
    scanner_.refresh({driver, left_out, unlocker, capacity, stop});
  }

  /// Takes an entry as an earlier tracker knew it, which the next `refresh` checks. Call it before the first one.
  void recall(TrackedEntry tracked) { scanner_.recall(std::move(tracked)); }

  /// Takes entries that the harness has just written, so that they need not be read. Nothing else may have changed the
  /// sandbox since the last `refresh`, or do so before the next. `sources` is empty or has a row for each entry, which
  /// is set if the entry is pristine.
  PADDOCK_INLINE void expect(Tree written, std::span<const std::optional<FileStamp>> sources = {});

  /// Reads and hashes the selected files.
  PADDOCK_INLINE void read(SessionDriver& driver, const Selector& selected, const Destination& destination,
                           PathUnlocker& unlocker, const TransferOptions& options, Among among = Among::all);

  /// Does what `store_tree(tree(), keep)` does, but passes on only the pages that differ from the last call's.
  [[nodiscard]] PADDOCK_INLINE StoredListing store(const ObjectSink& keep);

  /// Makes everything count as unstored. Call it if the destination is another, or may have lost objects.
  void forget_stored() { entries_.forget_changes(); }

  [[nodiscard]] PADDOCK_INLINE Tree tree(Among among = Among::all);

  [[nodiscard]] const TrackedEntries& entries() const { return entries_; }
  [[nodiscard]] Scanner& scanner() { return scanner_; }

  /// Visits every entry in order of path, including those that `tree` lacks.
  PADDOCK_INLINE void for_each(const Visitor& visit_one) const;

  /// Returns the entries that `tree` omits, sorted by path.
  [[nodiscard]] PADDOCK_INLINE std::vector<Skipped> skipped() const;

  /// Returns the skipped paths as gaps. A file that is missing from a gap does not count as removed.
  [[nodiscard]] PADDOCK_INLINE std::vector<Gap> gaps() const;

  /// The files and folders whose content is unknown.
  [[nodiscard]] Subtrees unreadable() const { return paths_with(Status::unreadable).add(oversized()); }

  /// The files that are skipped for their size.
  [[nodiscard]] Subtrees oversized() const { return paths_with(Status::oversized); }

  /// Whether `tree` has a file or a symlink there.
  [[nodiscard]] PADDOCK_INLINE bool has_leaf(std::string_view path) const;

 private:
  using Status = TrackedEntry::Status;

  PADDOCK_INLINE void visit(Among among, const std::function<void(const TrackedEntry&)>& visit_one);
  [[nodiscard]] PADDOCK_INLINE std::vector<const TrackedEntry*> with_reasons() const;
  [[nodiscard]] PADDOCK_INLINE Subtrees paths_with(Status status) const;

  TrackedEntries entries_;
  Scanner scanner_;
  ListingCache listings_;
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/workspace/change_tracker.ipp>
#endif
