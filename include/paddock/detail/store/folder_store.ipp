#pragma once

#include <paddock/detail/store/folder_store.hpp>

#include <cerrno>
#include <charconv>
#include <map>
#include <mutex>
#include <system_error>

#include <paddock/core/stop.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/this_process.hpp>

namespace paddock::detail {

// Each lock covers one byte of the file "lock". It belongs to an open file, so the kernel releases it when the process
// dies.
namespace store_lock {

inline constexpr std::uint64_t gate = 0;
inline constexpr std::uint64_t whole = 1;

/// If two snapshots map to the same byte, pinning one pins both, which is harmless.
inline std::uint64_t byte_of(std::string_view snapshot_id) {
  const auto digits = snapshot_id.substr(0, 15);
  std::uint64_t byte = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), byte, 16);
  return byte + whole + 1;
}

/// Unlocks explicitly, because a child between fork and exec shares the open file, and would keep the lock.
struct Held {
  explicit Held(Fd opened) : file(std::move(opened)) {}
  ~Held() {
    os::unlock_byte(file, gate);
    os::unlock_byte(file, whole);
  }
  Fd file;
};

}  // namespace store_lock

/// All of a store's pins share one descriptor.
class FolderStore::Pins {
 public:
  bool add(const FolderStore& store, std::uint64_t byte) {
    const std::lock_guard lock(mutex_);
    if (counts_.empty()) file_ = store.create("lock", Open::read_write);
    if (!os::try_lock_byte(file_, byte, os::Lock::shared)) return false;
    ++counts_[byte];
    return true;
  }

  void drop(std::uint64_t byte) {
    const std::lock_guard lock(mutex_);
    const auto count = counts_.find(byte);
    if (--count->second > 0) return;
    counts_.erase(count);
    os::unlock_byte(file_, byte);
  }

 private:
  std::mutex mutex_;
  Fd file_;
  std::map<std::uint64_t, std::size_t> counts_;
};

PADDOCK_INLINE FolderStore::FolderStore(const std::filesystem::path& folder, Sync sync)
    : sync_(sync), pins_(std::make_shared<Pins>()) {
  if (folder.empty()) throw UserError("the folder of the snapshot store has an empty name");
  folder_ = std::filesystem::absolute(folder);
}

PADDOCK_INLINE std::string FolderStore::location() const { return concat({"'", printable(folder_.native()), "'"}); }

PADDOCK_INLINE void FolderStore::fail(std::string_view verb, std::string_view name) const {
  const int error = errno;
  const std::string start = concat({"cannot ", verb, " '", printable((folder_ / name).native()), "': "});
  const std::string reason = std::generic_category().message(error);
  if (error == ENOSPC || error == EDQUOT) throw StoreFullError(concat({start, "the disk is full (", reason, ")"}));
  throw StoreError(start + reason);
}

PADDOCK_INLINE void FolderStore::make_folder(const std::filesystem::path& folder) const {
  if (!os::exists(folder.parent_path()) && errno == ENOENT) make_folder(folder.parent_path());
  if (!os::make_folder(folder, perms::owner_all) && errno != EEXIST) fail("make the folder", folder.native());
  sync_folder(folder.parent_path());
}

PADDOCK_INLINE void FolderStore::sync_folder(const std::filesystem::path& folder) const {
  if (sync_ == Sync::never) return;
  const Fd opened = os::open(folder, Open::directory);
  if (!opened || !os::sync(opened)) fail("sync", folder.native());
}

PADDOCK_INLINE Fd FolderStore::create(const std::string& name, Open flags) const {
  const auto open = [&] { return os::open(folder_ / name, flags | Open::create); };
  Fd file = open();
  if (!file && errno == ENOENT) {
    make_folder(folder_);
    file = open();
  }
  if (!file) fail("write", name);
  return file;
}

PADDOCK_INLINE void FolderStore::put(const std::string& name, std::string_view bytes) {
  const auto draft = folder_ / ("draft-" + random_hex(32));
  const Fd file = create(draft.filename(), Open::write | Open::exclusive);
  if (!write_all(file, bytes) || (sync_ == Sync::always && !os::sync_data(file)) ||
      !os::rename(draft, folder_ / name)) {
    const int error = errno;
    os::unlink(draft);
    errno = error;
    fail("write", name);
  }
  sync_folder(folder_);
}

PADDOCK_INLINE std::optional<std::string> FolderStore::get(const std::string& name, std::uint64_t offset,
                                                           std::uint64_t size) {
  const Fd file = os::open(concat({folder_.native(), "/", name}), Open::no_block);
  if (!file && errno == ENOENT) return std::nullopt;
  const auto status = os::status(file);
  if (!status) fail("read", name);
  const auto length = status->size;
  std::string bytes(std::min(size, length - std::min(offset, length)), '\0');
  for (std::size_t done = 0; done < bytes.size();) {
    const auto count = os::read_at(file, std::span(bytes).subspan(done), offset + done);
    if (!count) fail("read", name);
    if (*count == 0) bytes.resize(done);
    done += *count;
  }
  return bytes;
}

PADDOCK_INLINE std::vector<SnapshotStore::Blob> FolderStore::list(std::string_view prefix) {
  std::vector<Blob> blobs;
  const Fd folder = os::open(folder_, Open::directory);
  if (!folder && errno == ENOENT) return blobs;
  const auto add = [&](const char* name) {
    if (!std::string_view(name).starts_with(prefix)) return;
    const auto status = os::status({folder, name});
    if (!status && errno != ENOENT) fail("examine", name);
    if (status && status->is_file()) blobs.push_back({name, status->size});
  };
  if (!folder || !for_each_name(folder, add)) fail("list", "");
  return blobs;
}

PADDOCK_INLINE void FolderStore::remove(std::span<const std::string> names) {
  for (const auto& name : names) {
    if (!os::unlink(folder_ / name) && errno != ENOENT) fail("remove", name);
  }
  if (!names.empty()) sync_folder(folder_);
}

PADDOCK_INLINE SnapshotStore::Hold FolderStore::lock(Sharing sharing, const std::stop_token& stop) {
  const os::Lock kind = sharing == Sharing::shared ? os::Lock::shared : os::Lock::exclusive;
  auto held =
      std::make_shared<store_lock::Held>(create("lock", sharing == Sharing::shared ? Open::read : Open::read_write));
  // A waiting garbage collector holds the gate byte, so that a stream of overlapping writers cannot starve it.
  for (const std::uint64_t byte : {store_lock::gate, store_lock::whole}) {
    const auto try_lock = [&] { return os::try_lock_byte(held->file, byte, kind); };
    if (!os::wait_for_lock(try_lock, Duration(2), stop)) fail("lock", "lock");
  }
  os::unlock_byte(held->file, store_lock::gate);
  return held;
}

PADDOCK_INLINE SnapshotStore::Hold FolderStore::pin(std::string_view snapshot_id) {
  const std::uint64_t byte = store_lock::byte_of(snapshot_id);
  if (!pins_->add(*this, byte)) fail("lock", "lock");
  return {pins_.get(), [pins = pins_, byte](const void* /*unused*/) { pins->drop(byte); }};
}

PADDOCK_INLINE bool FolderStore::pinned(std::string_view snapshot_id) {
  const auto locked = os::is_byte_locked(create("lock", Open::read_write), store_lock::byte_of(snapshot_id));
  if (!locked) fail("lock", "lock");
  return *locked;
}

PADDOCK_INLINE void FolderStore::remove_drafts() {
  std::vector<std::string> names;
  for (auto& draft : list("draft-")) {
    if (draft.name.size() == std::string_view("draft-").size() + 32) names.push_back(std::move(draft.name));
  }
  remove(names);
}

}  // namespace paddock::detail
