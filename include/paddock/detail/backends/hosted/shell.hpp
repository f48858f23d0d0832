#pragma once

#include <atomic>
#include <concepts>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/backends/hosted/machine.hpp>
#include <paddock/detail/backends/hosted/frames.hpp>
#include <paddock/detail/backends/hosted/retry.hpp>
#include <paddock/detail/backends/remote/script_text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/io/timer.hpp>

// Shell scripts in a hosted sandbox. Providers carry only text, so any other bytes go as base64 or as files.
namespace paddock::detail::hosted {

using remote::word;

/// Runs `work`. The start of its output comes back as text, and the rest is left in numbered files. The last line has
/// their count, and the standard error of `work`, followed by its exit status.
inline constexpr std::string_view call_script = R"sh(
exec 2>&1 4>&1 </dev/null; export LC_ALL=C; umask 022; echo; echo @begin
deliver() {
  dd bs="$start" count=1 iflag=fullblock status=none | base64 -w 4000
  split -a 6 -d -b "$part" - "$rest." || echo @full
}
fault=$({ { work 2>&5 4>&- 5>&-; echo " $?" >&5; } | deliver >&4; } 5>&1 | tail -c 2000 | base64 -w 0)
set -- "$rest".*; [ -e "$1" ] || shift
echo "@end $# $fault"
)sh";

/// Enters the folder `$1`, even if a command has removed its permissions.
inline constexpr std::string_view enter_folder_script = R"sh(
[ -r "$1" ] && [ -x "$1" ] || chmod u+rwx "$1" 2>/dev/null; set -e; cd "$1"; shift
)sh";

/// Runs scripts in one sandbox's workspace. Thread-safe.
class Shell {
 public:
  enum class Effect : std::uint8_t { preparing, repeatable, once };

  /// The result of a script. Its output is fetched as it is read.
  class Reply : public ScriptOutcome {
   public:
    /// Until the script has answered, this assumes that it left files behind.
    explicit Reply(Shell& shell) : ScriptOutcome{.parts = 1}, shell_(shell), rest_(shell.scratch_file()) {}
    Reply(const Reply&) = delete;
    Reply& operator=(const Reply&) = delete;
    ~Reply() {
      if (parts > 0) ignoring_errors([&] { shell_.remove_later(rest_); });
    }

    /// Returns the next piece, which is valid until the next call, or an empty one at the end.
    std::string_view read() {
      if (!std::exchange(begun_, true)) return start;
      if (next_ == parts) return {};
      start = shell_.checking_expiry([&] { return shell_.machine->download(part_name(rest_, next_)); });
      ++next_;
      return start;
    }

    /// Later errors are only consequences of the first.
    [[nodiscard]] std::string_view first_error() const { return std::string_view(errors).substr(0, errors.find('\n')); }

   private:
    friend Shell;
    Shell& shell_;
    std::string rest_;
    std::size_t next_ = 0;
    bool begun_ = false;
  };

  Shell(std::shared_ptr<Machine> sandbox, std::string_view name, HostedOptions settings)
      : machine(std::move(sandbox)), provider(name), options(std::move(settings)) {}

  const std::shared_ptr<Machine> machine;
  const std::string provider;
  const HostedOptions options;

  [[nodiscard]] bool gone() const { return gone_; }
  [[nodiscard]] bool closed() const { return closed_; }
  void close() { closed_ = true; }

  [[nodiscard]] std::string scratch_file() const { return machine->scratch() + '/' + remote::temporary_name(); }

  [[nodiscard]] SandboxGoneError gone_error() const {
    return SandboxGoneError{concat({"the sandbox on ", provider, " has expired or was deleted"})};
  }

  [[noreturn]] void throw_gone() {
    gone_ = true;
    throw gone_error();
  }

  /// Calls the provider. Providers report an expired sandbox in different ways, so after a refusal this asks
  /// whether the sandbox still runs.
  template <std::invocable Action>
  std::invoke_result_t<Action> checking_expiry(const Action& action) {
    if (closed_) throw SandboxUnavailableError("the sandbox is closed");
    if (gone_) throw_gone();
    try {
      return action();
    } catch (const HostedError& error) {
      bool alive = true;
      if (error.kind() == ErrorKind::refused || error.kind() == ErrorKind::unknown_outcome) {
        ignoring_errors([&] { alive = machine->alive(StopScope({}, limits::hosted_urgent_time).token()); });
      }
      if (!alive) throw_gone();
      throw;
    }
  }

  /// Uploads bytes, and returns a command that prints them. That command works only once.
  std::string stage(const ByteSource& source) {
    const std::string file = scratch_file();
    std::string pending;
    std::size_t parts = 0;
    const auto send = [&] {
      checking_expiry([&] { machine->upload(part_name(file, parts++), pending); });
      pending.clear();
    };
    try {
      source([&](std::string_view bytes) {
        while (!bytes.empty()) {
          if (pending.size() == limits::hosted_part_bytes) send();
          const auto piece = bytes.substr(0, limits::hosted_part_bytes - pending.size());
          pending += piece;
          bytes.remove_prefix(piece.size());
        }
      });
      if (parts == 0 && pending.size() <= (machine->takes_input() ? carried_bytes : inline_bytes / 4))
        return concat({"{ echo ", to_base64(pending), " | base64 -d; }"});
      send();
    } catch (...) {
      remove_later(file);
      throw;
    }
    return concat({"{ cat ", file, ".* || :; rm -f ", file, ".*; }"});
  }

  /// A command line that runs `script`. With `as_file` the line is short, and no log of commands shows the script.
  std::string command_for(std::string script, bool as_file) {
    if (const std::lock_guard lock(mutex_); !files_to_remove_.empty())
      script.insert(0, concat({"rm -f", std::exchange(files_to_remove_, {}), "\n"}));
    if (!as_file && script.size() <= inline_bytes)
      return concat({"/bin/sh -c \"$(echo ", to_base64(script), " | base64 -d)\""});
    if (script.size() > limits::hosted_part_bytes) {
      script = concat({"eval \"$(", stage([&](const ByteSink& sink) { sink(script); }), ")\""});
    }
    const std::string file = scratch_file();
    checking_expiry([&] { machine->upload(file, concat({"rm -f ", file, "\n", script})); });
    return "/bin/sh " + file;
  }

  /// Runs `script` under `set -e`, in the workspace unless another folder is given. Where the provider hides expiry, a
  /// sandbox that lacks its workspace is gone.
  std::unique_ptr<Reply> call(std::string_view script, Effect effect, std::string_view folder = {}) {
    return run_with_retries(effect, "a change to files", [&] { return run(script, effect, folder, {}); });
  }

  /// Runs a script that sends signals. It does not wait for a connection that has gone silent, but tries another.
  void signal(std::string_view script, Effect effect) {
    run_with_retries(effect, "an interruption", [&] {
      try {
        return run(script, effect, "/", StopScope({}, limits::hosted_urgent_time).token());
      } catch (const CancelledError&) {
        throw HostedError(ErrorKind::unknown_outcome,
                          concat({provider, " did not confirm a signal within ",
                                  std::to_string(limits::hosted_urgent_time.count()), " s"}));
      }
    });
  }

 private:
  static constexpr std::size_t inline_bytes = 24 * limits::kib;
  /// How much is sent or received without a file, if the provider takes input.
  static constexpr std::size_t carried_bytes = limits::hosted_part_bytes / 4;
  static constexpr int no_workspace = 99;

  template <std::invocable Attempt>
  std::unique_ptr<Reply> run_with_retries(Effect effect, std::string_view what, const Attempt& attempt) {
    if (effect != Effect::once) return retrying(options, {ErrorKind::unknown_outcome}, {}, attempt);
    try {
      return attempt();
    } catch (const HostedError& error) {
      if (error.kind() != ErrorKind::unknown_outcome) throw;
      throw CommandLostError(concat({what, " may or may not have been made: ", error.what()}));
    }
  }

  std::unique_ptr<Reply> run(std::string_view script, Effect effect, std::string_view folder,
                             const std::stop_token& stop) {
    auto reply = std::make_unique<Reply>(*this);
    const std::size_t start_bytes = machine->takes_input() ? carried_bytes : 64 * limits::kib;
    // The braces ensure that no part of a truncated script runs.
    const std::string text =
        concat({"{ start=", std::to_string(start_bytes), " part=", std::to_string(limits::hosted_part_bytes),
                " rest=", reply->rest_, "\nwork() (\n[ -d",
                word(effect == Effect::preparing || !machine->hides_expiry() ? "/" : options.root), " ] || exit ",
                std::to_string(no_workspace), "\nset --", word(folder.empty() ? options.root : folder),
                enter_folder_script, script, "\n)", call_script, "}"});
    const bool as_input = machine->takes_input() && text.size() > inline_bytes;
    const std::string command = as_input ? R"sh(eval "$(cat)")sh" : command_for(text, false);
    static_cast<ScriptOutcome&>(*reply) =
        checking_expiry([&] { return parse(machine->run(command, as_input ? text : std::string_view(), stop)); });
    if (reply->status == no_workspace) throw_gone();
    return reply;
  }

  static std::string part_name(const std::string& file, std::size_t index) {
    return concat({file, ".", std::to_string(1'000'000 + index).substr(1)});
  }

  /// The next script removes the file's parts, which saves a request.
  void remove_later(const std::string& file) {
    const std::lock_guard lock(mutex_);
    files_to_remove_ += concat({" ", file, ".*"});
  }

  [[nodiscard]] ScriptOutcome parse(std::string_view text) const {
    if (auto outcome = ScriptOutcome::parse(text)) return *std::move(outcome);
    throw HostedError(
        ErrorKind::unknown_outcome,
        concat({"a script on ", provider, " did not finish. It said: ", printable(abridge(ascii::trim(text), 300))}));
  }

  std::atomic<bool> gone_ = false;
  std::atomic<bool> closed_ = false;
  std::mutex mutex_;
  std::string files_to_remove_;
};

}  // namespace paddock::detail::hosted
