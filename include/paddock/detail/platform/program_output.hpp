#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <optional>
#include <string>
#include <system_error>

#include <paddock/os/launch.hpp>

namespace paddock::detail {

/// The standard output of a short host program. Empty if it cannot start, fails, or takes more than ten seconds.
inline std::optional<std::string> program_output(Launch plan) {
  constexpr int most_milliseconds = 10'000;
  const Fd nothing(::open("/dev/null", O_RDWR | O_CLOEXEC));
  const Fd output(::memfd_create("output", MFD_CLOEXEC));
  if (!nothing || !output) return std::nullopt;
  plan.descriptors = {nothing.get(), output.get(), nothing.get()};
  try {
    Child child = launch(plan);
    if (!await_exit(child.handle(), most_milliseconds) || child.wait().value_or(0) != 0) return std::nullopt;
  } catch (const std::system_error&) {
    return std::nullopt;
  }
  ::lseek(output.get(), 0, SEEK_SET);
  return read_all(output);
}

}  // namespace paddock::detail
