#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include <paddock/detail/backends/bounds/usage_probe.hpp>
#include <paddock/detail/backends/bounds/watchdog.hpp>
#include <paddock/sandbox/error.hpp>

namespace paddock::detail {

/// Stops the command that takes a sandbox past a bound, or that uses up the machine's reserve. Thread-safe.
///
/// A periodic check reads only the free space and an estimate of memory use. The sandbox is fully measured only when
/// those figures require it.
class SandboxWatch final : public Watchdog::Watched {
 public:
  struct Options {
    /// The limits that nothing else enforces. The machine's reserves always apply.
    std::optional<std::uint64_t> memory_bytes{};
    std::optional<std::uint64_t> disk_bytes{};
    /// The harness's own folder for the sandbox.
    std::filesystem::path folder{};
    Duration shortest_pause = limits::watchdog_shortest_pause;
  };

  /// Takes a command's exit code, and returns the limit that it reached, if any. Without a code, it measures nothing.
  /// It must not be called once the watch is destroyed.
  using EndCheck = std::function<std::optional<Limit>(std::optional<int> exit_code)>;

  SandboxWatch(std::shared_ptr<Watchdog> watchdog, UsageProbe& probe, Options options)
      : watchdog_(std::move(watchdog)), probe_(probe), options_(std::move(options)) {}
  SandboxWatch(const SandboxWatch&) = delete;
  SandboxWatch& operator=(const SandboxWatch&) = delete;
  ~SandboxWatch() override { close(); }

  /// Call it just before a command starts. The command counts as running until the result is called or dropped.
  EndCheck begin(std::uint64_t mark) {
    std::call_once(began_, [&] {
      const std::lock_guard lock(check_mutex_);
      if (!closed_) ignoring_errors([&] { run_first_check(); });
    });
    wake_from_idle();
    auto command = std::make_shared<Running>(mark);
    {
      const std::lock_guard lock(mutex_);
      std::erase_if(commands_, [](const auto& other) { return other.expired(); });
      commands_.push_back(command);
      last_mark_ = std::max(last_mark_.load(), mark);
    }
    watchdog_->schedule(*this, pause());
    if (disk_left_ < low_disk_bytes) watchdog_->reserve_disk_space(options_.folder);
    return [this, command](std::optional<int> exit_code) { return end(*command, exit_code); };
  }

  std::vector<Overrun> take_overruns() {
    const std::lock_guard lock(mutex_);
    return std::exchange(overruns_, {});
  }

  /// The probe is not used once this has returned.
  void close() {
    {
      const std::lock_guard lock(check_mutex_);
      closed_ = true;
    }
    watchdog_->forget(*this);
    watchdog_->release_ballast();  // other sandboxes reserve it again at their next check
  }

  std::optional<Duration> check() noexcept override {
    const std::lock_guard lock(check_mutex_);
    if (closed_) return std::nullopt;
    const bool has_command = is_command_running();
    bool has_process = true;
    const bool saw_memory = ignoring_errors([&] { has_process = check_memory(has_command); });
    const bool saw_disks = ignoring_errors([&] { check_disks(nullptr); });
    is_idle_ = !has_command && !has_process;
    if (is_idle_) return std::nullopt;
    if (!is_disk_short() && unexplained_bytes_ == 0)
      ignoring_errors([&] { watchdog_->reserve_disk_space(options_.folder); });
    return saw_memory || saw_disks ? pause() : limits::watchdog_longest_pause;
  }

 private:
  using Clock = std::chrono::steady_clock;
  using FileTime = std::chrono::system_clock::time_point;

  /// Pauses are timed for a command that takes memory or disk space this fast.
  static constexpr std::uint64_t bytes_per_millisecond = 8 * limits::mib;
  static constexpr std::uint64_t low_disk_bytes = 1024 * limits::mib;
  static constexpr std::uint64_t small_disk_growth = 256 * limits::kib;
  static constexpr std::uint64_t small_memory_growth = 16 * limits::mib;

  struct Running {
    explicit Running(std::uint64_t given) : mark(given) {}

    const std::uint64_t mark;
    std::optional<Limit> limit;  // `mutex_` guards this and `ended`
    bool ended = false;
  };

  struct Disk {
    ReserveShare share{small_disk_growth};
    std::uint64_t free_bytes = 0;
  };

  /// The moment from which growth on disk is attributed to commands.
  struct Baseline {
    FileTime time{};
    UsageByCommand commands{};
    std::uint64_t last_unmeasured_mark = 0;  ///< Commands up to this one had started, yet are not in `commands`.
  };

  /// Limits how often a measurement runs, so that it takes at most a twentieth of the time.
  struct RateLimit {
    Clock::time_point next{};

    void measured(Clock::time_point start, Duration least) {
      const auto now = Clock::now();
      next = now + std::max<Clock::duration>(20 * (now - start), least);
    }
  };

  [[nodiscard]] Duration pause() const {
    const std::uint64_t room = std::min(disk_left_.load(), memory_left_.load());
    return std::clamp(Duration(static_cast<Duration::rep>(room / bytes_per_millisecond)), options_.shortest_pause,
                      limits::watchdog_longest_pause);
  }

  bool is_command_running() {
    const std::lock_guard lock(mutex_);
    return std::ranges::any_of(commands_, [](const auto& held) {
      const auto command = held.lock();
      return command && !command->ended;
    });
  }

  [[nodiscard]] bool is_disk_short() const {
    return std::ranges::any_of(disks_, [](const auto& disk) { return disk.second.share.is_short(); });
  }

  std::optional<Limit> end(Running& command, std::optional<int> exit_code) {
    // A command can fill a disk and exit before the next check.
    if (exit_code && (options_.disk_bytes || *exit_code != 0 || disk_left_ < low_disk_bytes)) {
      const std::lock_guard lock(check_mutex_);
      if (!closed_) ignoring_errors([&] { check_disks(&command); });
      if (is_disk_short()) watchdog_->release_ballast();
    }
    const std::lock_guard lock(mutex_);
    command.ended = true;
    return command.limit;
  }

  /// Must be called before the command is killed, so that whoever sees it end finds the reason.
  void report(Overrun overrun, std::optional<std::uint64_t> mark) {
    const std::lock_guard lock(mutex_);
    for (const auto& held : commands_) {
      if (const auto command = held.lock(); command && command->mark == mark) command->limit = overrun.limit;
    }
    if (overruns_.size() == limits::unreported_overruns) overruns_.erase(overruns_.begin());
    overruns_.push_back(std::move(overrun));
  }

  void stop(const UsageByCommand::value_type& culprit, Overrun overrun) {
    overrun.stopped = true;
    overrun.program = culprit.second.program;
    report(std::move(overrun), culprit.first);
    probe_.stop(culprit.first);
  }

  /// The command for which `figure` has risen most since `before`, if it has by `least`.
  static const UsageByCommand::value_type* largest_increase(const UsageByCommand& now, const UsageByCommand& before,
                                                            std::uint64_t CommandUsage::* figure, std::uint64_t least) {
    const UsageByCommand::value_type* found = nullptr;
    for (const auto& command : now) {
      const auto earlier = before.find(command.first);
      const auto rise = excess_over(command.second.*figure, earlier == before.end() ? 0 : earlier->second.*figure);
      if (rise == 0 || rise < least) continue;
      least = rise;
      found = &command;
    }
    return found;
  }

  /// Returns whether the sandbox has a process.
  bool check_memory(bool has_command) {
    const auto start = Clock::now();
    const auto estimate = probe_.estimate_memory(has_command);
    const std::uint64_t earlier_estimate = std::exchange(memory_estimate_, estimate.value_or(0));
    if (!estimate) return false;
    const FreeSpace room = probe_.free_memory();
    const std::uint64_t reserve = memory_reserve(room.total_bytes);
    const std::uint64_t bound = options_.memory_bytes.value_or(UINT64_MAX);
    const bool reserve_fell = memory_share_.observe(room.free_bytes, reserve);

    // The estimate counts shared pages many times, so it may stay above the bound. What it adds to a measurement is a
    // better guess, but misses pages that are copied as they are written. The paced measurements find those.
    const std::uint64_t guess = memory_used_ + excess_over(*estimate, estimate_when_measured_);
    if (reserve_fell || guess > bound || (options_.memory_bytes && start >= memory_rate_.next)) {
      MemoryUsage usage = probe_.measure_memory();
      // Pages count more than once if a process forks or exits during a measurement, so one alone stops nothing.
      ReserveShare trial = memory_share_;
      trial.charge(usage.bytes(), excess_over(usage.bytes(), earlier_estimate));
      if (usage.bytes() > bound || trial.is_exceeded()) usage = probe_.measure_memory();
      memory_rate_.measured(start, *estimate > bound ? options_.shortest_pause : Duration(1000));
      memory_used_ = usage.bytes();
      estimate_when_measured_ = *estimate;
      const bool grew = memory_share_.charge(memory_used_, excess_over(memory_used_, earlier_estimate)) > 0;
      const bool is_over = memory_used_ > bound;
      if (is_over || (grew && memory_share_.is_exceeded())) stop_for_memory(usage, is_over, room);
      memory_by_command_ = std::move(usage.commands);
    }
    estimate_when_measured_ = std::min(estimate_when_measured_, *estimate);
    memory_left_ = std::min(excess_over(bound, *estimate), room_to_watch(room.free_bytes, reserve));
    return true;
  }

  /// At the sandbox's limit, stops the largest command, as a cgroup would. At the machine's limit, stops the command
  /// that grew most.
  void stop_for_memory(const MemoryUsage& usage, bool is_over_bound, FreeSpace room) {
    const UsageByCommand none;
    const auto* culprit =
        largest_increase(usage.commands, is_over_bound ? none : memory_by_command_, &CommandUsage::memory_bytes, 0);
    if (culprit == nullptr) return;
    stop(*culprit, {.limit = Limit::memory_bytes,
                    .bound_bytes = is_over_bound ? options_.memory_bytes : std::nullopt,
                    .used_bytes = usage.bytes(),
                    .free_bytes = room.free_bytes});
    memory_share_ = ReserveShare(small_memory_growth);
    memory_rate_ = {};
  }

  /// Returns how much may be used before the next check: up to the reserve, and then a part of what is left.
  static std::uint64_t room_to_watch(std::uint64_t free_bytes, std::uint64_t reserve) {
    return excess_over(free_bytes, reserve) + std::min(free_bytes, reserve) / 8;
  }

  void run_first_check() {
    memory_left_ = options_.memory_bytes.value_or(UINT64_MAX);
    baseline_.time = file_time();
    if (options_.disk_bytes) reset_disk_usage(probe_.measure_disks(baseline_.time).bytes());
    observe_disks();
  }

  /// A sandbox with no processes is not checked. The space that other programs used meanwhile must not count against
  /// its next command.
  void wake_from_idle() {
    const std::unique_lock lock(check_mutex_, std::try_to_lock);
    if (lock && !closed_ && std::exchange(is_idle_, false)) ignoring_errors([&] { observe_disks(true); });
  }

  /// Returns whether any disk has lost enough of its reserve to require a measurement.
  bool observe_disks(bool was_idle = false) {
    bool reserve_fell = false;
    std::uint64_t left = UINT64_MAX;
    for (const auto& [device, room] : probe_.free_disk_space()) {
      Disk& disk = disks_[device];
      taken_since_measured_ += excess_over(disk.free_bytes, room.free_bytes);
      disk.free_bytes = room.free_bytes;
      if (was_idle) disk.share.pass_over(room.free_bytes, disk_reserve(room.total_bytes));
      reserve_fell |= disk.share.observe(room.free_bytes, disk_reserve(room.total_bytes));
      left = std::min(left, room_to_watch(room.free_bytes, disk_reserve(room.total_bytes)));
    }
    disk_left_ = std::min(left, excess_over(disk_ceiling_, disk_used_ + taken_since_measured_));
    return reserve_fell;
  }

  static FileTime file_time() {
    constexpr Duration kernel_tick(10);  // the times of files lag by up to one
    return std::chrono::system_clock::now() - kernel_tick;
  }

  /// A sandbox that is past its limit must still run `du` and `rm`, so there only further growth counts.
  void reset_disk_usage(std::uint64_t used_bytes) {
    disk_used_ = used_bytes;
    taken_since_measured_ = 0;
    if (options_.disk_bytes) disk_ceiling_ = ceiling_for(used_bytes);
  }

  [[nodiscard]] std::uint64_t ceiling_for(std::uint64_t used_bytes) const {
    return used_bytes <= *options_.disk_bytes ? *options_.disk_bytes : used_bytes + small_disk_growth;
  }

  void check_disks(const Running* ended) {
    const auto start = Clock::now();
    const FileTime now = file_time();
    const std::uint64_t newest_mark = last_mark_;
    const bool reserve_fell = observe_disks();
    const bool may_be_over = options_.disk_bytes && (ended != nullptr || start >= disk_rate_.next ||
                                                     disk_used_ + taken_since_measured_ > disk_ceiling_);
    const bool seeks_writer = unexplained_bytes_ > 0 && (ended != nullptr || start >= disk_rate_.next);
    if (!reserve_fell && !may_be_over && !seeks_writer) {
      if (!is_disk_short() && !options_.disk_bytes) baseline_ = {.time = now, .last_unmeasured_mark = newest_mark};
      return;
    }
    DiskUsage usage = probe_.measure_disks(baseline_.time);
    disk_rate_.measured(start, limits::watchdog_longest_pause);
    std::uint64_t growth = 0;
    const auto overrun = charge_disks(usage, growth);
    const bool goes_on = unexplained_bytes_ > 0 && growth > 0;
    unexplained_bytes_ = overrun ? unexplained_bytes_ + growth : 0;
    if (unexplained_bytes_ > 0) {
      const auto* writer = find_writer(usage.commands, goes_on && ended == nullptr);
      if (writer == nullptr && ended == nullptr && (!usage.commands.empty() || is_command_running())) {
        return watchdog_->release_ballast();  // the harness may have to write before that command ends
      }
      handle_disk_overrun(*overrun, writer, ended);
    }
    baseline_ = {.time = now, .commands = std::move(usage.commands)};
  }

  std::optional<Overrun> charge_disks(DiskUsage& usage, std::uint64_t& growth) {
    std::optional<Overrun> overrun;
    const std::uint64_t used = usage.bytes();
    const auto spaces = is_disk_short() ? probe_.free_disk_space() : std::map<std::uint64_t, FreeSpace>();
    for (auto& [device, disk] : disks_) {
      const auto& there = usage.devices[device];
      const std::uint64_t free_bytes = spaces.contains(device) ? spaces.at(device).free_bytes : disk.free_bytes;
      const std::uint64_t more = disk.share.charge(there.bytes, there.new_bytes, free_bytes);
      if (!disk.share.is_exceeded()) continue;
      growth += more;
      overrun = Overrun{.limit = Limit::disk_bytes, .used_bytes = used, .free_bytes = free_bytes};
    }
    if (used > disk_ceiling_) {
      growth = excess_over(used, disk_used_);
      overrun = Overrun{.limit = Limit::disk_bytes, .bound_bytes = options_.disk_bytes, .used_bytes = used};
    }
    disk_used_ = used;
    taken_since_measured_ = 0;
    if (options_.disk_bytes) disk_ceiling_ = std::min(disk_ceiling_, ceiling_for(used));
    return overrun;
  }

  /// The writer may have ended already, or be the harness, so a live command is stopped only on evidence. Creating
  /// folders or preallocating leaves no evidence, so if such growth continues, `by_cpu` picks the busiest command.
  const UsageByCommand::value_type* find_writer(const UsageByCommand& commands, bool by_cpu) {
    const std::uint64_t least = unexplained_bytes_ / 4;
    const auto* by_files = largest_increase(commands, baseline_.commands, &CommandUsage::open_bytes, least);
    // It is unknown when an older command did its earlier writes, so they are not counted.
    baseline_.commands.insert(commands.begin(), commands.upper_bound(std::exchange(baseline_.last_unmeasured_mark, 0)));
    if (by_files != nullptr) return by_files;
    if (const auto* found = largest_increase(commands, baseline_.commands, &CommandUsage::written_bytes, least))
      return found;
    return by_cpu ? largest_increase(commands, baseline_.commands, &CommandUsage::cpu_ticks, 0) : nullptr;
  }

  void handle_disk_overrun(const Overrun& overrun, const UsageByCommand::value_type* writer, const Running* ended) {
    unexplained_bytes_ = 0;
    if (writer != nullptr) {
      stop(*writer, overrun);
    } else {
      report(overrun, ended != nullptr ? std::optional(ended->mark) : std::nullopt);
    }
    watchdog_->release_ballast();

    // What it wrote as it was being stopped must not count against the next command.
    observe_disks();
    DiskUsage after = probe_.measure_disks(baseline_.time);
    for (auto& [device, disk] : disks_) {
      if (disk.share.is_exceeded()) disk.share.forgive(after.devices[device].bytes);
    }
    reset_disk_usage(after.bytes());
  }

  const std::shared_ptr<Watchdog> watchdog_;
  UsageProbe& probe_;
  const Options options_;
  std::once_flag began_;
  // How much commands can take before a check is needed.
  std::atomic<std::uint64_t> memory_left_ = UINT64_MAX;
  std::atomic<std::uint64_t> disk_left_ = UINT64_MAX;

  std::mutex mutex_;  // guards the next three members, and is never held for long
  std::vector<std::weak_ptr<Running>> commands_;
  std::atomic<std::uint64_t> last_mark_ = 0;
  std::vector<Overrun> overruns_;

  std::mutex check_mutex_;  // guards the probe and all the members below
  bool closed_ = false;
  bool is_idle_ = false;

  ReserveShare memory_share_{small_memory_growth};
  RateLimit memory_rate_;
  std::uint64_t memory_estimate_ = 0;
  std::uint64_t estimate_when_measured_ = 0;
  std::uint64_t memory_used_ = 0;
  UsageByCommand memory_by_command_;

  std::map<std::uint64_t, Disk> disks_;
  RateLimit disk_rate_;
  std::uint64_t disk_used_ = 0;
  std::uint64_t disk_ceiling_ = options_.disk_bytes.value_or(UINT64_MAX);  // also if the first check fails
  std::uint64_t taken_since_measured_ = 0;                                 // by anyone
  Baseline baseline_;
  std::uint64_t unexplained_bytes_ = 0;  // the growth behind an overrun not yet attributed to a command
};

}  // namespace paddock::detail
