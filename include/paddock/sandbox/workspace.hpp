#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/sandbox/change.hpp>
#include <paddock/sandbox/manifest.hpp>
#include <paddock/sandbox/session.hpp>
#include <paddock/sandbox/transfer.hpp>

// A workspace's files as a whole. Paths here start at the workspace's root, whatever a session's `cwd` is.
namespace paddock {

/// A new sandbox that holds the manifest's entries. They are also the baseline for `diff` and `apply`.
/// Throws FileNotFoundError for a missing host path, and leaves no sandbox behind when it fails.
[[nodiscard]] PADDOCK_INLINE Session open_sandbox(const AnySandboxClient& client, const ManifestSpec& manifest = {},
                                                  const TransferOptions& options = {});

/// Like the overload above, but it fails to compile if the backend lacks a feature that the manifest needs.
template <SandboxClient Client, Feature Needs>
[[nodiscard]] Session open_sandbox(Client client, const Manifest<Needs>& manifest,
                                   const TransferOptions& options = {}) {
  detail::require_features<Client, Needs>();
  return open_sandbox(AnySandboxClient(std::move(client)), manifest.spec(), options);
}

/// Writes more entries, replacing any that exist, and adds them to the baseline. They have no host folder, so `apply`
/// does not write changes to them. A mount cannot be added. It is safe to repeat.
PADDOCK_INLINE void add_entries(const Session& session, std::vector<Entry> entries,
                                const TransferOptions& options = {});

struct ReserveOptions {
  bool ephemeral = false;  ///< Keeps it out of snapshots too.
};

/// Marks a subtree as the harness's own, which keeps it out of `diff`, `changes`, `apply` and the agent's
/// `git add -A`. It is safe to repeat.
PADDOCK_INLINE void reserve_path(const Session& session, PathArgument path, ReserveOptions options = {});

/// What differs from the baseline, in order of path. It leaves out `.git`, what git would ignore, protected, reserved
/// and ephemeral paths, and mounts other than the root.
[[nodiscard]] PADDOCK_INLINE std::vector<Change> changes(const Session& session, const DiffOptions& options = {});

/// The same changes as a patch that `git apply` takes. It is untrusted text: pass it through `printable` for a
/// terminal.
[[nodiscard]] PADDOCK_INLINE std::string diff(const Session& session, const DiffOptions& options = {});

/// The same changes, with how many lines each adds and removes.
[[nodiscard]] PADDOCK_INLINE std::vector<ChangeSize> change_sizes(const Session& session,
                                                                  const DiffOptions& options = {});

/// The same changes, with what `apply` would leave out and the agent's commits. It writes nothing on the host.
[[nodiscard]] PADDOCK_INLINE ChangeSummary summarize(const Session& session, const ApplyOptions& options = {});

/// Merges the same changes into the host folders and files that the manifest copied, and gives their repositories the
/// agent's commits as new branches. It never writes through a link, and is safe to repeat, also after a crash. Throws
/// ConflictError, before writing anything, if a change overlaps one on the host.
PADDOCK_INLINE ApplyReport apply(const Session& session, const ApplyOptions& options = {});

/// Reverts the last `apply` that changed anything. A second call reverts the one before it. Later edits on the host are
/// kept. Throws ConflictError, before writing anything, if one of them overlaps.
PADDOCK_INLINE ApplyReport undo(const Session& session, const UndoOptions& options = {});

/// Returns warnings about the workspace, such as a host file that could not be copied. Each is returned once. A run
/// reports them as its own warnings.
[[nodiscard]] PADDOCK_INLINE std::vector<std::string> take_warnings(const Session& session);

/// Lists, in order, the credential files of copied and mounted folders that are replaced by empty files in the sandbox.
[[nodiscard]] PADDOCK_INLINE std::vector<std::string> withheld_files(const Session& session);

namespace detail {

/// The path and the commit of each manifest entry that came from a repository, as it was when the sandbox was made.
PADDOCK_INLINE std::vector<std::pair<std::string, std::string>> revisions(const Session& session);

}  // namespace detail
}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/workspace/workspace.ipp>
#endif
