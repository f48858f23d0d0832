// expect: Write it as a relative path
// expect: /usr
#include <paddock/sandbox/path_rules.hpp>

int main() { constexpr paddock::PathRules rules{paddock::read_only<"/usr">}; }
