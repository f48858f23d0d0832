#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <stop_token>
#include <string>
#include <vector>

#include <paddock/agent/model.hpp>
#include <paddock/backends/isolated.hpp>
#include <paddock/core/config.hpp>
#include <paddock/sandbox/toolchains.hpp>

namespace paddock {

/// The result of one of `diagnose`'s checks.
struct Finding {
  enum class Subject : std::uint8_t {
    user_namespaces,
    apparmor,
    bubblewrap,
    sandbox,
    cgroups,
    bounds,
    git,
    toolchains,
    model,
    inotify
  };
  enum class Status : std::uint8_t {
    ok,
    warning,  ///< Runs work, but a feature is missing.
    failed,   ///< No run can work.
  };

  Subject subject = Subject::sandbox;
  Status status = Status::ok;
  std::string detail{};
  std::string remedy{};  ///< Says how to fix the problem, on one or more lines. It is empty if the status is `ok`.
};

struct DiagnoseOptions {
  IsolatedOptions sandbox{};
  ToolchainOptions toolchains{};
  /// If set, toolchains are checked for this project.
  std::filesystem::path project{};
  /// Creates the model, or throws an Error that explains why it cannot. The default is `OpenAI::from_env`.
  std::function<AnyModel()> model{};
  std::stop_token stop{};
};

/// Checks whether this machine can run an agent on the Isolated backend, by starting a sandbox. Returns at least one
/// finding for each subject, in the order of `Subject`. It contacts no server, and findings contain no secrets. Throws
/// CancelledError.
[[nodiscard]] PADDOCK_INLINE std::vector<Finding> diagnose(const DiagnoseOptions& options = {});

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/compose/doctor.ipp>
#endif
