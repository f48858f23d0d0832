#pragma once

#include <chrono>
#include <csignal>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include <paddock/core/stop.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/launch.hpp>

// Runs a program of the host to its end.
namespace paddock::detail {

/// A program's standard input and output. A descriptor takes the place of the text, and input is read from its start.
struct ProgramStreams {
  std::string_view text{};
  const Fd* input = nullptr;
  const Fd* output = nullptr;
};

struct ProgramResult {
  bool ok = false;
  std::string out{};
  std::string errors{};

  /// The first line of the output, without its ending.
  [[nodiscard]] std::string line() const { return out.substr(0, out.find('\n')); }
};

/// Empty if it took longer than `time`, and was killed. Throws CancelledError, or a std::system_error such as
/// LaunchError.
inline std::optional<ProgramResult> run_program(Launch plan, const ProgramStreams& streams, Duration time,
                                                const std::stop_token& stop) {
  const auto memory_file = [] { return os_check(os::make_memory_file("stream"), "cannot capture output"); };
  const Fd text = memory_file();
  const Fd out = memory_file();
  const Fd errors = memory_file();
  os_require(write_all(text, streams.text), "cannot give a program its input");
  const Fd& input = streams.input != nullptr ? *streams.input : text;
  os::seek(input, os::From::start);
  plan.descriptors = {input.get(), streams.output != nullptr ? streams.output->get() : out.get(), errors.get()};
  Child child = launch(plan);
  const auto deadline = std::chrono::steady_clock::now() + time;
  while (!await_exit(child.handle(), 20)) {
    if (!stop.stop_requested() && std::chrono::steady_clock::now() < deadline) continue;
    child.signal_group(SIGKILL);
    throw_if_stopped(stop);
    return std::nullopt;
  }
  for (const Fd* file : {&out, &errors}) os::seek(*file, os::From::start);
  return ProgramResult{child.wait() == 0, read_all(out), read_all(errors)};
}

/// The standard output of a short program. Empty if it cannot start, fails, or takes more than ten seconds.
inline std::optional<std::string> program_output(Launch plan) {
  try {
    auto result = run_program(std::move(plan), {}, std::chrono::seconds(10), {});
    return result && result->ok ? std::optional(std::move(result->out)) : std::nullopt;
  } catch (const std::system_error&) {
    return std::nullopt;
  }
}

}  // namespace paddock::detail
