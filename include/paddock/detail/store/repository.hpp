#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include <paddock/core/config.hpp>
#include <paddock/detail/store/objects.hpp>
#include <paddock/detail/store/tree_codec.hpp>
#include <paddock/sandbox/snapshot_types.hpp>

namespace paddock::detail {

/// What a snapshot's id names.
struct SnapshotRecord {
  Listing root;
  Subtrees reserved;
  Subtrees absent;  ///< What it says nothing about: paths that were left out or unreadable.
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
  std::vector<Gap> gaps{};
  Subtrees withheld{};  ///< Those of `reserved` that stand in for credential files.
};

/// The layout of a snapshot store: its format, keys, records and objects. See docs/formats.md. Thread-safe.
class Repository {
 public:
  /// While this lasts, garbage collection waits, so every object that `objects()` knows of stays.
  struct Use {
    SnapshotStore::Hold lock;
    std::string generation;  ///< Changes with each garbage collection.
  };

  enum class Purpose : std::uint8_t { read, write };

  PADDOCK_INLINE Repository(std::shared_ptr<SnapshotStore> store, const SnapshotOptions& options);

  [[nodiscard]] PADDOCK_INLINE Use use(Purpose purpose, const std::stop_token& stop);

  [[nodiscard]] SnapshotStore& store() const { return *store_; }
  [[nodiscard]] ObjectStore& objects() { return *objects_; }

  [[nodiscard]] PADDOCK_INLINE std::string id_of(const SnapshotRecord& record) const;
  PADDOCK_INLINE void save(const SnapshotRecord& record) const;

  /// `id` may be abbreviated.
  [[nodiscard]] PADDOCK_INLINE SnapshotRecord load(std::string_view id) const;

  PADDOCK_INLINE Snapshot put_blob(std::string_view bytes, const std::stop_token& stop);
  [[nodiscard]] PADDOCK_INLINE std::string get_blob(std::string_view id) const;

  [[nodiscard]] PADDOCK_INLINE std::vector<SnapshotInfo> list() const;
  PADDOCK_INLINE GarbageReport collect_garbage(const std::function<std::set<std::string>()>& keep,
                                               const std::stop_token& stop);

 private:
  struct Stored {
    SnapshotRecord record;
    std::chrono::system_clock::time_point taken;
  };

  [[nodiscard]] PADDOCK_INLINE std::string read_or_write_format(const Secret& key) const;
  PADDOCK_INLINE void derive_keys(const std::string& format, const Secret& key);
  [[nodiscard]] PADDOCK_INLINE std::vector<std::string> ids(std::string_view start) const;
  [[nodiscard]] PADDOCK_INLINE std::string id_of(std::string_view identity) const;
  [[nodiscard]] PADDOCK_INLINE Stored read(const std::string& id) const;
  [[nodiscard]] PADDOCK_INLINE DigestSet objects_of(const std::vector<std::string>& ids, const std::stop_token& stop);

  std::shared_ptr<SnapshotStore> store_;
  std::optional<Digest> data_key_;
  std::optional<Digest> id_key_;
  std::unique_ptr<ObjectStore> objects_;

  std::mutex mutex_;
  std::string generation_;
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/store/repository.ipp>
#endif
