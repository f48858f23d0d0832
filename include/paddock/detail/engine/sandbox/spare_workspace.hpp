#pragma once

#include <paddock/detail/workspace/locked_workspace.hpp>

namespace paddock::detail {

inline constexpr const char* spare_workspace_hook = "paddock: keep the workspace if it was edited";

/// Lets a workspace that has just been snapshotted go with its last handle, unless someone edits it before then.
inline void keep_only_if_edited(const Session& session) {
  // A mounted folder has its edits itself.
  if (root_mount(session.manifest()) == nullptr) {
    session.before_close(spare_workspace_hook,
                         [snapshotted = LockedWorkspace(session).tracker().tree()](const Session& closing) {
                           bool is_same = false;
                           ignoring_errors([&] {
                             LockedWorkspace locked(closing);
                             locked.walk({});
                             locked.hash([](const TreeEntry& file) { return file.is_unread(); }, {});
                             is_same = locked.tracker().tree() == snapshotted && locked.tracker().skipped().empty();
                           });
                           if (!is_same) closing.persist();
                         });
  }
  session.release();
}

/// For a workspace that is in use again, or is to be deleted whatever it holds.
inline void cancel_keeping_if_edited(const Session& session) {
  session.before_close(spare_workspace_hook, [](const Session&) {});
}

}  // namespace paddock::detail
