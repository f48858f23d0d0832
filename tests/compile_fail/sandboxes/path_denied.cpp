// expect: path_is_denied_use_another
// expect: keys/prod
#include <paddock/sandbox/path_rules.hpp>

int main() {
  constexpr paddock::PathRules rules{paddock::denied<"keys">};
  (void)rules.readable("keys/prod");
}
