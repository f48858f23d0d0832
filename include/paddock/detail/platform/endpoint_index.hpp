#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <cerrno>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/folder_watch.hpp>

// An endpoint is a Unix socket's file or a FIFO: an entry that leads to a process, even on a read-only mount.
namespace paddock::detail {

struct EndpointId {
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  std::uint64_t birth_ns = 0;  ///< A server that starts again often gets the same inode number.

  auto operator<=>(const EndpointId&) const = default;
};

struct EndpointFile {
  EndpointId id{};
  std::uint64_t mount = 0;  ///< The mount through which it was reached.
  bool is_fifo = false;
};

/// Empty unless there is an endpoint. An empty `name` means `at` itself.
inline std::optional<EndpointFile> describe_endpoint(const Fd& at, const char* name = "",
                                                     int flags = AT_SYMLINK_NOFOLLOW) {
  struct statx status{};
  constexpr unsigned wanted = STATX_TYPE | STATX_INO | STATX_BTIME | STATX_MNT_ID;
  if (!at || ::statx(at.get(), name, flags | AT_EMPTY_PATH, wanted, &status) != 0) return std::nullopt;
  if (!S_ISSOCK(status.stx_mode) && !S_ISFIFO(status.stx_mode)) return std::nullopt;
  const auto birth = static_cast<std::uint64_t>(status.stx_btime.tv_sec) * 1'000'000'000 + status.stx_btime.tv_nsec;
  return EndpointFile{.id = {makedev(status.stx_dev_major, status.stx_dev_minor), status.stx_ino, birth},
                      .mount = status.stx_mnt_id,
                      .is_fifo = S_ISFIFO(status.stx_mode)};
}

/// Knows the endpoints beneath some folders, as far as the first `max_folders`.
class EndpointIndex {
 public:
  using Place = FolderWatch::Place;

  explicit EndpointIndex(std::size_t max_folders) : watch_({.max_folders = max_folders, .may_leave_out = true}) {}

  /// As in FolderWatch.
  void add_root(Fd folder) { watch_.add_root(std::move(folder)); }
  [[nodiscard]] Fd open(const Place& place) const { return watch_.open(place); }

  void update() {
    std::set<Place> places = std::exchange(shut_, {});
    watch_.visit_new([&](const Place& place, os::FileType type) {
      using enum os::FileType;
      if (type == socket || type == fifo || type == unknown) places.insert(place);
      return true;
    });
    for (const auto& known : endpoints_) places.insert(known.first);
    for (const Place& place : places) {
      const Fd entry = open(place);
      if (!entry && errno != ENOENT && errno != ENOTDIR && errno != ELOOP) {
        shut_.insert(place);
      } else if (const auto file = describe_endpoint(entry)) {
        endpoints_[place] = *file;
      } else {
        endpoints_.erase(place);
      }
    }
  }

  /// The endpoints at the last update. Those in a folder that has become unreadable keep their earlier entries.
  [[nodiscard]] const std::map<Place, EndpointFile>& all() const { return endpoints_; }

  /// False if something has been left out.
  [[nodiscard]] bool is_complete() const { return watch_.is_complete() && shut_.empty(); }

 private:
  FolderWatch watch_;
  std::map<Place, EndpointFile> endpoints_;
  std::set<Place> shut_;  // what the last update could not examine
};

}  // namespace paddock::detail
