#pragma once

#include <cstdint>
#include <functional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/backends/hosted/error.hpp>
#include <paddock/backends/hosted/limits.hpp>
#include <paddock/sandbox/driver.hpp>
#include <paddock/sandbox/network.hpp>

// The interface that a hosted provider implements. Everything else is in `Backend`.
namespace paddock::detail::hosted {

struct Order {
  /// Random hexadecimal digits, which the provider must keep with the sandbox, as its name or a label.
  std::string tag{};
  std::vector<std::uint16_t> ports{};

  [[nodiscard]] std::string name() const { return "paddock-" + tag; }
};

/// Sends input to a terminal. It owns what it needs, since it may be called after the terminal has closed.
using Keyboard = std::function<void(std::string_view, const std::stop_token&)>;

/// One sandbox, as its provider's protocol shows it. After `create` or `resume`, many threads may call it at once.
///
/// A `command` is one line of ASCII for a POSIX shell, of at most 33 KiB. Failures are HostedErrors or CancelledError.
/// A method makes each request through `requesting`, and so never starts a sandbox or a command twice.
class Machine {
 public:
  virtual ~Machine() = default;

  /// Letters, digits, '-' and '_'. Empty until the provider has named the sandbox.
  [[nodiscard]] virtual std::string id() const = 0;

  /// Returns once commands can run. If it throws, the caller calls `destroy`.
  virtual void create(const std::stop_token& stop) = 0;

  /// Opens a sandbox that is paused or still runs. Returns false, and changes nothing, unless one with this id is there
  /// and has the order's tag.
  virtual bool resume(const std::string& id, const std::stop_token& stop) = 0;

  /// Keeps the files at the lowest cost. It does nothing if the provider cannot pause.
  virtual void pause() = 0;

  /// Deletes the sandbox if it exists. Without an id, it looks for the tag.
  virtual void destroy() = 0;

  /// Whether the sandbox still runs. This is asked after a request has been refused.
  virtual bool alive(const std::stop_token& stop) = 0;

  /// Whether the provider silently replaces an expired sandbox with a new one.
  [[nodiscard]] virtual bool hides_expiry() const { return false; }

  /// Postpones the expiry by the `time` that has passed since the last call, or to a whole lifetime from now.
  virtual void keep_alive(Duration time) = 0;

  /// Runs a command with no input, and gives its standard output, which is ASCII, to `sink` as it comes. Returns at the
  /// command's end. Its exit status and standard error are of no interest.
  virtual void stream(const std::string& command, const ByteSink& sink, const std::stop_token& stop) = 0;

  /// Like `stream`, for less than 100 KiB of output. Override it where that takes fewer requests.
  virtual std::string run(const std::string& command, std::string_view /*input*/, const std::stop_token& stop) {
    std::string output;
    stream(command, collecting(output), stop);
    return output;
  }

  /// Whether `run` takes input, of any bytes and any length. Its output may then fill a part.
  [[nodiscard]] virtual bool takes_input() const { return false; }

  /// Runs a command on a terminal, and gives what that shows to `sink`. It calls `opened` before `sink`, and hangs up
  /// when `stop` is triggered. A shell's prompt and echo before the command's output do no harm.
  virtual void terminal(const std::string& command, Terminal size, const std::function<void(Keyboard)>& opened,
                        const ByteSink& sink, const std::stop_token& stop) = 0;

  /// The folder that `upload` and `download` use. Commands must be able to remove files from it.
  [[nodiscard]] virtual std::string scratch() const { return "/var/tmp"; }

  /// These transfer a whole file, which may be slightly larger than `limits::hosted_part_bytes`. No character of `path`
  /// needs escaping.
  virtual void upload(const std::string& path, std::string_view bytes) = 0;
  virtual std::string download(const std::string& path) = 0;

  /// The address of one of the order's ports. This is never called concurrently.
  virtual PortAddress address(std::uint16_t port) = 0;

 protected:
  static ByteSink collecting(std::string& output) {
    return [&output](std::string_view text) {
      if (output.size() < limits::hosted_part_bytes) output += text;
    };
  }
};

}  // namespace paddock::detail::hosted
