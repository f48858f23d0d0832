#include <catch2/generators/catch_generators.hpp>

#include <paddock/detail/platform/cgroups.hpp>

#include "program/user.hpp"

namespace program_test::bounds {

TEST_CASE("the flags --max-memory and --max-disk stop a command, on a follow-up too") {
  const ModelServer server{exec("x=$(head -c 100M /dev/zero | tr -c x x); sleep 100; echo ${#x}"), script::say("Done."),
                           exec("head -c 12M /dev/zero > big; sleep 100"), exec("rm big && echo freed"),
                           script::say("Again.")};
  const User user(server);
  user(0, {"run", "--workspace", user.project, "--max-memory", "0.0625 GiB", "--max-disk=8mb", "Go."});
  CHECK_THAT(last_request(server), contains("limit of 64 MiB of memory"));
  user(0, {"resume", "last", "More."});
  CHECK_THAT(last_request(server), contains("limit of 8 MiB of disk space") && contains("Output:\\nfreed"));
}

TEST_CASE("the default bound on memory follows the program's own cgroup", "[no-sanitizer]") {
  support::require_program("python3");
  const auto own = pd::detail::find_cgroup(pd::detail::Controller::memory, read_file("/proc/self/cgroup"),
                                           read_file("/proc/self/mountinfo"));
  if (!own || own->unified || ::access(own->path.c_str(), W_OK) != 0) SKIP("it needs a memory cgroup of version 1");
  const ModelServer server{exec("python3 -c 'import time; x = b\"x\" * (260 << 20); time.sleep(100)'"),
                           exec("echo fine"), script::say("Done.")};
  User user(server);
  user.env["SMALL"] = own->path / user.home.path().filename();
  const Ended ended = user.shell(R"sh(
    mkdir "$SMALL" && echo 320M > "$SMALL/memory.limit_in_bytes" || exit
    (echo 0 > "$SMALL/tasks" && "$PADDOCK" doctor && exec "$PADDOCK" run --no-toolchains Go.)
    status=$?; until rmdir "$SMALL"; do sleep 0.1; done; exit $status)sh");
  INFO(ended.out << ended.err);
  REQUIRE(ended.status == 0);
  CHECK_THAT(ended.out, contains("Commands get 256 MiB of memory"));
  CHECK_THAT(last_request(server), contains("code 137") && contains("Use less") && contains("Output:\\nfine"));
}

TEST_CASE("a command that fills the state folder's disk leaves a run that completes, and can be applied") {
  const std::string filler =
      GENERATE("head -c 128M /dev/urandom > big", "fallocate -l $(($(stat -f -c '%a*%S' .))) big");
  if (::geteuid() != 0) support::missing("root, to mount a small file system");
  const ModelServer server{exec("echo two >> notes.txt; " + filler), exec("rm big && echo freed"),
                           script::say("Done.")};
  User user(server);
  user.cwd = user.project;
  const Ended ended = user.shell(R"sh(mkdir ../small; unshare --mount sh -ec '
    mount -t tmpfs -o size=64m small ../small
    "$PADDOCK" run --state ../small/state --no-toolchains --workspace . Go.
    "$PADDOCK" apply --state ../small/state last')sh");
  INFO(ended.out << ended.err);
  REQUIRE(ended.status == 0);
  CHECK_THAT(last_request(server), contains("running out of disk space") && contains("Output:\\nfreed"));
  CHECK(read_file(user.project / "notes.txt") == "one\ntwo\n");
}

TEST_CASE("a size that is none, or that the backend cannot hold, is wrong usage") {
  const User user;
  CHECK_THAT(user(2, {"run", "--max-memory", "lots", "Go."}).err, contains("--max-memory: 'lots' is not a size"));
  CHECK_THAT(user(2, {"run", "--max-disk", "", "Go."}).err, contains("--max-disk"));
  CHECK_THAT(user(2, {"run", "--max-memory", "512", "Go."}).err, contains("at least 8M. Give a unit"));
  CHECK_THAT(user(2, {"run", "--max-disk", "1G", "--backend", "local", "Go."}).err, contains("isolated or docker"));
}

}  // namespace program_test::bounds
