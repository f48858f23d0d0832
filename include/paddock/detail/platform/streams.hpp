#pragma once

#include <cstdint>
#include <span>

#include <paddock/core/config.hpp>
#include <paddock/detail/platform/fd.hpp>

// Waiting for descriptors, waking a thread that does, and terminals.
namespace paddock::detail::os {

struct PollItem {
  int descriptor = -1;  ///< A negative one is left out.
  bool for_writing = false;
  bool ready = false;  ///< Also after an error or a hang-up.
  bool hung_up = false;
};

enum class Polled : std::uint8_t { ready, timed_out, interrupted, failed };

/// Waits for any of at most eight descriptors. A negative time has no end. If it has failed, errno says why.
PADDOCK_INLINE Polled poll(std::span<PollItem> items, int milliseconds);
/// The same, but it starts again after a signal.
PADDOCK_INLINE Polled poll_through_signals(std::span<PollItem> items, int milliseconds);

/// A descriptor that polls readable from `set_event` until `clear_event`. Throws std::system_error.
PADDOCK_INLINE Fd make_event();
PADDOCK_INLINE void set_event(const Fd& event);
PADDOCK_INLINE void clear_event(const Fd& event);

struct PseudoTerminal {
  Fd controller;
  Fd device;
};

/// `root` is the root folder of a sandbox that has its own terminals, or null. Throws std::system_error.
PADDOCK_INLINE PseudoTerminal open_pseudo_terminal(const Fd* root, std::uint16_t rows, std::uint16_t columns);

}  // namespace paddock::detail::os

#ifndef PADDOCK_COMPILED
#include <paddock/detail/platform/streams.ipp>
#endif
