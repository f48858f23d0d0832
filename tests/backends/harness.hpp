#pragma once

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <functional>
#include <string>

#include <paddock/backends/isolated.hpp>
#include <paddock/backends/unix_local.hpp>
#include <paddock/detail/conformance/assertions.hpp>
#include <paddock/detail/platform/launch.hpp>

#include "support/local_service.hpp"
#include "support/support.hpp"

namespace harness {

/// The output of a script that must succeed.
inline std::string run(const pd::Session& session, std::string_view script) {
  const auto result = session.exec(script);
  CAPTURE(script, result.err.head);
  REQUIRE(result.ok());
  return result.out.head;
}

inline bool fails(const pd::Session& session, std::string_view script) {
  const auto result = session.exec(script);
  CAPTURE(script, result.err.head);
  REQUIRE(result.exit_code != 127);  // a missing program proves nothing
  return !result.ok();
}

inline std::ptrdiff_t count_entries(const std::filesystem::path& folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

/// How many processes of this machine have the word among their arguments.
inline int count_processes(const std::string& word) {
  int count = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    if (std::isdigit(entry.path().filename().native().front()) == 0) continue;
    std::ifstream arguments(entry.path() / "cmdline");
    for (std::string argument; std::getline(arguments, argument, '\0');) count += argument == word ? 1 : 0;
  }
  return count;
}

/// An argument for `sleep` that no other process has.
inline std::string long_nap() { return pd::detail::conformance::Sleepers().command("").env.at("NAP"); }

/// Another harness, which runs `body` and then waits to be killed. `body` reports once, with its session still open.
class OtherHarness {
 public:
  using Report = std::function<void(const std::string&)>;

  explicit OtherHarness(const std::function<void(const Report&)>& body) {
    auto pipe = pd::detail::make_pipe();
    const int pid = ::fork();
    if (pid == 0) {
      pd::detail::ignoring_errors([&] {
        body([&](const std::string& text) {
          pd::detail::write_all(pipe.writer, text);
          pipe.writer = {};
          for (;;) ::pause();
        });
      });
      ::_exit(1);
    }
    child_.emplace(pid);
    pipe.writer = {};
    report_ = pd::detail::read_all(pipe.reader);
  }

  [[nodiscard]] const std::string& report() const { return report_; }
  [[nodiscard]] int pid() const { return child_->pid(); }

  /// With SIGKILL.
  void kill() { child_.reset(); }

 private:
  std::optional<pd::detail::Child> child_;
  std::string report_;
};

}  // namespace harness
