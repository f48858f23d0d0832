#include "program/user.hpp"

namespace program_test {

Ended run_demo(const User& user) {
  return Running({.argv = {PADDOCK_BINARY_DIR "/bin/demo"}, .env = user.env}, Attached::files).wait();
}

TEST_CASE("with no key, the demo says that its model is a script, and fixes the test", "[acceptance]") {
  const fs::path source = PADDOCK_SOURCE_DIR "/examples/demo/project/ordinal.sh";
  const std::string before = read_file(source);
  User user;
  user.env.erase("OPENAI_API_KEY");
  const Ended demo = run_demo(user);
  INFO(demo.out << demo.err);
  CHECK(demo.status == 0);
  CHECK_THAT(demo.out, contains("the model is a bundled script") && contains("\n+  *11 | *12 | *13) suffix=th ;;\n"));
  CHECK(demo.out.find("FAIL: expected 11th, got 11st") < demo.out.find("== The agent"));
  CHECK_THAT(demo.out, contains("== After\n$ sh tests/run.sh\n    PASS"));
  CHECK(read_file(source) == before);
}

TEST_CASE("the demo uses the server that is set, and fails unless the test really passes") {
  const ModelServer server{exec("echo 'exit 0' > tests/run.sh"), script::say("All fixed!")};
  const Ended demo = run_demo(User(server));
  CHECK(demo.status == 1);
  CHECK_THAT(demo.out, contains("All fixed!") && contains("The test still fails.") && !contains("bundled script"));
}

}  // namespace program_test
