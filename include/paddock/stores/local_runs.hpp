#pragma once

#include <cerrno>
#include <chrono>
#include <filesystem>
#include <memory>
#include <optional>
#include <system_error>

#include <paddock/detail/stores/local_run_store.hpp>
#include <paddock/sandbox/limits.hpp>

namespace paddock {

struct LocalRunStoreOptions {
  /// Encrypts a new store's journals and snapshots. It must be random, not a password: `openssl rand -hex 32`.
  Secret key{};
  /// Stores workspaces here instead of in the subfolder `snapshots`. With `Snapshots{}`, they are not stored.
  std::optional<Snapshots> snapshots{};
  Duration busy_timeout = std::chrono::seconds(30);  ///< How long a write waits for another.
};

/// Opens a run store in `folder`, with SQLite journals and compressed snapshots that only their owner can read. The
/// folder is created if it is missing, and processes on one machine may share it. Needs `paddock::sqlite` and
/// `paddock::zstd`.
[[nodiscard]] inline std::shared_ptr<RunStore> local_run_store(const std::filesystem::path& folder,
                                                               const LocalRunStoreOptions& options = {}) {
  if (folder.empty()) throw UserError("the folder of the run store has an empty name");
  if (!options.key.empty() && options.key.reveal().size() < limits::min_snapshot_key_bytes) {
    throw UserError(
        detail::concat({"a run store's key must have at least ", std::to_string(limits::min_snapshot_key_bytes),
                        " bytes; 'openssl rand -hex 32' makes one"}));
  }
  const auto place = (std::filesystem::absolute(folder) / "").parent_path();
  std::error_code error;
  std::filesystem::create_directories(place.parent_path(), error);
  if (!error && !detail::os::make_folder(place, 0700) && errno != EEXIST) error.assign(errno, std::generic_category());
  if (error) throw StoreError(detail::concat({"cannot make '", printable(place.native()), "': ", error.message()}));
  return std::make_shared<detail::LocalRunStore>(place, options.key, options.snapshots, options.busy_timeout);
}

}  // namespace paddock
