#include <paddock/sandbox/conformance.hpp>

#include <catch2/generators/catch_generators.hpp>

#include "harness.hpp"

static_assert(pd::AttachableSandboxClient<pd::Docker>);

namespace {

/// Returns why checks were skipped both by default, and with an allowlist and limits.
std::vector<std::string> check_conformance(const std::string& image) {
  using enum pd::ConformanceResult::Outcome;
  auto options = support::docker_engine().options();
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
  CHECK(support::docker_engine().objects() == 0);
  CHECK(std::filesystem::is_empty(options.folder));
  return left_out;
}

}  // namespace

TEST_CASE("Docker passes the conformance suite, and leaves nothing", "[docker]") {
  const auto skips = check_conformance(support::DockerEngine::image);
  CAPTURE(skips);
  CHECK(skips.empty());
}

TEST_CASE("Docker passes the conformance suite with GNU tools and other shells", "[docker][long]") {
  for (const auto& reason : check_conformance(harness::gnu_image(GENERATE("dash", "bash")))) {
    CHECK_THAT(reason, support::contains("lacks the programs"));  // a web client and server
  }
}
