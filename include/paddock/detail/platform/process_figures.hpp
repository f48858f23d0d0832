#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <paddock/core/limits.hpp>

// The text of the files in /proc and in cgroups that say what is being used.
namespace paddock::detail {

/// Removes the next word from `text`, and returns it as a number. Returns nothing if it is not a number.
inline std::optional<std::uint64_t> take_number(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  const std::string_view field = text.substr(0, text.find_first_of(" \t\n"));
  text.remove_prefix(field.size());
  std::uint64_t value = 0;
  return std::from_chars(field.begin(), field.end(), value).ec == std::errc{} ? std::optional(value) : std::nullopt;
}

/// The number on the line that begins with `label`.
inline std::optional<std::uint64_t> labelled_figure(std::string_view text, std::string_view label) {
  for (std::size_t at = text.find(label); at != std::string_view::npos; at = text.find(label, at + 1)) {
    if (at != 0 && text[at - 1] != '\n') continue;
    text.remove_prefix(at + label.size());
    return take_number(text);
  }
  return std::nullopt;
}

/// The same in bytes, for a line that counts kB. 0 if there is none.
inline std::uint64_t labelled_bytes(std::string_view text, std::string_view label) {
  return labelled_figure(text, label).value_or(0) * limits::kib;
}

/// From /proc/PID/stat.
struct ProcessStats {
  std::string name{};
  bool has_ended = false;
  std::uint64_t parent = 0;  ///< 0 if it is outside the pid namespace.
  bool has_executed = false;
  std::uint64_t page_faults = 0;
  std::uint64_t cpu_ticks = 0;  ///< With those of the children that it has reaped.
  std::uint64_t resident_pages = 0;
};

inline std::optional<ProcessStats> parse_process_figures(std::string_view text) {
  // The name may hold any character, brackets too.
  const std::size_t open = text.find('(');
  const std::size_t close = text.rfind(") ");
  if (close == std::string_view::npos || open > close) return std::nullopt;
  std::string_view rest = text.substr(close + 2);
  const bool is_zombie = rest.starts_with('Z');
  std::array<std::uint64_t, 25> field{};  // numbered as in proc(5)
  for (std::size_t index = 3; index < field.size(); ++index) field.at(index) = take_number(rest).value_or(0);
  constexpr std::uint64_t forked_only = 0x40;  // PF_FORKNOEXEC
  return ProcessStats{.name = std::string(text.substr(open + 1, close - open - 1)),
                      .has_ended = is_zombie && field[20] <= 1,
                      .parent = field[4],
                      .has_executed = (field[9] & forked_only) == 0,
                      .page_faults = field[10],
                      .cpu_ticks = field[14] + field[15] + field[16] + field[17],
                      .resident_pages = field[24]};
}

/// A process's share of the memory that the kernel cannot drop. A page that N processes map counts 1/N for each.
struct MemoryShare {
  std::uint64_t anonymous_bytes = 0;  ///< With what is in swap.
  std::uint64_t shared_bytes = 0;     ///< Shared mappings, and mapped files that are in memory.
};

/// From /proc/PID/smaps_rollup.
inline MemoryShare parse_memory_share(const ProcessStats& process, std::string_view rollup) {
  const std::uint64_t anonymous = labelled_bytes(rollup, "Pss_Anon:");
  // After vfork a child shows its parent's memory as its own, though it has touched hardly any.
  constexpr std::uint64_t few_faults = 64;
  const bool borrows = !process.has_executed && process.parent > 1 && process.page_faults < few_faults &&
                       anonymous > labelled_bytes(rollup, "Anonymous:") / 4 * 3;
  if (borrows) return {};
  return {anonymous + labelled_bytes(rollup, "SwapPss:"), labelled_bytes(rollup, "Pss_Shmem:")};
}

}  // namespace paddock::detail
