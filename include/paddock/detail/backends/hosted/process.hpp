#pragma once

#include <array>
#include <atomic>
#include <cerrno>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>

#include <paddock/detail/backends/hosted/job.hpp>
#include <paddock/detail/workspace/host_folder.hpp>

namespace paddock::detail::hosted {

/// One command in a hosted sandbox. An interactive one runs behind the provider's terminal, which on every provider is
/// the one channel that carries input; without `Command::terminal`, it sees only pipes.
class RemoteProcess final : public ProcessDriver {
 public:
  RemoteProcess(std::shared_ptr<Shell> shell, std::shared_ptr<ProcessListener> listener)
      : shell_(std::move(shell)), listener_(std::move(listener)) {}

  ~RemoteProcess() override { stop_.request_stop(); }

  /// Returns once the command carries its mark, so that a kill cannot miss it.
  void start(const Command& command) {
    interactive_ = command.interactive;
    terminal_ = command.terminal;
    cwd_ = command.cwd;
    std::string input;
    if (interactive_) {
      queued_ = command.input;
    } else if (!command.input.empty()) {
      input = shell_->stage([&](const ByteSink& sink) { sink(command.input); });
    }
    // Variables and input may hold secrets, and providers show command lines in their dashboards.
    std::string line = shell_->command_for(job_.script(command, shell_->options().root, input),
                                           interactive_ || !command.env.empty() || !input.empty());
    reader_ = std::jthread([this, line = std::move(line)] { follow(line); });

    std::unique_lock lock(mutex_);
    if (!changed_.wait_for(lock, std::min(shell_->options().start_timeout, longest_wait),
                           [&] { return started_ || ended_; })) {
      lock.unlock();
      stop_.request_stop();
      ignoring_errors([&] { signal("KILL"); });
      throw CommandLostError(concat({shell_->provider(), " did not start the command in time"}));
    }
    if (!started_ && failure_) std::rethrow_exception(failure_);
    if (command.timeout) timer_ = std::jthread([this, time = *command.timeout] { enforce(time); });
    if (interactive_) writer_ = std::jthread([this] { type(); });
  }

  void write(std::string_view bytes) override {
    const std::lock_guard lock(mutex_);
    if (!interactive_) throw SandboxError("the command takes no input: start it as interactive, or on a terminal");
    if (ended_) return;
    if (input_closed_) throw SandboxError("the command's input is closed");
    if (queued_.size() + bytes.size() > limits::unread_input_bytes) {
      throw SandboxError(
          concat({"the command has left more than ", std::to_string(limits::unread_input_bytes), " bytes unread"}));
    }
    queued_ += bytes;
    changed_.notify_all();
  }

  void close_input() override {
    if (terminal_) return write("\004");
    const std::lock_guard lock(mutex_);
    input_closed_ = true;
    changed_.notify_all();
  }

  void interrupt() override {
    if (terminal_) return write("\003");
    if (!has_ended()) signal("INT");
  }

  void kill() override {
    if (!shell_->closed() && !shell_->gone()) {
      const std::lock_guard killing(killing_);
      signal("KILL");
    }
    settle(std::chrono::steady_clock::now() + limits::hosted_last_output_time);
  }

  /// For a command that has been killed. Its last output has until `deadline` to arrive.
  void settle(std::chrono::steady_clock::time_point deadline) {
    if (std::unique_lock lock(mutex_); changed_.wait_until(lock, deadline, [&] { return ended_; })) return;
    finish(killed_status, nullptr);
    stop_.request_stop();
  }

  /// Whether destroying it would cut nothing short.
  [[nodiscard]] bool done() const { return done_; }

 private:
  using Stream = ProcessListener::Stream;
  static constexpr int killed_status = 137;

  void signal(std::string_view name) {
    const std::string veto = started_ ? "" : concat({"touch ", job_.veto, " || :\n"});
    shell_->signal(veto + signalling(job_.mark, name),
                   name == "KILL" ? Shell::Effect::repeatable : Shell::Effect::once);
  }

  bool has_ended() {
    const std::lock_guard lock(mutex_);
    return ended_;
  }

  void finish(int status, const std::exception_ptr& failure) {
    const std::lock_guard killing(killing_);  // nobody hears of the end while a descendant lives
    const std::lock_guard lock(mutex_);
    if (std::exchange(ended_, true)) return;
    failure_ = failure;
    failure ? listener_->on_failure(failure) : listener_->on_exit(status, timed_out_);
    changed_.notify_all();
  }

  void on_note(Stream stream, std::string_view note) {
    if (note == "gone" && shell_->machine().hides_expiry()) shell_->throw_gone();
    if (note == "gone") throw_file_error("start in", shell_->options().root, ENOENT);
    if (note == "missing") throw_file_error("start in", cwd_, ENOENT);
    if (note == "started") {
      const std::lock_guard lock(mutex_);
      started_ = open_out_ = true;
      return changed_.notify_all();
    }
    const auto status = ascii::number<int>(ascii::take_until(note, " "));
    if (!status) return;
    (stream == Stream::out ? open_out_ : open_err_) = false;
    if (stream == Stream::out) status_ = status;
    if (!status_ || (open_err_ && !terminal_)) return;
    finish(*status_, nullptr);
    if (interactive_) stop_.request_stop();
  }

  void listen(const std::string& line) {
    const auto remark = [&](std::string_view text) { remarks_ = utf8_tail(concat({remarks_, " ", text}), 300); };
    std::array scanners{job_.notes, job_.notes};
    const auto take = [&](bool is_error, std::string_view bytes) {
      const Stream stream = is_error ? Stream::err : Stream::out;
      script_text::NoteScanner& notes = scanners[is_error ? 1 : 0];
      notes.feed(bytes);
      while (const auto segment = notes.next()) {
        const bool open = is_error ? open_err_ : open_out_;
        if (!segment->bytes.empty()) open ? listener_->on_output(stream, segment->bytes) : remark(segment->bytes);
        if (segment->note) on_note(stream, *segment->note);
      }
    };
    RelayReader relay;
    const ByteSink sink = [&](std::string_view text) {
      terminal_ ? take(false, text) : relay.feed(text, take, remark);
    };
    const auto opened = [&](Keyboard keyboard) {
      const std::lock_guard lock(mutex_);
      keyboard_ = std::move(keyboard);
    };
    Machine& machine = shell_->machine();
    interactive_ ? machine.terminal(line, terminal_.value_or(Terminal{}), opened, sink, stop_.get_token())
                 : machine.stream(line, sink, stop_.get_token());
    if (has_ended()) return;
    throw HostedError(Fault::unknown_outcome, concat({"the stream from ", shell_->provider(), " ended early",
                                                      remarks_.empty() ? "" : ", saying", printable(remarks_)}));
  }

  void follow(const std::string& line) {
    try {
      shell_->asking([&] { listen(line); });
    } catch (const HostedError& error) {
      if (!has_ended()) finish(0, lose(error));
    } catch (...) {
      finish(0, std::current_exception());
    }
    done_ = true;
  }

  /// A command that nobody can watch must not run on.
  std::exception_ptr lose(const HostedError& error) {
    const bool killed = ignoring_errors([&] { signal("KILL"); });
    if (shell_->gone()) return std::make_exception_ptr(SandboxGoneError(shell_->obituary()));
    const bool refused_at_once = !open_out_ && !status_ && error.kind() != Fault::unknown_outcome;
    if (!killed || refused_at_once) return std::make_exception_ptr(error);
    return std::make_exception_ptr(CommandLostError(
        concat({"the command was killed, and may have run in part or in full, because ", error.what()})));
  }

  void enforce(Duration time) {
    std::unique_lock lock(mutex_);
    if (changed_.wait_for(lock, stop_.get_token(), time, [&] { return ended_; }) || stop_.stop_requested()) return;
    timed_out_ = true;
    lock.unlock();
    try {
      kill();
    } catch (...) {
      finish(0, std::current_exception());
    }
  }

  void type() {
    constexpr std::size_t piece_bytes = 12 * limits::kib;
    std::unique_lock lock(mutex_);
    const Keyboard keyboard = std::move(keyboard_);
    const auto has_work = [&] { return ended_ || input_closed_ || !queued_.empty(); };
    for (bool last = false; !last && changed_.wait(lock, stop_.get_token(), has_work) && !ended_; lock.lock()) {
      last = queued_.empty();
      const std::string piece = queued_.substr(0, piece_bytes);
      queued_.erase(0, piece_bytes);
      lock.unlock();
      try {
        keyboard(terminal_ ? piece : last ? ".\n" : to_base64(piece) + '\n', stop_.get_token());
      } catch (const std::exception& error) {
        if (!has_ended()) finish(0, lose_input(error));
        stop_.request_stop();
        return;
      }
    }
  }

  /// Input can race with the command's own end, which is then no failure.
  std::exception_ptr lose_input(const std::exception& error) {
    std::unique_lock lock(mutex_);
    if (changed_.wait_for(lock, stop_.get_token(), limits::hosted_last_output_time, [&] { return ended_; }))
      return nullptr;
    lock.unlock();
    const std::lock_guard killing(killing_);
    ignoring_errors([&] { signal("KILL"); });
    return std::make_exception_ptr(
        CommandLostError(concat({"the command was killed, since its input was lost: ", error.what()})));
  }

  const std::shared_ptr<Shell> shell_;
  const std::shared_ptr<ProcessListener> listener_;
  const Job job_{.veto = concat({shell_->machine().scratch(), "/.paddock-", random_hex(16)})};
  bool interactive_ = false;
  std::optional<Terminal> terminal_;
  std::string cwd_;
  std::stop_source stop_;
  std::atomic<bool> done_ = false;

  // The reader's own.
  bool open_out_ = false;
  bool open_err_ = true;
  std::optional<int> status_;
  std::string remarks_;

  std::mutex killing_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::atomic<bool> started_ = false;
  bool ended_ = false;
  bool timed_out_ = false;
  bool input_closed_ = false;
  std::exception_ptr failure_;
  std::string queued_;
  Keyboard keyboard_;

  std::jthread reader_;
  std::jthread timer_;
  std::jthread writer_;
};

}  // namespace paddock::detail::hosted
