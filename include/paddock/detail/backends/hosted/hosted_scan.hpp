#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

#include <paddock/detail/backends/hosted/job.hpp>
#include <paddock/detail/backends/hosted/listing.hpp>
#include <paddock/detail/backends/remote/mapping_report.hpp>

namespace paddock::detail::hosted {

/// Prints a MappingReport as notes, after the word `memory` if the workspace is on such a file system.
inline constexpr std::string_view mapping_report_script = R"sh(
note() { printf 'note\0%s\0\0' "$1"; }
case $(find . -maxdepth 0 -printf %F) in tmpfs | ramfs | hugetlbfs) note memory ;; esac
for process in $(grep -lasE "^Max file locks +$mark |PADDOCK_MARK=$mark" /proc/[0-9]*/limits /proc/[0-9]*/environ); do
  process=${process%/*}; note process
  lines=$(grep -aoE '^[^ ]+ .w.s [^ ]+ [^ ]+ [0-9]+' "$process/maps")
  [ $? != 2 ] || [ ! -e "$process" ] || note refused
  [ -z "$lines" ] || printf '%s\n' "$lines" | while read -r line; do note "$line"; done
done
note end)sh";

/// Walks a folder, and asks about memory mappings in the same requests. Thread-safe.
class Scanner {
 public:
  /// Call it both before and after a command starts, since a scan cannot see one that is starting.
  void count_command() { ++commands_; }

  UntimedWrites scan(Shell& shell, const std::string& folder, const SessionDriver::Visitor& visit) {
    const std::uint64_t commands = commands_;
    if (commands == 0) {
      walk_files(shell, folder, visit);
      return {};
    }
    MappingReport report;
    const auto on_note = [&](std::string_view line) {
      if (line == "memory") in_memory_ = true;
      report.add_line(line);
    };
    walk_files(shell, folder, visit,
               {concat({"mark=", word(any_mark_pattern()).substr(1), mapping_report_script}), on_note});
    return report.untimed_writes(in_memory_, commands);
  }

 private:
  std::atomic<std::uint64_t> commands_ = 0;
  std::atomic<bool> in_memory_ = false;
};

}  // namespace paddock::detail::hosted
