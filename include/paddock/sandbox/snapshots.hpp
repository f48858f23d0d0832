#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/sandbox/change.hpp>
#include <paddock/sandbox/manifest.hpp>
#include <paddock/sandbox/session.hpp>
#include <paddock/sandbox/snapshot_types.hpp>

namespace paddock {
class Snapshots;

namespace detail {
class Repository;
PADDOCK_INLINE Repository& repository_in(const Snapshots& snapshots);

/// Gives a sandbox that has been attached what `Snapshots::start` gave it: the way to its baseline, and its cache.
PADDOCK_INLINE void rejoin_store(const Session& session, const Snapshots& snapshots,
                                 const std::optional<WorkspaceCache>& cache, const std::stop_token& stop);
}  // namespace detail

/// The snapshots in one store. Copies share it, and any number of threads and processes may use it at once.
///
/// An `id` may be cut to 6 or more digits if that is unambiguous. Calls throw SnapshotNotFoundError, DamagedStoreError
/// or another StoreError, and check all that they read.
class Snapshots {
 public:
  /// Uses a store that discards everything.
  PADDOCK_INLINE Snapshots();

  /// Sets up a new store. Throws StoreError if an existing one has another key or a newer format.
  PADDOCK_INLINE explicit Snapshots(std::shared_ptr<SnapshotStore> store, const SnapshotOptions& options = {});

  /// Stores the workspace, without mounts other than the root and without ephemeral or denied paths. It reads only what
  /// has changed, and returns once the data is synced. A session's latest snapshot stays pinned until it closes.
  /// It flushes cloud mounts first.
  PADDOCK_INLINE Snapshot take(const Session& session, const TransferOptions& options = {}) const;

  /// Does what `open_sandbox` and a first `take` do, in one pass. A local store then holds the baseline too, which
  /// saves a copy of the files.
  [[nodiscard]] PADDOCK_INLINE Session start(const AnySandboxClient& client, const ManifestSpec& manifest,
                                             const StartOptions& options = {}) const;

  template <SandboxClient Client, Feature Needs>
  [[nodiscard]] Session start(Client client, const Manifest<Needs>& manifest, const StartOptions& options = {}) const {
    detail::require_features<Client, Needs>();
    return start(AnySandboxClient(std::move(client)), manifest.spec(), options);
  }

  /// A new sandbox that holds the snapshot's files. The manifest gives mounts, grants, variables, policy, ephemeral
  /// entries and the folders that `apply` writes to. A mounted root stays as it is, unless the options say otherwise.
  [[nodiscard]] PADDOCK_INLINE Session open(const AnySandboxClient& client, std::string_view id,
                                            const ManifestSpec& manifest = {},
                                            const RestoreOptions& options = {}) const;

  template <SandboxClient Client, Feature Needs>
  [[nodiscard]] Session open(Client client, std::string_view id, const Manifest<Needs>& manifest,
                             const RestoreOptions& options = {}) const {
    detail::require_features<Client, Needs>();
    return open(AnySandboxClient(std::move(client)), id, manifest.spec(), options);
  }

  /// A new sandbox with the same files, manifest and baseline.
  [[nodiscard]] PADDOCK_INLINE Session fork(const Session& session, const AnySandboxClient& client,
                                            const TransferOptions& options = {}) const;

  /// Makes the workspace equal to the snapshot, writing only what differs. A damaged snapshot changes nothing.
  /// It ends no process: call `Session::stop` first if one may be writing.
  PADDOCK_INLINE void roll_back(const Session& session, std::string_view id, const RestoreOptions& options = {}) const;

  /// Makes `diff` and `apply` on the session compare with the snapshot.
  PADDOCK_INLINE void set_baseline(const Session& session, std::string_view id,
                                   const TransferOptions& options = {}) const;

  /// These work like the functions of the same names for a session, but compare two snapshots.
  [[nodiscard]] PADDOCK_INLINE std::vector<Change> changes(std::string_view from, std::string_view to,
                                                           const DiffOptions& options = {}) const;
  [[nodiscard]] PADDOCK_INLINE std::string diff(std::string_view from, std::string_view to,
                                                const DiffOptions& options = {}) const;
  [[nodiscard]] PADDOCK_INLINE std::vector<ChangeSize> change_sizes(std::string_view from, std::string_view to,
                                                                    const DiffOptions& options = {}) const;
  [[nodiscard]] PADDOCK_INLINE ChangeSummary summarize(std::string_view from, std::string_view to,
                                                       const ManifestSpec& manifest,
                                                       const ApplyOptions& options = {}) const;

  /// Give every call for one workspace the same `options.record`. Without one, `applied` is the `to` of the last call
  /// that had no conflict, if there was one.
  PADDOCK_INLINE ApplyReport apply(std::string_view from, std::string_view to, const ManifestSpec& manifest,
                                   const ApplyOptions& options = {}, std::string_view applied = {}) const;

  /// Takes back the last `apply` in `options.record`. Where the manifest mounts the root, it takes back all that
  /// differs between the snapshots, ignored files too. Later edits on the host are kept, or are conflicts.
  PADDOCK_INLINE ApplyReport undo(std::string_view from, std::string_view to, const ManifestSpec& manifest,
                                  const UndoOptions& options = {}) const;

  /// Writes the files to a host folder that is new or empty. On failure, the folder is left as it was.
  PADDOCK_INLINE void export_to(std::string_view id, const std::filesystem::path& folder,
                                const TransferOptions& options = {}) const;

  /// Reads all of a snapshot, and throws if any of it is damaged.
  PADDOCK_INLINE void verify(std::string_view id, const TransferOptions& options = {}) const;

  /// Stores bytes beside the snapshots, compressed and encrypted like them, under an id that their content fixes.
  /// Garbage collection treats that id as it does a snapshot's.
  PADDOCK_INLINE Snapshot put_blob(std::string_view bytes, const std::stop_token& stop = {}) const;

  /// Returns a blob's bytes. `id` must not be abbreviated.
  [[nodiscard]] PADDOCK_INLINE std::string get_blob(std::string_view id) const;

  /// Lists the snapshots, newest first.
  [[nodiscard]] PADDOCK_INLINE std::vector<SnapshotInfo> list() const;

  /// Removes each snapshot that is neither pinned nor named by `keep`, and all data that only those used. Other calls
  /// on the store wait meanwhile. `keep` runs after they are blocked, so it sees every id that a writer recorded before
  /// releasing its pin. The only member that `keep` may call is `list`. If data of a kept snapshot is missing, nothing
  /// is removed.
  PADDOCK_INLINE GarbageReport collect_garbage(const std::function<std::set<std::string>()>& keep,
                                               const std::stop_token& stop = {}) const;

  /// Whether the store keeps nothing.
  [[nodiscard]] PADDOCK_INLINE bool discards() const;

 private:
  friend detail::Repository& detail::repository_in(const Snapshots& snapshots);
  friend void detail::rejoin_store(const Session& session, const Snapshots& snapshots,
                                   const std::optional<WorkspaceCache>& cache, const std::stop_token& stop);

  std::shared_ptr<detail::Repository> repository_;
};

/// Deletes all that the cache holds, apart from what open sandboxes use. Returns about how many bytes that frees.
PADDOCK_INLINE std::uint64_t clear_cache(const WorkspaceCache& cache);

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/workspace/snapshots.ipp>
#endif
