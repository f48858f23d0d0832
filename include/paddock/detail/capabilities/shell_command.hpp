#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/detail/capabilities/text.hpp>

// How a model's command line is given to a shell.
namespace paddock::detail {

inline bool is_common_shell(std::string_view shell) {
  for (const std::string_view folder : {"/usr/bin/", "/bin/"}) {
    if (!shell.starts_with(folder)) continue;
    shell.remove_prefix(folder.size());
    break;
  }
  return shell.empty() || shell == "sh" || shell == "bash" || shell == "dash" || shell == "zsh";
}

// Keeps pagers, editors and password prompts from waiting for a person. It runs in the sandbox, so that a variable from
// the manifest, the backend or an image wins, and so do PAGER and EDITOR over the variables that would override them.
inline constexpr std::string_view unattended_defaults = R"(
[ "${PAGER+set}" ] || export PAGER=cat GIT_PAGER="${GIT_PAGER-cat}" MANPAGER="${MANPAGER-cat}"
[ "${EDITOR+set}${VISUAL+set}" ] || export EDITOR=true VISUAL=true GIT_EDITOR="${GIT_EDITOR-true}"
export GIT_TERMINAL_PROMPT="${GIT_TERMINAL_PROMPT-0}" GCM_INTERACTIVE="${GCM_INTERACTIVE-never}" \
  SSH_ASKPASS="${SSH_ASKPASS-false}" SSH_ASKPASS_REQUIRE="${SSH_ASKPASS_REQUIRE-force}" \
  DEBIAN_FRONTEND="${DEBIAN_FRONTEND-noninteractive}" PIP_NO_INPUT="${PIP_NO_INPUT-1}" \
  COREPACK_ENABLE_DOWNLOAD_PROMPT="${COREPACK_ENABLE_DOWNLOAD_PROMPT-0}"
)";

// Where there is no network, a package manager would otherwise try again for a minute or more before it says so.
inline constexpr std::string_view offline_defaults = R"(
export npm_config_fetch_retries="${npm_config_fetch_retries-0}" PIP_RETRIES="${PIP_RETRIES-0}" \
  CARGO_NET_RETRY="${CARGO_NET_RETRY-0}" UV_HTTP_RETRIES="${UV_HTTP_RETRIES-0}"
)";

// The PATH is not searched, since it may lead into the workspace. Without --norc, bash reads ~/.bashrc whenever its
// input is a socket.
inline constexpr std::string_view start_default_shell =
    R"(for shell in /bin/bash /usr/bin/bash /usr/local/bin/bash; do [ -x $shell ] && exec $shell --norc "$@"; done
exec /bin/sh "$@")";

/// An empty `shell` means bash where the sandbox has it, and otherwise sh.
inline std::vector<std::string> shell_argv(const std::string& shell, bool login, bool is_offline,
                                           const std::string& command) {
  // Many a profile replaces PATH, which would lose the sandbox's own.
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

/// Whether `name` stands at `at` as the name of a program, as far as the characters around it tell.
inline bool is_program_at(std::string_view command, std::size_t at, std::string_view name) {
  std::string_view before = command.substr(0, at);
  if (before.ends_with("c '") || before.ends_with("c \"")) before = {};  // as in bash -lc '...'
  before = before.substr(0, before.find_last_not_of(" \t") + 1);
  const std::string_view after = command.substr(at + name.size());
  return (before.empty() || before.find_last_of(";&|({\n") == before.size() - 1) &&
         (after.empty() || after.find_first_of(" \t\r\n<") == 0);
}

/// Whether a command is a patch, or hands one to a program named like the patch tool. A shell would run the context
/// lines of a bare patch as commands.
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
