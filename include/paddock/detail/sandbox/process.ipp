#pragma once

#include <paddock/sandbox/process.hpp>

#include <algorithm>
#include <bit>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <utility>

namespace paddock {
namespace detail {

/// How many bytes at the end of `text` begin a UTF-8 character without finishing it.
inline std::size_t unfinished_character(std::string_view text) {
  for (std::size_t count = 1; count <= std::min<std::size_t>(3, text.size()); ++count) {
    const auto length =
        static_cast<std::size_t>(std::countl_one(static_cast<unsigned char>(text[text.size() - count])));
    if (length != 1) return length > count && length <= 4 ? count : 0;
  }
  return 0;
}

/// Keeps the head and the tail of a stream in at most one and a half times `limit`.
class OutputBuffer {
 public:
  explicit OutputBuffer(std::size_t limit) : half_(std::max<std::size_t>(limit / 2, 4)) {}

  void append(std::string_view bytes) {
    bytes_ += bytes;
    if (bytes_.size() > 3 * half_) drop_middle();
  }

  [[nodiscard]] bool ready() const { return bytes_.size() > unfinished_character(bytes_); }

  Output take(bool ended) {
    if (bytes_.size() > 2 * half_) drop_middle();
    const std::size_t end = bytes_.size() - (ended ? 0 : unfinished_character(bytes_));
    Output output{.head = std::exchange(bytes_, bytes_.substr(end))};
    output.head.resize(end);
    if (dropped_ == 0) return output;

    const std::string kept = std::move(output.head);
    const auto head = std::string_view(kept).substr(0, half_);
    const auto tail = std::string_view(kept).substr(half_);
    output.head = head.substr(0, half_ - unfinished_character(head));
    output.tail = utf8_tail(kept, tail.size());
    output.dropped = std::exchange(dropped_, 0) + kept.size() - output.head.size() - output.tail.size();
    output.dropped_lines = std::exchange(dropped_lines_, 0);
    return output;
  }

 private:
  void drop_middle() {
    const std::size_t excess = bytes_.size() - 2 * half_;
    const auto middle = std::string_view(bytes_).substr(half_, excess);
    for (auto at = middle.find('\n'); at != std::string_view::npos; at = middle.find('\n', at + 1)) ++dropped_lines_;
    bytes_.erase(half_, excess);
    dropped_ += excess;
  }

  std::size_t half_;
  std::string bytes_;
  std::uint64_t dropped_ = 0;
  std::uint64_t dropped_lines_ = 0;
};

class ProcessInbox final : public ProcessListener {
 public:
  ProcessInbox(const Command& command, const ResourceLimits& sandbox_limits, std::function<void()> at_exit)
      : at_exit_(std::move(at_exit)),
        limits_(sandbox_limits),
        capped_(limits_.wall_time && *limits_.wall_time <= command.timeout.value_or(*limits_.wall_time)),
        out_(command.max_output_bytes),
        err_(command.max_output_bytes) {}

  /// Whether the sandbox's limit on wall time comes before the command's own time-out.
  [[nodiscard]] bool capped() const { return capped_; }

  void on_limit(Limit limit) override {
    const std::lock_guard lock(mutex_);
    limit_ = limit;
  }

  void on_output(Stream stream, std::string_view bytes) override {
    const std::lock_guard lock(mutex_);
    (stream == Stream::out ? out_ : err_).append(bytes);
    if (readers_ > 0) changed_.notify_all();
  }

  void on_exit(int code, bool timed_out) override {
    if (const auto at_exit = std::exchange(at_exit_, nullptr)) at_exit();
    {
      const std::lock_guard lock(mutex_);
      exit_code_ = code;
      timed_out_ = timed_out;
      if (timed_out && capped_) limit_ = Limit::wall_time;
      if (code == 128 + SIGXCPU && limits_.cpu_time) limit_ = Limit::cpu_time;
      if (code == 128 + SIGXFSZ && limits_.file_bytes) limit_ = Limit::file_bytes;
    }
    changed_.notify_all();
  }

  void on_failure(std::exception_ptr error) override {
    const std::lock_guard lock(mutex_);
    failure_ = std::move(error);
    changed_.notify_all();
  }

  /// Kills the command if `stop` is triggered first.
  ExecResult take(ProcessDriver& command, bool any_output, std::optional<Duration> limit, const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    const auto done = [&] { return exit_code_ || failure_ || (any_output && (out_.ready() || err_.ready())); };
    readers_ += any_output ? 1 : 0;
    if (limit) {
      changed_.wait_for(lock, stop, std::min(*limit, longest_wait), done);
    } else {
      changed_.wait(lock, stop, done);
    }
    readers_ -= any_output ? 1 : 0;

    if (failure_) std::rethrow_exception(failure_);
    const bool ended = exit_code_.has_value();
    if (!ended && stop.stop_requested()) {
      lock.unlock();
      command.kill();
      throw CancelledError();
    }
    return {.out = out_.take(ended),
            .err = err_.take(ended),
            .exit_code = exit_code_,
            .timed_out = timed_out_,
            .limit = limit_};
  }

  [[nodiscard]] std::optional<int> exit_code() const {
    const std::lock_guard lock(mutex_);
    return exit_code_;
  }

 private:
  std::function<void()> at_exit_;
  const ResourceLimits limits_;
  const bool capped_;
  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  OutputBuffer out_;
  OutputBuffer err_;
  int readers_ = 0;
  std::optional<int> exit_code_;
  bool timed_out_ = false;
  std::optional<Limit> limit_;
  std::exception_ptr failure_;
};

}  // namespace detail

PADDOCK_INLINE Process::Process(SessionDriver& sandbox, const Command& command, std::function<void()> at_exit)
    : inbox_(std::make_shared<detail::ProcessInbox>(command, sandbox.identity().limits, std::move(at_exit))) {
  std::optional<Command> capped;
  if (inbox_->capped()) capped.emplace(command).timeout = sandbox.identity().limits.wall_time;
  driver_ = sandbox.spawn(capped ? *capped : command, inbox_);
}

PADDOCK_INLINE Process& Process::operator=(Process&& other) noexcept {
  Process taken(std::move(other));
  inbox_.swap(taken.inbox_);
  driver_.swap(taken.driver_);
  return *this;
}

PADDOCK_INLINE Process::~Process() {
  if (!driver_ || exit_code()) return;
  detail::ignoring_errors([&] { kill(); });
}

PADDOCK_INLINE ExecResult Process::wait(std::optional<Duration> limit, const std::stop_token& stop) {
  return inbox_->take(*driver_, false, limit, stop);
}

PADDOCK_INLINE ExecResult Process::read(std::optional<Duration> limit, const std::stop_token& stop) {
  return inbox_->take(*driver_, true, limit, stop);
}

PADDOCK_INLINE void Process::write(std::string_view bytes) { driver_->write(bytes); }
PADDOCK_INLINE void Process::close_input() { driver_->close_input(); }
PADDOCK_INLINE void Process::interrupt() { driver_->interrupt(); }
PADDOCK_INLINE void Process::kill() { driver_->kill(); }
PADDOCK_INLINE std::optional<int> Process::exit_code() const { return inbox_->exit_code(); }

}  // namespace paddock
