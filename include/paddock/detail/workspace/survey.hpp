#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/detail/store/tree.hpp>
#include <paddock/detail/workspace/path_unlocker.hpp>
#include <paddock/sandbox/session.hpp>
#include <paddock/sandbox/transfer.hpp>

namespace paddock::detail {

/// What a workspace holds, and what is remembered of each file's content so that it is read only when it has changed.
class Survey {
 public:
  /// Says whether to read a file, which it may already know the parts of.
  using Selector = std::function<bool(const TreeEntry&)>;

  /// The most that `tree` holds. What does not fit is skipped.
  struct Capacity {
    std::uint64_t entries = limits::tree_entries;
    std::uint64_t bytes = limits::tree_bytes;
  };

  /// Where the content of the files that are read goes. By default, nowhere.
  struct Destination {
    ObjectSink keep{};
    /// If these are set, files that would fill the destination are skipped.
    std::function<std::optional<std::uint64_t>()> free_bytes{};
    std::function<bool(const Digest&)> has{};
  };

  Capacity capacity;

  /// Lists the workspace again.
  PADDOCK_INLINE void walk(const Session& session, const Subtrees& left_out, PathUnlocker& unlocker,
                           const std::stop_token& stop);

  /// Takes the content of files from `written`. Nothing else may have written to them.
  PADDOCK_INLINE void trust(const Tree& written);

  /// Reads and hashes the selected files.
  PADDOCK_INLINE void read(const Session& session, const Selector& selected, const Destination& destination,
                           PathUnlocker& unlocker, const TransferOptions& options);

  [[nodiscard]] PADDOCK_INLINE Tree tree() const;

  /// What `tree` lacks, in order of path.
  [[nodiscard]] PADDOCK_INLINE std::vector<Skipped> skipped() const;

  /// The same, as the places where nothing may be taken for removed.
  [[nodiscard]] PADDOCK_INLINE std::vector<Gap> gaps() const;

  /// The files and folders whose content is unknown.
  [[nodiscard]] PADDOCK_INLINE Subtrees unreadable() const;

  /// The files that are skipped for their size.
  [[nodiscard]] PADDOCK_INLINE Subtrees oversized() const;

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

  enum class Fate : std::uint8_t { present, gone, special, too_deep, unreadable, oversized };

  struct Sighting {
    TreeEntry entry;
    Stamp stamp;
    bool has_other_names = false;
    bool settled = false;       ///< Its tick is over, so any later write changes the stamp.
    bool lacked_room = false;   ///< It has been skipped for that, and has not changed since.
    Clock::time_point since{};  ///< When the stamp was first seen.
    Fate fate = Fate::present;
    std::string fault{};  ///< Why it is skipped, in whole or in part.

    void skip(Fate new_fate, std::string_view why) {
      fate = new_fate;
      fault = why;
    }
  };

  /// One walk.
  struct Pass {
    std::vector<Sighting> found;
    UntimedWrites untimed;
    bool overflowed = false;
  };

  [[nodiscard]] PADDOCK_INLINE Pass list(const Session& session, const Subtrees& left_out, const Subtrees& crowded,
                                         PathUnlocker& unlocker, const std::stop_token& stop) const;
  [[nodiscard]] static PADDOCK_INLINE std::string most_crowded_folder(const std::vector<Sighting>& found);
  [[nodiscard]] PADDOCK_INLINE const Sighting* find(std::string_view path) const;
  PADDOCK_INLINE void remember(std::vector<Sighting> sightings, const UntimedWrites& untimed, bool on_this_machine);
  PADDOCK_INLINE void skip_past_capacity();
  static PADDOCK_INLINE void skip_past_room(std::vector<Sighting*>& chosen, const Destination& destination,
                                            std::uint64_t free_bytes);
  static PADDOCK_INLINE void read_content(const Session& session, const std::vector<Sighting*>& chosen,
                                          const ObjectSink& keep, PathUnlocker& unlocker,
                                          const TransferOptions& options);
  static PADDOCK_INLINE void give_up(SessionDriver& driver, Sighting& sighting, const SandboxError& error);

  std::vector<Sighting> sightings_;
  Subtrees crowded_;         // the folders whose new entries are skipped
  std::uint64_t epoch_ = 0;  // of the last walk's UntimedWrites
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/workspace/survey.ipp>
#endif
