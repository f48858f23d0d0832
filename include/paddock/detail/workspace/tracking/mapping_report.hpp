#pragma once

#include <cstddef>
#include <cstdint>
#include <set>
#include <string_view>

#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/io/line_splitter.hpp>
#include <paddock/sandbox/driver.hpp>

namespace paddock::detail {

/// Gathers what a sandbox's processes have mapped, from lines of text. A line is one of /proc/PID/maps, or a word:
/// `process` for each process, `refused` if its maps cannot be read, and `end` after the last.
class MappingReport {
 public:
  void add_line(std::string_view line) {
    has_process_ = has_process_ || line == "process";
    is_partial_ = is_partial_ || line == "refused";
    has_ended_ = has_ended_ || line == "end";
    const auto field = [&] { return ascii::take_until(line, " "); };
    field();
    const std::string_view rights = field();
    if (rights.size() != 4 || rights[3] != 's') return;
    field();
    field();  // The device is not used, because on Btrfs and overlays it differs from what `stat` gives.
    const auto inode = ascii::number<std::uint64_t>(field());
    if (inode && shared_.size() < max_inodes) {
      shared_.insert(*inode);
      if (rights[1] == 'w') inodes_.insert(*inode);
    } else {
      is_partial_ = true;
    }
  }

  /// The files that are mapped shared. One that is read-only now may have been writable a moment ago.
  [[nodiscard]] const std::set<std::uint64_t>& shared_inodes() const { return shared_; }

  /// The text may be split anywhere.
  void feed(std::string_view text) {
    lines_.feed(text, [&](std::string_view line) { add_line(line); });
  }

  /// Whether it is known that no process is left.
  [[nodiscard]] bool is_idle() const { return has_ended_ && !has_process_; }

  /// `in_memory` says that the workspace is on a file system such as tmpfs, and `commands` how many have started.
  [[nodiscard]] UntimedWrites untimed_writes(bool in_memory, std::uint64_t commands) const {
    return {inodes_, !has_ended_ || is_partial_ || (in_memory && has_process_), in_memory ? commands : 0};
  }

 private:
  static constexpr std::size_t max_inodes = 100'000;

  std::set<std::uint64_t> inodes_;
  std::set<std::uint64_t> shared_;
  LineSplitter lines_{128};  // The rest of a line is a path, which is not needed.
  bool has_process_ = false;
  bool is_partial_ = false;
  bool has_ended_ = false;
};

}  // namespace paddock::detail
