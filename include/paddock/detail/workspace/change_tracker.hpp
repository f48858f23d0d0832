#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/detail/store/tree.hpp>
#include <paddock/detail/workspace/path_unlocker.hpp>
#include <paddock/sandbox/driver.hpp>
#include <paddock/sandbox/transfer.hpp>

namespace paddock::detail {

/// Knows what a folder of a sandbox holds, and which of its files may have changed, so that no other file is read
/// again. Only `refresh` looks for changes; the queries answer from what it found. Calls must come one at a time.
class ChangeTracker {
 public:
  struct Options {
    std::string folder = ".";
    /// Whether to skip paths that a snapshot cannot hold because they are too long or too deep.
    bool skips_deep_paths = true;
    /// Whether a file with an old mtime counts as unchanged while its times stay, even if its ctime is new or unknown.
    /// Files that have just been copied in with their mtimes then need not be read back.
    bool trusts_old_mtimes = false;
  };

  /// Returns whether to read a file. The file's parts may already be known.
  using Selector = std::function<bool(const TreeEntry&)>;

  /// A file keeps its version for as long as its content is certain to be the same. No version is 0 or used twice.
  using Visitor = std::function<void(const TreeEntry&, std::uint64_t version)>;

  /// The limits on the size of `tree`. Entries that do not fit are skipped.
  struct Capacity {
    std::uint64_t entries = limits::tree_entries;
    std::uint64_t bytes = limits::tree_bytes;
  };

  /// Receives the content of the files that are read. By default the content is discarded.
  struct Destination {
    ObjectSink keep{};
    /// If these are set, files that would fill the destination are skipped.
    std::function<std::optional<std::uint64_t>()> free_bytes{};
    std::function<bool(const Digest&)> has{};
  };

  ChangeTracker() = default;
  explicit ChangeTracker(Options options) : options_(std::move(options)) {}

  Capacity capacity;

  /// Brings the tracker up to date with the sandbox.
  PADDOCK_INLINE void refresh(SessionDriver& driver, const Subtrees& left_out, PathUnlocker& unlocker,
                              const std::stop_token& stop);

  /// Copies the digests of files from `written`, so that they need not be read. The files must not have changed since.
  PADDOCK_INLINE void trust(const Tree& written);

  /// Reads and hashes the selected files.
  PADDOCK_INLINE void read(SessionDriver& driver, const Selector& selected, const Destination& destination,
                           PathUnlocker& unlocker, const TransferOptions& options);

  [[nodiscard]] PADDOCK_INLINE Tree tree() const;

  /// Visits every entry in order of path, including those that `tree` lacks.
  PADDOCK_INLINE void for_each(const Visitor& visit) const;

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
  using Clock = std::chrono::steady_clock;

  /// With the size and mtime, this changes whenever the content does, unless that happens within one clock tick.
  struct Stamp {
    std::int64_t ctime_ns = 0;
    std::uint64_t device = 0;
    std::uint64_t inode = 0;
    bool operator==(const Stamp&) const = default;
  };

  enum class Status : std::uint8_t { present, gone, special, too_deep, unreadable, oversized };

  struct StatEntry {
    TreeEntry entry;
    Stamp stamp;
    bool has_hard_links = false;
    std::uint64_t version = 0;
    bool settled = false;            ///< The clock tick of its stamp is over, so any later write changes the stamp.
    bool lacked_space = false;       ///< It was skipped for lack of space, and has not changed since.
    Clock::time_point first_seen{};  ///< When the stamp was first seen.
    Status status = Status::present;
    std::string reason{};  ///< Why it is skipped, in whole or in part.

    void skip(Status new_status, std::string_view why) {
      status = new_status;
      reason = why;
    }
  };

  struct ScanResult {
    std::vector<StatEntry> found;
    UntimedWrites untimed;
    bool overflowed = false;
  };

  [[nodiscard]] PADDOCK_INLINE ScanResult list(SessionDriver& driver, const Subtrees& left_out, const Subtrees& crowded,
                                               PathUnlocker& unlocker, const std::stop_token& stop) const;
  [[nodiscard]] static PADDOCK_INLINE std::string most_crowded_folder(const std::vector<StatEntry>& found);
  [[nodiscard]] PADDOCK_INLINE const StatEntry* find(std::string_view path) const;
  [[nodiscard]] PADDOCK_INLINE Subtrees paths_with(Status status) const;
  PADDOCK_INLINE void merge_scan(std::vector<StatEntry> entries, const UntimedWrites& untimed, bool on_this_machine);
  PADDOCK_INLINE void enforce_capacity();
  static PADDOCK_INLINE void fit_into_free_space(std::vector<StatEntry*>& chosen, const Destination& destination,
                                                 std::uint64_t free_bytes);
  static PADDOCK_INLINE void read_content(SessionDriver& driver, const std::vector<StatEntry*>& chosen,
                                          const ObjectSink& keep, PathUnlocker& unlocker,
                                          const TransferOptions& options);
  static PADDOCK_INLINE void skip_failed_read(SessionDriver& driver, StatEntry& seen, const SandboxError& error);

  Options options_;
  std::vector<StatEntry> entries_;
  std::uint64_t last_version_ = 0;
  Subtrees crowded_;         // the folders whose new entries are skipped
  std::uint64_t epoch_ = 0;  // of the last scan's UntimedWrites
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/workspace/change_tracker.ipp>
#endif
