#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/detail/core/lines.hpp>

// Builds the shell invocation for a model's command line.
namespace paddock::detail {

inline bool is_common_shell(std::string_view shell) {
  if (shell.starts_with("/usr/bin/") || shell.starts_with("/bin/")) shell.remove_prefix(shell.find("bin/") + 4);
  return shell.empty() || shell == "sh" || shell == "bash" || shell == "dash" || shell == "zsh";
}

// Stops pagers, editors and password prompts from waiting for a person. The script runs inside the sandbox, so
// variables from the manifest, the backend or the image take precedence. If PAGER or EDITOR is set, the more specific
// variables that would override it are left unset.
inline constexpr std::string_view unattended_defaults = R"(
[ "${PAGER+set}" ] || export PAGER=cat GIT_PAGER="${GIT_PAGER-cat}" MANPAGER="${MANPAGER-cat}"
[ "${EDITOR+set}${VISUAL+set}" ] || export EDITOR=true VISUAL=true GIT_EDITOR="${GIT_EDITOR-true}"
export GIT_TERMINAL_PROMPT="${GIT_TERMINAL_PROMPT-0}" GCM_INTERACTIVE="${GCM_INTERACTIVE-never}" \
  SSH_ASKPASS="${SSH_ASKPASS-false}" SSH_ASKPASS_REQUIRE="${SSH_ASKPASS_REQUIRE-force}" \
  DEBIAN_FRONTEND="${DEBIAN_FRONTEND-noninteractive}" PIP_NO_INPUT="${PIP_NO_INPUT-1}" \
  COREPACK_ENABLE_DOWNLOAD_PROMPT="${COREPACK_ENABLE_DOWNLOAD_PROMPT-0}"
)";

// Without a network, package managers would otherwise retry for a minute or more before they report the failure.
inline constexpr std::string_view offline_defaults = R"(
export npm_config_fetch_retries="${npm_config_fetch_retries-0}" PIP_RETRIES="${PIP_RETRIES-0}" \
  CARGO_NET_RETRY="${CARGO_NET_RETRY-0}" UV_HTTP_RETRIES="${UV_HTTP_RETRIES-0}"
)";

// PATH is not searched, because it may include folders of the workspace. Without --norc, bash reads ~/.bashrc whenever
// its standard input is a socket.
inline constexpr std::string_view start_default_shell =
    R"(for shell in /bin/bash /usr/bin/bash /usr/local/bin/bash; do [ -x $shell ] && exec $shell --norc "$@"; done
exec /bin/sh "$@")";

/// An empty `shell` means bash where the sandbox has it, and otherwise sh.
inline std::vector<std::string> shell_argv(const std::string& shell, bool login, bool is_offline,
                                           const std::string& command) {
  // Login profiles often overwrite PATH, which would lose the sandbox's entries.
  const bool keeps_path = login && is_common_shell(shell);
  constexpr std::string_view save_path = "export PADDOCK_PATH=\"$PATH\"\n";
  constexpr std::string_view restore_path =
      R"(case ":$PATH:" in *":$PADDOCK_PATH:"*) ;; *) PATH="$PADDOCK_PATH:$PATH" ;; esac; unset PADDOCK_PATH; )";
  return {"/bin/sh",
          "-c",
          concat({unattended_defaults, is_offline ? offline_defaults : "", keeps_path ? save_path : "",
                  shell.empty() ? start_default_shell : R"(exec "$0" "$@")"}),
          shell.empty() ? "sh" : shell,
          login ? "-lc" : "-c",
          concat({keeps_path ? restore_path : "", command})};
}

/// Whether `name`, at offset `at`, is in the position of a program's name, judging by the characters around it.
inline bool is_program_at(std::string_view command, std::size_t at, std::string_view name) {
  std::string_view before = command.substr(0, at);
  if (before.ends_with("c '") || before.ends_with("c \"")) before = {};  // This matches bash -lc '...'.
  before = before.substr(0, before.find_last_not_of(" \t") + 1);
  const std::string_view after = command.substr(at + name.size());
  return (before.empty() || before.find_last_of(";&|({\n") == before.size() - 1) &&
         (after.empty() || after.find_first_of(" \t\r\n<") == 0);
}

/// Whether a command is a patch, or passes one to a program named like the patch tool. Such commands are refused,
/// because a shell would run the patch's context lines as commands.
inline bool is_patch_for_shell(std::string_view command) {
  command = lines::trim(command);
  constexpr std::array first_lines{
      "*** Begin Patch", "*** Update File:", "*** Add File:", "*** Delete File:", "diff --git ", "--- a/"};
  if (std::ranges::any_of(first_lines, [&](const char* line) { return command.starts_with(line); })) return true;
  const std::size_t patch = command.find(first_lines.front());
  const bool has_patch = patch != std::string_view::npos;
  if (has_patch && command[patch - 1] == '\n' && command.find_first_of("<'\"") > patch) return true;
  for (const std::string_view name : {"apply_patch", "applypatch", "apply-patch"}) {
    for (auto at = command.find(name); at != std::string_view::npos; at = command.find(name, at + 1)) {
      if ((has_patch || at == 0) && is_program_at(command, at, name)) return true;
    }
  }
  return false;
}

}  // namespace paddock::detail
