#include "space.hpp"

#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <system_error>

#include <paddock/backends/isolated.hpp>
#include <paddock/backends/unix_local.hpp>
#include <paddock/sandbox/snapshots.hpp>

#include "assembly.hpp"

namespace program {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t full_below_bytes = 256 * pd::limits::kib;
constexpr std::uint64_t large_state_bytes = 5'000'000'000;
constexpr std::uint64_t large_state_share = 4;  // on a small disk, a quarter of it is large

struct Disk {
  std::uint64_t bytes = 0;
  std::uint64_t used_bytes = 0;
  std::uint64_t free_bytes = 0;
  std::uint64_t inodes = 0;  ///< 0 if there is no limit on them.
  std::uint64_t free_inodes = 0;

  [[nodiscard]] bool is_full() const { return free_bytes < full_below_bytes || (inodes > 0 && free_inodes == 0); }

  /// Whether the free space is within the reserve that a sandbox's default bounds protect.
  [[nodiscard]] bool is_low() const {
    const std::uint64_t reserve = std::clamp<std::uint64_t>(bytes / 10, 512 * pd::limits::mib, 4096 * pd::limits::mib);
    return is_full() || free_bytes < std::min(reserve, bytes / 4) || free_inodes < inodes / 20;
  }
};

std::optional<Disk> disk_of(const StateFolder& state) {
  struct statvfs disk{};
  if (::statvfs(state.path().c_str(), &disk) != 0 || disk.f_blocks == 0) return std::nullopt;
  return Disk{disk.f_blocks * disk.f_frsize, (disk.f_blocks - disk.f_bfree) * disk.f_frsize,
              disk.f_bavail * disk.f_frsize, disk.f_files, disk.f_favail};
}

/// The two sizes that are remembered: that of the sandboxes and the cache, or that of the rest.
fs::path size_file(const StateFolder& state, bool of_workspaces) {
  return state.path() / (of_workspaces ? "store/size-of-workspaces" : "store/size");
}

/// It leaves out other file systems that are mounted there.
std::uint64_t bytes_beneath(const fs::path& folder) {
  struct stat own{};
  if (::stat(folder.c_str(), &own) != 0) return 0;
  std::uint64_t bytes = 0;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    struct stat status{};
    if (::lstat(entry->path().c_str(), &status) != 0 || (S_ISDIR(status.st_mode) && status.st_dev != own.st_dev))
      continue;
    bytes += static_cast<std::uint64_t>(status.st_blocks) * 512;
    if (S_ISDIR(status.st_mode)) bytes += bytes_beneath(entry->path());  // the limit on a path's length ends this
  }
  return bytes;
}

/// A size holds for a day, or until the disk has filled or emptied by `step_bytes`.
std::optional<std::uint64_t> remembered_size(const fs::path& file, const Disk& disk, std::uint64_t step_bytes) {
  std::uint64_t size = 0;
  std::uint64_t used_then = 0;
  std::error_code missing;
  const auto written = fs::last_write_time(file, missing);
  const bool is_recent = !missing && decltype(written)::clock::now() - written < std::chrono::days(1);
  if (!is_recent || !(std::ifstream(file) >> size >> used_then)) return std::nullopt;
  const std::uint64_t change = std::max(used_then, disk.used_bytes) - std::min(used_then, disk.used_bytes);
  return change < step_bytes ? std::optional(size) : std::nullopt;
}

std::uint64_t measure_parts(const StateFolder& state, bool of_workspaces, const Disk& disk) {
  std::uint64_t size = 0;
  for (const char* part : StateFolder::parts) {
    const fs::path folder = state.path() / part;
    const bool holds_workspaces = folder == state.sandboxes() || folder == state.cache().folder;
    if (holds_workspaces == of_workspaces) size += bytes_beneath(folder);
  }
  const fs::path file = size_file(state, of_workspaces);
  std::ofstream(file) << size << ' ' << disk.used_bytes << '\n';
  std::error_code missing;
  fs::permissions(file, fs::perms::owner_read | fs::perms::owner_write, missing);
  return size;
}

std::uint64_t size_of_state(const StateFolder& state, Measure measure, const Disk& disk, std::uint64_t step_bytes) {
  std::uint64_t size = 0;
  for (const bool of_workspaces : {false, true}) {
    if (const auto known = remembered_size(size_file(state, of_workspaces), disk, step_bytes)) {
      size += *known;
    } else if (!of_workspaces || measure == Measure::everything) {
      size += measure_parts(state, of_workspaces, disk);
    }
  }
  return size;
}

void say_how_to_free(const Context& context) {
  if (std::error_code missing; !fs::is_empty(context.state.cache().folder, missing) && !missing) {
    context.console.note("Empty the cache:  " + context.command("gc"));
  }
  context.console.note("Delete one run:   " + context.command("gc", "--forget RUN"));
  context.console.note("Delete old runs:  " + context.command("gc", "--older-than DAYS"));
}

/// The sandboxes go first, since a dead one may still use the cache. Returns the bytes that the cache has freed.
std::uint64_t sweep_and_clear_cache(const Context& context) {
  if (std::error_code missing; fs::exists(context.state.sandboxes(), missing)) {
    for (const auto& backend : local_backends(context)) backend.sweep();
  }
  return pd::clear_cache(context.state.cache());
}

}  // namespace

void report_on_space(const Context& context, Measure measure, bool ran_out) {
  const StateFolder& state = context.state;
  if (ran_out) make_room(context);
  const auto disk = disk_of(state);
  if (!disk) return;
  if (disk->is_full() || ran_out) {
    context.console.warn("the disk that holds " + in_quotes(state.path().native()) +
                         " is full. Free some space on it, or give new runs another --state");
    return say_how_to_free(context);
  }
  if (std::error_code error; measure == Measure::nothing || !fs::exists(state.path() / "store", error)) return;
  const std::uint64_t large = std::min(large_state_bytes, disk->bytes / large_state_share);
  if (disk->used_bytes < large) return;
  if (const std::uint64_t size = size_of_state(state, measure, *disk, large / 10); size >= large) {
    context.console.warn("the state folder " + in_quotes(state.path().native()) + " has grown to " + size_text(size) +
                         ". A run keeps its snapshots, and what undo needs, until you delete it");
    say_how_to_free(context);
  }
}

void forget_measured_size(const StateFolder& state) {
  std::error_code missing;
  for (const bool of_workspaces : {false, true}) fs::remove(size_file(state, of_workspaces), missing);
}

std::uint64_t free_workspaces(const Context& context) {
  std::map<fs::path, std::uint64_t> sandboxes;
  std::error_code missing;
  for (const auto& entry : fs::directory_iterator(context.state.sandboxes(), missing)) {
    sandboxes[entry.path()] = bytes_beneath(entry.path());
  }
  std::uint64_t freed = sweep_and_clear_cache(context);
  for (const auto& [folder, bytes] : sandboxes) freed += fs::exists(folder, missing) ? 0 : bytes;
  return freed;
}

bool make_room(const Context& context) {
  constexpr std::uint64_t few_inodes = 16;
  const auto before = disk_of(context.state);
  if (!before) return false;
  try {
    sweep_and_clear_cache(context);
  } catch (const pd::Error& error) {
    context.console.warn(error.what());  // the command may not need the room
  }
  const Disk after = disk_of(context.state).value_or(*before);
  if (after.free_bytes < before->free_bytes + full_below_bytes &&
      after.free_inodes < before->free_inodes + few_inodes) {
    return false;
  }
  forget_measured_size(context.state);
  context.console.note("The disk was short of space, so the cache was emptied.");
  return true;
}

void make_room_if_full(const Context& context) {
  if (const auto disk = disk_of(context.state); disk && disk->is_full()) make_room(context);
}

bool make_room_if_low(const Context& context) {
  const auto disk = disk_of(context.state);
  if (!disk || !disk->is_low()) return false;
  make_room(context);
  return true;
}

std::optional<pd::WorkspaceCache> cache_for(const Launch& flags, const Context& context) {
  if (make_room_if_low(context)) return std::nullopt;
  const bool is_local = flags.backend == pd::Isolated::name || flags.backend == pd::UnixLocal::name;
  std::error_code missing;
  if (flags.no_cache == true || !is_local || !fs::is_directory(context.state.cache().folder, missing))
    return std::nullopt;
  return context.state.cache();
}

}  // namespace program
