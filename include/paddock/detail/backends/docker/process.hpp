#pragma once

#include <algorithm>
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
#include <paddock/detail/backends/docker/container.hpp>
#include <paddock/detail/backends/docker/freezer.hpp>
#include <paddock/detail/backends/remote/process.hpp>
#include <paddock/detail/workspace/host_folder.hpp>
#include <paddock/sandbox/command.hpp>

// Runs commands in a container. The Engine API cannot kill a command, and reports its end only with the end of its
// output, so scripts do both.
//
// A command and all its descendants carry a mark: their limit on file locks, which is inherited and which Linux never
// enforces.
namespace paddock::detail::docker {

/// Defines `paddock_run`, which notes when the command starts, which limit it reached and, on each stream, how it
/// ended. The `cat` processes go on reading what background processes write after that. The traps pass signals to the
/// command.
///
/// A process that outlives its command becomes a child of the container's first process, which has one child of its
/// own. The note `alone` means that it has no others.
///
/// The cgroup counts the processes that it has killed or refused; version 2 has the counts in its own folder, and
/// version 1 in one for each controller.
inline constexpr std::string_view command_functions = R"sh(
trap '' HUP INT QUIT TERM
paddock_count() {
  paddock_kills=0 paddock_refusals=0
  for paddock_file in memory.events memory/memory.oom_control pids.events pids/pids.events; do
    [ -r /sys/fs/cgroup/$paddock_file ] && while IFS=' ' read -r paddock_key paddock_value; do
      case $paddock_file:$paddock_key in
        memory*:oom_kill) paddock_kills=$paddock_value ;;
        pids*:max) paddock_refusals=$paddock_value ;;
      esac
    done </sys/fs/cgroup/$paddock_file
  done
}
paddock_run() {
  exec 4>&2 2>/dev/null
  (trap - HUP INT QUIT TERM; ulimit -x $paddock_mark || ulimit -w $paddock_mark
   exec 2>&4 3>&- 4>&-; paddock_note started; exec "$@")
  set -- $? $paddock_kills $paddock_refusals
  paddock_count
  if [ $2 != $paddock_kills ]; then paddock_note memory; elif [ $3 != $paddock_refusals ]; then paddock_note processes; fi
  paddock_first= paddock_more=; IFS=' ' read -r paddock_first paddock_more </proc/1/task/1/children
  [ -z "$paddock_first" ] || [ "$paddock_more" ] || paddock_note alone
  paddock_note $1; paddock_note $1 >&4
}
paddock_relay() { PATH=/usr/bin:/bin; exec cat; }
paddock_count
)sh";

inline bool is_utf8(std::string_view text) { return to_utf8(text) == text; }

/// Escapes for `printf %b`, since JSON carries only UTF-8. The last character protects final newlines from the shell.
inline std::string escaped_bytes(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const auto digit = [&](unsigned shift) { return static_cast<char>('0' + (byte >> shift & 7U)); };
    byte < 0x80 && c != '\\' ? escaped.append(1, c) : escaped.append({'\\', '0', digit(6), digit(3), digit(0)});
  }
  return escaped + 'x';
}

/// Wraps `command`, whose `cwd` must be absolute, in the script that reports on it. The command's own text goes in the
/// arguments, never in the script.
inline ExecSpec command_spec(const Command& command, const NoteScanner& notes, std::uint64_t mark) {
  ExecSpec spec{.argv = {"/bin/sh", "-c", "", "sh", command.cwd},
                .input = command.interactive || !command.input.empty(),
                .terminal = command.terminal.has_value()};
  spec.argv.insert(spec.argv.end(), command.argv.begin(), command.argv.end());
  std::string script = concat({notes.definition(), "paddock_mark=", std::to_string(mark), command_functions});

  constexpr std::size_t before_words = 3;
  if (!std::ranges::all_of(spec.argv, is_utf8)) {
    script +=
        R"(for paddock_word; do paddock_word=$(printf %b "$paddock_word"); shift; set -- "$@" "${paddock_word%x}"; done)"
        "\n";
    for (std::size_t i = before_words + 1; i < spec.argv.size(); ++i) spec.argv[i] = escaped_bytes(spec.argv[i]);
  }
  for (const auto& [name, value] : command.env) {
    const bool plain = is_utf8(value);
    spec.env.push_back(concat({name, "=", plain ? value : escaped_bytes(value)}));
    if (plain) continue;
    const auto in_name = [](char c) { return c == '_' || ascii::is_letter(c) || ascii::is_digit(c); };
    if (!std::ranges::all_of(name, in_name)) throw SandboxError("the variable " + printable(name) + " is not UTF-8");
    script += concat({name, "=$(printf %b \"$", name, "\"); ", name, "=${", name, "%x}\n"});
  }

  // After `chmod 000 .`, no command could start and repair that.
  script += "[ -x /workspace ] || command -p chmod u+rwx /workspace 2>/dev/null\n";
  script +=
      R"(cd -P "$1" 2>/dev/null || { [ -e "$1" ] && paddock_note inaccessible || paddock_note missing; exit; }; shift)"
      "\n";
  if (command.terminal) {
    script += concat({"command -p stty iutf8 cols ", std::to_string(command.terminal->columns), " rows ",
                      std::to_string(command.terminal->rows), " 2>/dev/null; paddock_run \"$@\""});
  } else if (command.merge_output) {
    script += R"(paddock_run "$@" 2>&1 | paddock_relay)";
  } else {
    script += R"({ paddock_run "$@" 2>&1 >&3 | paddock_relay >&2; } 3>&1 | paddock_relay)";
  }
  // The harness looks at this status only if the script was killed before it could note the command's.
  spec.argv[before_words - 1] = script + "\nexit 137";
  return spec;
}

/// Signals every marked process, and repeats KILL until none is left. The script starts no other process, because the
/// container may be at its limit. Returns whether the script finished.
inline bool signal_marked(const Container& container, const std::string& user, std::uint64_t mark, const char* signal) {
  constexpr const char* script = R"sh(
again=yes
while [ "$again" ]; do
  again=
  for process in /proc/[0-9]*; do
    while read -r line; do
      case $line in 'Max file locks '*" $1 "*) kill -s "$2" "${process#/proc/}" && [ "$2" = KILL ] && again=yes ;; esac
    done <"$process/limits"
  done 2>/dev/null
done
echo done)sh";
  const ExecSpec spec{
      .argv = {"/bin/sh", "-c", script, "sh", std::to_string(mark), signal}, .user = user, .input = false};
  return container.output_of(spec, limits::docker_kill_time, 0).starts_with("done");
}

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
