#pragma once

#include <cstdint>
#include <optional>

#include <paddock/sandbox/workspace_cache.hpp>

#include "context.hpp"

namespace program {

/// Which parts of the state folder a command may walk. A run must not end with a walk of whole projects, so `records`
/// leaves out the sandboxes and the cache.
enum class Measure : std::uint8_t { nothing, records, everything };

/// Says how to free the state folder if its disk is full, or if it has grown large. `ran_out` says that a write has
/// just failed for want of room, which it may have given back since.
void report_on_space(const Context& context, Measure measure, bool ran_out = false);

/// Makes the next report measure the folder again.
void forget_measured_size(const StateFolder& state);

/// Deletes the cache, dead processes' sandboxes and all that awaits deletion. Returns about how many bytes that freed.
std::uint64_t free_workspaces(const Context& context);

/// Deletes the same, and tells the user if that has helped. Returns whether it has.
bool make_room(const Context& context);
void make_room_if_full(const Context& context);
/// Returns whether the disk was running low.
bool make_room_if_low(const Context& context);

/// The cache that a run is to use, if any. On a disk that is running low there is none, and room is made first.
std::optional<pd::WorkspaceCache> cache_for(const Launch& flags, const Context& context);

}  // namespace program
