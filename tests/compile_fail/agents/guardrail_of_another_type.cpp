// expect: guardrail_output_type_mismatch
// expect: Report
// expect: must take the agent
#include <paddock/paddock.hpp>
namespace pd = paddock;

struct Report {
  int score;
};

int main() { auto agent = pd::agent<"writer">({}, pd::OutputGuardrail<Report>{}); }
