#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <functional>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <paddock/detail/backends/bounds/this_machine.hpp>
#include <paddock/detail/backends/bounds/usage_probe.hpp>
#include <paddock/detail/backends/local/sandbox_folder.hpp>
#include <paddock/detail/platform/cgroups.hpp>
#include <paddock/detail/platform/child.hpp>
#include <paddock/detail/platform/process_ids.hpp>
#include <paddock/sandbox/error.hpp>

namespace paddock::detail {

/// Adds up the blocks of files, each once. What it is shown is untrusted, and changes meanwhile.
class BlockCount {
 public:
  BlockCount(DiskUsage& usage, std::chrono::system_clock::time_point since) : usage_(usage), since_(since) {}

  /// Counts a file that a walk may or may not find later. Returns its bytes if it has lately changed. Blocks past its
  /// end are new in any case, since `fallocate` may change the size and the time only when it is done.
  std::uint64_t add_open_file(const struct stat& file) {
    if (!is_first_sight(file)) return 0;
    return add(file, excess_over(block_bytes(file), static_cast<std::uint64_t>(file.st_size)));
  }

  /// Makes walks leave the entry out.
  void skip(const struct stat& entry) { is_first_sight(entry); }

  /// Follows no link, and stays on one file system.
  void add_folder(const Fd& parent, const char* name, dev_t device, std::size_t depth = 0) {
    const Fd folder(::openat(parent.get(), name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    if (!folder || depth > limits::walk_depth) return;
    std::vector<std::string> inner;
    for_each_name(folder, [&](const char* child) {
      struct stat entry{};
      if (::fstatat(folder.get(), child, &entry, AT_SYMLINK_NOFOLLOW) != 0 || entry.st_dev != device) return;
      const bool has_other_names = !S_ISDIR(entry.st_mode) && entry.st_nlink > 1;
      if (has_other_names ? !is_first_sight(entry) : seen_.contains({entry.st_dev, entry.st_ino})) return;
      add(entry);
      if (S_ISDIR(entry.st_mode)) inner.emplace_back(child);
    });
    for (const std::string& child : inner) add_folder(folder, child.c_str(), device, depth + 1);
  }

 private:
  bool is_first_sight(const struct stat& entry) { return seen_.emplace(entry.st_dev, entry.st_ino).second; }

  static std::uint64_t block_bytes(const struct stat& entry) {
    return static_cast<std::uint64_t>(entry.st_blocks) * S_BLKSIZE;
  }

  std::uint64_t add(const struct stat& entry, std::uint64_t surely_new_bytes = 0) {
    const auto bytes = std::max(block_bytes(entry), least_entry_bytes);
    const auto changed = std::chrono::seconds(entry.st_ctim.tv_sec) + std::chrono::nanoseconds(entry.st_ctim.tv_nsec);
    const std::uint64_t new_bytes = changed >= since_.time_since_epoch() ? bytes : surely_new_bytes;
    auto& device = usage_.devices[entry.st_dev];
    device.bytes += bytes;
    device.new_bytes += new_bytes;
    return new_bytes;
  }

  DiskUsage& usage_;
  const std::chrono::system_clock::time_point since_;
  std::set<std::pair<dev_t, ino_t>> seen_;
};

/// Reads an isolated sandbox's usage from its own /proc, which lists nothing else, and from its folders on the host.
class IsolatedProbe final : public UsageProbe {
 public:
  /// `writable` are the host's folders that commands can write to. They and `folder` must stay open while this is used.
  IsolatedProbe(const SandboxFolder& folder, std::vector<const Fd*> writable)
      : folder_(folder), writable_(std::move(writable)) {}

  /// Adds one user's namespaces, by the root of their file system. It must stay open until `forget_roots`.
  void add_root(const Fd& root) {
    const std::lock_guard lock(mutex_);
    roots_.push_back(&root);
  }

  void forget_roots() {
    const std::lock_guard lock(mutex_);
    roots_.clear();
  }

  /// Starting in a cgroup slows a command. So the default bound gets one, if it can, only when the sandbox has grown
  /// large. It then catches what grows too fast for the watchdog, or where the watchdog cannot see it.
  void back_with_cgroup(std::uint64_t memory_bytes, std::filesystem::path parent) {
    cgroup_bytes_ = memory_bytes;
    cgroup_parent_ = std::move(parent);
  }

  /// A function that tells whether that cgroup has killed a process since this call.
  [[nodiscard]] std::function<std::optional<Limit>()> watch_cgroup() {
    const std::lock_guard lock(cgroup_mutex_);
    if (cgroup_) return cgroup_->watch();
    return [this] {
      const std::lock_guard later(cgroup_mutex_);
      return since_cgroup_was_made_ ? since_cgroup_was_made_() : std::nullopt;
    };
  }

  Room memory_room() override { return ThisMachine::get().memory_room(); }

  std::map<std::uint64_t, Room> disk_rooms() override {
    std::map<std::uint64_t, Room> rooms;
    for (const auto& [handle, status] : places()) {
      if (rooms.contains(status.st_dev)) continue;
      if (const auto room = disk_room_of(*handle)) rooms.emplace(status.st_dev, *room);
    }
    return rooms;
  }

  std::optional<std::uint64_t> estimate_memory(bool /*has_command*/) override {
    std::optional<std::uint64_t> resident;
    for_each_process([&](const Fd&, const ProcessFigures& process) {
      resident = resident.value_or(0) + process.resident_pages * page_bytes();
    });
    if (!resident) return std::nullopt;
    if (cgroup_bytes_ && *resident > std::min(limits::cgroup_entry_bytes, *cgroup_bytes_ / 4)) move_into_cgroup();
    return *resident + bytes_in_memory_folders();
  }

  MemoryUsage measure_memory() override {
    MemoryUsage usage{.file_bytes = bytes_in_memory_folders()};
    std::set<ino_t> seen;
    for_each_process([&](const Fd& folder, const ProcessFigures& process) {
      const auto mark = mark_of(folder);
      if (!mark) return;
      const Fd rollup(::openat(folder.get(), "smaps_rollup", O_RDONLY | O_CLOEXEC));
      MemoryShare share = parse_memory_share(process, read_all(rollup));
      if (!rollup) share.anonymous_bytes = process.resident_pages * page_bytes();
      // A file from memfd_create is in no folder, and need not be mapped.
      std::uint64_t unnamed = 0;
      for_each_open_file(folder, [&](const Fd& descriptors, const char* number, const struct stat& file) {
        constexpr std::string_view kind = "/memfd:";
        std::array<char, kind.size()> start{};
        if (file.st_nlink != 0 || ::readlinkat(descriptors.get(), number, start.data(), start.size()) < 0) return;
        if (!std::ranges::equal(start, kind) || !seen.insert(file.st_ino).second) return;
        unnamed += static_cast<std::uint64_t>(file.st_blocks) * S_BLKSIZE;
      });
      usage.file_bytes += unnamed;
      share.shared_bytes = std::max(share.shared_bytes, unnamed);
      usage.add_process(*mark, process, share);
    });
    return usage;
  }

  DiskUsage measure_disks(std::chrono::system_clock::time_point since) override {
    DiskUsage usage;
    BlockCount count(usage, since);
    // Each place is walked by itself, even where one holds another.
    for (const auto& place : places()) {
      count.skip(place.second);
      usage.devices.try_emplace(place.second.st_dev);
    }
    if (struct stat own{}; ::stat(folder_.private_folder().c_str(), &own) == 0) count.skip(own);

    for_each_process([&](const Fd& folder, const ProcessFigures& process) {
      const auto mark = mark_of(folder);
      if (!mark) return;
      // This comes first, so that what is written during a measurement is evidence at the next.
      CommandUsage& command = usage.commands[*mark];
      command.written_bytes += labelled_figure(read_figures(folder, "io"), "wchar:").value_or(0);
      std::uint64_t open_bytes = 0;
      for_each_open_file(folder, [&](const Fd& descriptors, const char* number, const struct stat& file) {
        struct stat link{};
        if (!usage.devices.contains(file.st_dev)) return;
        if (::fstatat(descriptors.get(), number, &link, AT_SYMLINK_NOFOLLOW) != 0) return;
        if ((link.st_mode & S_IWUSR) != 0 || file.st_nlink == 0) open_bytes += count.add_open_file(file);
      });
      command.open_bytes += open_bytes;
      command.add_process(process, open_bytes);
    });
    for (const auto& [handle, status] : places()) count.add_folder(*handle, ".", status.st_dev);
    return usage;
  }

  void stop(std::uint64_t mark) override { kill_marked(mark, mark); }

 private:
  static std::uint64_t page_bytes() { return static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE)); }

  static Fd open_folder(const Fd& parent, const char* name) {
    return Fd(::openat(parent.get(), name, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  }

  static std::optional<std::uint64_t> mark_of(const Fd& process) {
    return labelled_figure(read_figures(process, "limits"), "Max file locks");
  }

  template <class Visit>
  static void for_each_open_file(const Fd& process, const Visit& visit) {
    const Fd descriptors = open_folder(process, "fd");
    for_each_name(descriptors, [&](const char* number) {
      struct stat file{};
      if (::fstatat(descriptors.get(), number, &file, 0) == 0 && S_ISREG(file.st_mode)) {
        visit(descriptors, number, file);
      }
    });
  }

  const std::vector<std::pair<const Fd*, struct stat>>& places() {
    if (!places_.empty()) return places_;
    writable_.push_back(&folder_.handle());
    for (const Fd* handle : writable_) {
      struct stat status{};
      const auto is_same = [&](const auto& place) {
        return place.second.st_dev == status.st_dev && place.second.st_ino == status.st_ino;
      };
      if (::fstat(handle->get(), &status) == 0 && std::ranges::none_of(places_, is_same)) {
        places_.emplace_back(handle, status);
      }
    }
    return places_;
  }

  template <class Visit>
  void for_each_process(const Visit& visit) {
    const std::lock_guard lock(mutex_);
    for (const Fd* root : roots_) {
      const Fd proc = open_beneath(*root, "proc", O_RDONLY | O_DIRECTORY);
      os_check(proc.get(), "cannot list the sandbox's processes");
      for_each_process_id(proc, [&](int pid) {
        if (pid == 1) return;
        const Fd folder = open_folder(proc, std::to_string(pid).c_str());
        const auto process = parse_process_figures(read_figures(folder, "stat"));
        // Until a command executes, its memory is the harness's.
        if (process && !process->has_ended && (process->has_executed || process->parent != 0)) visit(folder, *process);
      });
    }
  }

  std::uint64_t bytes_in_memory_folders() {
    const std::lock_guard lock(mutex_);
    std::uint64_t bytes = 0;
    for (const Fd* root : roots_) {
      for (const char* name : {"tmp", "dev"}) {
        const Fd folder = open_beneath(*root, name, O_PATH | O_DIRECTORY);
        // A grant of the host's /tmp covers the sandbox's own, and is far larger or holds what is not the sandbox's.
        struct statvfs files{};
        if (::fstatvfs(folder.get(), &files) != 0 || !is_own_memory_folder(folder, name)) continue;
        bytes += (files.f_blocks - files.f_bfree) * files.f_frsize;
      }
    }
    return bytes;
  }

  static bool is_own_memory_folder(const Fd& folder, const char* name) {
    struct stat inside{};
    struct stat outside{};
    return ::fstat(folder.get(), &inside) == 0 &&
           (::stat(concat({"/", name}).c_str(), &outside) != 0 || inside.st_dev != outside.st_dev);
  }

  /// Children that start later are born there. What a process took before it was moved stays outside the count.
  void move_into_cgroup() {
    if (!cgroup_) {
      const std::lock_guard lock(cgroup_mutex_);
      const ResourceLimits wanted{.memory_bytes = cgroup_bytes_};
      if (!ignoring_errors([&] { cgroup_.emplace(wanted, cgroup_parent_, folder_.path(), false); })) {
        return cgroup_bytes_.reset();
      }
      since_cgroup_was_made_ = cgroup_->watch();
    }
    const int entrance = cgroup_->entrances().at(0);
    const Fd proc = open_proc();
    std::set<int> inside;
    for_each_process_id(proc, [&](int pid) {
      if (!folder_.has_marked(pid)) return;
      if (moved_.contains(pid)) return void(inside.insert(pid));
      // One that has not executed may share the harness's memory, and would take the harness with it if it is killed.
      const Fd folder = open_folder(proc, std::to_string(pid).c_str());
      const auto process = parse_process_figures(read_figures(folder, "stat"));
      const auto starts = [&] { return process->parent == static_cast<std::uint64_t>(::getpid()); };
      if (!process || (!process->has_executed && starts())) return;
      for_each_name(open_folder(folder, "task"),
                    [&](std::string_view thread) { std::ignore = ::write(entrance, thread.data(), thread.size()); });
      inside.insert(pid);
    });
    moved_ = std::move(inside);
  }

  const SandboxFolder& folder_;
  std::vector<const Fd*> writable_;
  std::vector<std::pair<const Fd*, struct stat>> places_;

  std::mutex mutex_;
  std::vector<const Fd*> roots_;

  std::optional<std::uint64_t> cgroup_bytes_;  // empty if there is to be none
  std::filesystem::path cgroup_parent_;
  std::set<int> moved_;
  std::mutex cgroup_mutex_;  // of the next two
  std::optional<Cgroups> cgroup_;
  std::function<std::optional<Limit>()> since_cgroup_was_made_;
};

}  // namespace paddock::detail
