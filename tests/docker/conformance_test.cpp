#include <paddock/sandbox/conformance.hpp>

#include <catch2/generators/catch_generators.hpp>

#include "harness.hpp"

static_assert(pd::AttachableSandboxClient<pd::Docker>);

namespace {

void check_conformance(const pd::Docker& backend) {
  for (const auto& check : pd::conformance_checks()) {
    const auto result = check.run(backend);
    CAPTURE(check.name(), result.reason);
    CHECK(result.outcome == pd::ConformanceResult::Outcome::passed);
  }
  CHECK(support::docker_engine().objects() == 0);
  CHECK(std::filesystem::is_empty(support::docker_engine().options().folder));
}

}  // namespace

TEST_CASE("Docker passes the conformance suite, and leaves nothing", "[docker]") {
  check_conformance(harness::docker());
}

TEST_CASE("Docker passes the conformance suite with GNU tools and other shells", "[docker][long]") {
  auto options = support::docker_engine().options();
  options.image = harness::gnu_image(GENERATE("dash", "bash"));
  check_conformance(pd::Docker(options));
}
