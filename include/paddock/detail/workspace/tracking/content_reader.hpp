#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <paddock/detail/store/progress.hpp>
#include <paddock/detail/workspace/path_unlocker.hpp>
#include <paddock/detail/workspace/tracking/scanner.hpp>

// Reads the files that a ChangeTracker has chosen.
namespace paddock::detail::tracking {

/// Rethrows unless the error concerns this file alone. A failing disk or connection must not look like a skipped file.
inline void skip_failed_read(SessionDriver& driver, TrackedEntry& seen, const SandboxError& error) {
  if (const auto* oversized = dynamic_cast<const OversizedFileError*>(&error)) {
    return seen.skip(TrackedEntry::Status::oversized, oversized->reason);
  }
  const bool gone =
      dynamic_cast<const FileNotFoundError*>(&error) != nullptr || dynamic_cast<const PathError*>(&error) != nullptr;
  const auto info = gone ? std::nullopt : driver.stat(seen.entry.path);
  const bool is_file = info && info->kind == FileKind::file;
  // Some backends do not throw FilePermissionError, so the file's mode is checked too.
  if (is_file && dynamic_cast<const FilePermissionError*>(&error) == nullptr && (info->mode & 0400U) != 0) throw;
  seen.status = is_file ? TrackedEntry::Status::unreadable : TrackedEntry::Status::gone;
  seen.reason = is_file ? "its permissions do not let it be read" : "";
  seen.settled = false;
}

/// Returns whether the disk still has a safe margin after `bytes` are written.
inline bool leaves_room(std::uint64_t bytes, std::uint64_t free_bytes) {
  return bytes <= free_bytes - std::min<std::uint64_t>(free_bytes / 2, 1024 * limits::mib);
}

// If the files do not all fit, a quarter of the free space goes to the smallest ones, which include the agent's edits.
// Files that did not fit last time stay skipped. Otherwise every snapshot would use up more of the space that a runaway
// command has left.
inline void fit_into_free_space(std::vector<TrackedEntry*>& chosen, const std::function<bool(const Digest&)>& is_stored,
                                std::uint64_t free_bytes) {
  std::multimap<std::uint64_t, TrackedEntry*> by_cost;
  std::uint64_t total = 0;
  for (TrackedEntry* seen : chosen) {
    // A part that repeats is stored once, but takes its room each time in a restored workspace.
    const auto is_new = [&](const Digest& part) { return part != hole_digest() && !is_stored(part); };
    const auto parts = static_cast<std::uint64_t>(std::ranges::count_if(seen->entry.parts, is_new));
    total += by_cost.emplace(std::min(seen->entry.size, parts * part_bytes), seen)->first;
  }
  if (leaves_room(total, free_bytes)) return;
  std::uint64_t share = free_bytes / 4;
  for (const auto& [cost, seen] : by_cost) {
    seen->lacked_space = cost > 0 && (seen->lacked_space || cost > share);
    if (seen->lacked_space) {
      seen->skip(TrackedEntry::Status::oversized, skip_reason::no_room);
    } else {
      share -= cost;
    }
  }
  std::erase_if(chosen, [](const TrackedEntry* seen) { return seen->lacked_space; });
}

inline void read_content(SessionDriver& driver, std::span<TrackedEntry* const> chosen, const ObjectSink& keep,
                         PathUnlocker& unlocker, const TransferOptions& options) {
  std::vector<std::string> paths;
  Progress totals{.step = Progress::Step::reading, .total_files = chosen.size()};
  for (const TrackedEntry* seen : chosen) {
    paths.push_back(seen->entry.path);
    totals.total_bytes += seen->entry.size;
    unlocker.add(seen->entry.path, FileKind::file, seen->entry.mode);
  }
  unlocker.unlock(driver);
  ProgressReporter reporter(options, totals);
  const auto read_one = [&](TrackedEntry& seen, const FileInfo& info, const ByteSource& content) {
    TreeEntry file = to_tree_entry(info);
    if (file.size > limits::tree_file_bytes) throw OversizedFileError(file.path, skip_reason::too_large);
    file.mode = unlocker.original_mode(seen.entry.path, file.mode);
    PartHasher hasher(keep);
    content([&](std::string_view bytes) {
      reporter.advance(0, bytes.size());
      hasher.update(bytes);
    });
    hasher.finish(file);
    reporter.advance(1, 0);
    if (seen.stamp != FileStamp::of(info)) {  // it has just changed
      seen.stamp = {0, info.device, info.inode};
      seen.settled = seen.pristine = false;
    }
    if (const auto before = std::exchange(seen.pristine_parts, {}); !before.empty() && before != file.parts)
      seen.pristine = false;
    seen.entry = std::move(file);
  };

  const auto read_batch = [&](std::size_t next, std::size_t end) {
    const auto reader = [&](std::size_t, const FileInfo& info, const ByteSource& content) {
      read_one(*chosen[next], info, content);
      ++next;
    };
    while (next < end) {
      try {
        return driver.read(std::span(paths).subspan(next, end - next), reader);
      } catch (const SandboxError& error) {
        if (next == end) throw;
        skip_failed_read(driver, *chosen[next++], error);
      }
    }
  };
  // The extra thread keeps the processors busy while another waits for a pack to be synced.
  parallel_for_batches(chosen.size(), driver.identity().host_path ? file_threads() + 1 : 1, read_batch);
  reporter.finish();
}

}  // namespace paddock::detail::tracking
