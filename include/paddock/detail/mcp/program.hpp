#pragma once

#include <csignal>
#include <cstdlib>
#include <map>
#include <optional>
#include <string>
#include <system_error>

#include <paddock/detail/mcp/fault.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/launch.hpp>
#include <paddock/mcp/options.hpp>

namespace paddock::detail::mcp {

/// A server's process group, which does not outlive this process however that ends.
///
/// A shell waits on a pipe that only this process holds, and ends the group when the pipe closes. The kernel's own
/// signal on a parent's death would miss grandchildren, such as what `npx` starts, and come when a mere thread ends.
class Program {
 public:
  /// Throws UserError if it cannot be started.
  explicit Program(const McpStdio& plan) try : watchdog_(start_watchdog()), child_(start(plan)) {
    write_all(lifeline_.writer, std::to_string(child_.pid()) + "\n");
    for (const Fd* end : {&input_.writer, &output_.reader, &errors_.reader}) os::set_nonblocking(*end);
    for (Fd* end : {&input_.reader, &output_.writer, &errors_.writer}) *end = Fd();
  } catch (const std::system_error& error) {
    throw UserError(concat({"the MCP server's program '", plan.command.front(), "' did not start: ", error.what()}));
  }
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program() { child_.signal_group(SIGKILL); }

  [[nodiscard]] Fd& input() { return input_.writer; }
  [[nodiscard]] Fd& output() { return output_.reader; }
  [[nodiscard]] Fd& errors() { return errors_.reader; }
  /// Polls readable once it has exited.
  [[nodiscard]] const Fd& exit() const { return child_.handle(); }

  /// Closes its input, and then signals it, until it has gone. Gives the exit code if it needed no signal.
  std::optional<int> end() {
    constexpr int patience_ms = 1000;
    input_.writer = Fd();
    const bool willing = await_exit(child_.handle(), patience_ms);
    if (!willing) {
      child_.signal_group(SIGTERM);
      await_exit(child_.handle(), patience_ms);
    }
    child_.signal_group(SIGKILL);
    watchdog_.reset();  // before the group's number is free for another
    const auto code = child_.wait();
    return willing ? code : std::nullopt;
  }

 private:
  Child start_watchdog() const {
    const Fd null = os_check(os::open("/dev/null", Open::write), "cannot open /dev/null");
    return launch(
        {.argv = {"/bin/sh", "-c", "read group || exit; read _; kill -TERM -$group && sleep 1 && kill -KILL -$group"},
         .env = {{"PATH", "/usr/bin:/bin"}},
         .descriptors = {lifeline_.reader.get(), null.get(), null.get()}});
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

  Pipe lifeline_ = make_pipe();
  Pipe input_ = make_pipe();
  Pipe output_ = make_pipe();
  Pipe errors_ = make_pipe();
  std::optional<Child> watchdog_;
  Child child_;
};

}  // namespace paddock::detail::mcp
