#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/detail/platform/child.hpp>

// Starts processes without copying this one's memory. Failures are std::system_errors.
namespace paddock::detail {

/// Describes how to confine a process in a sandbox that is already running.
struct Confinement {
  /// A pidfd of the process whose user, mount, pid, network, IPC, UTS and cgroup namespaces it enters.
  int namespaces = -1;
  /// The user and group id to take there, with no other groups.
  std::optional<std::uint32_t> user{};
  /// A seccomp program.
  std::string_view filter{};
  /// The most processes and threads that its user may have there.
  std::uint64_t processes = UINT64_MAX;
  /// Past this a process gets SIGXCPU, and a second later SIGKILL.
  std::optional<std::chrono::seconds> cpu_time{};
  std::uint64_t file_bytes = UINT64_MAX;
  /// For each cgroup to join, the open file that adds a process to it. If there are any, the launch needs a fork.
  std::vector<int> cgroups{};
  /// Whether it stays in this process's network namespace.
  bool host_network = false;
  /// If set, this must run its argument, which starts the process, on a thread whose Landlock domain the process is to
  /// inherit.
  std::function<void(const std::function<void()>&)> start_through{};
  /// Such a thread may not use `namespaces`. These are the files of the same namespaces, that of the users first.
  std::vector<int> namespace_files{};
};

/// The process gets its own session and default signal handling, and inherits only what is listed here.
struct Launch {
  /// A program without a slash is looked for on the PATH of `env`.
  std::vector<std::string> argv{};
  std::map<std::string, std::string> env{};
  /// Become descriptors 0, 1, 2 and so on.
  std::vector<int> descriptors{};
  std::string cwd = "/";
  /// Makes descriptor 0 its controlling terminal.
  bool terminal = false;
  /// A number that it and all its descendants carry, for `kill_marked`. Below 2^63; 0 is none.
  /// It is the limit on file locks: Linux has ignored that since 2.4, yet it survives fork, exec and setsid.
  std::uint64_t mark = 0;
  /// With this, it also has no capabilities and can gain none.
  std::optional<Confinement> confinement{};
};

struct LaunchError : std::system_error {
  enum class Step : std::uint8_t { prepare, enter, change_folder, execute };

  LaunchError(Step failed, int error, const std::string& what)
      : std::system_error(error, std::generic_category(), what), step(failed) {}

  Step step;
};

/// The files that a shell would try for `program`, given the value of PATH.
PADDOCK_INLINE std::vector<std::string> program_candidates(std::string_view program, std::string_view path);

/// Returns once the program is running.
PADDOCK_INLINE Child launch(const Launch& plan);

/// Calls `action` in a process that shares this one's memory and descriptors while the calling thread waits, so that it
/// can change namespaces, as a thread cannot. Rethrows what it throws. Returns the process, exited but not yet reaped.
PADDOCK_INLINE Child run_in_child(const std::function<void()>& action, int clone_flags = 0);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/platform/launch.ipp>
#endif
