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

/// The resources that a sandbox may use. A backend that cannot enforce one that is set refuses to make the sandbox.
/// Where none is set, Isolated and Docker still bound memory, processes and disk space, by the size of the machine.
struct ResourceLimits {
  std::optional<std::uint64_t> memory_bytes{};  ///< For all commands, with their in-memory files. No swap.
  std::optional<std::uint64_t> processes{};     ///< For all commands together. Threads count.
  std::optional<Duration> cpu_time{};           ///< For each process, rounded up to whole seconds.
  std::optional<std::uint64_t> file_bytes{};    ///< For each file that a command or a file call writes.
  std::optional<Duration> wall_time{};          ///< For each command. It caps `Command::timeout`.
  std::optional<std::uint64_t> disk_bytes{};    ///< For the workspace, home folders and other writable places.

  /// Throws UserError for a limit under which nothing could run.
  PADDOCK_INLINE void check() const;

  /// Describes one limit, as in "64 MiB of memory". Empty if that limit is not set.
  [[nodiscard]] PADDOCK_INLINE std::string describe(Limit limit) const;

  bool operator==(const ResourceLimits&) const = default;
};

/// An occasion on which commands used too much memory or disk space.
struct Overrun {
  Limit limit = Limit::memory_bytes;  ///< Either `memory_bytes` or `disk_bytes`.
  /// The sandbox's limit that was exceeded. Empty if the machine itself was about to run out.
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

/// Parses a size such as "512M", "1.5 GiB" or "2gb". K, M, G and T are powers of 1,024, with or without "B" or "iB",
/// and a bare number counts bytes. Throws UserError for anything else.
[[nodiscard]] PADDOCK_INLINE std::uint64_t parse_size(std::string_view text);

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/sandbox/resource_limits.ipp>
#endif
