// expect: a_realtime_session_has_no_sandbox
// expect: as_tool
#include <paddock/paddock.hpp>
#include <paddock/realtime/runner.hpp>
namespace pd = paddock;

int main() { auto session = pd::RealtimeRunner::from_env().connect(pd::sandbox_agent<"coder">()); }
