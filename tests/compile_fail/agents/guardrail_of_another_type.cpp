// expect: guardrail_reads_another_type_than_the_output
// expect: Report
// expect: must take the agent
#include <paddock/paddock.hpp>
namespace pd = paddock;

struct Report {
  int score;
};

int main() { auto agent = pd::agent<"writer">({}, pd::OutputGuardrail<Report>{}); }
