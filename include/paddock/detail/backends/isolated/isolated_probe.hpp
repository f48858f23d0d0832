#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <paddock/detail/backends/bounds/sandbox_cgroups.hpp>
#include <paddock/detail/backends/bounds/this_machine.hpp>
#include <paddock/detail/backends/bounds/usage_probe.hpp>
#include <paddock/detail/backends/local/sandbox_folder.hpp>
#include <paddock/detail/platform/child.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/open_files.hpp>
#include <paddock/detail/platform/process_ids.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/sandbox/error.hpp>

namespace paddock::detail {

/// Sums the disk usage of files, counting each once. The files are untrusted and may change during the count.
class BlockCount {
 public:
  BlockCount(DiskUsage& usage, std::chrono::system_clock::time_point since) : usage_(usage), since_(since) {}

  /// Counts a file that a walk may or may not find later. Returns its bytes if it has lately changed. Blocks past its
  /// end are new in any case, since `fallocate` may change the size and the time only when it is done.
  std::uint64_t add_open_file(const os::FileStatus& file) {
    if (!is_new(file)) return 0;
    return add(file, excess_over(file.disk_bytes(), file.size));
  }

  /// Makes walks leave the entry out.
  void skip(const os::FileStatus& entry) { is_new(entry); }

  /// Follows no link, and stays on one file system.
  void add_folder(const Fd& parent, const char* name, std::uint64_t device, std::size_t depth = 0) {
    const Fd folder = os::open({parent, name}, Open::directory | Open::no_follow);
    if (!folder || depth > limits::walk_depth) return;
    std::vector<std::string> inner;
    for_each_name(folder, [&](const char* child) {
      const auto entry = os::link_status({folder, child});
      if (!entry || entry->device != device) return;
      const bool has_other_names = !entry->is_folder() && entry->links > 1;
      if (has_other_names ? !is_new(*entry) : seen_.contains(entry->id())) return;
      add(*entry);
      if (entry->is_folder()) inner.emplace_back(child);
    });
    for (const std::string& child : inner) add_folder(folder, child.c_str(), device, depth + 1);
  }

 private:
  bool is_new(const os::FileStatus& entry) { return seen_.insert(entry.id()).second; }

  std::uint64_t add(const os::FileStatus& entry, std::uint64_t surely_new_bytes = 0) {
    const auto bytes = std::max(entry.disk_bytes(), least_entry_bytes);
    const auto changed = std::chrono::seconds(entry.changed.tv_sec) + std::chrono::nanoseconds(entry.changed.tv_nsec);
    const std::uint64_t new_bytes = changed >= since_.time_since_epoch() ? bytes : surely_new_bytes;
    auto& device = usage_.devices[entry.device];
    device.bytes += bytes;
    device.new_bytes += new_bytes;
    return new_bytes;
  }

  DiskUsage& usage_;
  const std::chrono::system_clock::time_point since_;
  std::set<os::FileId> seen_;
};

/// Reads an isolated sandbox's usage from its own /proc, which lists nothing else, and from its folders on the host.
class IsolatedProbe final : public UsageProbe {
 public:
  /// `writable` are the host's folders that commands can write to. They and `folder` must stay open while this is used.
  /// `overlay_device` is that of a workspace whose changes lie in `folder`.
  IsolatedProbe(const SandboxFolder& folder, std::vector<const Fd*> writable,
                std::optional<std::uint64_t> overlay_device = {})
      : folder_(folder), writable_(std::move(writable)), overlay_device_(overlay_device) {}

  /// Adds one user's namespaces, by the root of their file system. It must stay open until `forget_roots`.
  void add_root(const Fd& root) {
    const std::lock_guard lock(mutex_);
    roots_.push_back(&root);
  }

  void forget_roots() {
    const std::lock_guard lock(mutex_);
    roots_.clear();
  }

  /// Starting a command in a cgroup is slow, so the default memory limit gets a cgroup only once the sandbox has grown
  /// large. The cgroup then catches what grows too fast for the watchdog, or where the watchdog cannot see it.
  void back_with_cgroup(std::uint64_t memory_bytes, std::filesystem::path parent) {
    cgroup_bytes_ = memory_bytes;
    cgroup_parent_ = std::move(parent);
  }

  /// Returns a function that tells whether that cgroup has killed a process since this call.
  [[nodiscard]] std::function<std::optional<Limit>()> watch_cgroup() {
    const std::lock_guard lock(cgroup_mutex_);
    if (cgroup_) return cgroup_->watch();
    return [this] {
      const std::lock_guard later(cgroup_mutex_);
      return since_cgroup_was_made_ ? since_cgroup_was_made_() : std::nullopt;
    };
  }

  FreeSpace free_memory() override { return ThisMachine::get().free_memory(); }

  std::map<std::uint64_t, FreeSpace> free_disk_space() override {
    std::map<std::uint64_t, FreeSpace> spaces;
    for (const auto& [handle, status] : places()) {
      if (spaces.contains(status.device)) continue;
      if (const auto room = free_space_of(*handle)) spaces.emplace(status.device, *room);
    }
    return spaces;
  }

  std::optional<std::uint64_t> estimate_memory(bool /*has_command*/) override {
    std::optional<std::uint64_t> resident;
    for_each_process([&](const Fd&, const ProcessStats& process) {
      resident = resident.value_or(0) + process.resident_pages * os::page_bytes();
    });
    if (!resident) return std::nullopt;
    if (cgroup_bytes_ && *resident > std::min(limits::cgroup_entry_bytes, *cgroup_bytes_ / 4)) move_into_cgroup();
    return *resident + bytes_in_memory_folders();
  }

  MemoryUsage measure_memory() override {
    MemoryUsage usage{.file_bytes = bytes_in_memory_folders()};
    std::set<std::uint64_t> seen;
    for_each_process([&](const Fd& folder, const ProcessStats& process) {
      const auto mark = mark_of(folder);
      if (!mark) return;
      const Fd rollup = os::open({folder, "smaps_rollup"});
      MemoryShare share = parse_memory_share(process, read_all(rollup));
      if (!rollup) share.anonymous_bytes = process.resident_pages * os::page_bytes();
      // A file from memfd_create is in no folder, and need not be mapped.
      std::uint64_t unnamed = 0;
      for_each_open_file(folder, [&](const Fd& descriptors, const char* number, const os::FileStatus& file) {
        constexpr std::string_view kind = "/memfd:";
        std::array<char, kind.size()> start{};
        if (file.links != 0 || os::read_link({descriptors, number}, start) != kind || !seen.insert(file.inode).second)
          return;
        unnamed += file.disk_bytes();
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
      usage.devices.try_emplace(place.second.device);
    }
    if (const auto own = os::status(folder_.private_folder())) count.skip(*own);
    // The walk finds an overlay's files under other inode numbers, so those that are open count only as evidence.
    DiskUsage unused;
    BlockCount evidence(unused, since);
    const std::uint64_t own_device = os::status(folder_.handle()).value_or(os::FileStatus()).device;

    for_each_process([&](const Fd& folder, const ProcessStats& process) {
      const auto mark = mark_of(folder);
      if (!mark) return;
      // Read this first, so that bytes written during this measurement show up in the next one.
      CommandUsage& command = usage.commands[*mark];
      command.written_bytes += labelled_figure(os::read_file({folder, "io"}), "wchar:").value_or(0);
      std::uint64_t open_bytes = 0;
      for_each_open_file(folder, [&](const Fd& descriptors, const char* number, os::FileStatus file) {
        BlockCount& chosen = file.device == overlay_device_ && file.links != 0 ? evidence : count;
        if (file.device == overlay_device_) file.device = own_device;
        if (!usage.devices.contains(file.device)) return;
        if (is_open_for_writing(descriptors, number) || file.links == 0) open_bytes += chosen.add_open_file(file);
      });
      command.open_bytes += open_bytes;
      command.add_process(process, open_bytes);
    });
    for (const auto& [handle, status] : places()) count.add_folder(*handle, ".", status.device);
    return usage;
  }

  void stop(std::uint64_t mark) override { kill_marked(mark, mark); }

 private:
  static Fd open_folder(const Fd& parent, const char* name) { return os::open({parent, name}, Open::directory); }

  static std::optional<std::uint64_t> mark_of(const Fd& process) {
    return labelled_figure(os::read_file({process, "limits"}), "Max file locks");
  }

  const std::vector<std::pair<const Fd*, os::FileStatus>>& places() {
    if (!places_.empty()) return places_;
    writable_.push_back(&folder_.handle());
    for (const Fd* handle : writable_) {
      const auto status = os::status(*handle);
      const auto is_same = [&](const auto& place) { return place.second.id() == status->id(); };
      if (status && std::ranges::none_of(places_, is_same)) places_.emplace_back(handle, *status);
    }
    return places_;
  }

  template <class Visit>
  void for_each_process(const Visit& visit) {
    const std::lock_guard lock(mutex_);
    for (const Fd* root : roots_) {
      const Fd proc = open_beneath(*root, "proc", Open::directory);
      os_check(proc.get(), "cannot list the sandbox's processes");
      for_each_process_id(proc, [&](int pid) {
        if (pid == 1) return;
        const Fd folder = open_folder(proc, std::to_string(pid).c_str());
        const auto process = parse_process_figures(os::read_file({folder, "stat"}));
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
        const Fd folder = open_beneath(*root, name, Open::path | Open::directory);
        // A grant of the host's /tmp covers the sandbox's own, and is far larger or holds what is not the sandbox's.
        if (const auto files = os::disk_space(folder); files && is_own_memory_folder(folder, name))
          bytes += files->used_bytes;
      }
    }
    return bytes;
  }

  static bool is_own_memory_folder(const Fd& folder, const char* name) {
    const auto inside = os::status(folder);
    const auto outside = os::status(concat({"/", name}));
    return inside && (!outside || inside->device != outside->device);
  }

  /// Children that start later inherit the cgroup. Memory that a process allocated before the move is not counted.
  void move_into_cgroup() {
    if (!cgroup_) {
      const std::lock_guard lock(cgroup_mutex_);
      const ResourceLimits wanted{.memory_bytes = cgroup_bytes_};
      if (!ignoring_errors([&] { cgroup_.emplace(wanted, cgroup_parent_, folder_.path(), false); })) {
        return cgroup_bytes_.reset();
      }
      since_cgroup_was_made_ = cgroup_->watch();
    }

    const Fd proc = open_proc();
    std::set<int> inside;
    for_each_process_id(proc, [&](int pid) {
      if (!folder_.has_marked(pid)) return;
      if (moved_.contains(pid)) return void(inside.insert(pid));
      // One that has not executed may share the harness's memory, and would take the harness with it if it is killed.
      const Fd folder = open_folder(proc, std::to_string(pid).c_str());
      const auto process = parse_process_figures(os::read_file({folder, "stat"}));
      const auto starts = [&] { return process->parent == static_cast<std::uint64_t>(os::process_id()); };
      if (!process || (!process->has_executed && starts())) return;
      for_each_name(open_folder(folder, "task"), [&](std::string_view thread) { cgroup_->add_thread(thread); });
      inside.insert(pid);
    });
    moved_ = std::move(inside);
  }

  const SandboxFolder& folder_;
  std::vector<const Fd*> writable_;
  const std::optional<std::uint64_t> overlay_device_;
  std::vector<std::pair<const Fd*, os::FileStatus>> places_;

  std::mutex mutex_;
  std::vector<const Fd*> roots_;

  std::optional<std::uint64_t> cgroup_bytes_;  // empty if there is to be none
  std::filesystem::path cgroup_parent_;
  std::set<int> moved_;
  std::mutex cgroup_mutex_;  // guards the next two members
  std::optional<Cgroups> cgroup_;
  std::function<std::optional<Limit>()> since_cgroup_was_made_;
};

}  // namespace paddock::detail
