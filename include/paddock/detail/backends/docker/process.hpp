#pragma once

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include <paddock/backends/docker/limits.hpp>
#include <paddock/detail/backends/bounds/sandbox_watch.hpp>
#include <paddock/detail/backends/docker/freezer.hpp>
#include <paddock/detail/backends/docker/scripts.hpp>
#include <paddock/detail/backends/remote/process.hpp>
#include <paddock/detail/workspace/host_folder.hpp>

namespace paddock::detail::docker {

/// One command in a container.
class ContainerProcess final : public remote::Process {
 public:
  /// Returns once the command has started. The caller must hold the container thawed. `limit_reached` takes the exit
  /// code, and tells which of the watchdog's limits the command ran into.
  ContainerProcess(std::shared_ptr<Container> container, std::shared_ptr<Freezer> freezer, const Command& command,
                   std::string user, std::uint64_t mark, std::shared_ptr<ProcessListener> listener,
                   SandboxWatch::EndCheck limit_reached)
      : Process(command, command.input, std::move(listener)),
        container_(std::move(container)),
        freezer_(std::move(freezer)),
        user_(std::move(user)),
        mark_(mark),
        limit_reached_(std::move(limit_reached)) {
    ExecSpec spec = command_spec(command, notes(), mark);
    spec.user = user_;
    exec_.emplace(container_->exec_between_pauses(spec, idle_timeout()));
    while (!started() && cwd_error_ == 0 && read_output(idle_timeout())) continue;
    if (cwd_error_ != 0) throw_file_error("run a command in", command.cwd, cwd_error_);
    reader_ = std::jthread([this] { read_to_end(); });
    if (spec.input) writer_ = std::jthread([this] { send_input(); });
    if (command.timeout) timer_ = Timer(*command.timeout, [this] { time_out(); });
  }

  ~ContainerProcess() override { exec_->channel.hang_up(); }

  /// If the command survives, or the container has no room for the process that kills it, the container is removed.
  void kill() override {
    if (container_->removed()) return void(wait_for_end(idle_timeout()));
    const auto hold = freezer_->thawed();
    // A descendant that has dropped its mark is detected because it keeps the output open.
    if (signal_marked(*container_, user_, mark_, "KILL") && wait_until_done(limits::docker_kill_time)) return;
    container_->remove();
    wait_for_end(idle_timeout());
  }

  [[nodiscard]] bool runs_in(const Container& container) const { return container_.get() == &container && !ended(); }

  [[nodiscard]] std::shared_ptr<const std::atomic<bool>> left_nothing() const { return left_nothing_; }

  /// Call it after the container has been removed. It waits for the command's end to be reported.
  void shut_down() {
    wait_for_end(limits::docker_kill_time);
    exec_->channel.hang_up();
  }

 private:
  [[nodiscard]] Duration idle_timeout() const { return container_->engine().idle_timeout(); }

  void send_interrupt() override {
    const auto hold = freezer_->thawed();
    signal_marked(*container_, user_, mark_, "INT");
  }

  void end_with(int code) {
    // The thread that removed the container may hold a lock that a measurement would wait for.
    const auto limit = limit_reached_(container_->removed() ? std::nullopt : std::optional(code));
    if (limit) report_limit(*limit);
    report_end(code);
  }

  void on_note(Stream stream, std::string_view note) override {
    if (note == "started") set_started();
    if (note == "missing") cwd_error_ = ENOENT;
    if (note == "inaccessible") cwd_error_ = ENOTDIR;
    if (note == "memory") report_limit(Limit::memory_bytes);
    if (note == "processes") report_limit(Limit::processes);
    if (note == "alone") *left_nothing_ = true;
    if (const auto code = ascii::number<int>(note)) {
      set_open(stream, false);
      if (++exit_notes_ == 2) end_with(*code);
    }
  }

  bool read_output(Duration idle) {
    const auto piece = exec_->channel.read(idle);
    if (piece) receive(piece->is_error, piece->bytes);
    return piece.has_value();
  }

  void read_to_end() {
    reporting_failure([&] {
      while (read_output(Duration::max())) continue;
      if (exit_notes_ >= 2) return;
      flush_output();
      end_with(container_->removed() ? killed_status : container_->exit_code(*exec_).value_or(killed_status));
    });
    exec_->channel.hang_up();
    set_done();
  }

  void send_input() {
    forward_input(std::string::npos, {}, [&](std::string_view bytes) { exec_->channel.send(bytes); });
    if (!terminal()) exec_->channel.end_sending();
  }

  const std::shared_ptr<Container> container_;
  const std::shared_ptr<Freezer> freezer_;
  const std::string user_;
  const std::uint64_t mark_;
  const SandboxWatch::EndCheck limit_reached_;
  const std::shared_ptr<std::atomic<bool>> left_nothing_ = std::make_shared<std::atomic<bool>>(false);
  std::optional<Exec> exec_;

  // Only the thread that reads the output uses these two.
  int cwd_error_ = 0;
  std::size_t exit_notes_ = 0;  // The script writes one to each of the two streams.

  std::jthread reader_;
  std::jthread writer_;
  Timer timer_;
};

}  // namespace paddock::detail::docker
