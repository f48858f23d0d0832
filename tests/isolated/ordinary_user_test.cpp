#include <grp.h>
#include <sys/prctl.h>

#include <cstdlib>

#include <catch2/reporters/catch_reporter_event_listener.hpp>
#include <catch2/reporters/catch_reporter_registrars.hpp>

#include "../backends/harness.hpp"

namespace {

constexpr const char* drop_root_variable = "PADDOCK_TEST_DROP_ROOT";

/// Changes user once the program is loaded, since the build folder may be root's alone.
struct DropRoot : Catch::EventListenerBase {
  using EventListenerBase::EventListenerBase;

  void testRunStarting(const Catch::TestRunInfo&) override {
    constexpr unsigned user = 54321;
    if (std::getenv(drop_root_variable) == nullptr) return;
    if (::setgroups(0, nullptr) != 0 || ::setgid(user) != 0 || ::setuid(user) != 0) std::abort();
    ::prctl(PR_SET_DUMPABLE, 1UL);
    ::unsetenv("TMPDIR");
  }
};

}  // namespace

CATCH_REGISTER_LISTENER(DropRoot)

TEST_CASE("The backends work for an ordinary user as well as for root") {
  if (::geteuid() != 0) SKIP("the other tests already run as an ordinary user");
  pd::Command command{.argv = {std::filesystem::canonical("/proc/self/exe"), "[any-user]"},
                      .env = {{drop_root_variable, "1"}},
                      .merge_output = true};
  for (const char* name :
       {"PADDOCK_REQUIRE_SERVICES", "LD_LIBRARY_PATH", "ASAN_OPTIONS", "TSAN_OPTIONS", "UBSAN_OPTIONS"}) {
    if (const char* value = std::getenv(name)) command.env[name] = value;
  }
  const auto result = pd::Session::create(pd::UnixLocal{}).exec(command);
  INFO(result.out.text());
  CHECK(result.ok());
}
