#pragma once

#include <chrono>
#include <functional>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/sandbox/session.hpp>
#include <paddock/sandbox/transfer.hpp>
#include <paddock/sandbox/tree.hpp>

namespace paddock::detail {

/// What a workspace holds, and what is remembered of each file's content so that it is read only when it has changed.
class Survey {
 public:
  /// Says whether to read a file, which it may already know the parts of.
  using Selector = std::function<bool(const TreeEntry&)>;

  /// Lists the workspace again.
  PADDOCK_INLINE void walk(const Session& session, const Subtrees& left_out, const std::stop_token& stop);

  /// Takes the content of files from `written`. Nothing else may have written to them.
  PADDOCK_INLINE void trust(const Tree& written);

  /// Reads and hashes the selected files. `keep` may be null.
  PADDOCK_INLINE void read(const Session& session, const Selector& selected, const ObjectSink& keep,
                           const TransferOptions& options);

  [[nodiscard]] PADDOCK_INLINE Tree tree() const;

  /// What `tree` lacks, in order of path.
  [[nodiscard]] PADDOCK_INLINE std::vector<Skipped> skipped() const;

  /// The part of that whose content is unknown, and so must not be taken for removed.
  [[nodiscard]] PADDOCK_INLINE Subtrees unreadable() const;

 private:
  using Clock = std::chrono::steady_clock;

  /// With the size and mtime, this changes whenever the content does, unless that happens within one clock tick.
  struct Stamp {
    std::int64_t ctime_ns = 0;
    std::uint64_t device = 0;
    std::uint64_t inode = 0;
    bool operator==(const Stamp&) const = default;
  };

  enum class Fate : std::uint8_t { present, gone, unreadable };

  struct Sighting {
    TreeEntry entry;
    Stamp stamp;
    bool has_other_names = false;
    bool settled = false;       ///< Its tick is over, so any later write changes the stamp.
    Clock::time_point since{};  ///< When the stamp was first seen.
    Fate fate = Fate::present;
    std::string fault{};  ///< Why it is skipped, in whole or in part.
  };

  PADDOCK_INLINE void remember(std::vector<Sighting> sightings, bool on_this_machine);
  static PADDOCK_INLINE void give_up(SessionDriver& driver, Sighting& sighting, const SandboxError& error);

  std::vector<Sighting> sightings_;
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/sandbox/survey.ipp>
#endif
