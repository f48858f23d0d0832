#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include <paddock/core/secret.hpp>
#include <paddock/sandbox/snapshot_store.hpp>
#include <paddock/sandbox/transfer.hpp>
#include <paddock/sandbox/workspace_cache.hpp>

namespace paddock {

/// A snapshot that has just been taken.
struct Snapshot {
  std::string id{};             ///< 64 hexadecimal digits, fixed by the content. Empty if the store keeps nothing.
  std::uint64_t new_bytes = 0;  ///< How much the store's packs grew.
  std::vector<Skipped> skipped{};
  SnapshotStore::Hold pin{};  ///< Keeps garbage collection from removing it.
};

struct SnapshotInfo {
  std::string id{};
  std::chrono::system_clock::time_point taken{};  ///< When it was most recently taken.
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
  std::string error{};  ///< Why its record cannot be read. Empty if it can.
};

struct SnapshotOptions {
  /// Encrypts all of a new store with AES-256-GCM. It must be random, not a password: `openssl rand -hex 32`.
  Secret key{};
  Compression compression{};
};

struct StartOptions {
  std::optional<WorkspaceCache> cache{};
  std::stop_token stop{};
  ProgressCallback progress{};
};

struct RestoreOptions {
  /// Lets the call overwrite a host folder that is mounted as the root.
  bool roll_back_mount = false;
  /// For `open`: the snapshot that `diff` and `apply` compare with. By default, the one that is opened.
  std::string baseline{};
  std::stop_token stop{};
  ProgressCallback progress{};
  std::optional<WorkspaceCache> cache{};  ///< For `open`.
};

struct GarbageReport {
  std::vector<std::string> removed{};
  std::size_t kept = 0;
  std::uint64_t freed_bytes = 0;
};

}  // namespace paddock
