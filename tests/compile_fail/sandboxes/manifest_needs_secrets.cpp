// expect: the backend lacks a feature
// expect: Feature::secrets
#include <paddock/backends/unix_local.hpp>
#include <paddock/sandbox/workspace.hpp>
namespace pd = paddock;

int main() {
  (void)pd::open_sandbox(pd::UnixLocal{}, pd::Manifest{pd::secret("TOKEN", "0123456789", {"api.example.org"})});
}
