// expect: the backend lacks a feature
// expect: Feature::mounts
#include <paddock/backends/unix_local.hpp>
#include <paddock/sandbox/workspace.hpp>
#include <paddock/stores/cloud.hpp>

int main() {
  const paddock::Manifest manifest{paddock::cloud_mount("data", paddock::S3Bucket{.name = "room"})};
  (void)paddock::open_sandbox(paddock::UnixLocal{}, manifest);
}
