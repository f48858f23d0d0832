#pragma once

#include <cstdint>

#include <paddock/detail/sandbox/permissions.hpp>

namespace paddock {

enum class Access : std::uint8_t { read, write, remove };

/// What to do with a symlink at the end of a path.
enum class Symlinks : std::uint8_t { follow, no_follow };

}  // namespace paddock
