#pragma once

#include <cerrno>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include <paddock/detail/backends/hosted/job.hpp>
#include <paddock/detail/backends/remote/process.hpp>
#include <paddock/detail/workspace/host_folder.hpp>

namespace paddock::detail::hosted {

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
    std::string line = shell_->command_for(job_.script(command, notes(), shell_->options().root, input),
                                           interactive() || !command.env.empty() || !input.empty());
    reader_ = std::jthread([this, line = std::move(line)] { run_reader(line); });
    if (!wait_for_start(shell_->options().start_timeout)) {
      stop_.request_stop();
      ignoring_errors([&] { signal("KILL"); });
      throw CommandLostError(concat({shell_->provider(), " did not start the command in time"}));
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
  void send_interrupt() override { signal("INT"); }

  void signal(std::string_view name) {
    const std::string cancel = started() ? "" : concat({"touch ", job_.cancel_file, " || :\n"});
    shell_->signal(cancel + signal_script(job_.mark, name),
                   name == "KILL" ? Shell::Effect::repeatable : Shell::Effect::once);
  }

  /// Waits for a kill that is under way, so that the end is not reported while a descendant still lives.
  void finish(int status, const std::exception_ptr& failure = nullptr) {
    const std::lock_guard lock(kill_mutex_);
    report_end(status, failure);
  }

  void on_note(Stream stream, std::string_view note) override {
    if (note == "gone" && shell_->machine().hides_expiry()) shell_->throw_gone();
    if (note == "gone") throw_file_error("start in", shell_->options().root, ENOENT);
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
    Machine& machine = shell_->machine();
    interactive() ? machine.terminal(line, terminal().value_or(Terminal{}), opened, sink, stop_.get_token())
                  : machine.stream(line, sink, stop_.get_token());
    if (ended()) return;
    throw HostedError(ErrorKind::unknown_outcome,
                      concat({"the stream from ", shell_->provider(), " ended early",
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
  const Job job_{.cancel_file = shell_->scratch_file()};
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
