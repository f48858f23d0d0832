#pragma once

#include <sched.h>

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include <paddock/core/text.hpp>
#include <paddock/detail/platform/launch.hpp>
#include <paddock/detail/platform/small_files.hpp>
#include <paddock/detail/platform/this_process.hpp>

// What can keep a process from using user namespaces, and the remedies.
namespace paddock::detail {

inline constexpr std::string_view user_namespace_remedy =
    "Isolated needs user namespaces: set the sysctl user.max_user_namespaces above 0 and, where it exists, "
    "kernel.unprivileged_userns_clone to 1. A container must allow them too (Docker: --security-opt seccomp=unconfined "
    "--security-opt apparmor=unconfined --security-opt systempaths=unconfined).";

inline constexpr std::string_view apparmor_profile_file = "/etc/apparmor.d/paddock";

/// Returns the reason why this process cannot create a user namespace, if there is one.
inline std::optional<std::string> user_namespace_error() {
  try {
    run_in_child([] {}, CLONE_NEWUSER);
    return std::nullopt;
  } catch (const std::system_error& error) {
    return error.code().message();
  }
}

/// Ubuntu has restricted them since 24.04, for every user but root.
inline bool apparmor_restricts_user_namespaces() {
  return os::user_id() != 0 && os::read_file("/proc/sys/kernel/apparmor_restrict_unprivileged_userns").starts_with('1');
}

/// A profile that restricts nothing, and lets one program use user namespaces.
inline std::string apparmor_profile(std::string_view name, const std::filesystem::path& program) {
  const std::string real = real_path_or_empty(program);
  std::string pattern;
  for (const char c : real.empty() ? program.native() : real) {
    if (std::string_view("\"\\*?[]{}^").find(c) != std::string_view::npos) pattern += '\\';
    pattern += static_cast<unsigned char>(c) < ' ' ? '?' : c;
  }
  return concat({"profile ", name, " \"", pattern, "\" flags=(unconfined) {\n  userns,\n}\n"});
}

/// The profiles cover this program as well as bubblewrap, since it writes the namespace's id maps, enters it and
/// mounts there.
inline std::string apparmor_remedy(const std::filesystem::path& bubblewrap) {
  return concat({"AppArmor allows user namespaces only to programs with a profile. Give one to bubblewrap and to this ",
                 "program:\nsudo tee ", apparmor_profile_file, " <<'END'\nabi <abi/4.0>,\n",
                 apparmor_profile("paddock-bwrap", bubblewrap), apparmor_profile("paddock", "/proc/self/exe"),
                 "END\nsudo apparmor_parser --replace ", apparmor_profile_file, "\n"});
}

}  // namespace paddock::detail
