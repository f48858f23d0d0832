#pragma once

#include <array>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/detail/platform/launch.hpp>
#include <paddock/detail/platform/mount.hpp>

namespace paddock::detail {

/// The user and group id that commands see as their own.
inline constexpr std::uint32_t sandbox_user = 1000;

/// Shown read-only where they exist.
inline constexpr std::array<std::string_view, 7> system_folders{"/usr",   "/bin",   "/sbin",  "/lib",
                                                                "/lib32", "/lib64", "/libx32"};

inline constexpr std::string_view bubblewrap_install_remedy =
    "Install the package bubblewrap, as with `sudo apt-get install bubblewrap`.";

/// The programs to try, in order: `chosen` alone if it is set, else those on the PATH and the one that the build found.
/// The system's own comes first, since an AppArmor profile names only that one.
PADDOCK_INLINE std::vector<std::string> bubblewrap_candidates(const std::filesystem::path& chosen);

/// A live set of namespaces that holds the system folders, /proc, /dev and /tmp, and no command yet. All in it dies
/// with this object or with this process.
///
/// Its pid 1 is `cat`, reading a socket that only this process holds. As pid 1 it takes no signal from inside, it
/// ignores SIGCHLD so that the kernel reaps orphans, and it keeps one useless capability so that no command can trace
/// it.
class Bubblewrap {
 public:
  /// An empty `program` means the first of the usual ones that works. With `host_user`, that is whom `sandbox_user`
  /// stands for on the host, rather than this process's user. With `host_network`, it has no network namespace of its
  /// own. Throws SandboxUnavailableError with the cause and the remedy. Bubblewrap is still at work when this returns.
  PADDOCK_INLINE Bubblewrap(const std::filesystem::path& program, std::optional<std::uint32_t> host_user,
                            bool host_network);
  Bubblewrap(const Bubblewrap&) = delete;
  Bubblewrap& operator=(const Bubblewrap&) = delete;

  /// Returns when every process is gone. Commands are children of this process, and must have been reaped.
  PADDOCK_INLINE ~Bubblewrap();

  /// Waits until bubblewrap has made its mounts, and throws as the constructor does. Call it once, before those below.
  PADDOCK_INLINE void await_ready();

  [[nodiscard]] bool alive() const { return !await_exit(init_, 0); }

  /// A pidfd of its pid 1.
  [[nodiscard]] const Fd& init() const { return init_; }
  [[nodiscard]] const Fd& root() const { return root_; }

  /// Moves the calling process, which `run_in_child` made, into some of its namespaces.
  void enter(Namespaces namespaces) const { enter_namespaces(init_, namespaces); }

 private:
  /// Takes a step with the current program. If that fails, it moves on to the next and returns false. After the last,
  /// it throws the error of the first.
  PADDOCK_INLINE bool attempt(const std::function<void()>& step);
  PADDOCK_INLINE void start();
  PADDOCK_INLINE void open_root();
  PADDOCK_INLINE void end();

  std::vector<std::string> programs_;  // those still to try, from the current one
  std::exception_ptr first_error_;
  const std::optional<std::uint32_t> host_user_;
  const bool host_network_;
  std::optional<Child> monitor_;
  Fd lifeline_;
  int init_pid_ = -1;
  Fd init_;
  Fd root_;
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/backends/isolated/bubblewrap.ipp>
#endif
