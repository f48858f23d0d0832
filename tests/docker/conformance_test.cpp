#include <paddock/sandbox/conformance.hpp>

#include <catch2/generators/catch_generators.hpp>

#include "harness.hpp"

static_assert(pd::AttachableSandboxClient<pd::Docker>);

namespace {

/// Returns why checks were skipped both by default, and with an allowlist and limits.
std::vector<std::string> check_conformance(const support::DockerEngine& engine, const std::string& image) {
  using enum pd::ConformanceResult::Outcome;
  auto options = engine.options();
  options.relay_image = std::exchange(options.image, image);
  const pd::Docker plain(options);
  options.network = pd::Network::ask();
  options.limits = {.memory_bytes = 64 * pd::limits::mib,
                    .processes = 40,
                    .cpu_time = std::chrono::seconds(1),
                    .file_bytes = pd::limits::mib};
  const pd::Docker confined(options);

  std::vector<std::string> left_out;
  for (const auto& check : pd::conformance_checks()) {
    auto result = check.run(plain);
    if (result.outcome == skipped) result = check.run(confined);
    if (result.outcome == skipped) left_out.push_back(result.reason);
    CAPTURE(check.name(), result.reason);
    CHECK(result.outcome != failed);
  }
  CHECK(engine.objects() == 0);
  CHECK(std::filesystem::is_empty(options.folder));
  return left_out;
}

}  // namespace

TEST_CASE("Docker passes the conformance suite, and leaves nothing", "[docker]") {
  const auto skips = check_conformance(support::docker_engine(), support::DockerEngine::image);
  CAPTURE(skips);
  CHECK(skips.empty());
}

TEST_CASE("Docker passes the conformance suite with GNU tools and other shells", "[docker][long]") {
  const std::string image = harness::gnu_image(GENERATE("dash", "bash"));
  for (const auto& reason : check_conformance(support::docker_engine(), image)) {
    CHECK_THAT(reason, support::contains("lacks the programs"));  // a web client and server
  }
}

TEST_CASE("Docker passes the conformance suite on Podman, and leaves nothing", "[podman][long]") {
  const support::DockerEngine podman(support::DockerEngine::Podman{});
  const auto skips = check_conformance(podman, support::DockerEngine::image);
  CAPTURE(skips);
  CHECK(skips.empty());
}
