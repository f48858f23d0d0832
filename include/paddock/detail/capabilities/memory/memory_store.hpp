#pragma once

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/capabilities/limits.hpp>
#include <paddock/capabilities/memory_options.hpp>
#include <paddock/detail/capabilities/memory/memory_topics.hpp>
#include <paddock/detail/io/crypto.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/workspace/host_folder.hpp>
#include <paddock/sandbox/session.hpp>

namespace paddock::detail {

/// An exclusive file lock between threads and processes. The kernel releases it if the process dies.
class MemoryLock {
 public:
  MemoryLock(const std::filesystem::path& file, const std::stop_token& stop)
      : fd_(os::open(file, Open::read_write | Open::create)) {
    if (!fd_) throw_file_error("open", file.native(), errno);
    if (!os::wait_for_lock([&] { return os::try_lock(fd_); }, Duration(10), stop)) {
      throw_file_error("lock", file.native(), errno);
    }
  }
  MemoryLock(const MemoryLock&) = delete;
  MemoryLock& operator=(const MemoryLock&) = delete;
  // Closing would not release the lock while a forked child still has the descriptor.
  ~MemoryLock() { os::unlock(fd_); }

 private:
  Fd fd_;
};

inline MemoryLayout checked_layout(const MemoryLayout& layout) {
  MemoryLayout checked{normal_path(layout.memories), normal_path(layout.sessions)};
  if (is_within(checked.memories, checked.sessions) || is_within(checked.sessions, checked.memories)) {
    throw UserError("a memory layout needs two separate folders beneath the workspace's root");
  }
  return checked;
}

/// Reads and writes the files of one memory, in the workspace or in a host folder. Each write replaces a file
/// atomically.
class MemoryStore {
 public:
  static constexpr std::string_view index_file = "MEMORY.md";
  static constexpr std::string_view summary_file = "memory_summary.md";

  MemoryStore(const Session& sandbox, const MemoryLayout& layout, const std::filesystem::path& folder)
      : root_(sandbox.in(sandbox.root())),
        layout_(checked_layout(layout)),
        locks_(folder.empty() ? sandbox.driver().identity().private_folder : folder) {
    if (folder.empty()) return;
    std::error_code error;
    if (std::filesystem::create_directories(folder, error)) {
      std::filesystem::permissions(folder, std::filesystem::perms::owner_all, error);
    }
    if (error) throw UserError(concat({"cannot keep memory in '", folder.native(), "': ", error.message()}));
    host_.emplace(folder);
  }

  [[nodiscard]] const Session& sandbox() const { return root_; }
  [[nodiscard]] const MemoryLayout& layout() const { return layout_; }
  [[nodiscard]] std::string memory_path(std::string_view name) const { return join_path(layout_.memories, name); }
  [[nodiscard]] std::string rollout_path(std::string_view id) const {
    return concat({layout_.sessions, "/", id, ".jsonl"});
  }

  /// Locks the shared files. Hold this lock only briefly.
  [[nodiscard]] MemoryLock lock_files() const { return {lock_path("files"), {}}; }
  /// Ensures that only one learner runs at a time. This lock is held during model calls.
  [[nodiscard]] MemoryLock lock_learning(const std::stop_token& stop) const { return {lock_path("learning"), stop}; }

  [[nodiscard]] std::optional<FileInfo> stat(const std::string& path) const {
    return host_ ? host_->stat(path) : root_.stat(path);
  }

  /// Returns the file's content, or an empty string if there is no such file.
  [[nodiscard]] std::string read(const std::string& path, std::size_t max_bytes = limits::memory_index_bytes) const {
    const auto info = stat(path);
    if (!info) return {};
    if (info->size > max_bytes) {
      throw MemoryError(
          concat({path, " is larger than ", std::to_string(max_bytes / limits::mib), " MiB; shorten it"}));
    }
    if (!host_) return root_.read(path, max_bytes);
    std::string bytes;
    read_file_into(*host_, path, [&](std::string_view piece) { bytes += piece; });
    return bytes;
  }

  void write(const std::string& path, std::string_view bytes) const {
    if (!host_) return root_.write(path, bytes);
    const NewEntry file{.path = path, .size = bytes.size(), .content = [&](const ByteSink& sink) { sink(bytes); }};
    host_->write({&file, 1});
  }

  void remove(const std::string& path) const { host_ ? host_->remove(path, false) : root_.remove_all(path); }

  /// Lists a folder's entries, oldest first.
  [[nodiscard]] std::vector<FileInfo> list(const std::string& folder) const {
    std::vector<FileInfo> entries;
    if (!stat(folder)) return entries;
    if (host_) {
      host_->walk(folder, [&](const FileInfo& info) {
        entries.push_back(info);
        return false;
      });
    } else {
      entries = root_.list(folder);
    }
    std::ranges::sort(entries, {}, [](const FileInfo& info) { return std::tie(info.mtime_ns, info.path); });
    return entries;
  }

  /// Applies the changes from `base` to `edited` to MEMORY.md, and keeps whatever others have written to it since.
  void merge_index(std::string_view base, const std::string& edited) const {
    const auto lock = lock_files();
    const std::string current = read(memory_path(index_file));
    if (current == base) return write(memory_path(index_file), edited);
    MemoryTopics topics(current);
    topics.merge(MemoryTopics(base), MemoryTopics(edited));
    write(memory_path(index_file), topics.text());
  }

 private:
  [[nodiscard]] std::filesystem::path lock_path(std::string_view purpose) const {
    return locks_ / concat({".memory-", sha256(layout_.memories).hex().substr(0, 16), "-", purpose, ".lock"});
  }

  Session root_;
  MemoryLayout layout_;
  std::filesystem::path locks_;
  std::optional<HostFolder> host_;
};

}  // namespace paddock::detail
