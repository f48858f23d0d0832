#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/detail/conformance/commands.hpp>
#include <paddock/detail/conformance/confinement.hpp>
#include <paddock/detail/conformance/files.hpp>
#include <paddock/detail/conformance/network.hpp>
#include <paddock/detail/conformance/sandboxes.hpp>
#include <paddock/sandbox/client.hpp>

// The conformance suite, which checks the behaviour that every backend must have. It needs no test framework, and is
// not part of <paddock/paddock.hpp>. The sandbox needs /proc, a POSIX shell with its usual tools, and `setsid`. The
// allowlist and the limits are checked only on a backend that was given `Network::ask` and small limits.
namespace paddock {

struct ConformanceResult {
  enum class Outcome : std::uint8_t { passed, failed, skipped };

  Outcome outcome = Outcome::passed;
  /// What went wrong, or why the check does not apply.
  std::string reason{};
};

class ConformanceCheck {
 public:
  explicit ConformanceCheck(const detail::conformance::Check& check) : check_(check) {}

  [[nodiscard]] std::string_view name() const { return check_.name; }

  /// Runs the check in sandboxes of its own. It is skipped if it needs a feature that the backend does not claim.
  [[nodiscard]] ConformanceResult run(const AnySandboxClient& client) const {
    using enum ConformanceResult::Outcome;
    if (const auto [lacking, feature] = detail::first_lacking(client.features(), check_.needs);
        lacking != Feature::none) {
      return {skipped, detail::concat({"the backend lacks ", feature})};
    }
    try {
      check_.run(client);
      return {};
    } catch (const detail::conformance::NotApplicable& why) {
      return {skipped, why.what()};
    } catch (const std::exception& error) {
      return {failed, error.what()};
    }
  }

 private:
  detail::conformance::Check check_;
};

inline std::vector<ConformanceCheck> conformance_checks() {
  namespace suite = detail::conformance;
  std::vector<ConformanceCheck> checks;
  const auto add = [&](const auto& group) {
    for (const auto& check : group) checks.emplace_back(check);
  };
  add(suite::command_checks);
  add(suite::file_checks);
  add(suite::sandbox_checks);
  add(suite::network_checks);
  add(suite::confinement_checks);
  return checks;
}

}  // namespace paddock
