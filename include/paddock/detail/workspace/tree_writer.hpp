#pragma once

#include <functional>
#include <span>
#include <string>

#include <paddock/core/config.hpp>
#include <paddock/detail/store/tree.hpp>
#include <paddock/sandbox/session.hpp>
#include <paddock/sandbox/transfer.hpp>

namespace paddock::detail {

/// Where a tree is written.
struct TreeDestination {
  std::function<void(std::span<const NewEntry>)> write;
  std::string root;
  /// Whether calls are cheap and may run at once. If not, there is just one.
  bool local = true;
};

/// Gives the bytes of the file at an index of the tree. Several threads may call it at once.
using FileStreamer = std::function<void(std::size_t index, const ByteSink&)>;

PADDOCK_INLINE TreeDestination destination_in(const Session& session);

PADDOCK_INLINE void write_tree(const TreeDestination& destination, const Tree& tree, const FileStreamer& stream,
                               Progress::Step step, const TransferOptions& options);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/workspace/tree_writer.ipp>
#endif
