#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/core/config.hpp>
#include <paddock/detail/store/tree.hpp>
#include <paddock/detail/workspace/path_unlocker.hpp>
#include <paddock/detail/workspace/tracking/tracked_entries.hpp>
#include <paddock/sandbox/driver.hpp>

namespace paddock::detail {

class WorkspaceWatch;

namespace skip_reason {

inline constexpr std::string_view too_large = "it is too large for a snapshot";
inline constexpr std::string_view no_room = "there is no room to store it";
inline constexpr std::string_view crowded = "it holds too many entries, so some are left out";

}  // namespace skip_reason

/// Brings TrackedEntries up to date with a sandbox. Where the kernel can say what has changed, it examines only that.
/// It walks the whole folder otherwise, and whenever it is in doubt.
class Scanner {
 public:
  struct Options {
    std::string folder = ".";
    /// Whether to skip paths that a snapshot cannot hold because they are too long or too deep.
    bool skips_deep_paths = true;
    /// Whether a file with an old mtime counts as unchanged while its times stay, even if its ctime is new or unknown.
    /// Files that have just been copied in with their mtimes then need not be read back.
    bool trusts_old_mtimes = false;
  };

  struct Capacity {
    std::uint64_t entries = limits::tree_entries;
    std::uint64_t bytes = limits::tree_bytes;
    /// A smaller tree is walked in less time than it takes to end a watch.
    std::size_t least_watched_entries = 400;
    std::optional<std::size_t> watches{};  ///< By default, three quarters of what the user may have.
    /// Up to this many changes, an overlay's own list of them takes the place of a watch.
    std::size_t overlay_changes = 2000;
  };

  struct Request {
    SessionDriver& driver;
    const Subtrees& left_out;
    PathUnlocker& unlocker;
    const Capacity& capacity;
    const std::stop_token& stop;
  };

  Scanner(TrackedEntries& entries, Options options) : entries_(entries), options_(std::move(options)) {}

  PADDOCK_INLINE void refresh(const Request& request);

  PADDOCK_INLINE void recall(TrackedEntry tracked);

  /// Says that the recalled entries are those of the base of the sandbox's overlay, so that no walk is needed.
  PADDOCK_INLINE void start_from_base(const Subtrees& left_out);

  /// Says that only the harness changes the sandbox between the last refresh and the next.
  void expect_only_harness() { only_harness_ = true; }

  /// Gives back the watches. The next refresh is a walk.
  void stop_watching() { watch_.reset(); }

  /// Counts an entry whose size has just been found.
  PADDOCK_INLINE void count(const TreeEntry& entry);
  /// Skips the largest files until the rest fit.
  PADDOCK_INLINE void enforce(const Capacity& capacity);

  /// The folders whose new entries are skipped.
  [[nodiscard]] const Subtrees& crowded() const { return crowded_; }

  /// How many refreshes have walked the whole folder.
  [[nodiscard]] std::uint64_t walks() const { return walks_; }

 private:
  class Round;

  /// No less than what the entries add up to.
  struct Load {
    std::uint64_t bytes = 0;
    std::uint64_t sparse_bytes = 0;
    std::uint64_t path_bytes = 0;
    std::uint64_t largest_file = 0;
  };

  PADDOCK_INLINE void count_all();
  [[nodiscard]] PADDOCK_INLINE bool fits(const Capacity& capacity) const;

  TrackedEntries& entries_;
  Options options_;
  Subtrees crowded_;
  Load load_;
  std::uint64_t last_version_ = 0;
  std::uint64_t last_listing_ = 0;
  std::uint64_t walks_ = 0;
  std::uint64_t epoch_ = 0;  // of the last UntimedWrites

  std::shared_ptr<WorkspaceWatch> watch_;  // shared only so that its type may be incomplete here
  bool is_current_ = false;                // whether the watch has reported all since the entries were right
  bool only_harness_ = false;
  Subtrees left_out_;             // at the last refresh
  std::set<std::uint64_t> held_;  // the same for `Activity::held`
  // While an overlay takes the place of the watch: the paths that have differed from its base, unless long gone.
  std::optional<TrackedEntries::Paths> touched_;
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/workspace/tracking/scanner.ipp>
#endif
