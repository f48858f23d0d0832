#include "space.hpp"

#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <system_error>

namespace program {
namespace {

constexpr std::uint64_t full_below_bytes = 256 * pd::limits::kib;
constexpr std::uint64_t large_state_bytes = 5'000'000'000;
constexpr std::uint64_t large_state_share = 4;  // on a small disk, a quarter of it is large

std::filesystem::path size_file(const StateFolder& state) { return state.path() / "store/size"; }

std::uint64_t bytes_beneath(const std::filesystem::path& folder) {
  namespace fs = std::filesystem;
  std::uint64_t bytes = 0;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    struct stat status{};
    if (::lstat(entry->path().c_str(), &status) != 0) continue;
    bytes += static_cast<std::uint64_t>(status.st_blocks) * 512;
    if (S_ISDIR(status.st_mode)) bytes += bytes_beneath(entry->path());  // the limit on a path's length ends this
  }
  return bytes;
}

/// The folder is walked only when its disk has filled or emptied by `step_bytes` since the last time, or after a day.
std::uint64_t size_of_state(const StateFolder& state, std::uint64_t used_on_disk, std::uint64_t step_bytes) {
  const auto file = size_file(state);
  std::uint64_t size = 0;
  std::uint64_t used_then = 0;
  std::error_code missing;
  const auto written = std::filesystem::last_write_time(file, missing);
  const bool is_recent = !missing && decltype(written)::clock::now() - written < std::chrono::days(1);
  if (is_recent && std::ifstream(file) >> size >> used_then &&
      std::max(used_then, used_on_disk) - std::min(used_then, used_on_disk) < step_bytes) {
    return size;
  }
  size = 0;
  for (const char* part : StateFolder::parts) size += bytes_beneath(state.path() / part);
  std::ofstream(file) << size << ' ' << used_on_disk << '\n';
  std::filesystem::permissions(file, std::filesystem::perms::owner_read | std::filesystem::perms::owner_write, missing);
  return size;
}

void say_how_to_free(const Context& context) {
  context.console.note("Delete one run:   " + context.command("gc", "--forget RUN"));
  context.console.note("Delete old runs:  " + context.command("gc", "--older-than DAYS"));
}

}  // namespace

void report_on_space(const Context& context, bool may_measure, bool ran_out) {
  const std::filesystem::path& folder = context.state.path();
  struct statvfs disk{};
  if (::statvfs(folder.c_str(), &disk) != 0 || disk.f_blocks == 0) return;
  const bool is_full = disk.f_bavail * disk.f_frsize < full_below_bytes || (disk.f_files > 0 && disk.f_favail == 0);
  if (is_full || ran_out) {
    context.console.warn("the disk that holds " + in_quotes(folder.native()) +
                         " is full. Free some space on it, or give new runs another --state");
    return say_how_to_free(context);
  }
  if (std::error_code error; !may_measure || !std::filesystem::exists(size_file(context.state).parent_path(), error))
    return;
  const std::uint64_t large =
      std::min<std::uint64_t>(large_state_bytes, disk.f_blocks * disk.f_frsize / large_state_share);
  const std::uint64_t used = (disk.f_blocks - disk.f_bfree) * disk.f_frsize;
  if (used < large) return;
  if (const std::uint64_t size = size_of_state(context.state, used, large / 10); size >= large) {
    context.console.warn("the state folder " + in_quotes(folder.native()) + " has grown to " + size_text(size) +
                         ". A run keeps its snapshots, and what undo needs, until you delete it");
    say_how_to_free(context);
  }
}

void forget_measured_size(const StateFolder& state) {
  std::error_code missing;
  std::filesystem::remove(size_file(state), missing);
}

}  // namespace program
