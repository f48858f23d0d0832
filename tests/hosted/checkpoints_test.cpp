#include "../backends/checkpoint_checks.hpp"
#include "stand_in.hpp"

namespace hosted_checkpoints_test {

using namespace checkpoint_checks;
using hosted_test::provider_named;
using hosted_test::StandIn;

TEST_CASE("Writes through a memory mapping in a hosted sandbox reach the host", "[hosted]") {
  const StandIn service(provider_named("e2b"));
  check_mapped_writes(service.client());
}

TEST_CASE("What a hosted command has shut is not lost", "[hosted]") {
  const StandIn service(provider_named("e2b"));
  check_shut_paths(service.client());
}

TEST_CASE("Holes in a hosted sandbox are not data", "[hosted]") {
  const StandIn service(provider_named("e2b"));
  check_holes(service.client(), 5 * gib);
}

TEST_CASE("What a hosted snapshot cannot hold is never taken for removed", "[hosted]") {
  const StandIn service(provider_named("e2b"));
  check_what_cannot_be_held(service.client());

  const CopiedProject project(service.client(), "echo 1 > a");
  run(*project.session, "echo 2 > a; mkdir -p $(yes d | head -600 | tr '\\n' /)");
  CHECK(project.snapshots.take(*project.session).skipped.at(0).reason == "its path is too long or too deep");
}

}  // namespace hosted_checkpoints_test
