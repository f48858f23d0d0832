#pragma once

#include <optional>
#include <string>

#include <paddock/core/config.hpp>

namespace paddock::detail {

/// The seccomp program of isolated commands. It refuses what namespaces do not separate, and what would let a command
/// leave a privileged file or shed its mark. Empty on a processor that it does not know.
PADDOCK_INLINE std::optional<std::string> syscall_filter(bool refuse_set_group_id);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/platform/syscall_filter.ipp>
#endif
