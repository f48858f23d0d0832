#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include <paddock/detail/platform/file_systems.hpp>
#include <paddock/detail/platform/memory_maps.hpp>
#include <paddock/detail/platform/process_ids.hpp>
#include <paddock/detail/workspace/copy_plan.hpp>
#include <paddock/detail/workspace/tracking/mapping_report.hpp>

namespace paddock::detail {

/// Decides what a cache may keep of a plan, and for which host files a stamp is proof of their content.
class SourceStamps {
 public:
  /// Make it before the plan lists anything, and ask it before the files are read.
  explicit SourceStamps(const ManifestSpec& manifest) : manifest_(manifest) {}

  /// Returns nothing if the item must not be kept. The stamp is empty if the file has to be compared by its content.
  [[nodiscard]] std::optional<FileStamp> of(const CopyPlan::Item& item) {
    const std::string& path = item.entry.path;
    if (item.is_revealed || is_revealed(manifest_, path)) return std::nullopt;
    // A git folder may have revealed files among its objects.
    if (!manifest_.revealed.empty() && is_in_git_folder(path)) return std::nullopt;
    if (item.entry.is_folder()) return FileStamp();
    if (item.origin.source == nullptr) return std::nullopt;
    const FileStamp& stamp = item.origin.stamp;
    const bool is_proof = item.entry.is_file() && stamp.is_settled_at(listed_after_ns_) && is_on_disk(item) &&
                          !mappings().shared_inodes().contains(stamp.inode);
    return is_proof ? stamp : FileStamp();
  }

 private:
  bool is_on_disk(const CopyPlan::Item& item) {
    const auto [device, is_new] = on_disk_.try_emplace(item.origin.stamp.device);
    if (is_new) device->second = is_on_local_disk(item.host_path());
    return device->second;
  }

  /// A program that has a file mapped, such as a database, can write to it without changing its times.
  const MappingReport& mappings() {
    if (mappings_) return *mappings_;
    mappings_.emplace();
    const Fd proc = open_proc();
    for_each_process_id(proc, [&](int pid) { mappings_->feed(read_memory_map(proc, pid).value_or("")); });
    return *mappings_;
  }

  const ManifestSpec& manifest_;
  const std::int64_t listed_after_ns_ = wall_clock_ns();
  std::map<std::uint64_t, bool> on_disk_;  // by device
  std::optional<MappingReport> mappings_;
};

}  // namespace paddock::detail
