#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <paddock/core/config.hpp>
#include <paddock/core/stop.hpp>

namespace paddock {

/// Names a member of ResourceLimits.
enum class Limit : std::uint8_t { memory_bytes, processes, cpu_time, file_bytes, wall_time, disk_bytes };

/// What a sandbox may use. A backend that cannot enforce one that is set refuses to make the sandbox. Where none is
/// set, Isolated and Docker still bound memory, processes and disk space, by the size of the machine.
struct ResourceLimits {
  std::optional<std::uint64_t> memory_bytes{};  ///< Of all commands together, with their files in memory. No swap.
  std::optional<std::uint64_t> processes{};     ///< Of all commands together. Threads count.
  std::optional<Duration> cpu_time{};           ///< Of each process, rounded up to whole seconds.
  std::optional<std::uint64_t> file_bytes{};    ///< Of each file that a command or a file call writes.
  std::optional<Duration> wall_time{};          ///< Of each command. It caps `Command::timeout`.
  std::optional<std::uint64_t> disk_bytes{};    ///< Of the workspace, the home folders and all else that is writable.

  /// Throws UserError for a limit under which nothing could run.
  PADDOCK_INLINE void check() const;

  /// As in "64 MiB of memory". Empty if that limit is not set.
  [[nodiscard]] PADDOCK_INLINE std::string describe(Limit limit) const;

  bool operator==(const ResourceLimits&) const = default;
};

/// A time that commands took too much memory or disk space.
struct Overrun {
  Limit limit = Limit::memory_bytes;  ///< That, or `disk_bytes`.
  /// The sandbox's bound that was passed. Empty if the machine itself was about to run out.
  std::optional<std::uint64_t> bound_bytes{};
  std::uint64_t used_bytes = 0;  ///< By the whole sandbox.
  std::uint64_t free_bytes = 0;  ///< On the machine.
  /// Whether a command was stopped, with its descendants. If not, it had ended by itself.
  bool stopped = false;
  /// The name of the stopped command's most demanding process, if that is known. The command chooses it.
  std::string program{};

  /// What happened and what to do about it, in whole sentences for a model.
  [[nodiscard]] PADDOCK_INLINE std::string describe() const;
};

/// The bytes in a size such as "512M", "1.5 GiB" or "2gb". K, M, G and T are powers of 1,024, with or without "B" or
/// "iB", and a bare number counts bytes. Throws UserError for anything else.
[[nodiscard]] PADDOCK_INLINE std::uint64_t parse_size(std::string_view text);

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/sandbox/resource_limits.ipp>
#endif
