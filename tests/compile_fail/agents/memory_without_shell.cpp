// expect: missing_capability_dependency<
// expect: "Memory"
// expect: "Shell"
#include <paddock/paddock.hpp>
namespace pd = paddock;

int main() { (void)pd::sandbox_agent<"reader">({}, pd::Memory<pd::MemoryMode::read>{}); }
