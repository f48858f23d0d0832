#pragma once

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/core/encoding.hpp>
#include <paddock/detail/platform/background_removal.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/detail/sandbox/file_status.hpp>
#include <paddock/detail/workspace/overlay/base_folder.hpp>
#include <paddock/detail/workspace/tracking/tracked_entries.hpp>
#include <paddock/sandbox/workspace_cache.hpp>

namespace paddock::detail {

/// The folder of a WorkspaceCache. Each item in it is a folder that comes and goes in one rename, and is locked while
/// it is used. See docs/formats.md.
class CacheFolder {
 public:
  struct Item {
    std::filesystem::path path;
    std::string key;
    std::uint64_t bytes = 0;
    std::int64_t used_ns = 0;
  };

  /// An item that nobody else can lock or evict while this lives.
  class Claim {
   public:
    Claim(std::filesystem::path path, Fd locked) : path_(std::move(path)), locked_(std::move(locked)) {}
    Claim(Claim&&) noexcept = default;
    Claim& operator=(Claim&&) = delete;
    ~Claim() {
      if (locked_) os::unlock(locked_);
    }

    [[nodiscard]] const std::filesystem::path& path() const { return path_; }

    /// Takes what is left of the item out of the cache, and returns its new path for the caller to delete.
    std::filesystem::path withdraw() {
      const auto trash = path_.parent_path() / concat({trash_prefix, random_hex(name_digits)});
      if (os::rename(path_, trash)) path_ = trash;
      os::unlock(std::exchange(locked_, Fd()));
      return path_;
    }

   private:
    std::filesystem::path path_;
    Fd locked_;
  };

  /// Makes the folder if it is missing. Throws UserError if another user could change it.
  explicit CacheFolder(const WorkspaceCache& cache) : cache_(cache) {
    if (cache_.folder.empty()) throw UserError("the folder of the workspace cache has an empty name");
    std::error_code error;
    cache_.folder = (std::filesystem::absolute(cache_.folder, error) / "").parent_path();
    std::filesystem::create_directories(cache_.folder.parent_path(), error);
    (void)os::make_folder(cache_.folder, perms::owner_all);
    const auto status = os::status(cache_.folder);
    if (!status || !status->is_folder()) return;  // a full disk must not stop a run
    if (status->user != os::user_id() || (status->mode & (perms::group_write | perms::others_write)) != 0) {
      throw UserError(concat(
          {"cannot keep a cache in '", printable(cache_.folder.native()), "', since other users can change it"}));
    }
    device_ = status->device;
  }

  [[nodiscard]] const std::filesystem::path& path() const { return cache_.folder; }

  /// Empty if the folder could not be made.
  [[nodiscard]] std::optional<std::uint64_t> device() const { return device_; }

  /// Returns the items, the most recently used first.
  [[nodiscard]] std::vector<Item> items() const {
    std::vector<Item> found;
    for_each_name(os::open(path(), Open::directory), [&](const char* name) {
      std::string_view rest = name;
      if (ascii::take_until(rest, "-") != "item") return;
      const std::string_view key = ascii::take_until(rest, "-");
      const auto bytes = ascii::number<std::uint64_t>(ascii::take_until(rest, "-"));
      const auto status = os::link_status(path() / name);
      if (!bytes || !is_random_part(rest) || !status) return;
      const std::int64_t used_ns = file_time_ns(status->modified.tv_sec, status->modified.tv_nsec);
      found.push_back({path() / name, std::string(key), *bytes, used_ns});
    });
    std::ranges::sort(found, std::greater{}, &Item::used_ns);
    return found;
  }

  /// Returns nothing if the item is in use or has gone. A base is in use for as long as a sandbox lies on it.
  [[nodiscard]] static std::optional<Claim> claim(const Item& item, os::Lock kind = os::Lock::exclusive) {
    Fd folder = removal::open_to_lock(removal::open_parent(item.path), item.path.filename());
    if (!folder || !os::try_lock(folder, kind)) return std::nullopt;
    const bool has_users = overlays::count_users(folder) > 0;
    Claim claimed(item.path, std::move(folder));
    return !has_users && os::exists(item.path) ? std::optional(std::move(claimed)) : std::nullopt;
  }

  /// Claims the most recently used item that has the key and is free.
  [[nodiscard]] std::optional<Claim> claim(std::string_view key) const {
    for (const Item& item : items()) {
      if (item.key != key) continue;
      if (auto claimed = claim(item)) return claimed;
    }
    return std::nullopt;
  }

  [[nodiscard]] std::uint64_t max_bytes() const {
    const auto disk = os::disk_space(path());
    return cache_.max_bytes.value_or(disk ? std::min(limits::cache_bytes, disk->total_bytes / 10) : 0);
  }

  /// Moves a finished folder into the cache, and evicts what no longer fits. `key` has no `-`. Returns the item's path.
  std::filesystem::path add(const std::filesystem::path& folder, std::string_view key, std::uint64_t bytes) const {
    os::set_mtime(folder, wall_clock_ns());
    auto added = path() / concat({"item-", key, "-", std::to_string(bytes), "-", random_hex(name_digits)});
    os::rename(folder, added);
    std::uint64_t room = max_bytes();
    std::size_t places = cache_.max_trees;
    for (const Item& item : items()) {
      const bool fits = places > 0 && item.bytes <= room;
      if (auto evicted = fits ? std::nullopt : claim(item)) {
        remove_in_background(evicted->withdraw());
      } else {
        room -= std::min(room, item.bytes);
        places -= std::min<std::size_t>(places, 1);
      }
    }
    return added;
  }

  /// Returns the withdrawn items whose deletion has not ended, and may have been cut off.
  [[nodiscard]] std::vector<std::filesystem::path> trash() const {
    std::vector<std::filesystem::path> found;
    for_each_name(os::open(path(), Open::directory), [&](std::string_view name) {
      if (name.starts_with(trash_prefix) && is_random_part(name.substr(trash_prefix.size())))
        found.push_back(path() / name);
    });
    return found;
  }

  /// Deletes every item that is not in use, and waits for that. Returns how many bytes that frees.
  [[nodiscard]] std::uint64_t clear() const {
    for (const Item& item : items()) {
      if (auto claimed = claim(item)) claimed->withdraw();
    }
    std::uint64_t bytes = 0;
    for (const auto& folder : trash()) bytes += remove_in_foreground(folder);
    return bytes;
  }

 private:
  static constexpr std::string_view trash_prefix = "trash-";
  static constexpr std::size_t name_digits = 16;

  /// Whatever else is in the folder is left alone.
  static bool is_random_part(std::string_view text) { return text.size() == name_digits && is_lower_hex(text); }

  WorkspaceCache cache_;
  std::optional<std::uint64_t> device_;
};

}  // namespace paddock::detail
