#pragma once

#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/core/encoding.hpp>
#include <paddock/detail/platform/background_removal.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/store/progress.hpp>
#include <paddock/detail/store/tree_codec.hpp>
#include <paddock/sandbox/error.hpp>

// A base is a tree that never changes, and that is the lower layer of any number of workspaces. See docs/formats.md.
namespace paddock::detail::overlays {

// The names in a base's folder.
inline constexpr const char* files_name = "files";
inline constexpr const char* listing_name = "listing";
inline constexpr const char* entries_name = "entries";  ///< A tracker's record, under its usual name.
inline constexpr const char* record_name = "base";
/// Each sandbox on the base has a hard link to this file, which counts it even while no process has it open.
inline constexpr const char* users_name = "users";

/// The start of the name of a base that lies beside the sandboxes, and not in a cache.
inline constexpr std::string_view uncached_prefix = "base-";

struct BaseRecord {
  std::string key{};                ///< It serves only the manifests that give this key.
  std::string boot{};               ///< The start of the machine during which it was written.
  std::uint64_t stamps = 0;         ///< See `sum_of_stamps`.
  Listing root{};                   ///< Its pages are in the base.
  std::uint64_t omitted_bytes = 0;  ///< What it costs to add the snapshot's entries that a base cannot hold.

  [[nodiscard]] std::string encode() const {
    protobuf::Writer message;
    message.bytes(1, key).bytes(2, boot).fixed64(3, stamps).bytes(4, join_digests(root)).varint(5, omitted_bytes);
    return RecordFormat{magic}.wrap(message.str());
  }

  /// Throws if the record is damaged.
  static BaseRecord decode(std::string_view bytes) {
    const std::string body = RecordFormat{magic}.unwrap(bytes, "the record of a base");
    const protobuf::Reader message(body);
    return {std::string(message.bytes(1)), std::string(message.bytes(2)), message.number(3),
            split_digests(message.bytes(4)), message.number(5)};
  }

  bool operator==(const BaseRecord&) const = default;

  static constexpr std::string_view magic = "PDKBASE";
};

/// Throws if `opened` is empty for lack of descriptors, which must not pass for damage: that ends a kept sandbox.
inline Fd unless_out_of_descriptors(Fd opened) {
  if (!opened && (errno == EMFILE || errno == ENFILE))
    throw SandboxUnavailableError("cannot open the files that forks share: too many files are open");
  return opened;
}

inline std::uint64_t hash_of_stamp(const os::FileStatus& entry) {
  std::uint64_t hash = 0;
  for (const std::uint64_t figure :
       {entry.inode, entry.size, std::uint64_t{entry.mode}, static_cast<std::uint64_t>(entry.changed.tv_sec),
        static_cast<std::uint64_t>(entry.changed.tv_nsec)}) {
    hash = (hash ^ figure) * 0x9E3779B97F4A7C15U;
    hash ^= hash >> 32U;
  }
  return hash;
}

/// Changes with anything in a base but its record. A change of names shows in the stamp of their folder.
inline std::uint64_t sum_of_stamps(const Fd& base) {
  std::atomic<std::uint64_t> sum = 0;
  for (const char* name : {files_name, listing_name, entries_name})
    sum += hash_of_stamp(os::link_status({base, name}).value_or(os::FileStatus()));
  for (std::vector<std::string> next{files_name, listing_name}; !next.empty();) {
    const std::vector<std::string> folders = std::exchange(next, {});
    std::mutex mutex;
    parallel_for_batches(folders.size(), file_threads(), [&](std::size_t begin, std::size_t end) {
      for (const std::string& path : std::span(folders).subspan(begin, end - begin)) {
        const Fd folder = unless_out_of_descriptors(open_beneath(base, path.c_str(), Open::directory));
        std::uint64_t part = 0;
        for_each_name(folder, [&](const char* name) {
          const os::FileStatus entry = os::link_status({folder, name}).value_or(os::FileStatus());
          part += hash_of_stamp(entry);
          if (!entry.is_folder()) return;
          const std::lock_guard lock(mutex);
          next.push_back(join_path(path, name));
        });
        sum += part;
      }
    });
  }
  return sum;
}

/// How many sandboxes, open or not, lie on the base in this folder. It is zero for any other folder.
inline std::uint64_t count_users(const Fd& folder) {
  const auto users = os::link_status({folder, users_name});
  return users && users->is_file() && users->links > 0 ? users->links - 1 : 0;
}

/// Deletes a base that lies beside the sandboxes, unless it is held or has users.
inline void remove_base_if_unused(const std::filesystem::path& path, bool in_background) {
  const Fd folder = os::open(path, Open::directory | Open::no_follow);
  if (!folder || !os::try_lock(folder)) return;
  const auto trash = path.parent_path() / ("trash-" + path.filename().native().substr(uncached_prefix.size()));
  const bool is_unused = count_users(folder) == 0;
  const bool is_withdrawn = is_unused && os::rename(path, trash);
  if (is_unused && !is_withdrawn) remove_tree(removal::open_parent(path), path.filename().c_str());  // on a full disk
  os::unlock(folder);
  if (is_withdrawn) in_background ? remove_in_background(trash) : void(remove_in_foreground(trash));
}

/// Keeps a base from being deleted. The last one for a base outside a cache deletes it.
class BaseHold {
 public:
  /// Returns null if the base has gone.
  static std::shared_ptr<BaseHold> take(const std::filesystem::path& path, bool deletes_in_background = false) {
    Fd folder = unless_out_of_descriptors(os::open(path, Open::directory | Open::no_follow));
    // Whoever has the exclusive lock either lets go at once, or renames the base first.
    const auto is_decided = [&] { return !os::exists(path) || os::try_lock(folder, os::Lock::shared); };
    if (!folder || !os::wait_for_lock(is_decided, Duration(1), {})) return nullptr;
    auto hold = std::make_shared<BaseHold>(path, std::move(folder), deletes_in_background);
    return os::exists(path) ? hold : nullptr;
  }

  BaseHold(std::filesystem::path path, Fd locked, bool deletes_in_background)
      : path_(std::move(path)), folder_(std::move(locked)), deletes_in_background_(deletes_in_background) {}
  BaseHold(const BaseHold&) = delete;
  BaseHold& operator=(const BaseHold&) = delete;

  ~BaseHold() {
    os::unlock_byte(folder_, vouching_byte);
    os::unlock(folder_);
    ignoring_errors([&] {
      if (path_.filename().native().starts_with(uncached_prefix)) remove_base_if_unused(path_, deletes_in_background_);
    });
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] const Fd& handle() const { return folder_; }

  /// Returns nothing if it is missing or damaged.
  [[nodiscard]] std::optional<BaseRecord> record() const {
    const Fd file = unless_out_of_descriptors(os::open({folder_, record_name}, Open::no_block | Open::no_follow));
    const auto status = os::status(file);
    std::optional<BaseRecord> found;
    if (status && status->is_file() && status->size <= limits::tree_listing_bytes)
      ignoring_errors([&] { found = BaseRecord::decode(read_all(file)); });
    return found;
  }

  /// Whether the base is as it was written. That costs a walk, unless a hold that still lives has found it so.
  [[nodiscard]] bool is_intact() {
    if (!vouches_ && !os::is_byte_locked(folder_, vouching_byte).value_or(false)) {
      const auto written = record();
      if (!written || written->stamps != sum_of_stamps(folder_) || !os::exists({folder_, users_name})) return false;
    }
    vouch();
    return true;
  }

  void vouch() { vouches_ = os::try_lock_byte(folder_, vouching_byte, os::Lock::shared); }

 private:
  static constexpr std::uint64_t vouching_byte = 1;

  const std::filesystem::path path_;
  const Fd folder_;
  const bool deletes_in_background_;
  std::atomic<bool> vouches_ = false;
};

}  // namespace paddock::detail::overlays
