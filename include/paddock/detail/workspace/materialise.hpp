#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>

#include <paddock/core/config.hpp>
#include <paddock/detail/workspace/ledger.hpp>

namespace paddock::detail {

struct Materialised {
  Tree tree;  ///< What was written, but for ephemeral entries.
  std::map<std::string, std::string> revisions;
  std::vector<std::string> withheld{};  ///< The credential files for which it wrote stand-ins.
};

class CopyPlan;

/// Gives the sink for a file's parts, or null if they are not to be kept.
using ContentKeeper = std::function<ObjectSink(const TreeEntry&)>;

/// Writes what a plan lists, and gives the session its warnings. Returns what it wrote. `keeper` may be null.
PADDOCK_INLINE Tree write_copies(const Session& session, CopyPlan& plan, const ContentKeeper& keeper,
                                 const TransferOptions& options);

/// Writes checked entries into the workspace, in one pass that also gives their content to `baseline`. All host folders
/// are listed, and all repositories fetched, before anything is written.
PADDOCK_INLINE Materialised materialise(const Ledger& ledger, std::span<const Entry> entries, ObjectWriter& baseline,
                                        const TransferOptions& options);

/// `tree` with `entries` put over it, and with any folders that they lack.
PADDOCK_INLINE Tree overlay(Tree tree, const Tree& entries);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/workspace/materialise.ipp>
#endif
