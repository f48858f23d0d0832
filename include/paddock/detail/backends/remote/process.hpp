#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <concepts>
#include <condition_variable>
#include <cstddef>
#include <exception>
#include <iterator>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/core/stop.hpp>
#include <paddock/detail/backends/remote/script_text.hpp>
#include <paddock/detail/io/timer.hpp>
#include <paddock/sandbox/driver.hpp>

namespace paddock::detail::remote {

/// The state of a command that runs behind a network connection: its queued input, its two output streams and its end.
/// A derived class supplies the connection, and owns the threads and the timer that use it.
class Process : public ProcessDriver {
 public:
  void write(std::string_view bytes) final {
    const std::lock_guard lock(mutex_);
    if (!interactive_) throw SandboxError("the command takes no input: start it as interactive, or on a terminal");
    if (ended_) return;
    if (input_closed_) throw SandboxError("the command's input is closed");
    if (bytes_being_sent_ + input_.size() + bytes.size() > limits::unread_input_bytes) {
      throw SandboxError(concat({"the command would have more than ", std::to_string(limits::unread_input_bytes),
                                 " bytes of input that it has not read"}));
    }
    input_ += bytes;
    changed_.notify_all();
  }

  void close_input() final { terminal_ ? write("\x04") : set(input_closed_); }

  void interrupt() final {
    if (terminal_) return write("\x03");
    if (!ended_) send_interrupt();
  }

  /// Whether the output has been read to its end, so that destroying this object loses nothing.
  [[nodiscard]] bool done() const { return done_; }
  /// Whether the script around the command has reported that the command started.
  [[nodiscard]] bool started() const { return started_; }

 protected:
  using Stream = ProcessListener::Stream;
  static constexpr int killed_status = 137;

  /// `input` is queued for `forward_input`.
  Process(const Command& command, std::string input, std::shared_ptr<ProcessListener> listener)
      : terminal_(command.terminal),
        interactive_(command.interactive),
        listener_(std::move(listener)),
        input_(std::move(input)),
        input_closed_(!command.interactive) {}

  virtual void send_interrupt() = 0;

  [[nodiscard]] const std::optional<Terminal>& terminal() const { return terminal_; }
  [[nodiscard]] bool interactive() const { return interactive_; }
  [[nodiscard]] bool ended() const { return ended_; }
  void set_started() { set(started_); }
  void set_done() { set(done_); }

  /// The callback of the command's timer.
  void time_out() {
    if (ended_) return;
    timed_out_ = true;
    reporting_failure([&] { kill(); });
  }

  /// These return false if the time passes first.
  bool wait_for_end(Duration time, const std::stop_token& stop = {}) {
    return wait(time, stop, [&] { return ended(); });
  }
  bool wait_until_done(Duration time) {
    return wait(time, {}, [&] { return done(); });
  }

  /// Also returns if the command ends first. If it fails before it starts, this throws that failure.
  bool wait_for_start(Duration time) {
    if (!wait(time, {}, [&] { return started_ || ended_; })) return false;
    if (!started_ && failure_) std::rethrow_exception(failure_);
    return true;
  }

  /// Reports `failure`, or the exit code if that is null. Only the first call reaches the listener.
  void report_end(int code, const std::exception_ptr& failure = nullptr) {
    const std::lock_guard lock(mutex_);
    if (ended_.exchange(true)) return;
    failure_ = failure;
    failure ? listener_->on_failure(failure) : listener_->on_exit(code, timed_out_);
    changed_.notify_all();
  }

  void report_limit(Limit limit) {
    const std::lock_guard lock(mutex_);
    if (!ended_) listener_->on_limit(limit);
  }

  /// Calls `action`, and ends the command with its exception if it throws.
  template <std::invocable Action>
  void reporting_failure(const Action& action) {
    try {
      action();
    } catch (...) {
      report_end(0, std::current_exception());
    }
  }

  /// Gives the queued input to `send` in pieces, until the input is closed, the command ends or `stop` is triggered.
  void forward_input(std::size_t max_piece_bytes, const std::stop_token& stop, const ByteSink& send) {
    std::unique_lock lock(mutex_);
    const auto has_work = [&] { return ended_ || input_closed_ || !input_.empty(); };
    while (changed_.wait(lock, stop, has_work) && !ended_ && !input_.empty()) {
      const std::string piece =
          input_.size() <= max_piece_bytes ? std::exchange(input_, {}) : input_.substr(0, max_piece_bytes);
      input_.erase(0, max_piece_bytes);
      bytes_being_sent_ = piece.size();
      lock.unlock();
      send(piece);
      lock.lock();
      bytes_being_sent_ = 0;
    }
  }

  // Only the thread that reads the output may call the following functions.

  /// The script around the command writes its notes with this scanner's marker.
  [[nodiscard]] const NoteScanner& notes() const { return notes_[0]; }

  /// Bytes on a stream that is not open are not the command's, and go to `on_other_output`.
  [[nodiscard]] bool is_open(Stream stream) const { return is_open_[index(stream)]; }
  void set_open(Stream stream, bool open) { is_open_[index(stream)] = open; }

  /// Separates the script's notes from the command's output.
  void receive(bool is_error, std::string_view bytes) {
    const Stream stream = is_error ? Stream::err : Stream::out;
    notes_[index(stream)].feed(bytes);
    while (const auto segment = notes_[index(stream)].next()) {
      deliver(stream, segment->bytes);
      if (segment->note) on_note(stream, *segment->note);
    }
  }

  /// Delivers the bytes that were held back because they might have begun a note.
  void flush_output() {
    for (const Stream stream : {Stream::out, Stream::err}) deliver(stream, notes_[index(stream)].held());
  }

  virtual void on_note(Stream stream, std::string_view note) = 0;
  virtual void on_other_output(std::string_view /*bytes*/) {}

 private:
  static std::size_t index(Stream stream) { return static_cast<std::size_t>(stream); }
  static std::array<NoteScanner, 2> two_copies(const NoteScanner& scanner) { return {scanner, scanner}; }

  void deliver(Stream stream, std::string_view bytes) {
    if (!bytes.empty()) is_open(stream) ? listener_->on_output(stream, bytes) : on_other_output(bytes);
  }

  void set(std::atomic<bool>& flag) {
    const std::lock_guard lock(mutex_);
    flag = true;
    changed_.notify_all();
  }

  template <std::predicate Condition>
  bool wait(Duration time, const std::stop_token& stop, const Condition& condition) {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, stop, std::min(time, longest_wait), condition);
  }

  const std::optional<Terminal> terminal_;
  const bool interactive_;
  const std::shared_ptr<ProcessListener> listener_;
  std::array<NoteScanner, 2> notes_ = two_copies({});
  std::array<bool, 2> is_open_{true, true};
  std::atomic<bool> timed_out_ = false;

  std::mutex mutex_;  // Every change to the members below holds it.
  std::condition_variable_any changed_;
  std::string input_;
  std::size_t bytes_being_sent_ = 0;
  std::atomic<bool> input_closed_;
  std::atomic<bool> started_ = false;
  std::atomic<bool> ended_ = false;
  std::atomic<bool> done_ = false;
  std::exception_ptr failure_;
};

/// Removes and returns the processes that are done. Destroy them outside any lock, since that joins their threads.
template <std::derived_from<Process> Derived>
std::vector<std::shared_ptr<Derived>> take_finished(std::vector<std::shared_ptr<Derived>>& processes) {
  const auto tail = std::ranges::partition(processes, [](const auto& process) { return !process->done(); });
  std::vector finished(std::make_move_iterator(tail.begin()), std::make_move_iterator(tail.end()));
  processes.erase(tail.begin(), tail.end());
  return finished;
}

}  // namespace paddock::detail::remote
