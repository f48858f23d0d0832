#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/detail/workspace/cache/kept_tree.hpp>
#include <paddock/detail/workspace/overlay/overlay_opener.hpp>
#include <paddock/detail/workspace/restore_workspace.hpp>

// Makes a sandbox from a snapshot: on an overlay where that is possible, and otherwise as a copy.
namespace paddock::detail {

struct SnapshotOpening {
  const std::shared_ptr<Repository>& repository;
  const AnySandboxClient& client;
  std::string_view id;
  const ManifestSpec& manifest;
  RestoreOptions options;  ///< Its cache must suit the store.
  BaselinePlace baseline_place = BaselinePlace::store;

  [[nodiscard]] Session open(bool may_write_base) const {
    // The records come first, so that a wrong id costs no sandbox.
    const LoadedSnapshot snapshot{repository->load(id), {}};
    const auto other = options.baseline.empty() ? std::nullopt : std::optional(repository->load(options.baseline));
    const auto session = open_on_overlay(snapshot.record, options.baseline, nullptr, may_write_base);
    if (!session) return copy();
    LockedWorkspace workspace(*session);
    const SnapshotReader reader(*repository, options.stop);
    const SnapshotRecord& start = other ? *other : snapshot.record;
    ObjectWriter writer(workspace.baseline_objects());
    save_with_baseline(workspace, notes_for(workspace, snapshot, start, reader.contents), repository, start,
                       baseline_place, writer, {options.stop, options.progress});
    return *session;
  }

  /// The caller must give the result its parent's baseline.
  [[nodiscard]] Session fork(const Session& parent) const {
    const std::string baseline = LockedWorkspace(parent).notes().snapshot;
    const auto session = open_on_overlay(repository->load(id), baseline, &parent, true);
    if (session) return *session;
    const auto cloner = FileCloner::from(parent);
    return copy(cloner ? &*cloner : nullptr);
  }

 private:
  [[nodiscard]] std::optional<Session> open_on_overlay(const SnapshotRecord& wanted, const std::string& baseline,
                                                       const Session* parent, bool may_write_base) const {
    const TransferOptions transfer{options.stop, options.progress};
    return overlays::Opener::open(
        {client, manifest, *repository, wanted, baseline, options.cache, parent, may_write_base, transfer});
  }

  [[nodiscard]] Session copy(const FileCloner* cloner = nullptr) const {
    return create_with_cache(client, manifest, options.cache, options.stop, [&](auto& workspace, bool has_tree) {
      restore_workspace(workspace, repository, id, has_tree, options, baseline_place, cloner);
    });
  }
};

}  // namespace paddock::detail
