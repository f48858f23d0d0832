#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/error.hpp>

namespace paddock {

struct SnapshotNotFoundError : StoreError {
  using StoreError::StoreError;
};

/// Stored data is truncated, altered or missing.
struct DamagedStoreError : StoreError {
  using StoreError::StoreError;
};

/// A remote store cannot be reached, or is too busy. Unlike other StoreErrors, it is transient, so the call can be
/// retried.
struct StoreUnavailableError : StoreError {
  using StoreError::StoreError;
};

/// Where snapshots are kept: named blobs, and locks. `Snapshots` does the hashing, packing and encryption.
/// Many threads and processes may use one store at once. A name holds only lower-case letters, digits and `-`.
/// Failures are StoreErrors.
class SnapshotStore {
 public:
  struct Blob {
    std::string name{};
    std::uint64_t size = 0;
  };

  /// A lock or pin, which is released when its last copy is destroyed or its process dies. It may outlive the store.
  using Hold = std::shared_ptr<const void>;

  enum class Sharing : std::uint8_t { shared, exclusive };

  static constexpr std::uint64_t to_the_end = std::numeric_limits<std::uint64_t>::max();

  virtual ~SnapshotStore() = default;

  /// Where the store is, for messages. It holds no secret.
  [[nodiscard]] virtual std::string location() const = 0;

  /// Makes or replaces a blob in one step. Once it returns, this blob and all that were visible survive a power cut.
  virtual void put(const std::string& name, std::string_view bytes) = 0;

  /// Returns up to `size` bytes from `offset`, or nullopt if there is no such blob. A `pack-` blob is read in many
  /// small pieces, mostly in order, and its name fixes its content, so a remote store should read ahead and cache.
  virtual std::optional<std::string> get(const std::string& name, std::uint64_t offset, std::uint64_t size) = 0;

  virtual std::vector<Blob> list(std::string_view prefix) = 0;

  /// Removes the named blobs that exist, as durably as `put` writes.
  virtual void remove(std::span<const std::string> names) = 0;

  /// Waits for the store's lock. Garbage collection takes it exclusively; every other operation shares it.
  [[nodiscard]] virtual Hold lock(Sharing sharing, const std::stop_token& stop) = 0;

  /// Marks a snapshot as in use, so that `pinned` is true in every process.
  [[nodiscard]] virtual Hold pin(std::string_view snapshot_id) = 0;
  [[nodiscard]] virtual bool pinned(std::string_view snapshot_id) = 0;

  /// Removes what interrupted calls of `put` left. It is called under the exclusive lock.
  virtual void remove_drafts() {}

  /// Forgets what it has cached of blobs that others may have changed. It is called once for each session.
  virtual void refresh() {}

  /// Returns the store's free space, if it has a limit. A snapshot leaves out the files that would fill it.
  [[nodiscard]] virtual std::optional<std::uint64_t> free_bytes() const { return std::nullopt; }

  /// Whether the store drops all that it is given, so that taking a snapshot can be skipped.
  [[nodiscard]] virtual bool discards() const { return false; }
};

/// Zstandard, supplied by a leaf header so that the core does not depend on it: see `paddock::zstd`.
struct Compression {
  std::string (*compress)(std::string_view bytes) = nullptr;
  /// Empty if `frame` is malformed or holds more than `max_bytes`.
  std::optional<std::string> (*decompress)(std::string_view frame, std::size_t max_bytes) = nullptr;
};

}  // namespace paddock
