#pragma once

#include <chrono>
#include <concepts>
#include <random>
#include <source_location>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include <paddock/sandbox/session.hpp>

namespace paddock::detail::conformance {

/// Not an Error, so that no check can mistake it for the backend's.
struct Violation : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct NotApplicable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Check {
  std::string_view name;
  void (*run)(const AnySandboxClient&);
  Feature needs = Feature::none;
};

using Location = std::source_location;

/// Long enough for a slow service on a loaded machine. A passing check never waits this long.
inline constexpr Duration max_wait = std::chrono::seconds(60);

inline void expect(bool holds, std::string_view expectation, Location location = Location::current()) {
  if (holds) return;
  throw Violation(concat(
      {"expected ", expectation, " (", base_name(location.file_name()), ":", std::to_string(location.line()), ")"}));
}

inline void expect_same(std::string_view got, std::string_view wanted, Location location = Location::current()) {
  if (got == wanted) return;
  expect(false, concat({"'", printable(abridge(wanted, 200)), "' but got '", printable(abridge(got, 200)), "'"}),
         location);
}

template <class Failure, std::invocable Action>
void expect_error(Action action, std::string_view expectation, Location location = Location::current()) {
  try {
    action();
  } catch (const Failure&) {
    return;
  }
  expect(false, expectation, location);
}

template <std::predicate Condition>
void expect_soon(Condition holds, std::string_view expectation, Location location = Location::current()) {
  const auto deadline = std::chrono::steady_clock::now() + max_wait;
  while (!holds()) {
    expect(std::chrono::steady_clock::now() < deadline, expectation, location);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

/// Runs a script that must succeed, and returns its output.
inline std::string run(const Session& session, std::string_view script, Location location = Location::current()) {
  auto result = session.exec(script);
  expect(result.ok(), concat({"success from `", script, "`, which said '", printable(result.err.text()), "'"}),
         location);
  return std::move(result.out.head);
}

/// Reads until the output contains `text`.
inline std::string read_until(Process& process, std::string_view text, Location location = Location::current()) {
  std::string all;
  while (all.find(text) == std::string::npos) {
    const auto result = process.read(max_wait);
    expect(!result.out.empty(), concat({"'", text, "' in the output '", printable(all), "'"}), location);
    all += result.out.head;
  }
  return all;
}

/// Starts and counts long `sleep` processes with a unique argument. Scripts start one with `sleep $NAP`.
class Sleepers {
 public:
  [[nodiscard]] Command command(std::string script) const {
    Command command = Command::shell(std::move(script));
    command.env["NAP"] = seconds_;
    return command;
  }

  [[nodiscard]] int count(const Session& session) const {
    // The caret keeps grep from counting its own argument.
    const char* script = R"(cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\000' '\n' | grep -a -c "^$NAP\$")";
    return std::stoi(session.exec(command(script)).out.head);
  }

 private:
  std::string seconds_ = "600." + std::to_string(std::random_device()());
};

}  // namespace paddock::detail::conformance
