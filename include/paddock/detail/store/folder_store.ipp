#pragma once

#include <paddock/detail/store/folder_store.hpp>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <cstdio>
#include <map>
#include <mutex>
#include <system_error>

#include <paddock/core/stop.hpp>
#include <paddock/core/text.hpp>

namespace paddock::detail {

// Every lock is on one byte of the file "lock", and belongs to an open file, so the kernel drops it with its process.
namespace store_lock {

inline constexpr off_t gate = 0;
inline constexpr off_t whole = 1;

/// Two snapshots that share a byte are both pinned, which is safe.
inline off_t byte_of(std::string_view snapshot_id) {
  const auto digits = snapshot_id.substr(0, 15);
  off_t byte = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), byte, 16);
  return byte + whole + 1;
}

inline struct flock request(short type, off_t byte) {
  struct flock range{};
  range.l_type = type;
  range.l_whence = SEEK_SET;
  range.l_start = byte;
  range.l_len = 1;
  return range;
}

inline bool set(const Fd& file, short type, off_t byte) {
  auto range = request(type, byte);
  return ::fcntl(file.get(), F_OFD_SETLK, &range) == 0;
}

/// Polls, since a blocking call could not be cancelled.
inline bool wait(const Fd& file, short type, off_t byte, const std::stop_token& stop) {
  while (!set(file, type, byte)) {
    if (errno != EAGAIN && errno != EACCES) return false;
    sleep_or_throw(Duration(2), stop);
  }
  return true;
}

/// Unlocks by hand: a child between fork and exec shares the open file, and would keep the lock.
struct Held {
  explicit Held(Fd opened) : file(std::move(opened)) {}
  ~Held() {
    set(file, F_UNLCK, gate);
    set(file, F_UNLCK, whole);
  }
  Fd file;
};

}  // namespace store_lock

/// All of a store's pins share one descriptor.
class FolderStore::Pins {
 public:
  bool add(const FolderStore& store, off_t byte) {
    const std::lock_guard lock(mutex_);
    if (counts_.empty()) file_ = store.create("lock", O_RDWR);
    if (!store_lock::set(file_, F_RDLCK, byte)) return false;
    ++counts_[byte];
    return true;
  }

  void drop(off_t byte) {
    const std::lock_guard lock(mutex_);
    const auto count = counts_.find(byte);
    if (--count->second > 0) return;
    counts_.erase(count);
    store_lock::set(file_, F_UNLCK, byte);
  }

 private:
  std::mutex mutex_;
  Fd file_;
  std::map<off_t, std::size_t> counts_;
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
  if (::access(folder.parent_path().c_str(), F_OK) != 0 && errno == ENOENT) make_folder(folder.parent_path());
  if (::mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) fail("make the folder", folder.native());
  sync_folder(folder.parent_path());
}

PADDOCK_INLINE void FolderStore::sync_folder(const std::filesystem::path& folder) const {
  if (sync_ == Sync::never) return;
  const Fd opened(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!opened || ::fsync(opened.get()) != 0) fail("sync", folder.native());
}

PADDOCK_INLINE Fd FolderStore::create(const std::string& name, int flags) const {
  const auto open = [&] { return Fd(::open((folder_ / name).c_str(), flags | O_CREAT | O_CLOEXEC, 0600)); };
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
  const Fd file = create(draft.filename(), O_WRONLY | O_EXCL);
  if (!write_all(file, bytes) || (sync_ == Sync::always && ::fdatasync(file.get()) != 0) ||
      ::rename(draft.c_str(), (folder_ / name).c_str()) != 0) {
    const int error = errno;
    ::unlink(draft.c_str());
    errno = error;
    fail("write", name);
  }
  sync_folder(folder_);
}

PADDOCK_INLINE std::optional<std::string> FolderStore::get(const std::string& name, std::uint64_t offset,
                                                           std::uint64_t size) {
  const Fd file(::open(concat({folder_.native(), "/", name}).c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!file && errno == ENOENT) return std::nullopt;
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) fail("read", name);
  const auto length = static_cast<std::uint64_t>(status.st_size);
  std::string bytes(std::min(size, length - std::min(offset, length)), '\0');
  for (std::size_t done = 0; done < bytes.size();) {
    const auto at = static_cast<off_t>(offset + done);
    const auto count = TEMP_FAILURE_RETRY(::pread(file.get(), bytes.data() + done, bytes.size() - done, at));
    if (count < 0) fail("read", name);
    if (count == 0) bytes.resize(done);
    done += static_cast<std::size_t>(count);
  }
  return bytes;
}

PADDOCK_INLINE std::vector<SnapshotStore::Blob> FolderStore::list(std::string_view prefix) {
  std::vector<Blob> blobs;
  const Fd folder(::open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder && errno == ENOENT) return blobs;
  const auto add = [&](const char* name) {
    if (!std::string_view(name).starts_with(prefix)) return;
    struct stat status{};
    if (::fstatat(folder.get(), name, &status, 0) != 0 && errno != ENOENT) fail("examine", name);
    if (S_ISREG(status.st_mode)) blobs.push_back({name, static_cast<std::uint64_t>(status.st_size)});
  };
  if (!folder || !for_each_name(folder, add)) fail("list", "");
  return blobs;
}

PADDOCK_INLINE void FolderStore::remove(std::span<const std::string> names) {
  for (const auto& name : names) {
    if (::unlink((folder_ / name).c_str()) != 0 && errno != ENOENT) fail("remove", name);
  }
  if (!names.empty()) sync_folder(folder_);
}

PADDOCK_INLINE SnapshotStore::Hold FolderStore::lock(Sharing sharing, const std::stop_token& stop) {
  const short type = sharing == Sharing::shared ? F_RDLCK : F_WRLCK;
  auto held = std::make_shared<store_lock::Held>(create("lock", sharing == Sharing::shared ? O_RDONLY : O_RDWR));
  // A collector that waits keeps the gate shut, so that a stream of overlapping writers cannot starve it.
  if (!store_lock::wait(held->file, type, store_lock::gate, stop) ||
      !store_lock::wait(held->file, type, store_lock::whole, stop)) {
    fail("lock", "lock");
  }
  store_lock::set(held->file, F_UNLCK, store_lock::gate);
  return held;
}

PADDOCK_INLINE SnapshotStore::Hold FolderStore::pin(std::string_view snapshot_id) {
  const off_t byte = store_lock::byte_of(snapshot_id);
  if (!pins_->add(*this, byte)) fail("lock", "lock");
  return {pins_.get(), [pins = pins_, byte](const void* /*unused*/) { pins->drop(byte); }};
}

PADDOCK_INLINE bool FolderStore::pinned(std::string_view snapshot_id) {
  auto range = store_lock::request(F_WRLCK, store_lock::byte_of(snapshot_id));
  if (::fcntl(create("lock", O_RDWR).get(), F_OFD_GETLK, &range) != 0) fail("lock", "lock");
  return range.l_type != F_UNLCK;
}

PADDOCK_INLINE void FolderStore::remove_drafts() {
  std::vector<std::string> names;
  for (auto& draft : list("draft-")) {
    if (draft.name.size() == std::string_view("draft-").size() + 32) names.push_back(std::move(draft.name));
  }
  remove(names);
}

}  // namespace paddock::detail
