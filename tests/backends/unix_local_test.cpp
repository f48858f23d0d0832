#include <paddock/backends/unix_local.hpp>
#include <paddock/sandbox/session.hpp>

#include "support/support.hpp"

TEST_CASE("UnixLocal runs commands in its true root") {
  const auto session = pd::Session::create(pd::UnixLocal{});
  session.write("a/b.txt", "hi");
  CHECK(session.in("a").exec("cat b.txt; pwd").out.head == "hi" + session.host_path()->native() + "/a\n");
  CHECK(session.exec("exit 3").exit_code == 3);
  CHECK(session.read("a/../a/b.txt") == "hi");
  CHECK(session.list().size() == 1);
  auto command = pd::Command::shell("setsid sleep 600 & tty; sleep 600 | cat");
  command.timeout = std::chrono::milliseconds(200);
  command.terminal = pd::Terminal{};
  CHECK(session.exec(command).timed_out);
}
