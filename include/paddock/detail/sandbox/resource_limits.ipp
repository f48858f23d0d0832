#pragma once

#include <paddock/sandbox/resource_limits.hpp>

#include <algorithm>

#include <paddock/core/error.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/sandbox/limits.hpp>

namespace paddock {
namespace detail {

inline std::string format_exact_bytes(std::uint64_t bytes) {
  return bytes % limits::mib == 0 ? std::to_string(bytes / limits::mib) + " MiB" : std::to_string(bytes) + " bytes";
}

/// Formats a measured size, as in "37 MiB" or "2.5 GiB".
inline std::string format_rounded_bytes(std::uint64_t bytes) {
  if (bytes < 10 * limits::mib) return std::to_string(bytes / limits::kib) + " KiB";
  if (bytes < 1024 * limits::mib) return std::to_string(bytes / limits::mib) + " MiB";
  const std::uint64_t tenths = bytes / limits::mib * 10 / 1024;
  return concat({std::to_string(tenths / 10), ".", std::to_string(tenths % 10), " GiB"});
}

inline std::string format_duration(Duration time) {
  return time.count() % 1000 == 0 ? std::to_string(time.count() / 1000) + " s" : std::to_string(time.count()) + " ms";
}

}  // namespace detail

PADDOCK_INLINE void ResourceLimits::check() const {
  if (memory_bytes && *memory_bytes < limits::min_memory_bytes) {
    throw UserError("the limit on memory counts bytes, and must be at least " +
                    detail::format_exact_bytes(limits::min_memory_bytes));
  }
  if (disk_bytes && *disk_bytes < limits::mib) {
    throw UserError("the limit on disk space counts bytes, and must be at least 1 MiB");
  }
  for (const auto& bytes : {memory_bytes, file_bytes, disk_bytes}) {
    if (bytes.value_or(0) > INT64_MAX)
      throw UserError("a limit on bytes is negative, as `2 << 30` is; multiply by limits::mib");
  }
  if (processes && (*processes == 0 || *processes > limits::max_processes)) {
    throw UserError("the limit on processes must be from 1 to " + std::to_string(limits::max_processes));
  }
  for (const auto& time : {cpu_time, wall_time}) {
    if (time && (*time <= Duration::zero() || *time > detail::longest_wait)) {
      throw UserError("a limit on time must be positive, and at most ten years");
    }
  }
}

PADDOCK_INLINE std::string ResourceLimits::describe(Limit limit) const {
  if (limit == Limit::memory_bytes && memory_bytes) return detail::format_exact_bytes(*memory_bytes) + " of memory";
  if (limit == Limit::processes && processes) return std::to_string(*processes) + " processes and threads";
  if (limit == Limit::cpu_time && cpu_time) {
    return detail::format_duration(std::chrono::ceil<std::chrono::seconds>(*cpu_time)) + " of CPU time for a process";
  }
  if (limit == Limit::file_bytes && file_bytes)
    return detail::format_exact_bytes(*file_bytes) + " for the size of a file";
  if (limit == Limit::wall_time && wall_time)
    return detail::format_duration(*wall_time) + " of wall time for a command";
  if (limit == Limit::disk_bytes && disk_bytes) return detail::format_exact_bytes(*disk_bytes) + " of disk space";
  return {};
}

PADDOCK_INLINE std::string Overrun::describe() const {
  using detail::concat;
  using detail::format_rounded_bytes;
  const bool is_disk = limit == Limit::disk_bytes;
  const std::string_view resource = is_disk ? "disk space" : "memory";
  const std::string cause =
      bound_bytes
          ? concat({"the sandbox passed its limit of ", detail::format_exact_bytes(*bound_bytes), " of ", resource})
          : concat({"the machine is running out of ", resource, ", with ", format_rounded_bytes(free_bytes), " left"});
  const std::string name = program.empty() ? "" : concat({" (", printable(program), ")"});
  return concat({stopped ? concat({"A command", name, " was stopped, because "}) : "Warning: ", cause,
                 is_disk ? ". The sandbox's files take " : ". The sandbox was using ", format_rounded_bytes(used_bytes),
                 is_disk
                     ? ". Delete what is not needed, with rm, before you write more; du shows what is large."
                     : ". Use less at once, as with fewer parallel jobs, or tell the user that the task needs more. "
                       "Files in /tmp and /dev/shm may count as memory."});
}

PADDOCK_INLINE std::uint64_t parse_size(std::string_view text) {
  namespace ascii = detail::ascii;
  const auto refuse = [&](std::string_view reason) {
    return UserError(detail::concat({"'", printable(detail::abridge(text, 100)), "' ", reason}));
  };
  const std::string lowered = ascii::lower(ascii::trim(text));
  const std::size_t end = std::min(lowered.find_first_not_of("0123456789."), lowered.size());
  std::string_view fraction = std::string_view(lowered).substr(0, end);
  const std::string_view whole = ascii::take_until(fraction, ".");
  std::string_view unit = ascii::trim(std::string_view(lowered).substr(end));

  const std::size_t power = unit.empty() ? 0 : std::string_view("kmgt").find(unit.front()) + 1;  // npos gives 0
  if (power > 0) unit.remove_prefix(unit.substr(1).starts_with('i') ? 2 : 1);
  if ((whole.empty() && fraction.empty()) || ascii::contains(fraction, ".") || (!unit.empty() && unit != "b") ||
      (power == 0 && !fraction.empty())) {
    throw refuse("is not a size. Write one as 512M, 4G or 1.5GiB");
  }
  const std::uint64_t scale = std::uint64_t{1} << (10 * power);
  const auto count = whole.empty() ? std::optional<std::uint64_t>(0) : ascii::number<std::uint64_t>(whole);
  if (!count || *count > INT64_MAX / scale) throw refuse("is too large a size");
  std::uint64_t part = 0;
  for (; !fraction.empty(); fraction.remove_suffix(1)) {
    part = (part + static_cast<std::uint64_t>(fraction.back() - '0') * scale) / 10;
  }
  return *count * scale + part;
}

}  // namespace paddock
