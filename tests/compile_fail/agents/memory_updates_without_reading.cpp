// expect: one that updates must read
#include <paddock/capabilities/memory.hpp>
namespace pd = paddock;

int main() { (void)pd::Memory<pd::MemoryMode::update>{}; }
