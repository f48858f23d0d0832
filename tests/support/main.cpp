// Catch2 counts a skip inside an assertion as a failure, as in `CHECK(fits_specification(body))` without the
// specification. This `main` calls such a run skipped.

#include <algorithm>
#include <cstdlib>
#include <iostream>

#include <catch2/catch_session.hpp>
#include <catch2/catch_test_case_info.hpp>
#include <catch2/reporters/catch_reporter_event_listener.hpp>
#include <catch2/reporters/catch_reporter_registrars.hpp>

namespace {

class FailureTally final : public Catch::EventListenerBase {
 public:
  using EventListenerBase::EventListenerBase;

  static inline int real = 0;
  static inline int skips = 0;

  void assertionEnded(const Catch::AssertionStats& stats) override {
    const auto kind = stats.assertionResult.getResultType();
    if (!stats.assertionResult.isOk()) ++(is_skipping_ && kind == Catch::ResultWas::ThrewException ? skips : real);
    is_skipping_ = kind == Catch::ResultWas::ExplicitSkip;
  }

 private:
  bool is_skipping_ = false;
};

/// Clients and a sandbox's proxy obey these variables. Only a `live` test may leave this machine, or spend a real key.
class VariableRemover final : public Catch::EventListenerBase {
 public:
  using EventListenerBase::EventListenerBase;

  void testCaseStarting(const Catch::TestCaseInfo& test) override {
    if (std::ranges::any_of(test.tags, [](const Catch::Tag& tag) { return tag.original == "live"; })) return;
    for (const char* name :
         {"http_proxy", "https_proxy", "all_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"}) {
      ::unsetenv(name);
    }
    for (const char* name : {"OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENAI_DEFAULT_MODEL", "ANTHROPIC_API_KEY",
                             "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL", "ANTHROPIC_DEFAULT_MODEL", "GEMINI_API_KEY",
                             "GOOGLE_GEMINI_BASE_URL", "GEMINI_DEFAULT_MODEL"}) {
      ::unsetenv(name);
    }
  }
};

}  // namespace

CATCH_REGISTER_LISTENER(FailureTally)
CATCH_REGISTER_LISTENER(VariableRemover)

int main(int argc, char** argv) {
  const int status = Catch::Session().run(argc, argv);
  if (FailureTally::real > 0 || FailureTally::skips == 0) return status;
  std::cout << "Each of these failures is a skip inside an assertion.\n";
  constexpr int skipped = 4;  // as Catch2 gives, and CTest expects
  return skipped;
}
