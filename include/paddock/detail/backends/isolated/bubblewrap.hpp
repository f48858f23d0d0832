#pragma once

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include <paddock/backends/limits.hpp>
#include <paddock/core/json.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/launch.hpp>
#include <paddock/detail/platform/mount.hpp>
#include <paddock/detail/platform/sockets.hpp>
#include <paddock/detail/platform/streams.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/detail/platform/user_namespaces.hpp>
#include <paddock/sandbox/error.hpp>

namespace paddock::detail {

/// The user and group id that commands see as their own.
inline constexpr std::uint32_t sandbox_user = 1000;

/// These host folders are mounted read-only if they exist.
inline constexpr std::array<std::string_view, 7> system_folders{"/usr",   "/bin",   "/sbin",  "/lib",
                                                                "/lib32", "/lib64", "/libx32"};

inline constexpr std::string_view bubblewrap_install_remedy =
    "Install the package bubblewrap, as with `sudo apt-get install bubblewrap`.";

/// Returns the programs to try, in order: `chosen` alone if it is set, else those on the PATH and the one that the
/// build found. The system's own comes first, since an AppArmor profile names only that one.
inline std::vector<std::string> bubblewrap_candidates(const std::filesystem::path& chosen) {
  if (!chosen.empty()) return {std::filesystem::absolute(chosen)};
  constexpr const char* system = "/usr/bin/bwrap";
  const char* variable = std::getenv("PATH");
  auto paths = program_candidates("bwrap", variable != nullptr ? variable : "/usr/bin:/bin");
#ifdef PADDOCK_BWRAP_PATH
  paths.insert(paths.begin(), {system, PADDOCK_BWRAP_PATH});
#endif
  std::vector<std::string> programs;
  for (const std::string& path : paths) {
    // Skip relative folders in the PATH, since the working folder may be untrusted.
    if (!path.starts_with('/') || !os::can_execute(path)) continue;
    const auto is_same = [&](const std::string& other) {
      std::error_code missing;
      return std::filesystem::equivalent(path, other, missing);
    };
    if (std::ranges::none_of(programs, is_same))
      programs.insert(is_same(system) ? programs.begin() : programs.end(), path);
  }
  return programs;
}

/// An isolated sandbox cannot start on this machine.
class IsolationError : public SandboxUnavailableError {
 public:
  IsolationError(std::string_view cause, std::string_view remedy)
      : SandboxUnavailableError(
            concat({"cannot start an isolated sandbox: ", cause, ". ", remedy, remedy.ends_with('\n') ? "" : " ",
                    "To run commands with no isolation at all, choose UnixLocal."})) {}
};

class AppArmorError : public IsolationError {
 public:
  AppArmorError(std::string_view cause, const std::string& program) : IsolationError(cause, apparmor_remedy(program)) {}
};

[[noreturn]] inline void refuse_isolation(std::string_view cause, std::string_view remedy) {
  throw IsolationError(cause, remedy);
}

/// Chooses the remedy by the `code` of the call that failed.
[[noreturn]] inline void refuse_isolation(std::string_view cause, std::error_code code, const std::string& program) {
  if (code == std::errc::function_not_supported) refuse_isolation(cause, "Isolated needs Linux 5.12 or later.");
  if (code == std::errc::too_many_files_open || code == std::errc::too_many_files_open_in_system) {
    refuse_isolation(cause, "Close sandboxes that are done, or raise `ulimit -n`.");
  }
  if (apparmor_restricts_user_namespaces()) throw AppArmorError(cause, program);
  refuse_isolation(cause, user_namespace_remedy);
}

inline std::vector<std::string> bubblewrap_arguments(std::string program, bool host_network) {
  std::vector<std::string> words{std::move(program)};
  const auto add = [&](std::initializer_list<std::string_view> more) {
    words.insert(words.end(), more.begin(), more.end());
  };
  add({"--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup"});
  if (!host_network) add({"--unshare-net"});
  add({"--hostname", "sandbox", "--as-pid-1", "--cap-drop", "ALL", "--cap-add", "CAP_BLOCK_SUSPEND"});
  add({"--userns-block-fd", "3", "--info-fd", "4"});
  for (const auto folder : system_folders) {
    std::error_code not_a_link;
    const std::string target = std::filesystem::read_symlink(folder, not_a_link);
    add({not_a_link ? "--ro-bind-try" : "--symlink", not_a_link ? folder : std::string_view(target), folder});
  }
  add({"--proc", "/proc", "--dev", "/dev", "--chmod", "1777", "/dev/shm", "--perms", "1777", "--tmpfs", "/tmp"});
  add({"--chdir", "/", "--", "/usr/bin/env", "--ignore-signal=CHLD", "/bin/cat"});
  return words;
}

/// The byte that `cat` sends back, and that no message of bubblewrap holds.
inline constexpr char bubblewrap_echo = '\0';

/// Reads until the byte `last` arrives or the stream ends.
inline std::string await_bubblewrap(const Fd& from, char last) {
  constexpr std::size_t most = 4096;
  std::string text;
  while (text.find(last) == std::string::npos && text.size() < most) {
    std::array watched{os::PollItem{from.get()}};
    if (os::poll_through_signals(watched, static_cast<int>(limits::isolated_start_time.count())) != os::Polled::ready) {
      refuse_isolation("bubblewrap gave no answer within a minute", "See whether `bwrap --ro-bind / / true` works.");
    }
    std::array<char, most> buffer{};
    const std::size_t count = os::read(from, buffer).value_or(0);
    if (count == 0) break;
    text.append(buffer.data(), count);
  }
  return text;
}

/// bubblewrap exits with the same status for every failure, so only its output tells them apart.
[[noreturn]] inline void refuse_with_bubblewrap_output(std::string output, const std::string& program) {
  output.erase(output.find_last_not_of(".\n") + 1);
  const std::string cause = output.empty() ? "bubblewrap exited without printing an error" : printable(output);
  const auto mentions = [&](std::string_view text) { return output.find(text) != std::string::npos; };
  if (mentions("ignore-signal"))
    refuse_isolation(cause, "Isolated needs `env` from GNU coreutils 8.31 or later in /usr/bin.");
  if (mentions("Unknown option")) refuse_isolation(cause, "Isolated needs bubblewrap 0.5 or later.");
  for (const std::errc code : {std::errc::function_not_supported, std::errc::too_many_files_open}) {
    if (mentions(std::make_error_code(code).message())) refuse_isolation(cause, std::make_error_code(code), program);
  }
  // Without capabilities in its namespace, bubblewrap fails at the first of these that it tries.
  if (mentions("RTM_NEWADDR") || mentions("uid map: Permission denied")) throw AppArmorError(cause, program);
  refuse_isolation(cause, std::error_code(), program);
}

/// Writing the maps here keeps the sandbox in one user namespace; bubblewrap by itself would nest a second.
inline void map_sandbox_users(int pid, std::optional<std::uint32_t> host_user) {
  const auto map = [&](std::uint32_t own) {
    const std::string user = concat({std::to_string(sandbox_user), " ", std::to_string(host_user.value_or(own)), " 1"});
    return host_user ? concat({"0 ", std::to_string(own), " 1\n", user}) : user;
  };
  write_process_file(pid, "uid_map", map(os::user_id()));
  if (!host_user) write_process_file(pid, "setgroups", "deny");
  write_process_file(pid, "gid_map", map(os::group_id()));
}

/// A live set of namespaces that holds the system folders, /proc, /dev and /tmp, and no command yet. Every process in
/// it is killed when this object is destroyed or this process dies.
///
/// Its pid 1 is `cat`, reading a socket that only this process holds. As pid 1 it takes no signal from inside, it
/// ignores SIGCHLD so that the kernel reaps orphans, and it keeps one useless capability so that no command can trace
/// it.
class Bubblewrap {
 public:
  /// An empty `program` means the first of the usual ones that works. If `host_user` is set, `sandbox_user` maps to it
  /// on the host, rather than to this process's user. With `host_network`, it has no network namespace of its own.
  /// Throws SandboxUnavailableError with the cause and the remedy. Bubblewrap is still starting when this returns.
  Bubblewrap(const std::filesystem::path& program, std::optional<std::uint32_t> host_user, bool host_network)
      : programs_(bubblewrap_candidates(program)), host_user_(host_user), host_network_(host_network) {
    if (programs_.empty()) refuse_isolation("bubblewrap (bwrap) is not on the PATH", bubblewrap_install_remedy);
    while (!try_program([&] { start(); })) continue;
  }

  Bubblewrap(const Bubblewrap&) = delete;
  Bubblewrap& operator=(const Bubblewrap&) = delete;

  /// Returns when every process is gone. Commands are children of this process, and must have been reaped.
  ~Bubblewrap() { end(); }

  /// Waits until bubblewrap has made its mounts, and throws as the constructor does. Call it once, before those below.
  void await_ready() {
    while (!try_program([&] { open_root(); })) {
      while (!try_program([&] { start(); })) continue;
    }
  }

  [[nodiscard]] bool alive() const { return !await_exit(init_, 0); }

  /// A pidfd of its pid 1.
  [[nodiscard]] const Fd& init() const { return init_; }
  [[nodiscard]] const Fd& root() const { return root_; }

  /// Moves the calling process, which `run_in_child` made, into some of its namespaces.
  void enter(Namespaces namespaces) const { enter_namespaces(init_, namespaces); }

 private:
  /// Runs `step` with the current candidate program. If it fails, moves on to the next candidate and returns false.
  /// When no candidate is left, throws the first error.
  bool try_program(const std::function<void()>& step) {
    try {
      try {
        step();
        return true;
      } catch (const std::system_error& error) {
        refuse_isolation(error.what(), error.code(), programs_.front());
      }
    } catch (...) {
      if (!first_error_) first_error_ = std::current_exception();
    }
    end();
    programs_.erase(programs_.begin());
    if (programs_.empty()) std::rethrow_exception(first_error_);
    return false;
  }

  void start() {
    auto [ours, theirs] = os::make_socket_pair();
    control_socket_ = std::move(ours);
    Pipe info = make_pipe();
    const std::string& path = programs_.front();
    try {
      // Bubblewrap gets both ends of the pipe. Otherwise, if its write failed because this process had died, its child
      // would wait for ever.
      const int socket = theirs.get();
      monitor_.emplace(launch({.argv = bubblewrap_arguments(path, host_network_),
                               .descriptors = {socket, socket, socket, socket, info.writer.get(), info.reader.get()}}));
    } catch (const LaunchError& error) {
      if (error.step != LaunchError::Step::execute) refuse_isolation(error.what(), "Fix that, and try again.");
      refuse_isolation(concat({"cannot run bubblewrap at '", printable(path), "': ", error.code().message()}),
                       "Install the package bubblewrap, or correct the `bubblewrap` option.");
    }
    theirs = Fd();
    info.writer = Fd();

    const Json report = Json::parse(await_bubblewrap(info.reader, '}'), nullptr, false);
    if (!member(report, "child-pid").is_number_integer()) {
      refuse_with_bubblewrap_output(await_bubblewrap(control_socket_, bubblewrap_echo), path);
    }
    init_pid_ = member(report, "child-pid").get<int>();
    init_ = open_process(init_pid_);
    os_check(init_.get(), "cannot watch the sandbox");
    map_sandbox_users(init_pid_, host_user_);

    // The first byte unblocks bubblewrap.
    constexpr std::array<char, 2> bytes{'\n', bubblewrap_echo};
    os::send(control_socket_.get(), {bytes.data(), bytes.size()});
  }

  void open_root() {
    std::string output = await_bubblewrap(control_socket_, bubblewrap_echo);
    if (output.find(bubblewrap_echo) == std::string::npos)
      refuse_with_bubblewrap_output(std::move(output), programs_.front());
    const std::string root = concat({"/proc/", std::to_string(init_pid_), "/root"});
    root_ = os_check(os::open(root, Open::path | Open::directory), "cannot open the sandbox's root");
  }

  void end() {
    root_ = Fd();
    if (!monitor_) return;
    if (init_) {
      kill_process(init_);
      control_socket_ = Fd();  // if its users could not be mapped, bubblewrap is still waiting to read from it
      monitor_->wait();        // bubblewrap exits once it has reaped pid 1, which is the last to go
      await_exit(init_, -1);
    } else {
      monitor_->signal_group(SIGKILL);
    }
    monitor_.reset();
    init_ = Fd();
  }

  std::vector<std::string> programs_;  // the remaining candidates, starting with the current one
  std::exception_ptr first_error_;
  const std::optional<std::uint32_t> host_user_;
  const bool host_network_;
  std::optional<Child> monitor_;
  Fd control_socket_;
  int init_pid_ = -1;
  Fd init_;
  Fd root_;
};

}  // namespace paddock::detail
