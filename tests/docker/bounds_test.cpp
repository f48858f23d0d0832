#include <future>

#include "../backends/bounds_checks.hpp"
#include "harness.hpp"

namespace docker_bounds_test {

using namespace bounds_checks;

pd::Session open_limited(const pd::ResourceLimits& limits, const pd::ManifestSpec& manifest) {
  return pd::Session::create(harness::docker_with({.limits = limits}), manifest);
}

TEST_CASE("Docker stops every way of passing the limit on disk space, and nothing else", "[docker]") {
  every_way_of_filling_is_stopped(open_limited);
  holes_and_links_take_no_space(open_limited);
  a_background_filler_is_stopped(open_limited);
  CHECK(open_limited({.disk_bytes = 8 * mib}, {}).exec("head -c 12000000 /dev/zero > /tmp/big").limit ==
        Limit::disk_bytes);
}

TEST_CASE("Docker bounds memory by default, below what the engine has", "[docker]") {
  const auto session = harness::docker_session();
  const std::uint64_t bound = session.driver().identity().default_limits.memory_bytes.value();
  CHECK(bound < support::docker_engine().get("/info").at("MemTotal").get<std::uint64_t>());
  CHECK(run(session, "cd /sys/fs/cgroup; cat memory.max memory/memory.limit_in_bytes; ulimit -v") ==
        std::to_string(bound) + "\nunlimited\n");
}

TEST_CASE("A filler on a small disk leaves a run on Docker that completes", "[docker]") {
  if (::geteuid() != 0) support::missing("root, to mount a small file system");
  const support::TempDir disk;
  const pd::ScriptedModel model = disk_filling_model();
  // The engine must start on the thread that has the mount.
  std::async(std::launch::async, [&] {
    mount_small_disk(disk.path(), "size=48m");
    const support::DockerEngine engine;
    const pd::Runner runner{model, pd::Manifest{pd::mount(".", disk.path(), {.writable = true})},
                            pd::Docker(engine.options())};
    runner.run(pd::sandbox_agent<"a">(), "go");
  }).get();
  const auto told = model.requests().back().tool_results();
  check_told_of_full_disk(told.at(0) + told.at(1));
}

}  // namespace docker_bounds_test
