#pragma once

#include <concepts>
#include <string_view>

#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/platform/files.hpp>

namespace paddock::detail {

/// The /proc that this process sees. A sandbox with a pid namespace has another, which lists only its own processes.
inline Fd open_proc() { return os::open("/proc", Open::directory); }

/// Calls `visit` with the id of each process in `proc`. The process may have ended by then.
template <std::invocable<int> Visit>
void for_each_process_id(const Fd& proc, const Visit& visit) {
  for_each_name(proc, [&](std::string_view name) {
    if (const int pid = ascii::number<int>(name).value_or(0); pid > 0) visit(pid);
  });
}

}  // namespace paddock::detail
