#include "harness.hpp"

namespace docker_fixture_test {

TEST_CASE("fixture: docker", "[.]") { support::DockerEngine().share(); }

}  // namespace docker_fixture_test
