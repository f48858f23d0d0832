// expect: a_realtime_agent_cannot_have_the_output
// expect: Booking
// expect: tool that takes this type
#include <paddock/realtime/agent.hpp>
namespace pd = paddock;

struct Booking {
  int nights = 0;
};

int main() { auto agent = pd::realtime_agent<"desk", Booking>(); }
