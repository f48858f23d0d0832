#pragma once

#include <optional>

#include <paddock/core/json.hpp>

// A service that several tests share is held by a hidden test case, which tests/fixture.sh runs in the background.
// The variable PADDOCK_TEST_FIXTURE names the file through which the two sides meet.
namespace support {

/// Tells the fixture's tests how to reach a service. Returns when the fixture is cleaned up, or CTest has ended.
void serve_fixture(const paddock::Json& description);

/// What `serve_fixture` was given. Empty if this test has no fixture, or the fixture's service did not start.
std::optional<paddock::Json> fixture();

}  // namespace support
