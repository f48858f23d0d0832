#include "../backends/git_folders_checks.hpp"
#include "../backends/host_paths_checks.hpp"
#include "harness.hpp"

namespace docker_host_folders_test {

using harness::docker;

pd::Session open(const pd::ManifestSpec& manifest, pd::HostPaths mode) {
  auto options = support::docker_engine().options();
  options.host_paths = mode;
  return pd::Session::create(pd::Docker(options), manifest);
}

TEST_CASE("A git folder takes the place of a directory, a file or nothing", "[docker]") {
  git_folder_checks::check_three_kinds(docker());
}

TEST_CASE("A git folder is back after the user replaces the host's entry", "[docker]") {
  git_folder_checks::check_replaced_from_outside(docker());
}

TEST_CASE("Read-only mounts and the path policy hold in git folders", "[docker]") {
  git_folder_checks::check_policy(docker());
}

TEST_CASE("Two sandboxes on one folder keep each other's mount points", "[docker]") {
  git_folder_checks::check_two_sandboxes(docker());
}

TEST_CASE("Users' rights and inner mounts hold in git folders", "[docker]") {
  git_folder_checks::check_users_and_mounts(docker());
}

TEST_CASE("Commands see a copy at its host path, and may start there", "[docker]") {
  host_path_checks::check_modes(open);
}

TEST_CASE("File calls take host paths, and never reach the original", "[docker]") {
  host_path_checks::check_file_calls(open);
}

TEST_CASE("A writable grant around a host path does not reach the original", "[docker]") {
  host_path_checks::check_writable_grant(open);
}

TEST_CASE("Mounts, the policy and users' rights hold under a host path", "[docker]") {
  host_path_checks::check_policy(open);
}

TEST_CASE("A host path follows a folder that is made, removed and replaced", "[docker]") {
  host_path_checks::check_following(open);
}

TEST_CASE("A host path may lie in /tmp, /usr or the home folder", "[docker]") { host_path_checks::check_places(open); }

TEST_CASE("A link in the home folder does not divert a host path", "[docker]") {
  host_path_checks::check_planted_link(open, [](const pd::SessionState& state, const pd::ManifestSpec& manifest) {
    return pd::Session::attach(docker(), state, manifest);
  });
}

}  // namespace docker_host_folders_test
