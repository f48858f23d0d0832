// expect: capability_needs<
// expect: "Memory"
// expect: "Shell"
#include <paddock/paddock.hpp>
namespace pd = paddock;

int main() { (void)pd::sandbox_agent<"reader">({}, pd::Memory<pd::MemoryMode::read>{}); }
