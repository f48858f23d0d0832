#pragma once

#include <random>
#include <string>
#include <string_view>

#include <paddock/detail/backends/hosted/shell.hpp>
#include <paddock/sandbox/path.hpp>

// The script that wraps a command. No provider by itself can kill a command's descendants, tell the end of a command
// from the end of its output, and carry arbitrary bytes. This script does all three in the same way on each.
//
// A command and its descendants carry a mark, both in a variable and as their limit on file locks, which is inherited
// and which Linux never enforces. The script reports through notes that it puts in the command's output.
namespace paddock::detail::hosted {

/// `launch` is the command. Its exit status is noted on both streams, after all that it wrote.
inline constexpr std::string_view job_functions = R"sh(
trap : INT QUIT
supervise() {
  trap : INT QUIT
  exec 5>&2 2>/dev/null
  (
    [ -d "$paddock_root" ] || { paddock_note gone; exit; }
    [ -x "$paddock_root" ] || command -p chmod u+rwx "$paddock_root"
    cd "$paddock_root" && cd -P "$paddock_cwd" || { paddock_note missing; exit; }
    ulimit -x "$paddock_mark" || ulimit -w "$paddock_mark"
    [ ! -e "$paddock_cancel" ] || { rm -f "$paddock_cancel"; exit 137; }
    exec 2>&5 3>&- 4>&- 5>&-; paddock_note started; launch
  )
  set -- "$? $paddock_end"; paddock_note "$1"; paddock_note "$1" >&5
}
)sh";

/// Turns both streams into lines of base64 that are short enough to share a pipe. One `dd` takes all that a pipe holds,
/// so it never splits a note. After the last note, `cat` stays to take what background processes write.
inline constexpr std::string_view relay_functions = R"sh(
relay() {
  while lines=$(dd bs=1M count=1 status=none | base64 -w 960) && [ -n "$lines" ]; do
    for line in $lines; do echo "@$1$line"; done
    case $lines in *"$paddock_sign"*) exec setsid -f cat >/dev/null 2>&1 3>&- 4>&- ;; esac
  done
}
relayed() { echo; { { supervise 2>&1 >&3 | relay e >&4; } 3>&1 | relay o; } 4>&1 | cat; }
feed() { while read -r line && [ "$line" != . ]; do echo "$line" | base64 -d || break; done; }
heartbeat() { while sleep 20 >/dev/null 2>&1; do echo; done; }
)sh";

/// Every mark has this prefix, so that one pattern finds the commands that an earlier session left running.
inline constexpr std::string_view mark_prefix = "7331";
inline std::string any_mark_pattern() { return concat({mark_prefix, "[0-9]{12}"}); }

/// Signals the processes whose mark matches the pattern. KILL is repeated until no new process appears.
inline std::string signal_script(std::string_view mark, std::string_view signal) {
  return concat({"mark=", word(mark).substr(1), " signal=", signal, R"sh( seen=' ' fresh=yes
while [ -n "$fresh" ]; do
  fresh=
  for file in $(grep -lasE "^Max file locks +$mark |PADDOCK_MARK=$mark" /proc/[0-9]*/limits /proc/[0-9]*/environ); do
    id=${file#/proc/}; id=${id%/*}
    case $seen in *" $id "*) continue ;; esac
    seen="$seen$id "; kill -s "$signal" "$id" 2>/dev/null || :
    [ "$signal" != KILL ] || fresh=yes
  done
done)sh"});
}

struct Job {
  std::string mark = concat({mark_prefix, std::to_string(1'000'000'000'000 + std::random_device()()).substr(1)});

  /// If this file exists, the command does not start. The provider may still have it queued when it is killed.
  std::string cancel_file{};

  /// `input` is a command that prints the standard input of one that is not interactive, or empty.
  [[nodiscard]] std::string script(const Command& command, const remote::NoteScanner& notes, std::string_view root,
                                   std::string_view input) const {
    // The relay looks for the last note in base64. Of six 16-byte copies, two are aligned, and a line's end spoils one.
    const std::string pad = random_hex(16);
    std::string text = concat({notes.definition(), "paddock_mark=", mark, " paddock_cancel=", cancel_file});
    text += concat({" paddock_end=", pad, pad, pad, pad, pad, pad, " paddock_sign=", to_base64(pad.substr(0, 15))});
    text += concat({" paddock_root=", word(root).substr(1), " paddock_cwd=", word("./" + command.cwd).substr(1)});
    text += concat(
        {job_functions, "launch() { exec ", command.terminal ? "" : "setsid ", launch_command(command), "; }\n"});
    // A terminal that closes at once may lose what it last showed.
    if (command.terminal) {
      return concat({text, "stty sane iutf8 cols ", std::to_string(command.terminal->columns), " rows ",
                     std::to_string(command.terminal->rows), "; supervise; sleep 5"});
    }
    text += relay_functions;
    if (command.interactive) return text + "stty raw -echo; feed | relayed; sleep 5";
    // The empty lines keep proxies from dropping a quiet stream.
    return concat({text, "exec 2>&1 </dev/null; heartbeat &\n", input, input.empty() ? "" : " 2>/dev/null | ",
                   "{ relayed; kill $!; }"});
  }

 private:
  [[nodiscard]] std::string launch_command(const Command& command) const {
    std::string line = concat({"env LANG=C.UTF-8 TERM=", command.terminal ? "xterm" : "dumb"});
    for (const auto& [name, value] : command.env) line += word(concat({name, "=", value}));
    line += " PADDOCK_MARK=" + mark;
    // `env` would take a program whose name has an equals sign for a variable.
    if (ascii::contains(command.argv.front(), "=")) line += R"( /bin/sh -c 'exec "$0" "$@"')";
    for (const auto& argument : command.argv) line += word(argument);
    return command.merge_output ? line + " 2>&1" : line;
  }
};

}  // namespace paddock::detail::hosted
