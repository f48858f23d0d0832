// expect: the backend lacks a feature
// expect: Daytona
// expect: Feature::mounts
#include <paddock/backends/daytona.hpp>
#include <paddock/sandbox/workspace.hpp>

int main() { (void)paddock::open_sandbox(paddock::Daytona{}, paddock::Manifest{paddock::mount("data", "/srv")}); }
