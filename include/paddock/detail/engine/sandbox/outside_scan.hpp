#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include <paddock/detail/store/tree.hpp>
#include <paddock/detail/workspace/outside_files.hpp>
#include <paddock/run/limits.hpp>
#include <paddock/sandbox/path.hpp>

namespace paddock::detail {

/// An entry at the top of a home folder or of /tmp, with all beneath it. For its size it is kept whole or not at all,
/// since half of an installed tool is worse than none.
struct OutsideUnit {
  std::string name{};
  std::vector<FileInfo> entries{};
  std::uint64_t bytes = 0;
  std::string fault{};  ///< Why it cannot be kept.
};

inline constexpr std::string_view outside_too_large = "too large";
inline constexpr std::string_view outside_cache = "a cache";
inline constexpr std::string_view outside_unreadable = "unreadable";

/// Lists one such folder, with bounded work however much it holds.
class OutsideScan {
 public:
  /// The units in `known_too_large` are not looked into.
  OutsideScan(const OutsideFolder& folder, const std::vector<std::string>& mounts,
              const std::set<std::string>& known_too_large)
      : folder_(folder), known_too_large_(known_too_large) {
    for (const std::string& mount : mounts) {
      if (is_within(folder.path, mount)) mounts_.add(".");
      if (is_within(mount, folder.path)) mounts_.add(std::string(relative_path(mount, folder.path)));
    }
  }

  /// The smallest first. The unit "." stands for those that were not even listed.
  std::vector<OutsideUnit> units() {
    std::vector<OutsideUnit> found;
    if (mounts_.hold(".")) return found;
    for (const auto& name : folder_.too_large) found.push_back({.name = name, .fault = std::string(outside_too_large)});
    for (const auto& name : folder_.caches) found.push_back({.name = name, .fault = std::string(outside_cache)});
    std::vector<FileInfo> tops;
    OutsideUnit rest{.name = "."};
    walk(rest, [&](const FileInfo& info) {
      tops.push_back(info);
      return false;
    });
    if (!rest.fault.empty()) found.push_back(std::move(rest));
    // Files come first, since they cannot use up the visits.
    std::ranges::sort(tops, {}, [](const FileInfo& top) { return std::tie(top.kind, top.path); });
    if (!tops.empty()) device_ = folder_.files.stat(".").value_or(FileInfo()).device;
    for (const FileInfo& top : tops) {
      OutsideUnit unit = list(top);
      if (!unit.fault.empty() ||
          !std::ranges::all_of(unit.entries, [&](const auto& entry) { return leads_to_mount(entry); })) {
        found.push_back(std::move(unit));
      }
    }
    std::ranges::sort(found, {}, [](const OutsideUnit& unit) { return std::tie(unit.bytes, unit.name); });
    return found;
  }

  /// Whether a path of the folder is in a mount, or is a folder that leads to one.
  [[nodiscard]] bool meets_mount(std::string_view path) const { return mounts_.hold(path) || mounts_.lie_in(path); }

 private:
  struct TooLarge {};

  [[nodiscard]] bool leads_to_mount(const FileInfo& info) const {
    return info.kind == FileKind::directory && mounts_.lie_in(info.path);
  }

  void walk(OutsideUnit& unit, const SessionDriver::Visitor& visit) {
    std::size_t visits = 0;
    try {
      folder_.files.walk(unit.name, [&](const FileInfo& info) {
        if (++visits > limits::outside_entries || ++all_visits_ > 4 * limits::outside_entries) throw TooLarge();
        return visit(info);
      });
    } catch (const TooLarge&) {
      unit.fault = outside_too_large;
    } catch (const SandboxError&) {
      unit.fault = outside_unreadable;
    }
  }

  OutsideUnit list(const FileInfo& top) {
    OutsideUnit unit{.name = top.path};
    const auto add = [&](const FileInfo& info) {
      // A socket or a FIFO is of no use without its process.
      const bool is_mount = mounts_.hold(info.path) || (info.kind == FileKind::directory && info.device != device_);
      if (is_mount || info.kind == FileKind::other) return false;
      if (info.kind == FileKind::file) unit.bytes += std::min<std::uint64_t>(info.size, limits::outside_bytes + 1);
      if (info.unlistable || path_fault(info.path) != PathFault::none) unit.fault = outside_unreadable;
      if (unit.bytes > limits::outside_bytes) unit.fault = outside_too_large;
      unit.entries.push_back(info);
      return unit.fault.empty();
    };
    if (known_too_large_.contains(join_path(folder_.path, top.path))) {
      unit.fault = outside_too_large;
    } else if (folder_.is_home && std::ranges::count(home_caches, top.path) != 0) {
      if (!meets_mount(top.path)) unit.fault = outside_cache;
    } else if (add(top) && top.kind == FileKind::directory) {
      walk(unit, add);
    }
    return unit;
  }

  const OutsideFolder& folder_;
  const std::set<std::string>& known_too_large_;
  Subtrees mounts_;
  std::uint64_t device_ = 0;
  std::size_t all_visits_ = 0;
};

}  // namespace paddock::detail
