// expect: missing_capability_dependency<
// expect: "Skills"
// expect: "Shell"
#include <paddock/capabilities/skills.hpp>
#include <paddock/paddock.hpp>
namespace pd = paddock;

int main() { (void)pd::sandbox_agent<"reader">({}, pd::Skills{.folder = "skills"}); }
