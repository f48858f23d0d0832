#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/detail/backends/docker/container.hpp>
#include <paddock/sandbox/command.hpp>

// The Engine API cannot kill a command, and ties its end to the end of its output. These scripts make up for that.
//
// A command and all its descendants carry a mark: their limit on file locks, which is inherited and which Linux
// never enforces.
namespace paddock::detail::docker {

/// Defines `paddock_run`, which notes when the command starts, which limit it met and, on each stream, how it ended.
/// The `cat`s keep taking what a background process writes after that. The traps leave signals to the command.
///
/// What outlives its command becomes a child of the container's first process, which has one child of its own. The note
/// `alone` says that there is no other.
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

/// For `printf %b`, since JSON can carry only UTF-8. The last character keeps the shell from dropping newlines.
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

}  // namespace paddock::detail::docker
