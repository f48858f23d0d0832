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
    model
  };
  enum class Status : std::uint8_t {
    ok,
    warning,  ///< A run works, but lacks something.
    failed,   ///< No run can work.
  };

  Subject subject = Subject::sandbox;
  Status status = Status::ok;
  std::string detail{};
  std::string remedy{};  ///< Empty if the status is `ok`. It may have several lines.
};

struct DiagnoseOptions {
  IsolatedOptions sandbox{};
  ToolchainOptions toolchains{};
  /// If set, toolchains are checked for this project.
  std::filesystem::path project{};
  /// Makes the model, or throws an Error that says why it cannot. By default, `OpenAI::from_env`.
  std::function<AnyModel()> model{};
  std::stop_token stop{};
};

/// Checks whether this machine can run an agent on Isolated, by starting a sandbox. It gives at least one finding for
/// each subject, in their order. It contacts no server, and no finding holds a secret. Throws CancelledError.
[[nodiscard]] PADDOCK_INLINE std::vector<Finding> diagnose(const DiagnoseOptions& options = {});

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/compose/doctor.ipp>
#endif
