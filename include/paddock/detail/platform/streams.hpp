#pragma once

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <termios.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

#include <paddock/detail/platform/fd.hpp>
#include <paddock/detail/platform/files.hpp>

// Waiting for descriptors, waking a thread that does, and terminals.
namespace paddock::detail::os {

struct PollItem {
  int descriptor = -1;  ///< A negative one is left out.
  bool for_writing = false;
  bool ready = false;  ///< Also after an error or a hang-up.
  bool hung_up = false;
};

enum class Polled : std::uint8_t { ready, timed_out, interrupted, failed };

/// Waits for any of at most eight descriptors. A negative time means no limit. On failure, errno says why.
inline Polled poll(std::span<PollItem> items, int milliseconds) {
  std::array<pollfd, 8> watched{};
  for (std::size_t i = 0; i < items.size(); ++i) {
    watched.at(i) = {items[i].descriptor, static_cast<short>(items[i].for_writing ? POLLOUT : POLLIN), 0};
  }
  const int count = ::poll(watched.data(), items.size(), milliseconds);
  for (std::size_t i = 0; i < items.size(); ++i) {
    items[i].ready = watched[i].revents != 0;
    items[i].hung_up = (watched[i].revents & POLLHUP) != 0;
  }
  if (count < 0) return errno == EINTR ? Polled::interrupted : Polled::failed;
  return count > 0 ? Polled::ready : Polled::timed_out;
}

/// The same, but it starts again after a signal.
inline Polled poll_through_signals(std::span<PollItem> items, int milliseconds) {
  for (;;) {
    if (const Polled result = poll(items, milliseconds); result != Polled::interrupted) return result;
  }
}

/// A descriptor that polls readable from `set_event` until `clear_event`. Throws std::system_error.
inline Fd make_event() { return os_check(Fd(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)), "cannot make an eventfd"); }

inline void set_event(const Fd& event) { ::eventfd_write(event.get(), 1); }

inline void clear_event(const Fd& event) {
  eventfd_t count = 0;
  ::eventfd_read(event.get(), &count);
}

struct PseudoTerminal {
  Fd controller;
  Fd device;
};

/// `root` is the root folder of a sandbox that has its own terminals, or null. Throws std::system_error.
inline PseudoTerminal open_pseudo_terminal(const Fd* root, std::uint16_t rows, std::uint16_t columns) {
  constexpr std::string_view what = "cannot open a terminal";
  constexpr Open flags = Open::read_write | Open::no_terminal;
  Fd controller =
      os_check(root != nullptr ? open_beneath(*root, "dev/pts/ptmx", flags) : open("/dev/ptmx", flags), what);
  const int locked = 0;
  os_check(::ioctl(controller.get(), TIOCSPTLCK, &locked), what);
  Fd device(os_check(::ioctl(controller.get(), TIOCGPTPEER, system_flags(flags)), what));
  const winsize window{rows, columns, 0, 0};
  os_check(::ioctl(device.get(), TIOCSWINSZ, &window), what);
  termios settings{};
  os_check(::tcgetattr(device.get(), &settings), what);
  settings.c_iflag |= IUTF8;
  os_check(::tcsetattr(device.get(), TCSANOW, &settings), what);
  return {std::move(controller), std::move(device)};
}

}  // namespace paddock::detail::os
