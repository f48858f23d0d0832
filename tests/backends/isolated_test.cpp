#include <paddock/backends/isolated.hpp>
#include <paddock/sandbox/session.hpp>

#include "support/support.hpp"

TEST_CASE("An isolated command works in /workspace") {
  const auto session = pd::Session::create(pd::Isolated{}, {.policy = {.read_only = {"a", "x/y"}, .denied = {".env"}}});
  session.write("b", "hi");
  const auto result = session.exec("cat b; pwd; echo > c; ! touch a/d");
  CHECK(result.out.head == "hi/workspace\n");
  CHECK(result.ok());
}
