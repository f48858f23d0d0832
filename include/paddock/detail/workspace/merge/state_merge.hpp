#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include <paddock/detail/workspace/merge/apply_log.hpp>
#include <paddock/detail/workspace/merge/comparison.hpp>
#include <paddock/detail/workspace/merge/line_merge.hpp>

namespace paddock::detail {

/// Whether two states differ in their content or their execute bit.
inline bool differ_to_git(const TreeEntry* a, const TreeEntry* b) {
  return !same_content(a, b) || (a != nullptr && a->is_file() && ((a->mode ^ b->mode) & 0100U) != 0);
}

/// Applies the change from `base` to `theirs` to `ours`. Returns nothing if the changes overlap. `keep` gets the
/// content of a merged file.
inline std::optional<PathState> merge_states(const TreeEntry* base, const TreeEntry* ours, const TreeEntry* theirs,
                                             const Contents& contents, const ObjectSink& keep) {
  if (same_content(ours, theirs) && (base == nullptr || theirs == nullptr || base->mode == theirs->mode)) {
    return state_of(ours);
  }
  PathState merged = state_of(same_content(ours, base) ? theirs : ours);
  if (!same_content(ours, base) && !same_content(theirs, base) && !same_content(ours, theirs)) {
    const auto text_of = [&](const TreeEntry* entry) {
      return [&contents, entry] { return read_entry(*entry, contents); };
    };
    MergeResult result = MergeFailure{};
    ignoring_errors([&] { result = merge_files({base, ours, theirs}, text_of(base), text_of(ours), text_of(theirs)); });
    if (std::holds_alternative<MergeFailure>(result)) return std::nullopt;
    merged = entry_with_content(*ours, std::get<std::string>(result), keep);
  }
  if (merged && base != nullptr && ours != nullptr && theirs != nullptr && ours->kind == theirs->kind) {
    merged->mode = base->mode == theirs->mode ? ours->mode : theirs->mode;
  }
  return merged;
}

/// Runs that share a record may have different baselines, since a follow-up adds the user's edits to one. What one of
/// them applied may therefore hold edits that another lacks, and that must stay. So a workspace's change is first moved
/// onto the baseline of the version that it is to replace.
class ChangeRebaser {
 public:
  /// The three versions of a path that a merge into the host needs. Any may be null.
  struct Versions {
    const TreeEntry* origin = nullptr;
    const TreeEntry* base = nullptr;
    const TreeEntry* target = nullptr;
    bool replaces_applied = false;
  };

  ChangeRebaser(ApplyLog& log, Contents contents) : log_(log), stored_(std::move(contents)) {}
  ChangeRebaser(const ChangeRebaser&) = delete;
  ChangeRebaser& operator=(const ChangeRebaser&) = delete;

  /// Also gives the content of the targets that it has made.
  [[nodiscard]] Contents contents() const {
    return [this](const Digest& part) {
      const auto found = merged_parts_.find(part.hex());
      return found != merged_parts_.end() ? found->second : stored_(part);
    };
  }

  const Versions& rebase(const std::string& path, const Difference& change) {
    Versions& versions = versions_[path] = {change.before, change.before, change.after};
    const auto applied = log_.applied.find(path);
    if (applied == log_.applied.end()) return versions;
    if (const PathState* origin = log_.origin_of(path);
        origin != nullptr && differ_to_git(entry_of(*origin), change.before)) {
      const ObjectSink keep = [this](const Digest& part, std::string_view bytes) {
        merged_parts_.emplace(part.hex(), bytes);
      };
      auto moved = merge_states(change.before, entry_of(*origin), change.after, stored_, keep);
      if (!moved) return versions;  // all that the host has then counts as the user's
      versions.origin = entry_of(*origin);
      versions.target = entry_of(targets_[path] = *std::move(moved));
    }
    versions.base = entry_of(applied->second);
    versions.replaces_applied = true;
    return versions;
  }

  /// Records the origin of a path that is about to be applied, and returns its target.
  const TreeEntry* note_origin(const std::string& path) {
    const auto found = versions_.find(path);
    if (found == versions_.end()) return nullptr;
    const Versions& versions = found->second;
    if (!versions.replaces_applied) log_.applied.erase(path);
    log_.set_origin(path, state_of(versions.origin), stored_);
    return versions.target;
  }

 private:
  ApplyLog& log_;
  Contents stored_;
  std::map<std::string, Versions> versions_;
  std::map<std::string, PathState> targets_;
  std::map<std::string, std::string> merged_parts_;
};

}  // namespace paddock::detail
