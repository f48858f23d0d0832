// expect: a_realtime_agent_cannot_have_the_output
// expect: Booking
#include <paddock/realtime/runner.hpp>
namespace pd = paddock;

struct Booking {
  int nights = 0;
};

int main() { auto session = pd::RealtimeRunner::from_env().connect(pd::agent<"desk", Booking>()); }
