#pragma once

#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/detail/io/protobuf.hpp>
#include <paddock/detail/store/tree.hpp>

// A stored tree is a listing for each folder, so a change rewrites only the listings above it. See docs/formats.md.
namespace paddock::detail {

/// The digests of the pages of one folder's listing.
using Listing = std::vector<Digest>;

PADDOCK_INLINE protobuf::Writer encode_entry(const TreeEntry& entry, std::string_view name);

/// The entry's `path` is the stored name. Nothing in it has been checked.
PADDOCK_INLINE TreeEntry decode_entry(const protobuf::Reader& message);

PADDOCK_INLINE void encode_subtrees(protobuf::Writer& message, std::uint32_t field, const Subtrees& subtrees);
PADDOCK_INLINE Subtrees decode_subtrees(const protobuf::Reader& message, std::uint32_t field);

PADDOCK_INLINE void encode_gaps(protobuf::Writer& message, std::uint32_t field, const std::vector<Gap>& gaps);
PADDOCK_INLINE std::vector<Gap> decode_gaps(const protobuf::Reader& message, std::uint32_t field);

/// Gives every page to `keep`, and returns the root's listing. Each entry's folder must be in the tree.
PADDOCK_INLINE Listing store_tree(const Tree& tree, const ObjectSink& keep);

/// Reads an untrusted tree. Throws DamagedStoreError unless all of it can be written beneath a root.
PADDOCK_INLINE Tree load_tree(const Listing& root, const Contents& contents);

/// Calls `is_new` with every object that a tree needs. It reads a page only if that returns true.
PADDOCK_INLINE void visit_objects(const Listing& root, const Contents& contents,
                                  const std::function<bool(const Digest&, bool is_page)>& is_new);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/store/tree_codec.ipp>
#endif
