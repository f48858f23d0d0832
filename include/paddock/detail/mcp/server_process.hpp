#pragma once

#include <csignal>
#include <cstdlib>
#include <map>
#include <optional>
#include <string>
#include <system_error>

#include <paddock/detail/mcp/request_error.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/launch.hpp>
#include <paddock/mcp/options.hpp>

namespace paddock::detail::mcp {

/// A server's process group, which ends with this process even after a crash.
///
/// A watchdog shell waits on a pipe that only this process holds, and kills the group when the pipe closes.
/// PR_SET_PDEATHSIG would miss grandchildren, such as those that `npx` starts, and would fire when a thread ends.
class ServerProcess {
 public:
  /// Throws UserError if it cannot be started.
  explicit ServerProcess(const McpStdio& plan) try : watchdog_(start_watchdog()), child_(start(plan)) {
    write_all(watchdog_pipe_.writer, std::to_string(child_.pid()) + "\n");
    for (const Fd* end : {&input_.writer, &output_.reader, &errors_.reader}) os::set_nonblocking(*end);
    for (Fd* end : {&input_.reader, &output_.writer, &errors_.writer}) *end = Fd();
  } catch (const std::system_error& error) {
    throw UserError(concat({"the MCP server's program '", plan.command.front(), "' did not start: ", error.what()}));
  }
  ServerProcess(const ServerProcess&) = delete;
  ServerProcess& operator=(const ServerProcess&) = delete;
  ~ServerProcess() { child_.signal_group(SIGKILL); }

  [[nodiscard]] Fd& input() { return input_.writer; }
  [[nodiscard]] Fd& output() { return output_.reader; }
  [[nodiscard]] Fd& errors() { return errors_.reader; }
  /// This descriptor becomes readable when the process exits.
  [[nodiscard]] const Fd& exit() const { return child_.handle(); }

  /// Closes the process's input, and then signals it until it exits. Returns the exit code if no signal was needed.
  std::optional<int> end() {
    constexpr int grace_ms = 1000;
    input_.writer = Fd();
    const bool exited = await_exit(child_.handle(), grace_ms);
    if (!exited) {
      child_.signal_group(SIGTERM);
      await_exit(child_.handle(), grace_ms);
    }
    child_.signal_group(SIGKILL);
    watchdog_.reset();  // This must happen before the group's id can be reused.
    const auto code = child_.wait();
    return exited ? code : std::nullopt;
  }

 private:
  Child start_watchdog() const {
    const Fd null = os_check(os::open("/dev/null", Open::write), "cannot open /dev/null");
    return launch(
        {.argv = {"/bin/sh", "-c", "read group || exit; read _; kill -TERM -$group && sleep 1 && kill -KILL -$group"},
         .env = {{"PATH", "/usr/bin:/bin"}},
         .descriptors = {watchdog_pipe_.reader.get(), null.get(), null.get()}});
  }

  Child start(const McpStdio& plan) const {
    std::map<std::string, std::string> env = plan.env;
    for (const auto& [name, secret] : plan.secrets) env[name] = secret.reveal();
    for (const char* name : {"HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER"}) {
      if (const char* value = std::getenv(name)) env.emplace(name, value);
    }
    env.emplace("PATH", "/usr/local/bin:/usr/bin:/bin");
    return launch({.argv = plan.command,
                   .env = std::move(env),
                   .descriptors = {input_.reader.get(), output_.writer.get(), errors_.writer.get()},
                   .cwd = plan.cwd});
  }

  Pipe watchdog_pipe_ = make_pipe();
  Pipe input_ = make_pipe();
  Pipe output_ = make_pipe();
  Pipe errors_ = make_pipe();
  std::optional<Child> watchdog_;
  Child child_;
};

}  // namespace paddock::detail::mcp
