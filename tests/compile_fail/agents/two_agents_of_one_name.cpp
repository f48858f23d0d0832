// expect: duplicate_agent_name
// expect: twin
// expect: Rename one
#include <paddock/paddock.hpp>
namespace pd = paddock;

int main() { pd::Team team{pd::agent<"twin">(), pd::agent<"twin">()}; }
