#pragma once

#include <paddock/core/config.hpp>
#include <paddock/detail/workspace/ledger.hpp>

namespace paddock::detail {

/// Makes the workspace equal to `wanted`, apart from the `untouched` subtrees, which `wanted` must not hold.
/// In the `incomplete` ones, it removes nothing. It reads all the content that it needs before it changes anything.
PADDOCK_INLINE void roll_back(Ledger& ledger, const Tree& wanted, const Subtrees& untouched, const Subtrees& incomplete,
                              const Contents& contents, const TransferOptions& options);

/// Reads the files' content, and so checks it. `keep` may be null.
PADDOCK_INLINE void read_files(const Tree& tree, const Contents& contents, const ObjectSink& keep,
                               const TransferOptions& options);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/workspace/roll_back.ipp>
#endif
