#pragma once

#include <cerrno>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <stop_token>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include <paddock/detail/backends/hosted/shell.hpp>
#include <paddock/detail/backends/remote/process.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/detail/workspace/host_folder.hpp>
#include <paddock/sandbox/path.hpp>

namespace paddock::detail::hosted {

// The script that wraps a command. No provider by itself can kill a command's descendants, tell the end of a command
// from the end of its output, and carry arbitrary bytes. This script does all three in the same way on each.
//
// A command and its descendants carry a mark, both in a variable and as their limit on file locks, which is inherited
// and which Linux never enforces. The script reports through notes that it puts in the command's output.

/// `launch` is the command. Its exit status is noted on both streams, after all that it wrote.
inline constexpr std::string_view job_functions = R"sh(
trap : INT QUIT
supervise() {
  trap : INT QUIT
  exec 5>&2 2>/dev/null
  (
    [ -d "$paddock_root" ] || { paddock_note gone; exit; }
    [ -x "$paddock_root" ] || command -p chmod u+rwx "$paddock_root"
    cd "$paddock_root" && cd -P "$paddock_cwd" || { paddock_note missing; exit; }
    ulimit -x "$paddock_mark" || ulimit -w "$paddock_mark"
    [ ! -e "$paddock_cancel" ] || { rm -f "$paddock_cancel"; exit 137; }
    exec 2>&5 3>&- 4>&- 5>&-; paddock_note started; launch
  )
  set -- "$? $paddock_end"; paddock_note "$1"; paddock_note "$1" >&5
}
)sh";

/// Turns both streams into lines of base64 that are short enough to share a pipe. One `dd` takes all that a pipe holds,
/// so it never splits a note. After the last note, `cat` stays to take what background processes write.
inline constexpr std::string_view relay_functions = R"sh(
relay() {
  while lines=$(dd bs=1M count=1 status=none | base64 -w 960) && [ -n "$lines" ]; do
    for line in $lines; do echo "@$1$line"; done
    case $lines in *"$paddock_sign"*) exec setsid -f cat >/dev/null 2>&1 3>&- 4>&- ;; esac
  done
}
relayed() { echo; { { supervise 2>&1 >&3 | relay e >&4; } 3>&1 | relay o; } 4>&1 | cat; }
feed() { while read -r line && [ "$line" != . ]; do echo "$line" | base64 -d || break; done; }
heartbeat() { while sleep 20 >/dev/null 2>&1; do echo; done; }
)sh";

/// Every mark has this prefix, so that one pattern finds the commands that an earlier session left running.
inline constexpr std::string_view mark_prefix = "7331";
inline std::string any_mark_pattern() { return concat({mark_prefix, "[0-9]{12}"}); }

/// Signals the processes whose mark matches the pattern. KILL is repeated until no new process appears.
inline std::string signal_script(std::string_view mark, std::string_view signal) {
  return concat({"mark=", word(mark).substr(1), " signal=", signal, R"sh( seen=' ' fresh=yes
while [ -n "$fresh" ]; do
  fresh=
  for file in $(grep -lasE "^Max file locks +$mark |PADDOCK_MARK=$mark" /proc/[0-9]*/limits /proc/[0-9]*/environ); do
    id=${file#/proc/}; id=${id%/*}
    case $seen in *" $id "*) continue ;; esac
    seen="$seen$id "; kill -s "$signal" "$id" 2>/dev/null || :
    [ "$signal" != KILL ] || fresh=yes
  done
done)sh"});
}

/// The shell command that starts the program with its variables and its mark.
inline std::string launch_command(const Command& command, const std::string& mark) {
  std::string line =
      concat({command.terminal ? "" : "setsid ", "env LANG=C.UTF-8 TERM=", command.terminal ? "xterm" : "dumb"});
  for (const auto& [name, value] : command.env) line += word(concat({name, "=", value}));
  line += " PADDOCK_MARK=" + mark;
  // `env` would take a program whose name has an equals sign for a variable.
  if (ascii::contains(command.argv.front(), "=")) line += R"( /bin/sh -c 'exec "$0" "$@"')";
  for (const auto& argument : command.argv) line += word(argument);
  return command.merge_output ? line + " 2>&1" : line;
}

/// One command in a hosted sandbox. An interactive command runs behind the provider's terminal, because that is the
/// only channel for input that every provider has. Without `Command::terminal`, the command itself sees only pipes.
class HostedProcess final : public remote::Process {
 public:
  HostedProcess(std::shared_ptr<Shell> shell, const Command& command, std::shared_ptr<ProcessListener> listener)
      : Process(command, command.interactive ? command.input : "", std::move(listener)),
        shell_(std::move(shell)),
        cwd_(command.cwd) {
    set_open(Stream::out, false);
  }

  ~HostedProcess() override { stop_.request_stop(); }

  /// Returns once the command carries its mark, so that a kill cannot miss it.
  void start(const Command& command) {
    std::string input;
    if (!interactive() && !command.input.empty())
      input = shell_->stage([&](const ByteSink& sink) { sink(command.input); });
    // Variables and input may hold secrets, and providers show command lines in their dashboards.
    std::string line =
        shell_->command_for(script_for(command, input), interactive() || !command.env.empty() || !input.empty());
    reader_ = std::jthread([this, line = std::move(line)] { run_reader(line); });
    if (!wait_for_start(shell_->options.start_timeout)) {
      stop_.request_stop();
      ignoring_errors([&] { signal("KILL"); });
      throw CommandLostError(concat({shell_->provider, " did not start the command in time"}));
    }
    if (command.timeout) timer_ = Timer(*command.timeout, [this] { time_out(); });
    if (interactive()) writer_ = std::jthread([this] { send_input(); });
  }

  void kill() override {
    if (!shell_->closed() && !shell_->gone()) {
      const std::lock_guard lock(kill_mutex_);
      signal("KILL");
    }
    finish_killed(limits::hosted_last_output_time);
  }

  /// Ends a command that has been killed, after waiting up to `time` for its last output.
  void finish_killed(Duration time) {
    if (wait_for_end(time)) return;
    finish(killed_status);
    stop_.request_stop();
  }

 private:
  /// `input` is a command that prints the standard input of one that is not interactive, or empty.
  [[nodiscard]] std::string script_for(const Command& command, std::string_view input) const {
    // The relay looks for the last note in base64. Of six 16-byte copies, two are aligned, and a line break can split
    // only one of those.
    const std::string pad = random_hex(16);
    std::string text = concat({notes().definition(), "paddock_mark=", mark_, " paddock_cancel=", cancel_file_});
    text += concat({" paddock_end=", pad, pad, pad, pad, pad, pad, " paddock_sign=", to_base64(pad.substr(0, 15))});
    text +=
        concat({" paddock_root=", word(shell_->options.root).substr(1), " paddock_cwd=", word("./" + cwd_).substr(1),
                job_functions, "launch() { exec ", launch_command(command, mark_), "; }\n"});
    // A terminal that closes at once may lose what it last showed.
    if (command.terminal) {
      return concat({text, "stty sane iutf8 cols ", std::to_string(command.terminal->columns), " rows ",
                     std::to_string(command.terminal->rows), "; supervise; sleep 5"});
    }
    text += relay_functions;
    if (command.interactive) return text + "stty raw -echo; feed | relayed; sleep 5";
    // The empty lines keep proxies from dropping a quiet stream.
    return concat({text, "exec 2>&1 </dev/null; heartbeat &\n", input, input.empty() ? "" : " 2>/dev/null | ",
                   "{ relayed; kill $!; }"});
  }

  void send_interrupt() override { signal("INT"); }

  void signal(std::string_view name) {
    const std::string cancel = started() ? "" : concat({"touch ", cancel_file_, " || :\n"});
    shell_->signal(cancel + signal_script(mark_, name),
                   name == "KILL" ? Shell::Effect::repeatable : Shell::Effect::once);
  }

  /// Waits for a kill that is under way, so that the end is not reported while a descendant still lives.
  void finish(int status, const std::exception_ptr& failure = nullptr) {
    const std::lock_guard lock(kill_mutex_);
    report_end(status, failure);
  }

  void on_note(Stream stream, std::string_view note) override {
    if (note == "gone" && shell_->machine->hides_expiry()) shell_->throw_gone();
    if (note == "gone") throw_file_error("start in", shell_->options.root, ENOENT);
    if (note == "missing") throw_file_error("start in", cwd_, ENOENT);
    if (note == "started") {
      set_open(Stream::out, true);
      return set_started();
    }
    const auto status = ascii::number<int>(ascii::take_until(note, " "));
    if (!status) return;
    set_open(stream, false);
    if (stream == Stream::out) status_ = status;
    if (!status_ || (is_open(Stream::err) && !terminal())) return;
    finish(*status_);
    if (interactive()) stop_.request_stop();
  }

  void on_other_output(std::string_view text) override {
    other_output_ = utf8_tail(concat({other_output_, " ", text}), 300);
  }

  void read_to_end(const std::string& line) {
    RelayReader relay;
    const auto on_frame = [&](bool is_error, std::string_view bytes) { receive(is_error, bytes); };
    const auto on_other = [&](std::string_view text) { on_other_output(text); };
    const ByteSink sink = [&](std::string_view text) {
      terminal() ? receive(false, text) : relay.feed(text, on_frame, on_other);
    };
    const auto opened = [&](Keyboard keyboard) { keyboard_ = std::move(keyboard); };
    Machine& machine = *shell_->machine;
    interactive() ? machine.terminal(line, terminal().value_or(Terminal{}), opened, sink, stop_.get_token())
                  : machine.stream(line, sink, stop_.get_token());
    if (ended()) return;
    throw HostedError(ErrorKind::unknown_outcome,
                      concat({"the stream from ", shell_->provider, " ended early",
                              other_output_.empty() ? "" : ", saying", printable(other_output_)}));
  }

  void run_reader(const std::string& line) {
    try {
      shell_->checking_expiry([&] { read_to_end(line); });
    } catch (const HostedError& error) {
      if (!ended()) finish(0, kill_after_lost_output(error));
    } catch (...) {
      finish(0, std::current_exception());
    }
    set_done();
  }

  /// A command must not keep running once its output is lost. Returns the failure to report.
  std::exception_ptr kill_after_lost_output(const HostedError& error) {
    const bool killed = ignoring_errors([&] { signal("KILL"); });
    if (shell_->gone()) return std::make_exception_ptr(shell_->gone_error());
    const bool refused_at_once = !is_open(Stream::out) && !status_ && error.kind() != ErrorKind::unknown_outcome;
    if (!killed || refused_at_once) return std::make_exception_ptr(error);
    return std::make_exception_ptr(CommandLostError(
        concat({"the command was killed, and may have run in part or in full, because ", error.what()})));
  }

  void send_input() {
    const Keyboard keyboard = std::move(keyboard_);
    const std::stop_token stop = stop_.get_token();
    try {
      forward_input(12 * limits::kib, stop, [&](std::string_view piece) {
        keyboard(terminal() ? std::string(piece) : to_base64(piece) + '\n', stop);
      });
      if (!ended() && !stop.stop_requested()) keyboard(".\n", stop);
    } catch (const std::exception& error) {
      // Input can race with the command's normal end, and that is not a failure.
      if (!wait_for_end(limits::hosted_last_output_time, stop)) {
        const std::lock_guard lock(kill_mutex_);
        ignoring_errors([&] { signal("KILL"); });
        report_end(0, std::make_exception_ptr(CommandLostError(
                          concat({"the command was killed, since its input was lost: ", error.what()}))));
      }
      stop_.request_stop();
    }
  }

  const std::shared_ptr<Shell> shell_;
  const std::string cwd_;
  const std::string mark_ = concat({mark_prefix, std::to_string(1'000'000'000'000 + std::random_device()()).substr(1)});
  // If this file exists, the command does not start. The provider may still have it queued when it is killed.
  const std::string cancel_file_ = shell_->scratch_file();
  std::stop_source stop_;
  std::mutex kill_mutex_;
  Keyboard keyboard_;  // The reader sets it before the command starts, and the writer takes it afterwards.

  // Only the thread that reads the output uses these two.
  std::optional<int> status_;
  std::string other_output_;

  std::jthread reader_;
  std::jthread writer_;
  Timer timer_;
};

}  // namespace paddock::detail::hosted
