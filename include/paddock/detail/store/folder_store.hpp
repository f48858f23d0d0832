#pragma once

#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>

#include <paddock/core/config.hpp>
#include <paddock/detail/platform/fd.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/sandbox/snapshot_store.hpp>

namespace paddock::detail {

/// What an ordinary user can still write in a folder, which need not exist yet. Empty if its file system does not say.
inline std::optional<std::uint64_t> free_bytes_in(const std::filesystem::path& folder) {
  const auto disk = os::disk_space(folder);
  if (disk) return disk->total_bytes == 0 ? std::nullopt : std::optional(disk->free_bytes);
  return errno == ENOENT && folder.has_relative_path() ? free_bytes_in(folder.parent_path()) : std::nullopt;
}

/// Stores blobs as files in one folder that only its owner can open. The first write creates the folder.
class FolderStore : public SnapshotStore {
 public:
  /// Unsynced blobs survive the death of the process, but not a power cut.
  enum class Sync : std::uint8_t { never, always };

  PADDOCK_INLINE FolderStore(const std::filesystem::path& folder, Sync sync);

  [[nodiscard]] PADDOCK_INLINE std::string location() const override;
  PADDOCK_INLINE void put(const std::string& name, std::string_view bytes) override;
  PADDOCK_INLINE std::optional<std::string> get(const std::string& name, std::uint64_t offset,
                                                std::uint64_t size) override;
  PADDOCK_INLINE std::vector<Blob> list(std::string_view prefix) override;
  PADDOCK_INLINE void remove(std::span<const std::string> names) override;
  [[nodiscard]] PADDOCK_INLINE Hold lock(Sharing sharing, const std::stop_token& stop) override;
  [[nodiscard]] PADDOCK_INLINE Hold pin(std::string_view snapshot_id) override;
  [[nodiscard]] PADDOCK_INLINE bool pinned(std::string_view snapshot_id) override;
  PADDOCK_INLINE void remove_drafts() override;
  [[nodiscard]] std::optional<std::uint64_t> free_bytes() const override { return free_bytes_in(folder_); }

 private:
  class Pins;

  [[noreturn]] PADDOCK_INLINE void fail(std::string_view verb, std::string_view name) const;
  PADDOCK_INLINE void make_folder(const std::filesystem::path& folder) const;
  PADDOCK_INLINE void sync_folder(const std::filesystem::path& folder) const;
  [[nodiscard]] PADDOCK_INLINE Fd create(const std::string& name, Open flags) const;

  std::filesystem::path folder_;
  Sync sync_;
  std::shared_ptr<Pins> pins_;
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/store/folder_store.ipp>
#endif
