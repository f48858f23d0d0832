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

#include <paddock/backends/docker/limits.hpp>
#include <paddock/detail/backends/bounds/sandbox_watch.hpp>
#include <paddock/detail/backends/docker/freezer.hpp>
#include <paddock/detail/backends/docker/scripts.hpp>
#include <paddock/detail/workspace/host_folder.hpp>
#include <paddock/sandbox/driver.hpp>

namespace paddock::detail::docker {

/// One command in a container.
class ContainerProcess final : public ProcessDriver {
 public:
  /// Returns once the command has started. The caller holds the container thawed. `limit_reached` takes the exit code,
  /// and tells which of the watchdog's bounds the command ran into.
  ContainerProcess(std::shared_ptr<Container> container, std::shared_ptr<Freezer> freezer, const Command& command,
                   std::string user, std::uint64_t mark, std::shared_ptr<ProcessListener> listener,
                   SandboxWatch::EndCheck limit_reached)
      : container_(std::move(container)),
        freezer_(std::move(freezer)),
        user_(std::move(user)),
        mark_(mark),
        terminal_(command.terminal.has_value()),
        interactive_(command.interactive),
        listener_(std::move(listener)),
        limit_reached_(std::move(limit_reached)),
        unsent_(command.input),
        input_ends_(!command.interactive) {
    ExecSpec spec = wrapped(command, streams_[0].notes, mark);
    spec.user = user_;
    streams_[1].notes = streams_[0].notes;
    exec_.emplace(container_->exec_between_pauses(spec, container_->engine().idle_timeout()));
    while (start_note_.empty() && forward_output(container_->engine().idle_timeout())) continue;
    if (start_note_ == "missing" || start_note_ == "shut") {
      throw_file_error("run a command in", command.cwd, start_note_ == "missing" ? ENOENT : ENOTDIR);
    }
    started_ = !start_note_.empty();
    reader_ = std::jthread([this] { read_to_end(); });
    if (spec.input) writer_ = std::jthread([this] { forward_input(); });
    if (command.timeout) timer_ = std::jthread([this, time = *command.timeout] { enforce(time); });
  }

  ~ContainerProcess() override { exec_->channel.hang_up(); }

  void write(std::string_view bytes) override {
    const std::lock_guard lock(mutex_);
    if (!interactive_) throw SandboxError("the command takes no input: start it as interactive, or on a terminal");
    if (ended_) return;
    if (input_ends_) throw SandboxError("the command's input is closed");
    if (in_flight_ + unsent_.size() + bytes.size() > limits::unread_input_bytes) {
      throw SandboxError(concat({"the command would have more than ", std::to_string(limits::unread_input_bytes),
                                 " bytes of input that it has not read"}));
    }
    unsent_ += bytes;
    changed_.notify_all();
  }

  void close_input() override {
    if (terminal_) return write("\x04");
    const std::lock_guard lock(mutex_);
    input_ends_ = true;
    changed_.notify_all();
  }

  void interrupt() override {
    if (terminal_) return write("\x03");
    if (wait_for_end(Duration::zero())) return;
    const auto hold = freezer_->thawed();
    signal("INT");
  }

  /// A command that resists, or leaves no room for its killer, goes with the whole container.
  void kill() override {
    if (container_->removed()) return void(wait_for_end(container_->engine().idle_timeout()));
    const auto hold = freezer_->thawed();
    if (signal("KILL") && wait_until_done(limits::docker_kill_time)) return;
    container_->remove();
    wait_for_end(container_->engine().idle_timeout());
  }

  /// False if the script around the command ended before it was heard from.
  [[nodiscard]] bool started() const { return started_; }

  [[nodiscard]] bool runs_in(const Container& container) {
    return container_.get() == &container && !wait_for_end(Duration::zero());
  }

  [[nodiscard]] std::shared_ptr<const std::atomic<bool>> left_nothing() const { return left_nothing_; }

  /// Whether nothing of the command writes any more.
  [[nodiscard]] bool done() const { return done_; }

  /// Waits for the end to be reported, once the container has been removed.
  void shut_down() {
    wait_for_end(limits::docker_kill_time);
    exec_->channel.hang_up();
  }

 private:
  static constexpr int killed = 137;

  struct Stream {
    NoteScanner notes{};
    bool ended = false;
  };

  bool signal(std::string_view name) {
    std::string answer;
    ignoring_errors([&] {
      ExecSpec spec = signalling(mark_, name);
      spec.user = user_;
      Exec exec = container_->exec_between_pauses(spec, limits::docker_kill_time);
      if (const auto piece = exec.channel.read(limits::docker_kill_time)) answer = piece->bytes;
    });
    return answer.starts_with("done");
  }

  bool wait_for_end(Duration time) {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, std::min(time, longest_wait), [&] { return ended_; });
  }

  /// A descendant that has shed its mark shows by keeping the output open.
  bool wait_until_done(Duration time) {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, time, [&] { return done_.load(); });
  }

  void enforce(Duration time) {
    if (wait_for_end(time)) return;
    timed_out_ = true;
    try {
      kill();
    } catch (...) {
      end([&](ProcessListener& listener) { listener.on_failure(std::current_exception()); });
    }
  }

  template <class Report>
  void end(const Report& report) {
    const std::lock_guard lock(mutex_);
    if (!std::exchange(ended_, true)) report(*listener_);
    changed_.notify_all();
  }

  void end_with(int code) {
    // Whoever has removed the container may be holding what a measurement would wait for.
    if (const auto limit = limit_reached_(container_->removed() ? std::nullopt : std::optional(code))) {
      report_limit(*limit);
    }
    end([&](ProcessListener& listener) { listener.on_exit(code, timed_out_); });
  }

  void report(std::size_t stream, std::string_view bytes) {
    if (streams_[stream].ended || bytes.empty()) return;
    listener_->on_output(static_cast<ProcessListener::Stream>(stream), bytes);
  }

  void report_limit(Limit limit) {
    const std::lock_guard lock(mutex_);
    if (!ended_) listener_->on_limit(limit);
  }

  bool forward_output(Duration idle) {
    const auto piece = exec_->channel.read(idle);
    if (!piece) return false;
    const std::size_t index = piece->is_error ? 1 : 0;
    Stream& stream = streams_[index];
    stream.notes.feed(piece->bytes);
    while (const auto segment = stream.notes.next()) {
      report(index, segment->bytes);
      if (!segment->note) continue;
      if (const auto code = ascii::number<int>(*segment->note)) {
        stream.ended = true;
        if (++exit_notes_ == streams_.size()) end_with(*code);
      } else if (*segment->note == "memory" || *segment->note == "processes") {
        report_limit(*segment->note == "memory" ? Limit::memory_bytes : Limit::processes);
      } else if (*segment->note == "alone") {
        *left_nothing_ = true;
      } else {
        start_note_ = *segment->note;
      }
    }
    return true;
  }

  void read_to_end() {
    try {
      while (forward_output(Duration::max())) continue;
      if (exit_notes_ < streams_.size()) {
        for (std::size_t index = 0; index < streams_.size(); ++index) report(index, streams_[index].notes.held());
        end_with(container_->removed() ? killed : container_->exit_code(*exec_).value_or(killed));
      }
    } catch (...) {
      end([&](ProcessListener& listener) { listener.on_failure(std::current_exception()); });
    }
    exec_->channel.hang_up();
    const std::lock_guard lock(mutex_);
    done_ = true;
    changed_.notify_all();
  }

  void forward_input() {
    for (std::unique_lock lock(mutex_);;) {
      changed_.wait(lock, [&] { return ended_ || input_ends_ || !unsent_.empty(); });
      if (ended_ || unsent_.empty()) break;
      const std::string bytes = std::exchange(unsent_, {});
      in_flight_ = bytes.size();
      lock.unlock();
      exec_->channel.send(bytes);
      lock.lock();
      in_flight_ = 0;
    }
    if (!terminal_) exec_->channel.end_sending();
  }

  const std::shared_ptr<Container> container_;
  const std::shared_ptr<Freezer> freezer_;
  const std::string user_;
  const std::uint64_t mark_;
  const bool terminal_;
  const bool interactive_;
  const std::shared_ptr<ProcessListener> listener_;
  const SandboxWatch::EndCheck limit_reached_;
  std::optional<Exec> exec_;
  bool started_ = false;

  // Only the thread that reads uses these three.
  std::array<Stream, 2> streams_;
  std::string start_note_;
  const std::shared_ptr<std::atomic<bool>> left_nothing_ = std::make_shared<std::atomic<bool>>(false);
  std::size_t exit_notes_ = 0;

  std::mutex mutex_;  // of the next five
  std::condition_variable changed_;
  std::string unsent_;
  std::size_t in_flight_ = 0;
  bool input_ends_;
  bool ended_ = false;

  std::atomic<bool> timed_out_ = false;
  std::atomic<bool> done_ = false;
  std::jthread reader_;
  std::jthread writer_;
  std::jthread timer_;
};

}  // namespace paddock::detail::docker
