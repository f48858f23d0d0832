// expect: the backend lacks a feature
// expect: Feature::mounts
#include <paddock/backends/unix_local.hpp>
#include <paddock/sandbox/workspace.hpp>

int main() { (void)paddock::open_sandbox(paddock::UnixLocal{}, paddock::Manifest{paddock::mount("data", "/srv")}); }
