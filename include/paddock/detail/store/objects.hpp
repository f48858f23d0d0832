#pragma once

#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <shared_mutex>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/detail/io/crypto.hpp>
#include <paddock/detail/store/tree.hpp>
#include <paddock/sandbox/snapshot_store.hpp>

namespace paddock::detail {

struct DigestHash {
  std::size_t operator()(const Digest& digest) const noexcept {
    std::size_t hash = 0;
    std::memcpy(&hash, digest.bytes.data(), sizeof hash);
    return hash;
  }
};

using DigestSet = std::unordered_set<Digest, DigestHash>;

/// Pieces of files and folder listings, found by their SHA-256, in the pack blobs of a store. Thread-safe.
class ObjectStore {
 public:
  explicit ObjectStore(std::shared_ptr<SnapshotStore> blobs, Compression compression = {},
                       std::optional<Digest> key = std::nullopt)
      : blobs_(std::move(blobs)), compression_(compression), key_(key) {}

  /// Forgets all packs, and reads the index of each that there is now. If that took many reads and `may_write`, it
  /// stores a catalogue, which saves them next time.
  PADDOCK_INLINE void reload(bool may_write = false);

  /// Whether a known pack holds a copy of the object that nobody has found damaged. It reads nothing.
  [[nodiscard]] PADDOCK_INLINE bool has(const Digest& digest) const;

  /// The object, checked against its digest. Throws DamagedStoreError. Damage is noted in the store, so that the next
  /// writer in any process stores the object again.
  [[nodiscard]] PADDOCK_INLINE std::string get(const Digest& digest);

  [[nodiscard]] Contents contents() {
    return [this](const Digest& digest) { return get(digest); };
  }

  /// Removes all other objects, and joins small packs. The caller holds the store's exclusive lock, and has reloaded.
  /// On a full disk it does as much as there is room for.
  PADDOCK_INLINE void keep_only(const DigestSet& live, const std::stop_token& stop);

  /// An object as it is stored, and back. `decode` gives nothing unless the result has the digest.
  [[nodiscard]] PADDOCK_INLINE std::string encode(const Digest& digest, std::string_view bytes) const;
  [[nodiscard]] PADDOCK_INLINE std::optional<std::string> decode(const Digest& digest, std::string stored,
                                                                 std::size_t max_bytes) const;

 private:
  friend class ObjectWriter;

  struct Place {
    const std::string* pack = nullptr;  // a key of `packs_`
    std::uint32_t offset = 0;
    std::uint32_t size = 0;
  };

  [[nodiscard]] PADDOCK_INLINE std::string read_index(const SnapshotStore::Blob& pack) const;
  [[nodiscard]] PADDOCK_INLINE std::optional<std::string> try_get(const Digest& digest);
  PADDOCK_INLINE void remove_packs(std::vector<std::string> names);
  PADDOCK_INLINE std::string put_pack(std::string& objects, std::string_view index);

  // These need `mutex_`.
  [[nodiscard]] PADDOCK_INLINE bool is_marked(const Place& place) const;
  [[nodiscard]] PADDOCK_INLINE std::vector<std::string> marks_of(const std::string& pack) const;
  PADDOCK_INLINE void add_pack(const SnapshotStore::Blob& pack, std::string_view index);
  PADDOCK_INLINE void load_new_packs(bool may_write);

  std::shared_ptr<SnapshotStore> blobs_;
  Compression compression_;
  std::optional<Digest> key_;

  mutable std::shared_mutex mutex_;
  std::map<std::string, std::uint64_t> packs_;
  std::unordered_multimap<Digest, Place, DigestHash> places_;
  std::set<std::string> damage_marks_;  // the names of their blobs
  std::string last_fault_;
};

/// Adds objects to a store, a pack at a time. Many threads may add at once.
class ObjectWriter {
 public:
  explicit ObjectWriter(ObjectStore& store) : store_(store) {}

  [[nodiscard]] PADDOCK_INLINE bool has(const Digest& digest) const;

  /// Does nothing if the store has the object.
  PADDOCK_INLINE void add(const Digest& digest, std::string_view bytes);

  [[nodiscard]] ObjectSink sink() {
    return [this](const Digest& digest, std::string_view bytes) { add(digest, bytes); };
  }

  /// Stores what is pending. No other call may be running.
  PADDOCK_INLINE void flush();

  [[nodiscard]] std::uint64_t stored_bytes() const { return stored_bytes_; }

 private:
  friend class ObjectStore;

  PADDOCK_INLINE void append(const Digest& digest, std::string_view bytes);
  PADDOCK_INLINE void store_pack(std::unique_lock<std::mutex>& lock);

  ObjectStore& store_;
  mutable std::mutex mutex_;
  DigestSet added_;
  std::string objects_;
  std::string index_;
  std::vector<std::string> spare_buffers_;
  std::set<std::string> packs_;
  std::uint64_t stored_bytes_ = 0;
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/store/objects.ipp>
#endif
