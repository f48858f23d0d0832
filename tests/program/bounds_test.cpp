#include "program/user.hpp"

namespace program_test::bounds {

TEST_CASE("the flags --max-memory and --max-disk stop a command, on a follow-up too") {
  const ModelServer server{exec("dd if=/dev/zero count=1 bs=128M | sleep 100"), script::say("Done."),
                           exec("head -c 12M /dev/zero > big; sleep 100"), exec("rm big && echo freed"),
                           script::say("Again.")};
  const User user(server);
  user(0, {"run", "--workspace", user.project, "--max-memory", "0.0625 GiB", "--max-disk=8mb", "Go."});
  CHECK_THAT(last_request(server), contains("limit of 64 MiB of memory"));
  user(0, {"resume", "last", "More."});
  CHECK_THAT(last_request(server), contains("limit of 8 MiB of disk space") && contains("Output:\\nfreed"));
}

TEST_CASE("a size that is none, or that the backend cannot hold, is wrong usage") {
  const User user;
  CHECK_THAT(user(2, {"run", "--max-memory", "lots", "Go."}).err, contains("--max-memory: 'lots' is not a size"));
  CHECK_THAT(user(2, {"run", "--max-disk", "", "Go."}).err, contains("--max-disk"));
  CHECK_THAT(user(2, {"run", "--max-memory", "512", "Go."}).err, contains("at least 8M. Give a unit"));
  CHECK_THAT(user(2, {"run", "--max-disk", "1G", "--backend", "local", "Go."}).err, contains("isolated or docker"));
}

}  // namespace program_test::bounds
