#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/backends/bounds/sandbox_watch.hpp>
#include <paddock/detail/backends/bounds/usage_probe.hpp>
#include <paddock/detail/backends/docker/container.hpp>
#include <paddock/detail/backends/docker/freezer.hpp>
#include <paddock/detail/backends/docker/process.hpp>
#include <paddock/detail/backends/docker/workspace.hpp>
#include <paddock/detail/workspace/tracking/mapping_report.hpp>

// Asks a sandbox's containers what their processes have mapped, and how much memory and disk space they use.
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

/// These functions print one record on each line, whose first word gives its type. `paddock_size FOLDER DEVICE MINUTES`
/// prints the size of a folder, and of its large files that are newer than MINUTES. `paddock_each COMMAND` prints the
/// stat line of each marked process, and then runs COMMAND for it.
inline constexpr std::string_view probe_functions = R"sh(
exec 2>/dev/null; set +e; PATH=/usr/local/bin:/usr/bin:/bin
paddock_size() {
  [ -d "$1" ] && [ ! -L "$1" ] || return 0
  du -skx "$1" | { read -r size rest; echo "all $2 $size"; }
  find "$1" -xdev -type f -size +512 -mmin "-$3" -exec stat -c "new $2 %b" {} +
}
paddock_each() {
  for process in /proc/[0-9]*; do
    mark= figures=
    while read -r a b c d rest; do [ "$a $b $c" = 'Max file locks' ] && mark=$d; done <$process/limits
    case $mark in ''|*[!0-9]*) continue ;; esac
    while read -r line; do figures=$figures$line; done <$process/stat
    printf 'process %s %s\n' $mark "$figures"
    $1
  done
}
paddock_memory() { while read -r line; do echo "$line"; done <$process/smaps_rollup; }
paddock_files() {
  while read -r line; do echo "$line"; done <$process/io
  stat -c 'link %a %n' $process/fd/*
  stat -L -c 'open %d %i %b %h %Z %f %n' $process/fd/*
}
)sh";

/// Reads a sandbox's usage with scripts, since the engine may be on another machine. The quick ones run in the files
/// container's waiting shell. The others need the containers of commands, whose processes and /tmp only they show.
class Probe final : public UsageProbe {
 public:
  Probe(Workspace& workspace, const ManifestSpec& manifest, std::shared_ptr<Freezer> freezer)
      : workspace_(workspace), freezer_(std::move(freezer)) {
    for (const Areas::Area& area : workspace.areas().all()) {
      if (!area.is_volume && takes_disk_space(area, manifest)) folders_ += word(container_path(area.path));
    }
  }

  FreeSpace free_memory() override { return free_memory_; }

  std::map<std::uint64_t, FreeSpace> free_disk_space() override {
    if (devices_.empty()) {
      const std::string output = in_files_container("stat -c %d" + folders_);
      for (std::string_view rest = output; !rest.empty();) {
        devices_.push_back(ascii::number<std::uint64_t>(ascii::take_until(rest, "\n")).value_or(0));
      }
    }
    std::map<std::uint64_t, FreeSpace> spaces;
    const std::string output = in_files_container("stat -f -c '%S %a %b %d %c'" + folders_);
    std::string_view rest = output;
    for (const std::uint64_t device : devices_) {
      std::string_view line = ascii::take_until(rest, "\n");
      const auto [unit, available, blocks, free_inodes, inodes] = take_figures<5>(line);
      if (blocks != 0)
        spaces.emplace(device, effective_free_space({available * unit, blocks * unit}, free_inodes, inodes));
    }
    return spaces;
  }

  /// Returns the memory in use on the engine's whole machine, and stores the answer for `free_memory`.
  std::optional<std::uint64_t> estimate_memory(bool has_command) override {
    if (!has_command && !has_background_process()) return std::nullopt;
    free_memory_ = parse_meminfo(in_files_container(R"(while read -r line; do echo "$line"; done </proc/meminfo)"));
    return excess_over(free_memory_.total_bytes, free_memory_.free_bytes);
  }

  MemoryUsage measure_memory() override {
    MemoryUsage usage;
    for (const auto& container : freezer_->containers()) {
      const std::string output =
          in_commands_container(*container, "paddock_size /dev/shm 0 0; paddock_each paddock_memory");
      usage.file_bytes += labelled_bytes(output, "all 0");
      for_each_process(output, [&](std::uint64_t mark, const ProcessStats& process, std::string_view rollup) {
        usage.add_process(mark, process, parse_memory_share(process, rollup));
      });
    }
    return usage;
  }

  DiskUsage measure_disks(std::chrono::system_clock::time_point since) override {
    const auto age = std::chrono::ceil<std::chrono::seconds>(std::chrono::system_clock::now() - since).count();
    const std::string minutes = std::to_string(std::max<std::int64_t>(age, 0) / 60 + 1);
    if (devices_.empty()) free_disk_space();
    DiskUsage usage;
    for (const std::uint64_t device : devices_) usage.devices.try_emplace(device);
    // The engine keeps a container's own files beside its volumes.
    const std::uint64_t engine_device = devices_.at(0);
    const std::string script = concat({"echo now $(date +%s); paddock_each paddock_files; ",
                                       "for place in /tmp /var/tmp; do paddock_size $place ",
                                       std::to_string(engine_device), " ", minutes, "; done"});
    for (const auto& container : freezer_->containers()) {
      const std::string output = in_commands_container(*container, script);
      add_sizes(output, usage);
      OpenFiles files{usage, engine_device,
                      excess_over(labelled_figure(output, "now").value_or(0), std::uint64_t(age) + 1)};
      for_each_process(output, [&](std::uint64_t mark, const ProcessStats& process, std::string_view rest) {
        const std::uint64_t open_bytes = files.add(rest);
        CommandUsage& command = usage.commands[mark];
        command.open_bytes += open_bytes;
        command.written_bytes += labelled_figure(rest, "wchar:").value_or(0);
        command.add_process(process, open_bytes);
      });
    }
    add_sizes(
        in_files_container(concat({probe_functions, "for place in", folders_,
                                   R"(; do paddock_size "$place" $(stat -c %d "$place") )", minutes, "; done; :"})),
        usage);
    return usage;
  }

  /// If the container has no room for the process that kills the command, the container is removed.
  void stop(std::uint64_t mark) override {
    const auto hold = freezer_->thawed();
    for (const auto& container : freezer_->containers()) {
      if (!signal_marked(*container, workspace_.owner().text(), mark, "KILL")) container->remove();
    }
  }

 private:
  static constexpr std::string_view process_record = "\nprocess ";
  static constexpr std::uint64_t block_bytes = 512;

  /// The open files of one container's processes, each counted once.
  struct OpenFiles {
    DiskUsage& usage;
    std::uint64_t engine_device;
    std::uint64_t since;  // In seconds, on the engine's clock.
    std::set<std::pair<std::uint64_t, std::uint64_t>> seen{};

    /// Adds a process's deleted files to `usage`. Returns the size of those that it is writing.
    std::uint64_t add(std::string_view records) {
      std::set<std::string_view> writable;
      std::uint64_t open_bytes = 0;
      while (!records.empty()) {
        std::string_view line = ascii::take_until(records, "\n");
        const std::string_view kind = ascii::take_until(line, " ");
        const std::string_view name = line.substr(line.rfind(' ') + 1);
        if (kind == "link" && (line.starts_with('3') || line.starts_with('7'))) writable.insert(name);
        if (kind != "open") continue;
        const auto [device, inode, blocks, links, changed] = take_figures<5>(line);
        const bool is_regular = line.starts_with(" 8");
        if (!is_regular || (links != 0 && !writable.contains(name)) || !seen.emplace(device, inode).second) continue;
        const std::uint64_t new_bytes = changed >= since ? blocks * block_bytes : 0;
        open_bytes += new_bytes;
        if (links != 0) continue;
        auto& there = usage.devices[usage.devices.contains(device) ? device : engine_device];
        there.bytes += blocks * block_bytes;
        there.new_bytes += new_bytes;
      }
      return open_bytes;
    }
  };

  template <std::size_t Count>
  static std::array<std::uint64_t, Count> take_figures(std::string_view& line) {
    std::array<std::uint64_t, Count> figures{};
    for (std::uint64_t& figure : figures) figure = take_number(line).value_or(0);
    return figures;
  }

  static void add_sizes(std::string_view records, DiskUsage& usage) {
    while (!records.empty()) {
      std::string_view line = ascii::take_until(records, "\n");
      const std::string_view kind = ascii::take_until(line, " ");
      const auto [device, size] = take_figures<2>(line);
      if (kind == "all") usage.devices[device].bytes += size * limits::kib;
      if (kind == "new") usage.devices[device].new_bytes += size * block_bytes;
    }
  }

  template <class Visit>
  static void for_each_process(std::string_view output, const Visit& visit) {
    for (std::size_t at = output.find(process_record); at != std::string_view::npos;) {
      const std::size_t start = at + process_record.size();
      at = output.find(process_record, start);
      std::string_view rest = output.substr(start, at - start);
      std::string_view line = ascii::take_until(rest, "\n");
      const auto mark = take_number(line);
      const auto process = parse_process_figures(line);
      if (mark && process && !process->has_ended) visit(*mark, *process, rest);
    }
  }

  /// This avoids the engine's statistics, which take a second. It returns true if the engine cannot tell.
  bool has_background_process() {
    const auto now = std::chrono::steady_clock::now();
    if (now < busy_until_) return true;
    const bool is_busy = std::ranges::any_of(freezer_->containers(), [](const std::shared_ptr<Container>& container) {
      constexpr std::size_t own_processes = 2;
      const auto response = container->engine().send("GET", container->path("/top"));
      if (response.status == not_found || response.status == conflict) return false;
      return !response.ok() || member(parse_json(response.body), "Processes").size() > own_processes;
    });
    if (is_busy) busy_until_ = now + std::chrono::seconds(2);
    return is_busy;
  }

  std::string in_files_container(std::string_view script) {
    auto outcome = workspace_.files().shells().run(script);
    if (!outcome.ok) throw SandboxError("cannot measure the sandbox: " + printable(abridge(outcome.output, 1000)));
    return std::move(outcome.output);
  }

  /// Throws for an incomplete measurement, because it would make the next one look like growth.
  std::string in_commands_container(const Container& container, std::string_view script) {
    const auto hold = freezer_->thawed();
    const ExecSpec spec{.argv = {"/bin/sh", "-c", concat({"echo begun", probe_functions, script, "; echo ended"})},
                        .user = workspace_.owner().text(),
                        .input = false};
    std::string output = container.output_of(spec, limits::docker_kill_time, limits::docker_usage_report_bytes);
    if (!output.ends_with("ended\n")) throw SandboxError("cannot measure the sandbox's commands");
    return output;
  }

  Workspace& workspace_;
  const std::shared_ptr<Freezer> freezer_;
  std::string folders_ = word(bare_workspace_view) + word(private_view);
  std::vector<std::uint64_t> devices_;  // The device of each of those folders.
  FreeSpace free_memory_;
  std::chrono::steady_clock::time_point busy_until_;
};

/// A measurement waits for the engine, so each sandbox has a watchdog of its own. Commands share this with their
/// driver, which closes the watch before the workspace is destroyed.
struct Bounds {
  Bounds(Workspace& workspace, const SandboxPlan& plan, std::shared_ptr<Freezer> freezer, std::filesystem::path folder)
      : probe(workspace, plan.manifest, std::move(freezer)),
        watch(std::make_shared<Watchdog>(), probe,
              {.memory_bytes = plan.resources.watched_memory_bytes,
               .disk_bytes = plan.options.limits.disk_bytes,
               .folder = std::move(folder),
               .shortest_pause = limits::docker_watchdog_pause}) {}

  Probe probe;
  SandboxWatch watch;
};

}  // namespace paddock::detail::docker
