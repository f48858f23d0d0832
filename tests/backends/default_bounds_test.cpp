#include <random>
#include <utility>

#include <paddock/detail/backends/bounds/default_bounds.hpp>
#include <paddock/detail/backends/bounds/sandbox_watch.hpp>
#include <paddock/detail/backends/isolated/isolated_probe.hpp>
#include <paddock/detail/platform/files.hpp>

#include "support/support.hpp"

namespace default_bounds_test {

namespace detail = pd::detail;
using pd::limits::mib;
constexpr std::uint64_t gib = 1024 * mib;

/// A machine that the test describes, since none of a test's own can be run out of memory.
struct DescribedMachine final : detail::UsageProbe {
  detail::FreeSpace free_memory() override { return {total - others - used(), total}; }
  std::map<std::uint64_t, detail::FreeSpace> free_disk_space() override { return {}; }
  std::optional<std::uint64_t> estimate_memory(bool) override { return used(); }
  detail::MemoryUsage measure_memory() override {
    detail::MemoryUsage usage;
    for (const auto& [mark, bytes] : commands) usage.add_process(mark, {.name = "p"}, {.anonymous_bytes = bytes});
    usage.anonymous_bytes += std::exchange(counted_twice, 0);
    return usage;
  }
  detail::DiskUsage measure_disks(std::chrono::system_clock::time_point) override { return {}; }
  void stop(std::uint64_t mark) override { commands.erase(mark); }

  [[nodiscard]] std::uint64_t used() const {
    std::uint64_t sum = 0;
    for (const auto& command : commands) sum += command.second;
    return sum;
  }

  static constexpr std::uint64_t total = 16 * gib;
  std::uint64_t others = 0;
  std::uint64_t counted_twice = 0;  ///< By the next measurement.
  std::map<std::uint64_t, std::uint64_t> commands;
};

/// A disk on which one command writes one file.
struct DescribedDisk final : detail::UsageProbe {
  detail::FreeSpace free_memory() override { return {}; }
  std::map<std::uint64_t, detail::FreeSpace> free_disk_space() override {
    return {{1, {total - others - written, total}}};
  }
  std::optional<std::uint64_t> estimate_memory(bool) override { return std::nullopt; }
  detail::MemoryUsage measure_memory() override { return {}; }
  detail::DiskUsage measure_disks(std::chrono::system_clock::time_point) override {
    if (std::exchange(fails_once, false)) throw pd::SandboxError("cannot measure the sandbox");
    if (fills_when_measured) written = total - others;
    return {.devices = {{1, {.bytes = written, .new_bytes = written}}}, .commands = {{1, {.open_bytes = written}}}};
  }
  void stop(std::uint64_t) override { is_stopped = true; }

  static constexpr std::uint64_t total = 48 * mib;
  std::uint64_t others = 0;
  std::uint64_t written = 0;
  bool fills_when_measured = false;
  bool fails_once = false;
  bool is_stopped = false;
};

TEST_CASE("The default bounds follow the machine's size") {
  const auto bounds = [](std::uint64_t memory, std::uint64_t processors, std::uint64_t tasks) {
    const pd::ResourceLimits chosen = detail::default_bounds({memory, processors, tasks});
    chosen.check();
    return std::pair(chosen.memory_bytes.value_or(0) / mib, chosen.processes.value());
  };
  using Bounds = std::pair<std::uint64_t, std::uint64_t>;
  CHECK(bounds(10 * gib, 4, 32768) == Bounds(8192, 4096));
  CHECK(bounds(512 * gib, 128, 4194304) == Bounds(504 * 1024, 16384));
  CHECK(bounds(500 * mib, 64, 32768) == Bounds(400, 500));
  CHECK(bounds(10 * gib, 4, 1000) == Bounds(8192, 500));
  CHECK(bounds(mib, 1, 1) == Bounds(8, 16));
  CHECK(bounds(0, 0, 0) == Bounds(0, 4096));

  CHECK(detail::memory_reserve(16 * gib) == 2 * gib);
  CHECK(detail::memory_reserve(256 * mib) == 64 * mib);
  CHECK(detail::disk_reserve(1000 * gib) == 4 * gib);
  CHECK(detail::disk_reserve(20 * gib) == 2 * gib);
  CHECK(detail::disk_reserve(64 * mib) == 16 * mib);
  CHECK(detail::effective_free_space({gib, 2 * gib}, 0, 0).free_bytes ==
        gib);  // a file system without a table of inodes
  CHECK(detail::effective_free_space({gib, 2 * gib}, 256, 100'000).free_bytes == mib);
}

TEST_CASE("Only a sandbox's own growth exceeds its share of a reserve, and it does before all has gone") {
  std::mt19937_64 random(7);  // NOLINT(*-msc32-c, *-msc51-cpp)
  for (int round = 0; round < 500; ++round) {
    const std::uint64_t reserve = (64 + random() % 4096) * mib;
    const std::uint64_t start = 32 * mib + random() % (2 * reserve);
    for (const bool is_own : {true, false}) {
      CAPTURE(reserve, start, is_own);
      detail::ReserveShare share(mib);
      std::uint64_t free = start;
      std::uint64_t used = 100 * gib;
      const std::uint64_t step = std::min(start, reserve) / 32;
      for (share.observe(free, reserve); free > step && !share.is_exceeded();) {
        const std::uint64_t taken = 1 + random() % step;
        free -= taken;
        used += is_own ? taken : 100;
        if (share.observe(free, reserve)) share.charge(used, is_own ? start - free : 100);
      }
      REQUIRE(share.is_exceeded() == is_own);
      if (is_own) REQUIRE((free > std::min(start, reserve) / 3 && free < reserve / 2));
    }
  }
}

TEST_CASE("The last of a reserve is measured too, and a share stays exceeded when the ballast is given back") {
  detail::ReserveShare share(mib);
  share.observe(14 * mib, 16 * mib);
  share.observe(3 * mib / 4, 16 * mib);
  share.charge(13 * mib / 4, 13 * mib / 4);
  CHECK(!share.is_exceeded());
  CHECK(share.observe(0, 16 * mib));
  share.charge(4 * mib, 4 * mib);
  share.observe(4 * mib, 16 * mib);
  share.charge(4 * mib, 4 * mib);
  CHECK(share.is_exceeded());
  share.forgive(4 * mib);
  CHECK(!share.is_exceeded());
}

TEST_CASE("When the machine runs out of memory, the command that grows is stopped, and no other") {
  DescribedMachine machine;
  detail::SandboxWatch watch(std::make_shared<detail::Watchdog>(), machine, {.memory_bytes = 13 * gib});
  machine.commands = {{1, 6 * gib}, {2, 100 * mib}};
  for (; machine.others < 9 * gib; machine.others += 64 * mib) watch.check();
  CHECK(machine.commands.size() == 2);
  CHECK(watch.take_overruns().empty());

  for (; machine.commands.contains(2) && machine.commands[2] < gib; watch.check()) machine.commands[2] += 16 * mib;
  CHECK(machine.commands == std::map<std::uint64_t, std::uint64_t>{{1, 6 * gib}});
  const auto overruns = watch.take_overruns();
  REQUIRE(overruns.size() == 1);
  CHECK(overruns[0].free_bytes > 256 * mib);
  CHECK_THAT(overruns[0].describe(),
             support::contains("A command (p) was stopped, because the machine is running out of memory"));
}

TEST_CASE("A measurement that counts a forking process twice stops nothing") {
  for (const std::uint64_t others : {std::uint64_t{0}, 7 * gib}) {  // at the bound, and in the reserve
    DescribedMachine machine;
    detail::SandboxWatch watch(std::make_shared<detail::Watchdog>(), machine, {.memory_bytes = 13 * gib});
    machine.commands = {{1, 8 * gib}};
    machine.others = others;
    machine.counted_twice = others == 0 ? 6 * gib : 0;
    watch.check();
    machine.commands[1] += 128 * mib;
    machine.counted_twice = 4 * gib;
    watch.check();
    CHECK(machine.commands.size() == 1);
    machine.commands[1] = 14 * gib - others / 4 * 3;
    watch.check();
    CHECK(machine.commands.empty());
  }
}

TEST_CASE("A command that fills the disk during the first measurement is stopped") {
  for (std::uint64_t left = 11 * mib; left > 0; left -= mib) {
    CAPTURE(left);
    DescribedDisk disk;
    disk.fills_when_measured = true;
    detail::SandboxWatch watch(std::make_shared<detail::Watchdog>(), disk, {});
    watch.check();
    disk.written = DescribedDisk::total - left;
    watch.check();
    CHECK(disk.is_stopped);
  }
}

TEST_CASE("The limit on disk space holds although the first measurement fails") {
  DescribedDisk disk;
  disk.fails_once = true;
  disk.written = 12 * mib;
  const auto watchdog = std::make_shared<detail::Watchdog>();
  detail::SandboxWatch watch(watchdog, disk, {.disk_bytes = 8 * mib});
  const auto end = watch.begin(1);
  watchdog->forget(watch);
  watch.check();
  CHECK(disk.is_stopped);
}

TEST_CASE("What others took while a sandbox had no process does not count against its next command") {
  DescribedDisk disk;
  disk.written = 20 * mib;
  const auto watchdog = std::make_shared<detail::Watchdog>();
  detail::SandboxWatch watch(watchdog, disk, {});
  watch.begin(1);
  watchdog->forget(watch);  // so that only this thread looks
  REQUIRE(!watch.check());

  disk.others = 26 * mib;
  const auto end = watch.begin(1);
  watchdog->forget(watch);
  disk.written += 4096;  // which makes all of the file new
  watch.check();
  CHECK(!disk.is_stopped);
  disk.written += 3 * mib / 2;
  watch.check();
  CHECK(end(1) == pd::Limit::disk_bytes);
}

TEST_CASE("Blocks that are being allocated count as new before the file's time shows it") {
  const auto new_bytes = [](std::uint64_t size) {
    const detail::os::FileStatus file{.size = size, .blocks = 8 * mib / 512};
    detail::DiskUsage usage;
    return detail::BlockCount(usage, std::chrono::system_clock::now()).add_open_file(file);
  };
  CHECK(new_bytes(0) == 8 * mib);
  CHECK(new_bytes(8 * mib) == 0);
}

TEST_CASE("The watchdog looks more often as the room shrinks") {
  DescribedMachine machine;
  detail::SandboxWatch watch(std::make_shared<detail::Watchdog>(), machine, {.memory_bytes = 8 * gib});
  const auto pause_at = [&](std::uint64_t bytes) {
    machine.commands[1] = bytes;
    return watch.check().value();
  };
  CHECK(pause_at(gib) == pd::limits::watchdog_longest_pause);
  CHECK(pause_at(7 * gib) < pd::limits::watchdog_longest_pause);
  CHECK(pause_at(8 * gib) == pd::limits::watchdog_shortest_pause);
}

TEST_CASE("A process's name cannot pass for its figures") {
  const auto process = detail::parse_process_figures(
      "7 (a) Z 9 (b\n) R 3 7 7 0 -1 4194368 12 0 0 0 1 2 3 4 20 0 1 0 99 4096 55 18446744073709551615\n");
  REQUIRE(process);
  CHECK(process->name == "a) Z 9 (b\n");
  CHECK((!process->has_ended && !process->has_executed && process->parent == 3));
  CHECK((process->cpu_ticks == 10 && process->resident_pages == 55));
  CHECK(!detail::parse_process_figures(""));

  // It has not executed, and has touched 12 pages: so memory that it shares with nobody is its parent's, after vfork.
  CHECK(detail::parse_memory_share(*process, "Pss_Anon: 8192 kB\nAnonymous: 8192 kB\n").anonymous_bytes == 0);
  CHECK(detail::parse_memory_share(*process, "Pss_Anon: 4096 kB\nAnonymous: 8192 kB\n").anonymous_bytes == 4 * mib);
}

TEST_CASE("Sizes are read as people type them") {
  for (const char* text : {"1536M", "1536m", "1536MB", "1536 MiB", "1536Mi", "1.5G", " 1.50 gb\r\n", "1610612736",
                           "1610612736B", "1572864k"}) {
    CAPTURE(text);
    CHECK(pd::parse_size(text) == 1536 * mib);
  }
  CHECK(pd::parse_size(".5T") == 512 * gib);
  for (const char* text : {"", "G", ".", "-1G", "1,5G", "1.2.3G", "1.5", "4X", "4GG", "4 G B", "1e3", "50%", "4ib"}) {
    CAPTURE(text);
    CHECK_ERROR(pd::parse_size(text), pd::UserError, "is not a size");
  }
  CHECK_ERROR(pd::parse_size("8388608T"), pd::UserError, "too large");
  CHECK_ERROR(pd::parse_size("99999999999999999999"), pd::UserError, "too large");
  CHECK_ERROR(pd::ResourceLimits{.disk_bytes = 500}.check(), pd::UserError, "counts bytes");
}

}  // namespace default_bounds_test
