#pragma once

#include <filesystem>
#include <memory>

#include <paddock/detail/store/folder_store.hpp>
#include <paddock/sandbox/snapshots.hpp>
#include <paddock/stores/zstd.hpp>

// Needs the CMake component `zstd`.
namespace paddock {

/// A snapshot store in a folder that only its owner can read. The folder is created if it is missing.
class LocalSnapshotStore : public detail::FolderStore {
 public:
  explicit LocalSnapshotStore(const std::filesystem::path& folder) : FolderStore(folder, Sync::always) {}
};

/// Returns compressed snapshots in a local folder.
inline Snapshots local_snapshots(const std::filesystem::path& folder, SnapshotOptions options = {}) {
  if (options.compression.compress == nullptr) options.compression = zstd;
  return Snapshots(std::make_shared<LocalSnapshotStore>(folder), options);
}

}  // namespace paddock
