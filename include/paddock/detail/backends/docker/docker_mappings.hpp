#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/backends/docker/container.hpp>
#include <paddock/detail/backends/docker/freezer.hpp>
#include <paddock/detail/backends/remote/mapping_report.hpp>

namespace paddock::detail::docker {

/// Finds out what a sandbox's processes have mapped. That takes a process in each container, so it asks only while a
/// command is running or has left something running. Thread-safe.
class MappingProbe {
 public:
  /// Becomes true if, at a command's end, its container has no process that has outlived a command.
  using LeftNothing = std::shared_ptr<const std::atomic<bool>>;

  void watch(const std::shared_ptr<Container>& container, LeftNothing left_nothing) {
    const std::lock_guard lock(mutex_);
    forget_finished();
    watched_.push_back({container, std::move(left_nothing), ++commands_});
  }

  UntimedWrites untimed_writes(Freezer& freezer, const std::string& user, bool in_memory) {
    std::set<std::shared_ptr<Container>> containers;
    std::unique_lock lock(mutex_);
    forget_finished();
    for (const WatchedCommand& command : watched_) {
      if (auto container = command.container.lock()) containers.insert(std::move(container));
    }
    const std::uint64_t commands = commands_;
    lock.unlock();

    MappingReport report;
    for (const auto& container : containers) {
      const auto hold = freezer.thawed();
      if (!ask(*container, user, report) && !container->removed()) report.feed("\nprocess\nrefused\n");
    }
    report.add_line("end");
    if (report.is_idle()) {
      lock.lock();
      std::erase_if(watched_, [&](const WatchedCommand& command) { return command.number <= commands; });
    }
    return report.untimed_writes(in_memory, commands);
  }

 private:
  struct WatchedCommand {
    std::weak_ptr<Container> container;
    LeftNothing left_nothing;
    std::uint64_t number;
  };

  void forget_finished() {
    std::erase_if(watched_, [](const WatchedCommand& one) { return *one.left_nothing || one.container.expired(); });
  }

  /// Returns whether the answer was complete. The container's own first processes belong to another user.
  static bool ask(const Container& container, const std::string& user, MappingReport& report) {
    constexpr const char* script = R"sh(echo; PATH=/usr/bin:/bin
for process in /proc/[0-9]*; do
  [ -O "$process" ] && [ "$process" != /proc/$$ ] || continue
  echo process; cat "$process/maps" || [ ! -e "$process" ] || printf '\nrefused\n'
done 2>/dev/null
echo whole)sh";
    constexpr std::string_view last_line = "\nwhole\n";
    std::string tail;
    const ExecSpec spec{.argv = {"/bin/sh", "-c", script}, .user = user, .input = false};
    container.read_output(spec, container.engine().idle_timeout(), [&](std::string_view bytes) {
      report.feed(bytes);
      tail += bytes;
      tail.erase(0, tail.size() - std::min(tail.size(), last_line.size()));
      return tail != last_line;
    });
    return tail == last_line;
  }

  std::mutex mutex_;
  std::vector<WatchedCommand> watched_;
  std::uint64_t commands_ = 0;
};

}  // namespace paddock::detail::docker
