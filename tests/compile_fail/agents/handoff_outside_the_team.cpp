// expect: handoff_target_not_in_team
// expect: biling
// expect: correct the name
#include <paddock/paddock.hpp>
namespace pd = paddock;

int main() { pd::Team team{pd::agent<"triage">({}, pd::handoff<"biling">), pd::agent<"billing">()}; }
