// expect: not_a_sandbox_client
// expect: Cloud
// expect: must be a SandboxClient
#include <paddock/paddock.hpp>
namespace pd = paddock;

struct Cloud {};

int main() { pd::Runner<Cloud> runner{pd::ScriptedModel{}}; }
