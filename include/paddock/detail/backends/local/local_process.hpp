#pragma once

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <climits>
#include <condition_variable>
#include <csignal>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/launch.hpp>
#include <paddock/detail/platform/streams.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/detail/workspace/host_folder.hpp>
#include <paddock/sandbox/driver.hpp>

namespace paddock::detail {

/// Where commands of a sandbox on this machine start.
struct LaunchSite {
  std::optional<Confinement> confinement{};
  /// The root of the file system that commands see, for its terminals. Null for the host's.
  const Fd* root = nullptr;
  /// The host's id for the user that commands run as, if that is another user.
  std::optional<std::uint32_t> host_user{};
  /// Called with the command's mark as it starts. The result takes its exit code, and returns the limit that the
  /// command reached, if any. May be null.
  std::function<std::function<std::optional<Limit>(int)>(std::uint64_t)> watch{};
  /// Gives the listener to use in place of the caller's. May be null.
  std::function<std::shared_ptr<ProcessListener>(std::shared_ptr<ProcessListener>)> wrap_listener{};
};

/// A command on this machine, with a thread that moves its input and output and enforces its time-out. Once the command
/// has exited, the thread drains what its descendants write, so that they neither block nor die of SIGPIPE.
class LocalProcess final : public ProcessDriver {
 public:
  /// `command.cwd` must be absolute, and `command.env` must be the complete environment.
  LocalProcess(const Command& command, const LaunchSite& site, std::uint64_t mark,
               std::shared_ptr<ProcessListener> listener)
      : mark_(mark),
        terminal_(command.terminal.has_value()),
        interactive_(command.interactive),
        limit_reached_(site.watch ? site.watch(mark) : nullptr),
        cpu_limit_(site.confinement ? site.confinement->cpu_time : std::nullopt),
        listener_(std::move(listener)),
        unsent_(command.input),
        input_ends_(!command.interactive) {
    if (command.timeout) deadline_ = std::chrono::steady_clock::now() + *command.timeout;
    try {
      start(command, site);
    } catch (const LaunchError& error) {
      if (error.step == LaunchError::Step::change_folder) {
        throw_file_error("run a command in", command.cwd, error.code().value());
      }
      if (error.step != LaunchError::Step::execute) throw;
      const bool missing = error.code().value() == ENOENT;
      using Stream = ProcessListener::Stream;
      listener_->on_output(command.merge_output ? Stream::out : Stream::err,
                           concat({command.argv.front(), ": ", missing ? "not found" : error.code().message(), "\n"}));
      listener_->on_exit(missing ? 127 : 126, false);
      limit_reached_ = nullptr;
      exited_ = true;
      wakeup_ = Fd();
      input_ = Fd();
      output_ = {};
      return;
    }
    thread_ = std::thread([this] { pump(); });
  }

  ~LocalProcess() override { shut_down(); }

  void write(std::string_view bytes) override {
    const std::lock_guard lock(mutex_);
    if (!interactive_) throw SandboxError("the command takes no input: start it as interactive, or on a terminal");
    if (exited_) return;
    if (input_ends_) throw SandboxError("the command's input is closed");
    if (unsent_.size() - sent_ + bytes.size() > limits::unread_input_bytes) {
      throw SandboxError(concat({"the command would have more than ", std::to_string(limits::unread_input_bytes),
                                 " bytes of input that it has not read"}));
    }
    unsent_ += bytes;
    wake();
  }

  void close_input() override {
    if (terminal_) return write("\x04");
    const std::lock_guard lock(mutex_);
    input_ends_ = true;
    wake();
  }

  void interrupt() override {
    if (terminal_) return write("\x03");
    const std::lock_guard lock(mutex_);
    if (child_) child_->signal_group(SIGINT);
  }

  void kill() override {
    kill_tree();
    std::unique_lock lock(mutex_);
    exit_reported_.wait(lock, [&] { return exited_; });
  }

  /// Whether the command has exited and nothing holds its output open.
  [[nodiscard]] bool done() const {
    const std::lock_guard lock(mutex_);
    return !wakeup_;
  }

  /// Kills the command's process group, reaps the command, and ends the thread. One thread calls it.
  void shut_down() {
    {
      const std::lock_guard lock(mutex_);
      if (child_) child_->signal_group(SIGKILL);
      shutting_down_ = true;
      wake();
    }
    if (thread_.joinable()) thread_.join();
  }

 private:
  void start(const Command& command, const LaunchSite& site) {
    wakeup_ = os::make_event();

    // A command that opens /dev/stdout needs permission on the pipe itself.
    const auto hand_over = [&](Fd fd) {
      if (site.host_user) os_require(os::set_owner(fd, *site.host_user, *site.host_user), "cannot hand over a pipe");
      return fd;
    };
    std::array<Fd, 3> theirs;
    if (command.terminal) {
      auto [controller, device] =
          os::open_pseudo_terminal(site.root, command.terminal->rows, command.terminal->columns);
      input_ = os_check(os::duplicate(controller.get()), "cannot open a terminal");
      output_[0] = std::move(controller);
      theirs[0] = hand_over(std::move(device));
    } else {
      if (command.interactive || !command.input.empty()) {
        auto [reader, writer] = make_pipe();
        input_ = std::move(writer);
        theirs[0] = hand_over(std::move(reader));
      } else {
        theirs[0] = os_check(os::open("/dev/null"), "cannot open /dev/null");
      }
      for (std::size_t stream = 0; stream < (command.merge_output ? 1U : 2U); ++stream) {
        auto [reader, writer] = make_pipe();
        output_[stream] = std::move(reader);
        theirs[stream + 1] = hand_over(std::move(writer));
      }
    }
    for (const Fd* ours : {&input_, &output_.front(), &output_.back()}) {
      if (*ours) os_require(os::set_nonblocking(*ours), "cannot set up a pipe");
    }

    std::vector<int> descriptors;
    descriptors.reserve(theirs.size());
    for (const Fd& fd : theirs) descriptors.push_back(fd ? fd.get() : descriptors.back());
    child_.emplace(launch({.argv = command.argv,
                           .env = command.env,
                           .descriptors = std::move(descriptors),
                           .cwd = command.cwd,
                           .terminal = terminal_,
                           .mark = mark_,
                           .confinement = site.confinement}));
  }

  void pump() {
    os::block_all_signals();  // especially SIGPIPE
    try {
      while (pump_once()) continue;
    } catch (...) {
      kill_tree();
      if (listener_) listener_->on_failure(std::current_exception());
    }
    output_ = {};
    input_ = Fd();
    const std::lock_guard lock(mutex_);
    child_.reset();
    wakeup_ = Fd();
    exited_ = true;
    exit_reported_.notify_all();
  }

  bool pump_once() {
    std::array<os::PollItem, 5> watched{
        {{output_[0].get()}, {output_[1].get()}, {child_->handle().get()}, {wakeup_.get()}, {-1, true}}};
    auto& [out, err, exit, wakeup, input] = watched;
    {
      const std::lock_guard lock(mutex_);
      if (exited_ && (shutting_down_ || (!output_[0] && !output_[1]))) return false;
      if (exited_ || (unsent_.empty() && input_ends_)) input_ = Fd();
      if (!unsent_.empty()) input.descriptor = input_.get();
    }

    int milliseconds = -1;
    if (deadline_) {
      const auto left = std::chrono::ceil<Duration>(*deadline_ - std::chrono::steady_clock::now()).count();
      milliseconds = static_cast<int>(std::clamp<Duration::rep>(left, 0, INT_MAX));
    }
    os_require(os::poll(watched, milliseconds) != os::Polled::failed, "cannot poll a command");

    if (wakeup.ready) os::clear_event(wakeup_);
    const std::size_t moved = (out.ready ? forward_output(0) : 0) + (err.ready ? forward_output(1) : 0);
    // Output that nobody reads is drained at a few megabytes a second, so that `yes &` cannot occupy the harness.
    if (constexpr int pause_ms = 10; !listener_ && moved > 0) os::poll({&wakeup, 1}, pause_ms);
    if (input.ready) forward_input();
    if (terminal_ && input.hung_up) input_ = Fd();
    if (exit.ready) {
      report_exit();
    } else if (milliseconds == 0) {
      deadline_.reset();
      timed_out_ = true;
      kill_tree();
    }
    return true;
  }

  std::size_t forward_output(std::size_t stream) {
    Fd& from = output_[stream];
    if (!from) return 0;
    std::array<char, 65536> buffer;
    const auto count = os::read(from, buffer);
    if (count ? *count == 0 : errno != EAGAIN) from = Fd();  // a terminal ends with EIO
    if (count.value_or(0) == 0) return 0;
    const std::string_view bytes(buffer.data(), *count);
    if (listener_) listener_->on_output(static_cast<ProcessListener::Stream>(stream), bytes);
    return bytes.size();
  }

  void forward_input() {
    const std::lock_guard lock(mutex_);
    const auto count = os::write(input_, std::string_view(unsent_).substr(sent_));
    if (!count && errno == EAGAIN) return;
    sent_ = count ? sent_ + *count : unsent_.size();  // nobody reads it any more
    if (2 * sent_ >= unsent_.size()) unsent_.erase(0, std::exchange(sent_, 0));
  }

  void report_exit() {
    // What the command wrote fits in its pipe. The bound prevents a descendant that keeps writing from delaying the
    // result.
    constexpr std::size_t largest_pipe = limits::mib;
    for (std::size_t stream = 0; stream < output_.size(); ++stream) {
      for (std::size_t total = 0, count = 1; count > 0 && total < largest_pipe; total += count) {
        count = forward_output(stream);
      }
    }
    deadline_.reset();
    const std::lock_guard lock(mutex_);
    const auto code = child_->wait();
    if (!code) throw SandboxError("the command's exit code is lost: other code in this program reaps every child");
    if (const auto limit = limit_behind(*code)) listener_->on_limit(*limit);
    std::exchange(listener_, nullptr)->on_exit(*code, timed_out_);
    exited_ = true;
    exit_reported_.notify_all();
  }

  [[nodiscard]] std::optional<Limit> limit_behind(int exit_code) const {
    if (const auto limit = limit_reached_ ? limit_reached_(exit_code) : std::nullopt) return limit;
    // A program that ignores SIGXCPU, as Go's do, ends by SIGKILL.
    const bool by_kernel = exit_code == 128 + SIGKILL && !killed_ && !shutting_down_;
    return by_kernel && cpu_limit_ && child_->cpu_time() >= *cpu_limit_ ? std::optional(Limit::cpu_time) : std::nullopt;
  }

  void kill_tree() {
    {
      const std::lock_guard lock(mutex_);
      killed_ = true;
      if (child_) child_->signal_group(SIGKILL);
    }
    kill_marked(mark_, mark_);
  }

  void wake() const {
    if (wakeup_) os::set_event(wakeup_);
  }

  const std::uint64_t mark_;
  const bool terminal_;
  const bool interactive_;
  std::function<std::optional<Limit>(int)> limit_reached_;
  const std::optional<std::chrono::seconds> cpu_limit_;

  // Only the thread uses these.
  std::shared_ptr<ProcessListener> listener_;  // null once the exit is reported
  std::optional<std::chrono::steady_clock::time_point> deadline_;
  bool timed_out_ = false;
  std::array<Fd, 2> output_;
  Fd input_;

  mutable std::mutex mutex_;
  std::condition_variable exit_reported_;
  std::optional<Child> child_;
  Fd wakeup_;
  std::string unsent_;
  std::size_t sent_ = 0;
  bool input_ends_;
  bool exited_ = false;
  bool killed_ = false;
  bool shutting_down_ = false;

  std::thread thread_;
};

}  // namespace paddock::detail
